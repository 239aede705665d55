"""A producer that keeps each request within a limit, and names the cause when writes keep failing."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.protocol.produce import ProduceRequest, ProduceRequest_v3

from femtowatch.streams.kafka import failover
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1_000_000  # Event Hubs closes the connection on a request over 1,046,528
RETRY_S = 0.5
WARN_EVERY_S = 20.0

Message = tuple[bytes | None, bytes | None]  # key and value

_NO_ANSWER = "no broker answers"
_HANGS_UP = "the broker hangs up, as it does if its socket.request.max.bytes is under a megabyte"


class _BoundedRequests(failover.Client):
    """aiokafka joins a batch of each of a broker's partitions in one request, of any size, and retries in silence."""

    failure = _NO_ANSWER  # the likely reason why a write is not through yet

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        if not isinstance(request, ProduceRequest):
            return await super().send(node_id, request, **options)
        whole = request.build(ProduceRequest_v3)
        parts = [request]
        if len(whole.encode()) > MAX_REQUEST_BYTES:
            header = whole.transactional_id, whole.required_acks, whole.timeout
            parts = [ProduceRequest(*header, [(topic, [one])]) for topic, batches in whole.topics for one in batches]
        try:
            # If one part fails, aiokafka sends all again. A repeat is dropped, or is harmless.
            responses = await asyncio.gather(*(failover.Client.send(self, node_id, part) for part in parts))
        except errors.KafkaError as error:
            self.failure = _HANGS_UP if isinstance(error, errors.KafkaConnectionError) else _NO_ANSWER
            raise
        answers = responses[0].topics = [answer for response in responses for answer in response.topics]
        codes = [code for _, partitions in answers for _, code, *_ in partitions if code]
        self.failure = f"the broker answers {_name(errors.for_code(codes[0]))}" if codes else _NO_ANSWER
        return responses[0]


class Producer(AIOKafkaProducer):
    def __init__(self, connect: failover.Connect, **options: Any) -> None:
        super().__init__(**options)
        # aiokafka gives up on a batch that may have been stored, so a further try could repeat it.
        self._may_repeat = not options["enable_idempotence"]
        self.connections = _BoundedRequests.adopt(self.client, connect)

    async def write(self, target: TopicPartition, messages: Sequence[Message]) -> tuple[int, int]:
        """Write as many as one batch holds, and wait for Kafka. Gives their count, and the last one's offset."""

        def warn() -> None:
            log.warning("cannot write to %s[%d], and will keep trying: %s", *target, self.connections.failure)

        with failover.WhileSlow(warn, WARN_EVERY_S):
            while True:
                batch = self.create_batch()
                for key, value in messages:
                    # Records carry the time of sending. With a recording's times, retention would delete them at once.
                    if batch.append(key=key, value=value, timestamp=None) is None:
                        break
                try:
                    first = await (await self.send_batch(batch, target.topic, partition=target.partition))
                    return batch.record_count(), first.offset + batch.record_count() - 1
                except errors.KafkaError as error:
                    if not (self._may_repeat and (error.retriable or isinstance(error, errors.KafkaTimeoutError))):
                        cause = _name(type(error))
                        raise InputError(f"Kafka rejected a write to {target.topic}[{target[1]}]: {cause}") from None
                await asyncio.sleep(RETRY_S)


def _name(error: type[Exception]) -> str:
    if error is errors.TopicAuthorizationFailedError:
        return "it needs the Write permission"
    return error.__name__.removesuffix("Error")
