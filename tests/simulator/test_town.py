"""Each setting does to the reports what it says."""

import itertools
import tracemalloc
from collections import defaultdict

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from tests.simulator.reports import START, batch_of, plain, whole

STILL = {"walkers_per_fap": 0, "still_s": 1e9, "outing_share": 0}
STEADY = {"noise_db": 0, "fading_db": 0, "body_db": 0, "drift_db": 0, "miss_rate": 0}


def by_phone(batch):
    reports = defaultdict(list)
    for report in plain(batch):
        reports[report.phone].append(report)
    return list(reports.values())


def test_a_seed_decides_the_run():
    first, again, other = (report_lines(whole(seed)[1]) for seed in (1, 1, 2))
    assert first == again != other


def test_reports_follow_the_daily_load():
    run, batch = whole(faps=100, hours=24, start_hour=0, period_s=60, night_load=0.2, floor_dbm=-150)
    counts = np.bincount(((batch.ts - run.start) // (4 * 3600)).astype(int))
    hours = np.arange(0.05, 24, 0.1)
    load = 0.6 - 0.4 * np.cos(2 * np.pi * (hours - 4) / 24)
    connected = 300 * 90 / (90 + 300 / load)  # of 300 phones, each an alternating renewal process
    assert counts == pytest.approx((connected * 360 / 60).reshape(6, -1).sum(axis=1), rel=0.07)


@pytest.mark.parametrize("period_s", [0.12, 5.12, 480])
def test_a_phone_reports_once_a_period(period_s):
    _, batch = whole(period_s=period_s, hours=period_s / 60, connection_s=20 * period_s, idle_s=20 * period_s)
    gaps_s = np.concatenate([np.diff([report.ts for report in reports]) for reports in by_phone(batch)])
    assert len(gaps_s) > 500
    assert gaps_s == pytest.approx(period_s, abs=0.002)


def test_ids_churn_or_stay_or_are_left_out():
    assert len(by_phone(whole(id_churn=0)[1])) == 60
    assert len(by_phone(whole()[1])) == pytest.approx(60 * 3600 / (90 + 300 / 0.96), rel=0.12)
    assert np.mean(whole(anonymous_share=0.3, hours=3)[1].phone == 0) == pytest.approx(0.3, abs=0.05)


def test_a_still_phone_repeats_its_place_but_for_noise():
    for reports in by_phone(whole(id_churn=0, **STILL, **STEADY)[1]):
        assert all(report.rsrp == reports[-1].rsrp for report in reports[4:])  # once it has walked to its spot
    _, noisy = whole(id_churn=0, **STILL, **STEADY | {"noise_db": 3})
    variances = [np.var([r.rsrp[r.serving] for r in reports[4:]], ddof=1) for reports in by_phone(noisy)]
    assert np.mean(variances) == pytest.approx(9 + 1 / 12, rel=0.06)


def test_misses_take_their_share_of_neighbours():
    def neighbours(**changes):
        batch = whole(max_neighbours=32, **{"miss_rate": 0} | changes)[1]
        return len(batch.cell) - len(batch)

    every = neighbours()
    assert neighbours(miss_rate=0.3) / every == pytest.approx(0.7, abs=0.01)
    assert neighbours(miss_rate=0.3, miss_burst_s=60) / every == pytest.approx(0.7, abs=0.03)
    assert neighbours(bare_share=0.2) / every == pytest.approx(0.8, abs=0.02)


def test_lists_are_cut_to_the_strongest():
    for full, cut in zip(*(plain(whole(max_neighbours=most)[1]) for most in (32, 2)), strict=True):
        levels = sorted((dbm for cell, dbm in full.rsrp.items() if cell != full.serving), reverse=True)
        assert [dbm for cell, dbm in cut.rsrp.items() if cell != cut.serving] == levels[:2]


def test_handover_waits_for_the_hysteresis_and_crosses_tiers():
    _, batch = whole(hysteresis_db=5, **STEADY)
    leads_db = [max(report.rsrp.values()) - report.rsrp[report.serving] for report in plain(batch)]
    assert max(leads_db) == 5
    moves = {(a.serving[:3], b.serving[:3]) for reports in by_phone(batch) for a, b in itertools.pairwise(reports)}
    assert {("fap", "mbs"), ("mbs", "fap")} <= moves


def test_a_closed_cell_serves_no_stranger():
    reports = plain(whole(closed_share=1, residents_per_fap=0)[1])
    assert {report.serving for report in reports} == {"mbs-0"}
    assert any(max(report.rsrp, key=report.rsrp.get) != "mbs-0" for report in reports)


def test_stale_reports_repeat_the_last():
    pairs = [
        pair for reports in by_phone(whole(stale_share=0.4, noise_db=5)[1]) for pair in itertools.pairwise(reports)
    ]
    assert np.mean([a.rsrp == b.rsrp for a, b in pairs]) == pytest.approx(0.4, abs=0.03)


def test_late_reports_are_the_same_reports_out_of_order():
    (run, late) = whole(late_share=0.25, late_s=20)
    (_, prompt) = whole()
    behind_s = np.maximum.accumulate(late.ts) - late.ts
    assert np.mean(behind_s > 0) == pytest.approx(0.25, abs=0.02)
    assert 19 < behind_s.max() <= 20
    early = [sorted(r[:3] for r in plain(batch) if r.ts < run.start + 3580) for batch in (late, prompt)]
    assert early[0] == early[1]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.fixed_dictionaries(
        {
            "faps": st.integers(1, 50),
            "faps_per_km2": st.floats(1, 10_000),
            "residents_per_fap": st.sampled_from([0, 2]),
            "walkers_per_fap": st.sampled_from([0, 1]),
            "floor_dbm": st.floats(-156, -60),
            "max_neighbours": st.integers(0, 32),
            "dynamic_range_db": st.floats(1, 125),
            "noise_db": st.floats(0, 20),
            "anonymous_share": st.floats(0, 1),
            "stale_share": st.floats(0, 1),
            "closed_share": st.floats(0, 1),
        }
    )
)
def test_any_town_gives_valid_reports(changes):
    _, batch = whole(hours=0.1, **changes)
    decoded, refusals = ReportDecoder().decode(report_lines(batch))
    assert not refusals
    for ours, read in zip(plain(batch), plain(decoded), strict=True):
        assert (read.ts, read.serving, read.rsrp, read.phone == 0) == (
            ours.ts,
            ours.serving,
            ours.rsrp,
            ours.phone == 0,
        )
        assert ours.serving in ours.rsrp
        assert len(ours.rsrp) <= changes["max_neighbours"] + 1
        assert min(ours.rsrp.values()) >= changes["floor_dbm"] - 0.5


def test_lines_keep_odd_names_fractions_and_empty_lists():
    rsrp = {'a"\n\0é': -80.25, "b": -156}
    lines = report_lines(batch_of([(0.5, None, "b", rsrp), (1, None, "c", {})]))
    assert list(map(orjson.loads, lines)) == [
        {"ts": START + 0.5, "serving": "b", "rsrp": rsrp},
        {"ts": START + 1, "serving": "c", "rsrp": {}},
    ]


def test_memory_is_flat_in_an_endless_run():
    run = simulate(PRESETS["tiny"].but(late_share=0.3, period_s=60), 1, endless=True)
    stretches = iter(run)
    next(stretches)
    tracemalloc.start()
    try:
        used = [tracemalloc.get_traced_memory()[0] for _ in itertools.islice(stretches, 0, 865, 288)]
    finally:
        tracemalloc.stop()
    assert used[3] - used[1] < 200_000  # the reports of those two days would take 3 MB
    assert len(run.faults) < 10


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="miss_rate"):
        PRESETS["tiny"].but(miss_rate=2)
    with pytest.raises(InputError, match="walls"):
        PRESETS["tiny"].but(walls=2)
