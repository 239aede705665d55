"""A small neural network that gives the log-odds of hearing a cell, and learns one sample at a time.

    log_odds = w₃ · relu(W₂ relu(W₁ features) + b₂) + b₃

It starts from `prior.json`, which `simulator.prior` trains on simulated towns.
"""

from importlib.resources import files
from typing import Annotated, Any

import numpy as np
import orjson

from femtowatch.processors.kernels.compiler import as_float32, hot_kernel
from femtowatch.processors.kernels.records import F32, Fields
from femtowatch.processors.kernels.simd import load, maximum, store, total

FEATURES = 46
FIRST_UNITS = 32
SECOND_UNITS = 16
MOST_LOG_ODDS = 13.0  # one in 440,000, which is past the last bin that is calibrated


class Network(Fields):
    first_weights: Annotated[np.ndarray, "f4", (FEATURES, FIRST_UNITS)]  # one feature is 1, and serves as the bias
    second_weights: Annotated[np.ndarray, "f4", (FIRST_UNITS, SECOND_UNITS)]
    second_bias: Annotated[np.ndarray, "f4", SECOND_UNITS]
    last_weights: Annotated[np.ndarray, "f4", SECOND_UNITS]
    last_bias: F32


class Activations(Fields):
    """Scratch space: the input and the layers of one prediction, which `descend` learns from."""

    features: Annotated[np.ndarray, "f4", FEATURES]
    first: Annotated[np.ndarray, "f4", FIRST_UNITS]
    second: Annotated[np.ndarray, "f4", SECOND_UNITS]
    first_error: Annotated[np.ndarray, "f4", FIRST_UNITS]
    second_error: Annotated[np.ndarray, "f4", SECOND_UNITS]


def prior() -> dict[str, Any]:
    """The starting value of each field of `Network`."""
    return orjson.loads(files(__package__).joinpath("prior.json").read_bytes())


@hot_kernel
def _layer(weights: np.ndarray, inputs: np.ndarray) -> Any:
    # Two sums, since each addition must wait for the one before.
    even = load(weights, 0) * inputs[0]
    odd = load(weights, 1) * inputs[1]
    for at in range(2, len(inputs), 2):
        even = even + load(weights, at) * inputs[at]
        odd = odd + load(weights, at + 1) * inputs[at + 1]
    return even + odd


@hot_kernel
def log_odds(network: Network, layers: Activations) -> float:
    store(layers.first, 0, maximum(_layer(network.first_weights, layers.features), 0))
    store(layers.second, 0, maximum(_layer(network.second_weights, layers.first) + load(network.second_bias, 0), 0))
    output = network.last_bias + total(load(network.last_weights, 0) * load(layers.second, 0))
    return min(max(output, -MOST_LOG_ODDS), MOST_LOG_ODDS)


@hot_kernel
def descend(network: Network, layers: Activations, step: float) -> None:
    """One step of gradient descent on the log loss of the last prediction; `step` is rate × (heard − chance)."""
    for unit in range(SECOND_UNITS):
        layers.second_error[unit] = step * network.last_weights[unit] * as_float32(layers.second[unit] > 0)
    second_error = load(layers.second_error, 0)
    store(network.last_weights, 0, load(network.last_weights, 0) + load(layers.second, 0) * step)
    store(network.second_bias, 0, load(network.second_bias, 0) + second_error)
    network.last_bias += step
    for unit in range(FIRST_UNITS):
        weights = load(network.second_weights, unit)
        layers.first_error[unit] = total(weights * second_error) * as_float32(layers.first[unit] > 0)
        store(network.second_weights, unit, weights + second_error * layers.first[unit])
    first_error = load(layers.first_error, 0)
    for at in range(FEATURES):
        store(network.first_weights, at, load(network.first_weights, at) + first_error * layers.features[at])
