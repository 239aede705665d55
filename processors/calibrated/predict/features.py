"""What the network is told of a report and a cell. None of it shows whether the report lists the cell.

Each feature is scaled to about ±1. The numbers here belong to the trained weights: after changing one, or adding a
feature, train `prior.json` again, as `CONTRIBUTING.md` describes.
"""

from collections import namedtuple
from typing import Any

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.benchmark import ROW_WIDTH
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.network import FEATURES, Activations
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Change, Track, expected_dbm, is_current
from femtowatch.processors.kernels.compiler import as_float32, as_int64, hot_kernel
from femtowatch.processors.kernels.simd import load, store

_NAMES = """
    bias jitter miss_rate repeat_miss_rate others best worst reports place_reports mobility
    gap change shift common gone new
    run place_misses expected_hits run_nats
    just_heard hits place_hits presence above_floor above_worst above_best was_strongest was_serving drift
    margin spreads trend
    has_estimate with_wide without_wide with_narrow without_narrow with_tight without_tight odds share lately
    usual_above_floor usual_above_best usual_margin
"""
AT: Any = namedtuple("AT", _NAMES)(*range(FEATURES))
_LOG_COUNT = np.log1p(np.arange(1024)).astype(np.float32)


@hot_kernel
def _log_count(count: int) -> float:
    return _LOG_COUNT[min(count, 1023)]


@hot_kernel
def _squash(value: float, scale: float) -> float:
    """Linear near zero and bounded by 2, so that no feed takes the network far from what it has seen."""
    return as_float32(2) * as_float32(value) / (as_float32(2 * scale) + abs(as_float32(value)))


@hot_kernel
def describe(
    p: Parameters, into: Activations, feed: Feed, report: Report, change: Change, phone: Phone, track: Track
) -> float:
    """Write the features. Returns how many dB above the end of the list the cell is expected."""
    x = into.features
    position = track.listed_at
    others = min(report.listed - (position >= 0), ROW_WIDTH - 1)
    best_dbm = np.float64(report.level_dbm[int(position == 0)] if others else feed.floor_dbm)
    worst_dbm = np.float64(report.level_dbm[others - 1 + (0 <= position < others)] if others else feed.floor_dbm)
    # A cell drops out at the floor, or at the end of a full list.
    cut_dbm = worst_dbm if others == ROW_WIDTH - 1 else feed.floor_dbm - 1
    margin_db = as_float32(expected_dbm(track) - cut_dbm)

    store(x, 0, load(x, 0) * 0)
    x[AT.bias] = 1
    x[AT.jitter] = _squash(np.sqrt(np.float64(feed.jitter_db2)), 2.0)
    x[AT.miss_rate] = 3 * np.sqrt(feed.miss_rate[0]) - 1
    x[AT.repeat_miss_rate] = 3 * np.sqrt(feed.miss_rate[1]) - 1
    x[AT.others] = others * 0.25 - 1
    x[AT.best] = _squash(best_dbm - feed.floor_dbm - 25, 15.0)
    x[AT.worst] = _squash(worst_dbm - feed.floor_dbm, 8.0)
    x[AT.reports] = 0.4 * _log_count(as_int64(phone.reports))
    x[AT.place_reports] = 0.5 * _log_count(as_int64(phone.place_reports))
    x[AT.mobility] = phone.mobility
    x[AT.run] = 0.7 * _log_count(as_int64(track.run))
    x[AT.place_misses] = 0.7 * _log_count(as_int64(track.place_misses))
    x[AT.expected_hits] = _squash(np.float64(track.expected_hits), 0.7)
    x[AT.run_nats] = 0.2 * min(track.run_nats, 14.0)
    change_db2 = _describe_change(p, into, report, change, track) if phone.reports else 0.0
    if track.hits:
        _describe_past(into, feed, track, best_dbm, worst_dbm, margin_db, change_db2)
    # Searching the benchmark for every cell that was just heard would cost more than it tells.
    if track.has_estimate and (track.run > 0 or track.hits == 0):
        _describe_estimate(into, feed, track, best_dbm, cut_dbm)
    return margin_db


