"""Faults on Apache Kafka. After each, the alarms must be those of an undisturbed run: none lost, extra or changed.

All but the first run under `make chaos` only.
"""

import functools
import random
import signal
import time

import pytest

from femtowatch.topics import catalog
from tests.support.faulty import STEPS
from tests.support.harness import (
    Feed,
    alarms,
    checkpointed,
    committed,
    ends,
    owned,
    reconfigure,
    running,
    settled,
    shared_feed,
    start,
    story,
    town_lines,
    verify,
)
from tests.support.kafka import Kafka, wait_until

chaos = pytest.mark.chaos
pytestmark = pytest.mark.timeout(1200)

CHANGELOG = catalog.changelog("fap")
NEVER = ("--checkpoint-interval-s", "3600")


def kill_at(feed, step, stage, share):
    """Feed a worker until it has killed itself. Its checkpoint then covers much of the feed up to this share."""
    feed.send(share)
    worker = start(feed.kafka, fault=f"short-chains,kill:{step}:{stage}")
    wait_until(lambda: "running" in worker.output() or worker.popen.poll(), "the worker to run")
    while worker.popen.poll() is None:
        feed.send(feed.sent / len(feed.lines) + 0.001, over_s=0.3)
    assert worker.wait() == -signal.SIGKILL, worker.output()


def test_a_kill_inside_a_checkpoint_and_a_worker_that_joins(kafka):
    feed = shared_feed(kafka)
    kill_at(feed, "some-pieces", "fap", share=0.5)
    running(start(kafka))
    with feed.sending(0.9, over_s=3):
        running(start(kafka))
    verify(feed)


@chaos
@pytest.mark.parametrize("stage", ["fap", "mbs"])
def test_a_kill_at_each_step_of_a_checkpoint(kafka, stage):
    feed = shared_feed(kafka)
    for number, step in enumerate(STEPS, 1):
        kill_at(feed, step, stage, share=0.3 + 0.6 * number / len(STEPS))
    start(kafka)
    verify(feed)


@chaos
def test_kills_at_twenty_random_times(kafka):
    feed = shared_feed(kafka)
    rng = random.Random(6)
    for number in range(1, 21):
        worker = start(kafka, "--checkpoint-interval-s", rng.choice([0.1, 0.3, 1]), fault="short-chains")
        if number % 4:  # every fourth dies while it starts or recovers
            running(worker)
        with feed.sending(0.3 + 0.7 * number / 21, over_s=2):
            time.sleep(rng.uniform(0, 2 if number % 4 else 6))
            worker.kill()
    start(kafka)
    verify(feed)


@chaos
def test_pauses_in_the_feed_change_no_alarm(kafka):
    """Every partition goes idle at each, and at some a quiet one still holds a report whose clock is unconfirmed."""
    feed = shared_feed(kafka)
    start(kafka)
    for number in range(1, 21):
        feed.send(0.3 + 0.7 * number / 21)
        settled(kafka)
    verify(feed)


@chaos
def test_workers_join_and_leave_under_load(kafka):
    feed = shared_feed(kafka)
    workers = [running(start(kafka))]
    feed.send(0.3)
    with feed.sending(0.95, over_s=40):
        for leave in ("stop", "kill", "stop"):
            workers.append(newcomer := running(start(kafka)))
            wait_until(lambda: owned(newcomer, "fap") and owned(newcomer, "mbs"), "a share of both stages")
            time.sleep(1)
            assert getattr(workers.pop(0), leave)() in (0, None)
    verify(feed)


def freeze_and_thaw(feed):
    """The old worker wakes with state, output and a checkpoint that the new one has long overtaken."""
    kafka = feed.kafka
    old = running(start(kafka, fault="short-chains"))
    with feed.sending(0.5, over_s=3):
        time.sleep(2.5)
        old.popen.send_signal(signal.SIGSTOP)
    new = running(start(kafka, fault="short-chains"))
    feed.send(0.7, over_s=2)
    checkpointed(kafka, catalog.REPORTS)
    with feed.sending(0.8, over_s=4):
        old.popen.send_signal(signal.SIGCONT)
    wait_until(lambda: old.get("/ready") and 0 < len(owned(old, "fap")) < 3, "the old worker to rejoin")
    return old, new


@chaos
def test_a_worker_frozen_past_its_session_timeout_and_thawed(kafka):
    feed = shared_feed(kafka)
    freeze_and_thaw(feed)
    verify(feed)


def is_compacted(kafka, topic, partitions):
    """Only a write closes a segment, and only a closed one is compacted."""
    for partition in range(partitions):
        kafka.produce(kafka.name(topic), [None], [b"roll"], partition)
    keys = [record.key for record in kafka.records(topic) if record.key != b"roll"]
    return len(keys) == len(set(keys))


