import csv
import functools
import io
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.availability.table import by_area, by_cell
from femtowatch.availability.tickets import score
from femtowatch.feeds.sheets.tickets import Ticket
from femtowatch.processors.alerting import alarms
from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.history import SPAN, History, Past, Watched
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.feeds.reading import T, run, saved
from tests.support import town

HOUR = 3600


@functools.cache
def scene():
    simulation = simulate(PRESETS["tiny"].but(hours=4, outages=10, fault_s=1800), seed=11)
    return ReportBatch.concatenate([stretch.reports for stretch in simulation]), simulation


def logged(batches):
    pipeline = Pipeline()
    pipeline.history.follow()
    pipeline.history.add(town.events_of(batches, pipeline))
    return Past.of(scene()[1].inventory, pipeline.history)


def rows_of(past, *period):
    return by_cell(past, past.cells(), period or (past.since, past.until))


def stored(inventory, watched):
    history = History()
    history.add(stored_events())
    spans = np.array([(number, 0, np.inf) for number in range(len(watched))], SPAN)
    rest = {"until": T + 3000, "watched": [Watched(watched, spans)], "gaps": [(T + 2300, T + 3000)]}
    return Past.of(inventory, history)._replace(**rest)


@functools.cache
def whole():
    return logged([scene()[0]])


def test_downtime_is_the_truth_within_the_detection_delays():
    log = whole()
    faults = scene()[1].faults
    for row in rows_of(log):
        own = [fault for fault in faults if fault.cell == row.cell]
        found = [one for one in log.episodes if one.cell == row.cell]
        delays_s = sum(
            alarm.raised_at - fault.start + min(alarm.ended_at, log.until) - fault.end
            for fault, alarm in zip(own, found, strict=True)
        )
        assert row.down_s == pytest.approx(sum(fault.end - fault.start for fault in own), abs=delays_s + 0.1)
        assert row.up_s + row.down_s + row.unobserved_s == pytest.approx(log.until - log.since, abs=0.3)
        assert row.up_s > HOUR


def test_how_the_feed_is_cut_changes_nothing_and_a_stall_is_not_up():
    reports = scene()[0]
    assert rows_of(logged(town.cut(reports, 1, 5000, 5001, 20_000))) == rows_of(whole())
    since = reports.ts[0] + HOUR
    stalled = logged([reports.take(np.flatnonzero((reports.ts < since) | (reports.ts > since + 1800)))])
    assert {(row.up_s, row.unobserved_s, row.availability) for row in rows_of(stalled, since, since + 1800)} == {
        (0, 1800, None)
    }


def stored_events():
    """An outage of `a` into its maintenance, a weak `b`, and a stall."""
    out = alarms.raised("a", "outage", T + 1100, T + 900, {"since": T + 1000})
    weak = alarms.raised("=b", "degraded", T + 600, None, {"since": T + 500})
    stall = {"id": "s", "ts": T + 3000, "event": "feed_stalled", "source": "reports-0", "since": T + 2300}
    ends = alarms.cleared(out, T + 1600, None, "planned"), stall | {"event": "feed_resumed"}
    return [weak, out, out, stall, *ends]


def test_planned_and_unobserved_time_are_apart_and_never_up():
    cells = [
        CellInfo("a", area="x", maintenance=(f"{T + 1500}/{T + 2000}",)),
        CellInfo("c", area="x", sleep=("13:50-15:00",)),
    ]
    rows = rows_of(stored(Inventory({info.cell: info for info in cells}), ["a", "=b"]), T, T + HOUR)
    assert [msgspec.structs.astuple(row) for row in rows] == [
        ("a", "x", 1, 1, 700, 500, 500, 1900, 0, pytest.approx(7 / 12)),
        ("c", "x", 1, 0, 0, 0, 600, 3000, 0, None),
        ("=b", None, 1, 1, 1800, 0, 0, 1800, 1800, 1),
    ]
    assert msgspec.structs.astuple(by_area(rows)[0])[:8] == (None, "x", 2, 1, 700, 500, 1100, 4900)


SPANS = st.lists(st.tuples(st.integers(0, 2), st.integers(-10, 70), st.integers(1, 30)), max_size=6)


