"""Faults of one broker in three. The alarms must be those of an undisturbed run, and the worker must not exit."""

import time

import pytest

from femtowatch.topics import catalog
from tests.support.cluster import Cluster
from tests.support.harness import alarms, checkpointed, running, settled, shared_feed, start, verify
from tests.support.kafka import Kafka, require_own_broker

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(1200), pytest.mark.xdist_group("cluster")]

# With a shorter wait, a partition would count as idle while the producer looks for its new leader.
DEFAULT_TIMERS = ("--session-timeout-s", "10", "--idle-after-s", "2")
LONGEST_HOLD_UP_S = 30


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_own_broker()
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.kill()


@pytest.fixture
def kafka(cluster, tmp_path):
    cluster.heal()
    with Kafka(cluster.address, tmp_path) as kafka:
        yield kafka


def half_way(kafka):
    feed = shared_feed(kafka)
    feed.send(0.45)
    worker = start(kafka, *DEFAULT_TIMERS)
    settled(kafka)
    return feed, worker


def test_a_first_start_with_one_broker_down(cluster, kafka):
    cluster.brokers[3].kill()
    feed, worker = half_way(kafka)
    topics = cluster.partitions(kafka.prefix)
    assert {len(partition["replicas"]) for topic in topics.values() for partition in topic} == {3}
    cluster.heal()
    cluster.brokers[1].stop()
    verify(feed)
    assert "WARNING" not in running(worker).output()


def test_a_killed_leader(cluster, kafka):
    feed, worker = half_way(kafka)
    with feed.sending(0.8, over_s=4):
        checkpointed(kafka, catalog.REPORTS)
        cluster.leader(kafka.name(catalog.TRIGGERS)).kill()
    verify(feed)
    running(worker)


@pytest.mark.parametrize("role", ["leader", "coordinator"])
def test_a_frozen_broker_holds_alarms_up_briefly(cluster, kafka, role, record_property):
    """With three partitions of reports, each broker leads one. The time includes Kafka's own, to drop the broker."""
    feed, worker = half_way(kafka)
    expected = alarms(feed.undisturbed())
    due = min((key for key in expected if expected[key]["ts"] > feed.clock), key=lambda key: expected[key]["ts"])
    broker = cluster.leader(kafka.name(catalog.ALARMS)) if role == "leader" else cluster.coordinator(kafka.prefix)
    broker.freeze()
    frozen_at = time.time()
    feed.send(0.6)
    kafka.read(catalog.ALARMS, until=lambda events: due in alarms(events))
    record_property("held_up_s", held_up_s := time.time() - frozen_at)
    assert held_up_s < LONGEST_HOLD_UP_S
    with feed.sending(0.9, over_s=4):
        broker.thaw()
    verify(feed)
    running(worker)


def test_a_rolling_restart(cluster, kafka):
    feed, worker = half_way(kafka)
    for number, broker in cluster.brokers.items():
        with feed.sending(0.45 + 0.15 * number, over_s=6):
            broker.stop()
            cluster.heal()
    verify(feed)
    running(worker)
