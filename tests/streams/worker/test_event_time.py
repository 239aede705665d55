"""Files in any order and wrong clocks, through a worker on Apache Kafka."""

import random

import orjson
import pytest

from femtowatch import Detector
from femtowatch.topics import catalog
from tests.support.harness import Feed, alarms, metric, settled, start, story, town_lines
from tests.support.kafka import wait_until

pytestmark = pytest.mark.chaos


def reports():
    """Sorted, and with no two at one time, so that there is only one sorted feed."""
    parsed = sorted(map(orjson.loads, town_lines()), key=lambda report: report["ts"])
    return [report | {"ts": report["ts"] + 1e-6 * (number % 400)} for number, report in enumerate(parsed)]


def of_sorted(feed):
    detector = Detector()
    return alarms(detector.process(sorted(feed, key=lambda report: report["ts"])) + detector.finish())


def test_shuffled_files_with_a_copy_from_the_future_and_a_kill_give_the_sorted_feeds_alarms(kafka):
    files = {}
    rng = random.Random(1)
    for report in (feed := reports()):
        files.setdefault((report["ts"] // 40, report["serving"]), []).append(report)
    order = [files[key] for key in sorted(files, key=lambda key: (key[0], rng.random()))]
    copy = [report | {"ts": report["ts"] + 8 * 3600} for report in max(order, key=len)]
    order.insert(len(order) // 2, copy)
    sent = Feed(kafka, [orjson.dumps(report) for file in order for report in file])
    sent.send()
    worker = start(kafka)
    wait_until(lambda: metric(worker, "messages_total", stage="fap"), "the first reports")
    worker.kill()
    start(kafka)
    events = kafka.read(catalog.ALARMS, until=lambda events: len(alarms(events)) >= len(of_sorted(feed)))
    assert story(events) == story(of_sorted(feed).values())
    detector = Detector()
    assert alarms(events) == alarms(detector.process([report for file in order for report in file]))
    assert {event["source"] for event in events if event.get("code") == "clock"} == {copy[0]["serving"]}


def test_a_few_observations_a_day_ahead_move_no_clock(kafka):
    feed = reports()
    sent = Feed(kafka, list(map(orjson.dumps, feed)))
    worker = start(kafka)
    sent.send(0.3)
    wait_until(lambda: metric(worker, "messages_total", stage="fap") == sent.sent, "the first reports")
    wrong = {"ts": feed[sent.sent]["ts"] + 86_400, "band": "b", "power": 1.0, "gains": {"t": 1.0}}
    kafka.produce(catalog.OBSERVATIONS, [wrong | {"sensor": f"s{number}"} for number in range(9)])
    settled(kafka, catalog.REPORTS, catalog.OBSERVATIONS)
    sent.send()
    events = settled(kafka)
    assert alarms(events).keys() == of_sorted(feed).keys()
    assert [event["source"] for event in events if event.get("code") == "clock"] == ["observations-0"]
