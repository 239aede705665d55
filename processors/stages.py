"""The two stages, as the worker's agents and the plain loop both run them."""

import heapq
import math
from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np

from femtowatch.processors.event_time.kinds import Reports, TriggerRows
from femtowatch.processors.event_time.merge import Merge, Merged, Stamped
from femtowatch.processors.event_time.stalls import Stalls
from femtowatch.processors.event_time.watermark import Arrival, Release, Watermark
from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.processors.habits import Habits
from femtowatch.processors.handover import Handover
from femtowatch.processors.identity.names import CellIdentity
from femtowatch.processors.impact.counter import TrafficCounter
from femtowatch.processors.impact.stage import Impact
from femtowatch.processors.incidents import Incidents
from femtowatch.processors.method import CellTable, Decider, FirstStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.processors.steps import Steps
from femtowatch.processors.unheard import with_outages, with_unheard
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers
from femtowatch.topics.wire import Message, rounded


class FapStage:
    """The FAPs of one report partition: the watermark, cell identity, changes to the feed, then triggers."""

    def __init__(self, settings: DetectorSettings, inventory: Inventory, first_stage: FirstStage | None = None) -> None:
        self._method = settings.method
        self.watermark = Watermark(Reports(), settings.max_cells)
        self._identity = CellIdentity(inventory)
        self._changes = FeedChanges(settings.max_cells, self._identity.has_named)
        self._first_stage = first_stage or _method(settings)[0](settings, inventory)
        self._traffic = TrafficCounter(settings.max_cells)
        self._reports = 0
        self._parts = Parts(
            watermark=self.watermark,
            identity=self._identity,
            changes=self._changes,
            trigger=self._first_stage,
            traffic=self._traffic,
        )

    @property
    def clock(self) -> float:
        return self.watermark.clock

    def process(self, batch: ReportBatch, arrival: Arrival = math.nan) -> Triggers:
        return self._trigger(self.watermark.admit(batch, arrival))

    def idle(self, waited_s: float) -> Triggers:
        """No report has arrived for `waited_s`: go on with those that have waited long enough."""
        return self._trigger(self.watermark.idle(waited_s))

    def finish(self) -> Triggers:
        """At the end of a feed: go on with every report that waits."""
        return self._trigger(self.watermark.finish())

    def notices(self) -> list[Event]:
        """The feed problems that have begun or ended since the last call."""
        of_time = self._changes.without_renamed(self.watermark.problems.news())
        return list(heapq.merge(of_time, self._changes.problems.news(), key=itemgetter("ts")))

    def open_problems(self) -> list[Event]:
        return self._changes.without_renamed(self.watermark.problems.open()) + self._changes.problems.open()

    def counts(self) -> dict[str, int]:
        """Reports used, `corrected`, and `held` now; and what was dropped, by reason."""
        used = {"reports": self._reports, "corrected": self.watermark.corrected, "held": self.watermark.held}
        return used | self.dropped()

    def dropped(self) -> dict[str, int]:
        return self.watermark.dropped() | self._identity.counters

    def snapshot(self) -> State:
        return {"method": pack(self._method), "reports": np.array([self._reports])} | self._parts.snapshot()

    def restore(self, state: State) -> None:
        _check_method(self._method, state)
        self._reports = int(state["reports"][0])
        self._parts.restore(state)

    def _trigger(self, releases: list[Release[ReportBatch]]) -> Triggers:
        parts = []
        for released, stamps, shift_s in releases:
            if shift_s:
                for part in (self._changes, self._first_stage, self._traffic):
                    part.shift_times(shift_s)
            batch = self._identity.process(released)
            self._reports += len(batch)
            if len(batch) < len(released):
                stamps = stamps[self._identity.kept]
            # The paper's method runs as published, on reports as they came.
            repaired = [(batch, stamps)] if self._method == "cod" else self._changes.process(batch, stamps)
            for reports, times in repaired:
                if len(reports):
                    parts.append(self._traffic.process(reports, times, self._first_stage.process(reports, times)))
        return parts[0] if len(parts) == 1 else Triggers.concatenate(parts)


