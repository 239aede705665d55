"""Estimates with 95% confidence intervals, from independent runs.

The mean of n runs with standard deviation s has Student's interval, ± t(0.975, n − 1) s / √n. A
ratio is linearised first (the delta method), and a share is checked against Clopper and Pearson's
exact interval.

>>> [round(bound, 2) for bound in mean([1, 2, 3])]
[2.0, -0.48, 4.48]
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

CONFIDENCE = 0.95


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean(samples: ArrayLike) -> Interval:
    """Student's interval, from two samples or more."""
    samples = np.asarray(samples, float)
    centre = float(samples.mean())
    half = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(samples) - 1) * stats.sem(samples))
    return Interval(centre, centre - half, centre + half)


def ratio(tops: ArrayLike, bottoms: ArrayLike) -> Interval:
    """Σ tops / Σ bottoms, a pair from each run; NaN if there is nothing to divide by."""
    tops = np.asarray(tops, float)
    bottoms = np.asarray(bottoms, float)
    if not bottoms.any():
        return Interval(np.nan, np.nan, np.nan)
    value = tops.sum() / bottoms.sum()
    return mean(value + (tops - value * bottoms) / bottoms.mean())


def share(hits: ArrayLike, trials: ArrayLike) -> Interval:
    """As `ratio`, but no narrower than the exact binomial interval, which still has a width when all runs agree."""
    between_runs = ratio(hits, trials)
    exact = stats.binomtest(int(np.sum(hits)), int(np.sum(trials))).proportion_ci(CONFIDENCE)
    low = min(between_runs.low, exact.low)
    high = max(between_runs.high, exact.high)
    return Interval(between_runs.value, max(low, 0.0), min(high, 1.0))


def gap(hits: ArrayLike, other_hits: ArrayLike, trials: ArrayLike) -> Interval:
    """The difference of two shares of the same trials, no narrower than a difference that was never seen allows."""
    value, low, high = ratio(np.subtract(hits, other_hits), trials)
    unseen = share([0, 0], [np.sum(trials), 0]).high
    return Interval(value, min(low, value - unseen), max(high, value + unseen))
