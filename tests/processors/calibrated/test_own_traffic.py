"""Outages that only a cell's own traffic shows, and the silences that are no outage."""

from functools import cache

import numpy as np
import orjson
import pytest

from femtowatch.api.cell_status import statuses
from femtowatch.processors.state import codec
from femtowatch.streams.local import REPORTS, Pipeline
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.support.offices import OFFICES, STOP_S, offices, without
from tests.support.street import HOUR, START, seconds, street
from tests.support.writers import iso

OFFICE = OFFICES[0]
usual = cache(offices)


def batch(reports):
    return ReportDecoder().decode([orjson.dumps(report) for report in reports])[0]


def run(reports, *listed, until_s=np.inf):
    """The events, and each cell's status at the end."""
    pipeline = Pipeline(inventory=Inventory({info.cell: info for info in listed}))
    events = pipeline.push(batch(r for r in reports if r["ts"] < START + until_s)) + pipeline.finish()
    return events, {status.cell: status for status in statuses(pipeline.cells())}


def told(events):
    shown = ("raised", "cleared", "feed_problem", "feed_problem_over")
    return [(e["event"], e.get("cell") or e.get("source")) for e in events if e["event"] in shown]


@pytest.mark.parametrize("every_s", [20, 30, 40])
def test_a_lone_cell_that_stops_is_raised_as_soon_as_was_promised(every_s):
    reports = without(offices(every_s=every_s), [OFFICE], until_s=STOP_S + 1800)
    before = run(reports, until_s=STOP_S)[1][OFFICE]
    events, _ = run(reports)
    assert told(events) == [("raised", OFFICE), ("cleared", OFFICE)]
    assert before.state == "healthy"
    assert seconds(events[0]) - STOP_S <= before.notice_within_s <= 10 * (seconds(events[0]) - STOP_S)
    assert "broken link to the collector would look the same" in events[0]["evidence"]["summary"]


def test_a_lone_cell_with_one_call_at_a_time_gets_no_promise_and_is_silent_when_it_stops():
    reports = without(offices(every_s=120, call_s=110), [OFFICE])
    before = run(reports, until_s=STOP_S)[1][OFFICE]
    events, after = run(reports)
    assert (before.state, before.notice_within_s) == ("unobserved", np.inf)
    assert (told(events), after[OFFICE].state) == ([("feed_problem", OFFICE)], "silent")
    assert 0 < after[OFFICE].outage_evidence < after[OFFICE].outage_threshold


def test_a_promise_that_rests_on_a_neighbours_phones_is_withdrawn_while_they_do_not_report():
    heard = [r | {"rsrp": r["rsrp"] | {"annex": -85}} if r["serving"] == OFFICE else r for r in usual()]
    own = [
        {"ts": START + at, "ue": f"annex {at // 120}", "serving": "annex", "rsrp": {"annex": -70, "macro": -100}}
        for at in range(0, int(STOP_S + HOUR), 10)
    ]
    reports = without(sorted(heard + own, key=lambda report: report["ts"]), [OFFICE], until_s=STOP_S + 1200)
    before, during, after = (run(reports, until_s=STOP_S + later_s)[1]["annex"] for later_s in (0, 300, 1300))
    assert (before.state, during.state, after.state) == ("healthy", "unobserved", "healthy")
    assert during.notice_within_s == np.inf
    assert after.notice_within_s < 2 * before.notice_within_s < 600


def test_a_busy_cell_that_stops_with_calls_open_is_named_though_none_had_just_begun():
    reports = offices(every_s=5, call_s=65, is_open=lambda cell, now: cell != OFFICE or now < STOP_S - 50)
    assert told(run(without(reports, [OFFICE]))[0]) == [("feed_problem", OFFICE)]


def test_an_office_that_empties_raises_nothing_and_is_not_healthy():
    events, cells = run(offices(is_open=lambda cell, now: cell != OFFICE or now < STOP_S))
    assert (told(events), cells[OFFICE].state) == ([], "unobserved")


def test_phones_that_are_handed_back_and_forth_do_not_make_a_quiet_cell_seem_busy():
    rng = np.random.default_rng(0)
    at_the_edge = [
        {
            "ts": START + STOP_S - 10 * step - phone,
            "ue": f"phone {phone}",
            "serving": "porch" if step % 10 < 8 else "garden",
            "rsrp": {cell: -90 + int(rng.integers(5)) for cell in ("porch", "garden")},
        }
        for step in range(150)
        for phone in range(3)
    ]
    assert told(run(sorted(usual() + at_the_edge, key=lambda report: report["ts"]))[0]) == []


def test_a_cell_that_is_unheard_for_twice_its_promise_is_not_healthy():
    reports = offices(is_open=lambda cell, now: cell != OFFICE or now < STOP_S)
    status = run(reports, until_s=STOP_S + 2000)[1][OFFICE]
    assert 1800 > START + STOP_S + 2000 - status.last_heard > 2 * status.notice_within_s
    assert (status.state, "twice" in status.reason) == ("unobserved", True)


