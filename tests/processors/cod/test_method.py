"""The two stages of `--method cod`, together."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.processors.cod.decision import CodDecider
from femtowatch.processors.cod.trigger import CodTrigger
from femtowatch.processors.pipeline.method import CellState
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state import codec
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.messages import Report
from femtowatch.topics.triggers import Kind, Triggers

START = 1_767_225_600.0
COD = DetectorSettings(method="cod", cod_samples=5000, cod_benchmark_rows=16, cod_rank=2)
NEAR = Inventory({f"fap{n}": CellInfo(f"fap{n}", x_m=40.0 * n, y_m=0.0) for n in range(1, 5)})
# The paper's Fig. 1: U2 stays on FAP2, and hears FAP1 from one side of that cell only.
BY_FAP1 = {"fap2": -85, "fap1": -100, "fap3": -98}
AWAY = {"fap2": -90, "fap4": -92}
BY_DEAD_FAP1 = {"fap2": -85, "fap3": -98}


def feed(lists, start=START, serving="fap2"):
    rng = np.random.default_rng(0)
    reports = [
        Report(start + 0.25 * (n + 1), serving, {cell: dbm + rng.normal(0, 1) for cell, dbm in heard.items()})
        for n, heard in enumerate(lists)
    ]
    return ReportDecoder().build(reports)[0]


def triggered(lists):
    batch = feed([BY_FAP1, AWAY] * 16 + lists + [AWAY] * 8)
    stage = CodTrigger(COD, NEAR)
    sent = stage.process(batch, batch.ts)
    cells = {sent.names[cell] for cell in sent.rows["cell"][sent.rows["kind"] == Kind.COD_TRIGGER]}
    return cells, len(batch) - stage.snapshot()["benchmarks.taken"].sum()


def detect(batch, inventory=NEAR, detector=COD):
    decider = CodDecider(detector, inventory)
    return decider.decide(CodTrigger(detector, inventory).process(batch, batch.ts), frozenset()), decider


OUTAGE = feed([BY_FAP1, AWAY] * 16 + [BY_DEAD_FAP1, AWAY] * 20 + [BY_FAP1, AWAY] * 8)


def test_the_handover_of_fig_1_does_not_trigger_and_the_benchmark_rolls():
    assert triggered([AWAY] * 40) == (set(), 0)


def test_the_outage_of_fig_1_triggers_and_stays_out_of_the_benchmark():
    cells, left_out = triggered([BY_DEAD_FAP1] * 40)
    assert "fap1" in cells and left_out == 40


def test_an_outage_is_raised_once_and_cleared():
    (raised, cleared), decider = detect(OUTAGE)
    assert (raised["cell"], raised["event"], raised["kind"]) == ("fap1", "raised", "outage")
    # 19 readings at the floor pass ln(99) at 0.25 each; the fifth round of four holds the 19th.
    assert raised["ts"] == START + 8 + 5 + 0.25
    assert raised["last_heard"] == START + 7.75
    assert (raised["evidence"]["reports"], raised["evidence"]["triggered_by"]) == (20, "fap2")
    assert raised["evidence"]["expected_dbm"] == pytest.approx(-100, abs=4)
    assert (cleared["id"], cleared["event"], cleared["ts"]) == (raised["id"], "cleared", START + 19.25)
    assert not decider.open_alarms()
    assert (decider.cells().state == CellState.HEALTHY).all()


def test_an_open_alarm_shows_in_the_table():
    events, decider = detect(OUTAGE.take(np.arange(70)))
    table = decider.cells()
    assert decider.open_alarms() == events
    assert [name for name, state in zip(table.names, table.state, strict=True) if state == CellState.FAULTY] == ["fap1"]


@pytest.mark.parametrize(("metres", "alarms"), [(590, 2), (610, 0)])
@pytest.mark.parametrize("on_the_globe", [False, True])
def test_only_faps_in_range_cooperate(metres, alarms, on_the_globe):
    def site(cell, east_m):
        return CellInfo(cell, lat=60.0, lon=east_m / 55_597) if on_the_globe else CellInfo(cell, x_m=east_m, y_m=0.0)

    assert len(detect(OUTAGE, Inventory({"fap1": site("fap1", metres), "fap2": site("fap2", 0.0)}))[0]) == alarms


def test_without_locations_it_says_what_to_do_and_that_works():
    with pytest.raises(InputError, match=r"--cells .* --cod-range-m inf"):
        CodTrigger(COD, Inventory({"fap1": CellInfo("fap1")}))
    centralised = DetectorSettings(cod_samples=5000, cod_benchmark_rows=16, cod_rank=2, cod_range_m=np.inf)
    assert detect(OUTAGE, Inventory(), centralised)[0] == detect(OUTAGE)[0]


def test_another_partitions_sightings_count_and_their_absence_raises_nothing():
    def rows(batch, source):
        sent = CodTrigger(COD, NEAR).process(batch, batch.ts)
        sent.rows["source"] = source
        return sent

    both = Triggers.concatenate([rows(OUTAGE, 0), rows(feed([{"fap3": -80, "fap1": -90}] * 88, serving="fap3"), 1)])
    both = both[np.argsort(both.rows["stamp"], kind="stable")]
    assert CodDecider(COD, NEAR).decide(both, frozenset()) == []
    gone = both[np.flatnonzero((both.rows["source"] == 0) | (both.rows["stamp"] < START + 5))]
    assert CodDecider(COD, NEAR).decide(gone, frozenset({1})) == []
    assert len(CodDecider(COD, NEAR).decide(gone, frozenset())) == 2


def planned(**plan):
    return Inventory(NEAR.cells | {"fap1": CellInfo("fap1", x_m=40.0, y_m=0.0, **plan)})


def test_a_planned_silence_is_excused_until_it_overruns():
    never_back = feed([BY_FAP1, AWAY] * 16 + [BY_DEAD_FAP1, AWAY] * 800)
    (raised,), _ = detect(never_back, planned(maintenance=("2026-01-01T00:00:00Z to 2026-01-01T00:01:00Z",)))
    assert 360 <= raised["ts"] - START < 370


def test_retirement_clears_an_alarm_and_raises_no_other():
    (_, cleared), decider = detect(feed([BY_FAP1, AWAY] * 16 + [BY_DEAD_FAP1, AWAY] * 80), planned(retired=START + 20))
    assert (cleared["ts"], cleared["evidence"]["reason"]) == (START + 20.25, "the cell is retired")
    assert not decider.open_alarms()


def test_a_change_of_the_inventory_moves_a_fap():
    inventory = planned()
    stage = CodTrigger(COD, inventory)
    decider = CodDecider(COD, inventory)
    before = OUTAGE.take(np.arange(20))
    after = OUTAGE.take(np.arange(20, len(OUTAGE)))
    decider.decide(stage.process(before, before.ts), frozenset())
    inventory.update({"fap1": CellInfo("fap1", x_m=5000.0, y_m=0.0)})
    assert decider.decide(stage.process(after, after.ts), frozenset()) == []


def test_state_of_another_shape_is_refused():
    with pytest.raises(InputError, match="cod_benchmark_rows = 16"):
        CodTrigger(DetectorSettings(), NEAR).restore(CodTrigger(COD, NEAR).snapshot())


def test_cells_past_the_limit_are_ignored():
    batch = feed([BY_FAP1 | {f"new-{n}": -110} for n in range(200)])
    limited = DetectorSettings(max_cells=16)
    sent = CodTrigger(limited, NEAR).process(batch, batch.ts)
    assert len(sent.names) == 16 and sent.rows["cell"].max() == 15


def restarted(stage):
    fresh = type(stage)(COD, NEAR)
    fresh.restore(codec.loads(codec.dumps(stage.snapshot())))
    return fresh


@settings(max_examples=25, deadline=None, derandomize=True)
@given(cuts=st.lists(st.integers(0, len(OUTAGE)), max_size=6), row_cut=st.integers(0, 30))
def test_batch_boundaries_and_restarts_change_nothing(cuts, row_cut):
    stage = CodTrigger(COD, NEAR)
    decider = CodDecider(COD, NEAR)
    events = []
    parts = []
    for rows in np.split(np.arange(len(OUTAGE)), sorted(cuts)):
        batch = OUTAGE.take(rows)
        parts.append(sent := stage.process(batch, batch.ts))
        stage = restarted(stage)
        for piece in (sent[:row_cut], sent[row_cut:]):
            events += decider.decide(piece.compact(), frozenset())
            decider = restarted(decider)
    assert events == detect(OUTAGE)[0]
    whole = CodTrigger(COD, NEAR).process(OUTAGE, OUTAGE.ts)
    assert np.array_equal(np.concatenate([part.rows for part in parts]), whole.rows)
