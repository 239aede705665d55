"""Everything that a worker writes: in order, and never taken as written before all replicas have it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.partitioner import DefaultPartitioner

from femtowatch.streams.kafka import client
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

MAX_BATCH_BYTES = 900_000  # under a broker's default limit of 1 MiB
RETRY_S = 0.5

Message = tuple[bytes | None, bytes | None]


@dataclass(slots=True)
class _Queue:
    """What waits for one partition. A future among the messages is resolved once all before it are written."""

    waiting: deque[Message | asyncio.Future[None]] = field(default_factory=deque)
    size_bytes: int = 0
    last_offset: int | None = None
    retrying: bool = False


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
        arguments = client.connection_arguments(kafka)
        self._producer = AIOKafkaProducer(**arguments, acks="all", max_batch_size=MAX_BATCH_BYTES)
        self._partitions = partitions
        self._spawn = spawn
        self._queues: dict[TopicPartition, _Queue] = {}

    async def start(self) -> None:
        await self._producer.start()

    def put(self, topic: str, key: bytes | None, value: bytes | None, partition: int | None = None) -> None:
        if partition is None:
            choices = range(self._partitions[topic])
            partition = DefaultPartitioner()(key, choices, choices)
        target = TopicPartition(topic, partition)
        queue = self._queues.get(target) or self._queues.setdefault(target, _Queue())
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

    def last_offset(self, topic: str, partition: int) -> int | None:
        return self._queues.get(TopicPartition(topic, partition), _Queue()).last_offset

    async def _drain(self, target: TopicPartition, queue: _Queue) -> None:
        while queue.waiting:
            if isinstance(mark := queue.waiting[0], asyncio.Future):
                queue.waiting.popleft()
                if not mark.done():
                    mark.set_result(None)
            else:
                await self._send_batch(target, queue)

    async def _send_batch(self, target: TopicPartition, queue: _Queue) -> None:
        batch = self._producer.create_batch()
        for message in queue.waiting:
            if isinstance(message, asyncio.Future):
                break
            if batch.append(key=message[0], value=message[1], timestamp=None) is None:
                break
        try:
            first = await (await self._producer.send_batch(batch, target.topic, partition=target.partition))
        except KafkaError as error:
            if not (error.retriable or isinstance(error, KafkaTimeoutError)):
                cause = type(error).__name__.removesuffix("Error")
                raise InputError(f"Kafka rejected a write to {target.topic}[{target.partition}]: {cause}") from None
            if not queue.retrying:
                log.warning("cannot write to %s[%d], and will keep trying: %s", *target, error)
            queue.retrying = True
            await asyncio.sleep(RETRY_S)
            return
        for _ in range(batch.record_count()):
            sent = queue.waiting.popleft()
            assert isinstance(sent, tuple)
            queue.size_bytes -= len(sent[1] or b"")
        queue.last_offset = first.offset + batch.record_count() - 1
        queue.retrying = False
