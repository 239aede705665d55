import orjson
import pytest

from femtowatch.feeds.events.alarm_formats import ts28532, ves
from femtowatch.processors.alerting import alarms
from femtowatch.processors.notices import feed_problems
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.feeds.reading import T, run, saved
from tests.support import operator_towns, writers
from tests.support.ves import check_fault_event


def pair(kind="outage"):
    alarm = alarms.raised("c1/B2", kind, T + 0.25, T - 10, {"phones": 3, "faps": ["x"], "summary": "Gone.", "no": None})
    return alarm, alarms.cleared(alarm, T + 60, None, "heard again")


@pytest.mark.parametrize("kind", ["outage", "degraded", "not_serving"])
def test_a_ves_clear_follows_its_raise(kind):
    inventory = Inventory({"c1/B2": CellInfo("c1/B2", name="Mill Lane")})
    up, down = (ves(event, inventory)["event"] for event in pair(kind))
    first = up["commonEventHeader"]
    second = down["commonEventHeader"]
    for same in ("eventId", "eventName", "startEpochMicrosec", "sourceName"):
        assert first[same] == second[same]
    assert (first["startEpochMicrosec"], second["lastEpochMicrosec"]) == (1767272400_250000, 1767272460_000000)
    assert (second["sequence"], down["faultFields"]["eventSeverity"]) == (first["sequence"] + 1, "NORMAL")
    assert up["faultFields"]["eventSeverity"] != "NORMAL"
    details = up["faultFields"]["alarmAdditionalInformation"]
    assert {type(value) for value in details.values()} == {str}
    assert (details["name"], details["phones"], details["summary"]) == ("Mill Lane", "3", "Gone.")


def test_3gpp_notifications_have_what_the_standard_requires():
    new, cleared = map(ts28532, pair())
    required = "href notificationId notificationType eventTime systemDN alarmId alarmType probableCause"
    assert all(new[name] and cleared[name] for name in required.split())
    assert (new["notificationType"], new["perceivedSeverity"]) == ("notifyNewAlarm", "CRITICAL")
    assert (cleared["notificationType"], cleared["perceivedSeverity"]) == ("notifyClearedAlarm", "CLEARED")
    assert new["alarmId"] == cleared["alarmId"] and new["notificationId"] != cleared["notificationId"] < 2**53
    assert new["eventTime"] == "2026-01-01T13:00:00.250Z" and new["href"].endswith("=c1%2FB2")


def test_incidents_have_no_such_form():
    assert ves({"event": "incident"}) is ts28532({"event": "incident_over"}) is None


def test_the_causes_are_the_standards():
    causes = [ts28532(pair(kind)[0])["probableCause"] for kind in ("outage", "degraded", "not_serving")]
    assert causes == ["TRANSMITTER_FAILURE", "PERFORMANCE_DEGRADED", "CALL_SETUP_FAILURE"]


def test_severity_impact_and_the_inventory_are_the_alarms_own():
    more = {"severity": "minor", "impact": {"summary": "Idle."}, "inventory": {"vendor": "Acme", "cell": "other"}}
    fault = ves(pair()[0] | more)["event"]["faultFields"]
    notification = ts28532(pair()[0] | more)
    assert fault["eventSeverity"] == notification["perceivedSeverity"] == "MINOR"
    for details in fault["alarmAdditionalInformation"], notification["additionalInformation"]:
        assert (details["impact_summary"], details["vendor"], details["cell"]) == ("Idle.", "Acme", "c1/B2")


def test_each_change_updates_the_first_event():
    first, clear = pair()
    changes = [
        first | {"event": "changed", "raised_at": first["ts"], "ts": T + revision, "revision": revision, "severity": to}
        for revision, to in ((1, "major"), (2, "minor"))
    ]
    events = first, *changes, clear | {"revision": 2}
    converted = [ves(event)["event"] for event in events]
    assert [one["commonEventHeader"]["sequence"] for one in converted] == [1, 2, 3, 4]
    assert [one["faultFields"]["eventSeverity"] for one in converted[1:]] == ["MAJOR", "MINOR", "NORMAL"]
    assert len({one["commonEventHeader"]["startEpochMicrosec"] for one in converted}) == 1
    assert [ts28532(change)["notificationType"] for change in changes] == ["notifyChangedAlarm"] * 2
    assert len({ts28532(event)["notificationId"] for event in events}) == 4


def test_feed_problems_and_stalls_begin_and_end():
    problem = feed_problems.began("clock", "site-1", T, "Set its clock.")
    stall = {"id": "s", "ts": T + 700, "event": "feed_stalled", "source": "reports-0", "since": T}
    for events in (problem, feed_problems.ended(problem, T + 9)), (stall, stall | {"event": "feed_resumed"}):
        up, down = (ves(event)["event"] for event in events)
        check_fault_event({"event": up})
        assert up["faultFields"]["eventSeverity"] != down["faultFields"]["eventSeverity"] == "NORMAL"
        assert up["commonEventHeader"]["startEpochMicrosec"] == down["commonEventHeader"]["startEpochMicrosec"]
        assert [ts28532(event)["notificationType"] for event in events] == ["notifyNewAlarm", "notifyClearedAlarm"]


def test_an_oran_feed_gives_valid_ves_events(tmp_path):
    feed = saved(tmp_path, writers.json_lines(map(writers.oran, writers.as_dicts(operator_towns.town()[0]))))
    events = list(map(orjson.loads, run("detect", feed, "--preset", "oran", "--format", "ves").stdout.splitlines()))
    assert {event["event"]["faultFields"]["eventSeverity"] for event in events} > {"NORMAL"}
    for event in events + [ves(event) for kind in ("degraded", "not_serving") for event in pair(kind)]:
        check_fault_event(event)
