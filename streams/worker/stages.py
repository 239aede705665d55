"""The FAP, sensing and MBS stages on one partition each."""

import logging
import math
import time
from abc import abstractmethod
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.json import mapping
from femtowatch.processors.event_time.watermark import Watermark
from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.processors.state.codec import Parts
from femtowatch.streams.history import History
from femtowatch.streams.kafka.fetch import Record
from femtowatch.streams.metrics import PartitionMetrics, Stage
from femtowatch.streams.worker.layout import START_OVER
from femtowatch.streams.worker.runner import Context, Runner, Settings
from femtowatch.streams.worker.sources import Sources
from femtowatch.topics import catalog, wire
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Estimate, Event, Report
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.triggers import Triggers

log = logging.getLogger(__name__)

REPORTS = "reports"
OBSERVATIONS = "observations"
_FEEDS: dict[Stage, str] = {"fap": REPORTS, "sensing": OBSERVATIONS}
# Most networks have no sensors. Once reports have flowed this long, a sensor partition never used is not waited for.
UNUSED_AFTER_S = 5.0
_IDLE_MARGIN_S = 2.0  # so that a pause seen live is also one between the records' timestamps, on a replay
SHOW_EVERY_S = 1.0


def warm_up(settings: Settings, inventory: Inventory) -> None:
    """Compile the kernels and check the settings before joining the group, where others would wait for that."""
    reports = [Report(float(ts), "a", {"a": -80.0, "b": -90.0}, f"phone-{ts}") for ts in range(1, 5)]
    fap = FapStage(settings.detector, inventory)
    fap.process(ReportDecoder().build(reports)[0])
    triggers = fap.idle(math.inf)
    MbsStage(settings.detector, inventory).accept(wire.Message(REPORTS, 0, triggers))
    SensingStage(settings.sensing)


class FeedRunner(Runner):
    """A stage that reads a feed through a watermark."""

    watermark: Watermark[Any]

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        self.note_arrival()

    @property
    def clock(self) -> float:
        return self.watermark.clock

    @property
    def is_behind(self) -> bool:
        """Whether it has, or expects, batches that the next stage must wait for."""
        return self.watermark.is_behind(self.waited_s)

    @property
    def waited_s(self) -> float:
        return time.monotonic() - self._arrived_at

    def note_arrival(self) -> None:
        self._arrived_at = time.monotonic()

    def arrivals(self, records: list[Record]) -> NDArray[np.float64]:
        """When each record reached Kafka. Its producer says so, and cannot be right about the future."""
        self.note_arrival()
        return np.minimum(np.array([record.timestamp for record in records]) / 1000, time.time())

    def tick(self, caught_up: bool) -> None:
        if caught_up and self.watermark.held:
            self.idle(self.waited_s - _IDLE_MARGIN_S)
            self.metrics.consumed(0, clock=self.clock)
        self.metrics.holding(*self.held_spans())
        super().tick(caught_up)

    def held_spans(self) -> list[tuple[float, float]]:
        return [self.watermark.held_span]

    @abstractmethod
    def idle(self, waited_s: float) -> None:
        """Go on with what has waited long enough. The next record's timestamp would release the same."""


class _FirstStage(FeedRunner):
    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        self._sender = wire.Sender(self.source, context.layout.count("mbs"))

    def heartbeat(self) -> None:
        beats = self._sender.keep_alive() if self.is_behind else self._sender.heartbeat(self.watermark.held_from)
        self.send(catalog.TRIGGERS, beats, heartbeat=True)

    def _trigger(self, triggers: Triggers, clock: float = 0.0) -> None:
        self.send(catalog.TRIGGERS, self._sender.pack(triggers, clock))
        self.metrics.triggered(triggers)


class FapRunner(_FirstStage):
    stage = "fap"

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        self._decoder = mapping.StreamDecoder(context.settings.feed, context.key, context.schemas)
        self._fap = FapStage(context.settings.detector, context.inventory)
        self.watermark = self._fap.watermark
        self.parts = Parts(fap=self._fap, sender=self._sender, decoder=self._decoder)

    def consume(self, records: list[Record]) -> None:
        batch, refusals = self._decoder.decode(self.payloads(records), records[0].timestamp / 1000)
        self.refuse(records, refusals)
        self._process(batch, self.arrivals(records)[self._decoder.origins], refusals)

    def idle(self, waited_s: float) -> None:
        self._pass_on(self._fap.idle(waited_s))

    def _pass_on(self, triggers: Triggers) -> None:
        self._trigger(triggers, max(self.clock, 0.0))
        self.notify(self._fap.notices())

    def _process(self, batch: ReportBatch, arrivals: NDArray[np.float64], refusals: list[Refusal]) -> None:
        self._pass_on(self._fap.process(batch, arrivals))
        self.metrics.consumed(len(batch), refusals, self.clock)
        self.metrics.ignored(self._fap.dropped())


