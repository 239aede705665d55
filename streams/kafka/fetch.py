"""A partition's whole fetch as one message.

aiokafka spends about 2 µs on wrapping a record, and Faust 55 µs on an event. Here both see one message per fetch, and
the records are unpacked, in C, only when an agent is ready for them.
"""

from collections import OrderedDict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import CorruptRecordException

from femtowatch.streams.kafka import compression

# A compressed fetch may hold far more than one run, and is unpacked a run at a time.
RUN_RECORDS = 16_384
RUN_BYTES = 8 << 20
MAX_BATCH_RECORDS = 200_000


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


@dataclass(frozen=True, slots=True)
class Fetch:
    """All that a partition holds from offset `start` up to `end`. It can be read once."""

    partition: int
    start: int
    end: int
    batches: deque[Any]

    def runs(self, position: int) -> Iterator[Run]:
        """The records from `position` on. Each batch is let go as it is read, whoever still holds the fetch."""
        records: list[Record] = []
        full_at = compression.Decoder.total_bytes + RUN_BYTES
        while self.batches:
            if (batch := self.batches.popleft()).next_offset <= position:
                continue
            refused = _unpack(batch, position, records)
            if refused or len(records) >= RUN_RECORDS or compression.Decoder.total_bytes >= full_at:
                yield Run(records, refused, batch.next_offset)
                records = []
                full_at = compression.Decoder.total_bytes + RUN_BYTES
        yield Run(records, None, max(position, self.end))


def _unpack(batch: Any, position: int, records: list[Record]) -> RefusedBatch | None:
    """Add the batch's records from `position` on, or say why not."""
    messages = batch.next_offset - batch.base_offset
    try:
        if messages > MAX_BATCH_RECORDS:
            raise compression.TooLargeError(f"its batch has more than {MAX_BATCH_RECORDS:,} messages")
        records += batch if batch.base_offset >= position else (r for r in batch if r.offset >= position)
    except compression.TooLargeError as error:
        return RefusedBatch(batch.base_offset, messages, batch.max_timestamp, str(error))
    return None


class WholeFetches(OrderedDict[TopicPartition, Any]):
    """Takes the place of aiokafka's buffer of fetch results, and makes those of `topics` yield one record each."""

    def __init__(self, topics: Collection[str]) -> None:
        super().__init__()
        self._topics = topics

    def install(self, consumer: AIOKafkaConsumer) -> None:
        """In a consumer that has started, and has not fetched yet."""
        compression.install()
        consumer._fetcher._records = self

    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if partition.topic in self._topics and isinstance(result, FetchResult):
            result._partition_records = _OneRecord(partition, result._partition_records)
        super().__setitem__(partition, result)


class _OneRecord:
    """Stands in for aiokafka's `PartitionRecords`, and keeps its rules for checksums and transactions."""

    def __init__(self, partition: TopicPartition, fetched: Any) -> None:
        self._partition = partition
        self._fetched = fetched
        # Its own generator refers back to it. Never run to its end, that cycle would keep the whole fetch in memory.
        fetched._records_iterator = None
        self.next_fetch_offset: int = fetched.next_fetch_offset

    def __iter__(self) -> Iterator[ConsumerRecord]:
        start = self.next_fetch_offset
        batches = deque[Any]()
        while (batch := self._fetched._records.next_batch()) is not None:
            if not batch.validate_crc():
                raise CorruptRecordException(f"bad checksum in {self._partition}")
            if not batch.is_transactional or self._is_committed_data(batch):
                batches.append(batch)
            self.next_fetch_offset = batch.next_offset
        fetch = Fetch(self._partition.partition, start, self.next_fetch_offset, batches)
        # Faust drops a message whose offset is below the last one's, which would undo a seek back: so all are at 0.
        yield ConsumerRecord(*self._partition, 0, 0, 0, None, fetch, None, 0, 0, ())

    def _is_committed_data(self, batch: Any) -> bool:
        self._fetched._consume_aborted_up_to(batch.base_offset)
        aborted = self._fetched._aborted_producers
        if batch.is_control_batch:
            aborted.discard(batch.producer_id)
            return False
        return batch.producer_id not in aborted
