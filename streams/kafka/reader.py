"""Consumers outside the workers' group: one reads whole topics, and one asks where topics begin and end."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable

from aiokafka import TopicPartition
from aiokafka.cluster import ClusterMetadata

from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.fetch import Record
from femtowatch.streams.settings import KafkaSettings

log = logging.getLogger(__name__)

POLL_MS = 200
PROBE_TIMEOUT_MS = 10_000
METADATA_AGE_MS = 5_000


class Reader(client.Consumer):
    """Reads partitions of a topic from their start. Get one from `reading`."""

    topic: str

    async def ends(self) -> dict[TopicPartition, int]:
        return await self.end_offsets(list(self.assignment()))

    async def unread(self) -> int:
        return sum([end - await self.position(partition) for partition, end in (await self.ends()).items()])

    async def records(self, follow: bool = False) -> AsyncIterator[tuple[int, Record]]:
        """Each record with its partition, up to the topic's end or, with `follow`, for ever."""
        while follow or await self.unread() > 0:
            for (_, partition), [whole] in (await self.getmany(timeout_ms=POLL_MS)).items():
                fetch = whole.value
                for records, refused, _ in fetch.runs(fetch.start):
                    for record in records:
                        yield partition, record
                    if refused:
                        log.error("skipped %s[%d] offset %d: %s", self.topic, partition, refused.offset, refused.reason)


@contextlib.asynccontextmanager
async def reading(kafka: KafkaSettings, topic: str, partitions: Iterable[int]) -> AsyncIterator[Reader]:
    async with Reader(kafka, [topic], fetch_max_wait_ms=POLL_MS) as reader:
        reader.topic = topic
        reader.assign([TopicPartition(topic, number) for number in partitions])
        await reader.unread()  # fixes the positions
        yield reader


class Probe(client.Consumer):
    """Its questions raise KafkaError when Kafka does not answer."""

    def __init__(self, kafka: KafkaSettings) -> None:
        super().__init__(kafka, timeout_ms=PROBE_TIMEOUT_MS, metadata_max_age_ms=METADATA_AGE_MS)

    def partition_counts(self, cluster: ClusterMetadata | None = None) -> dict[str, int]:
        """By default, of the topics that were asked about, as of a few seconds ago."""
        cluster = cluster or self.connections.cluster
        return {topic: len(cluster.partitions_for_topic(topic)) for topic in cluster.topics()}

    def leader(self, partition: TopicPartition) -> int | None:
        """The broker that was last asked about the partition."""
        return self.connections.cluster.leader_for_partition(partition)
