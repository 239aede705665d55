"""Monte Carlo runs of the paper's independent Gaussian model, against its formulas."""

import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import norm

from femtowatch.commands.plan import command
from femtowatch.processors.cod import analysis, gnmf, sprt
from femtowatch.processors.cod.benchmark import outage_is_likelier
from femtowatch.processors.cod.settings import CodSettings
from femtowatch.simulator.papers.cod.schemes import gaussian_tests
from femtowatch.topics.errors import InputError

# Unequal rates, so that a swap shows; and small steps, so that a test overshoots by little.
SETTINGS = CodSettings(cod_samples=500, cod_alpha=0.02, cod_beta=0.05)
DENSITY = 1e-4
RANGE_M = 80.0
IN_RANGE = DENSITY * math.pi * RANGE_M**2


def simulate(snr, runs=20_000):
    return gaussian_tests(SETTINGS, IN_RANGE, snr, runs, np.random.default_rng(0))


def test_error_rates_are_just_under_alpha_and_beta():
    assert 0.014 < np.mean(simulate(sprt.design_snr(SETTINGS))[0] == sprt.OUTAGE) < 0.02
    assert 0.035 < np.mean(simulate(0.0)[0] == sprt.HEALTHY) < 0.05


def test_the_delay_for_a_dead_cell_is_eq_36_plus_the_overshoot():
    _, rounds, final = simulate(0.0)
    assert 1 < rounds.mean() / analysis.rounds_if_dead(SETTINGS, DENSITY, RANGE_M) < 1.1
    assert rounds.mean() == pytest.approx(final.mean() / analysis.drift(SETTINGS, DENSITY, RANGE_M), rel=0.02)


def test_the_delay_for_a_healthy_cell_is_eq_35_plus_the_overshoot():
    channel = analysis.Channel(10.0, 0.0, 4.0, 4.0)
    at_design_db = 10 * math.log10(IN_RANGE * 0.01 / analysis.mean_excess(DENSITY, RANGE_M, channel))
    formula = analysis.rounds_if_healthy(SETTINGS, DENSITY, RANGE_M, channel._replace(nearest_snr_db=at_design_db))
    assert 1 < simulate(0.01)[1].mean() / formula < 1.12


def test_eqs_28_and_31_give_the_moments_of_a_poisson_field_of_phones():
    rng = np.random.default_rng(1)
    channel = analysis.Channel(10.0, 3.0, 3.5, 4.0)
    rounds = 200_000
    of_round = np.repeat(np.arange(rounds), rng.poisson(IN_RANGE, rounds))
    distance_m = RANGE_M * np.sqrt(rng.random(len(of_round)))
    gain = (10 / distance_m) ** 3.5 * (distance_m > 10)
    received = gain * 10 ** (rng.normal(3, 4, len(gain)) / 10)
    assert received.sum() / rounds == pytest.approx(analysis.mean_excess(DENSITY, RANGE_M, channel), rel=0.03)
    assert np.bincount(of_round, gain).var() == pytest.approx(analysis.cumulant(2, DENSITY, RANGE_M, channel), rel=0.05)


def test_beyond_the_widest_range_the_test_calls_a_healthy_cell_dead():
    channel = analysis.Channel(10.0, 0.0, 4.0, 0.0)
    widest_m = analysis.widest_range_m(SETTINGS, channel)
    for range_m, verdict in ((0.7 * widest_m, sprt.HEALTHY), (1.5 * widest_m, sprt.OUTAGE)):
        users = DENSITY * math.pi * range_m**2
        snr = analysis.mean_excess(DENSITY, range_m, channel) / users
        assert np.mean(gaussian_tests(SETTINGS, users, snr, 500, np.random.default_rng(2))[0] == verdict) > 0.75
    assert analysis.rounds_if_healthy(SETTINGS, DENSITY, 1.01 * widest_m, channel) == math.inf


@pytest.mark.parametrize(("entries", "delta"), [(4, 0.2), (24, 0.05), (1024, 0.01)])
def test_the_shadowing_margin_is_passed_at_most_delta_of_the_time(entries, delta):
    means = np.abs(np.random.default_rng(3).normal(0, 8, (5000, entries))).mean(axis=1)
    margin = analysis.shadowing_margin(entries, 8.0, delta)
    assert np.quantile(means, 1 - delta) < margin < 1.5 * np.quantile(means, 1 - delta)


def test_theorem_2_bounds_the_error_of_the_factors():
    rng = np.random.default_rng(4)
    for _ in range(20):
        clean = 30 + rng.exponential(3, (20, 2)) @ rng.exponential(3, (2, 8))
        levels = np.abs(clean + rng.normal(0, 8, clean.shape)).astype(np.float32)
        users = np.zeros((20, 3))
        faps = np.zeros((8, 3))
        gnmf.refit(levels, np.ones(levels.shape, bool), users, faps, 0.01, 50)
        error = np.abs(clean - users @ faps.T).mean()
        # The published bound is loose by orders of magnitude; eq. 45, on the way to it, is not.
        by_eq_45 = np.abs(levels - users @ faps.T).mean() + analysis.shadowing_margin(levels.size, 8.0, 0.01)
        assert error < by_eq_45 < analysis.prediction_error_bound(levels, users, faps, 8.0, 0.01)


def test_the_trigger_compares_the_densities_of_eq_2():
    for observed_db, predicted_db in np.random.default_rng(5).uniform(0, 6, (300, 2)):
        observed = 10 ** (observed_db / 10)
        predicted = 10 ** (predicted_db / 10)
        dead, alive = (norm.logpdf(observed, mean, mean / math.sqrt(10)) for mean in (1, predicted))
        assert outage_is_likelier(observed_db, predicted_db, 10) == (dead > alive)


def plan(arguments):
    return CliRunner().invoke(command, arguments.split(), catch_exceptions=False).output


def test_a_planned_range_gives_the_delay_asked_for():
    output = plan("--users-per-km2 200 --delay-s 100 --report-period-s 2 --cod-samples 500")
    range_m = int(output.split("--cod-range-m ")[1].split(")")[0])
    a_second = 200e-6 / 2 * math.pi * range_m**2
    rounds = gaussian_tests(CodSettings(cod_samples=500), a_second, 0.0, 4000, np.random.default_rng(6))[1]
    assert rounds.mean() == pytest.approx(100, rel=0.08)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--users-per-km2 1 --delay-s 1 --level-at-10m-dbm -110", "beyond .* m the drift for a healthy cell is not"),
        ("--level-at-10m-dbm -156", "at no range"),
        ("--delay-s 0.5", "within a round"),
        ("--users-per-km2 0", "users_per_km2|users-per-km2"),
    ],
)
def test_plan_refuses(arguments, cause):
    with pytest.raises(InputError, match=cause):
        plan(arguments)
