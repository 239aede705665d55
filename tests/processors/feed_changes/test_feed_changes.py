"""Each change to the feed is named and raises no alarm, while a cell that dies after it is still found."""

from functools import cache

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.processors.state.codec import dumps, loads
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from tests.support.street import HOMES, HOUR, START, cell, dead, merged, story, street

CHANGE = 3 * HOUR
DEATH = 3.4 * HOUR
END = 3.7 * HOUR
FOUND = [("raised", "outage", cell(3))]


def decoded(reports):
    return ReportDecoder().decode([orjson.dumps(report) for report in reports])[0]


@cache
def learned():
    pipeline = Pipeline()
    assert pipeline.push(decoded(street(0, CHANGE))) == []
    return dumps(pipeline.snapshot())


@cache
def later():
    return list(street(CHANGE, END, dead(cell(3), DEATH, END)))


def events_of(reports):
    pipeline = Pipeline()
    pipeline.restore(loads(learned()))
    return pipeline.push(decoded(reports)) + pipeline.finish()


def alarms(events):
    return story(event for event in events if event["event"] in ("raised", "cleared"))


def notices(events, event="feed_problem"):
    return [(each["code"], each.get("source")) for each in events if each["event"] == event]


def changed(edit, for_s=HOUR):
    return [edit(report) if report["ts"] < START + CHANGE + for_s else report for report in later()]


def lists(keep):
    def edit(report):
        serving = report["serving"]
        ranked = sorted(report["rsrp"].items(), key=lambda entry: -entry[1])
        kept = [entry for rank, entry in enumerate(ranked) if entry[0] == serving or keep(rank, *entry, serving)]
        return report | {"rsrp": dict(kept)}

    return edit


def levels(change):
    return lambda report: report | {"rsrp": {name: change(dbm) for name, dbm in report["rsrp"].items()}}


def names(change):
    return lambda report: (
        report
        | {
            "serving": change(report["serving"]),
            "rsrp": {change(name): dbm for name, dbm in report["rsrp"].items()},
        }
    )


def with_neighbour(name, level):
    return lambda report: report | {"rsrp": report["rsrp"] | {name: level(report)}}


def lettered(name):
    return name.translate(str.maketrans("01234567", "qwertyui"))


LASTING = {
    "one neighbour": (lists(lambda rank, *_: rank < 2), "neighbour_lists"),
    "a raised floor": (lists(lambda _, __, dbm, ___: dbm > -104), "neighbour_lists"),
    "own carrier": (lists(lambda _, name, __, serving: ord(name[-1]) % 2 == ord(serving[-1]) % 2), "neighbour_lists"),
    "lower levels": (levels(lambda dbm: dbm - 14), "levels"),
    "a ceiling": (levels(lambda dbm: min(dbm, -85)), "levels"),
    "one id": (lambda report: report | {"ue": "0"}, "phone_ids"),
    "ever new ids": (lambda report: report | {"ue": str(report["ts"])}, "phone_ids"),
}
PASSING = {
    "no neighbours": (lists(lambda *_: False), "neighbour_lists"),
    "higher levels": (levels(lambda dbm: dbm + 9), "levels"),
    "one level": (levels(lambda _: -44), "levels"),
    "unsigned levels": (levels(abs), "levels"),
}


def test_a_clean_feed_gets_no_notice():
    events = events_of(later())
    assert (alarms(events), notices(events)) == (FOUND, [])


@pytest.mark.parametrize("name", LASTING)
def test_a_lasting_change_is_named_and_an_outage_after_it_is_found(name):
    edit, code = LASTING[name]
    events = events_of(changed(edit))
    assert alarms(events) == FOUND
    assert notices(events)[-1:] == [(code, None)]
    assert (code, None) not in notices(events, "feed_problem_over")


@pytest.mark.parametrize("name", PASSING)
def test_a_passing_change_is_named_and_ended(name):
    edit, code = PASSING[name]
    events = events_of(changed(edit, for_s=600))
    assert alarms(events) == FOUND
    assert notices(events) == notices(events, "feed_problem_over") == [(code, None)]


def test_a_change_at_one_source_names_that_source():
    unsigned = levels(abs)
    events = events_of(changed(lambda report: unsigned(report) if report["serving"] == cell(6) else report))
    assert (alarms(events), notices(events)) == (FOUND, [("levels", cell(6))])


@pytest.mark.parametrize(
    ("name", "level"), [("99999", lambda report: -100 - int(report["ts"]) % 7), ("ghost", lambda _: -90)]
)
def test_an_id_that_is_no_cell_is_not_missed_when_it_goes(name, level):
    events = events_of(changed(with_neighbour(name, level), for_s=1200))
    assert (alarms(events), notices(events)) == (FOUND, [("neighbour_lists", name)])


def test_frozen_phones_do_not_keep_a_dead_cell_alive():
    originals = [report for report in later()[:40] if report["serving"] == cell(3)][:3]
    stuck = [
        report | {"ue": f"stuck-{number}", "ts": START + seconds}
        for number, report in enumerate(originals)
        for seconds in np.arange(CHANGE + number, END, 5).tolist()
    ]
    events = events_of(merged(later(), stuck))
    assert (alarms(events), notices(events)) == (FOUND, [("levels", cell(3))])


