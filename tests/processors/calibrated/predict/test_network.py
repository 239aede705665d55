import numba
import numpy as np
import pytest

from femtowatch.processors.calibrated.predict import network
from femtowatch.processors.kernels.records import scratch


@numba.njit
def predict_and_descend(weights, layers, step):
    log_odds = network.log_odds(weights, layers)
    network.descend(weights, layers, np.float32(step))
    return log_odds


def plain_network(weights, features):
    first = np.maximum(features @ weights["first_weights"], 0)
    second = np.maximum(first @ weights["second_weights"] + weights["second_bias"], 0)
    return second @ weights["last_weights"] + weights["last_bias"]


@pytest.mark.parametrize("seed", range(3))
def test_the_network_and_its_gradient_equal_plain_numpy(seed):
    rng = np.random.default_rng(seed)
    record = scratch(network.Network)[0]
    layers = scratch(network.Activations)[0]
    for name, weights in network.prior().items():
        record[name] = weights
    features = layers["features"] = rng.normal(0, 0.2, network.FEATURES)
    before = {name: np.array(record[name], float) for name in record.dtype.names}
    assert predict_and_descend(record, layers, 1.0) == pytest.approx(plain_network(before, features), abs=1e-4)
    for name, weights in before.items():
        nudge = rng.normal(0, 1e-6, weights.shape)
        gained = plain_network(before | {name: weights + nudge}, features) - plain_network(before, features)
        assert np.sum((record[name] - weights) * nudge) == pytest.approx(gained, rel=1e-2, abs=1e-9)
