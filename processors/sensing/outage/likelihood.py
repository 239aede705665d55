"""The likelihood of readings when each gain is only known to a few dB.

A reading x with the expected value e is `x = e exp(ε) + noise`. The noise is normal with deviation
σ, and ε is normal with deviation `gain_error` (0.23 for 1 dB). Its negative log-likelihood is

    nll = min over ε of ((x − e exp(ε))² / σ² + ε² / gain_error²) / 2

plus Laplace's correction for integrating ε out. The difference of two is a log-likelihood ratio,
in nats. Here two sensors are sure that the first transmitter is on, but not that the second is:

>>> gains = np.array([[1.0, 0.01], [0.01, 1.0]])
>>> readings = Readings(gains, np.array([2.0, 0.02]), np.full(2, 0.01), gain_error=0.7)
>>> [bool(readings.evidence_above(transmitter, 0.0)[0] > 12) for transmitter in (0, 1)]
[True, False]
"""

import math
from typing import NamedTuple

import numpy as np

from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.processors.sensing.arrays import Floats, exp, log
from femtowatch.processors.sensing.least_squares import (
    make_non_negative,
    normal_equations,
    product,
    solution,
    tableau_of,
)
from femtowatch.processors.sensing.parameters import GainErrorParameters

# When the descent stops.
_ITERATIONS = 30
_HALVINGS = 6
_SETTLED_NATS = 0.02

# The gain errors that are tried, over the stated one.
_LOG_FACTORS = np.arange(-4, 1.1, 0.1)
_ERROR_FACTORS = np.array(list(map(math.exp, _LOG_FACTORS)))


class Readings(NamedTuple):
    """What the sensors read, or how that changed, with their gains."""

    gains: Floats
    value: Floats
    deviation: Floats
    gain_error: float | Floats  # standard deviation of the natural logarithm; one for all sensors, or for each

    def fit(self, columns: Floats, known: Floats | None = None) -> tuple[float, Floats]:
        """The least nll over non-negative multiples of `columns` on top of `known`, and those multiples."""
        known = np.zeros(len(self.value)) if known is None else known
        error = np.full(len(self.value), self.gain_error)
        return _fit(np.ascontiguousarray(columns), known, self.value, self.deviation, error)

    def evidence_above(self, transmitter: int, power: float) -> tuple[float, Floats]:
        """The nats by which the transmitter is stronger than `power`, whatever the others do; and the best powers."""
        free, powers = self.fit(self.gains)
        if powers[transmitter] <= power:
            return 0.0, powers
        held, _ = self.fit(np.delete(self.gains, transmitter, axis=1), power * self.gains[:, transmitter])
        return held - free, powers

    def estimate_gain_error(self, params: GainErrorParameters) -> tuple[float, "Readings"]:
        """A cautious estimate of one gain's error, and these readings with the error that it gives each sum of links.

        It is about the stated one where no sensor is to spare, and follows what the best fit leaves where many are.
        """
        powers = self.fit(self.gains)[1]
        parts = self.gains * powers
        expected = parts.sum(axis=1)
        spread = np.sqrt((parts**2).sum(axis=1))
        spare_share = max(1 - np.count_nonzero(powers) / max(len(expected), 1), 0)
        errors = self.gain_error * _ERROR_FACTORS
        variance = self.deviation**2 + (errors[:, None] * spread) ** 2
        nll = ((self.value - expected) ** 2 / variance + spare_share * log(variance)).sum(axis=1) / 2
        prior = exp(-((_LOG_FACTORS / params.prior_spread) ** 2) / 2)
        prior[_LOG_FACTORS < 0] += params.prior_floor
        posterior = np.cumsum(prior * exp(nll.min() - nll))
        error = errors[np.searchsorted(posterior, params.quantile * posterior[-1])]
        averaging = np.divide(spread, expected, out=np.ones(len(expected)), where=expected > 0)
        return max(error, params.finest), self._replace(gain_error=error * averaging)


@entry
def _fit(
    columns: np.ndarray, known: np.ndarray, value: np.ndarray, deviation: np.ndarray, gain_error: np.ndarray
) -> tuple[float, np.ndarray]:
    """The nll is not convex, so it is descended both from zero and from above."""
    high = np.zeros(columns.shape[1])
    low_nll, low = _descend(columns, known, value, deviation, gain_error, high.copy())
    for (row, column), gain in np.ndenumerate(columns):
        if gain * value[row] > 0 and abs(value[row]) > 2 * deviation[row]:
            high[column] = max(high[column], value[row] / gain)
    high_nll, high = _descend(columns, known, value, deviation, gain_error, high)
    return (low_nll, low) if low_nll <= high_nll else (high_nll, high)


@kernel
def _descend(
    columns: np.ndarray,
    known: np.ndarray,
    value: np.ndarray,
    deviation: np.ndarray,
    gain_error: np.ndarray,
    powers: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Gauss-Newton, each step a non-negative least squares."""
    nll, width, target, weight = _linearise(product(columns, powers), known, value, deviation, gain_error)
    for _ in range(_ITERATIONS):
        gram, moment = normal_equations(columns, target, weight)
        tableau = tableau_of(gram, moment)
        swept = np.zeros(len(powers), np.bool_)
        make_non_negative(tableau, gram, swept)
        trial = solution(tableau, swept)
        gained = 0.0
        for _ in range(_HALVINGS):
            tried, tried_width, target, weight = _linearise(
                product(columns, trial), known, value, deviation, gain_error
            )
            if tried < nll:
                gained = nll - tried
                nll = tried
                width = tried_width
                powers = trial
                break
            trial = (trial + powers) / 2
        if gained < _SETTLED_NATS:
            break
    return nll + width, powers


@kernel
def _linearise(
    fitted: np.ndarray, known: np.ndarray, value: np.ndarray, deviation: np.ndarray, gain_error: np.ndarray
) -> tuple[float, float, np.ndarray, np.ndarray]:
    """The nll, Laplace's correction to it, and the targets and weights of the least squares that matches it here."""
    nll = 0.0
    width = 0.0
    target = np.zeros(len(value))
    weight = target.copy()
    for row in range(len(value)):
        read = value[row] / deviation[row]
        expected = (fitted[row] + known[row]) / deviation[row]
        error = _likeliest_error(read, expected, gain_error[row])
        factor = np.exp(error)
        noise = read - expected * factor
        spread = 1 + (gain_error[row] * expected * factor) ** 2
        nll += (noise**2 + (error / gain_error[row]) ** 2) / 2
        width += np.log(spread / (1 + (gain_error[row] * read) ** 2)) / 2
        target[row] = fitted[row] + deviation[row] * (noise / factor + expected * error)
        weight[row] = (factor / deviation[row]) ** 2 / spread
    return nll, width, target, weight


@kernel
def _likeliest_error(read: float, expected: float, gain_error: float) -> float:
    """ε, for a reading and its expected value in standard deviations of the noise."""
    if expected == 0:
        return 0.0
    read = read if expected > 0 else -read
    expected = abs(expected)
    error = np.log(max(read, 1.0) / expected)
    if (error / gain_error) ** 2 + (1 - min(read, 1.0)) ** 2 > (read - expected) ** 2:
        error = 0.0
    for _ in range(_ITERATIONS):
        level = expected * np.exp(error)
        slope = level * (level - read) + error / gain_error**2
        change = slope / (level * max(level, 2 * level - read) + 1 / gain_error**2)
        error -= min(max(change, -1.0), 1.0)
        if abs(change) < 0.01:
            break
    return error
