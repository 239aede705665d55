"""Running statistics of a partition's feed, so that nobody has to set its floor, period or noise."""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import F32, F64, I64, Fields, Time


class Feed(Fields):
    reports: I64
    phones: I64
    stamp: Time  # of the last report
    running_s: F64  # a clock that stops while the feed does
    paused_s: F64 = -1.0  # when it last stopped
    floor_dbm: F32  # under which phones list no cell; 0 before the first report
    period_s: F32
    period_samples: I64
    jitter_db2: F32  # the median, over reports, of the mean squared step in a phone's levels
    miss_rate: Annotated[np.ndarray, "f4", 2]  # of cells that a still phone heard well: after a hit, and after a miss
    miss_rate_samples: Annotated[np.ndarray, "i8", 2]


def start_feed(p: Parameters, feed: np.ndarray) -> None:
    feed["period_s"] = p.first_period_s
    feed["jitter_db2"] = p.first_jitter_db2
    feed["miss_rate"] = p.first_miss_rate


@hot_kernel
def run_clock(p: Parameters, feed: Feed, stamp: float) -> None:
    gap_s = stamp - feed.stamp
    feed.stamp = stamp
    if gap_s > max(p.least_stop_s, p.longest_gap_periods * feed.period_s):
        feed.paused_s = feed.running_s
    else:
        feed.running_s += gap_s


@hot_kernel
def learn_floor(p: Parameters, feed: Feed, weakest_dbm: float) -> None:
    """Follow the quantile q of reports' weakest levels: floor += step × (q − [weakest < floor])."""
    if feed.floor_dbm == 0:
        feed.floor_dbm = weakest_dbm
    step_db = max(p.floor_least_step_db, p.floor_first_step_db / np.sqrt(feed.reports))
    feed.floor_dbm += step_db * (p.floor_quantile - (weakest_dbm < feed.floor_dbm))


@hot_kernel
def learn_period(p: Parameters, feed: Feed, gap_s: float) -> None:
    """A running mean of the gaps between a phone's reports. Short ones weigh little, so one phone does not set it."""
    feed.period_samples += 1
    weight = max(1.0 / feed.period_samples, p.period_weight * min(gap_s / feed.period_s, 1.0))
    gap_s = min(gap_s, p.longest_gap_periods * feed.period_s)
    feed.period_s = max(p.least_period_s, feed.period_s + weight * (gap_s - feed.period_s))


@hot_kernel
def learn_jitter(p: Parameters, feed: Feed, jitter_db2: float) -> None:
    """Follow the median, by a small step towards each sample."""
    feed.jitter_db2 *= 1 + p.jitter_step if jitter_db2 > feed.jitter_db2 else 1 - p.jitter_step
    feed.jitter_db2 = max(feed.jitter_db2, p.least_jitter_db2)


@hot_kernel
def learn_miss_rate(p: Parameters, feed: Feed, misses_before: int, missed: bool) -> None:
    """A running mean of how often still phones leave out a strong neighbour, after 0 misses or 1."""
    feed.miss_rate_samples[misses_before] += 1
    weight = 1 / min(feed.miss_rate_samples[misses_before] + p.first_miss_rate_samples, p.miss_rate_samples)
    feed.miss_rate[misses_before] += weight * (missed - feed.miss_rate[misses_before])
