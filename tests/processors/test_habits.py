import numpy as np
import pytest

from femtowatch.processors.alerting import alarms
from femtowatch.processors.alerting.habits import DAY_S, GRACE_S, Habits
from femtowatch.processors.state.codec import dumps, loads
from tests.support import street

HOUR = 3600.0


def spell(day, from_hour=1.0, to_hour=6.0, cell="a", kind="outage"):
    off, on = (street.START + day * DAY_S + hour * HOUR for hour in (from_hour, to_hour))
    raised = alarms.raised(cell, kind, off + 60, off, {})
    return [raised, alarms.cleared(raised, on, on, "heard again")]


def run(*spells, pieces=1, stall=(0, 0)):
    events = sorted((event for each in spells for event in each), key=lambda event: event["ts"])
    stamps = np.arange(street.START, events[-1]["ts"] + 60, 60.0)
    stamps = stamps[(stamps <= street.START + stall[0]) | (stamps >= street.START + stall[1])]
    habits = Habits()
    told = []
    for piece in np.array_split(stamps, pieces):
        told += habits.process([event for event in events if piece[0] <= event["ts"] <= piece[-1]], piece)
        state = loads(dumps(habits.snapshot()))
        habits = Habits()
        habits.restore(state)
    return told


def recurring(events):
    return [event.get("recurring") for event in events if event["event"] == "raised"]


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
def test_a_cell_that_does_not_come_back_is_raised_in_full(pieces):
    events = run(spell(0), spell(1), spell(2, 1, 12), spell(3), pieces=pieces)
    first, again, cleared = events[4:7]
    assert recurring(events) == [None, None, True, False, True]
    assert (again["id"], again["ts"], again["overdue"]) == (first["id"], first["expected_back"] + GRACE_S, True)
    assert (cleared["event"], cleared["recurring"]) == ("cleared", False)
    assert events[7]["expected_back"] == first["expected_back"] + DAY_S


@pytest.mark.parametrize("pieces", [1, 37])
def test_a_stalled_feed_makes_nothing_overdue(pieces):
    stall = 2 * DAY_S + 5 * HOUR, 2 * DAY_S + 8 * HOUR
    assert recurring(run(spell(0), spell(1), spell(2, 1, 8.2), pieces=pieces, stall=stall)) == [None, None, True]


def test_the_pipeline_lowers_the_severity_until_the_cell_is_overdue():
    def nightly(seconds, levels):
        levels[street.cell(3)] -= 200 * (
            seconds % DAY_S > 6 * HOUR and (seconds % DAY_S < 7 * HOUR or seconds > 2 * DAY_S)
        )

    events = street.alarms(street.street(0, 2 * DAY_S + 8 * HOUR, nightly, period_s=40))
    raised = [event for event in events if event["event"] == "raised"]
    assert recurring(raised) == [None, None, True, False]
    assert [event["severity"] == "warning" for event in raised[2:]] == [True, False]
