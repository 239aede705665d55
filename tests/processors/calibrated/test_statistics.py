import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.processors.calibrated.calibrate.threshold import PEAK_BINS, threshold
from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import ROW, Kind, Triggers

DAY = 86_400


def coin_tosses(chance, claimed, seconds, cells=20):
    """Each second, each healthy cell is heard with `chance`, and a miss is scored as if that were `claimed`."""
    rng = np.random.default_rng(1)
    rows = np.zeros(seconds * cells, ROW)
    rows["stamp"] = rows["ts"] = 1e9 + np.arange(len(rows)) / cells
    rows["cell"] = np.arange(len(rows)) % cells
    missed = rng.random(len(rows)) > chance
    rows["kind"] = np.where(missed, Kind.MISSED, Kind.HEARD)
    rows["value"] = missed * -np.log1p(-claimed)
    rows["phone"] = missed * rng.integers(1, 60_000, len(rows))
    rows["kind"][:cells] = Kind.WATCHED
    rows["value"][:cells] = 10
    return Triggers([f"cell-{number}" for number in range(cells)], rows)


def false_alarms(triggers, budget):
    decider = CalibratedDecider(DetectorSettings(false_alarms_per_cell_day=budget), Inventory())
    return sum(event["event"] == "raised" for event in decider.decide(triggers, frozenset()))


@pytest.mark.parametrize("chance", [0.3, 0.9])
@pytest.mark.parametrize("budget", [1, 5])
def test_true_chances_keep_the_promise_and_use_a_fair_part_of_it(chance, budget):
    allowed = 20 * budget * 2
    assert allowed / 20 < false_alarms(coin_tosses(chance, chance, 2 * DAY), budget) < allowed


def test_overconfident_chances_raise_the_threshold():
    # Each miss is scored at 1.4 times its worth, which at the plain threshold would give hundreds.
    assert false_alarms(coin_tosses(0.5, 1 - 0.5**1.4, 2 * DAY), budget=0.1) <= 10


@given(st.lists(st.integers(0, 10_000), min_size=PEAK_BINS, max_size=PEAK_BINS), st.floats(0, 1e12))
def test_a_smaller_budget_never_lowers_the_threshold(peaks, watched_s):
    budgets = (Parameters.of(DetectorSettings(false_alarms_per_cell_day=budget)) for budget in (0.001, 0.1))
    strict, lax = (threshold(p, np.array(peaks, float), watched_s) for p in budgets)
    assert np.inf > strict >= lax >= np.log(DAY / 0.1) - 1
