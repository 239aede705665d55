"""What a level says of `degraded`.

A residual r is a level less what was expected, in dB. The histogram h of healthy residuals is learned from the feed,
apart for ten situations. A degraded cell has the same spread, 10, 15 or 20 dB lower, so

    nats = ln((mean of h(r + drop) + 1) / (h(r) + 3))
"""

from typing import Annotated, NamedTuple

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Change, Track, is_current
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import Fields

_BINS = 41
_BIN_DB = 2.5
_STEP_SITUATIONS = 6
_BENCHMARK_SITUATIONS = 4
_DROPS = 3


class Residuals(Fields):
    counts: Annotated[np.ndarray, "f4", (_STEP_SITUATIONS + _BENCHMARK_SITUATIONS, _BINS)]


class Residual(NamedTuple):
    situation: int
    db: float


@hot_kernel
def step_residual(p: Parameters, report: Report, change: Change, track: Track) -> Residual:
    """The phone's change of level less what its other cells did. The situation is by rank and by stillness."""
    step_db = report.level_dbm[track.listed_at] - track.level_dbm
    others_db2 = change.change_db2 - step_db * step_db
    restless = change.common < p.still_cells or others_db2 > p.still_db2 * (change.common - 1)
    situation = 3 * track.was_strongest + (restless if track.place_hits else 2)
    return Residual(situation, step_db - (change.shift_db - step_db * is_current(p, track)) / (change.common + 1.0))


@hot_kernel
def benchmark_residual(p: Parameters, report: Report, track: Track) -> Residual:
    """The level less the benchmark's. The situation is by rank, and by how close the matches are."""
    dominant = track.usual_dbm > report.level_dbm[int(track.listed_at == 0)] + p.dominant_db
    situation = _STEP_SITUATIONS + 2 * dominant + (track.with_narrow < -p.loose_match_nats)
    return Residual(situation, np.float64(report.level_dbm[track.listed_at] - track.usual_dbm))


@hot_kernel
def learn_residual(p: Parameters, residuals: Residuals, residual: Residual) -> None:
    counts = residuals.counts[residual.situation]
    counts[_bin(residual.db)] += 1
    if counts[_BINS // 2] > p.level_memory_samples:
        for at in range(_BINS):
            counts[at] /= 2


@hot_kernel
def level_nats(p: Parameters, residuals: Residuals, residual: Residual) -> float:
    """The log-likelihood ratio of a level, degraded against healthy."""
    if _strong_level(p, residual):
        return -p.most_level_nats
    counts = residuals.counts[residual.situation]
    at = _bin(residual.db)
    lowered = 0.0
    for drop in range(_DROPS):
        drop_bins = round((p.least_drop_db + drop * p.drop_step_db) / _BIN_DB)
        lowered += counts[min(at + drop_bins, _BINS - 1)] / _DROPS
    return min(max(np.log((lowered + 1) / (counts[at] + p.doubted_levels)), -p.most_level_nats), p.most_level_nats)


@hot_kernel
def _strong_level(p: Parameters, residual: Residual) -> bool:
    """Rule: a level far above what was expected refutes the fault, though such samples are too few to say so."""
    return p.rule_strong_level and residual.db > p.strong_level_db


@hot_kernel
def _bin(residual_db: float) -> int:
    return min(max(int(residual_db / _BIN_DB + _BINS / 2), 0), _BINS - 1)
