"""A partition's whole fetch as one message.

aiokafka spends about 2 µs on wrapping a record, and Faust 55 µs on an event. Here both see one message per fetch, and
the records are unpacked, in C, only when an agent is ready for them.
"""

from collections import deque
from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from aiokafka import ConsumerRecord
from aiokafka.errors import CorruptRecordException
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from femtowatch.streams.kafka import compression, failover

# A compressed fetch may hold far more than one run, and is unpacked a run at a time.
RUN_RECORDS = 16_384
RUN_BYTES = 8 << 20
MAX_BATCH_RECORDS = 200_000

# A record batch begins with its offset and the length of the rest. The lowest three bits of one byte give its codec.
_OFFSET_BYTES = 8
_PREFIX_BYTES = 12
_CODEC_AT = 22
_HEADER_BYTES = 61


class Record(Protocol):
    offset: int
    timestamp: int  # Unix milliseconds
    key: bytes | None
    value: bytes | None


class RefusedBatch(NamedTuple):
    """A record batch that is too large to unpack."""

    offset: int
    messages: int
    timestamp: int  # Unix milliseconds
    reason: str


class Run(NamedTuple):
    records: list[Record]
    refused: RefusedBatch | None  # it follows the records
    position: int  # after both


class Fetch:
    """All that a partition holds from offset `start` up to `end`, from a record of `WholeFetches`. It is read once."""

    def __init__(self, whole: ConsumerRecord) -> None:
        self.partition: int = whole.partition
        self.start = int(whole.key)
        self.end: int = whole.offset + 1
        self._batches = deque(_batches(whole.value))

    def runs(self, position: int) -> Iterator[Run]:
        """The records from `position` on. Each batch is let go as it is read, whoever still holds the fetch."""
        records: list[Record] = []
        size_bytes = 0
        while self._batches:
            stored = self._batches.popleft()
            batch = DefaultRecordBatch(stored)
            refused = None
            if batch.next_offset <= position:
                continue
            try:
                plain = _uncompressed(batch, stored)
                size_bytes += len(plain)
                found = DefaultRecordBatch(plain)
                records += found if batch.base_offset >= position else (r for r in found if r.offset >= position)
            except compression.TooLargeError as error:
                refused = RefusedBatch(batch.base_offset, batch.last_offset_delta + 1, batch.max_timestamp, str(error))
            if refused or len(records) >= RUN_RECORDS or size_bytes >= RUN_BYTES:
                yield Run(records, refused, batch.next_offset)
                records = []
                size_bytes = 0
        yield Run(records, None, max(position, self.end))


class WholeFetches(failover.Client):
    """Rewrites a broker's answer, so that aiokafka finds one record for each partition of `whole_topics`."""

    whole_topics: Collection[str]

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        response = await super().send(node_id, request, **options)
        if isinstance(request, FetchRequest):
            starts = {(topic, number): start for topic, asked in request.topics for number, start, _ in asked}
            for topic, answers in response.topics:
                if topic in self.whole_topics:
                    answers[:] = [as_one_record(answer, starts[topic, answer[0]]) for answer in answers]
        return response


def as_one_record(answer: tuple[Any, ...], start: int) -> tuple[Any, ...]:
    """A partition's answer, in any version: batches come last, and its one list is of aborted transactions.

    The record has the fetch's last offset. Its key is `start`, and its value is the batches of committed data.
    """
    *fields, stored = answer
    aborted = deque(sorted(next((field for field in fields if isinstance(field, list)), []), key=itemgetter(1)))
    aborted_producers = set()
    committed = []
    batch = None
    for one in _batches(stored or b""):
        batch = DefaultRecordBatch(one)
        while aborted and aborted[0][1] <= batch.base_offset:
            aborted_producers.add(aborted.popleft()[0])
        if batch.is_control_batch:
            aborted_producers.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborted_producers):
            committed.append(one)
    if batch is None:
        return answer
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 0)
    builder.append(0, 0, b"%d" % start, b"".join(committed), [])
    whole = builder.build()
    whole[:_OFFSET_BYTES] = (batch.next_offset - 1).to_bytes(_OFFSET_BYTES)
    return *fields, bytes(whole)


def _batches(stored: bytes) -> Iterator[memoryview]:
    """A broker may cut the last one short."""
    left = memoryview(stored)
    while len(left) >= (size := _PREFIX_BYTES + int.from_bytes(left[_OFFSET_BYTES:_PREFIX_BYTES])):
        yield left[:size]
        left = left[size:]


def _uncompressed(batch: Any, stored: memoryview) -> memoryview | bytearray:
    if not batch.validate_crc():
        raise CorruptRecordException(f"bad checksum at offset {batch.base_offset}")
    if batch.last_offset_delta >= MAX_BATCH_RECORDS:
        raise compression.TooLargeError(f"its batch has more than {MAX_BATCH_RECORDS:,} messages")
    if not batch.compression_type:
        return stored
    plain = bytearray(stored[:_HEADER_BYTES])
    plain[_CODEC_AT] -= batch.compression_type
    return plain + compression.unpacked(batch.compression_type, bytes(stored[_HEADER_BYTES:]))
