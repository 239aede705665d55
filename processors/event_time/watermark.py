"""The watermark of one partition: messages in as they arrive, out in order of time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.event_time import vetting
from femtowatch.processors.event_time.buffer import Run, merged, run_of, span_of, take_until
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
from femtowatch.processors.event_time.releases import Clocked, Release
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import NEVER, blank, restored
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.batch import ReportBatch

Arrival = float | NDArray[np.float64]

_NO_MESSAGES = Messages(np.empty(0), np.empty(0, np.int64), np.empty(0))
_REVIEW_EVERY_S = 600.0


class Watermark(Clocked[T]):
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
        self._waiting: list[Run[T]] = []  # for the watermark to pass them
        self.problems = OpenProblems()

    @property
    def held(self) -> int:
        return len(self._messages.ts) + sum(map(len, self._waiting))

    @property
    def held_span(self) -> tuple[float, float]:
        """The earliest and the newest time of the messages that wait; inf and -inf if none does."""
        return span_of(np.append(self._messages.ts, [run.times[[0, -1]] for run in self._waiting]))

    @property
    def held_from(self) -> float:
        """The least stamp that a message which waits can get; inf if none does."""
        return max(self.held_span[0], self.clock)

    @property
    def wait_s(self) -> float:
        """How far the feed's files are out of order; 0 for a live feed."""
        return self._feed["wait_s"].item()

    @property
    def is_started(self) -> bool:
        return self._front > NEVER

    def is_behind(self, waited_s: float) -> bool:
        """Whether it may yet release messages from before those of a live feed, having been idle for `waited_s`."""
        return waited_s < 2 * self.wait_s if self.is_started else bool(self.held)

    def dropped(self) -> dict[str, int]:
        return {why: self._feed[why].item() for why in ("ahead", "late")}

    def admit(self, batch: T, arrival: Arrival = math.nan) -> list[Release[T]]:
        self._enqueue(batch, arrival)
        return self._run(0.0)

    def idle(self, waited_s: float) -> list[Release[T]]:
        """Nothing has arrived for `waited_s`. Releases what the next arrival would release by coming so late."""
        return self._run(float(waited_s))

    def finish(self) -> list[Release[T]]:
        """No more will come: release everything."""
        return self.idle(math.inf)

    def snapshot(self) -> State:
        state = {"feed": self._feed, "sources": self._sources, "arrival": self._messages.arrival}
        state["clock"] = np.array([self.clock])
        state |= nest("undecided", self._kind.pack(self._kind.concatenate(self._undecided)))
        state |= nest("waiting", self._kind.pack(merged(self._kind, self._waiting).messages(self._kind)))
        return state | self._index.snapshot() | self.problems.snapshot()

    def restore(self, state: State) -> None:
        self._feed = restored(state["feed"], Feed)
        self._sources = restored(state["sources"], Source)
        self.clock = state["clock"].item()
        self._index.restore(state)
        waiting = self._kind.unpack(unnest("waiting", state))
        self._waiting = [run] if (run := run_of(waiting, self._kind.origins(waiting).ts)) else []
        self.problems.restore(state)
        self._undecided = []
        self._enqueue(self._kind.unpack(unnest("undecided", state)), state["arrival"])

    @property
    def _front(self) -> float:
        return self._feed["front"].item()

    def _enqueue(self, batch: T, arrival: Arrival) -> None:
        ts, names, source = self._kind.origins(batch)
        while UNKNOWN in (numbers := self._index.look_up(names, len(names))[source]):
            if len(self._index) >= self._max_sources:
                self._forget_quietest()
            self._index.add(names[name] for name in dict.fromkeys(source.tolist()))
            self._sources = grown(self._sources, len(self._index), Source.new)
        if isinstance(arrival, np.ndarray):
            # A producer that gives a record its message's own time says nothing of its arrival.
            arrival = np.where(abs(ts - arrival) < 0.002, np.nan, arrival)
        new = Messages(ts, numbers, np.full(len(ts), arrival, np.float64))
        self._messages = Messages(*map(np.append, self._messages, new)) if self._undecided else new
        self._undecided.append(batch)

    def _forget_quietest(self) -> None:
        """A flood of ids must not fill memory."""
        seen_at = self._sources["seen_at"]
        kept = seen_at > np.sort(seen_at)[-self._max_sources // 2]
        kept[self._messages.source] = True
        self._messages = self._messages._replace(source=(np.cumsum(kept) - 1)[self._messages.source])
        self._sources = self._sources[kept]
        self._index.keep(kept)

    def _run(self, waited_s: float) -> list[Release[T]]:
        messages = self._messages
        count = len(messages.ts)
        turns = np.empty(count)
        releases = []
        first = 0
        stop = None
        while stop != vetting.DONE:
            stop, end, all_pass = vetting.vet(self._feed, self._sources, *messages, first, waited_s, turns)
            if end > first:
                batch = self._kind.concatenate(self._undecided)
                self._undecided = [batch]
                if end - first == count and all_pass and not self._waiting:  # the usual case on a live feed
                    releases.append(self._stamped(batch, turns))
                    break
                rows = first + np.flatnonzero(turns[first:end] >= NEVER)
                self._waiting.append(Run(batch, rows, turns[rows]).sorted())
            if due := take_until(self._kind, self._waiting, self._feed["watermark"].item()):
                batch = due.messages(self._kind)
                releases.append(self._stamped(batch, self._kind.origins(batch).ts))
            if stop == vetting.GO_BACK:
                self._go_back(float(messages.ts[end]))
            elif stop == vetting.NAME:
                self._name(messages.source[end - 1], messages.ts[end - 1])
            elif stop == vetting.REVIEW:
                self._review()
            first = end
        if end == count:
            self._undecided = []
            self._messages = _NO_MESSAGES
        elif end:
            self._undecided = [self._kind.take(self._undecided[0], np.arange(end, count))]
            self._messages = Messages(*(column[end:] for column in messages))
        return releases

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
        lasting: list[Any] = self._index.named(np.flatnonzero(named_at > NEVER))
        if lasting:
            lasting.append(None)  # the problem that many sources share
            self._feed["review_at"] = self._front + _REVIEW_EVERY_S
        else:
            self._feed["recent_drops"] = 0
            self._feed["review_at"] = math.inf
        self.problems.end_others("clock", lasting, self.clock)
        self.problems.end_others("silent_source", (), self.clock)  # which a watermark of format 2 told

    def _go_back(self, ts: float) -> None:
        """Follow a feed that has returned to an earlier time. What was known of its sources is learned again."""
        summary = (
            f"Most {self._kind.noun} are now {span(self.clock - ts)} earlier than before, and femtowatch has followed "
            "them. The times of alarms since the feed jumped ahead are wrong. Check the clock of whatever stamps it."
        )
        self.problems.end_others("clock", (), self.clock)
        self.problems.begin("clock", None, ts, summary)
        self._set_back(ts)
        kept = self.dropped() | {"front": ts, "watermark": ts, "review_at": ts + MAX_LATE_S}
        self._feed = blank(Feed, 1)
        self._sources[:] = Source.new
        for name, value in kept.items():
            self._feed[name] = value


def span(seconds: float) -> str:
    """A long duration in words."""
    for unit, length_s in (("days", 86_400), ("hours", 3600)):
        if seconds >= 1.5 * length_s:
            return f"{seconds / length_s:,.0f} {unit}"
    return f"{seconds / 60:.0f} minutes"


def in_order(batch: ReportBatch) -> ReportBatch:
    """A whole feed as the detector gets it."""
    watermark = Watermark(Reports(), len(batch.names))
    return ReportBatch.concatenate([release.batch for release in watermark.admit(batch) + watermark.finish()])
