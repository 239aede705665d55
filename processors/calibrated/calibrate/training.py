"""Teaches the network and the reliability bins, from traffic that labels itself.

Whether a report lists the cell is the label. But a surprising miss may begin an outage, so its label is delayed: it is
learned when the cell is heard again, unless the silence looked like a fault.
"""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.calibrate.probability import ReliabilityBin, count_outcome
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.network import FEATURES, Activations, descend, log_odds
from femtowatch.processors.calibrated.predict.presence import Predictor
from femtowatch.processors.calibrated.status import Status
from femtowatch.processors.kernels.compiler import as_float32, hot_kernel
from femtowatch.processors.kernels.records import I32, Fields, Records

_DELAYED = 24
_FEATURE_SCALE = 32  # delayed features are bytes


class DelayedSamples(Fields):
    """One cell's misses that wait to be learned."""

    count: I32
    bin: Annotated[np.ndarray, "u1", _DELAYED]
    chance: Annotated[np.ndarray, "f4", _DELAYED]
    features: Annotated[np.ndarray, "i1", (_DELAYED, FEATURES)]


class EasyErrors(Fields):
    """Small errors are the most and teach the least, so they are added up, and learned in one step."""

    total: Annotated[np.ndarray, "f4", 2]  # of misses, and of hits


@hot_kernel
def is_trusted(p: Parameters, status: Status, delayed: DelayedSamples) -> bool:
    """Suspects are left out of learning before the answer is looked at, so no fault is learned and nothing biased."""
    unsuspected = status.silence_nats < p.fault_nats and status.degraded_cusum < p.trusted_cusum_nats
    return unsuspected and delayed.count < _DELAYED


@hot_kernel
def may_begin_outage(p: Parameters, status: Status, chance: float, nats: float) -> bool:
    return chance > p.delay_chance and status.silence_nats + nats > p.delay_nats


@hot_kernel
def delay(delayed: DelayedSamples, layers: Activations, reliability_bin: int, chance: float) -> None:
    """Keep the last prediction, a miss, until the cell is heard. The cell must be trusted, which leaves room."""
    delayed.bin[delayed.count] = reliability_bin
    delayed.chance[delayed.count] = chance
    for at in range(FEATURES):
        delayed.features[delayed.count, at] = min(max(np.rint(layers.features[at] * _FEATURE_SCALE), -127), 127)
    delayed.count += 1


@hot_kernel
def learn_error(p: Parameters, predictor: Predictor, easy: EasyErrors, heard: bool, chance: float) -> None:
    """Move the network towards the answer to its last prediction."""
    error = heard - chance
    if abs(error) < p.easy_error:
        easy.total[int(heard)] += abs(error)
        due = easy.total[int(heard)] >= p.easy_error
        easy.total[int(heard)] -= p.easy_error * due
        error = np.copysign(p.easy_error, error) * due
    if error != 0:
        descend(predictor.network, predictor.layers, as_float32(p.learning_rate * error))


@hot_kernel
def learn_delayed(
    p: Parameters, predictor: Predictor, reliability: Records[ReliabilityBin], status: Status, delayed: DelayedSamples
) -> None:
    """At a sighting, learn the cell's delayed misses, or drop them if the silence looks like a fault."""
    _, network, layers = predictor
    for sample in range(delayed.count if status.silence_nats < p.fault_nats else 0):
        chance = np.float64(delayed.chance[sample])
        count_outcome(p, reliability[delayed.bin[sample]], False, chance)
        for at in range(FEATURES):
            layers.features[at] = delayed.features[sample, at] / _FEATURE_SCALE
        descend(network, layers, as_float32(-p.learning_rate / (1 + np.exp(-log_odds(network, layers)))))
    delayed.count = 0
