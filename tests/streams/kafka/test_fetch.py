import asyncio
import gc
import sys
import tracemalloc
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from femtowatch.streams.kafka import client, compression, fetch
from femtowatch.streams.settings import KafkaSettings

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def batches(*of_values, codec=0):
    """Record batches as a broker sends them."""
    stored = bytearray()
    offset = 0
    for values in of_values:
        builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 1 << 30)
        for number, value in enumerate(values):
            builder.append(number, 1000, None, value, [])
        stored += offset.to_bytes(8) + builder.build()[8:]
        offset += len(values)
    return bytes(stored)


def answer(stored):
    return 0, 0, 0, 0, None, stored


def fetched(stored):
    return fetch.Fetch(answer(stored), 0)


def test_a_record_stands_for_its_own_answer_though_a_late_one_follows(monkeypatch):
    async def getmany(consumer):
        *_, stored = consumer.connections._set_aside("reports", answer(batches([b"a"], [b"b", b"c"])), 1)
        consumer.connections._set_aside("reports", answer(batches([b"a"])), 0)
        [record] = MemoryRecords(stored).next_batch()
        return {("reports", 0): [SimpleNamespace(offset=record.offset, key=record.key)]}

    async def read():
        consumer = client.Consumer(KafkaSettings(), ["reports"])  # it is never started, so it connects to nothing
        [[record]] = (await consumer.getmany()).values()
        await consumer.stop()
        return record, consumer.connections.aside

    monkeypatch.setattr(AIOKafkaConsumer, "getmany", getmany)
    record, aside = asyncio.run(read())
    assert (record.offset, record.value.start, record.value.end, aside) == (2, 1, 3, {})


def test_a_batch_that_the_broker_cut_short_is_left_for_the_next_fetch():
    stored = batches([b"a", b"b"], [b"c"])
    last_bytes = len(batches([b"c"]))
    for cut in range(1, last_bytes + 1):
        [run] = fetched(stored[:-cut]).runs(0)
        assert ([record.value for record in run.records], run.position) == ([b"a", b"b"], 2)


def test_a_damaged_batch_is_not_read():
    with pytest.raises(CorruptRecordException):
        list(fetched(batches([b"good"]).replace(b"good", b"evil")).runs(0))


def test_a_fetch_that_has_been_read_is_freed_with_no_garbage_collection():
    stored = batches([b"a", b"b"], [b"c"])
    holders = sys.getrefcount(stored)
    gc.disable()
    try:
        kept = fetched(stored)
        assert [record.value for run in kept.runs(1) for record in run.records] == [b"b", b"c"]
        assert sys.getrefcount(stored) == holders
    finally:
        gc.enable()


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_past_the_limit_is_refused_within_it_and_its_neighbours_are_read(codec, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 2 << 20)
    usual = [b'{"ts": %d}' % n for n in range(10_000)]
    stored = batches(usual, [bytes(10 << 20)] * 2, [b"last"], codec=CODECS[codec])
    runs = fetched(stored).runs(0)
    tracemalloc.start()
    first, second = runs
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [record.value for record in first.records + second.records] == [*usual, b"last"]
    assert (first.refused.offset, first.refused.messages, first.position) == (10_000, 2, 10_002)
    assert peak_bytes < 8 << 20


def test_batches_within_the_limit_are_not_all_unpacked_at_once():
    runs = fetched(batches(*[[bytes(1 << 20)]] * 30, codec=CODECS["zstd"])).runs(0)
    assert [len(run.records) for run in runs] == [8, 8, 8, 6]


def test_a_batch_of_too_many_messages_is_refused(monkeypatch):
    monkeypatch.setattr(fetch, "MAX_BATCH_RECORDS", 3)
    runs = list(fetched(batches([b""] * 4, [b""] * 3)).runs(0))
    assert [(len(run.records), bool(run.refused)) for run in runs] == [(0, True), (3, False)]
