"""What the agent of any stage does with one partition."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import orjson

from femtowatch.feeds.registry.schemas import Schemas, framed, header_of
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.streams.kafka.fetch import Record, RefusedBatch
from femtowatch.streams.kafka.outbox import Outbox
from femtowatch.streams.metrics import PartitionMetrics, Stage
from femtowatch.streams.registry.lookups import Lookups
from femtowatch.streams.worker import alarm_topics
from femtowatch.streams.worker.layout import Layout
from femtowatch.streams.worker.refused import RefusedShare
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.refusals import BadFeedGuard, Refusal


@dataclass(frozen=True, slots=True)
class Settings:
    worker: WorkerSettings
    detector: DetectorSettings
    sensing: SensingSettings
    feed: FeedSettings


@dataclass(frozen=True, slots=True)
class Context:
    """What the partitions of one worker share."""

    settings: Settings
    layout: Layout
    inventory: Inventory
    outbox: Outbox
    key: bytes
    registry: Lookups | None = None

    @property
    def schemas(self) -> Schemas | None:
        return self.registry.schemas if self.registry else None


class Runner(ABC):
    """Turns records into state and output. From the same state, the same records give the same again."""

    stage: Stage
    parts: Parts

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        self.context = context
        self.number = number
        self.metrics = metrics
        self.topic = context.layout.inputs[self.stage]
        self.replaying = True  # until it has read all that was there when it got the partition
        self.sent = 0  # messages to the next stage, since this worker got the partition
        feed = {"sensing": catalog.OBSERVATIONS, "mbs": catalog.TRIGGERS}.get(self.stage, catalog.REPORTS)
        self.source = f"{feed.suffix}-{number}"  # as notices and the MBS stage name this partition
        self._refused = RefusedShare(self.source)
        self._guard = BadFeedGuard()
        self._problems: dict[str, Event] = {}  # the open ones, by id
        self._active_at = time.monotonic()
        reads_reports = self.stage == next(iter(context.layout.inputs))  # the first stage
        self._registry = context.registry if reads_reports else None
        self._awaited: bytes | None = None  # the header of the next message, if its schema was not at hand
        self._trouble: str | None = None

    @property
    def clock(self) -> float:
        """Event time, of a stage that reads a feed."""
        return -math.inf

    @property
    def waiting(self) -> bool:
        """Whether the next message needs a schema that is being looked up."""
        return bool(self._registry and self._awaited and self._registry.is_awaited(self._awaited))

    def readable(self, records: list[Record]) -> int:
        """How many of the records, from the first on, `consume` can take now."""
        if not self._registry:
            return len(records)
        count = self._registry.readable(payloads := framed(records))
        self._awaited = header_of(payloads[count]) if count < len(records) else None
        return count

    def payloads(self, records: list[Record]) -> list[bytes | None]:
        """With a schema's id before the value, if it came in a header."""
        return framed(records) if self._registry else [record.value for record in records]

    @abstractmethod
    def consume(self, records: list[Record]) -> None: ...

    def tick(self, caught_up: bool) -> None:
        """Called a few times a second. It may send heartbeats and set metrics, and changes no state."""
        if (trouble := self._registry.trouble if self._registry and self.waiting else None) != self._trouble:
            self._trouble = trouble
            self._show_problems()
        if caught_up and time.monotonic() - self._active_at >= self.context.settings.worker.idle_after_s:
            self.heartbeat()

    def heartbeat(self) -> None:  # noqa: B027
        """Tell the next stage that there is no input to wait for."""

    def snapshot(self) -> State:
        settings = self.context.settings.worker
        formats = {"ves_topic": settings.ves_topic, "ts28532_topic": settings.ts28532_topic}  # for `--reset`
        own = {"problems": pack(self._problems), "alarm_topics": pack(formats)}
        own |= nest("log", self.metrics.history.snapshot())
        return own | nest("refused", self._refused.snapshot()) | self.parts.snapshot()

    def restore(self, state: State) -> None:
        self._refused.restore(unnest("refused", state))
        self._problems = unpack(state["problems"])
        self._show_problems()
        self.parts.restore(state)
        self.metrics.history.restore(unnest("log", state))

    def notify(self, events: Sequence[Event]) -> None:
        """Write alarms and notices in every format, count them, and keep the open feed problems in the metrics."""
        context = self.context
        for event in events:
            for message in alarm_topics.messages(
                event, context.layout.prefix, context.settings.worker, context.inventory
            ):
                context.outbox.put(*message)
            if event["event"] == "feed_problem":
                self._problems[event["id"]] = event
            else:
                self._problems.pop(event["id"], None)
        if events:
            self.metrics.emitted(events)
            self._show_problems()

    def put(self, topic: catalog.Topic, key: bytes | None, value: bytes, partition: int | None = None) -> None:
        self.context.outbox.put(self.context.layout.name(topic), key, value, partition)

    def send(self, topic: catalog.Topic, messages: Iterable[tuple[int, bytes]], heartbeat: bool = False) -> None:
        """Send messages to the next stage, each to its partition."""
        for partition, payload in messages:
            self.put(topic, None, payload, partition)
            self.sent += 1
            if not heartbeat:
                self._active_at = time.monotonic()

    def refuse(self, records: list[Record], refusals: Sequence[Refusal]) -> None:
        """Write dead letters. Call it for every run of records, since good ones end a `refused` problem."""
        if self.context.settings.worker.stop_on_bad_feed:
            self._judge(records, refusals)
        for refusal in refusals:
            self._dead_letter(records[refusal.index].offset, code=refusal.code, reason=refusal.reason)
        self.notify(self._refused.count(records, refusals))

    def refuse_batch(self, batch: RefusedBatch) -> None:
        self._dead_letter(batch.offset, code="too_large", reason=batch.reason, messages=batch.messages)
        self.metrics.refused("too_large", batch.messages)
        self.notify(self._refused.count_batch(batch))

    def _show_problems(self) -> None:
        """A registry's trouble is no notice on the alarms topic, since a replay would not meet it again."""
        problems = list(self._problems.values())
        if self._trouble:
            summary = f"Reports wait in Kafka, because {self._trouble}."
            problems.append({"ts": 0.0, "code": "schema_registry", "source": self.source, "summary": summary})
        self.metrics.problems(problems)

    def _dead_letter(self, offset: int, **why: str | int) -> None:
        """It holds nothing of its message."""
        letter = orjson.dumps({"topic": self.topic, "partition": self.number, "offset": offset} | why)
        self.put(catalog.DEAD_LETTERS, None, letter, 0)

    def _judge(self, records: list[Record], refusals: Sequence[Refusal]) -> None:
        reasons = list({refusal.index: refusal.reason for refusal in refusals}.values())
        try:
            self._guard.note(len(records) - len(reasons), reasons)
        except InputError as error:
            raise InputError(
                f"{self.topic}[{self.number}] up to offset {records[-1].offset}: {error}; "
                "mend the feed or the mapping, or run without --stop-on-bad-feed"
            ) from None
