"""The watermark of one partition: messages in as they arrive, out in order of time."""

import math
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.event_time import clocks, vetting
from femtowatch.processors.event_time.buffer import SortingBuffer
from femtowatch.processors.event_time.clocks import (
    MAX_LATE_S,
    MAX_UNDECIDED,
    MAX_WAIT_S,
    WITNESSES,
    Feed,
    Messages,
    Source,
)
from femtowatch.processors.event_time.kinds import Reports, T, Timed
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import NEVER, blank, restored
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.topics.batch import ReportBatch

Arrival = float | NDArray[np.float64]

_NO_MESSAGES = Messages(np.empty(0), np.empty(0, np.int64), np.empty(0))
_REVIEW_EVERY_S = 600.0


class Release(NamedTuple, Generic[T]):
    batch: T
    stamps: NDArray[np.float64]  # the clock at each message: the newest time released
    shift_s: float  # negative if the clock went back before this batch: add it to every stored time


class Watermark(Generic[T]):
    """What comes out, and every notice, is the same however the input is cut into batches.

    `arrival` is when messages arrived, in seconds on any clock. Without it, a message after a gap in the feed waits
    for the next sources to confirm its time.
    """

    def __init__(self, kind: Timed[T], max_sources: int, start_messages: int = MAX_UNDECIDED) -> None:
        """Up to `start_messages` wait at the start of a feed, to confirm its time."""
        self._kind = kind
        self._max_sources = max_sources
        self._index = Index()
        self._feed = blank(Feed, 1)
        self._feed["most_undecided"] = start_messages
        self._sources = blank(Source, 0)
        self._undecided: list[T] = []
        self._messages = _NO_MESSAGES  # the same ones, as the kernels read them
        self._buffer = SortingBuffer(kind)
        self._shift_s = 0.0
        self.clock = -math.inf  # the newest time released, in Unix seconds
        self.problems = OpenProblems()

    @property
    def held(self) -> int:
        return len(self._messages.ts) + len(self._buffer)

    @property
    def held_span(self) -> tuple[float, float]:
        """The earliest and the newest time of the messages that wait; inf and -inf if none does."""
        ts = np.append(self._messages.ts, self._buffer.ends())
        return float(ts.min(initial=math.inf)), float(ts.max(initial=-math.inf))

    @property
    def held_from(self) -> float:
        """The least stamp that a message which waits can get; inf if none does."""
        return max(self.held_span[0], self.clock)

    @property
    def wait_s(self) -> float:
        """How far the feed's files are out of order; 0 for a live feed."""
        return float(self._feed["wait_s"][0])

    @property
    def is_started(self) -> bool:
        return self._front > NEVER

    def is_behind(self, waited_s: float) -> bool:
        """Whether it may yet release messages from before those of a live feed, having been idle for `waited_s`."""
        return waited_s < 2 * self.wait_s if self.is_started else bool(self.held)

    def dropped(self) -> dict[str, int]:
        return {why: int(self._feed[why][0]) for why in ("ahead", "late")}

    def admit(self, batch: T, arrival: Arrival = math.nan) -> list[Release[T]]:
        self._enqueue(batch, arrival)
        return self._run(0.0)

    def idle(self, waited_s: float) -> list[Release[T]]:
        """Nothing has arrived for `waited_s`. Releases what the next arrival would release by coming so late."""
        releases = self._run(float(waited_s))
        if self._undecided or waited_s <= clocks.patience_s(self._feed[0], self.wait_s):
            return releases
        return releases + self._flush()

    def finish(self) -> list[Release[T]]:
        """No more will come: release everything."""
        return self.idle(math.inf)

    def snapshot(self) -> State:
        state = {"feed": self._feed, "sources": self._sources, "arrival": self._messages.arrival}
        state |= nest("undecided", self._kind.pack(self._kind.concatenate(self._undecided)))
        state |= nest("waiting", self._buffer.snapshot())
        clock = {"clock": pack([max(self.clock, NEVER), self._shift_s])}
        return state | clock | self._index.snapshot() | self.problems.snapshot()

    def restore(self, state: State) -> None:
        self._feed = restored(state["feed"], Feed)
        self._sources = restored(state["sources"], Source)
        clock, self._shift_s = unpack(state["clock"])
        self.clock = clock if clock > NEVER else -math.inf
        self._index.restore(state)
        self._buffer.restore(unnest("waiting", state))
        self.problems.restore(state)
        self._undecided = []
        self._messages = _NO_MESSAGES
        self._enqueue(self._kind.unpack(unnest("undecided", state)), state["arrival"])

    @property
    def _front(self) -> float:
        return float(self._feed["front"][0])

    def _enqueue(self, batch: T, arrival: Arrival) -> None:
        ts, names, source = self._kind.origins(batch)
        if not len(ts):
            return
        numbers = self._index.look_up(names, len(names))[source]
        if numbers[numbers.argmin()] == UNKNOWN:
            if len(self._index) >= self._max_sources:
                self._forget_quietest()
            self._index.add(names[name] for name in dict.fromkeys(source.tolist()))
            self._sources = grown(self._sources, len(self._index), Source.new)
            numbers = self._index.look_up(names, len(names))[source]
        if isinstance(arrival, np.ndarray):
            # A producer that gives a record its message's own time says nothing of its arrival.
            arrival = np.where(abs(ts - arrival) < 0.002, np.nan, arrival)
        new = Messages(ts, numbers, np.full(len(ts), arrival, np.float64))
        self._messages = Messages(*map(np.append, self._messages, new)) if self._undecided else new
        self._undecided.append(batch)

    def _forget_quietest(self) -> None:
        """A flood of ids must not fill memory."""
        kept = np.zeros(len(self._index), np.bool_)
        kept[np.argsort(self._sources["seen_at"], kind="stable")[-self._max_sources // 2 :]] = True
        kept[self._messages.source] = True
        self._messages = self._messages._replace(source=(np.cumsum(kept) - 1)[self._messages.source])
        self._sources = self._sources[kept]
        self._index.keep(kept)

    def _run(self, waited_s: float) -> list[Release[T]]:
        messages = self._messages
        count = len(messages.ts)
        watermarks = np.empty(count)
        releases = list[Release[T]]()
        first = 0
        stop = None
        while count and stop != vetting.DONE:
            stop, end, all_pass = vetting.vet(self._feed, self._sources, *messages, first, waited_s, watermarks)
            if end > first and len(self._undecided) > 1:
                self._undecided = [self._kind.concatenate(self._undecided)]
            if end - first == count and all_pass and not self._buffer:  # the usual case on a live feed
                releases += self._stamped(self._undecided[0], watermarks)
            elif len(rows := first + np.flatnonzero(watermarks[first:end] >= NEVER)):
                used = self._undecided[0] if len(rows) == count else self._kind.take(self._undecided[0], rows)
                releases += self._released(self._buffer.exchange(used, messages.ts[rows], watermarks[rows]))
            if stop in (vetting.PAUSE, vetting.GO_BACK):
                releases += self._flush()
            if stop == vetting.GO_BACK:
                self._go_back(float(messages.ts[end]))
            elif stop == vetting.NAME:
                self._name(int(messages.source[end - 1]), float(messages.ts[end - 1]))
            elif stop == vetting.REVIEW:
                self._review()
            first = end
        if first == count:
            self._undecided = []
            self._messages = _NO_MESSAGES
        elif first:
            self._undecided = [self._kind.take(self._undecided[0], slice(first, None))]
            self._messages = Messages(*(column[first:] for column in messages))
        return releases

    def _flush(self) -> list[Release[T]]:
        self._feed["watermark"] = self._front
        return self._released(self._buffer.release())

    def _released(self, batch: T) -> list[Release[T]]:
        ts = self._kind.origins(batch).ts
        return self._stamped(batch, np.maximum.accumulate(np.maximum(ts, self.clock))) if len(ts) else []

    def _stamped(self, batch: T, stamps: NDArray[np.float64]) -> list[Release[T]]:
        release = Release(batch, stamps, self._shift_s)
        self.clock = float(stamps[-1])
        self._shift_s = 0.0
        return [release]

    def _name(self, number: int, ts: float) -> None:
        """Each of a few sources has a problem of its own, and the others share one."""
        source = self._index.names[number] if len(self.problems.open()) < WITNESSES else None
        front = float(self._sources["named_at"][number])
        error = f"stamped {span(ts - front)} ahead of" if ts > front else f"{span(front - ts)} behind"
        summary = (
            f"Some {self._kind.noun} of {source or 'many sources'} are {error} the rest of the feed, and are not used. "
            "Check the sender's clock and time zone, and whether old data is being sent."
        )
        self.problems.begin("clock", source, self.clock if self.clock > NEVER else front, summary)

    def _review(self) -> None:
        """End the problems of the sources that have had nothing dropped for longer than a file's period."""
        named_at = self._sources["named_at"]
        named_at[named_at < self._front - MAX_WAIT_S] = NEVER
        lasting: list[str | None] = [*self._index.named(np.flatnonzero(named_at > NEVER))]
        if lasting:
            lasting.append(None)
        else:
            self._feed["recent_drops"] = 0
        self._feed["review_at"] = self._front + _REVIEW_EVERY_S if lasting else math.inf
        self.problems.end_others("clock", lasting, self.clock)
        self.problems.end_others("silent_source", [], self.clock)  # which a watermark of format 2 told

    def _go_back(self, ts: float) -> None:
        """Follow a feed that has returned to an earlier time. What was known of its sources is learned again."""
        summary = (
            f"Most {self._kind.noun} are now {span(self.clock - ts)} earlier than before, and femtowatch has followed "
            "them. The times of alarms since the feed jumped ahead are wrong. Check the clock of whatever stamps it."
        )
        self.problems.end_others("clock", [], self.clock)
        self.problems.begin("clock", None, ts, summary)
        self._shift_s += ts - self.clock
        self.clock = ts
        kept = self.dropped() | {"front": ts, "watermark": ts, "review_at": ts + MAX_LATE_S}
        self._feed = blank(Feed, 1)
        self._sources = blank(Source, len(self._sources))
        for name, value in kept.items():
            self._feed[name] = value


def span(seconds: float) -> str:
    """A long duration in words."""
    for unit, length_s in (("days", 86_400), ("hours", 3600)):
        if seconds >= 1.5 * length_s:
            return f"{seconds / length_s:,.0f} {unit}"
    return f"{seconds / 60:.0f} minutes"


def in_order(batch: ReportBatch) -> tuple[ReportBatch, NDArray[np.float64]]:
    """A whole feed as the detector gets it, and the newest time so far at each report."""
    watermark = Watermark(Reports(), len(batch.names) + 1)
    batch = ReportBatch.concatenate([release.batch for release in watermark.admit(batch) + watermark.finish()])
    return batch, np.maximum.accumulate(batch.ts)
