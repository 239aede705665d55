"""Puts the rows of several partitions in one order, whatever order their messages arrive in.

A partition's watermark follows its own sources, and it may carry only one. So an idle partition is not carried far
beyond the time of the partitions that send most rows, until it has been quiet for a while. If those then go on at the
old time, a partition that is hours ahead is named, and its rows are dropped while they stay that far ahead.
"""

import math
from bisect import bisect
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from femtowatch.processors.event_time.buffer import Run, merged, run_of, span_of
from femtowatch.processors.event_time.clocks import MAX_LATE_S, MAX_WAIT_S
from femtowatch.processors.event_time.kinds import Storable, T
from femtowatch.processors.event_time.releases import Clocked, Release
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.topics.errors import InputError

MAX_SOURCES = 256  # a trigger row has one byte for it
MAX_HELD_ROWS = 4_000_000  # 160 MB of triggers
QUIET_S = 30.0  # of the caller's clock
_FAR_S = 600.0  # a clock that is off by less harms little
_NO_TIME = -1.0  # before any stamp, and unlike -inf it is JSON
_AHEAD = "Partition {} is hours ahead of the others, so its data is not used. Check the clocks of its sites or sensors."


class Partition(msgspec.Struct, dict=True):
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

    @cached_property
    def held(self) -> deque[Run[Any]]:
        """Its rows that wait, oldest first. They are stored as arrays, and so are no field."""
        return deque()


def _lead_s(source: Partition) -> float:
    """Over the others, when it last had nothing to send. So one that is merely read later does not seem to lag."""
    return source.clock - source.idle_at


