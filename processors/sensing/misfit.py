"""How well powers explain readings when each gain is only known to a few dB.

A reading y with noise σ and log-normal gain error s has variance σ² + s²y². The transform `asinh(s·y/σ) / s` makes that
variance one: it is linear at the noise and logarithmic far above it. It depends on the data alone, so a difference
between two misfits is a log-likelihood ratio, in nats.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from femtowatch.processors.sensing.estimator import Floats
from femtowatch.processors.sensing.sweep import make_non_negative, normal_equations, product, solution, tableau_of

_ITERATIONS = 30
_HALVINGS = 6
_SETTLED_NATS = 0.02


@dataclass(frozen=True, slots=True)
class Readings:
    """What the sensors read, or how that changed, with their gains."""

    gains: Floats
    value: Floats
    deviation: Floats
    gain_error: float  # standard deviation of a gain's natural logarithm

    def fit(self, columns: Floats, known: Floats | None = None) -> tuple[float, Floats]:
        """The least misfit over non-negative multiples of `columns` on top of `known`, and those multiples."""
        known = np.zeros(len(self.value)) if known is None else known
        return _fit(np.ascontiguousarray(columns), known, self.value, self.deviation, self.gain_error)

    def unexplained(self) -> Floats:
        """Each sensor's misfit if nothing explains it."""
        return (np.arcsinh(self.gain_error * self.value / self.deviation) / self.gain_error) ** 2 / 2

    def evidence_above(self, transmitter: int, power: float) -> tuple[float, Floats]:
        """The nats by which the transmitter is stronger than `power`, whatever the others do; and the best powers."""
        free, powers = self.fit(self.gains)
        if powers[transmitter] <= power:
            return 0.0, powers
        held, _ = self.fit(np.delete(self.gains, transmitter, axis=1), power * self.gains[:, transmitter])
        return held - free, powers

    def shown_gain_error(self) -> float:
        """The gain error that the best fit leaves, drawn towards the stated one where few sensors are to spare."""
        misfit, powers = self.fit(self.gains)
        spare = max(len(self.value) - np.count_nonzero(powers), 0)
        return self.gain_error * float(np.sqrt((2 + 2 * misfit) / (2 + spare)))


@njit(cache=True)
def _fit(
    columns: np.ndarray, known: np.ndarray, value: np.ndarray, deviation: np.ndarray, gain_error: float
) -> tuple[float, np.ndarray]:
    """The misfit is not convex, so it is descended both from zero and from above."""
    rows, size = columns.shape
    high = np.zeros(size)
    for column in range(size):
        for row in range(rows):
            if columns[row, column] * value[row] > 0 and abs(value[row]) > 2 * deviation[row]:
                high[column] = max(high[column], value[row] / columns[row, column])
    low_misfit, low = _descend(columns, known, value, deviation, gain_error, np.zeros(size))
    high_misfit, high = _descend(columns, known, value, deviation, gain_error, high)
    return (low_misfit, low) if low_misfit <= high_misfit else (high_misfit, high)


@njit(cache=True)
def _descend(
    columns: np.ndarray,
    known: np.ndarray,
    value: np.ndarray,
    deviation: np.ndarray,
    gain_error: float,
    powers: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Gauss-Newton, each step a non-negative least squares."""
    misfit, target, weight = _linearise(product(columns, powers), known, value, deviation, gain_error)
    for _ in range(_ITERATIONS):
        gram, moment = normal_equations(columns, target, weight)
        tableau, swept = tableau_of(gram, moment), np.zeros(len(powers), np.bool_)
        make_non_negative(tableau, gram, swept)
        trial, gained = solution(tableau, swept), 0.0
        for _ in range(_HALVINGS):
            trial_misfit, target, weight = _linearise(product(columns, trial), known, value, deviation, gain_error)
            if trial_misfit < misfit:
                gained, misfit, powers = misfit - trial_misfit, trial_misfit, trial
                break
            for column in range(len(trial)):
                trial[column] = (trial[column] + powers[column]) / 2
        if gained < _SETTLED_NATS:
            break
    return misfit, powers


@njit(cache=True)
def _linearise(
    fitted: np.ndarray, known: np.ndarray, value: np.ndarray, deviation: np.ndarray, gain_error: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The misfit, and the targets and weights of the least squares that matches it here."""
    misfit, target, weight = 0.0, np.empty(len(value)), np.empty(len(value))
    for row in range(len(value)):
        scale, expected = gain_error / deviation[row], fitted[row] + known[row]
        residual = (np.arcsinh(scale * value[row]) - np.arcsinh(scale * expected)) / gain_error
        variance = deviation[row] ** 2 + (gain_error * expected) ** 2
        misfit += residual**2 / 2
        target[row], weight[row] = fitted[row] + residual * np.sqrt(variance), 1 / variance
    return misfit, target, weight