@pytest.mark.parametrize("rename", [lambda name: f"north/{name}" if "fap" in name else name, lettered])
def test_renamed_cells_keep_their_history_and_ids(rename):
    events = events_of(changed(names(rename)))
    assert alarms(events) == FOUND
    assert sorted(notices(events)) == [("renamed", cell(home)) for home in range(HOMES)]


def test_a_cell_that_returns_under_a_new_id_clears_its_alarm():
    rename = names(lambda name: name.replace(cell(3), "fap-3-b"))
    before = street(CHANGE, DEATH, dead(cell(3), CHANGE + 60, DEATH))
    after = map(rename, street(DEATH, END))
    assert alarms(events_of([*before, *after])) == [*FOUND, ("cleared", "outage", cell(3))]


def test_a_new_cell_is_not_taken_for_a_dead_one():
    added = with_neighbour("fap-9", lambda report: -115 - int(report["ts"]) % 5)
    events = events_of([added(report) if report["ts"] > START + DEATH else report for report in later()])
    assert (alarms(events), notices(events)) == (FOUND, [])


@pytest.mark.parametrize("homes", [range(HOMES), range(4)])
def test_a_power_cut_is_no_change_of_the_feed(homes):
    def cut(seconds, levels):
        for home in homes:
            levels[cell(home)] -= 200 * (seconds > CHANGE + 60)

    events = events_of(street(CHANGE, CHANGE + 900, cut))
    assert sorted(alarms(events)) == [("raised", "outage", cell(home)) for home in homes]
    assert notices(events) == []


@cache
def troubled():
    """Two hours in which every kind of change happens, among more ids than there is room for."""
    edits = [names(lettered), *(edit for edit, _ in (*LASTING.values(), *PASSING.values()))]
    reports = list(street(0, 3 * HOUR, period_s=10))
    for number, report in enumerate(reports):
        stage = int(report["ts"] - START - HOUR) // 300
        if number % 300 == 0:
            report["rsrp"][f"stray-{number}"] = -120
        reports[number] = edits[stage // 2](report) if stage >= 0 and stage % 2 else report
    return decoded(reports)


def repaired(cuts):
    batch = troubled()
    changes = FeedChanges(32)
    rows = []
    news = []
    for first, end in zip([0, *cuts], [*cuts, len(batch)], strict=True):
        piece = batch.take(np.arange(first, end)).compact()
        for part, _ in changes.process(piece, piece.ts):
            rows += as_rows(part)
        news += changes.problems.news()
        state = loads(dumps(changes.snapshot()))
        changes = FeedChanges(32)
        changes.restore(state)
    return rows, news


def as_rows(batch: ReportBatch):
    def listed(start, cells, row):
        return [batch.names[number] for number in cells[start[row] : start[row + 1]]]

    return [
        (
            int(batch.phone[row]),
            batch.names[batch.serving[row]],
            listed(batch.start, batch.cell, row),
            batch.rsrp_dbm[batch.start[row] : batch.start[row + 1]].tolist(),
            float(batch.measured.floor_dbm[row]) if batch.measured else -np.inf,
            listed(batch.measured.start, batch.measured.cell, row) if batch.measured else [],
        )
        for row in range(len(batch))
    ]


whole = cache(lambda: repaired([]))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 8600), min_size=3, max_size=30, unique=True))
def test_cuts_and_restarts_change_nothing(cuts):
    assert len({notice["code"] for notice in whole()[1]}) >= 3
    assert repaired(sorted(cuts)) == whole()


def test_new_phones_in_slightly_worse_places_are_no_shift_of_levels():
    connected = {report["ue"] for report in later() if report["ts"] < START + CHANGE + 30}
    lower = levels(lambda dbm: dbm - 5)
    events = events_of([report if report["ue"] in connected else lower(report) for report in later()])
    assert alarms(events) == FOUND and not [event for event in events if "code" in event]


def test_a_passing_change_ends_though_phones_that_are_handed_over_hear_more_than_new_ones():
    def with_walkers(reports):
        """Beside every ninth report, a phone that has just left the next home and hears five more cells."""
        for number, report in enumerate(reports):
            yield report
            if number % 9 == 0:
                far = {f"far-{each}": -110 - (number + each) % 7 for each in range(5)}
                yield report | {"ue": f"walker-{number // 360}", "rsrp": report["rsrp"] | far}

    shorten = PASSING["no neighbours"][0]
    reports = with_walkers(street(0, CHANGE + 2 * HOUR))
    pipeline = Pipeline()
    edited = (shorten(report) if CHANGE < report["ts"] - START < CHANGE + 600 else report for report in reports)
    events = pipeline.push(decoded(edited)) + pipeline.finish()
    assert notices(events) == notices(events, "feed_problem_over") == [("neighbour_lists", None)]