@chaos
def test_recovery_from_a_compacted_changelog_that_a_frozen_worker_wrote_to(kafka):
    feed = shared_feed(kafka)
    eager = {"segment.ms": "500", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100"}
    changelogs = (CHANGELOG, feed.partitions), (catalog.changelog("mbs"), feed.shards)
    for topic, count in changelogs:
        kafka.create(kafka.name(topic), count, topic.config() | eager)
    for worker in freeze_and_thaw(feed):
        worker.kill()
    for topic, count in changelogs:
        wait_until(functools.partial(is_compacted, kafka, topic, count), "compaction")
        assert len(kafka.records(topic)) < sum(ends(kafka, topic).values())
    start(kafka)
    verify(feed)


@chaos
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_broker_restart(own_broker, tmp_path, how):
    with Kafka(own_broker.address, tmp_path) as kafka:
        feed = shared_feed(kafka)
        workers = [running(start(kafka, "--stuck-after-s", "8")) for _ in range(2)]
        feed.send(0.6)
        getattr(own_broker, how)()
        wait_until(lambda: not any(worker.get("/health") for worker in workers), "the workers to say stuck")
        own_broker.start()
        verify(feed)
        for worker in workers:
            running(worker)


def reject_writes(feed, topic, fault=None):
    """Gives a worker whose writes to `topic` are rejected for a stretch of the feed."""
    feed.send(0.4)
    worker = start(feed.kafka, fault=fault)
    checkpointed(feed.kafka, catalog.REPORTS)
    reconfigure(feed.kafka, topic, max_message_bytes=60)
    feed.send(0.7)
    return worker


@chaos
@pytest.mark.parametrize("topic", [catalog.TRIGGERS, catalog.ALARMS, CHANGELOG], ids=lambda topic: topic.suffix)
def test_a_rejected_write(kafka, topic):
    feed = shared_feed(kafka)
    worker = reject_writes(feed, topic)
    assert worker.wait() == 2
    assert f"femtowatch: Kafka rejected a write to {kafka.name(topic)}" in worker.output()
    reconfigure(kafka, topic)
    start(kafka)
    verify(feed)


@chaos
def test_control_with_the_safeguard_off_a_rejected_write_loses_alarms(kafka):
    feed = shared_feed(kafka)
    reject_writes(feed, catalog.ALARMS, fault="ignore-rejects")
    settled(kafka)
    reconfigure(kafka, catalog.ALARMS)
    with pytest.raises(AssertionError, match=r"assert \{.*\} == \{"):
        verify(feed)


@chaos
def test_a_replay_repeats_alarms_with_the_same_id_and_content(kafka):
    feed = shared_feed(kafka)
    feed.send(0.8)
    worker = start(kafka, *NEVER)
    kafka.read(catalog.ALARMS, until=lambda events: len(alarms(events)) >= 6)
    worker.kill()
    assert not committed(kafka, catalog.REPORTS), "Faust must commit nothing by itself"
    start(kafka)
    verify(feed)
    found = kafka.read(catalog.ALARMS)
    assert sum("cell" in event for event in found) >= len(alarms(found)) + 6


@chaos
def test_a_partition_with_no_worker_is_left_behind_and_no_alarm_is_lost_or_false(kafka):
    """The second worker is frozen, and the group would wait for it far longer than the MBS agent does."""
    feed = Feed(kafka, town_lines(), partitions=2)
    flags = ("--session-timeout-s", "300", "--partition-timeout-s", "6", "--stuck-after-s", "600")
    feed.send(0.5)
    first = start(kafka, *flags)
    settled(kafka)
    second = running(start(kafka, *flags))
    wait_until(lambda: owned(second, "fap") and owned(first, "mbs") and first.get("/ready"), "a partition each")
    settled(kafka)
    second.popen.send_signal(signal.SIGSTOP)
    left_at = feed.clock
    while "going on without it" not in first.output():
        assert feed.sent < 0.6 * len(feed.lines), "the partition was not left behind"
        feed.send(feed.sent / len(feed.lines) + 0.0005, over_s=0.3)
    feed.send(0.8)
    [own] = map(int, owned(first, "fap"))
    wait_until(lambda: committed(kafka, catalog.REPORTS)[own] == ends(kafka, catalog.REPORTS)[own], "its own partition")
    checkpointed(kafka, catalog.TRIGGERS)
    back_at = feed.clock
    meanwhile = story(kafka.read(catalog.ALARMS))
    second.popen.send_signal(signal.SIGCONT)
    feed.send(1, over_s=2)

    expected = feed.undisturbed()
    over = story(e for e in expected if e["event"] == "cleared" and left_at < e["raised_at"] < e["ts"] < back_at)
    assert over - meanwhile, "no outage both began and ended unseen"
    assert story(settled(kafka)) == story(expected)