@hot_kernel
def _describe_change(p: Parameters, into: Activations, report: Report, change: Change, track: Track) -> float:
    """How the other cells differ from the phone's last report. Returns their mean squared step.

    A full list has room for its last cell only because it lacks this one, so counting that would show the answer.
    """
    x = into.features
    gap_s, common, shift, squares, gone, new, _, _, left_out = change
    if track.listed_at < 0:
        common = common - left_out.common
        shift = shift - left_out.shift_db
        squares = squares - left_out.change_db2
        gone = gone + left_out.gone
        new = new - left_out.new
        gone -= as_float32(track.hits > 0 and track.run == 0)
    elif is_current(p, track):
        step = report.level_dbm[track.listed_at] - track.level_dbm
        common = common - as_float32(1)
        shift = shift - step
        squares = squares - step * step
    else:
        new -= as_float32(track.hits == 0)
    change_db2 = max(squares, 0.0) / common if common else 25.0
    x[AT.gap] = _squash(np.sqrt(np.float64(gap_s)), 3.0)
    x[AT.change] = _squash(np.sqrt(change_db2), 2.5) if common else 1.5
    x[AT.shift] = _squash(np.float64(shift / (common + 1)), 3.0)
    x[AT.common] = 0.5 * _log_count(as_int64(common))
    x[AT.gone] = _squash(gone / (1 + 0.1 * common), 1.5)
    x[AT.new] = _squash(new / (1 + 0.1 * common), 1.5)
    return change_db2


@hot_kernel
def _describe_past(
    into: Activations, feed: Feed, track: Track, best_dbm: float, worst_dbm: float, margin_db: float, change_db2: float
) -> None:
    x = into.features
    x[AT.just_heard] = track.run == 0
    x[AT.hits] = 0.5 * _log_count(as_int64(track.hits))
    x[AT.place_hits] = 0.5 * _log_count(as_int64(track.place_hits))
    x[AT.presence] = 1 / (1 + track.mean_run)
    x[AT.trend] = _squash(np.float64(track.last_dbm - track.level_dbm), 2.0)
    x[AT.above_floor] = _squash(track.level_dbm - feed.floor_dbm - 2, 4.0)
    x[AT.above_worst] = _squash(track.level_dbm - worst_dbm, 8.0)
    x[AT.above_best] = _squash(track.level_dbm - best_dbm, 10.0)
    x[AT.was_strongest] = track.was_strongest
    x[AT.was_serving] = track.was_serving
    x[AT.drift] = _squash(np.sqrt(np.float64(track.drift_db2)), 3.0)
    x[AT.margin] = 0.1 * min(margin_db, 30.0)
    spread_db = np.sqrt(1 + feed.jitter_db2 + track.drift_db2 + change_db2 / 2)
    x[AT.spreads] = 0.3 * min(max(margin_db / spread_db, -3.0), 10.0)


@hot_kernel
def _describe_estimate(into: Activations, feed: Feed, track: Track, best_dbm: float, cut_dbm: float) -> None:
    x = into.features
    x[AT.has_estimate] = 1
    x[AT.with_wide] = 0.3 * track.with_wide + 0.6
    x[AT.without_wide] = 0.3 * track.without_wide + 0.6
    x[AT.with_narrow] = 0.15 * track.with_narrow + 1.3
    x[AT.without_narrow] = 0.15 * track.without_narrow + 1.3
    x[AT.without_tight] = 0.15 * track.without_tight + 1.3
    x[AT.share] = 2 * track.share
    x[AT.lately] = 0.3 * track.with_lately
    if track.share > 0:
        x[AT.with_tight] = 0.15 * track.with_tight + 1.3
        x[AT.odds] = 0.25 * min(max(track.with_narrow - track.without_narrow, 0.0), 12.0)
        x[AT.usual_above_floor] = _squash(track.usual_dbm - feed.floor_dbm - 2, 6.0)
        x[AT.usual_above_best] = _squash(track.usual_dbm - best_dbm, 10.0)
        x[AT.usual_margin] = 0.1 * min(track.usual_dbm - cut_dbm, 30.0)