class SensingRunner(_FirstStage):
    stage = "sensing"

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        self._decode = mapping.ObservationDecoder(context.settings.feed)
        settings = context.settings
        self._sensing = SensingStage(settings.sensing, detector=settings.detector, inventory=context.inventory)
        self.watermark = self._sensing.watermark
        self.parts = Parts(sensing=self._sensing, sender=self._sender, decoder=self._decode)

    def consume(self, records: list[Record]) -> None:
        observations, refusals = self._decode([record.value for record in records], records[0].timestamp / 1000)
        decoded = np.delete(np.arange(len(records)), [refusal.index for refusal in refusals])
        estimates, triggers = self._sensing.process(observations, self.arrivals(records)[decoded])
        refusals += [refusal._replace(index=decoded[refusal.index]) for refusal in self._sensing.refusals]
        self.refuse(records, refusals)
        self._pass_on(estimates, triggers)
        self.metrics.consumed(len(records) - len(refusals), refusals, self.clock)

    def idle(self, waited_s: float) -> None:
        self._pass_on(*self._sensing.idle(waited_s))

    def _pass_on(self, estimates: list[Estimate], triggers: Triggers) -> None:
        self.notify(self._sensing.notices())
        for estimate in estimates:
            self.put(catalog.ESTIMATES, estimate.band.encode(), msgspec.json.encode(estimate))
        self._trigger(triggers)
        self.metrics.estimated(estimates)
        self.metrics.ignored(self._sensing.dropped)


class MbsRunner(Runner):
    stage = "mbs"

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        layout = context.layout
        settings = context.settings
        names = [f"{feed}-{n}" for stage, feed in _FEEDS.items() for n in range(layout.count(stage))]
        self._sources = Sources(names, settings.worker.partition_timeout_s, settings.worker.stalled_after_s)
        self._mbs = MbsStage(
            settings.detector, context.inventory, names, self._owns if layout.count("mbs") > 1 else None
        )
        metrics.history = History(self._mbs)
        metrics.history.follow()
        self._shown_at = -math.inf
        self.parts = Parts(mbs=self._mbs, sources=self._sources)

    def consume(self, records: list[Record]) -> None:
        events = []
        accepted = 0
        for record in records:
            try:
                if (message := wire.unpack(record.value)).source not in self._sources:
                    raise InputError("a message from a partition that this state does not know")
            except InputError as error:
                raise InputError(f"{self.topic}[{self.number}] offset {record.offset}: {error}; {START_OVER}") from None
            events += self._accept(message, record.timestamp)
            if not message.idle:
                accepted += 1
            for source in self._sources.overdue(self._mbs.merge):
                events += self._mbs.leave_behind(source)
        if told := list(filter(self._tells, events)):
            self.notify(told)
            self._show_cells()
        self.metrics.consumed(accepted, clock=self._mbs.clock)
        self.metrics.ignored(self._mbs.merge.counts)

    def tick(self, caught_up: bool) -> None:
        self.metrics.holding(self._mbs.merge.held_span)
        if time.monotonic() - self._shown_at >= SHOW_EVERY_S:
            self._show_cells()

    def keep_own_problems(self) -> None:
        """After restoring the checkpoint of a shard that had more cells."""
        self._problems = {name: problem for name, problem in self._problems.items() if self._tells(problem)}
        self.metrics.history.trim(lambda cell: self._owns(cell) if cell else self.number == 0)
        self._show_problems()

    def _tells(self, event: Event) -> bool:
        """Every shard sees a feed stall, and one of them says so."""
        return self.number == 0 or "source" not in event

    def _owns(self, cell: str) -> bool:
        return wire.shard_of(cell, self.context.layout.count("mbs")) == self.number

    def _accept(self, message: wire.Message, timestamp_ms: int) -> list[Event]:
        source = message.source
        mbs = self._mbs
        if not message.idle:
            self._sources.spoke(source, timestamp_ms, message.clock)
            return mbs.accept(message)
        if message.first_row < mbs.merge.next_row(source):
            return []  # from a worker that has lost the partition, and does not know it yet
        vouched = self._sources.idled(source, timestamp_ms, held_from=message.clock or math.inf)
        unused = source.startswith(OBSERVATIONS) and not message.first_row and self._sources.flowing_s >= UNUSED_AFTER_S
        quiet_s = self._sources.quiet_s(source)
        events = mbs.advance(source, math.inf if unused else vouched, quiet_s)
        if self._sources.is_stalled(source):
            events += mbs.stalled(source, quiet_s)
        return events

    def _show_cells(self) -> None:
        if self.replaying:
            return  # an alarm raised since the checkpoint would look cleared
        mbs = self._mbs
        self._shown_at = time.monotonic()
        now = mbs.open()
        self.metrics.show_cells(mbs.cells(), now.alarms, now.incidents, len(mbs.merge.left_behind()))
