"""A partition's whole fetch as one message.

aiokafka spends about 2 µs on wrapping a record, and Faust 55 µs on an event. Here both see one message per fetch, and
the records are unpacked, in C, only when an agent is ready for them.
"""

from collections import deque
from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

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
    """The committed data that a partition holds from offset `start` up to `end`. It is read once."""

    def __init__(self, answer: tuple[Any, ...], start: int) -> None:
        """In any version of a partition's answer, batches come last, and its one list is of aborted transactions."""
        self.partition: int = answer[0]
        self.start = start
        self.end = 0  # if there is no whole batch
        self._batches: deque[memoryview] = deque()
        aborted = deque(sorted(next((field for field in answer if isinstance(field, list)), []), key=itemgetter(1)))
        aborted_producers = set()
        left = memoryview(answer[-1] or b"")
        # A broker may cut the last batch short.
        while len(left) >= (size := _PREFIX_BYTES + int.from_bytes(left[_OFFSET_BYTES:_PREFIX_BYTES])):
            batch = DefaultRecordBatch(stored := left[:size])
            left = left[size:]
            self.end = batch.next_offset
            while aborted and aborted[0][1] <= batch.base_offset:
                aborted_producers.add(aborted.popleft()[0])
            if batch.is_control_batch:
                aborted_producers.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborted_producers):
                self._batches.append(stored)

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
    """Sets aside a broker's answer for each partition of `whole_topics`, and gives aiokafka one empty record for it.

    aiokafka would copy the data several times and checksum it, which costs as much as to decode it.
    """

    whole_topics: Collection[str]
    aside: dict[tuple[str, int], dict[bytes, Fetch]]  # by partition and that record's key: aiokafka drops late answers

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        response = await super().send(node_id, request, **options)
        if isinstance(request, FetchRequest):
            starts = {(topic, number): start for topic, asked in request.topics for number, start, _ in asked}
            for topic, answers in response.topics:
                if topic in self.whole_topics:
                    answers[:] = [self._set_aside(topic, answer, starts[topic, answer[0]]) for answer in answers]
        return response

    def _set_aside(self, topic: str, answer: tuple[Any, ...], start: int) -> tuple[Any, ...]:
        """The record has the fetch's last offset, so aiokafka goes on from its end."""
        fetch = Fetch(answer, start)
        if not fetch.end:
            return answer
        key = b"%d" % id(fetch)
        self.aside.setdefault((topic, fetch.partition), {})[key] = fetch
        builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 0)
        builder.append(0, 0, key, b"", [])
        return *answer[:-1], (fetch.end - 1).to_bytes(_OFFSET_BYTES) + builder.build()[_OFFSET_BYTES:]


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
