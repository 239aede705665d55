"""The first stage, as the worker's agents and the plain loop both run it."""

import math
from operator import itemgetter

import numpy as np

from femtowatch.processors.event_time.kinds import Reports
from femtowatch.processors.event_time.releases import Release
from femtowatch.processors.event_time.watermark import Arrival, Watermark
from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.processors.identity.names import CellIdentity
from femtowatch.processors.impact.counter import TrafficCounter
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.pipeline.method import FirstStage, check_method, stages_of
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, pack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers


class FapStage:
    """The FAPs of one report partition: the watermark, cell identity, changes to the feed, then triggers."""

    def __init__(self, settings: DetectorSettings, inventory: Inventory, first_stage: FirstStage | None = None) -> None:
        self._method = settings.method
        self.watermark = Watermark(Reports(), settings.max_cells)
        self._identity = CellIdentity(inventory)
        self._changes = FeedChanges(settings.max_cells, self._identity.has_named)
        self._first_stage = first_stage or stages_of(settings)[0](settings, inventory)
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
        return sorted([notice for problems in self._problems for notice in problems.news()], key=itemgetter("ts"))

    def open_problems(self) -> list[Event]:
        return [problem for problems in self._problems for problem in problems.open()]

    @property
    def _problems(self) -> tuple[OpenProblems, ...]:
        return self.watermark.problems, self._identity.problems, self._changes.problems

    def counts(self) -> dict[str, int]:
        """Reports used, and `held` now; and what was dropped, by reason."""
        return {"reports": self._reports, "held": self.watermark.held} | self.dropped()

    def dropped(self) -> dict[str, int]:
        return self.watermark.dropped() | self._identity.counters

    def snapshot(self) -> State:
        return {"method": pack(self._method), "reports": np.array([self._reports])} | self._parts.snapshot()

    def restore(self, state: State) -> None:
        check_method(self._method, state)
        self._reports = state["reports"].item()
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
            replanned = self._identity.replanned
            repaired = [(batch, stamps)] if self._method == "cod" else self._changes.process(batch, stamps, replanned)
            for reports, times in repaired:
                if len(reports):
                    parts.append(self._traffic.process(reports, times, self._first_stage.process(reports, times)))
        return parts[0] if len(parts) == 1 else Triggers.concatenate(parts)
