"""The trigger for `degraded`: a CUSUM of levels below the benchmark, and of misses that a weaker signal explains.

The spread of healthy levels around what was expected is learned from the feed. A degraded cell has the same
spread, 10 to 20 dB lower.
"""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel
from femtowatch.processors.calibrated.layout import FAULT_NATS, RESIDUAL_BINS
from femtowatch.processors.calibrated.phones import expected_dbm, is_current
from femtowatch.processors.calibrated.silence import mark_fault
from femtowatch.processors.calibrated.telling import sign, tell
from femtowatch.topics.triggers import Kind

LOOK_NATS = 2.0  # from here on a sighting is worth a search of the benchmark
_BIN_DB = 2.5
_DROP_BINS = (4, 6, 8)
_LEAST_SHARE = 0.05
_UNEXPECTED_NATS = -2.0  # heard where the benchmark does not even expect it
_TRIGGER_NATS = 9.0
_ON_AIR_NATS = 1.5
_CEILING_NATS = 36.0
_MOST_NATS = 7.0
_MATURE_SIGHTINGS = 500  # before this, a few places stand for all in the benchmark
_TEMPER = 0.58  # errors of the benchmark repeat from phone to phone, so evidence for a change is discounted


@kernel
def _step(work: Record, track: Record) -> tuple[int, float]:
    """A phone's change of level less what its other cells did, and the spread that applies: by rank and stillness."""
    step_db = work.level_dbm[track.listed_at] - track.level_dbm
    restless = work.common < 3 or work.change_db2 - step_db * step_db > 6 * (work.common - 1)
    source = 3 * track.was_strongest + (restless if track.place_hits else 2)
    return source, step_db - (work.shift_db - step_db * is_current(track)) / (work.common + 1.0)


@kernel
def _benchmark_error(work: Record, track: Record) -> tuple[int, float]:
    """A level less the benchmark's, and the spread that applies: by rank, and by how close the matches are."""
    source = 6 + 2 * (track.usual_dbm > work.level_dbm[int(track.listed_at == 0)] + 6) + (track.with_narrow < -4)
    return source, np.float64(work.level_dbm[track.listed_at] - track.usual_dbm)


@kernel
def _bin(residual_db: float) -> int:
    return min(max(int(residual_db / _BIN_DB + RESIDUAL_BINS / 2), 0), RESIDUAL_BINS - 1)


