import asyncio

from femtowatch.processors.notices import feed_problems
from femtowatch.streams.kafka import topic_admin
from femtowatch.topics import catalog
from tests.support.harness import settled, start
from tests.support.schemas import validator
from tests.support.street import HOUR, START, dead, street


def test_a_reset_ends_all_that_is_open_in_every_format_once(kafka):
    def power_cut(seconds, levels):
        for name in ("fap-3", "fap-4"):
            dead(name, HOUR, 2 * HOUR)(seconds, levels)

    ves = f"{kafka.prefix}.ves"
    ts28532 = f"{kafka.prefix}.3gpp"
    kafka.produce(catalog.REPORTS, list(street(0, 1.2 * HOUR, power_cut)))
    kafka.produce(catalog.OBSERVATIONS, [b"<html>"] * 200)
    worker = start(kafka, "--ves-topic", ves, "--ts28532-topic", ts28532)
    before = settled(kafka, catalog.REPORTS, catalog.OBSERVATIONS)
    assert worker.stop() == 0
    assert {"raised", "incident", "feed_problem"} <= {event["event"] for event in before}
    over = {event["id"] for event in before if event["event"].endswith(("cleared", "_over", "resumed"))}
    # The alarms topic has lost these to its retention, and has one notice that no checkpoint knows.
    asyncio.run(topic_admin.delete(kafka.settings, [kafka.name(catalog.ALARMS)]))
    kafka.produce(catalog.ALARMS, [later := feed_problems.began("clock", "fap-1", START, "Set its clock.")])

    for _ in range(2):
        done = kafka.run("worker", "--reset")
        assert done.returncode == 0, done.stderr
    ended = kafka.read(catalog.ALARMS)[1:]
    assert sorted(event["id"] for event in ended) == sorted({event["id"] for event in [*before, later]} - over)
    assert {event["event"] for event in ended} == {"cleared", "incident_over", "feed_problem_over"}
    for event in ended:
        validator("alarm").validate(event)
    raised = {event["id"] for event in before if event["event"] in ("raised", "feed_problem")} | {later["id"]}
    faults = [message["event"] for message in kafka.read(ves)]
    assert raised == {
        f["commonEventHeader"]["eventId"] for f in faults if f["faultFields"]["eventSeverity"] == "NORMAL"
    }
    assert raised == {n["alarmId"] for n in kafka.read(ts28532) if n["notificationType"] == "notifyClearedAlarm"}
