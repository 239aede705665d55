"""The paper's world, its schemes, and `reproduce`."""

import itertools

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from femtowatch.commands.reproduce import command
from femtowatch.processors.cod import sprt
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.evaluation import intervals
from femtowatch.simulator.evaluation.scoring import score
from femtowatch.simulator.papers.claims import Claim
from femtowatch.simulator.papers.cod import world
from femtowatch.simulator.papers.cod.schemes import majority_says_outage, record, run_tests
from femtowatch.streams.local import Pipeline

COD = DetectorSettings(method="cod", **world.SETTINGS)
ALIVE = np.zeros(world.FAPS, bool)


def test_path_loss_is_that_of_itu_r_m_1225():
    assert world.path_loss_db(np.array([10.0, 100.0, 1000.0])) == pytest.approx([67, 117.94, 157.94], abs=0.01)


def test_a_dead_fap_reads_as_noise_serves_no_one_and_is_cut():
    dead = np.arange(world.FAPS) < 20
    drawn = world.World(1).next_round(dead)
    assert drawn.excess[:, dead].mean() == pytest.approx(0, abs=4e-4)
    assert drawn.excess[:, dead].std() == pytest.approx(5000**-0.5, rel=0.02)
    assert not dead[drawn.reports.serving].any()
    listed = world.cut(drawn.reports)
    assert not dead[listed.cell].any()
    assert len(listed.cell) == np.sum(drawn.excess > 10**-0.6)
    assert np.diff(listed.start).min() > 0


def test_shadowing_is_8_db_and_new_in_each_round():
    model = world.World(1, power_dbm=20.0)
    rounds = np.array([model.next_round(ALIVE).excess for _ in range(3)])
    strong = (rounds[0] > 300) & (rounds[0] < 10_000)
    step_db = 10 * np.log10(rounds[2][strong] / rounds[1][strong])
    assert step_db.std() == pytest.approx(8 * 2**0.5, rel=0.08)


def test_phones_walk_at_up_to_10_m_a_second_and_stay_inside():
    walkers = world.Walkers(np.random.default_rng(0), 500)
    places = []
    for _ in range(300):
        walkers.step()
        places.append(walkers.places_m)
    speed = np.linalg.norm(np.diff(places, axis=0), axis=2) / world.ROUND_S
    assert 9.9 < speed.max() <= 10 and np.min(places) >= 0 and np.max(places) <= world.SIDE_M
    assert np.mean(speed == 0) == pytest.approx(0.5 / 4.5, abs=0.02)


def test_the_experiments_cod_gives_the_alarms_of_the_pipeline():
    dead = np.zeros((20, world.FAPS), bool)
    dead[14:, :5] = True
    verdicts = run_tests(record(world.World(3, 0.0), COD, dead), COD, "range").verdicts
    model = world.World(3, 0.0)
    pipeline = Pipeline(COD, None, model.inventory)
    events = itertools.chain(
        *(pipeline.push(model.next_round(now).reports) for now in (*dead, dead[-1])), pipeline.start()
    )
    raised = {(int((e["ts"] - world.START) * 10) - 1, int(e["cell"][4:])) for e in events if e["event"] == "raised"}
    said_outage = verdicts == sprt.OUTAGE
    assert raised == set(map(tuple, np.argwhere(said_outage & ~np.r_[[ALIVE], said_outage[:-1]]).tolist()))
    assert {(14, fap) for fap in range(5)} <= raised


def test_the_schemes_draw_on_the_phones_that_they_should():
    dead = np.zeros((14, world.FAPS), bool)
    dead[12:, :30] = True
    recording = record(world.World(2, 10.0), COD, dead)
    one = dead & (np.arange(world.FAPS) == np.argmax(recording.triggered_by[12] >= 0))
    own, in_range, everyone = (run_tests(recording, COD, pool, one).reporting[12] for pool in ("own", "range", "all"))
    assert 0 < own < 0.05 < in_range < everyone == 1
    assert np.mean([majority_says_outage(recording, COD, fap, [12, 13]) for fap in range(30)]) > 0.6
    assert not any(majority_says_outage(recording, COD, fap, [12, 13]) for fap in range(30, world.FAPS))


@pytest.mark.parametrize("method", ["cod", "calibrated"])
def test_both_methods_find_the_presets_outages(method):
    run = world.PaperRun(1, learn_s=3, outages=10, fault_s=2)
    pipeline = Pipeline(DetectorSettings(method=method, **world.SETTINGS), None, run.inventory)
    batches = (stretch.uncut if method == "cod" else stretch.reports for stretch in run)
    events = [event for batch in batches for event in pipeline.push(batch)] + pipeline.finish()
    outcomes = score(run.truth(), events).outcomes
    assert len(outcomes) == 10 and all(0 < outcome.limit_s <= outcome.delay_s < 2 for outcome in outcomes)


@pytest.mark.parametrize(("low", "high", "verdict"), [(0.2, 0.3, "yes"), (0.15, 0.3, "unclear"), (0.1, 0.19, "no")])
def test_a_claim_is_judged_by_its_whole_interval(low, high, verdict):
    assert Claim("", "", intervals.Interval((low + high) / 2, low, high), least=0.2).verdict == verdict
    assert Claim("", "", intervals.Interval(-(low + high) / 2, -high, -low), most=-0.2).verdict == verdict


def test_intervals_cover_the_truth_and_have_a_width_when_nothing_was_seen():
    rng = np.random.default_rng(0)
    found = [intervals.ratio(rng.binomial(trials, 0.3), trials) for trials in rng.integers(10, 50, (400, 20))]
    assert np.mean([low <= 0.3 <= high for _, low, high in found]) == pytest.approx(0.95, abs=0.03)
    assert intervals.share([0, 0], [500, 500]) == pytest.approx((0, 0, 0.00368), abs=1e-5)


def test_reproduce_writes_six_figures_and_the_table(tmp_path, monkeypatch):
    for module in ("papers.cod.experiments", "papers.results"):  # the ends of each axis are enough here
        monkeypatch.setattr(f"femtowatch.simulator.{module}.POWERS_DBM", (0.0, 20.0))
        monkeypatch.setattr(f"femtowatch.simulator.{module}.INTERVALS_S", (0.2, 4.0))
    arguments = ["--out", tmp_path / "new", "--topologies", "2", "--runs", "3", "--jobs", "1"]
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    figures = [imread(path) for path in (tmp_path / "new").glob("*.png")]
    assert len(figures) == 6 and all(figure.std() > 0.05 for figure in figures)
    table = (tmp_path / "new" / "claims.md").read_text("utf-8")
    assert table in result.stdout and "nan" not in table
    verdicts = {row.split(" | ")[0][2:]: row.split("**")[1] for row in table.splitlines() if "**" in row}
    assert verdicts["GADMM beats LADMM"] == verdicts["Delay inversely proportional to area"] == "yes"
    assert verdicts["Delay inversely proportional to density, at the paper's scale"] == "no"
