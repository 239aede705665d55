"""Faust, changed where its defaults lose data or time."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Coroutine, Iterable
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError
from faust.app import base
from faust.assignor import PartitionAssignor
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.threads import WorkerThread

from femtowatch.processors.state.migrations import VERSION
from femtowatch.streams.kafka import client
from femtowatch.streams.settings import KafkaSettings

T = TypeVar("T")

# A fetch waits this long for this much. Without the wait, a trickle would be read a message at a time, at full CPU.
FETCH_WAIT_MS = 100
FETCH_MIN_BYTES = 1 << 20
FETCH_PARTITION_BYTES = 2 << 20
QUEUED_FETCHES = 4
COMMIT_TIMEOUT_S = 5.0
REBALANCE_TIMEOUT_MS = 30_000
MAX_POLL_INTERVAL_MS = 1_000_000  # as Faust has it
# Kafka lets only members of one protocol into a group, so no worker is handed state in a format that it cannot read.
PROTOCOL = f"femtowatch-{VERSION}"


class Owner(Protocol):
    """The worker, as Faust's rebalance calls it. The calls come in this order."""

    async def on_revoked(self) -> None: ...

    def on_assigned(self, assigned: Collection[Any], generation: int) -> None:
        """Each of `assigned` has a `topic` and a `partition`."""

    def recovered_to(self, changelog: TopicPartition) -> int | None:
        """The last changelog offset that needs no reading, for a partition whose state is still here."""

    def on_changelog_read(self) -> None: ...

    def on_recovered(self, generation: int) -> None: ...

    def paused_inputs(self) -> set[TopicPartition]:
        """Inputs to leave out of the next fetch."""


class App(faust.App):
    """With no web server, no producer of Faust's, no files and no commits but ours."""

    consumer: "Consumer"
    tables: TableManager

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False

    def __init__(self, kafka: KafkaSettings, session_timeout_s: float, inputs: Collection[str], owner: Owner) -> None:
        self.kafka = kafka
        self.inputs = inputs
        self.owner = owner
        super().__init__(
            kafka.prefix,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            broker_session_timeout=session_timeout_s,
            broker_request_timeout=max(client.REQUEST_TIMEOUT_MS / 1000, session_timeout_s),
            PartitionAssignor=_Assignor,
        )
        self.transport = _Transport([], self)

    def fetches(self, topic: str) -> faust.Topic:
        """A topic whose events are `Fetch` objects. Faust must not acknowledge them, or it would commit them."""
        return faust.Topic(self, topics=[topic], schema=_AsItIs(), acks=False, maxsize=QUEUED_FETCHES)

    def checkpoints(self, changelog: str) -> "CheckpointTable":
        topic = faust.Topic(self, topics=[changelog], schema=_AsItIs(allow_empty=True), acks=False)
        self.tables.add(table := CheckpointTable(self, name=changelog, changelog_topic=topic, recovery_buffer_size=16))
        return table

    async def on_first_start(self) -> None:
        """Faust would make its data folders."""


class CheckpointTable(faust.Table):
    """Holds each partition's checkpoint records from Faust's recovery until the partition's state is built of them."""

    app: App

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.records: dict[int, dict[bytes, bytes | None]] = defaultdict(dict)  # by partition and key

    def apply_changelog_batch(self, batch: Iterable[Any]) -> None:
        self.app.owner.on_changelog_read()
        for event in batch:
            self.records[event.message.partition][event.key] = event.value

    def persisted_offset(self, tp: TP) -> int | None:
        return self.app.owner.recovered_to(TopicPartition(*tp))

    async def on_rebalance(self, assigned: set[TP], *_: Any) -> None:
        """Faust would go on from what it read before, but those records were used up, or may have been deleted."""
        recovery = self.app.tables.recovery
        recovery.flush_buffers()
        self.records.clear()
        for tp in assigned:
            if tp.topic == self.name and self.persisted_offset(tp) is None:
                recovery.revoke(tp)