@given(SPANS, SPANS, SPANS, SPANS)
def test_the_times_are_those_of_counting_each_second(planned, gaps, down, watched):
    def seconds(spans, cell=None):
        return {ts for of, at, length in spans if cell in (None, of) for ts in range(at, at + length) if 0 <= ts < 60}

    names = list("abc")
    windows = [tuple(f"{T + at}/{T + at + length}" for of, at, length in planned if of == cell) for cell in range(3)]
    history = History()
    for number, (cell, at, length) in enumerate(down):
        raised = alarms.raised(names[cell], "outage", T + at, None, {}) | {"id": str(number)}
        history.add([raised, alarms.cleared(raised, T + at + length, None, "heard")])
    past = Past(
        Inventory({name: CellInfo(name, maintenance=own) for name, own in zip(names, windows, strict=True)}),
        T,
        T + 60,
        list(history.episodes.values()),
        [Watched(names, np.array([(cell, T + at, T + at + length) for cell, at, length in watched], SPAN))],
        [(T + at, T + at + length) for _, at, length in gaps],
    )
    for row in rows_of(past):
        cell = names.index(row.cell)
        off = seconds(planned, cell)
        dead = seconds(down, cell) - off - seconds(gaps)
        up = seconds(watched, cell) - off - seconds(gaps) - dead
        assert (row.planned_s, row.down_s, row.up_s) == (len(off), len(dead), len(up))


def test_the_command_takes_stored_alarms(tmp_path):
    kept = saved(tmp_path, b"\n".join(map(orjson.dumps, stored_events())) + b'\n{"id": 1}\n', "alarms.jsonl")
    states = saved(tmp_path, "cell,state\n'=c,healthy\nblind,unobserved\n", "states.csv")
    done = run("availability", "--alarms", kept, "--cell-states", states, "--from", T, "--to", "2026-01-01 14:00")
    rows = {row["cell"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert {cell: float(row["up_s"]) for cell, row in rows.items()} == {"a": 2200, "'=b": 2900, "'=c": 2900, "blind": 0}
    assert "alarms.jsonl:7: refused" in done.stderr
    assert "10 min" in run("availability", "--alarms", kept, "--by", "area", "--format", "table").stdout
    for wrong in [], ["--alarms", states], ["--alarms", kept, "--from", "soon"], ["--alarms", kept, "--to", T - 9]:
        assert run("availability", *wrong).exit_code == 2


def test_tickets_opened_twenty_minutes_in_are_found(tmp_path):
    reports, simulation = scene()

    def typed(ts):
        return datetime.fromtimestamp(ts, ZoneInfo("Europe/Berlin")).strftime("%d.%m.%Y %H:%M")

    rows = [f"{one.cell.upper()};{typed(one.start + 1200)};{typed(one.end)}" for one in simulation.faults]
    tickets = saved(tmp_path, "\n".join(["Cell;Opened;Closed", *rows, "Nowhere 7;01.01.2026 17:00;"]), "tickets.csv")
    feed = saved(tmp_path, b"\n".join(report_lines(reports)))
    done = run("evaluate", feed, "--tickets", tickets, "--zone", "Europe/Berlin", "--json")
    result = orjson.loads(done.stdout)
    assert result["tickets_found"] >= 9 and result["alarms_without_ticket"] == 0
    assert 600 < result["median_earlier_s"] < 1200
    assert result["unknown_cells"] == ["Nowhere 7"] and "Nowhere 7" in done.stderr


def test_a_missed_ticket_has_its_reason():
    log = stored(Inventory({"p": CellInfo("p", name="Mill Lane", retired=T)}), ["a", "w"])
    cases = {
        "unknown_cell": ("z", 600),
        "outside_feed": ("=B", 9000),
        "planned": ("mill  lane", 600),
        "feed_stalled": ("w", 2400),
        "unobserved": ("seldom", 600),
        "no_evidence": ("a", 600),
    }
    tickets = [Ticket(0, cell, T + at, T + at + 100, False) for cell, at in [*cases.values(), ("A", 2000)]]
    result = score(tickets, log, ["p", "seldom"])
    assert [one["reason"] for one in result["missed"]] == list(cases)
    assert [one["earlier_s"] for one in result["found"]] == [900]  # opened after the fault had ended
    assert [one["cell"] for one in result["unticketed"]] == ["=b"]
