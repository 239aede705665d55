"""The MBS stage, as the worker's agents and the plain loop both run it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from femtowatch.processors.alerting.incidents import Incidents
from femtowatch.processors.alerting.open_alarms import OpenAlarms
from femtowatch.processors.event_time.buffer import run_of
from femtowatch.processors.event_time.kinds import TriggerRows
from femtowatch.processors.event_time.merge import Merge
from femtowatch.processors.event_time.releases import Release
from femtowatch.processors.event_time.stalls import Stalls
from femtowatch.processors.impact.stage import Impact
from femtowatch.processors.pipeline.handover import Handover
from femtowatch.processors.pipeline.method import CellTable, check_method, stages_of
from femtowatch.processors.pipeline.steps import Steps
from femtowatch.processors.pipeline.unheard import with_outages, with_unheard
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, pack
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers
from femtowatch.topics.wire import Message, rounded


class Open(NamedTuple):
    """What has begun and not ended."""

    alarms: list[Event]
    incidents: list[Event]
    problems: list[Event]


class MbsStage:
    """The MBS agent: merges its sources' rows, tests each cell, and adds incidents and notices of stalled feeds.

    Name every source at the start. Those not yet heard are waited for, and their order settles ties. One of several
    shards is told which cells it `owns`. `merge` shows how far each source has come; only this stage adds to it.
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
        self.merge = Merge(TriggerRows(), sources)
        self._stalls = Stalls()
        self._decider = stages_of(settings)[1](settings, inventory)
        self._handover = Handover()
        self._incidents = Incidents(inventory)
        self._impact = Impact(settings.max_cells, inventory)
        self._alarms = OpenAlarms(self._impact, inventory, settings.only_listed)
        self.steps = Steps()
        self._parts = Parts(
            merge=self.merge,
            stalls=self._stalls,
            decider=self._decider,
            handover=self._handover,
            incidents=self._incidents,
            alarms=self._alarms,
            impact=self._impact,
        )

    @property
    def clock(self) -> float:
        """The merged clock, in Unix seconds; -inf before the first row."""
        return self.merge.clock if self.merge.clock >= 0 else -math.inf

    def accept(self, message: Message) -> list[Event]:
        """Take a source's next rows. Repeats are dropped, and a gap in the row numbers is counted."""
        triggers = rounded(message.triggers)
        triggers.rows["source"] = self.merge.number(message.source)
        rows = run_of(triggers, triggers.rows["stamp"])
        return self._decide(self.merge.add(message.source, message.first_row, rows, message.clock))

    def advance(self, source: str, stamp: float, quiet_s: float = math.inf) -> list[Event]:
        """Take the caller's word that `source` has no row up to and including `stamp`; with inf, until its next."""
        return self._decide(self.merge.advance(source, stamp, quiet_s))

    def leave_behind(self, source: str) -> list[Event]:
        """Go on without a silent source. It rejoins with its next rows, or when it is advanced."""
        return self._decide(self.merge.leave_behind(source))

    def stalled(self, source: str, waited_s: float = math.inf) -> list[Event]:
        """The notice of a stall that the caller has seen by the wall clock. The source's next rows end it."""
        return self._stalls.stalled(source, self.clock, waited_s)

    def finish(self) -> list[Event]:
        """At the end of the input: decide on every row that is held."""
        return self._decide(self.merge.finish())

    def cells(self) -> CellTable:
        """The cells that were heard, and those of the inventory that this stage owns."""
        stalled = [number for number, name in enumerate(self.merge.names) if self._stalls.is_stalled(name)]
        table = with_outages(self._decider.cells(stalled), self._decider.open_alarms())
        return self._impact.shown(with_unheard(table, self._inventory, self.clock, self._owns))

    def open(self) -> Open:
        problems = self.merge.problems.open() + self._decider.open_problems()
        return Open(self._alarms.open(), self._incidents.open_incidents(), problems)

    def snapshot(self) -> State:
        return {"method": pack(self._method)} | self._parts.snapshot()

    def restore(self, state: State) -> None:
        """Of the state of a shard that had more cells, only the cells that this one owns are kept."""
        check_method(self._method, state)
        self._parts.restore(state)
        if self._owns:
            self._decider.keep_only(self._owns)
            self._incidents.keep_only(self._owns)
        self._alarms.adopt(self._decider.open_alarms())

    def _decide(self, releases: list[Release[Triggers]]) -> list[Event]:
        return [event for merged in releases for event in self._events(merged)] + self.merge.problems.news()

    def _events(self, release: Release[Triggers]) -> list[Event]:
        merged = release.batch
        merged.rows["stamp"] = release.stamps
        if release.shift_s:
            for part in (self._decider, self._handover, self._incidents, self._alarms, self._impact, self._stalls):
                part.shift_times(release.shift_s)
        runs = (rows for step in self.steps.cut(self._owned(merged)) for rows in self._impact.learn_from(step))
        events = [event for rows in runs for event in self._decided(rows)]
        notices = self._stalls.watch(merged, self.merge.names)
        # A feed's notice goes before the alarms that its first new rows decide.
        return sorted(notices + events, key=lambda event: event["ts"]) if notices else events

    def _owned(self, merged: Triggers) -> Triggers:
        """Rows that were on their way when shards were added are also of cells that have left."""
        if self._owns is None:
            return merged
        kept = np.array([*map(self._owns, merged.names), True])[merged.rows["cell"]]
        return merged if kept.all() else merged[kept]

    def _decided(self, rows: Triggers) -> list[Event]:
        events = self._handover.decide(self._decider, rows, self.merge.left_behind(), self.merge.names)
        return self._alarms.process(self._incidents.process(events), rows.rows["stamp"])
