"""Faust, changed where its defaults lose data or time."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Collection, Coroutine, Iterable, Mapping
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError
from faust.app import base
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.threads import WorkerThread

from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.fetch import WholeFetches
from femtowatch.streams.settings import KafkaSettings

log = logging.getLogger(__name__)

T = TypeVar("T")

# A fetch waits this long for this much. Without the wait, a trickle would be read a message at a time, at full CPU.
FETCH_WAIT_MS = 100
FETCH_MIN_BYTES = 1 << 20
FETCH_PARTITION_BYTES = 2 << 20
QUEUED_FETCHES = 4
COMMIT_TIMEOUT_S = 5.0


class Owner(Protocol):
    """The worker, as Faust's rebalance calls it. The calls come in this order."""

    async def on_revoked(self) -> None: ...

    def on_assigned(self, assigned: Collection[Any], generation: int) -> None:
        """Each of `assigned` has a `topic` and a `partition`."""

    def recovered_to(self, changelog: TopicPartition) -> int | None:
        """The last changelog offset that needs no reading, for a partition whose state is still here."""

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
        self.inputs = inputs
        self.owner = owner
        super().__init__(
            kafka.prefix,
            **client.faust_arguments(kafka),
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            consumer_max_fetch_size=FETCH_PARTITION_BYTES,
            broker_session_timeout=session_timeout_s,
            broker_heartbeat_interval=min(1.0, session_timeout_s / 4),
            broker_request_timeout=max(40.0, session_timeout_s),
            broker_rebalance_timeout=30.0,
            TableManager=_TableManager,
        )

    def fetches(self, topic: str) -> faust.Topic:
        """A topic whose events are `Fetch` objects. Faust must not acknowledge them, or it would commit them."""
        return faust.Topic(self, topics=[topic], schema=_AsItIs(), acks=False, maxsize=QUEUED_FETCHES)

    def checkpoints(self, changelog: str) -> "CheckpointTable":
        topic = faust.Topic(self, topics=[changelog], schema=_AsItIs(allow_empty=True), acks=False)
        self.tables.add(table := CheckpointTable(self, name=changelog, changelog_topic=topic, recovery_buffer_size=16))
        return table

    def _new_transport(self) -> driver.Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        pass


class CheckpointTable(faust.Table):
    """Holds each partition's checkpoint records from Faust's recovery until the partition's state is built of them."""

    app: App

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._records: dict[int, dict[bytes, bytes]] = defaultdict(dict)
        self.records_read = 0

    def take(self, partition: int) -> dict[bytes, bytes]:
        return self._records.pop(partition, {})

    def forget(self) -> None:
        self._records.clear()

    def apply_changelog_batch(self, batch: Iterable[Any]) -> None:
        for event in batch:
            message = event.message
            self.records_read = self.records_read + 1
            if message.value is None:
                self._records[message.partition].pop(message.key, None)
            else:
                self._records[message.partition][message.key or b""] = message.value

    def persisted_offset(self, tp: TP) -> int | None:
        return self.app.owner.recovered_to(TopicPartition(*tp))

    async def on_rebalance(self, assigned: set[TP], *_: Any) -> None:
        """Faust would go on from what it read before, but those records were used up, or may have been deleted."""
        recovery = self.app.tables.recovery
        recovery.flush_buffers()
        self.forget()
        for tp in assigned:
            if tp.topic == self.name and self.persisted_offset(tp) is None:
                recovery.revoke(tp)


class _AsItIs(faust.Schema):
    def loads_key(self, app: Any, message: Any, **_: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _TableManager(TableManager):
    async def on_start(self) -> None:
        """Without Faust's wait of a second for tables that are declared late."""
        await self._update_channels()
        await self.recovery.start()


class _DaemonThread(WorkerThread):
    """Cannot keep a worker from exiting while the broker is away."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.daemon = True


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    app: App
    Worker = _DaemonThread

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms = FETCH_WAIT_MS
        consumer._fetch_min_bytes = FETCH_MIN_BYTES
        consumer._isolation_level = "read_committed"
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        WholeFetches(self.app.inputs).install(self._ensure_consumer())


class Consumer(driver.Consumer):
    app: App
    _fetching: asyncio.Future[Any] | None = None

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def committed(self, partition: TopicPartition) -> int | None:
        return await self._in_thread(self._kafka.committed(partition))

    async def commit_position(self, partition: TopicPartition, position: int) -> None:
        """Faust's own commit crashes the app when it fails. Ours may fail: the position is in the checkpoint."""
        try:
            await asyncio.wait_for(self._in_thread(self._kafka.commit({partition: position})), COMMIT_TIMEOUT_S)
        except (KafkaError, TimeoutError) as error:
            log.debug("did not commit %s: %r", partition, error)

    async def seek_to(self, partition: TopicPartition, position: int) -> None:
        async def seek() -> None:
            with contextlib.suppress(IllegalStateError):  # revoked meanwhile
                self._kafka.seek(partition, position)

        await self._in_thread(seek())

    async def leave(self) -> None:
        """Leave the group, so that the others take over at once."""
        self.stop_flow()
        await self._in_thread(self._kafka.stop())

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await super().on_partitions_revoked(revoked)
        await self.app.owner.on_revoked()

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.stop_flow()  # a recovery that ended after the revocation has started it again
        self.app.owner.on_assigned(assigned, generation_id)
        await super().on_partitions_assigned(assigned, generation_id)

    async def perform_seek(self) -> None:
        """Faust's last step of a recovery. It would seek to the committed offsets."""
        recovery = self.app.tables.recovery
        if not recovery.signal_recovery_start.is_set():  # or the next rebalance has begun
            self.app.owner.on_recovered(recovery._generation_id)

    def stop_flow(self) -> None:
        """A fetch that outlived a rebalance would swallow changelog records, and recovery would wait for ever."""
        super().stop_flow()
        if self._fetching:
            self._fetching.cancel()

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue makes the fetcher wait, which is enough."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """It would raise for a partition that has no position yet. The worker's health does its job."""

    async def _wait_next_records(self, timeout: float) -> tuple[Mapping[TP, list[Any]] | None, set[TP]]:
        if not self.flow_active:
            await self.can_resume_flow.wait()
        active = self._get_active_partitions()
        if not (wanted := active - self.app.owner.paused_inputs()):
            await self.sleep(0.05)
            return None, active
        fetching = self._fetching = self._in_thread(self._thread._fetch_records(self._kafka, wanted, 0.1))
        await asyncio.wait([fetching])
        return fetching.result() if self.flow_active and not fetching.cancelled() else None, active

    @property
    def _kafka(self) -> AIOKafkaConsumer:
        return self._thread._ensure_consumer()

    def _in_thread(self, call: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Faust's own way across has two slots, which calls to an absent broker would fill."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._thread.thread_loop))


class _Transport(driver.Transport):
    Consumer = Consumer
