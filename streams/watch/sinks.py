"""Where a watched folder's files go: through the pipeline, or onto Kafka."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from femtowatch.feeds import files
from femtowatch.feeds.outgoing import Message
from femtowatch.feeds.reader import FileRefusal
from femtowatch.processors.state.protocol import State, Stateful, nest, unnest
from femtowatch.streams.local import OBSERVATIONS, REPORTS, Pipeline
from femtowatch.streams.metered import MeteredPipeline
from femtowatch.streams.metrics import Metrics, PartitionMetrics
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

# Called as a reading goes on, with the events and refusals since the last call.
Progress = Callable[[list[Event], list[FileRefusal]], None]
# Leaves out the chunks that an earlier run took, and saves the state now and then between the others.
Resumable = Callable[[Iterator[files.Chunk]], Iterator[files.Chunk]]


class Sink(Stateful, Protocol):
    stages: list[PartitionMetrics]  # the first counts the input

    @property
    def clock(self) -> float: ...

    def read(self, feed: files.Feed, arrival: float, progress: Progress, resumable: Resumable) -> None: ...

    def idle(self, waited_s: float, is_overdue: bool) -> list[Event]: ...

    def take_unreturned(self) -> list[Event]:
        """What the Python API decided, and stored with its state before it could return it."""

    def show(self, problems: list[Event]) -> None: ...


class Detecting:
    def __init__(self, pipeline: Pipeline, metrics: Metrics) -> None:
        self._pipeline = pipeline
        self._metered = MeteredPipeline(pipeline, metrics)
        self.stages = self._metered.stages

    @property
    def clock(self) -> float:
        return self._pipeline.clock

    def read(self, feed: files.Feed, arrival: float, progress: Progress, resumable: Resumable) -> None:
        for chunk in resumable(feed.chunks()):
            progress(self._metered.push(chunk.reports, chunk.observations, arrival), chunk.refusals)

    def idle(self, waited_s: float, is_overdue: bool) -> list[Event]:
        events = self._metered.idle(waited_s)
        for source, stage in (REPORTS, self._pipeline.fap), (OBSERVATIONS, self._pipeline.sensing):
            # What is still held would look like a feed that resumes.
            if is_overdue and stage and not stage.watermark.held:
                events += self._metered.emitted(self._pipeline.mbs.stalled(source, waited_s))
        return events

    def take_unreturned(self) -> list[Event]:
        return self._metered.emitted(self._pipeline.take_unreturned())

    def show(self, problems: list[Event]) -> None:
        self._metered.show(problems)

    def snapshot(self) -> State:
        return self._pipeline.snapshot()

    def restore(self, state: State) -> None:
        if "mbs.method" not in state:
            raise InputError("the state of `watch --publish`: name another file")
        self._pipeline.restore(state)


class Publishing:
    """The workers keep event time, and tell of a stall."""

    def __init__(self, kafka: KafkaSettings, inventory: Inventory, metrics: Metrics) -> None:
        self._kafka = kafka
        self._inventory = inventory
        self.stages = [metrics.own("intake", 0)]
        self.clock = -math.inf

    def read(self, feed: files.Feed, arrival: float, progress: Progress, resumable: Resumable) -> None:
        from femtowatch.streams.kafka.publish import publish

        def chunks() -> Iterator[list[Message]]:
            for messages in feed.messages(self._inventory, lambda refusal: progress([], [refusal])):
                yield messages
                self.clock = messages[len(messages) // 2][0]
                self.stages[0].consumed(len(messages), clock=self.clock)
                progress([], [])

        publish(self._kafka, chunks())

    def idle(self, waited_s: float, is_overdue: bool) -> list[Event]:
        return []

    def take_unreturned(self) -> list[Event]:
        return []

    def show(self, problems: list[Event]) -> None:
        self.stages[0].problems(problems)

    def snapshot(self) -> State:
        return nest("log", self.stages[0].history.snapshot())

    def restore(self, state: State) -> None:
        if "mbs.method" in state:
            raise InputError("a detector's state, which `--publish` would overwrite: name another file")
        self.stages[0].history.restore(unnest("log", state))
