"""Everything that a worker writes: in order, and never taken as written before all replicas have it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any

from aiokafka import TopicPartition

from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.keys import partition_of
from femtowatch.streams.kafka.producer import Message
from femtowatch.streams.settings import KafkaSettings

MAX_BATCH_BYTES = 900_000  # under a broker's default limit of 1 MiB
_AT_ONCE = 10_000  # messages


@dataclass(slots=True)
class _Queue:
    """What waits for one partition. A future among the messages is resolved once all before it are written."""

    waiting: deque[Any] = field(default_factory=deque)
    size_bytes: int = 0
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
        queue.size_bytes += len(value or b"")

    def written(self, topics: Collection[str]) -> asyncio.Future[Any]:
        """Done once all that has been put for `topics` so far is written. After a rejected write, never."""
        marks = []
        for target, queue in self._queues.items():
            if queue.waiting and target.topic in topics:
                marks.append(asyncio.get_running_loop().create_future())
                queue.waiting.append(marks[-1])
        return asyncio.gather(*marks)

    def waiting_bytes(self, topics: Collection[str]) -> int:
        return sum(queue.size_bytes for target, queue in self._queues.items() if target.topic in topics)

    def last_offset(self, target: TopicPartition) -> int | None:
        return self._queues[target].last_offset

    async def _drain(self, target: TopicPartition, queue: _Queue) -> None:
        while queue.waiting:
            if isinstance(mark := queue.waiting[0], asyncio.Future):
                queue.waiting.popleft()
                if not mark.done():
                    mark.set_result(None)
            else:
                await self._send_batch(target, queue)

    async def _send_batch(self, target: TopicPartition, queue: _Queue) -> None:
        messages: list[Message] = list(takewhile(lambda item: isinstance(item, tuple), islice(queue.waiting, _AT_ONCE)))
        count, queue.last_offset = await self._producer.write(target, messages)
        for _ in range(count):
            queue.size_bytes -= len(queue.waiting.popleft()[1] or b"")
