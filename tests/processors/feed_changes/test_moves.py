import numpy as np
import pytest

from femtowatch import Detector
from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Report
from tests.support.street import HOUR, START, cell, street

HERE = {"s": -60, "a": -105, "b": -110, "macro": -90}
THERE = {"s": -60, "x": -100, "y": -115, "macro": -90}


def notices(*lists, absence=1000):
    """A visit every two minutes with each list. Before the last ten, `absence` reports from elsewhere lack the cell."""
    elsewhere = {"z": -60, "macro": -100}
    first = elsewhere | {name: -120 for one in lists for name in one}
    heard = [first, *lists[:-10], *[elsewhere] * absence, *lists[-10:]]
    reports = [
        Report(START + 120 * at, next(iter(one)), {name: dbm + at % 3 for name, dbm in one.items()}, str(at))
        for at, one in enumerate(heard)
    ]
    batch = ReportDecoder().build(reports)[0]
    changes = FeedChanges(256)
    moved = [part.moved for part, _ in changes.process(batch, batch.ts) if part.moved]
    codes = [(notice["code"], notice["source"]) for notice in changes.problems.news()]
    assert moved == [source for code, source in codes if code == "moved"]
    return codes


def test_a_cell_whose_phones_hear_other_neighbours_has_moved():
    assert notices(*[HERE] * 400, *[THERE] * 10) == [("moved", "s")]


@pytest.mark.parametrize(
    ("after", "absence"),
    [
        (THERE, 0),
        (THERE | {"s": -90}, 1000),
        (HERE | THERE, 1000),
        (HERE | {"a": -120, "x": -100}, 1000),
        ({"s": -60, "macro": -90}, 1000),
    ],
    ids=["it was never off", "passers-by", "only more neighbours", "one new cell", "only fewer"],
)
def test_anything_else_is_no_move(after, absence):
    assert ("moved", "s") not in notices(*[HERE] * 400, *[after] * 10, absence=absence)


def test_phones_that_come_to_a_macrocell_from_indoors_are_no_shift_of_its_levels():
    usual = {"s": -90, "a": -95, "b": -100, "c": -105}
    rng = np.random.default_rng(0)
    outdoors = [{name: dbm + int(rng.integers(-15, 16)) for name, dbm in usual.items()} for _ in range(300)]
    assert notices(*outdoors, *[{name: dbm - 14 for name, dbm in usual.items()}] * 30, absence=0) == []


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

    lists = [HERE if at % 4 else stray(at) for at in range(400)]
    assert ("moved", "s") not in notices(*lists, *map(stray, range(400, 405)), *[HERE] * 5)


def test_a_cell_that_serves_only_passers_by_has_not_moved():
    assert notices(*[HERE | {"s": -100}] * 400, *[THERE | {"s": -100}] * 10) == []


def test_phones_that_come_home_after_many_passers_by_show_no_move():
    assert notices(*[HERE] * 400, *[THERE | {"s": -110}] * 50, *[HERE] * 10) == []