def test_two_calls_that_end_together_prove_less_at_a_cell_that_has_had_quiet_spells():
    def raised(has_lunch):
        def is_open(cell, now):
            return not (has_lunch and cell == OFFICE and HOUR < now < 2 * HOUR)

        reports = offices(5 * HOUR, every_s=60, call_s=120, is_open=is_open)
        return ("raised", OFFICE) in told(run(without(reports, [OFFICE], 4 * HOUR + 135))[0])

    assert (raised(has_lunch=False), raised(has_lunch=True)) == (True, False)


def test_a_link_that_keeps_failing_briefly_is_learned():
    reports = usual()
    for first_s in np.arange(HOUR, STOP_S, 1200) + 130:
        reports = without(reports, [OFFICE], first_s, first_s + 200)
    assert told(run(reports)[0]) == [("raised", OFFICE), ("cleared", OFFICE)]


def test_an_office_that_closed_while_the_whole_feed_stalled_raises_nothing():
    events, _ = run(without(without(usual(), OFFICES, until_s=STOP_S + 500), [OFFICE]))
    assert ("raised", OFFICE) not in told(events)


def test_an_outage_that_begins_where_a_file_would_end_is_raised_later():
    events, _ = run(without(usual(), [OFFICE], 2.25 * HOUR))
    assert told(events) == [("feed_problem", OFFICE), ("raised", OFFICE), ("feed_problem_over", OFFICE)]
    assert 1800 < seconds(events[1]) - 2.25 * HOUR < 2200


def test_a_collector_that_fails_for_many_sites_is_one_notice():
    events, cells = run(without(usual(), OFFICES[:4], until_s=STOP_S + 1800))
    assert told(events) == [("feed_problem", None), ("feed_problem_over", None)]
    assert "silent" not in {status.state for status in cells.values()}


def test_the_cells_of_a_site_share_a_notice_that_names_it():
    listed = [CellInfo(cell, other={"Site": "Harbour"}) for cell in OFFICES[:3]]
    events, cells = run(without(usual(), OFFICES[:3]), *listed)
    assert told(events) == [("feed_problem", "Harbour")]
    assert [cells[cell].state for cell in OFFICES] == ["silent"] * 3 + ["healthy"] * 2
    numbered = [report | {"eci": 7 * 256 + 100 * OFFICES.index(report["serving"])} for report in usual()]
    assert told(run(without(numbered, OFFICES[:2]))[0]) == [("feed_problem", "eNB 7")]


def test_a_cell_that_others_still_hear_is_a_silent_source():
    reports = [
        report for report in street(0, STOP_S + 1500) if report["serving"] != "fap-3" or report["ts"] < START + STOP_S
    ]
    events, cells = run(reports)
    assert (told(events), cells["fap-3"].state) == ([("feed_problem", "fap-3")], "silent")


def test_calls_that_vanish_where_they_would_have_moved_to_a_cell_that_reports_are_no_outage():
    reports = [r | {"rsrp": r["rsrp"] | {OFFICES[1]: -90}} if r["serving"] == OFFICE else r for r in usual()]
    assert told(run(without(reports, [OFFICE]))[0]) == [("feed_problem", OFFICE)]


def test_a_planned_silence_is_planned_and_raises_nothing():
    plan = CellInfo(OFFICE, maintenance=(f"{iso(START + STOP_S - 60)}/{iso(START + STOP_S + 2 * HOUR)}",))
    events, cells = run(without(usual(), [OFFICE]), plan)
    assert (told(events), cells[OFFICE].state) == ([], "planned")


def test_no_cell_of_a_stalled_feed_is_healthy():
    pipeline = Pipeline()
    reports = batch(usual())
    pipeline.push(reports.take(np.arange(len(reports) - 100)))
    pipeline.mbs.stalled(REPORTS)
    assert {(each.state, "stalled" in each.reason) for each in statuses(pipeline.cells())} == {("unobserved", True)}
    pipeline.push(reports.take(np.arange(len(reports) - 100, len(reports))))
    assert "healthy" in {each.state for each in statuses(pipeline.cells())}


@pytest.mark.parametrize("seed", range(3))
def test_batches_and_restarts_change_nothing(seed):
    reports = without(without(usual(), OFFICES[:1], until_s=STOP_S + 900), OFFICES[1:4], STOP_S + 1000, STOP_S + 2500)
    whole = batch(reports)
    cuts = np.sort(np.random.default_rng(seed).integers(len(whole) * 0.7, len(whole), 8))
    pipeline = Pipeline()
    events = []
    for rows in np.split(np.arange(len(whole)), cuts):
        events += pipeline.push(whole.take(rows))
        stored = codec.dumps(pipeline.snapshot())
        pipeline = Pipeline()
        pipeline.restore(codec.loads(stored))
    assert events + pipeline.finish() == run(reports)[0]
    assert {event for event, _ in told(events)} == {"raised", "cleared", "feed_problem", "feed_problem_over"}
