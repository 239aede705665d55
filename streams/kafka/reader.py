"""Consumers outside the workers' group: one reads whole topics, and one asks where topics begin and end."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from aiokafka import AIOKafkaConsumer, TopicPartition

from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.fetch import Fetch, Record, WholeFetches
from femtowatch.streams.settings import KafkaSettings

log = logging.getLogger(__name__)

POLL_MS = 200
PROBE_TIMEOUT_MS = 10_000
METADATA_AGE_MS = 5_000


class Reader:
    """Reads partitions of a topic from their start. Get one from `reading`."""

    def __init__(self, consumer: AIOKafkaConsumer, topic: str) -> None:
        self.topic = topic
        self._consumer = consumer

    async def unread(self) -> int:
        ends = await self._consumer.end_offsets(list(self._consumer.assignment()))
        return sum([end - await self._consumer.position(partition) for partition, end in ends.items()])

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(TopicPartition(self.topic, partition), offset)

    async def empty_partitions(self) -> list[int]:
        """Those that were never written to."""
        ends = await self._consumer.end_offsets(list(self._consumer.assignment()))
        return sorted(partition.partition for partition, end in ends.items() if not end)

    async def records(self, follow: bool = False) -> AsyncIterator[tuple[int, Record]]:
        """Each record with its partition, up to the topic's end or, with `follow`, for ever."""
        while follow or await self.unread() > 0:
            for messages in (await self._consumer.getmany(timeout_ms=POLL_MS)).values():
                for message in messages:
                    for record in self._unpack(message.value):
                        yield message.partition, record

    def _unpack(self, fetch: Fetch) -> Iterator[Record]:
        for records, refused, _ in fetch.runs(fetch.start):
            yield from records
            if refused:
                log.error("skipped %s[%d] offset %d: %s", self.topic, fetch.partition, refused.offset, refused.reason)


@contextlib.asynccontextmanager
async def reading(kafka: KafkaSettings, topic: str, partitions: Iterable[int]) -> AsyncIterator[Reader]:
    arguments = client.connection_arguments(kafka)
    async with AIOKafkaConsumer(
        **arguments, auto_offset_reset="earliest", isolation_level="read_committed", fetch_max_wait_ms=POLL_MS
    ) as consumer:
        WholeFetches([topic]).install(consumer)
        consumer.assign([TopicPartition(topic, number) for number in partitions])
        reader = Reader(consumer, topic)
        await reader.unread()  # fixes the positions
        yield reader


async def latest(kafka: KafkaSettings, topic: str, partition: int) -> dict[bytes, bytes]:
    """The newest value of each key in a partition of a compacted topic."""
    values: dict[bytes, bytes] = {}
    async with reading(kafka, topic, [partition]) as reader:
        async for _, record in reader.records():
            if record.value is None:
                values.pop(record.key or b"", None)
            else:
                values[record.key or b""] = record.value
    return values


class Probe:
    """Its questions raise KafkaError when Kafka does not answer."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._consumer = AIOKafkaConsumer(
            **client.connection_arguments(kafka),
            isolation_level="read_committed",
            request_timeout_ms=PROBE_TIMEOUT_MS,
            metadata_max_age_ms=METADATA_AGE_MS,
        )

    async def start(self) -> None:
        await self._consumer.start()

    async def first_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._consumer.beginning_offsets(partitions)

    async def end_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._consumer.end_offsets(partitions)

    async def partition_counts(self) -> dict[str, int]:
        """Of every topic."""
        cluster = await self._consumer._client.fetch_all_metadata()
        return {topic: len(cluster.partitions_for_topic(topic)) for topic in cluster.topics()}

    def leader(self, partition: TopicPartition) -> int | None:
        """The broker that was last asked about the partition."""
        return self._consumer._client.cluster.leader_for_partition(partition)

    def partition_count(self, topic: str) -> int:
        """As of a few seconds ago; 0 if it is not known."""
        return len(self._consumer.partitions_for_topic(topic) or ())
