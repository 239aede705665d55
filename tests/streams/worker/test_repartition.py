"""Adding partitions under open alarms. Each area is a street of its own, with the same faults."""

import asyncio
import functools
import re

import orjson
import pytest

from femtowatch.streams.kafka import client, topic_admin
from femtowatch.topics import catalog
from tests.support.harness import (
    Feed,
    alarms,
    checkpointed,
    committed,
    metric,
    running,
    settled,
    start,
    story,
    town_lines,
)
from tests.support.kafka import wait_until
from tests.support.street import HOUR, START, dead, lowered, street

AREAS = {"a": 0, "b": 4, "c": 9, "d": 6, "e": 11}  # each with its key's hash; `a` stays, and the others move
FAULTS = {"fap-1": "outage", "fap-4": "degraded", "fap-6": "not_serving"}
GROWN_S = 1.6 * HOUR
MENDED_S = 1.7 * HOUR
LATER_S = 1.95 * HOUR
END_S = 2.1 * HOUR


def faults(seconds, levels):
    dead("fap-1", 1.3 * HOUR, MENDED_S)(seconds, levels)
    lowered("fap-4", 18, 1.3 * HOUR, MENDED_S)(seconds, levels)
    dead("fap-2", LATER_S, LATER_S + 300)(seconds, levels)
    return ["fap-6"] if 1.3 * HOUR <= seconds < MENDED_S else []


@functools.cache
def reports():
    return list(street(0, END_S, faults))


def send(kafka, topic, start_s, end_s, count, areas):
    """In steps, so that no partition is far ahead of another."""
    for since in range(int(start_s), int(end_s), 1800):
        lines = [orjson.dumps(r) for r in reports() if since <= r["ts"] - START < min(since + 1800, end_s)]
        for partition in {AREAS[area] % count for area in areas}:
            own = [area.encode() for area in areas if AREAS[area] % count == partition]
            named = [re.sub(rb'"(fap|mbs|phone)-', rb'"%b.\1-' % area, line) for line in lines for area in own]
            kafka.produce(topic, named, partition=partition)


def expected(areas, faults, events=("raised", "cleared")):
    return {(f"{area}.{cell}", kind, event): 1 for area in areas for cell, kind in faults.items() for event in events}


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("old", "new", "shards", "areas", "how"),
    [
        (1, 3, (1, 2), "ab", "stopped"),
        pytest.param(4, 12, (1, 1), "abcde", "stopped", marks=pytest.mark.chaos),
        pytest.param(4, 12, (1, 1), "abcde", "running", marks=pytest.mark.chaos),
        pytest.param(4, 12, (2, 6), "abcde", "stopped", marks=pytest.mark.chaos),
    ],
)
def test_more_partitions_raise_no_open_alarm_twice_and_clear_them_all(kafka, old, new, shards, areas, how):
    kafka.configure(report_partitions=old, trigger_partitions=shards[0])
    send(kafka, catalog.REPORTS, 0, GROWN_S, old, areas)
    workers = [start(kafka) for _ in range(2 if how == "running" else 1)]
    assert story(settled(kafka)) == expected(areas, FAULTS, ["raised"])

    kafka.configure(report_partitions=new, trigger_partitions=shards[1])
    if how == "running":
        asyncio.run(topic_admin.add_partitions(kafka.settings, {kafka.name(catalog.REPORTS): new}))
        wait_until(lambda: all("starting again" in worker.output() for worker in workers), "the workers to notice")
        send(kafka, catalog.REPORTS, GROWN_S, END_S, new, areas)
    else:
        assert workers[0].stop() == 0
        assert kafka.run("worker", "--repartition").returncode == 0
        send(kafka, catalog.REPORTS, GROWN_S, END_S, new, areas)
        workers = [start(kafka)]
    # The old partitions have gone idle, and rows far ahead of them wait until that has lasted half a minute.
    kafka.read(catalog.ALARMS, until=lambda events: len(story(events)) >= 2 * len(areas) * (len(FAULTS) + 1))
    events = settled(kafka)

    # The later outage is found only by a partition that knows the cell, or has learned it in 20 minutes.
    assert story(events) == expected(areas, FAULTS | {"fap-2": "outage"})
    ids = [[key[0] for key in alarms(events) if key[1] == event] for event in ("raised", "cleared")]
    assert sorted(ids[0]) == sorted(ids[1])
    assert [event for event in events if event["event"] == "feed_problem"] == []
    for worker in workers:
        running(worker)


