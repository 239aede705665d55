"""Multiplies the partitions of the triggers topic, the MBS stage's shards, while no worker runs.

A cell's shard is `hash % count`, so every cell of new shard `n` was in `n % old count`. The new one gets a copy of that
one's checkpoint, and of the triggers after it. Each forgets the other's cells when a worker restores it.

A split that fails halfway can be run again. Until then workers refuse to start, and triggers that were copied twice
are dropped by their numbers.
"""

import asyncio
from collections.abc import Mapping

from femtowatch.processors.state.protocol import unnest
from femtowatch.streams.kafka import client, reader, topic_admin
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker import changelogs
from femtowatch.streams.worker.layout import START_OVER
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError

_WHILE_LEFT_BEHIND = "mbs.decider.history"


async def split(kafka: KafkaSettings, counts: Mapping[str, int]) -> None:
    """Up to `trigger_partitions`, or to as many as the topic was given. `counts` has every topic's partitions."""
    triggers = catalog.TRIGGERS.name(kafka.prefix)
    changelog = changelogs.name(kafka, "mbs")
    if not {triggers, changelog} <= counts.keys():
        return
    old_count = counts[changelog]
    count = max(kafka.trigger_partitions, counts[triggers])
    if count == old_count and not await changelogs.heirs(kafka, "mbs", count):
        return
    if count % old_count:
        raise InputError(f"the state of {old_count} trigger partitions can go on only on a multiple; {START_OVER}")
    await client.check_no_workers(kafka)
    stored = {shard: found for shard in range(old_count) if (found := await changelogs.read(kafka, "mbs", shard))}
    built_on = min((found.built_on for found in stored.values()), default=old_count)
    if built_on < old_count < count or any(unnest(_WHILE_LEFT_BEHIND, found.state) for found in stored.values()):
        raise InputError(
            "the checkpoints are from before the last change of trigger_partitions, or wait for a partition that was "
            "left behind: run the workers until they have caught up, and try again"
        )
    for topic in (triggers, changelog):
        if counts[topic] < count:
            await topic_admin.add_partitions(kafka, {topic: count})
    for heir in sorted(set(range(built_on, count)) - stored.keys()):
        parent = stored.get(heir % built_on)
        await _copy_triggers(kafka, heir % built_on, parent.position if parent else 0, heir)
        if parent:
            await changelogs.write(kafka, "mbs", heir, parent.state)


async def _copy_triggers(kafka: KafkaSettings, parent: int, position: int, heir: int) -> None:
    """With their timestamps, by which a shard judges who is silent."""
    topic = catalog.TRIGGERS.name(kafka.prefix)
    async with reader.reading(kafka, topic, [parent]) as unread, client.producer(kafka) as producer:
        unread.seek(client.TopicPartition(topic, parent), position)
        sent = [
            await producer.send(topic, record.value, partition=heir, timestamp_ms=record.timestamp)
            async for _, record in unread.records()
        ]
        await asyncio.gather(*sent)
