"""The compiled loop of the trigger stage: reports in, and each round's triggers and sums out."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.cod import gnmf
from femtowatch.processors.cod.benchmark import NEPERS_PER_DB, Benchmarks, add_report, align, outage_is_likelier
from femtowatch.processors.kernels.compiler import entry
from femtowatch.topics.triggers import FULL_EVERY_S, NO_CELL, Kind

_TICK, _FULL, _TRIGGER, _SAMPLE = map(int, (Kind.TICK, Kind.FULL, Kind.COD_TRIGGER, Kind.COD_SAMPLE))

# The round so far, a record per cell.
TALLY = np.dtype(
    [
        ("last_heard", np.float64),
        ("excess", np.float64),  # Σ (r / N₀ − 1) over the reports from its cooperation range
        ("served", np.int64),
        ("triggered_at", np.float64),
        ("triggered_by", np.int32),  # a FAP's index plus one; 0 if none has
        ("expected_dbm", np.float32),
        ("observed_dbm", np.float32),
    ],
    align=True,
)
PROGRESS = np.dtype([("stamp", np.float64), ("round", np.int64), ("cells", np.int64), ("full_at", np.float64)])


class Rules(NamedTuple):
    range_m: float
    noise_dbm: float
    samples: int
    margin_db: float
    smoothing: float
    round_ms: int


class Reports(NamedTuple):
    """A batch, with cells numbered in order of first mention; NO_CELL for one past the limit."""

    stamp: NDArray[np.float64]
    ts: NDArray[np.float64]
    serving: NDArray[np.int32]
    start: NDArray[np.int64]
    cell: NDArray[np.int32]
    level_db: NDArray[np.float64]  # above the noise


@entry
def run(
    reports: Reports,
    first: int,
    rules: Rules,
    sites_m: NDArray[np.float64],
    benchmarks: Benchmarks,
    tallies: np.ndarray,
    progress: np.ndarray,
    out: np.ndarray,
) -> tuple[int, int]:
    """Take reports from `first` on while `out` has room for a round. Returns the next report and the rows written."""
    now = progress[0]
    written = 0
    for i in range(first, len(reports.ts)):
        if written + 2 * now.cells + 2 > len(out):
            return i, written
        stamp = reports.stamp[i]
        # A round includes its end, so the tick that follows its rows is stamped later than they are.
        this_round = (round(stamp * 1000) - 1) // rules.round_ms
        if this_round != now.round:
            end = max((now.round + 1) * rules.round_ms / 1000, now.stamp)
            written = _close_round(end, rules.range_m, sites_m, tallies[: now.cells], out, written)
        if this_round != now.round or math.floor(stamp) != math.floor(now.stamp):
            _write(out[written], _TICK, stamp, 0.0, NO_CELL)
            written += 1
        now.round = this_round
        now.stamp = stamp

        fap = reports.serving[i]
        entries = slice(reports.start[i], reports.start[i + 1])
        cells = reports.cell[entries]
        levels_db = reports.level_db[entries]
        now.cells = max(now.cells, fap + 1)
        refused = fap == NO_CELL
        for cell in cells:
            now.cells = max(now.cells, cell + 1)
            refused |= cell == NO_CELL
        if refused and stamp >= now.full_at + FULL_EVERY_S:
            now.full_at = stamp
            _write(out[written], _FULL, stamp, stamp, NO_CELL)
            written += 1
        if fap != NO_CELL:
            _tally(fap, cells, levels_db, reports.ts[i], rules.range_m, sites_m, tallies)
            if not _triggers(fap, cells, levels_db, reports.ts[i], rules, benchmarks, tallies):
                add_report(benchmarks, fap, cells, levels_db, rules.smoothing)
    return len(reports.ts), written


@entry
def _cooperate(sites_m: NDArray[np.float64], one: int, other: int, range_m: float) -> bool:
    """Whether two cells are in range. One with no location (NaN) is in range of all."""
    squared = 0.0
    for axis in range(sites_m.shape[1]):
        squared += (sites_m[one, axis] - sites_m[other, axis]) ** 2
    return not squared > range_m**2


@entry
def _tally(
    fap: int,
    cells: NDArray[np.int32],
    levels_db: NDArray[np.float64],
    ts: float,
    range_m: float,
    sites_m: NDArray[np.float64],
    tallies: np.ndarray,
) -> None:
    tallies[fap].served += 1
    tallies[fap].last_heard = max(tallies[fap].last_heard, ts)
    for at, cell in enumerate(cells):
        if cell != NO_CELL:
            tallies[cell].last_heard = max(tallies[cell].last_heard, ts)
            if _cooperate(sites_m, fap, cell, range_m):
                tallies[cell].excess += math.exp(NEPERS_PER_DB * levels_db[at]) - 1


@entry
def _triggers(
    fap: int,
    cells: NDArray[np.int32],
    levels_db: NDArray[np.float64],
    ts: float,
    rules: Rules,
    benchmarks: Benchmarks,
    tallies: np.ndarray,
) -> bool:
    """Check each neighbour in the FAP's benchmark against its prediction, and note those that look dead."""
    if benchmarks.taken[fap] < benchmarks.levels.shape[1]:
        return False
    columns = benchmarks.columns[fap]
    row = align(columns, cells, levels_db)
    triggered = False
    for j, cell in enumerate(columns):
        if cell < 0 or cell == fap or (triggered and tallies[cell].triggered_by > 0):
            continue  # in the last case the answer could change nothing
        predicted_db = gnmf.predict(row, benchmarks.faps[fap], j)
        if predicted_db > rules.margin_db and outage_is_likelier(row[j], predicted_db, rules.samples):
            triggered = True
            tally = tallies[cell]
            if not tally.triggered_by:
                tally.triggered_by = fap + 1
                tally.triggered_at = ts
                tally.expected_dbm = rules.noise_dbm + predicted_db
                tally.observed_dbm = rules.noise_dbm + row[j]
    return triggered


@entry
def _close_round(
    end: float, range_m: float, sites_m: NDArray[np.float64], tallies: np.ndarray, out: np.ndarray, written: int
) -> int:
    reports = np.zeros(len(tallies))
    for fap in range(len(tallies)):
        if tallies[fap].served:
            for cell in range(len(tallies)):
                if _cooperate(sites_m, fap, cell, range_m):
                    reports[cell] += tallies[fap].served
    for cell in range(len(tallies)):
        tally = tallies[cell]
        if tally.triggered_by:
            row = out[written]
            _write(row, _TRIGGER, end, tally.triggered_at, cell)
            row.fap = tally.triggered_by - 1
            row.expected = tally.expected_dbm
            row.observed = tally.observed_dbm
            written += 1
        if reports[cell]:
            row = out[written]
            _write(row, _SAMPLE, end, tally.last_heard, cell)
            row.value = tally.excess
            row.observed = reports[cell]
            written += 1
        tally.excess = 0.0
        tally.served = 0
        tally.triggered_by = 0
    return written


@entry
def _write(row: np.record, kind: int, stamp: float, ts: float, cell: int) -> None:
    row.kind = kind
    row.stamp = stamp
    row.ts = ts
    row.cell = cell
    row.fap = NO_CELL
