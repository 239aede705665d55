"""The trigger for `degraded`: a CUSUM of levels below the benchmark, and of misses that a weaker signal explains.

The spread of healthy levels around what was expected is learned from the feed. A degraded cell has the same
spread, 10 to 20 dB lower.
"""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel
from femtowatch.processors.calibrated.layout import RESIDUAL_BINS
from femtowatch.processors.calibrated.phones import is_current
from femtowatch.processors.calibrated.silence import FAULT_NATS, mark_fault
from femtowatch.processors.calibrated.telling import sign, tell
from femtowatch.topics.triggers import Kind

LOOK_NATS = 2.0  # from here on a sighting is worth a search of the benchmark
UNEXPECTED_NATS = -2.0  # heard where the benchmark does not even expect it
_BIN_DB = 2.5
_DROP_BINS = (4, 6, 8)
_TRIGGER_NATS = 9.0
_ON_AIR_NATS = 1.5
_CEILING_NATS = 45.0
_SILENT_CEILING_NATS = 11.0
_MOST_NATS = 7.0


@kernel
def is_weak(cell: Record) -> bool:
    return cell.weakness >= _TRIGGER_NATS and cell.weak_levels >= _ON_AIR_NATS


@kernel
def step_source(work: Record, track: Record) -> int:
    """Which spread applies to a phone's change of level: by the cell's rank, and by how still the phone is."""
    step = work.level_dbm[track.listed_at] - track.level_dbm
    restless = work.common < 3 or work.change_db2 - step * step > 6 * (work.common - 1)
    return 3 * track.was_strongest + (restless if track.place_hits else 2)


@kernel
def step_db(work: Record, track: Record) -> float:
    """A phone's change of level, less what all its other cells did."""
    step = work.level_dbm[track.listed_at] - track.level_dbm
    return step - (work.shift_db - step * is_current(track)) / (work.common + 1.0)


@kernel
def benchmark_source(work: Record, track: Record) -> int:
    """Which spread applies to a level against the benchmark: by its rank, and by how close the matches are."""
    best_other_dbm = work.level_dbm[int(track.listed_at == 0)]
    return 6 + 2 * (track.usual_dbm > best_other_dbm + 6) + (track.with_narrow < -4)


@kernel
def _bin(residual_db: float) -> int:
    return min(max(int(residual_db / _BIN_DB + RESIDUAL_BINS / 2), 0), RESIDUAL_BINS - 1)


@kernel
def learn_residual(pool: Record, source: int, residual_db: float) -> None:
    counts = pool.residuals[source]
    counts[_bin(residual_db)] += 1
    if counts[RESIDUAL_BINS // 2] > 1e5:
        for at in range(RESIDUAL_BINS):
            counts[at] /= 2


@kernel
def level_nats(pool: Record, source: int, residual_db: float) -> float:
    """The log-likelihood ratio of a level, degraded against healthy."""
    counts = pool.residuals[source]
    at = _bin(residual_db)
    lowered = 0.0
    for drop in _DROP_BINS:
        lowered += counts[min(at + drop, RESIDUAL_BINS - 1)] / len(_DROP_BINS)
    # Until the spread is known, a level can only speak for health.
    return (
        min(max(np.log((lowered + 1) / (counts[at] + 3)), -_MOST_NATS), _MOST_NATS) if residual_db < 8 else -_MOST_NATS
    )


@kernel
def miss_nats_if_weak(pool: Record, cell: Record, track: Record, nats: float, level_dbm: float) -> float:
    """What a miss says for `degraded`: as much as for `outage`, if the drop would take the cell under the floor."""
    if cell.weakness > 0 and track.heard_at >= cell.weak_since:
        return 0.0  # this phone's expectation already includes any drop
    sinks = 1 / (1 + np.exp((level_dbm - pool.floor_dbm - 13) / 3))
    return np.log1p(sinks * np.expm1(nats))


@kernel
def add_miss(work: Record, out: np.ndarray, cell: Record, number: int, nats: float) -> None:
    _add(work, cell, nats)
    if cell.told_weakness > 0 or is_weak(cell):
        _review(work, out, cell, number)


@kernel
def end_silence(cell: Record) -> None:
    """The misses of a long silence fit an outage that is now over just as well, so they must be earned again."""
    if cell.evidence >= FAULT_NATS and not is_weak(cell):
        cell.weakness = min(cell.weakness, _SILENT_CEILING_NATS)
        cell.weak_levels = max(cell.weak_levels, 0.0)


@kernel
def add_level(
    work: Record, out: np.ndarray, cell: Record, number: int, nats: float, expected_dbm: float, level_dbm: float
) -> None:
    _add(work, cell, nats)
    # A second phone that hears it shows that the first is not making it up.
    second_hearer = cell.weakness >= _TRIGGER_NATS and cell.weak_hearer != 0 and cell.weak_hearer != work.witness
    cell.weak_levels = min(max(cell.weak_levels + nats + _ON_AIR_NATS * second_hearer, -3.0), 12.0)
    cell.weak_hearer = work.witness
    if nats > 0 or (cell.weak_expected_dbm == 0 and expected_dbm > level_dbm):
        cell.weak_expected_dbm, cell.weak_observed_dbm = expected_dbm, level_dbm
    _review(work, out, cell, number)


@kernel
def _add(work: Record, cell: Record, nats: float) -> None:
    if cell.weakness == 0:
        cell.weak_since = work.ts
        cell.weak_run = cell.weak_run % 65_535 + 1
        cell.weak_hearer = 0
        cell.weak_levels = cell.weak_expected_dbm = 0.0
    cell.weakness = min(max(cell.weakness + nats, 0.0), _CEILING_NATS)


@kernel
def _review(work: Record, out: np.ndarray, cell: Record, number: int) -> None:
    if is_weak(cell):
        mark_fault(cell, cell.weak_since - 1, work.ts)
        if abs(cell.weakness - cell.told_weakness) >= 1:
            cell.told_weakness = cell.weakness
            row = tell(work, out, Kind.WEAK, number, cell.weak_since, np.float64(cell.weakness))
            sign(work, row, np.float64(cell.weak_expected_dbm))
            row.observed = cell.weak_observed_dbm
    elif cell.weakness == 0 and cell.told_weakness > 0:
        cell.told_weakness = 0.0
        tell(work, out, Kind.WEAK, number, work.ts, 0.0)
