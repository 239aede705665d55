import numpy as np
import pytest

from femtowatch import Detector
from femtowatch.processors.alerting import alarms
from femtowatch.processors.alerting.habits import DAY_S
from femtowatch.processors.alerting.open_alarms import GRACE_S, OpenAlarms
from femtowatch.processors.impact.stage import Impact
from femtowatch.processors.state.codec import dumps, loads
from femtowatch.processors.state.migrations import v1_impact, v2_alerting
from femtowatch.processors.state.protocol import pack, unnest
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.support import scanned_street, street

HOUR = 3600.0


def spell(day, from_hour=1.0, to_hour=6.0, cell="a", kind="outage"):
    off, on = (street.START + day * DAY_S + hour * HOUR for hour in (from_hour, to_hour))
    raised = alarms.raised(cell, kind, off + 60, off, {})
    return [raised, alarms.cleared(raised, on, on, "heard again")]


def run(*spells, pieces=1, stall=(0, 0), tolerate=None, only_listed=False, every_s=60.0):
    events = sorted((event for each in spells for event in each), key=lambda event: event["ts"])
    stamps = np.arange(street.START, events[-1]["ts"] + 60, every_s)
    stamps = stamps[(stamps <= street.START + stall[0]) | (stamps >= street.START + stall[1])]
    inventory = Inventory({"a": CellInfo("a", tolerate=tolerate)})
    state = OpenAlarms(None, inventory).snapshot()
    told = []
    for piece in np.array_split(stamps, pieces):
        cleared = {event["id"] for event in told if event["event"] == "cleared"}
        restarted = OpenAlarms(Impact(16, inventory), inventory, only_listed)
        restarted.restore(loads(dumps(state)))
        done = [event for event in events if event["ts"] < piece[0]]
        restarted.adopt([event for event in done if event["id"] not in cleared])
        told += restarted.process([event for event in events if piece[0] <= event["ts"] <= piece[-1]], piece)
        state = restarted.snapshot()
    return told


def severities(events):
    return [(event["event"], event["severity"], round(street.seconds(event) / HOUR, 1)) for event in events]


def recurring(events):
    return [event.get("recurring") for event in events if event["event"] != "cleared"]


def test_the_third_night_is_recurring():
    events = run(spell(0), spell(1, 1.2, 6.5), spell(2), spell(3))
    assert recurring(events) == [None, None, True, True]
    assert events[4]["expected_back"] == street.START + 2 * DAY_S + 6.5 * HOUR
    assert events[5]["recurring"]


@pytest.mark.parametrize(
    "spells",
    [
        (spell(0), spell(1), spell(2, 4)),
        (spell(0), spell(1), spell(2, cell="b")),
        (spell(0), spell(1), spell(2, kind="degraded")),
        (spell(0), spell(1, 1, 15), spell(2)),
        (spell(0), spell(1), spell(9)),
        (spell(0, 1, 1.1), spell(0, 1.2, 6), spell(1)),
    ],
)
def test_anything_else_is_an_ordinary_alarm(spells):
    assert recurring(run(*spells)) == [None] * 3


@pytest.mark.parametrize("pieces", [1, 37])
def test_a_cell_that_does_not_come_back_pages(pieces):
    events = run(spell(0), spell(1), spell(2, 1, 12), spell(3), pieces=pieces)
    first, again, cleared = events[4:7]
    assert recurring(events) == [None, None, True, False, True]
    assert (again["id"], again["event"], again["revision"], again["overdue"]) == (first["id"], "changed", 1, True)
    assert again["raised_at"] == first["ts"] and 0 <= again["ts"] - first["expected_back"] - GRACE_S <= 60
    assert (cleared["event"], cleared["recurring"]) == ("cleared", False)
    assert events[7]["expected_back"] == first["expected_back"] + DAY_S


@pytest.mark.parametrize("pieces", [1, 37])
def test_a_stalled_feed_makes_nothing_overdue(pieces):
    stall = 2 * DAY_S + 5 * HOUR, 2 * DAY_S + 8 * HOUR
    assert recurring(run(spell(0), spell(1), spell(2, 1, 8.2), pieces=pieces, stall=stall)) == [None, None, True]


@pytest.mark.parametrize("pieces", [1, 37])
def test_a_tolerated_fault_pages_only_when_its_time_is_over(pieces):
    assert severities(run(spell(0, 1, 14), spell(1, 4, 22), tolerate="14h", pieces=pieces)) == [
        ("raised", "warning", 1),
        ("cleared", "warning", 14),
        ("raised", "warning", 28),
        ("changed", "critical", 42),
        ("cleared", "critical", 46),
    ]


@pytest.mark.parametrize(("tolerate", "pages"), [("2h", 3), ("14h", 0)])
def test_tolerate_overrules_the_habit(tolerate, pages):
    events = run(spell(0), spell(1), spell(2, 1, 12), tolerate=tolerate)
    assert [event["event"] for event in events].count("changed") == pages


def test_a_feed_that_always_pauses_delays_the_page_once():
    events = run([spell(0, 1, 9)[0] | {"ts": street.START + HOUR}], spell(0, 8, 9, "b"), tolerate="2h", every_s=HOUR)
    assert ("changed", "critical", 4) in severities(events)


def test_only_listed_cells_page_if_the_user_says_so():
    events = run(spell(0), spell(0, cell="b"), only_listed=True)
    assert [(event["cell"], event["severity"]) for event in events[:2]] == [("a", "critical"), ("b", "warning")]


def test_an_overdue_alarm_of_format_2_goes_on_as_revision_1():
    raised = spell(0)[0]
    name = raised["id"]
    marks = {"recurring": False, "overdue": True, "expected_back": 5.0, "ts": 6.0, "raised_at": raised["ts"]}
    stored = v1_impact.migrate({"mbs.method": pack("")}) | {
        "mbs.habits.ledger": pack({"past": {}, "open": {name: ["outage", 1, 2, 0]}, "marks": {name: marks}}),
        "mbs.impact.open": pack({"a": {name: {"severity": "major"}}}),
    }
    restored = OpenAlarms(Impact(16, Inventory()), Inventory())
    restored.restore(unnest("mbs.alarms", v2_alerting.migrate(stored)))
    restored.adopt([raised])
    added = {"severity": "major", "revision": 1, "recurring": False, "overdue": True, "expected_back": 5.0}
    assert restored.open() == [raised | added]


def test_the_pipeline_sends_the_change_and_shows_it_on_the_open_alarm(tmp_path):
    (cells := tmp_path / "cells.csv").write_text("cell,Tolerate\nfap-3,20 min\n")
    detector = Detector(cells=cells)
    raised, changed = detector.process(street.street(0, 1.6 * HOUR, street.dead("fap-3", HOUR, 2 * HOUR)))
    assert (raised["severity"], changed["event"], changed["severity"]) == ("warning", "changed", "major")
    assert 0 <= changed["ts"] - raised["tolerated_until"] < 65
    assert [(alarm["ts"], alarm["severity"]) for alarm in detector.open_alarms()] == [(raised["ts"], "major")]


@pytest.mark.parametrize("is_own", [True, False])
def test_a_cell_that_scans_is_ours_and_one_that_is_only_heard_is_not(is_own):
    scans = [scan for scan in scanned_street.feed() if is_own or scan.sensor != "c2"]
    assert scanned_street.alarms(scans)[0]["severity"] == ("critical" if is_own else "warning")
