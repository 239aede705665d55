"""The default estimator: recursive least squares (RLS) that forgets only a transmitter that moved.

The past is held as an information matrix Λ and an unconstrained mean m of the powers. A step with
gains A, readings x and weights W (one over each reading's variance, from `noise`) updates them:

    δ = (Λ + AᵀWA)⁻¹ AᵀW (x − Am)        m ← m + δ        Λ ← forgetting × (Λ + AᵀWA)

Before that, transmitter k is tested for a jump by the generalised likelihood ratio (Willsky and
Jones, 1976), whose z-score is `(Λδ)ₖ / sd (Λδ)ₖ`, and for a drift by CUSUMs of the same score
(Page, 1954). One that moved is marginalised out, `Λ ← Λ − ΛₖΛₖᵀ / Λₖₖ`, which keeps what the past
says of the others. The estimate is least squares on those that are significantly on (`support`).
Every threshold is in standard deviations of learned noise, so any linear unit will do.

>>> estimator, rng = AdaptiveEstimator(), np.random.default_rng(0)
>>> estimator.grow(sensors=8, transmitters=3)
>>> for _ in range(30):
...     gains = rng.random((8, 3))
...     fit = estimator.step(Step(np.arange(8), gains, gains @ [2, 0, 1] + rng.normal(0, 0.01, 8), np.zeros(8)))
>>> fit.power.round(1)
array([2., 0., 1.])
"""

import math
from typing import Annotated, ClassVar

import numpy as np

from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.processors.kernels.records import F64, Fields
from femtowatch.processors.sensing.arrays import Step, as_records
from femtowatch.processors.sensing.estimators.base import Estimator, Fit
from femtowatch.processors.sensing.estimators.noise import (
    BandNoise,
    SensorNoise,
    learn,
    persistent_share,
    student_threshold,
    weights,
)
from femtowatch.processors.sensing.estimators.support import refit
from femtowatch.processors.sensing.least_squares import dot, normal_equations, product, sweep_in, tableau_of
from femtowatch.processors.sensing.parameters import DEFAULTS, AdaptiveParameters, SensingParameters

_NONE = -1


class Drift(Fields):
    age_steps: F64  # since it last moved
    cusum_up: Annotated[np.ndarray, "f8", 2]  # the fast one and the slow one
    cusum_down: Annotated[np.ndarray, "f8", 2]


class AdaptiveEstimator(Estimator):
    ARRAYS: ClassVar = {
        "noise": ((1,), BandNoise.dtype),
        "sensors": (("s",), SensorNoise.dtype),
        "transmitters": (("t",), Drift.dtype),
        "information": (("t", "t"), np.float64),
        "mean": (("t",), np.float64),
        "active": (("t",), np.bool_),
    }
    noise: np.ndarray
    sensors: np.ndarray
    transmitters: np.ndarray
    information: np.ndarray
    mean: np.ndarray
    active: np.ndarray

    def __init__(self, parameters: SensingParameters = DEFAULTS) -> None:
        super().__init__()
        self._tuning = as_records(parameters.adaptive), as_records(parameters.noise)

    def step(self, step: Step) -> Fit:
        state = self.noise, self.sensors, self.transmitters, self.information, self.mean, self.active
        power, group, grouped = _step(*self._tuning, *state, *step)
        if not math.isfinite(self.noise["scale"][0] + power.sum()):  # what it learned is of no use
            self.clear()
            return Fit(np.zeros(len(power)), [])
        if not grouped:
            return Fit(power, [])
        return Fit(power, [np.flatnonzero(group == first).tolist() for first in np.flatnonzero(np.bincount(group) > 1)])

    def keep(self, sensors: np.ndarray, transmitters: np.ndarray) -> None:
        _marginalise_all(self.transmitters, self.information, np.flatnonzero(~transmitters))
        super().keep(sensors, transmitters)