@pytest.mark.chaos
@pytest.mark.timeout(1200)
def test_more_trigger_partitions_after_a_kill_and_a_failed_attempt_change_no_alarm(kafka):
    """The worker's last checkpoint is well before its end, so triggers are both unread and sent again."""
    feed = Feed(kafka, town_lines(), partitions=2)
    feed.send(0.5)
    worker = start(kafka)
    settled(kafka)
    kafka.configure(trigger_partitions=3)
    assert "stop them first" in kafka.run("worker", "--repartition").stderr
    assert worker.stop() == 0
    worker = running(start(kafka, FEMTOWATCH_CHECKPOINT_INTERVAL_S="600"))
    before = len(kafka.read(catalog.ALARMS))
    feed.send(0.7)
    kafka.read(catalog.ALARMS, until=lambda events: len(events) > before + 2)
    worker.kill()

    both = dict.fromkeys(map(kafka.name, (catalog.TRIGGERS, catalog.changelog("mbs"))), 3)
    asyncio.run(topic_admin.add_partitions(kafka.settings, both))
    assert "not all have their state" in kafka.run("worker").stderr
    wait_until(lambda: kafka.run("worker", "--repartition").returncode == 0, "the dead worker to leave the group")
    kafka.configure(trigger_partitions=4)
    assert "only on a multiple" in kafka.run("worker", "--repartition").stderr
    kafka.configure(trigger_partitions=3)
    feed.send()
    start(kafka)
    found = {(event["id"], event["event"]) for event in settled(kafka) if "cell" in event}
    assert found == alarms(feed.undisturbed()).keys()


@pytest.mark.chaos
@pytest.mark.timeout(1200)
def test_more_partitions_of_a_source_topic_and_of_the_rekeyed_one(kafka):
    def grow(count):
        asyncio.run(topic_admin.add_partitions(kafka.settings, {source: count}))
        kafka.configure(report_partitions=count)
        assert kafka.run("worker", "--source-topic", source, "--repartition").returncode == 0

    def read(start_s, end_s, count):
        send(kafka, source, start_s, end_s, count, "ac")
        worker = start(kafka, "--source-topic", source)
        checkpointed(kafka, source)
        events = kafka.read(catalog.ALARMS, until=lambda events: story(events).keys() >= due.keys())
        assert worker.stop() == 0
        return story(events)

    kafka.create(source := f"{kafka.prefix}.theirs", 2)
    due = expected("ac", FAULTS, ["raised"])
    assert read(0, GROWN_S, 2) == due
    grow(4)
    due = expected("ac", FAULTS)
    assert {key: count for key, count in read(GROWN_S, LATER_S, 4).items() if key in due} == due


@pytest.mark.chaos
def test_sensing_state_moves_to_another_worker_and_outlasts_a_new_partition(kafka):
    def observe(steps, partition=0):
        gains = {"sensor": "s", "band": "b", "power": 1.0, "gains": {"fap-1": 1.0}}
        kafka.produce(catalog.OBSERVATIONS, [gains | {"ts": START + step} for step in steps], partition=partition)
        checkpointed(kafka, catalog.OBSERVATIONS)

    workers = [running(start(kafka)) for _ in range(2)]
    observe(range(20))
    [owner] = [worker for worker in workers if metric(worker, "messages_total", stage="sensing")]
    assert owner.stop() == 0
    observe(range(20, 30))
    workers.remove(owner)
    assert metric(workers[0], "messages_total", stage="sensing") == 10
    assert kafka.read(catalog.ESTIMATES)

    asyncio.run(topic_admin.add_partitions(kafka.settings, {kafka.name(catalog.OBSERVATIONS): 2}))
    observe(range(30, 50), partition=1)
    observe(range(50, 55))
    assert metric(workers[0], "messages_total", stage="sensing") == 25


@pytest.mark.chaos
def test_sensors_can_be_turned_off_and_on_and_their_observations_wait(kafka):
    def observe(steps):
        gains = {"sensor": "s", "band": "b", "power": 1.0, "gains": {"fap-1": 1.0}}
        kafka.produce(catalog.OBSERVATIONS, [gains | {"ts": START + step} for step in steps])

    observe(range(20))
    send(kafka, catalog.REPORTS, 0, GROWN_S, 1, "a")
    worker = start(kafka, "--no-sensors")
    assert story(settled(kafka)) == expected("a", FAULTS, ["raised"])
    assert worker.stop() == 0
    assert kafka.name(catalog.ESTIMATES) not in asyncio.run(client.existing_topics(kafka.settings))

    worker = start(kafka)
    checkpointed(kafka, catalog.OBSERVATIONS)
    assert metric(worker, "messages_total", stage="sensing") == 20
    assert worker.stop() == 0

    observe(range(20, 30))
    send(kafka, catalog.REPORTS, GROWN_S, LATER_S, 1, "a")
    worker = start(kafka, "--no-sensors")
    assert story(settled(kafka)) == expected("a", FAULTS)
    assert committed(kafka, catalog.OBSERVATIONS) == {0: 20}
    assert "going on without it" not in worker.output()