class MbsStage:
    """The MBS agent: merges its sources' rows, tests each cell, and adds incidents and notices of stalled feeds.

    Name every source at the start. Those not yet heard are waited for, and their order settles ties. One of several
    shards is told which cells it `owns`.
    """

    def __init__(
        self,
        settings: DetectorSettings,
        inventory: Inventory,
        sources: Sequence[str] = (),
        owns: Callable[[str], bool] | None = None,
    ) -> None:
        self._method = settings.method
        self._owns = owns
        self._inventory = inventory
        self._merge = Merge(TriggerRows(), sources)
        self._stalls = Stalls()
        self._decider = _method(settings)[1](settings, inventory)
        self._handover = Handover()
        self._incidents = Incidents(inventory)
        self._habits = Habits()
        self._impact = Impact(settings.max_cells, inventory)
        self.steps = Steps()
        self._parts = Parts(
            merge=self._merge,
            stalls=self._stalls,
            decider=self._decider,
            handover=self._handover,
            incidents=self._incidents,
            habits=self._habits,
            impact=self._impact,
        )

    @property
    def clock(self) -> float:
        """The merged clock, in Unix seconds; -inf before the first row."""
        return _time(self._merge.clock)

    @property
    def held_rows(self) -> int:
        return self._merge.held_rows

    def accept(self, message: Message) -> list[Event]:
        """Take a source's next rows. Repeats are dropped, and a gap in the row numbers is counted."""
        triggers = rounded(message.triggers)
        part = Stamped(triggers, triggers.rows["stamp"])
        return self._decide(self._merge.add(message.source, message.first_row, part, message.clock))

    def advance(self, source: str, stamp: float) -> list[Event]:
        """Take the caller's word that `source` has no row up to and including `stamp`; with inf, until its next."""
        return self._decide(self._merge.advance(source, stamp))

    def leave_behind(self, source: str) -> list[Event]:
        """Go on without a silent source. It rejoins with its next rows, or when it is advanced."""
        return self._decide(self._merge.leave_behind(source))

    def stalled(self, source: str) -> list[Event]:
        """The notice of a stall that the caller has seen by the wall clock. The source's next rows end it."""
        return self._stalls.stalled(source, self.clock)

    def finish(self) -> list[Event]:
        """At the end of the input: decide on every row that is held."""
        return self._decide(self._merge.finish())

    def next_row(self, source: str) -> int:
        return self._merge.sources[self._merge.number(source)].next_row

    def clocks(self) -> dict[str, float]:
        """Each source's newest stamp; -inf before its first."""
        return {source.name: _time(source.clock) for source in self._merge.sources}

    def waiting_for(self) -> list[str]:
        """The sources that hold another's rows back."""
        return self._merge.waiting_for()

    def left_behind(self) -> list[str]:
        return [source.name for source in self._merge.sources if source.left_behind]

    def counts(self) -> dict[str, int]:
        return dict(self._merge.counts)

    def cells(self) -> CellTable:
        """The cells that were heard, and those of the inventory that this stage owns."""
        table = with_outages(self._decider.cells(), self._decider.open_alarms())
        return self._impact.shown(with_unheard(table, self._inventory, self.clock, self._owns))

    def open_problems(self) -> list[Event]:
        return self._merge.leaps.problems.open() + self._decider.open_problems()

    def open_alarms(self) -> list[Event]:
        return self._impact.as_raised(self._habits.marked(self._decider.open_alarms()))

    def open_incidents(self) -> list[Event]:
        return self._incidents.open_incidents()

    def snapshot(self) -> State:
        return {"method": pack(self._method)} | self._parts.snapshot()

    def restore(self, state: State) -> None:
        _check_method(self._method, state)
        self._parts.restore(state)

    def keep_only_owned(self) -> None:
        """After restoring the state of a shard that had more cells."""
        if owns := self._owns:
            for part in (self._decider, self._incidents, self._impact):
                part.keep_only(owns)
            self._habits.keep_only(owns, {alarm["id"] for alarm in self._decider.open_alarms()})

    def _decide(self, releases: list[Merged[Triggers]]) -> list[Event]:
        return [event for merged in releases for event in self._events(merged)] + self._merge.leaps.problems.news()

    def _events(self, release: Merged[Triggers]) -> list[Event]:
        merged = release.rows
        merged.rows["stamp"] = release.stamps
        merged.rows["source"] = release.sources
        if release.shift_s:
            for part in (self._decider, self._handover, self._incidents, self._habits, self._impact, self._stalls):
                part.shift_times(release.shift_s)
        runs = (rows for step in self.steps.cut(self._owned(merged)) for rows in self._impact.learn_from(step))
        events = [event for rows in runs for event in self._impact.describe(self._alarms(rows))]
        notices = self._stalls.watch(merged, [source.name for source in self._merge.sources])
        # A feed's notice goes before the alarms that its first new rows decide.
        return sorted(notices + events, key=lambda event: event["ts"]) if notices else events

    def _owned(self, merged: Triggers) -> Triggers:
        """Rows that were on their way when shards were added are also of cells that have left."""
        if self._owns is None:
            return merged
        kept = np.array([*map(self._owns, merged.names), True])[merged.rows["cell"]]
        return merged if kept.all() else merged[kept]

    def _alarms(self, rows: Triggers) -> list[Event]:
        sources = [source.name for source in self._merge.sources]
        events = self._handover.decide(self._decider, rows, self._merge.left_behind(), sources)
        return self._habits.process(self._incidents.process(events), rows.rows["stamp"])


def _method(settings: DetectorSettings) -> tuple[Callable[..., FirstStage], Callable[..., Decider]]:
    """Imported when asked for, so that a run does not wait for the method that it does not use."""
    if settings.method == "cod":
        from femtowatch.processors.cod.decision import CodDecider
        from femtowatch.processors.cod.trigger import CodTrigger

        return CodTrigger, CodDecider
    from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
    from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider

    return CalibratedTrigger, CalibratedDecider


def _check_method(method: str, state: State) -> None:
    if (stored := unpack(state["method"])) != method:
        raise InputError(f"the saved state is of method {stored}, and cannot go on with method {method}")


def _time(stamp: float) -> float:
    return stamp if stamp >= 0 else -math.inf
