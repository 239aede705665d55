"""Where a watched folder's files go: through the pipeline, or onto Kafka."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from femtowatch.feeds import files
from femtowatch.feeds.outgoing import Message
from femtowatch.processors.state.protocol import State, Stateful, nest, unnest
from femtowatch.streams.local import OBSERVATIONS, REPORTS, Pipeline
from femtowatch.streams.metered import MeteredPipeline
from femtowatch.streams.metrics import Metrics, PartitionMetrics
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.watch.overlap import Overlap
from femtowatch.streams.watch.settings import WatchSettings
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

# Called as a reading goes on, with the events and refusals since the last call.
Progress = Callable[[list[Event], list[files.FileRefusal]], None]


class Sink(Stateful, Protocol):
    stages: list[PartitionMetrics]  # the first counts the input

    @property
    def clock(self) -> float: ...

    def read(self, feed: files.Feed, arrival: float, is_mro: bool, progress: Progress) -> int:
        """Returns how many messages were taken."""

    def idle(self, waited_s: float) -> list[Event]: ...

    def take_unreturned(self) -> list[Event]:
        """What the Python API decided, and stored with its state before it could return it."""

    def stalled(self) -> list[Event]: ...

    def show(self, problems: list[Event]) -> None: ...


class Detecting:
    def __init__(self, pipeline: Pipeline, metrics: Metrics, settings: WatchSettings) -> None:
        self._pipeline = pipeline
        self._metered = MeteredPipeline(pipeline, metrics)
        self.overlap = Overlap()
        self._overlap_wait_s = settings.straggler_wait_s
        self._arrival = math.nan
        self.stages = self._metered.stages

    @property
    def clock(self) -> float:
        return self._pipeline.clock

    def read(self, feed: files.Feed, arrival: float, is_mro: bool, progress: Progress) -> int:
        count = 0
        self._arrival = arrival
        may_overlap = is_mro and not self._pipeline.fap.watermark.wait_s  # otherwise the watermark sorts them
        if not may_overlap:
            progress(self._release(), [])
        for chunk in feed.chunks():
            count += len(chunk.reports) + len(chunk.observations)
            reports = self.overlap.exchange(chunk.reports) if may_overlap else chunk.reports
            progress(self._metered.push(reports, chunk.observations, arrival), chunk.refusals)
        return count

    def idle(self, waited_s: float) -> list[Event]:
        return (self._release() if waited_s >= self._overlap_wait_s else []) + self._metered.idle(waited_s)

    def take_unreturned(self) -> list[Event]:
        return self._metered.emitted(self._pipeline.take_unreturned())

    def stalled(self) -> list[Event]:
        return self._metered.emitted(self._pipeline.mbs.stalled(REPORTS) + self._pipeline.mbs.stalled(OBSERVATIONS))

    def show(self, problems: list[Event]) -> None:
        self._metered.show(problems)

    def snapshot(self) -> State:
        return self._pipeline.snapshot() | nest("overlap", self.overlap.snapshot())

    def restore(self, state: State) -> None:
        if "mbs.method" not in state:
            raise InputError("the state of `watch --publish`: name another file")
        self._pipeline.restore(state)
        self.overlap.restore(unnest("overlap", state))

    def _release(self) -> list[Event]:
        return self._metered.push(self.overlap.release(), [], self._arrival) if self.overlap.held else []


class Publishing:
    """The workers keep event time, and tell of a stall."""

    def __init__(self, kafka: KafkaSettings, inventory: Inventory, metrics: Metrics) -> None:
        self._kafka = kafka
        self._inventory = inventory
        self.stages = [metrics.own("intake", 0)]
        self.clock = -math.inf

    def read(self, feed: files.Feed, arrival: float, is_mro: bool, progress: Progress) -> int:
        from femtowatch.streams.kafka.publish import publish

        counts = []

        def chunks() -> Iterator[list[Message]]:
            for messages in feed.messages(self._inventory, lambda refusal: progress([], [refusal])):
                yield messages
                counts.append(len(messages))
                self.clock = messages[len(messages) // 2][0]
                self.stages[0].consumed(len(messages), clock=self.clock)
                progress([], [])

        publish(self._kafka, chunks())
        return sum(counts)

    def idle(self, waited_s: float) -> list[Event]:
        return []

    def take_unreturned(self) -> list[Event]:
        return []

    def stalled(self) -> list[Event]:
        return []

    def show(self, problems: list[Event]) -> None:
        self.stages[0].problems(problems)

    def snapshot(self) -> State:
        return nest("log", self.stages[0].history.snapshot())

    def restore(self, state: State) -> None:
        if "mbs.method" in state:
            raise InputError("a detector's state, which `--publish` would overwrite: name another file")
        self.stages[0].history.restore(unnest("log", state))
