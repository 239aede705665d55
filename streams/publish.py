"""Publishes a feed to Kafka in record batches, for `replay` and `simulate`."""

import asyncio
import contextlib
import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder

from femtowatch.streams import client
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError

Message = tuple[float, str, bytes, bytes]  # ts, the topic's suffix, key, value

BATCH_BYTES = 512 << 10  # half of what a broker takes by default
DELIVERY_TIMEOUT_S = 120  # outlasts a broker's restart
LONGEST_PAUSE_S = 3600  # a longer step in a feed's times is a wrong clock or a break, and is not waited out
SHORTEST_SLEEP_S = 0.01

_TOPICS = {topic.suffix: topic for topic in catalog.TOPICS}


def publish(
    settings: KafkaSettings,
    chunks: Iterable[Sequence[Message]],
    speed: float = 0,
    on_progress: Callable[[Counter[str]], None] = lambda _: None,
) -> Counter[str]:
    """Send at `speed` times the recorded pace, or flat out at 0, and give the count of messages on each topic.

    Kafka acknowledges each chunk before the next is drawn, so nothing waits in a buffer when the feed ends or fails.
    """
    with asyncio.Runner() as runner:
        publisher = _Publisher(settings, runner.run(_started_producer(settings)))
        try:
            for chunk in paced(chunks, speed) if speed else chunks:
                runner.run(publisher.send(chunk))
                on_progress(publisher.counts)
        finally:
            runner.run(publisher.stop())
    return publisher.counts


def paced(
    chunks: Iterable[Sequence[Message]],
    speed: float,
    now: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Sequence[Message]]:
    """The same messages in the same order, each no sooner than it is due."""
    feed_clock, due, reached = -float("inf"), None, 0.0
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
                feed_clock, due = ts, due + step / speed
            if due > reached and due > (reached := now()):
                if first < index:
                    yield chunk[first:index]
                sleep(max(due - now(), SHORTEST_SLEEP_S))
                first, reached = index, now()
        yield chunk[first:]


class _Publisher:
    def __init__(self, settings: KafkaSettings, producer: AIOKafkaProducer) -> None:
        self.counts: Counter[str] = Counter()  # acknowledged messages by topic
        self._settings = settings
        self._producer = producer
        self._partitions: dict[str, list[int]] = {}
        self._partition_of = functools.lru_cache(maxsize=1 << 20)(self._hash)

    async def send(self, chunk: Sequence[Message]) -> None:
        for suffix in {message[1] for message in chunk} - self._partitions.keys():
            plan = client.plan(_TOPICS[suffix], self._settings)
            self._partitions[suffix] = list(range((await client.ensure_topics(self._settings, [plan]))[plan.name]))
        lanes, partition_of = defaultdict(list), self._partition_of
        for message in chunk:
            lanes[partition_of(message[1], message[2])].append(message)
        await asyncio.gather(*(self._send_lane(*lane, messages) for lane, messages in lanes.items()))

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):  # only a send that has already failed can be left to wait for
            await asyncio.wait_for(self._producer.stop(), client.CONNECT_TIMEOUT_S)
        await self._producer.client.close()

    def _hash(self, suffix: str, key: bytes) -> tuple[str, int]:
        """Murmur2, as Java's producer has it, so that ours and theirs can share a topic."""
        partitions = self._partitions[suffix]
        return _TOPICS[suffix].name(self._settings.prefix), DefaultPartitioner()(key, partitions, partitions)

    async def _send_lane(self, topic: str, partition: int, messages: list[Message]) -> None:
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
            raise self._failure(topic, f"no answer in {DELIVERY_TIMEOUT_S} s") from None
        except TopicAuthorizationFailedError:
            raise self._failure(topic, "it needs the Write permission") from None
        except KafkaError as error:
            raise self._failure(topic, str(error)) from None
        self.counts[topic] += batch.record_count()

    def _failure(self, topic: str, cause: str) -> InputError:
        return InputError(f"cannot write to topic {topic}, after {self.counts.total():,} messages: {cause}")


async def _started_producer(settings: KafkaSettings) -> AIOKafkaProducer:
    # Before the producer starts, because it waits without end for a cluster that it cannot use.
    async with client.admin(settings) as admin:
        await admin.describe_cluster()
    producer = client.producer(settings, max_batch_size=BATCH_BYTES)
    await producer.start()
    return producer
