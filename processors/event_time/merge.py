"""Puts the rows of several partitions in one order, whatever order their messages arrive in.

A partition's watermark follows its own sources, and it may carry only one. So an idle partition is not carried far
beyond the time of the partitions that send most rows, until it has been quiet for a while. If those then go on at the
old time, a partition that is hours ahead is named, and its rows are dropped while they stay that far ahead.
"""

import math
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Generic, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.event_time.clocks import MAX_LATE_S, MAX_WAIT_S
from femtowatch.processors.event_time.kinds import Storable, T
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.topics.errors import InputError

MAX_SOURCES = 256  # a trigger row has one byte for it
MAX_HELD_ROWS = 4_000_000  # 160 MB of triggers
QUIET_S = 30.0  # of the caller's clock
_FAR_S = 600.0  # a clock that is off by less harms little
_NO_TIME = -1.0  # before any stamp, and unlike -inf it is JSON
_AHEAD = "Partition {} is hours ahead of the others, so its data is not used. Check the clocks of its sites or sensors."


class Partition(msgspec.Struct):
    name: str
    next_row: int = 0
    clock: float = _NO_TIME  # its latest stamp
    newest: float = _NO_TIME  # the same, unless its clock has gone back
    earliest: float = _NO_TIME  # the least stamp that it can still send
    awaited: bool = True
    left_behind: bool = False
    weight: int = 0  # its rows that were used
    idle_at: float = _NO_TIME  # the others' newest stamp when it last had nothing to send
    is_ahead: bool = False


class Stamped(NamedTuple, Generic[T]):
    rows: T
    stamps: NDArray[np.float64]  # the sender's clock at each row


class Merged(NamedTuple, Generic[T]):
    rows: T
    stamps: NDArray[np.float64]
    sources: NDArray[np.uint8]
    shift_s: float  # negative if the merged clock went back before these rows


