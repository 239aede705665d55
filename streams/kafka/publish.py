"""Publishes a feed to Kafka in record batches, for `replay` and `simulate`."""

import asyncio
import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import ClusterAuthorizationFailedError, KafkaError

from femtowatch.streams.kafka import client, keys, topic_admin
from femtowatch.streams.kafka.producer import Producer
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
    def __init__(self, settings: KafkaSettings, producer: Producer, on_acknowledged: Acknowledged) -> None:
        self._settings = settings
        self._producer = producer
        self._on_acknowledged = on_acknowledged
        self._sending: list[asyncio.Task[None]] = []
        self._partitions: dict[str, int] = {}
        self._partition_of = functools.lru_cache(maxsize=1 << 20)(self._hash)

    async def send(self, chunk: Sequence[Message]) -> None:
        for suffix in {message[1] for message in chunk} - self._partitions.keys():
            plan = topic_admin.plan(_TOPICS[suffix], self._settings)
            self._partitions[suffix] = (await topic_admin.ensure(self._settings, [plan]))[plan.name]
        by_partition = defaultdict(list)
        for _, suffix, key, value in chunk:
            by_partition[self._partition_of(suffix, key)].append((key, value))
        self._sending = [asyncio.create_task(self._send_to_partition(*share)) for share in by_partition.items()]
        await asyncio.shield(asyncio.gather(*self._sending))

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):  # Kafka is gone, and what it has not acknowledged was never counted
            async with asyncio.timeout(STOP_TIMEOUT_S):
                await asyncio.gather(*self._sending, return_exceptions=True)
                await self._producer.stop()
        await self._producer.client.close()

    def _hash(self, suffix: str, key: bytes) -> TopicPartition:
        topic = _TOPICS[suffix].name(self._settings.prefix)
        return TopicPartition(topic, keys.partition_of(key, self._partitions[suffix]))

    async def _send_to_partition(self, target: TopicPartition, messages: list[tuple[bytes, bytes]]) -> None:
        while messages:
            try:
                count, _ = await asyncio.wait_for(self._producer.write(target, messages), DELIVERY_TIMEOUT_S)
            except TimeoutError:
                cause = self._producer.connections.failure
                raise InputError(f"cannot write to topic {target.topic} in {DELIVERY_TIMEOUT_S} s: {cause}") from None
            del messages[:count]
            self._on_acknowledged(target.topic, count)


async def _started_producer(settings: KafkaSettings) -> Producer:
    # Before the producer starts, because it waits without end for a cluster that it cannot use.
    await client.existing_topics(settings)
    producer = client.producer(settings, max_batch_size=BATCH_BYTES)
    try:
        await producer.start()
    except KafkaError as error:
        await producer.stop()
        denied = isinstance(error, ClusterAuthorizationFailedError)
        cause = "we have the Write permission on no topic" if denied else error
        raise InputError(f"cannot write to Kafka at {settings.bootstrap_servers}: {cause}") from None
    return producer