class _AsItIs(faust.Schema):
    def loads_key(self, app: Any, message: Any, **_: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _Assignor(PartitionAssignor):
    name = PROTOCOL


class _DaemonThread(WorkerThread):
    """Cannot keep a worker from exiting while the broker is away."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    app: App
    Worker = _DaemonThread
    fetching: asyncio.Future[Any] | None = None

    def _create_worker_consumer(self, transport: Any) -> client.Consumer:
        conf = self.app.conf
        self.kafka = client.Consumer(
            self.app.kafka,
            self.app.inputs,
            int(conf.broker_request_timeout * 1000),
            group_id=conf.id,
            partition_assignment_strategy=[self.app.assignor],
            session_timeout_ms=int(conf.broker_session_timeout * 1000),
            heartbeat_interval_ms=min(1000, conf.broker_session_timeout * 250),
            rebalance_timeout_ms=REBALANCE_TIMEOUT_MS,
            max_poll_interval_ms=MAX_POLL_INTERVAL_MS,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            fetch_min_bytes=FETCH_MIN_BYTES,
            max_partition_fetch_bytes=FETCH_PARTITION_BYTES,
        )
        return self.kafka

    def call(self, call: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Faust's own way across has two slots, which calls to an absent broker would fill."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self.thread_loop))

    async def getmany(self, active_partitions: Any, timeout: float) -> Any:
        if not (wanted := active_partitions - self.app.owner.paused_inputs()):
            return await asyncio.sleep(0.05)
        self.fetching = self.call(self.kafka.getmany(*map(TopicPartition._make, wanted), timeout_ms=FETCH_WAIT_MS))
        await asyncio.wait([self.fetching])
        if self.fetching.cancelled() or not self.app.consumer.flow_active:
            return None
        fetched = self.fetching.result()
        for partition, records in fetched.items():
            if partition.topic in self.app.inputs:
                # Faust drops a message whose offset is below the last one's, which would undo a seek back.
                records[0].offset = 0
        return fetched


class Consumer(driver.Consumer):
    app: App

    def _new_consumer_thread(self) -> _ConsumerThread:
        self.thread = _ConsumerThread(self, loop=self.loop, beacon=self.beacon)
        return self.thread

    async def committed(self, partition: TopicPartition) -> int | None:
        return await self.thread.call(self.thread.kafka.committed(partition))

    async def commit_position(self, partition: TopicPartition, position: int) -> None:
        """Faust's own commit crashes the app when it fails. Ours may fail: the position is in the checkpoint."""
        with contextlib.suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self.thread.call(self.thread.kafka.commit({partition: position})), COMMIT_TIMEOUT_S)

    async def seek_to(self, partition: TopicPartition, position: int) -> None:
        async def seek() -> None:
            with contextlib.suppress(IllegalStateError):  # revoked meanwhile
                self.thread.kafka.seek(partition, position)

        await self.thread.call(seek())

    async def leave(self) -> None:
        """Leave the group, so that the others take over at once."""
        self.stop_flow()
        await self.thread.call(self.thread.kafka.stop())

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await super().on_partitions_revoked(revoked)
        await self.app.owner.on_revoked()

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.stop_flow()  # a recovery that ended after the revocation has started it again
        self.app.owner.on_assigned(assigned, generation_id)
        await super().on_partitions_assigned(assigned, generation_id)
        self._recovering_generation = generation_id

    async def perform_seek(self) -> None:
        """Faust's last step of a recovery. It would seek to the committed offsets."""
        if not self.app.tables.recovery.signal_recovery_start.is_set():  # or the next rebalance has begun
            self.app.owner.on_recovered(self._recovering_generation)

    def stop_flow(self) -> None:
        """A fetch that outlived a rebalance would swallow changelog records, and recovery would wait for ever."""
        super().stop_flow()
        if self.thread.fetching:
            self.thread.fetching.cancel()

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue makes the fetcher wait, which is enough."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """It would raise for a partition that has no position yet. The worker's health does its job."""


class _Transport(driver.Transport):
    Consumer = Consumer