class Merge(Generic[T]):
    """Releases rows by stamp, then source, then row number, once no awaited source can still send an earlier one.

    A source is not awaited while it is unused or left behind. If it then sends rows from before the merged clock,
    they take that clock as their stamp. Stamps fall only where most partitions return from a wrong time.
    """

    def __init__(self, kind: Storable[T], sources: Sequence[str] = (), max_held_rows: int = MAX_HELD_ROWS) -> None:
        self.sources: list[Partition] = []
        self.problems = OpenProblems()
        self.clock = _NO_TIME
        self.held_rows = 0
        self.counts = {"repeated_rows": 0, "lost_rows": 0, "late_rows": 0, "ahead_rows": 0}
        self._kind = kind
        self._max_held_rows = max_held_rows
        self._numbers: dict[str, int] = {}
        self._held: list[deque[Stamped[T]]] = []
        self._shift_s = 0.0
        self._skipped = [_NO_TIME, _NO_TIME]  # the span of the last long jump
        for name in sources:
            self.number(name)

    def number(self, name: str) -> int:
        """The source's place in ties, and its number in rows. A new one comes last."""
        if name not in self._numbers:
            if len(self.sources) == MAX_SOURCES:
                raise InputError(f"more than {MAX_SOURCES} partitions of reports and observations")
            self._numbers[name] = len(self.sources)
            self.sources.append(Partition(name))
            self._held.append(deque())
        return self._numbers[name]

    def next_row(self, name: str) -> int:
        return self.sources[self.number(name)].next_row

    def add(self, name: str, first_row: int, part: Stamped[T], clock: float = 0.0) -> list[Merged[T]]:
        """Take a source's rows from `first_row` on, and its word that no later row has a stamp under `clock`."""
        number = self.number(name)
        released = list[Merged[T]]()
        source = self.sources[number]
        for run in self._runs(self._fresh(source, first_row, part)):
            self._hold(number, run)
            released += self.release()
        if max(source.earliest, 0) < clock <= source.clock + _FAR_S and not source.is_ahead:
            source.earliest = clock
            source.awaited = True
            released += self.release()
        return released

    def advance(self, name: str, stamp: float, quiet_s: float = math.inf) -> list[Merged[T]]:
        """Take the caller's word that the source, idle for `quiet_s`, has no row up to and including `stamp`.

        With infinity, it is not awaited until it next sends rows.
        """
        source = self.sources[self.number(name)]
        source.awaited = stamp < math.inf and not source.is_ahead
        source.left_behind &= source.awaited
        if source.awaited:
            stamp = min(stamp, self._newest())
            source.idle_at = max(stamp, _NO_TIME)
            if quiet_s < QUIET_S:
                stamp = min(stamp, max(self._agreed(), source.clock) + _FAR_S)
            source.earliest = max(source.earliest, math.nextafter(stamp, math.inf))
        return self.release()

    def leave_behind(self, name: str) -> list[Merged[T]]:
        source = self.sources[self.number(name)]
        source.awaited = False
        source.left_behind = True
        return self.release()

    def finish(self) -> list[Merged[T]]:
        """No more will come: release every row that is held."""
        for source in self.sources:
            source.left_behind &= not source.awaited
            source.awaited = False
        return self.release()

    def left_behind(self) -> frozenset[int]:
        """Sources whose sightings up to the merged clock are missing. One that rejoins stays until it catches up."""
        return frozenset(number for number, source in enumerate(self.sources) if source.left_behind)

    @property
    def held_span(self) -> tuple[float, float]:
        """The earliest and the newest stamp of the rows that wait; inf and -inf if none does."""
        ends = [float(held[at].stamps[at]) for held in self._held if held for at in (0, -1)]
        return min(ends, default=math.inf), max(ends, default=-math.inf)

    def waiting_for(self) -> list[str]:
        """The sources that hold another's rows back."""
        newest = max(((held[-1].stamps[-1], at) for at, held in enumerate(self._held) if held), default=None)
        return [s.name for at, s in enumerate(self.sources) if newest and s.awaited and (s.earliest, at) < newest]

    def release(self) -> list[Merged[T]]:
        """The rows whose turn has come, if any has."""
        for source in self.sources:
            source.left_behind &= not (source.awaited and source.earliest >= self.clock)
        parts = self._take(*self._frontier())
        while self.held_rows > self._max_held_rows:
            slowest = self.sources[self._frontier()[1]]
            slowest.awaited = False
            slowest.left_behind = True
            parts += self._take(*self._frontier())
        if not parts:
            return []
        rows, stamps = self._joined([part for _, part in parts])
        sources = np.frombuffer(b"".join(bytes([number]) * len(part.stamps) for number, part in parts), np.uint8)
        if len(parts) > 1:
            order = np.argsort(stamps, kind="stable")
            rows = self._kind.take(rows, order)
            stamps = stamps[order]
            sources = sources[order]
        if stamps[0] < self.clock:
            self.counts["late_rows"] += int(np.count_nonzero(stamps < self.clock))
            stamps = np.maximum(stamps, self.clock)
        self.clock = float(stamps[-1])
        shift_s = self._shift_s
        self._shift_s = 0.0
        return [Merged(rows, stamps, sources, shift_s)]

    def snapshot(self) -> State:
        state = {"progress": pack([msgspec.to_builtins(self.sources), self.clock, self.counts, self._shift_s])}
        state["skipped"] = pack(self._skipped)
        for number, parts in enumerate(self._held):
            rows, stamps = self._joined(parts)
            state |= nest(f"held.{number}", self._kind.pack(rows) | {"stamps": stamps})
        return state | self.problems.snapshot()

    def restore(self, state: State) -> None:
        """Sources that this merge has and the snapshot lacks are added after the snapshot's."""
        named = list(self._numbers)
        sources, self.clock, self.counts, self._shift_s = unpack(state["progress"])
        self.sources[:] = msgspec.convert(sources, list[Partition])
        self._skipped = unpack(state["skipped"])
        self.problems.restore(state)
        self._numbers = {source.name: number for number, source in enumerate(self.sources)}
        self._held = []
        self.held_rows = 0
        for number in range(len(self.sources)):
            stored = unnest(f"held.{number}", state)
            held = Stamped(self._kind.unpack(stored), stored["stamps"])
            self._held.append(deque([held] if len(held.stamps) else []))
            self.held_rows += len(held.stamps)
        for name in named:
            self.number(name)

    def _fresh(self, source: Partition, first_row: int, part: Stamped[T]) -> Stamped[T]:
        """The rows that are not repeats."""
        if not (count := len(part.stamps)):
            return part
        repeats = min(max(source.next_row - first_row, 0), count)
        # A sender that lost its state counts from 0 again, but its newer stamps show that its rows are new.
        if repeats and part.stamps[repeats - 1] > source.newest:
            repeats = int(np.argmax(part.stamps > source.newest))
        self.counts["repeated_rows"] += repeats
        self.counts["lost_rows"] += max(first_row - source.next_row, 0)
        if repeats < count:
            source.next_row = first_row + count
        return self._slice(part, repeats, count)

    def _runs(self, part: Stamped[T]) -> list[Stamped[T]]:
        """The rows, cut wherever their stamps jump or fall."""
        if (count := len(part.stamps)) < 2:
            return [part] * count
        edges = [0, *((abs(part.stamps[1:] - part.stamps[:-1]) > _FAR_S).nonzero()[0] + 1).tolist(), count]
        return [self._slice(part, first, end) for first, end in pairwise(edges)]

    def _hold(self, number: int, run: Stamped[T]) -> None:
        source = self.sources[number]
        first = float(run.stamps[0])
        newest = self._newest()
        has_fallen = first < source.clock - _FAR_S
        if has_fallen:
            self._drop(number, first + _FAR_S)
            source.earliest = first
        source.clock = float(run.stamps[-1])
        source.newest = max(source.newest, source.clock)
        if first > newest + MAX_LATE_S:
            if source.is_ahead:
                self.counts["ahead_rows"] += len(run.stamps)
                return
            self._skipped = [newest, first - MAX_WAIT_S]
        elif source.is_ahead:
            source.is_ahead = False
            self.problems.end("clock", source.name, self.clock)
        source.weight += len(run.stamps)
        has_returned = has_fallen or self._skipped[0] < first < min(self._skipped[1], self.clock - MAX_LATE_S)
        if has_returned and max(first, self._agreed()) < self.clock - _FAR_S:
            self._shift_s += first - self.clock
            self.clock = first
            self._skipped = [_NO_TIME, _NO_TIME]
            for other in self.sources:
                other.earliest = min(other.earliest, first)
            self._set_aside(source.clock + MAX_LATE_S)
        elif source.idle_at > source.clock + MAX_LATE_S and self._most_have_stayed():
            self._set_aside(max(self.clock, source.clock) + MAX_LATE_S)
        source.earliest = max(source.earliest, source.clock)
        source.awaited = True
        self._held[number].append(run)
        self.held_rows += len(run.stamps)

    def _set_aside(self, limit: float) -> None:
        """Name the partitions that are past the limit."""
        for number, source in enumerate(self.sources):
            source.idle_at = _NO_TIME
            if source.clock > limit:
                source.is_ahead = True
                source.awaited = False
                source.earliest = self.clock
                self._drop(number, limit)
                self.problems.begin("clock", source.name, self.clock, _AHEAD.format(source.name))

    def _drop(self, number: int, since: float) -> None:
        held = self._held[number]
        while held and held[-1].stamps[-1] > since:
            self.counts["ahead_rows"] += len(held[-1].stamps)
            self.held_rows -= len(held.pop().stamps)

    def _newest(self) -> float:
        return max([source.clock for source in self.sources if not source.is_ahead], default=_NO_TIME)

    def _agreed(self) -> float:
        """The newest time that the partitions with half of the rows have reached."""
        ordered = sorted(self.sources, key=lambda source: source.clock)
        weights = list(accumulate(source.weight for source in ordered))
        return ordered[min(bisect(weights, weights[-1] / 2), len(ordered) - 1)].clock

    def _most_have_stayed(self) -> bool:
        """Whether they were idle while another was hours ahead, and so are not merely read later."""
        return sum(p.weight if p.idle_at > p.clock + MAX_LATE_S else -p.weight for p in self.sources) > 0

    def _frontier(self) -> tuple[float, int]:
        """The earliest stamp and source that a row still to come can have."""
        return min([(each.earliest, at) for at, each in enumerate(self.sources) if each.awaited], default=(math.inf, 0))

    def _take(self, until: float, slowest: int) -> list[tuple[int, Stamped[T]]]:
        parts = []
        for number, held in enumerate(self._held):
            while held:
                stamps = held[0].stamps
                ties_pass = number <= slowest
                if stamps[-1] < until or (ties_pass and stamps[-1] == until):
                    parts.append((number, held.popleft()))
                    continue
                if stamps[0] <= until and (ready := int(stamps.searchsorted(until, "right" if ties_pass else "left"))):
                    parts.append((number, self._slice(held[0], 0, ready)))
                    held[0] = self._slice(held[0], ready, len(stamps))
                break
        self.held_rows -= sum(len(part.stamps) for _, part in parts)
        return parts

    def _slice(self, part: Stamped[T], first: int, end: int) -> Stamped[T]:
        if end - first == len(part.stamps):
            return part
        return Stamped(self._kind.take(part.rows, slice(first, end)), part.stamps[first:end])

    def _joined(self, parts: Sequence[Stamped[T]]) -> Stamped[T]:
        if len(parts) == 1:
            return parts[0]
        stamps = np.concatenate([np.empty(0), *(part.stamps for part in parts)])
        return Stamped(self._kind.concatenate([part.rows for part in parts]), stamps)
