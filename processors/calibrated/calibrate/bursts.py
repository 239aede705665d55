"""Bounds slow evidence by each cell's own past silences.

Misses by phones that have not heard the cell rest on the benchmark alone, and its errors last: a weak neighbour comes
and goes with a few phones, or with the weather. With true chances, the sum x of such nats passes b + y with chance
exp(−y) once it has passed b. So the cell's earlier silences measure how much more slowly that chance falls. If k of
them passed b, by s nats in all, it is (1 + y / s)^−k, and the sum is worth

    b + k × ln(1 + y / s)

which is never more than x. Each cell starts with some silences at the feed's mean. Their number is whichever of a few
has best predicted the feed's silences: many where cells are alike, and few where they differ or the feed is new.
"""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.status import Status
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import F32, F64, I32, Fields

_PRIORS = np.array([4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0])  # the stored likelihoods depend on these


class Bursts(Fields):
    """One cell's silences."""

    slow_nats: F32  # x, of the present one
    lone_misses: F32  # in the present one, by reports of a single cell
    silences: F32  # k
    excess_nats: F32  # s


class FeedBursts(Fields):
    """The silences of all cells."""

    silences: F64 = 1.0
    excess_nats: F64 = 1.0
    prior: I32  # the best of `_PRIORS`
    log_likelihood: Annotated[np.ndarray, "f8", len(_PRIORS)]


@hot_kernel
def lone_cell(p: Parameters, cell: Bursts, listed: int, nats: float) -> float:
    """Rule: one level does not place a phone, so reports of a single cell repeat one error under ever new ids.

    Returns the miss's nats: 1 / n of them, for the nth clear miss by such reports in this silence.
    """
    if listed > 1 or not p.rule_lone_cell:
        return nats
    share = 1 / (1 + np.float64(cell.lone_misses))
    cell.lone_misses += min(nats, 1.0)
    return share * nats


@hot_kernel
def burst_bound(p: Parameters, feed: FeedBursts, cell: Bursts, nats: float) -> float:
    """Rule: a miss that rests on the benchmark is worth only what the cell's past bears out. Returns its nats."""
    before = np.float64(cell.slow_nats)
    cell.slow_nats += nats
    bounded = min(nats, before + nats - p.ordinary_nats)
    if bounded <= 0 or not p.rule_burst_bound:
        return nats
    silences, excess_nats = _with_prior(p, feed, cell, _PRIORS[feed.prior])
    return nats - bounded + silences * np.log1p(bounded / (excess_nats + max(before - p.ordinary_nats, 0.0)))


@hot_kernel
def needed_nats(p: Parameters, feed: FeedBursts, cell: Bursts) -> float:
    """The sum x that is worth the threshold, less a usual window."""
    silences, excess_nats = _with_prior(p, feed, cell, _PRIORS[feed.prior])
    bounded = p.threshold_nats - np.log(p.lease_s) - p.ordinary_nats
    return p.ordinary_nats + excess_nats * np.expm1(bounded / silences)


@hot_kernel
def end_silence(p: Parameters, feed: FeedBursts, cell: Bursts, status: Status) -> None:
    """Learn from a silence that was no fault. One that came close to an alarm teaches its own cell only."""
    excess = np.float64(cell.slow_nats) - p.ordinary_nats
    cell.slow_nats = cell.lone_misses = 0.0
    if excess <= 0 or status.is_degraded or status.silence_nats >= p.notice_nats:
        return
    if status.silence_nats < p.fault_nats:
        keep = 1 - 1 / p.silence_memory**2
        for prior in range(len(_PRIORS)):
            silences, excess_nats = _with_prior(p, feed, cell, _PRIORS[prior])
            log_density = np.log(silences / excess_nats) - (silences + 1) * np.log1p(excess / excess_nats)
            feed.log_likelihood[prior] = keep * feed.log_likelihood[prior] + log_density
        for prior in range(len(_PRIORS)):
            if feed.log_likelihood[prior] > feed.log_likelihood[feed.prior] and _PRIORS[prior] < feed.silences:
                feed.prior = prior
        feed.silences = keep * feed.silences + 1
        feed.excess_nats = keep * feed.excess_nats + excess
    keep = 1 - 1 / p.silence_memory
    cell.silences = keep * cell.silences + 1
    cell.excess_nats = keep * cell.excess_nats + excess


@hot_kernel
def _with_prior(p: Parameters, feed: FeedBursts, cell: Bursts, prior: float) -> tuple[float, float]:
    silences = cell.silences + prior
    return silences, max(cell.excess_nats + prior * feed.excess_nats / feed.silences, silences)
