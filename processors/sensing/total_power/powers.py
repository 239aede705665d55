"""Transmit powers from total powers, relative to each cell's usual power.

Most cells make far less of every total than its noise does, so least squares alone would give them any power. Scans
already show which cells are on the air. Those have the prior θ ~ N(1, σ²), and the others are 0. With gains A, totals x
and weights W (one over each total's variance), the posterior mean is

    θ = 1 + (AᵀWA + I / σ²)⁻¹ AᵀW (x − A1)

This is repeated with σ² + (θ − 1)² for each cell's variance, which makes the prior heavy-tailed: one cell's large
change is preferred to small ones of many. The totals' errors last for hours, so past steps are not averaged in.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from femtowatch.processors.sensing.arrays import Step
from femtowatch.processors.sensing.band import Band
from femtowatch.processors.sensing.estimators.base import Estimator, Fit
from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.gains import LevelsOf
from femtowatch.processors.sensing.settings import SensingSettings


class _NoMemory(Estimator):
    ARRAYS: ClassVar = {}


class TotalsBand(Band):
    def __init__(
        self, name: str, settings: SensingSettings, parameters: SensingParameters, is_on: Callable[[str], bool]
    ) -> None:
        super().__init__(name, settings, parameters, _NoMemory(), fusion=False)
        self._is_on = is_on

    def _fit(self, step: Step, unit: float, levels_of: LevelsOf | None) -> Fit:
        on = np.fromiter(map(self._is_on, self.transmitters.numbers), np.bool_)
        gains = step.gains * on / unit
        weight = np.divide(1, step.noise_var, out=np.zeros(len(gains)), where=step.noise_var > 0)
        weighted = gains.T * weight
        information = weighted @ gains
        moment = weighted @ (step.power - gains.sum(axis=1))
        params = self._parameters.total_power
        change = np.zeros(len(on))
        for _ in range(params.power_iterations):
            change = np.linalg.solve(information + np.diag(1 / (params.power_spread**2 + change**2)), moment)
        return Fit((on + change).clip(min=0) / unit, [])
