import itertools

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from femtowatch.processors.sensing.arrays import Step
from femtowatch.processors.sensing.estimators.consensus import Consensus
from femtowatch.processors.sensing.estimators.factory import estimator_factory
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.simulator.papers.rls.world import track
from femtowatch.topics.errors import InputError

SENSORS = 9
TRANSMITTERS = 4
POWER = np.array([1.5, 0, 0.9, 0])


def connected_graph(rng):
    tree = [(rng.integers(node), node) for node in range(1, SENSORS)]
    extra = [pair for pair in itertools.combinations(range(SENSORS), 2) if rng.random() < 0.15]
    return tuple((f"s{first}", f"s{second}") for first, second in tree + extra)


def random_steps(rng, count):
    """Sensors have unequal noise, and skip a fifth of the steps."""
    noise_var = rng.uniform(0.05, 0.5, SENSORS)
    for _ in range(count):
        sensor = np.flatnonzero(rng.random(SENSORS) < 0.8)
        gains = rng.standard_normal((len(sensor), TRANSMITTERS))
        yield Step(sensor, gains, gains @ POWER + rng.normal(0, noise_var[sensor] ** 0.5), noise_var[sensor])


def build(**settings):
    estimator = estimator_factory(SensingSettings(estimator="ladmm", **settings))()
    estimator.grow(SENSORS, TRANSMITTERS)
    return estimator


def central_lasso(block, forgetting, sparsity):
    weight = np.concatenate([forgetting**age / step.noise_var for age, step in enumerate(block[::-1])][::-1]) ** 0.5
    gains = np.vstack([step.gains for step in block])
    power = np.concatenate([step.power for step in block])
    lasso = Lasso(sparsity / len(power), fit_intercept=False, tol=1e-13, max_iter=100_000)
    return lasso.fit(gains * weight[:, None], power * weight).coef_


@pytest.mark.parametrize("consensus", ["converged", "single"])
@pytest.mark.parametrize("seed", range(5))
def test_ladmm_equals_the_central_lasso_of_its_block(seed, consensus):
    rng = np.random.default_rng(seed)
    estimator = build(sensor_graph=connected_graph(rng) if seed else (), consensus=consensus, forgetting=0.8)
    steps = list(random_steps(rng, 14))
    for number, step in enumerate(steps):
        expected = central_lasso(steps[number - number % 10 : number + 1], 0.8, 10)
        np.testing.assert_allclose(estimator.step(step).power, expected, rtol=0, atol=1e-6)
        np.testing.assert_allclose(estimator.agreed, np.tile(expected, (SENSORS, 1)), rtol=0, atol=1e-6)


def test_the_recursive_inverse_equals_the_direct_one():
    estimator = build()
    direct = np.tile(100 / 0.9 * np.eye(TRANSMITTERS), (SENSORS, 1, 1))
    for step in random_steps(np.random.default_rng(0), 10):
        estimator.step(step)
        direct *= 0.9
        direct[step.sensor] += step.gains[:, :, None] * step.gains[:, None, :] / step.noise_var[:, None, None]
        np.testing.assert_allclose(estimator.inverse, np.linalg.inv(direct), rtol=1e-9, atol=1e-14)


def test_the_garotte_takes_most_of_the_bias_away():
    ladmm, gadmm = (track(SensingSettings(name), steps=40, switch_every=None) for name in ("ladmm", "gadmm"))
    assert gadmm.squared_error.mean() < ladmm.squared_error.mean() / 10


def test_messages_are_counted():
    ring = tuple((f"s{node}", f"s{(node + 1) % SENSORS}") for node in range(SENSORS))
    step = next(random_steps(np.random.default_rng(0), 1))
    complete, single, converged = (
        build(**settings).step(step)
        for settings in ({}, {"sensor_graph": ring, "consensus": "single"}, {"sensor_graph": ring})
    )
    assert complete.messages == complete.iterations * SENSORS * (SENSORS - 1)
    assert single.messages == single.iterations * 2 * SENSORS
    assert converged.messages > 50 * converged.iterations * 2 * SENSORS


def test_a_disconnected_graph_is_a_clear_error():
    with pytest.raises(InputError, match="disconnected: no path joins 'a' and 'c'"):
        Consensus([("a", "b"), ("c", "d")], converged=True)