class Merge(Clocked[T]):
    """Releases rows by stamp, then source, then row number, once no awaited source can still send an earlier one.

    A source is not awaited while it is unused or left behind. If it then sends rows from before the merged clock,
    they take that clock as their stamp. Stamps fall only where most partitions return from a wrong time.
    """

    def __init__(self, kind: Storable[T], sources: Sequence[str] = ()) -> None:
        self.sources: list[Partition] = []
        self.names: list[str] = []  # of the sources
        self.problems = OpenProblems()
        self.clock = _NO_TIME
        self.held_rows = 0
        self.counts = {"repeated_rows": 0, "lost_rows": 0, "late_rows": 0, "ahead_rows": 0}
        self._kind = kind
        self._skipped = _NO_TIME, _NO_TIME  # the span of the last long jump
        for name in sources:
            self.number(name)

    def number(self, name: str) -> int:
        """The source's place in ties. A new one comes last."""
        if name not in self.names:
            if len(self.names) == MAX_SOURCES:
                raise InputError(f"more than {MAX_SOURCES} partitions of reports and observations")
            self.names.append(name)
            self.sources.append(Partition(name))
        return self.names.index(name)

    def next_row(self, name: str) -> int:
        return self._source(name).next_row

    def add(self, name: str, first_row: int, rows: Run[T], clock: float = 0.0) -> list[Release[T]]:
        """Take a source's rows from `first_row` on, and its word that no later row has a stamp under `clock`."""
        source = self._source(name)
        released = []
        overlap = source.next_row - first_row
        # A sender that lost its state counts from 0 again, but its newer stamps show that its rows are new.
        repeats = int(np.count_nonzero(rows.times[: max(overlap, 0)] <= source.newest))
        self.counts["repeated_rows"] += repeats
        if fresh := rows[repeats:]:
            self.counts["lost_rows"] += max(-overlap, 0)
            source.next_row = first_row + len(rows)
            jumps = np.flatnonzero(abs(np.diff(fresh.times)) > _FAR_S) + 1
            for first, end in pairwise([0, *jumps, None]):
                self._hold(source, fresh[first:end])
                released += self._release()
        if max(source.earliest, 0) < clock <= source.clock + _FAR_S and not source.is_ahead:
            source.earliest = clock
            source.awaited = True
            released += self._release()
        return released

    def advance(self, name: str, stamp: float, quiet_s: float = math.inf) -> list[Release[T]]:
        """Take the caller's word that the source, idle for `quiet_s`, has no row up to and including `stamp`.

        With infinity, it is not awaited until it next sends rows.
        """
        source = self._source(name)
        source.awaited = stamp < math.inf and not source.is_ahead
        source.left_behind &= source.awaited
        if source.awaited:
            stamp = source.idle_at = max(min(stamp, self._newest()), _NO_TIME)
            if quiet_s < QUIET_S:
                stamp = min(stamp, max(self._median(), source.clock) + _FAR_S)
            source.earliest = max(source.earliest, math.nextafter(stamp, math.inf))
        return self._release()

    def leave_behind(self, name: str) -> list[Release[T]]:
        source = self._source(name)
        source.awaited = False
        source.left_behind = True
        return self._release()

    def finish(self) -> list[Release[T]]:
        """No more will come: release every row that is held."""
        for source in self.sources:
            source.left_behind &= not source.awaited
            source.awaited = False
        return self._release()

    def left_behind(self) -> frozenset[int]:
        """Sources whose sightings up to the merged clock are missing. One that rejoins stays until it catches up."""
        return frozenset(number for number, source in enumerate(self.sources) if source.left_behind)

    @property
    def held_span(self) -> tuple[float, float]:
        """The earliest and the newest stamp of the rows that wait; inf and -inf if none does."""
        return span_of([source.held[at].times[at] for source in self.sources if source.held for at in (0, -1)])

    def waiting_for(self) -> list[str]:
        """The sources that hold another's rows back."""
        newest = max(((s.held[-1].times[-1], at) for at, s in enumerate(self.sources) if s.held), default=())
        return [s.name for at, s in enumerate(self.sources) if s.awaited and (s.earliest, at) < newest]

    def snapshot(self) -> State:
        state = {"progress": pack([msgspec.to_builtins(self.sources), self.clock, self.counts, self._shift_s])}
        state["skipped"] = pack(self._skipped)
        for number, source in enumerate(self.sources):
            held = merged(self._kind, source.held)
            state |= nest(f"held.{number}", self._kind.pack(held.messages(self._kind)) | {"stamps": held.times})
        return state | self.problems.snapshot()

    def restore(self, state: State) -> None:
        """Sources that this merge has and the snapshot lacks are added after the snapshot's."""
        named = self.names
        sources, self.clock, self.counts, self._shift_s = unpack(state["progress"])
        self.sources = msgspec.convert(sources, list[Partition])
        self.names = [source.name for source in self.sources]
        self._skipped = unpack(state["skipped"])
        self.problems.restore(state)
        self.held_rows = 0
        for number, source in enumerate(self.sources):
            stored = unnest(f"held.{number}", state)
            if held := run_of(self._kind.unpack(stored), stored["stamps"]):
                source.held.append(held)
                self.held_rows += len(held)
        for name in named:
            self.number(name)

    def _source(self, name: str) -> Partition:
        return self.sources[self.number(name)]

    def _hold(self, source: Partition, run: Run[T]) -> None:
        """Take rows whose stamps neither jump nor fall far."""
        first = float(run.times[0])
        newest = self._newest()
        has_fallen = first < source.clock - _FAR_S
        if has_fallen:
            self._drop(source, first + _FAR_S)
            source.earliest = first
        source.clock = float(run.times[-1])
        source.newest = max(source.newest, source.clock)
        if first > newest + MAX_LATE_S:
            if source.is_ahead:
                self.counts["ahead_rows"] += len(run)
                return
            self._skipped = newest, first - MAX_WAIT_S
        elif source.is_ahead:
            source.is_ahead = False
            self.problems.end("clock", source.name, self.clock)
        source.weight += len(run)
        has_returned = has_fallen or self._skipped[0] < first < min(self._skipped[1], self.clock - MAX_LATE_S)
        if has_returned and max(first, self._median()) < self.clock - _FAR_S:
            self._set_back(first)
            self._skipped = _NO_TIME, _NO_TIME
            for other in self.sources:
                other.earliest = min(other.earliest, first)
            self._set_aside(source.clock + MAX_LATE_S)
        elif _lead_s(source) < -MAX_LATE_S and self._median(_lead_s) < -MAX_LATE_S:
            self._set_aside(max(self.clock, source.clock) + MAX_LATE_S)
        source.earliest = max(source.earliest, source.clock)
        source.awaited = True
        source.held.append(run)
        self.held_rows += len(run)

    def _set_aside(self, limit: float) -> None:
        """Name the partitions that are past the limit."""
        for source in self.sources:
            source.idle_at = _NO_TIME
            if source.clock > limit:
                source.is_ahead = True
                source.awaited = False
                source.earliest = self.clock
                self._drop(source, limit)
                self.problems.begin("clock", source.name, self.clock, _AHEAD.format(source.name))

    def _drop(self, source: Partition, since: float) -> None:
        while source.held and source.held[-1].times[-1] > since:
            dropped = len(source.held.pop())
            self.counts["ahead_rows"] += dropped
            self.held_rows -= dropped

    def _newest(self) -> float:
        return max([source.clock for source in self.sources if not source.is_ahead], default=_NO_TIME)

    def _median(self, of: Callable[[Partition], float] = attrgetter("clock")) -> float:
        """The greatest value that the partitions with half of the rows reach."""
        ordered = sorted(self.sources, key=of)
        *before, total = accumulate(source.weight for source in ordered)
        return of(ordered[bisect(before, total / 2)])

    def _release(self) -> list[Release[T]]:
        """The rows whose turn has come, if any has."""
        # The earliest stamp and source that a row still to come can have.
        awaited = [(source.earliest, number) for number, source in enumerate(self.sources) if source.awaited]
        until, slowest = min(awaited, default=(math.inf, 0))
        due = []
        for number, source in enumerate(self.sources):
            if source.awaited and source.earliest >= self.clock:
                source.left_behind = False
            held = source.held
            while held and (end := held[0].times.searchsorted(until, "right" if number <= slowest else "left")):
                run = held.popleft()
                due.append(run[:end])
                if end < len(run):
                    held.appendleft(run[end:])
        released = []
        if due:
            run = merged(self._kind, due)
            self.held_rows -= len(run)
            self.counts["late_rows"] += int(run.times.searchsorted(self.clock))
            released.append(self._stamped(run.messages(self._kind), run.times))
        return released + self.leave_behind(self.names[slowest]) if self.held_rows > MAX_HELD_ROWS else released
