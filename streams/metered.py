"""The plain loop with a worker's metrics, so that the same dashboards and alerts work with no broker."""

import math
from collections.abc import Sequence

from femtowatch.streams.local import Pipeline
from femtowatch.streams.metrics import Metrics
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.messages import Event, SensorMessage
from femtowatch.topics.triggers import Triggers


class MeteredPipeline:
    def __init__(self, pipeline: Pipeline, metrics: Metrics) -> None:
        self.pipeline = pipeline
        self.fap, self.sensing, self.mbs = self.stages = [metrics.own(stage, 0) for stage in ("fap", "sensing", "mbs")]
        pipeline.on_triggers = self._triggered
        pipeline.history.follow()
        for stage in self.stages:
            stage.history = pipeline.history
            stage.lagging(0)

    def push(
        self, reports: ReportBatch, observations: Sequence[SensorMessage], arrival: float = math.nan
    ) -> list[Event]:
        events = self.pipeline.push(reports, observations, arrival)
        self.fap.consumed(len(reports))
        self.sensing.consumed(len(observations))
        return self._decided(events)

    def idle(self, waited_s: float) -> list[Event]:
        return self._decided(self.pipeline.idle(waited_s))

    def release(self) -> list[Event]:
        """For a feed that comes in order, so that neither kind of message need wait for the other."""
        return self.emitted(self.pipeline.release(self.pipeline.newest))

    def emitted(self, events: list[Event]) -> list[Event]:
        """Count events that came from elsewhere than `push` and `idle`."""
        self.mbs.emitted(events)
        return events

    def show(self, problems: Sequence[Event] = ()) -> None:
        """Hand over the present cells, alarms and problems, with the caller's own `problems`."""
        pipeline = self.pipeline
        alarms, incidents, _ = pipeline.mbs.open()
        self.mbs.show_cells(pipeline.cells(), alarms, incidents)
        self.fap.problems([*pipeline.open_problems(), *problems])
        self.fap.ignored(pipeline.fap.dropped())
        self.fap.consumed(0, clock=pipeline.fap.clock)
        self.mbs.consumed(0, clock=pipeline.clock)
        if pipeline.sensing:
            self.sensing.consumed(0, clock=pipeline.sensing.watermark.clock)
            self.sensing.ignored(pipeline.sensing.dropped)

    def _decided(self, events: list[Event]) -> list[Event]:
        pipeline = self.pipeline
        self.fap.holding(pipeline.fap.watermark.held_span)
        self.mbs.holding(pipeline.mbs.merge.held_span)
        if pipeline.sensing:
            self.sensing.holding(pipeline.sensing.watermark.held_span)
        self.sensing.estimated(pipeline.estimates)
        return self.emitted(events)

    def _triggered(self, triggers: Triggers) -> None:
        self.fap.triggered(triggers)
        self.mbs.consumed(1)
