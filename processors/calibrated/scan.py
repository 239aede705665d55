"""The first stage's pass over a batch of reports."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated import chance, learning, phones, silence, weighing
from femtowatch.processors.calibrated.benchmark import Benchmark, file_place
from femtowatch.processors.calibrated.compiled import Record, entry, kernel, whole
from femtowatch.processors.calibrated.directory import UNKNOWN, number_of
from femtowatch.processors.calibrated.layout import TRACKS
from femtowatch.processors.calibrated.phones import Crowd
from femtowatch.processors.calibrated.service import weigh_service
from femtowatch.processors.calibrated.telling import tell
from femtowatch.topics.batch import ANONYMOUS
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.triggers import NO_CELL, Kind

BLOCKS_PER_CELL = 9
ROWS_PER_REPORT = 2 * MAX_CELLS_PER_REPORT + 4 * TRACKS
_ROAMER_SEARCH_S = 9.0  # a phone that moves at every report is not looked up at each
_FLOOR_QUANTILE = 0.04  # of reports' weakest levels


class Reports(NamedTuple):
    """A ReportBatch's columns, with the clock at each report and the cell number of each name."""

    stamp: np.ndarray
    ts: np.ndarray
    phone: np.ndarray
    serving: np.ndarray
    start: np.ndarray
    cell: np.ndarray
    rsrp_dbm: np.ndarray
    numbers: np.ndarray


@kernel
def _list_cell(work: Record, cell: int, level_dbm: np.float32) -> None:
    at = work.listed
    work.listed += 1
    while at > 0 and work.level_dbm[at - 1] < level_dbm:
        work.cell[at], work.level_dbm[at] = work.cell[at - 1], work.level_dbm[at - 1]
        at -= 1
    work.cell[at], work.level_dbm[at] = cell, level_dbm


@kernel
def _learn_floor(pool: Record, work: Record) -> None:
    """Follow the level under which phones list no cell."""
    weakest_dbm = work.level_dbm[work.listed - 1]
    if pool.floor_dbm == 0:
        pool.floor_dbm = weakest_dbm
    step_db = max(0.02, 3 / np.sqrt(pool.reports))
    pool.floor_dbm += step_db * (_FLOOR_QUANTILE - (weakest_dbm < pool.floor_dbm))


@kernel
def _read(pool: Record, work: Record, reports: Reports, index: int, free_cells: np.ndarray) -> None:
    """Make a report the one at hand, strongest cell first."""
    work.listed = 0
    begin, were_free = reports.start[index], pool.free_cells
    for at in range(begin, min(reports.start[index + 1], begin + MAX_CELLS_PER_REPORT)):
        cell = number_of(pool, reports.numbers, free_cells, reports.cell[at])
        if cell != UNKNOWN:
            _list_cell(work, cell, reports.rsrp_dbm[at])
    work.serving = number_of(pool, reports.numbers, free_cells, reports.serving[index])
    pool.block_allowance += BLOCKS_PER_CELL * (were_free - pool.free_cells)
    for position in range(work.listed):
        work.position[work.cell[position]] = position + 1


@entry
def scan(
    reports: Reports,
    first: int,
    pools: np.ndarray,
    works: np.ndarray,
    benchmark: Benchmark,
    free_cells: np.ndarray,
    crowd: Crowd,
    out: np.ndarray,
) -> int:
    """Process reports from `first` on. Stops before one that needs room made or chores done, and returns its index."""
    pool, work, cells = pools[0], works[0], benchmark.cells
    for index in range(first, len(reports.ts)):
        if (
            reports.stamp[index] >= pool.chores_at
            or (pool.free_cells <= reports.start[index + 1] - reports.start[index] and pool.reports >= pool.admit_from)
            or pool.free_blocks < 2
            or pool.free_phones == 0
            or work.rows + ROWS_PER_REPORT > len(out)
        ):
            return index
        pool.reports += 1
        work.stamp, work.ts = reports.stamp[index], reports.ts[index]
        if np.floor(work.stamp) > pool.second:
            pool.second = np.floor(work.stamp)
            tell(work, out, Kind.TICK, whole(NO_CELL), work.stamp, 0.0)
        _read(pool, work, reports, index, free_cells)
        if work.listed == 0:
            continue
        _learn_floor(pool, work)

        # Anonymous reports are followed as one phone for each serving cell.
        pseudonym = reports.phone[index] if reports.phone[index] != ANONYMOUS else np.uint64(work.serving + 2)
        number = phones.find_phone(pool, crowd, pseudonym, work.ts)
        phone, tracks = crowd.phones[number], crowd.tracks[number]
        work.witness = phone.serial
        if not phones.is_repeat(work, phone):
            phones.compare(pool, work, phone, tracks)
            work.searched = work.moved and (phone.mobility < 0.5 or work.ts - phone.search_ts > _ROAMER_SEARCH_S)
            if work.moved:
                phones.start_place(phone, tracks)
            if work.searched:
                phone.search_ts = work.ts
                weighing.consult_benchmark(pool, work, benchmark, phone, tracks)
            learning.learn(pool, work, benchmark, phone, tracks)
            weighing.weigh_misses(pool, work, out, cells, phone, tracks)
            weighing.weigh_levels(pool, work, out, benchmark, tracks)
            weigh_service(pool, work, out, cells, phone, tracks)
            phones.remember(pool, work, phone, tracks)
            file_place(pool, work, benchmark, phone, tracks)
            if work.searched:
                phones.drop_faded(phone, tracks)
        phone.ts = work.ts

        for position in range(work.listed):
            cell = whole(work.cell[position])
            if cells[cell].lessons:
                chance.release(pool, work, cells[cell])
            silence.sighted(work, out, cells[cell], cell)
            work.position[cell] = 0
    return len(reports.ts)
