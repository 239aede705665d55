"""Keeps one partition's clock from moving the merged clock.

A partition's watermark follows most of its own sources, and a partition may carry only one. So
when its stamps leap past all others', its rows wait until the partitions that send most rows have
leapt too. If those had nothing to send, and then go on at the old time, the leap was a wrong
clock: the partition is named, and its rows are dropped while they stay that far ahead.
"""

import math

import msgspec

from femtowatch.processors.event_time import wording
from femtowatch.processors.event_time.clocks import FAR_S, MAX_BATCH_S
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, pack, unpack

NO_TIME = -1.0  # before any stamp, and unlike -inf it is JSON


class Partition(msgspec.Struct):
    name: str
    next_row: int = 0
    clock: float = NO_TIME  # its latest stamp
    newest: float = NO_TIME  # the same, unless its clock has gone back
    earliest: float = NO_TIME  # the least stamp that it can still send
    awaited: bool = True
    left_behind: bool = False
    began: float = NO_TIME  # its first stamp
    weight: int = 0  # its rows that were used
    believed: float = NO_TIME  # its latest stamp that is not in doubt
    leapt_to: float = NO_TIME  # its first stamp that is
    step_s: float = 0.0  # its last pause, if it reports only now and then
    stepped_at: float = NO_TIME
    was_idle: bool = False  # since another partition leapt
    went_back: bool = False
    is_ahead: bool = False


class Leaps:
    def __init__(self, partitions: list[Partition]) -> None:
        self._partitions = partitions
        self._skipped = [NO_TIME, NO_TIME]  # the span of the last leap that was believed
        self.problems = OpenProblems()

    def note(self, partition: Partition, first: float, last: float, rows: int, clock: float) -> list[Partition]:
        """Take a run of a partition's rows, with no leap inside. Returns those whose leap has proved wrong."""
        wrong = []
        if partition.clock == NO_TIME:
            partition.began = first
            for other in self._partitions:
                if other.began > max(first, clock) + FAR_S:  # it spoke first, and so was believed
                    other.leapt_to = other.began
                    other.believed = NO_TIME
        if first < partition.clock - FAR_S:  # its own watermark has gone back
            wrong += [msgspec.structs.replace(partition)] * (partition.leapt_to > NO_TIME)
            partition.went_back = True
            partition.leapt_to = NO_TIME
            partition.believed = partition.earliest = first
        reach_s = max(FAR_S, 2 * partition.step_s * (partition.clock - partition.stepped_at < FAR_S))
        if first > partition.clock + FAR_S and partition.clock > NO_TIME:
            partition.step_s = min(first - partition.clock, MAX_BATCH_S)
            partition.stepped_at = first
        partition.clock = last
        partition.newest = max(partition.newest, last)
        newest = self._newest()
        if partition.is_ahead and first <= newest + FAR_S:
            partition.is_ahead = False
            partition.leapt_to = NO_TIME
            self.problems.end("clock", partition.name, clock)
        if partition.is_ahead:
            if not self._outlasts(partition, newest):
                return wrong
            partition.is_ahead = False
            self.problems.end("clock", partition.name, clock)
        if newest == NO_TIME:
            self._skipped = [NO_TIME, first - 2 * MAX_BATCH_S]
        elif first > newest + reach_s and partition.leapt_to == NO_TIME:
            partition.leapt_to = first
            for other in self._partitions:
                other.was_idle = False
        partition.weight += rows * (partition.leapt_to == NO_TIME)
        if partition.leapt_to == NO_TIME:
            partition.believed = last
        for doubted in self._doubted():
            if self._is_confirmed(doubted):
                self._believe(doubted)
            elif partition.was_idle and last < doubted.leapt_to - FAR_S and self._is_outweighed(doubted):
                wrong.append(msgspec.structs.replace(doubted))
                self._name(doubted, clock)
        return wrong

    def empty_until(self, partition: Partition, stamp: float) -> float:
        """How far an idle partition's word counts: not across a leap that is in doubt."""
        doubted = self._doubted()
        if not doubted and not any(other.is_ahead or other.went_back for other in self._partitions):
            return stamp
        partition.was_idle |= any(other is not partition and stamp >= other.leapt_to - FAR_S for other in doubted)
        for other in doubted:
            if self._is_confirmed(other):
                self._believe(other)
        return min(stamp, self._newest())

    def doubted_from(self) -> float:
        return min((partition.leapt_to for partition in self._doubted()), default=math.inf)

    def believe_all(self) -> None:
        for partition in self._doubted():
            self._believe(partition)

    def has_gone_back(self, stamp: float, clock: float) -> bool:
        """Whether the merged clock must go back to `stamp`, where the partitions that send most rows now are."""
        if stamp >= clock - FAR_S:
            return False
        behind = [
            partition
            for partition in self._partitions
            if NO_TIME < partition.clock < clock - FAR_S and (partition.went_back or self._is_skipped(partition))
        ]
        if not self._is_most(behind):
            return False
        self._skipped = [NO_TIME, NO_TIME]
        for partition in self._partitions:
            partition.earliest = min(partition.earliest, stamp)
            if partition.clock > stamp + 2 * FAR_S and partition not in behind:
                partition.leapt_to = partition.clock
                partition.believed = stamp
                self._name(partition, stamp)
        return True

    def snapshot(self) -> State:
        return {"skipped": pack(self._skipped)} | self.problems.snapshot()

    def restore(self, state: State) -> None:
        self._skipped = unpack(state["skipped"])
        self.problems.restore(state)

    def _doubted(self) -> list[Partition]:
        return [partition for partition in self._partitions if partition.leapt_to > NO_TIME and not partition.is_ahead]

    def _newest(self) -> float:
        return max(partition.believed for partition in self._partitions)

    def _is_most(self, partitions: list[Partition]) -> bool:
        return 2 * sum(each.weight for each in partitions) > sum(each.weight for each in self._partitions)

    def _is_outweighed(self, doubted: Partition) -> bool:
        return sum(other.weight for other in self._partitions if other.was_idle) >= doubted.weight

    def _is_skipped(self, partition: Partition) -> bool:
        return self._skipped[0] < partition.clock < self._skipped[1] and not partition.left_behind

    def _is_confirmed(self, doubted: Partition) -> bool:
        there = [p for p in self._partitions if p.clock >= doubted.leapt_to - FAR_S and not p.is_ahead]
        silent = all(p.was_idle or not p.awaited or p in there for p in self._partitions)
        lasted = doubted.clock - doubted.leapt_to > MAX_BATCH_S
        return self._is_most(there) or self._newest() >= doubted.leapt_to - FAR_S or (silent and lasted)

    def _outlasts(self, partition: Partition, newest: float) -> bool:
        """Whether the others have stood still for over an hour of this partition's time, so that it is all there is."""
        if newest > partition.believed:
            partition.believed = newest
            partition.leapt_to = partition.clock
        return partition.clock - partition.leapt_to > MAX_BATCH_S

    def _believe(self, partition: Partition) -> None:
        if partition.leapt_to - FAR_S > (newest := self._newest()):
            self._skipped = [newest, partition.leapt_to - FAR_S]
        partition.believed = partition.clock
        partition.leapt_to = NO_TIME

    def _name(self, partition: Partition, clock: float) -> None:
        partition.is_ahead = True
        partition.awaited = False
        partition.earliest = min(partition.earliest, clock)
        self.problems.begin("clock", partition.name, clock, wording.leapt(partition.name, partition.clock - clock))
