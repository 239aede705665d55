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
    cusums: Annotated[np.ndarray, "f8", 4]  # fast and slow for a rise, then the same for a fall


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
        _marginalise(self.transmitters, self.information, ~transmitters)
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
    expected = product(gains, mean)
    weight = weights(noise_params, band, sensors, sensor, power, expected, noise_var)
    persistent = persistent_share(noise_params, band)
    limit = student_threshold(band, params.switch_z2) * (1 - params.persistent_switch_cut * persistent)
    gram, shift, residual, freedom, switches = _find_switches(
        params, transmitters, information, gains, power - expected, weight, limit
    )
    level = (weight * power**2).mean()
    forgetting = params.forgetting - persistent / params.persistent_memory_steps
    kept = forgetting / learn(noise_params, band, sensors, sensor, residual, freedom, switches, level)
    if 0 < level * kept < min(params.restart_probability ** (2 / len(power)), params.restart_variance_ratio):
        band.scale = np.nan  # the readings lie far under their supposed noise, so that was learned from an outlier
    mean += shift
    information += gram
    information *= kept
    age_steps = transmitters["age_steps"]
    age_steps *= forgetting
    age_steps += np.sign(np.diag(gram))  # one step for each transmitter that was listed
    # The squared z-score that counts as on. Errors that persist, as wrong gains do, are not averaged away by age.
    needed = params.on_z2 + persistent_share(noise_params, band) * (params.persistent_on_z2 * age_steps - params.on_z2)
    if band.freedom == 0:  # the noise is still unknown
        needed.fill(1e-12 * level + 1e-300)
    estimate, group = refit(params, information, mean, active, needed)
    return estimate, group, (group != np.arange(len(group))).any()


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
        jump = (score**2).max()
        residual, freedom = _residuals(gains, innovation, weight, covariance, shift)
        if jump > limit and not switches and outlier == _NONE:
            # A row is an outlier if its removal mends the step far better than any switch does.
            squares = residual**2
            chi2 = dot(shift, product(information, shift)) + dot(freedom, squares)
            if squares.max() > jump + limit and chi2 - squares.max() < params.outlier_share * (chi2 - jump):
                outlier = squares.argmax()
                weight[outlier] = 0
                gram, moment = normal_equations(gains, innovation, weight)
                continue
        if jump > limit:
            # If several could have made the jump, all go: to pick one would be to grow sure of a guess.
            _marginalise(transmitters, information, score**2 >= min(jump - params.tie_z2, jump * (1 - 1e-6)))
            switches += 1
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
    total = information + gram
    tableau = tableau_of(total, np.zeros(len(total)))
    swept = sweep_in(tableau, total, np.ones(len(total), np.bool_))
    return np.where(swept[:, None] & swept, -tableau[:-1, :-1], 0.0)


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
def _marginalise_drifters(
    params: AdaptiveParameters, transmitters: np.ndarray, information: np.ndarray, score: np.ndarray
) -> bool:
    """Advance each CUSUM, `S ← max(S ± z − slack, 0)`, and say whether one has reached its limit."""
    slack = params.fast_cusum_slack, params.slow_cusum_slack
    limit = params.fast_cusum_limit, params.slow_cusum_limit
    progress = np.zeros(len(score))
    for transmitter, z in enumerate(score):
        cusums = transmitters[transmitter].cusums
        for test in range(4 if z else 0):
            cusums[test] = max(cusums[test] + (z if test < 2 else -z) - slack[test % 2], 0.0)
            progress[transmitter] = max(progress[transmitter], cusums[test] / limit[test % 2])
    if progress.max() < 1:
        return False
    _marginalise(transmitters, information, progress > params.cusum_tie_share)
    return True


@entry
def _marginalise(transmitters: np.ndarray, information: np.ndarray, has_moved: np.ndarray) -> None:
    """Marginalise those transmitters' past powers out, which keeps what the past says of the others."""
    for moved in np.flatnonzero(has_moved):
        transmitters[moved].age_steps = 0
        transmitters[moved].cusums[:] = 0
        line = information[moved].copy()
        if line[moved] > 0:
            # Where all that would be left is rounding, nothing is.
            is_left = line**2 < (1 - 1e-10) * np.diag(information) * line[moved]
            information -= np.where(is_left[:, None] & is_left, line[:, None] * line / line[moved], information)
