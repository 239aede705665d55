"""LADMM and GADMM: distributed recursive least squares with a sparsity penalty, as published.

Over the steps l of the current block, up to n, they minimise the paper's eq. 5:

    Σᵢ Σₗ βⁿ⁻ˡ (xᵢ(l) − aᵢ(l)ᵀθ)² / 2σᵢ² + μ‖θ‖₁

xᵢ is sensor i's reading, aᵢ its gains and θ the powers. β is `forgetting` and μ is `sparsity`,
which is in the feed's own unit. σᵢ² is 1 where an observation does not state it. Each sensor solves
its own part, and the alternating direction method of multipliers (ADMM) brings them to agree.
LADMM shrinks every power by the lasso's soft threshold. GADMM uses the garotte, which shrinks
large powers less.

Source: Sardellitti and Barbarossa, "Distributed RLS Estimation for Cooperative Sensing in Small
Cell Networks".
"""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.processors.sensing.arrays import Step
from femtowatch.processors.sensing.estimators.base import Estimator, Fit
from femtowatch.processors.sensing.estimators.consensus import Consensus
from femtowatch.processors.sensing.least_squares import dot, product
from femtowatch.processors.sensing.settings import SensingSettings

MAX_ITERATIONS = 20_000
# A block ends early once ρ has fallen this far, since Φ is then singular to rounding.
_MIN_PENALTY_SHARE = 1e-12


class AdmmEstimator(Estimator):
    ARRAYS: ClassVar = {
        "inverse": (("s", "t", "t"), np.float64),  # Φᵢ⁻¹, eq. 9
        "moment": (("s", "t"), np.float64),  # vᵢ, eq. 10
        "multiplier": (("s", "t"), np.float64),  # λᵢ
        "agreed": (("s", "t"), np.float64),  # each sensor's copy of z
        "block_step": ((1,), np.int64),  # p
    }
    inverse: np.ndarray
    moment: np.ndarray
    multiplier: np.ndarray
    agreed: np.ndarray
    block_step: np.ndarray

    def __init__(self, settings: SensingSettings, consensus: Consensus, tolerance: float = 1e-10) -> None:
        super().__init__()
        self._settings = settings
        self._consensus = consensus
        self._tolerance = tolerance

    def step(self, step: Step) -> Fit:
        settings = self._settings
        share = settings.forgetting ** int(self.block_step[0])
        if self.block_step[0] in (0, settings.block_steps) or share < _MIN_PENALTY_SHARE:
            self.inverse[:] = self.moment[:] = self.block_step[0] = 0
            share = 1.0
        self.block_step += 1
        penalty = settings.penalty * share
        self.moment *= settings.forgetting  # a sensor that skips the step only forgets
        self.inverse /= settings.forgetting
        diagonals = np.einsum("stt->st", self.inverse)
        diagonals[diagonals == 0] = 1 / penalty  # a new block, sensor or transmitter
        absorb(self.inverse, self.moment, *step)
        iterations = iterate(
            self.inverse,
            self.moment,
            self.multiplier,
            self.agreed,
            self._consensus.mixing,
            penalty,
            float(settings.sparsity),
            settings.estimator == "gadmm",
            self._tolerance,
        )
        if not np.isfinite(self.multiplier).all():  # the data overflowed a c that does not suit its unit
            self.multiplier[:] = self.agreed[:] = self.block_step[0] = 0
        return Fit(self.agreed[0].copy(), [], iterations, iterations * self._consensus.messages(len(self.moment)))

    def keep(self, sensors: NDArray[np.bool_], transmitters: NDArray[np.bool_]) -> None:
        super().keep(sensors, transmitters)
        self.block_step[0] = 0


@entry
def absorb(
    inverse: np.ndarray,
    moment: np.ndarray,
    sensor: np.ndarray,
    gains: np.ndarray,
    power: np.ndarray,
    noise_var: np.ndarray,
) -> None:
    """Eqs. 11 to 13, after β has been applied."""
    for row in range(len(sensor)):
        variance = noise_var[row] if noise_var[row] > 0 else 1.0
        update_inverse(inverse[sensor[row]], gains[row], variance)
        sums = moment[sensor[row]]
        sums += gains[row] * power[row] / variance


@kernel
def update_inverse(inverse: np.ndarray, gains: np.ndarray, variance: float) -> None:
    """Eq. 13, the matrix inversion lemma, on an inverse that was already divided by β. O(L²)."""
    spread = product(inverse, gains)
    inverse -= spread[:, None] * spread / (variance + dot(gains, spread))


@kernel
def threshold(value: float, sparsity: float, garotte: bool) -> float:
    """Eq. 8, or the garotte's `(1 − μ²/x²) x`."""
    if abs(value) <= sparsity:
        return 0.0
    return value - sparsity * (sparsity / value if garotte else np.sign(value))


@entry
def iterate(
    inverse: np.ndarray,
    moment: np.ndarray,
    multiplier: np.ndarray,
    agreed: np.ndarray,
    mixing: np.ndarray,
    penalty: float,
    sparsity: float,
    garotte: bool,
    tolerance: float,
) -> int:
    """Eq. 7 until it settles. Table I updates λ with the mean of θ, which does not solve the lasso; eq. 7 does.

    Each sensor adds the change in its own `λ + ρθ` to its view of their mean, and then exchanges. The mean of the views
    is thus always right, however few the exchanges.
    """
    nodes, size = moment.shape
    local, own, view = np.zeros((3, nodes, size))
    pull = np.zeros(size)
    for iteration in range(1, MAX_ITERATIONS + 1):
        for node in range(nodes):
            for place in range(size):
                pull[place] = moment[node, place] - multiplier[node, place] + penalty * agreed[node, place]
            for place in range(size):
                local[node, place] = dot(inverse[node, place], pull)
                sent = multiplier[node, place] + penalty * local[node, place]
                view[node, place] += sent - own[node, place]
                own[node, place] = sent
        for place in range(size):
            if len(mixing):
                view[:, place] = product(mixing, view[:, place])
            else:
                view[:, place] = view[:, place].mean()
        unsettled = 0.0
        scale = 0.0
        for node in range(nodes):
            for place in range(size):
                value = threshold(nodes * view[node, place], sparsity, garotte) / (penalty * nodes)
                gap = local[node, place] - value
                multiplier[node, place] += penalty * gap
                unsettled = max(unsettled, abs(gap), abs(value - agreed[node, place]))
                scale = max(scale, abs(view[node, place]) / penalty)
                agreed[node, place] = value
        if not unsettled > tolerance * scale:
            return iteration
    return MAX_ITERATIONS
