"""Everything that a worker writes: in order, and never taken as written before all replicas have it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiokafka import TopicPartition

from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.keys import partition_of
from femtowatch.streams.kafka.producer import Message
from femtowatch.streams.settings import KafkaSettings

MAX_BATCH_BYTES = 900_000  # under a broker's default limit of 1 MiB


@dataclass(slots=True)
class _Queue:
    """Of one partition."""

    waiting: list[Message] = field(default_factory=list)
    written: int = 0  # messages
    last_offset: int | None = None


class Outbox:
    """A partition has one batch in flight, so nothing that follows a rejected write is ever written.

    The next stage relies on that: it takes a numbered row as proof that it has seen all rows before it.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        partitions: Mapping[str, int],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        # The outbox keeps the order and retries by itself, and a repeat is harmless: so no idempotence.
        self._producer = client.producer(kafka, enable_idempotence=False, max_batch_size=MAX_BATCH_BYTES)
        self._partitions = partitions
        self._spawn = spawn
        self._queues: dict[TopicPartition, _Queue] = defaultdict(_Queue)
        self._progress = asyncio.Event()

    async def start(self) -> None:
        await self._producer.start()

    def put(self, topic: str, key: bytes | None, value: bytes | None, partition: int | None = None) -> None:
        if partition is None:
            partition = partition_of(key, self._partitions[topic])
        target = TopicPartition(topic, partition)
        queue = self._queues[target]
        if not queue.waiting:
            self._spawn(self._drain(target, queue))
        queue.waiting.append((key, value))

    async def written(self, topics: Collection[str]) -> None:
        """Returns once all that has been put for `topics` so far is written. After a rejected write, never."""
        for queue, due in [(queue, queue.written + len(queue.waiting)) for queue in self._of(topics)]:
            while queue.written < due:
                self._progress.clear()
                await self._progress.wait()

    def waiting_bytes(self, topics: Collection[str]) -> int:
        return sum(len(value or b"") for queue in self._of(topics) for _, value in queue.waiting)

    def last_offset(self, target: TopicPartition) -> int | None:
        return self._queues[target].last_offset

    def _of(self, topics: Collection[str]) -> list[_Queue]:
        return [queue for target, queue in self._queues.items() if target.topic in topics]

    async def _drain(self, target: TopicPartition, queue: _Queue) -> None:
        while queue.waiting:
            count, queue.last_offset = await self._producer.write(target, queue.waiting)
            del queue.waiting[:count]
            queue.written += count
            self._progress.set()
