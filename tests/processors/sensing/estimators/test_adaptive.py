import numpy as np
import pytest

from femtowatch.processors.sensing.arrays import Step
from femtowatch.processors.sensing.estimators.adaptive import AdaptiveEstimator
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.simulator.papers.rls import world
from tests.support.sensing_band import oracle_squared_error, switching


def fixed_gain_steps(rng, gains, truth, noise):
    readings = truth @ gains.T + rng.normal(0, 1, (len(truth), len(gains))) * noise
    return [Step(np.arange(len(gains)), gains, row, np.zeros(len(gains))) for row in readings]


def last_fit(steps):
    estimator = AdaptiveEstimator()
    estimator.grow(*steps[0].gains.shape)
    return [estimator.step(step) for step in steps][-1]


def test_fixed_powers_are_estimated_as_well_as_on_the_true_support():
    ours = best = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        truth = world.powers(rng, 150, 4, None)
        steps = list(world.gaussian_steps(rng, truth, 20))
        ours += world.run(AdaptiveEstimator(), truth, steps).squared_error.sum()
        best += oracle_squared_error(truth[0], steps).sum()
    assert ours < 1.2 * best


@pytest.mark.parametrize(("sensors", "transmitters"), [(20, 4), (30, 12)])
def test_switching_powers_have_under_a_quarter_of_gadmms_error(sensors, transmitters):
    def error(**settings):
        sizes = {"sensors": sensors, "transmitters": transmitters, "steps": 90}
        return world.track(SensingSettings(**settings), seed=1, **sizes).squared_error.mean()

    assert error() < min(error(estimator="gadmm", forgetting=forgetting) for forgetting in (0.6, 0.9)) / 4


def test_a_long_run_stays_accurate():
    rng = np.random.default_rng(0)
    truth = world.powers(rng, 15_000, 4, 40)
    errors = world.run(AdaptiveEstimator(), truth, list(world.gaussian_steps(rng, truth, 20))).squared_error
    assert errors[-5000:].mean() < 1.3 * errors[:5000].mean() < 1e-3


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_gains_that_are_positive_constant_and_nearly_collinear(noise):
    rng = np.random.default_rng(1)
    gains = rng.uniform(0.5, 1, (16, 1)) * rng.uniform(0.85, 1.15, (16, 5))
    truth = switching(rng, 600, 5, 100)
    track = world.run(AdaptiveEstimator(), truth, fixed_gain_steps(rng, gains, truth, noise))
    assert ((track.estimate > 1e-6) == (truth > 0)).mean() > 0.99
    assert track.squared_error.mean() < 0.01


def test_gains_that_are_wrong_by_two_db_still_tell_on_from_off():
    rng = np.random.default_rng(1)
    gains = 10 ** rng.uniform(-2, 0, (20, 4))
    truth = switching(rng, 1000, 4, 100)
    steps = fixed_gain_steps(rng, gains * 10 ** rng.normal(0, 0.2, gains.shape), truth, 0.001)
    track = world.run(AdaptiveEstimator(), truth, [step._replace(gains=gains) for step in steps])
    assert ((track.estimate > 0) == (truth > 0)).mean() > 0.95


def test_it_says_which_transmitters_cannot_be_told_apart():
    rng = np.random.default_rng(2)
    gains = rng.uniform(0.1, 1, (12, 4))
    truth = np.tile([1.0, 0, 1.5, 0], (50, 1))
    assert last_fit(fixed_gain_steps(rng, gains, truth, 0.05)).ambiguous == []
    for likeness in (0, 1e-4):
        gains[:, 3] = gains[:, 2] * rng.normal(1, likeness, 12)
        fit = last_fit(fixed_gain_steps(rng, gains, truth, 0.05))
        assert fit.ambiguous == [[2, 3]]
        np.testing.assert_allclose([fit.power[0], fit.power[1], fit.power[2:].sum()], [1, 0, 1.5], atol=0.03)


def test_it_learns_which_sensors_are_noisy():
    rng = np.random.default_rng(3)
    gains = rng.uniform(0.1, 1, (16, 3))
    truth = switching(rng, 1000, 3, 60)
    steps = fixed_gain_steps(rng, gains, truth, np.repeat([0.02, 1.0], 8))
    assert world.run(AdaptiveEstimator(), truth, steps).squared_error[500:].mean() < 1e-3


def test_one_wild_reading_moves_nothing():
    rng = np.random.default_rng(4)
    truth = world.powers(rng, 80, 4, None)
    steps = list(world.gaussian_steps(rng, truth, 20))
    steps[50].power[7] = 1e9
    assert world.run(AdaptiveEstimator(), truth, steps).squared_error[45:].max() < 2e-3


def test_a_change_too_small_for_one_step_is_followed():
    truth = np.tile([1.0, 0, 1, 0], (1400, 1))
    truth[1000:, 0] += 0.06  # under one standard deviation of a step
    assert abs(world.follow(SensingSettings(), truth).estimate[1200:, 0].mean() - 1.06) < 0.02
