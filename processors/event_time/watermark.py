"""The watermark of one partition: messages in as they arrive, out in order of their true time."""

import math
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.event_time import jumps, silence, start, vetting, wording
from femtowatch.processors.event_time.buffer import SortingBuffer
from femtowatch.processors.event_time.clocks import SITE_SOURCES, Feed, Messages, Source
from femtowatch.processors.event_time.kinds import Origins, Reports, T, Timed
from femtowatch.processors.event_time.offsets import MAX_OFFSETS, Offset
from femtowatch.processors.event_time.silence import Habit, Traffic
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import NEVER, blank, restored, shift_times
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.batch import ReportBatch

Arrival = float | NDArray[np.float64]

_RECORDS = {"feed": Feed, "sources": Source, "offsets": Offset, "traffic": Traffic, "habits": Habit}
_NO_MESSAGES = Messages(np.empty(0), np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0))


class Release(NamedTuple, Generic[T]):
    batch: T
    stamps: NDArray[np.float64]  # the clock at each message: the newest time released
    shift_s: float  # negative if the clock went back before this batch: add it to every stored time


class Watermark(Generic[T]):
    """What comes out, and every notice, is the same however the input is cut into batches.

    `arrival` is when messages arrived, in seconds on any clock. Without it the same messages come
    out, but after a gap in the feed they may wait longer for confirmation.
    """

    def __init__(self, kind: Timed[T], max_sources: int, start_messages: int = jumps.MAX_UNDECIDED) -> None:
        """Up to `start_messages` wait at the start of a feed, to show its time and its batches."""
        self._kind = kind
        self._max_sources = max_sources
        self._start_messages = start_messages
        self._index = Index()
        self._feed = blank(Feed, 1)
        self._traffic = blank(Traffic, 1)
        self._sources = blank(Source, 0)
        self._habits = blank(Habit, 0)
        self._offsets = blank(Offset, MAX_OFFSETS)
        self._undecided: list[T] = []
        self._messages = _NO_MESSAGES  # the same ones, as the kernels read them
        self._buffer = SortingBuffer(kind)
        self._shift_s = 0.0
        self.problems = OpenProblems()

    @property
    def clock(self) -> float:
        """The newest time released, in Unix seconds; -inf before the first."""
        clock = float(self._feed["clock"][0])
        return clock if clock > NEVER else -math.inf

    @property
    def held(self) -> int:
        return len(self._messages.ts) + len(self._buffer)

    @property
    def held_from(self) -> float:
        """The time of the next message that may yet be released; inf if none waits."""
        ts = self._messages.ts
        return min(self._buffer.earliest, float(ts[ts >= self.clock].min(initial=math.inf)))

    @property
    def wait_s(self) -> float:
        """How far the feed's batches are out of order; 0 for a live feed."""
        return float(self._feed["wait_s"][0])

    def is_behind(self, waited_s: float) -> bool:
        """Whether it may yet release messages from before those of a live feed, having been idle for `waited_s`."""
        return waited_s < 2 * self.wait_s if self.is_started else bool(self.held)

    @property
    def corrected(self) -> int:
        """How many messages were used with a corrected time."""
        return int(self._feed["corrected"][0])

    def dropped(self) -> dict[str, int]:
        return {why: int(self._feed[why][0]) for why in ("ahead", "late")}

    def admit(self, batch: T, arrival: Arrival = math.nan) -> list[Release[T]]:
        self._enqueue(batch, arrival)
        return self._run(jumps.MORE_TO_COME)

    def idle(self, waited_s: float) -> list[Release[T]]:
        """Nothing has arrived for `waited_s`. Releases what the next arrival would release by coming so late."""
        if not self.held or not vetting.is_overdue(self._feed, waited_s):
            return []
        return self._run(jumps.PAUSED) + self._flush()

    def finish(self) -> list[Release[T]]:
        """No more will come: release everything."""
        return self._run(jumps.ENDED) + self._flush()

    def snapshot(self) -> State:
        state = {name: getattr(self, f"_{name}") for name in _RECORDS} | self._index.snapshot()
        state |= nest("undecided", self._kind.pack(self._kind.concatenate(self._undecided)))
        state |= nest("waiting", self._buffer.snapshot())
        return state | self.problems.snapshot() | {"arrival": self._messages.arrival}

    def restore(self, state: State) -> None:
        for name, record in _RECORDS.items():
            setattr(self, f"_{name}", restored(state[name], record))
        self._index.restore(state)
        self._buffer.restore(unnest("waiting", state))
        self.problems.restore(state)
        self._undecided = []
        self._messages = _NO_MESSAGES
        self._enqueue(self._kind.unpack(unnest("undecided", state)), state["arrival"])

    @property
    def is_started(self) -> bool:
        return bool(self._feed["front"][0] > NEVER)

    def _enqueue(self, batch: T, arrival: Arrival) -> None:
        origins = self._kind.origins(batch)
        if not len(origins.ts):
            return
        source = self._numbers(origins)[origins.source]
        # A producer that gives a record its message's own time says nothing of its arrival.
        new = Messages(origins.ts, source, origins.sender, np.where(abs(origins.ts - arrival) < 0.002, np.nan, arrival))
        self._messages = Messages(*map(np.append, self._messages, new)) if self._undecided else new
        self._undecided.append(batch)

    def _numbers(self, origins: Origins) -> NDArray[np.int64]:
        """The source number of each name; UNKNOWN for a cell that has only been heard."""
        numbers = self._index.look_up(origins.names, len(origins.names))
        if (unknown := numbers[origins.source] == UNKNOWN).any():
            if len(self._index) >= self._max_sources:
                self._forget_quietest(numbers[origins.source[~unknown]])
            self._index.add(origins.names[name] for name in dict.fromkeys(origins.source[unknown].tolist()))
            self._sources = grown(self._sources, len(self._index), Source.new)
            self._habits = grown(self._habits, len(self._index), Habit.new)
            numbers = self._index.look_up(origins.names, len(origins.names))
        return numbers

    def _forget_quietest(self, in_use: NDArray[np.int64]) -> None:
        """A flood of ids must not fill memory. Those that sent one message go first."""
        kept = np.zeros(len(self._index), np.bool_)
        kept[np.lexsort((self._sources["front_seen"], self._sources["reports"] > 1))[-self._max_sources // 2 :]] = True
        kept[in_use] = kept[self._messages.source] = True
        kept |= self._sources["is_named"] | self._habits["is_silent"]
        self._messages = self._messages._replace(source=(np.cumsum(kept) - 1)[self._messages.source])
        self._sources = self._sources[kept]
        self._habits = self._habits[kept]
        self._feed["sources"] = np.count_nonzero(self._sources["reports"])
        self._index.keep(kept)

    def _run(self, ending: int) -> list[Release[T]]:
        if not self._undecided or not self._begin(ending):
            return []
        messages = self._messages
        releases = list[Release[T]]()
        first = 0
        count = len(messages.ts)
        verdicts = vetting.Verdicts(np.empty(count), np.empty(count))
        batch = None
        stop = None
        while stop != vetting.DONE:
            stop, end = vetting.vet(self._feed, self._sources, self._offsets, messages, first, ending, verdicts)
            if end > first:
                batch = self._kind.concatenate(self._undecided) if batch is None else batch
                # Releasing may forget sources, and so number them anew.
                name = self._index.names[messages.source[end - 1]]
                releases += self._sort(batch, messages.ts, verdicts, first, end)
                self._attend(stop, name, float(messages.ts[end - 1]))
            if stop in (vetting.PAUSE, vetting.GO_BACK):
                releases += self._flush()
            if stop == vetting.STEPPED:
                self._drop_waiting(int(self._messages.source[end]))
            if stop == vetting.GO_BACK:
                self._go_back(float(messages.ts[end]))
            messages = self._messages
            first = end
        if first == count:
            self._undecided = []
            self._messages = _NO_MESSAGES
        elif batch is not None:
            self._undecided = [self._kind.take(batch, slice(first, None))]
            self._messages = Messages(*(column[first:] for column in messages))
        return releases

    def _begin(self, ending: int) -> bool:
        if not self.is_started:
            size = start.sample_size(self._messages, self._start_messages)
            if size is None and ending == jumps.MORE_TO_COME:
                return False
            start.begin(self._feed, Messages(*(column[:size] for column in self._messages)), len(self._index))
        return True

    def _sort(self, batch: T, stated: np.ndarray, verdicts: vetting.Verdicts, first: int, end: int) -> list[Release[T]]:
        ts = verdicts.ts[first:end]
        watermarks = verdicts.watermark[first:end]
        if end - first < len(stated) or (ts != stated).any():
            rows = np.flatnonzero(~np.isnan(ts))
            if not len(rows):
                return self._released(self._buffer.release(float(watermarks[-1])))
            ts = ts[rows]
            watermarks = watermarks[rows]
            batch = self._kind.retimed(self._kind.take(batch, first + rows), ts)
        releases = self._released(self._buffer.exchange(batch, ts, watermarks))
        if watermarks[-1] < (last := float(verdicts.watermark[end - 1])):  # a dropped message moved it
            releases += self._released(self._buffer.release(last))
        return releases

    def _drop_waiting(self, source: int) -> None:
        """Drop what the source has sent since its clock stepped."""
        name = self._index.names[source]
        step = self._sources["step"][source]
        if self._sources["last_ts"][source] == step["before"]:
            return
        since = step["before"] + min(step["by_s"], 0)

        def is_wrong(batch: T) -> NDArray[np.bool_]:
            origins = self._kind.origins(batch)
            return np.array([each == name for each in origins.names])[origins.source] & (origins.ts > since)

        self._feed["ahead" if step["by_s"] > 0 else "late"] += self._buffer.drop(is_wrong)

    def _flush(self) -> list[Release[T]]:
        self._feed["watermark"] = np.maximum(self._feed["watermark"], self._feed["front"])
        return self._released(self._buffer.release(math.inf))

    def _released(self, batch: T) -> list[Release[T]]:
        origins = self._kind.origins(batch)
        if not len(origins.ts):
            return []
        stamps = np.maximum.accumulate(np.maximum(origins.ts, self._feed["clock"]))
        self._feed["clock"] = stamps[-1]
        numbers = self._numbers(origins)
        at = -1
        columns = origins.source, origins.start, origins.heard, stamps
        while (at := silence.watch(self._traffic, self._habits, numbers, *columns, at + 1)) < len(stamps):
            self._tell_silences(float(stamps[at]))
        shift_s = self._shift_s
        self._shift_s = 0.0
        return [Release(batch, stamps, shift_s)]

    def _attend(self, stop: int, source: str, stated: float) -> None:
        if stop < vetting.WRONG_SOURCE:
            return
        front = float(self._feed["front"][0])
        now = self.clock if math.isfinite(self.clock) else front
        if stop == vetting.RIGHT_AGAIN:
            named = self._index.named(np.flatnonzero(self._sources["is_named"]))
            self.problems.end_others("clock", [*named, *[None] * int(self._feed["is_noticed"][0])], now)
        else:
            culprit = source if stop == vetting.WRONG_SOURCE else None
            step = self._sources["step"][self._index.numbers[source]] if source in self._index else None
            lead_s = float(step["by_s"]) if step is not None and step["is_wrong"] else stated - front
            self.problems.begin("clock", culprit, now, wording.wrong_clock(self._kind.noun, culprit, lead_s))

    def _tell_silences(self, now: float) -> None:
        """Each of a few sources has a notice of its own, and the others share one."""
        silent = np.flatnonzero(self._habits["is_silent"])
        last_seen = dict(zip(self._index.named(silent), self._habits["last_seen"][silent].tolist(), strict=True))
        # A source whose times are not used has a notice already.
        last_seen = {name: since for name, since in last_seen.items() if not self.problems.is_open("clock", name)}
        told = [name for name in last_seen if self.problems.is_open("silent_source", name)]
        others = sorted(last_seen.keys() - told)
        if len(last_seen) <= SITE_SOURCES and not self.problems.is_open("silent_source", None):
            for name in others:
                self.problems.begin(
                    "silent_source", name, now, wording.silent(self._kind.noun, [name], last_seen[name])
                )
            told = told + others
            others = []
        self.problems.end_others("silent_source", [*told, *[None] * bool(others)], now)
        if others:
            since = max(map(last_seen.__getitem__, others))
            self.problems.begin("silent_source", None, now, wording.silent(self._kind.noun, others, since))

    def _go_back(self, ts: float) -> None:
        """Follow a feed that has returned to an earlier time. What was stored keeps its distance from the clock."""
        shift_s = ts - float(self._feed["front"][0])
        for name in ("feed", "sources", "traffic", "habits"):
            shift_times(getattr(self, f"_{name}"), _RECORDS[name], shift_s)
        feed = self._feed[0]
        feed["front"] = feed["watermark"] = feed["clock"] = ts
        feed["skipped"] = 0.0
        feed["fronts"] = NEVER
        feed["is_noticed"] = True
        feed["wrong_at"] = ts
        self._shift_s += shift_s
        self.problems.end_others("clock", [], self.clock)
        self._sources["is_named"] = False
        feed["named"] = 0
        self.problems.begin("clock", None, ts, wording.went_back(self._kind.noun, -shift_s))


def in_order(batch: ReportBatch) -> tuple[ReportBatch, NDArray[np.float64]]:
    """A whole feed as the detector gets it, and the newest time so far at each report."""
    watermark = Watermark(Reports(), len(batch.names) + 1)
    batch = ReportBatch.concatenate([release.batch for release in watermark.admit(batch) + watermark.finish()])
    return batch, np.maximum.accumulate(batch.ts)
