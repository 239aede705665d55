"""Publishes a feed to Kafka in record batches, for `replay` and `simulate`."""

import asyncio
import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import ClusterAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder

from femtowatch.streams.kafka import client, topic_admin
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory

Message = tuple[float, str, bytes, bytes]  # ts, the topic's suffix, key, value
Acknowledged = Callable[[str, int], None]  # a topic, and how many more of its messages Kafka has stored

BATCH_BYTES = 512 << 10  # half of what a broker takes by default
DELIVERY_TIMEOUT_S = 120  # outlasts a broker's restart
STOP_TIMEOUT_S = 10
LONGEST_PAUSE_S = 3600  # a longer step in a feed's times is a wrong clock or a break, and is not waited out
SHORTEST_SLEEP_S = 0.01

_TOPICS = {topic.suffix: topic for topic in catalog.TOPICS}


def publish(
    settings: KafkaSettings,
    chunks: Iterable[Sequence[Message]],
    speed: float = 0,
    on_acknowledged: Acknowledged = lambda topic, count: None,
) -> None:
    """Send at `speed` times the recorded pace, or flat out at 0.

    Kafka acknowledges each chunk before the next is drawn, so nothing waits in a buffer when the feed ends or fails.
    An interrupt lets the chunk in hand finish, so that what is stored is the feed up to a point.
    """
    with asyncio.Runner() as runner:
        publisher = _Publisher(settings, runner.run(_started_producer(settings)), on_acknowledged)
        try:
            for chunk in paced(chunks, speed) if speed else chunks:
                runner.run(publisher.send(chunk))
        finally:
            runner.run(publisher.stop())


def inventory_messages(inventory: Inventory) -> list[Message]:
    encode = msgspec.json.encode
    return [(0.0, catalog.CELLS.suffix, cell.encode(), encode(info)) for cell, info in inventory.cells.items()]


def paced(
    chunks: Iterable[Sequence[Message]],
    speed: float,
    now: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Sequence[Message]]:
    """The same messages in the same order, each no sooner than it is due."""
    feed_clock = -float("inf")
    due = None
    reached = 0.0
    for chunk in chunks:
        first = 0
        for index, (message, following) in enumerate(zip(chunk, [*chunk[1:], *chunk[-1:]], strict=True)):
            ts = min(message[0], following[0])  # so that one clock that runs ahead holds nothing up
            step = ts - feed_clock
            if due is None:
                due = reached = now()
            if abs(step) > LONGEST_PAUSE_S:
                feed_clock = ts
            elif step > 0:
                feed_clock = ts
                due = due + step / speed
            if due > reached and due > (reached := now()):
                if first < index:
                    yield chunk[first:index]
                sleep(max(due - now(), SHORTEST_SLEEP_S))
                first = index
                reached = now()
        yield chunk[first:]


class _Publisher:
    def __init__(self, settings: KafkaSettings, producer: AIOKafkaProducer, on_acknowledged: Acknowledged) -> None:
        self._settings = settings
        self._producer = producer
        self._on_acknowledged = on_acknowledged
        self._sending: list[asyncio.Task[None]] = []
        self._partitions: dict[str, list[int]] = {}
        self._partition_of = functools.lru_cache(maxsize=1 << 20)(self._hash)

    async def send(self, chunk: Sequence[Message]) -> None:
        for suffix in {message[1] for message in chunk} - self._partitions.keys():
            plan = topic_admin.plan(_TOPICS[suffix], self._settings)
            self._partitions[suffix] = list(range((await topic_admin.ensure(self._settings, [plan]))[plan.name]))
        by_partition = defaultdict(list)
        partition_of = self._partition_of
        for message in chunk:
            by_partition[partition_of(message[1], message[2])].append(message)
        self._sending = [
            asyncio.create_task(self._send_to_partition(*target, messages)) for target, messages in by_partition.items()
        ]
        await asyncio.shield(asyncio.gather(*self._sending))

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):  # Kafka is gone, and what it has not acknowledged was never counted
            async with asyncio.timeout(STOP_TIMEOUT_S):
                await asyncio.gather(*self._sending, return_exceptions=True)
                await self._producer.stop()
        await self._producer.client.close()

    def _hash(self, suffix: str, key: bytes) -> tuple[str, int]:
        """Murmur2, as Java's producer has it, so that ours and theirs can share a topic."""
        partitions = self._partitions[suffix]
        return _TOPICS[suffix].name(self._settings.prefix), DefaultPartitioner()(key, partitions, partitions)

    async def _send_to_partition(self, topic: str, partition: int, messages: list[Message]) -> None:
        # Records carry the time of sending. With a recording's own times, retention would delete them at once.
        sent_ms = time.time_ns() // 1_000_000
        batch = self._producer.create_batch()
        for _, _, key, value in messages:
            if batch.append(timestamp=sent_ms, key=key, value=value) is None:
                await self._deliver(batch, topic, partition)
                batch = self._producer.create_batch()
                batch.append(timestamp=sent_ms, key=key, value=value)
        await self._deliver(batch, topic, partition)

    async def _deliver(self, batch: BatchBuilder, topic: str, partition: int) -> None:
        try:
            async with asyncio.timeout(DELIVERY_TIMEOUT_S):
                await (await self._producer.send_batch(batch, topic, partition=partition))
        except TimeoutError:
            raise InputError(f"cannot write to topic {topic}: no answer in {DELIVERY_TIMEOUT_S} s") from None
        except TopicAuthorizationFailedError:
            raise InputError(f"cannot write to topic {topic}: it needs the Write permission") from None
        except KafkaError as error:
            raise InputError(f"cannot write to topic {topic}: {error}") from None
        self._on_acknowledged(topic, batch.record_count())


async def _started_producer(settings: KafkaSettings) -> AIOKafkaProducer:
    # Before the producer starts, because it waits without end for a cluster that it cannot use.
    async with client.admin(settings) as admin:
        await admin.describe_cluster()
    producer = client.producer(settings, max_batch_size=BATCH_BYTES)
    try:
        await producer.start()
    except KafkaError as error:
        await producer.stop()
        denied = isinstance(error, ClusterAuthorizationFailedError)
        cause = "we have the Write permission on no topic" if denied else error
        raise InputError(f"cannot write to Kafka at {settings.bootstrap_servers}: {cause}") from None
    return producer