@entry
def _step(
    tuning: np.ndarray,
    noise_tuning: np.ndarray,
    noise: np.ndarray,
    sensors: np.ndarray,
    transmitters: np.ndarray,
    information: np.ndarray,
    mean: np.ndarray,
    active: np.ndarray,
    sensor: np.ndarray,
    gains: np.ndarray,
    power: np.ndarray,
    noise_var: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Update the state, and give the powers, each transmitter's group, and whether any share one."""
    params = tuning[0]
    noise_params = noise_tuning[0]
    band = noise[0]
    innovation = product(gains, mean)
    weight = weights(noise_params, band, sensors, sensor, power, innovation, noise_var)
    for row in range(len(power)):
        innovation[row] = power[row] - innovation[row]
    persistent = persistent_share(noise_params, band)
    limit = student_threshold(band, params.switch_z2) * (1 - params.persistent_switch_cut * persistent)
    gram, shift, residual, freedom, switches = _find_switches(
        params, transmitters, information, gains, innovation, weight, limit
    )
    level = 0.0
    for row in range(len(power)):
        level += weight[row] * power[row] ** 2 / len(power)
    forgetting = params.forgetting - persistent / params.persistent_memory_steps
    kept = forgetting / learn(noise_params, band, sensors, sensor, residual, freedom, switches, level)
    if 0 < level * kept < min(params.restart_probability ** (2 / len(power)), params.restart_variance_ratio):
        band.scale = np.nan  # the readings lie far under their supposed noise, so that was learned from an outlier
    for first in range(len(mean)):
        mean[first] += shift[first]
        transmitters[first].age_steps = forgetting * transmitters[first].age_steps + (gram[first, first] > 0)
        for second in range(len(mean)):
            information[first, second] = kept * (information[first, second] + gram[first, second])
    needed = _on_thresholds(params, band, persistent_share(noise_params, band), transmitters, level)
    estimate, group = refit(params, information, mean, active, needed)
    grouped = False
    for transmitter in range(len(group)):
        grouped |= group[transmitter] != transmitter
    return estimate, group, grouped


@kernel
def _on_thresholds(
    params: AdaptiveParameters, band: BandNoise, persistent: float, transmitters: np.ndarray, level: float
) -> np.ndarray:
    """The squared z-score that counts as on. Errors that persist, as wrong gains do, are not averaged away by age."""
    needed = np.zeros(len(transmitters))
    for transmitter in range(len(needed)):
        needed[transmitter] = params.on_z2 + persistent * (
            params.persistent_on_z2 * transmitters[transmitter].age_steps - params.on_z2
        )
        if band.freedom == 0:  # the noise is still unknown
            needed[transmitter] = 1e-12 * level + 1e-300
    return needed


@kernel
def _find_switches(
    params: AdaptiveParameters,
    transmitters: np.ndarray,
    information: np.ndarray,
    gains: np.ndarray,
    innovation: np.ndarray,
    weight: np.ndarray,
    limit: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Marginalise the transmitters that moved, and give an outlier no weight, until the step fits the past."""
    gram, moment = normal_equations(gains, innovation, weight)
    switches = 0
    outlier = _NONE
    drift_tested = False
    while True:
        covariance = _covariance(information, gram)
        shift = product(covariance, moment)
        score = _jump_scores(information, gram, covariance, shift)
        jump = _largest(score)
        if switches and jump > limit:
            switches += _marginalise_likeliest(params, transmitters, information, score, jump)
            continue
        residual, freedom = _residuals(gains, innovation, weight, covariance, shift)
        if jump > limit and outlier == _NONE:
            outlier = _outlier_row(params, residual, freedom, dot(shift, product(information, shift)), jump, limit)
            if outlier != _NONE:
                weight[outlier] = 0
                gram, moment = normal_equations(gains, innovation, weight)
                continue
        if jump > limit:
            switches += _marginalise_likeliest(params, transmitters, information, score, jump)
        elif drift_tested or limit == np.inf or not _marginalise_drifters(params, transmitters, information, score):
            if outlier != _NONE:
                # So that a sensor that is always far off loses its weight.
                residual[outlier] = np.inf
                freedom[outlier] = 1.0
            return gram, shift, residual, freedom, switches
        else:
            drift_tested = True


@kernel
def _covariance(information: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """The inverse of their sum, with zeros for the transmitters that it does not determine."""
    size = len(gram)
    total = np.zeros((size, size))
    wanted = np.zeros(size, np.bool_)
    for first in range(size):
        wanted[first] = True
        for second in range(size):
            total[first, second] = information[first, second] + gram[first, second]
    tableau = tableau_of(total, np.zeros(size))
    swept = sweep_in(tableau, total, wanted)
    for first in range(size):
        for second in range(size):
            total[first, second] = -tableau[first, second] if swept[first] and swept[second] else 0.0
    return total


@kernel
def _jump_scores(information: np.ndarray, gram: np.ndarray, covariance: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """For each transmitter, the z-score of a jump in its power alone."""
    score = product(information, shift)
    for transmitter in range(len(score)):
        variance = dot(information[transmitter], product(covariance, gram[transmitter]))
        testable = variance > 1e-7 * min(gram[transmitter, transmitter], information[transmitter, transmitter]) > 0
        score[transmitter] = score[transmitter] / np.sqrt(variance) if testable else 0.0
    return score


@kernel
def _residuals(
    gains: np.ndarray, innovation: np.ndarray, weight: np.ndarray, covariance: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual in standard deviations, and one minus its leverage."""
    residual = np.zeros(len(gains))
    freedom = np.zeros(len(gains))
    for row in range(len(gains)):
        left = 1.0
        for transmitter in range(len(shift)):
            if gains[row, transmitter]:
                left -= weight[row] * gains[row, transmitter] * dot(covariance[transmitter], gains[row])
        if left > 1e-4 and weight[row] > 0:
            freedom[row] = min(left, 1.0)
            residual[row] = (innovation[row] - dot(gains[row], shift)) * np.sqrt(weight[row] / freedom[row])
    return residual, freedom


@kernel
def _largest(score: np.ndarray) -> float:
    largest = 0.0
    for value in score:
        largest = max(largest, value**2)
    return largest


@kernel
def _outlier_row(
    params: AdaptiveParameters, residual: np.ndarray, freedom: np.ndarray, chi2: float, jump: float, limit: float
) -> int:
    """The row whose removal mends the step far better than any switch does. `chi2` is that of the past."""
    worst = _largest(residual)
    for row in range(len(residual)):
        chi2 += freedom[row] * residual[row] ** 2
    if worst > jump + limit and chi2 - worst < params.outlier_share * (chi2 - jump):
        for row in range(len(residual)):
            if residual[row] ** 2 == worst:
                return row
    return _NONE


@kernel
def _marginalise_likeliest(
    params: AdaptiveParameters, transmitters: np.ndarray, information: np.ndarray, score: np.ndarray, jump: float
) -> int:
    """If several could have made the jump, all are marginalised: to pick one would be to grow sure of a guess."""
    for transmitter in range(len(score)):
        if score[transmitter] ** 2 >= min(jump - params.tie_z2, jump * (1 - 1e-6)):
            _marginalise(transmitters, information, transmitter)
    return 1


@kernel
def _marginalise_drifters(
    params: AdaptiveParameters, transmitters: np.ndarray, information: np.ndarray, score: np.ndarray
) -> bool:
    """Advance each CUSUM, `S ← max(S ± z − slack, 0)`, and say whether one has reached its limit."""
    slack = params.fast_cusum_slack, params.slow_cusum_slack
    limit = params.fast_cusum_limit, params.slow_cusum_limit
    progress = np.zeros(len(score))
    for transmitter in range(len(score)):
        state = transmitters[transmitter]
        for test in range(2 if score[transmitter] != 0 else 0):
            state.cusum_up[test] = max(state.cusum_up[test] + score[transmitter] - slack[test], 0.0)
            state.cusum_down[test] = max(state.cusum_down[test] - score[transmitter] - slack[test], 0.0)
            reached = max(state.cusum_up[test], state.cusum_down[test]) / limit[test]
            progress[transmitter] = max(progress[transmitter], reached)
    if _largest(progress) < 1:
        return False
    for transmitter in range(len(score)):
        if progress[transmitter] > params.cusum_tie_share:
            _marginalise(transmitters, information, transmitter)
    return True


@entry
def _marginalise_all(transmitters: np.ndarray, information: np.ndarray, moved: np.ndarray) -> None:
    for transmitter in moved:
        _marginalise(transmitters, information, transmitter)


@kernel
def _marginalise(transmitters: np.ndarray, information: np.ndarray, moved: int) -> None:
    """Marginalise a transmitter's past power out, which keeps what the past says of the others."""
    state = transmitters[moved]
    line = np.zeros(len(information))
    pivot = information[moved, moved]
    state.age_steps = state.cusum_up[0] = state.cusum_up[1] = state.cusum_down[0] = state.cusum_down[1] = 0.0
    if pivot <= 0:
        return
    for first in range(len(line)):  # where all that would be left is rounding, nothing is
        tied = information[moved, first] ** 2 >= (1 - 1e-10) * information[first, first] * pivot
        line[first] = np.nan if tied else information[moved, first]
    for first in range(len(line)):
        for second in range(len(line)):
            left = information[first, second] - line[first] * line[second] / pivot
            information[first, second] = 0.0 if np.isnan(left) else left