@kernel
def _learn(pool: Record, source: int, residual_db: float) -> None:
    counts = pool.residuals[source]
    counts[_bin(residual_db)] += 1
    if counts[RESIDUAL_BINS // 2] > 1e5:
        for at in range(RESIDUAL_BINS):
            counts[at] /= 2


@kernel
def learn_step(pool: Record, work: Record, track: Record) -> None:
    _learn(pool, *_step(work, track))


@kernel
def learn_benchmark_error(pool: Record, work: Record, track: Record) -> None:
    if track.share > _LEAST_SHARE:
        _learn(pool, *_benchmark_error(work, track))


@kernel
def _level_nats(pool: Record, source: int, residual_db: float) -> float:
    """The log-likelihood ratio of a level, degraded against healthy."""
    if residual_db > 8:
        return -_MOST_NATS  # there are too few samples to say so, but the answer is plain
    counts, at, lowered = pool.residuals[source], _bin(residual_db), 0.0
    for drop in _DROP_BINS:
        lowered += counts[min(at + drop, RESIDUAL_BINS - 1)] / len(_DROP_BINS)
    return min(max(np.log((lowered + 1) / (counts[at] + 3)), -_MOST_NATS), _MOST_NATS)


@kernel
def weigh_step(pool: Record, work: Record, cell: Record, track: Record) -> None:
    _add_level(work, cell, track, _level_nats(pool, *_step(work, track)), np.float64(track.level_dbm))


@kernel
def weigh_against_benchmark(pool: Record, work: Record, cell: Record, track: Record) -> None:
    if track.share > _LEAST_SHARE or (cell.told_weakness > 0 and track.knows_level):
        _add_level(work, cell, track, _level_nats(pool, *_benchmark_error(work, track)), np.float64(track.usual_dbm))
    else:
        nats = _UNEXPECTED_NATS * (cell.told_weakness == 0)
        _add_level(work, cell, track, nats, np.float64(work.level_dbm[track.listed_at]))


@kernel
def share_miss(pool: Record, work: Record, cell: Record, track: Record, nats: float) -> float:
    """Count a miss for `degraded`, if a drop would take the cell under the floor. Returns its nats for `outage`."""
    if cell.weakness > 0 and track.heard_at >= cell.weak_since:
        return nats  # this phone's expectation already includes any drop
    sinks = 1 / (1 + np.exp((expected_dbm(track) - pool.floor_dbm - 13) / 3))
    weak_nats = np.log1p(sinks * np.expm1(nats))
    _add(work, cell, weak_nats)
    # While one phone alone vouches for the cell, and at no low level, it may be lying: the misses count in full.
    vouched = cell.weak_levels >= _ON_AIR_NATS or work.ts - cell.last_heard > 3 * pool.interval_s
    return nats - weak_nats if cell.is_weak and vouched else nats


@kernel
def end_silence(work: Record, cell: Record) -> None:
    """The misses of a long silence fit an outage that is now over just as well, so they must be earned again."""
    one_phones_word = cell.dissent >= 2 * FAULT_NATS and cell.weak_levels < 2 * _ON_AIR_NATS
    if (one_phones_word and work.witness != cell.heard_by) or (cell.evidence >= FAULT_NATS and not cell.is_weak):
        cell.weakness = min(cell.weakness, FAULT_NATS)
        cell.weak_levels = max(cell.weak_levels, 0.0)
        cell.was_silent = True


@kernel
def _add_level(work: Record, cell: Record, track: Record, nats: float, usual_dbm: float) -> None:
    _add(work, cell, nats)
    track.judged_run = cell.weak_run
    # A second phone that hears it shows that the first is not making it up.
    second_hearer = cell.weakness >= _TRIGGER_NATS and cell.weak_hearer != 0 and cell.weak_hearer != work.witness
    cell.weak_levels = min(max(cell.weak_levels + nats + _ON_AIR_NATS * second_hearer, -3.0), 12.0)
    cell.weak_hearer = work.witness
    if nats > 0 or cell.weak_expected_dbm == 0:
        cell.weak_expected_dbm, cell.weak_observed_dbm = usual_dbm, work.level_dbm[track.listed_at]


@kernel
def _add(work: Record, cell: Record, nats: float) -> None:
    if cell.weakness == 0:
        cell.weak_since = work.ts
        cell.weak_run = cell.weak_run % 65_535 + 1
        cell.weak_hearer = 0
        cell.was_silent = False
        cell.weak_levels = cell.weak_expected_dbm = 0.0
    if nats > 0:
        nats *= _TEMPER * min(cell.sightings / _MATURE_SIGHTINGS, 1.0)
    elif cell.told_weakness > 0:
        nats *= _TEMPER
    cell.weakness = min(max(cell.weakness + nats, 0.0), _CEILING_NATS)


@kernel
def review(work: Record, out: np.ndarray, cell: Record, number: int) -> None:
    """Only at a sighting: a cell that nobody hears is not known to be on the air."""
    cell.is_weak = cell.weakness >= _TRIGGER_NATS and (cell.weak_levels >= _ON_AIR_NATS or cell.was_silent)
    if cell.is_weak:
        mark_fault(cell, cell.weak_since - 1, work.ts)
        if abs(cell.weakness - cell.told_weakness) >= 1 or work.ts > cell.told_until:
            cell.told_weakness = cell.weakness
            row = tell(work, out, Kind.WEAK, number, cell.weak_since, np.float64(cell.weakness))
            sign(work, row, np.float64(cell.weak_expected_dbm))
            row.observed = cell.weak_observed_dbm
    elif cell.weakness == 0 and cell.told_weakness > 0:
        cell.told_weakness = 0.0
        tell(work, out, Kind.WEAK, number, work.ts, 0.0)
