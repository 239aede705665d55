import numpy as np
import pytest

from femtowatch import Detector
from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Report
from tests.support.street import HOUR, START, cell, street

HERE = {"s": -60, "a": -105, "b": -110, "macro": -90}
THERE = {"s": -60, "x": -100, "y": -115, "macro": -90}


def notices(*lists, pause_s=900):
    """A visit every two minutes with each list. The cell pauses before the last ten."""
    times = [START + 120 * at + pause_s * (at >= len(lists) - 10) for at in range(len(lists))]
    reports = [Report(START, "z", {"z": -60} | {name: -120 for heard in lists for name in heard}, "first")] + [
        Report(ts, "s", {name: dbm + at % 3 for name, dbm in heard.items()}, str(at))
        for at, (ts, heard) in enumerate(zip(times, lists, strict=True))
    ]
    batch = ReportDecoder().build(reports)[0]
    changes = FeedChanges(256)
    moved = [part.moved for part, _ in changes.process(batch, batch.ts) if part.moved]
    codes = [(notice["code"], notice["source"]) for notice in changes.problems.news()]
    assert moved == [source for code, source in codes if code == "moved"]
    return codes


def test_a_cell_whose_phones_hear_other_neighbours_has_moved():
    assert notices(*[HERE] * 100, *[THERE] * 10) == [("moved", "s")]


@pytest.mark.parametrize(
    ("after", "pause_s"),
    [
        (THERE, 0),
        (THERE | {"s": -90}, 900),
        (HERE | THERE, 900),
        (HERE | {"a": -120, "x": -100}, 900),
        ({"s": -60, "macro": -90}, 900),
    ],
    ids=["it never paused", "passers-by", "only more neighbours", "one new cell", "only fewer"],
)
def test_anything_else_is_no_move(after, pause_s):
    assert ("moved", "s") not in notices(*[HERE] * 100, *[after] * 10, pause_s=pause_s)


def test_phones_that_come_to_a_macrocell_from_indoors_are_no_shift_of_its_levels():
    usual = {"s": -90, "a": -95, "b": -100, "c": -105}
    rng = np.random.default_rng(0)
    outdoors = [{name: dbm + int(rng.integers(-15, 16)) for name, dbm in usual.items()} for _ in range(300)]
    assert notices(*outdoors, *[{name: dbm - 14 for name, dbm in usual.items()}] * 30) == []


@pytest.mark.parametrize("seed", range(2))
def test_a_moved_cell_is_learned_again_and_its_next_outage_is_found(seed):
    """The first home's cell goes with its phone to the far end of the street, where the last home was empty."""

    def change(seconds, levels):
        first = levels[cell(0)]
        last = levels.pop(cell(7))
        levels[cell(0)] = first if seconds < 5 * HOUR else last if 5.5 * HOUR < seconds < 8 * HOUR else -200

    events = Detector().process(street(0, 8.5 * HOUR, change, seed, period_s=10))
    assert ("moved", cell(0)) in [(event.get("code"), event.get("source")) for event in events]
    alarms = [event for event in events if event["event"] in ("raised", "cleared") and event["cell"] == cell(0)]
    before = [event["event"] for event in alarms if event["ts"] < START + 7 * HOUR]
    assert before.count("raised") == before.count("cleared")
    assert [(event["event"], event["kind"]) for event in alarms[len(before) :]] == [("raised", "outage")]
    assert alarms[-1]["impact"]["usual_connections_per_hour"] == pytest.approx(HOUR / 200, rel=0.2)


def test_a_cell_whose_phones_are_often_among_other_neighbours_has_not_moved():
    def stray(at):
        return {"s": -60, f"x{at}": -100, f"y{at}": -115, "macro": -90}

    lists = [HERE if at % 4 else stray(at) for at in range(200)]
    assert ("moved", "s") not in notices(*lists, *map(stray, range(200, 205)), *[HERE] * 5)
