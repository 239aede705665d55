"""The paper's analysis, with its misprints mended: Theorem 2's bound, and the expected delays (eqs. 21 to 36).

Powers are in units of the noise N₀, as in `sprt`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from femtowatch.processors.cod import sprt
from femtowatch.processors.cod.gnmf import Matrix
from femtowatch.processors.cod.settings import CodSettings


class Channel(NamedTuple):
    """Eq. 1, written from the nearest that a phone comes to a FAP: the paper's ε."""

    nearest_m: float
    nearest_snr_db: float  # there, before shadowing
    exponent: float  # above 2
    shadowing_db: float


def shadowing_margin(entries: int, shadowing_db: float, delta: float) -> float:
    """Theorem 2's ε: with probability 1 − `delta` or more, the mean |shadowing| of `entries` readings is below it."""

    def log_chance_over_delta(ratio: float) -> float:  # eq. 47, at ε = ratio × σ
        return entries * (math.log(2) + special.log_ndtr(ratio) - ratio**2 / 2) - math.log(delta)

    return shadowing_db * optimize.brentq(log_chance_over_delta, 0, 2 + math.sqrt(-2 * math.log(delta)))


def prediction_error_bound(levels: Matrix, users: Matrix, faps: Matrix, shadowing_db: float, delta: float) -> float:
    """Eq. 12: a bound, in dB, on the mean error of the factors against the levels without shadowing."""
    rank = faps.shape[1]
    singular = np.linalg.svd(levels, compute_uv=False)
    left_out = levels.size * math.sqrt((singular[rank:] ** 2).sum())
    rescaled = ((users * np.abs(1 - singular[:rank])) @ faps.T).sum()
    return float(left_out + rescaled + shadowing_margin(levels.size, shadowing_db, delta))


def final_statistic(settings: CodSettings, healthy: bool) -> float:
    """Eqs. 22 and 23: the mean of Λ when a test stops, overshoot aside."""
    lower, upper = sprt.thresholds(settings)
    says_outage = settings.cod_alpha if healthy else 1 - settings.cod_beta
    return says_outage * lower + (1 - says_outage) * upper


def cumulant(order: int, users_per_m2: float, range_m: float, channel: Channel) -> float:
    """Eq. 31: a cumulant of the summed path gains of the phones in range, each relative to that at ε."""
    power = order * channel.exponent - 2
    within = max(0.0, 1 - (channel.nearest_m / range_m) ** power)
    return 2 * math.pi * users_per_m2 * channel.nearest_m**2 * within / power


def mean_excess(users_per_m2: float, range_m: float, channel: Channel) -> float:
    """Eq. 28: the mean power that all phones in range receive from a healthy FAP in a round.

    The log-normal of eqs. 29 and 30 is fitted to the first cumulant, so that is its mean.
    """
    shadowing_gain = math.exp((channel.shadowing_db * math.log(10) / 10) ** 2 / 2)
    return 10 ** (channel.nearest_snr_db / 10) * shadowing_gain * cumulant(1, users_per_m2, range_m, channel)


def drift(settings: CodSettings, users_per_m2: float, range_m: float, channel: Channel | None = None) -> float:
    """Eq. 24: the mean step of Λ in a round, for a healthy FAP on `channel`; with none, eq. 34 for a dead one."""
    excess = mean_excess(users_per_m2, range_m, channel) if channel else 0.0
    return float(sprt.log_likelihood_ratio(users_per_m2 * math.pi * range_m**2, excess, settings))


def rounds_if_dead(settings: CodSettings, users_per_m2: float, range_m: float) -> float:
    """Eq. 36, from eqs. 21, 23 and 34."""
    return final_statistic(settings, healthy=False) / drift(settings, users_per_m2, range_m)


def rounds_if_healthy(settings: CodSettings, users_per_m2: float, range_m: float, channel: Channel) -> float:
    """Eq. 35; inf where the drift is not positive, since the test then calls a healthy FAP dead."""
    step = drift(settings, users_per_m2, range_m, channel)
    return final_statistic(settings, healthy=True) / step if step > 0 else math.inf


def range_for_rounds(settings: CodSettings, users_per_m2: float, rounds: float) -> float:
    """Eq. 36 solved for R, in metres."""
    return math.sqrt(rounds_if_dead(settings, users_per_m2, 1.0) / rounds)


def narrowest_range_m(channel: Channel) -> float:
    """Where a healthy FAP's drift per unit of area peaks. A smaller range is slower, and no safer."""
    return float(channel.nearest_m * (channel.exponent / 2) ** (1 / (channel.exponent - 2)))


def widest_range_m(settings: CodSettings, channel: Channel) -> float | None:
    """Where a healthy FAP's drift falls to zero, whatever the density; None if it is positive at no range."""

    def drift_per_user(range_m: float) -> float:
        return drift(settings, 1.0, range_m, channel) / range_m**2

    best_m = narrowest_range_m(channel)
    if drift_per_user(best_m) <= 0:
        return None
    # Eq. 32 counts the phones beyond R too, so the drift has turned negative before the range that it gives.
    beyond_m = 2 * math.sqrt(2 * mean_excess(1.0, math.inf, channel) / (math.pi * sprt.design_snr(settings)))
    return float(optimize.brentq(drift_per_user, best_m, beyond_m))
