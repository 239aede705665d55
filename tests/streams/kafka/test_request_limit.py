"""A broker that, like Event Hubs, closes the connection on a request over about a megabyte."""

import asyncio
import os

import pytest

from femtowatch.streams.kafka import client, producer
from femtowatch.streams.kafka import publish as publishing
from femtowatch.streams.kafka.outbox import Outbox
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from tests.support.broker import Broker
from tests.support.harness import checkpointed, ends, metric, start
from tests.support.kafka import Kafka, require_own_broker

pytestmark = pytest.mark.kafka

PARTITIONS = 4
MESSAGES = [(0.0, "reports", b"%d" % n, b"%d" % n + bytes(1000)) for n in range(8000)]


@pytest.fixture(scope="module")
def strict_broker(tmp_path_factory):
    require_own_broker()
    with Broker(tmp_path_factory.mktemp("strict"), properties={"socket.request.max.bytes": 1_046_528}) as broker:
        yield broker


@pytest.fixture
def kafka(strict_broker, tmp_path):
    with Kafka(strict_broker.address, tmp_path, report_partitions=PARTITIONS) as kafka:
        yield kafka


def test_full_batches_for_several_partitions_are_each_published_once(kafka):
    publishing.publish(kafka.settings, [MESSAGES])
    assert sorted(record.value for record in kafka.records(catalog.REPORTS)) == sorted(each[3] for each in MESSAGES)


def test_large_pieces_for_several_partitions_are_written_in_order(kafka):
    async def write():
        tasks = []
        outbox = Outbox(kafka.settings, {}, lambda work: tasks.append(asyncio.create_task(work)))
        await outbox.start()
        for number in range(3 * PARTITIONS):
            outbox.put(topic, b"%d" % number, os.urandom(600_000), number % PARTITIONS)
        await asyncio.wait_for(outbox.written([topic]), 120)
        return [outbox.last_offset(client.TopicPartition(topic, number)) for number in range(PARTITIONS)]

    kafka.create(topic := kafka.name(catalog.REPORTS), PARTITIONS)
    assert asyncio.run(write()) == [2] * PARTITIONS
    assert all(int(each.key) == PARTITIONS * each.offset + each.partition for each in kafka.records(topic))


def test_requests_that_the_broker_keeps_refusing_get_their_cause_named(kafka, monkeypatch, caplog):
    monkeypatch.setattr(producer, "WARN_EVERY_S", 1)
    monkeypatch.setattr(publishing, "DELIVERY_TIMEOUT_S", 4)
    monkeypatch.setattr(publishing, "STOP_TIMEOUT_S", 0.1)
    with pytest.raises(InputError, match=r"cannot write to topic .*socket\.request\.max\.bytes"):
        publishing.publish(kafka.settings, [[(0.0, "reports", b"key", bytes(1_100_000))]])
    assert "will keep trying: the broker hangs up" in caplog.text


@pytest.mark.chaos
@pytest.mark.timeout(1200)
def test_replay_and_a_worker_run_to_the_end(kafka, tmp_path):
    town = ("--faps", 1500, "--hours", 0.5, "--learn-hours", 0.1, "--outages", 2, "--fault-s", 300)
    assert kafka.run("simulate", *town, "--out", tmp_path / "town").returncode == 0
    assert kafka.run("replay", tmp_path / "town").returncode == 0
    reports = sum(ends(kafka, catalog.REPORTS).values())
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    assert metric(worker, "messages_total", stage="fap") == reports > 100_000
    assert worker.stop() == 0
    assert "cannot write" not in worker.output()
