"""Wald's sequential test over the cooperation range (eqs. 13 to 20).

Readings are written as their excess over the noise, `r / N₀ − 1`. Then μ₀ = 0 and σ₀² = 1 / M, and μ₁ is the design
signal-to-noise ratio: a fixed value, as Proposition 1 needs, not the power really received.
"""

import math

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.cod.settings import CodSettings

OUTAGE = -1
UNDECIDED = 0
HEALTHY = 1


def design_snr(settings: CodSettings) -> float:
    return 10 ** (settings.cod_design_snr_db / 10)


def thresholds(settings: CodSettings) -> tuple[float, float]:
    """η₀ and η₁ of eq. 20: outage at or below the first, healthy at or above the second."""
    alpha = settings.cod_alpha
    beta = settings.cod_beta
    return math.log(alpha / (1 - beta)), math.log((1 - alpha) / beta)


def log_likelihood_ratio(
    reports: NDArray[np.number] | float, excess: NDArray[np.floating] | float, settings: CodSettings
) -> NDArray[np.float64]:
    """Eq. 15: the evidence for health in `reports` readings whose excesses sum to `excess`."""
    snr = design_snr(settings)
    return np.asarray(settings.cod_samples * snr * (excess - reports * snr / 2), np.float64)


def verdicts(statistic: NDArray[np.float64], settings: CodSettings) -> NDArray[np.int8]:
    """Eq. 19, on the sums of eq. 17: OUTAGE, UNDECIDED or HEALTHY."""
    lower, upper = thresholds(settings)
    return np.select([statistic >= upper, statistic <= lower], [HEALTHY, OUTAGE], UNDECIDED).astype(np.int8)
