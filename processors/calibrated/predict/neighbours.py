"""Kernel-weighted nearest neighbours in a benchmark table: what do reports like this one hear, that it does not?

A scan of the sketches makes a shortlist. Each row on it is then compared with the report. With d the differences in dB
of the n cells that both list,

    cost = 0.02 × (Σd² − (Σd)² / (n + 2)) + Σ absence_cost(each cell that only one of them lists)

and the row has three weights: wide = exp(−cost / 2), narrow = wide³, and tight = wide² × exp(−0.12 × Σd²). For every
cell that rows add to the report, their weights are tallied, leaving that cell's own absence out of the cost.
"""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.benchmark import (
    BLOCK_ROWS,
    BUCKETS,
    EMPTY,
    LEVEL_ZERO_DBM,
    ROW_WIDTH,
    Benchmark,
    Row,
    Sketch,
    Table,
)
from femtowatch.processors.calibrated.predict.report import CELL_NUMBERS, Report
from femtowatch.processors.calibrated.status import Status, in_fault
from femtowatch.processors.kernels.compiler import as_float32, as_int64, hot_kernel
from femtowatch.processors.kernels.prefetch import prefetch
from femtowatch.processors.kernels.records import F32, F64, I32, I64, Fields, Records
from femtowatch.processors.kernels.simd import load, maximum, minimum, store, widen

NOTHING_HIDDEN = -1
_TALLIES = BLOCK_ROWS * ROW_WIDTH + 1
_ROW_BYTES = Row.dtype.itemsize
_LEAST_EXPONENT = 30  # keeps weights out of the slow subnormal floats
# A cell's role in a search. Those of the query follow, strongest first.
_ABSENT, _IGNORED = range(2)


class Tally(Fields):
    """The weights of the rows that add one cell. "Plain" ones count its own absence from the report as a mismatch."""

    cell: I32
    wide: F32
    narrow: F32
    tight: F32
    plain_wide: F32
    plain_narrow: F32
    plain_tight: F32
    lately: F32
    level_sum: F32
    level_weight: F32


class Search(Fields):
    """Scratch space, which holds the result of the last search."""

    # The query.
    size: I64
    query_dbm: Annotated[np.ndarray, "f4", ROW_WIDTH + 1]  # by role
    query_column: Annotated[np.ndarray, "i4", ROW_WIDTH]
    query_level: Annotated[np.ndarray, "u1", ROW_WIDTH]
    # The shortlist.
    nearest: Annotated[np.ndarray, "u2", BLOCK_ROWS]  # by lane: distance × 256 + the block's place in its table
    shortlist_lane: Annotated[np.ndarray, "i4", BLOCK_ROWS]
    shortlist_block: Annotated[np.ndarray, "i4", BLOCK_ROWS]
    extra: Annotated[np.ndarray, "i8", ROW_WIDTH]  # where the row at hand has cells that the report lacks
    extra_cost: Annotated[np.ndarray, "f4", ROW_WIDTH]
    # The result.
    matches: I32
    match_second: Annotated[np.ndarray, "f8", BLOCK_ROWS]
    match_weight: Annotated[np.ndarray, "f4", BLOCK_ROWS]
    newest_match: F64
    all_wide: F32
    all_narrow: F32
    all_tight: F32
    tallies: I32
    tally: Annotated[Records[Tally], Tally, _TALLIES]  # the first stays empty, for the cells that no row adds
    followed: Annotated[np.ndarray, "u1", _TALLIES]  # for `estimates`
    tally_of: Annotated[np.ndarray, "u2", CELL_NUMBERS]
    role: Annotated[np.ndarray, "u1", CELL_NUMBERS]


@hot_kernel
def find_neighbours(
    p: Parameters,
    search: Search,
    benchmark: Benchmark,
    statuses: Records[Status],
    report: Report,
    floor_dbm: float,
    hidden: int,
) -> None:
    """Fill `search` from the rows that are like the report, as if the cell at position `hidden` were not in it."""
    _set_query(search, report, hidden)
    if search.size > 0:
        table = benchmark.tables[report.cell[int(hidden == 0)]]
        _find_nearest(p, search, table, benchmark.sketches, floor_dbm)
        for at in range(_make_shortlist(p, search, table, benchmark.blocks) if table.blocks else 0):
            row = benchmark.blocks[search.shortlist_block[at], search.shortlist_lane[at]]
            if row.phone != 0 and (row.phone != report.phone or report.ts - row.second >= p.own_rows_hidden_s):
                _tally_row(p, search, statuses, row, floor_dbm, report.ts)
    for position in range(report.listed):
        search.role[report.cell[position]] = _ABSENT


@hot_kernel
def _set_query(search: Search, report: Report, hidden: int) -> None:
    for number in range(1, search.tallies + 1):
        search.tally_of[search.tally[number].cell] = 0
    search.tallies = search.matches = size = 0
    search.all_wide = search.all_narrow = search.all_tight = search.newest_match = 0.0
    search.role[EMPTY] = _IGNORED
    for position in range(report.listed):
        cell = report.cell[position]
        if position != hidden and size < ROW_WIDTH - 1:
            search.query_column[size] = cell % BUCKETS
            search.query_level[size] = report.level_dbm[position] - LEVEL_ZERO_DBM
            size += 1
            search.role[cell] = _IGNORED + size
            search.query_dbm[_IGNORED + size] = report.level_dbm[position]
        elif position != hidden and report.listed > ROW_WIDTH:  # a full list's last cell would show what it lacks
            search.role[cell] = _IGNORED
    search.size = size


@hot_kernel
def _find_nearest(p: Parameters, search: Search, table: Table, sketches: Records[Sketch], floor_dbm: float) -> None:
    """For each lane of the table's blocks, the row with the least sum of absolute differences in dB."""
    floor = np.uint8(floor_dbm - LEVEL_ZERO_DBM - p.sketch_below_floor_db)
    size = search.size
    nearest = maximum(load(search.nearest, 0), 0xFFFF)
    for index in range(table.blocks):
        columns = sketches[table.block[index]].column
        # A row may add one cell for free, as that may be the dead one.
        distance = (maximum(load(columns, BUCKETS), size + 1) - (size + 1)) * p.sketch_extra_cell_db
        for at in range(size):
            stored = maximum(load(columns, search.query_column[at]), floor)
            level = search.query_level[at]
            distance = distance + minimum(maximum(stored, level) - minimum(stored, level), p.sketch_most_step_db)
        nearest = minimum(nearest, widen(distance) * 256 + index)
    store(search.nearest, 0, nearest)


@hot_kernel
def _make_shortlist(p: Parameters, search: Search, table: Table, blocks: Records[Row]) -> int:
    """List the rows that are worth weighing exactly, so that their cache misses overlap. Returns their number."""
    least = np.uint16(0xFFFF)
    for lane in range(BLOCK_ROWS):
        least = min(least, search.nearest[lane])
    reach = as_int64(least >> 8) + 1
    farthest = reach + p.shortlist_slack_db
    while reach < farthest:
        middle = (reach + farthest) // 2
        if _count_within(search, middle) * (search.size + 1) < p.shortlist_entries:
            reach = middle + 1
        else:
            farthest = middle
    rows = 0
    for lane in range(BLOCK_ROWS):
        search.shortlist_lane[rows] = lane
        rows += search.nearest[lane] >> 8 < reach
    for at in range(rows):
        lane = search.shortlist_lane[at]
        search.shortlist_block[at] = table.block[min(search.nearest[lane] & 0xFF, table.blocks - 1)]
        prefetch(blocks[search.shortlist_block[at]], lane, _ROW_BYTES)
    return rows


@hot_kernel
def _count_within(search: Search, reach: int) -> int:
    count = np.uint16(0)
    for lane in range(BLOCK_ROWS):
        count = np.uint16(count + (search.nearest[lane] < np.uint16(reach << 8)))
    return as_int64(count)


@hot_kernel
def _absence_cost(p: Parameters, margin_db: float) -> float:
    """How unlike two places are if one hears a cell this far above the floor, and the other does not."""
    margin_db = max(margin_db, as_float32(0))
    far = p.far_absence_cost + p.far_absence_cost_per_db * margin_db
    return p.absence_cost + min(p.absence_cost_per_db * margin_db, far)


@hot_kernel
def _suspect_explains_absence(p: Parameters, status: Status) -> bool:
    """Rule: the absence of a cell that looks dead is no mismatch, or it would be blamed on its neighbours."""
    return p.rule_suspect_explains_absence & (status.silence_nats > p.suspect_nats)


@hot_kernel
def _tally_row(p: Parameters, search: Search, statuses: Records[Status], row: Row, floor_dbm: float, ts: float) -> None:
    cost = shift = squares = common = as_float32(0)
    matched = extras = 0
    size = search.size
    most_db = p.match_most_step_db
    for at in range(ROW_WIDTH):
        level_dbm = as_float32(row.level[at]) + as_float32(LEVEL_ZERO_DBM)
        role = as_int64(search.role[row.cell[at]])
        # Arithmetic, since a branch here would be mispredicted half the time.
        shared = as_float32(role > _IGNORED)
        step = shared * min(max(search.query_dbm[role] - level_dbm, -most_db), most_db)
        shift += step
        squares += step * step
        common += shared
        matched |= 1 << role
        search.extra[extras] = at
        extras += role == _ABSENT
    # A full list hides whatever is under its last cell.
    row_floor_dbm = max(floor_dbm, as_float32(row.level[ROW_WIDTH - 1]) + as_float32(LEVEL_ZERO_DBM))
    query_floor_dbm = max(floor_dbm, search.query_dbm[_IGNORED + size]) if size == ROW_WIDTH - 1 else floor_dbm
    for role in range(_IGNORED + 1, _IGNORED + 1 + size):
        cost += as_float32(~matched >> role & 1) * _absence_cost(p, search.query_dbm[role] - row_floor_dbm)
    for extra in range(extras):
        at = search.extra[extra]
        unexplained = as_float32(not _suspect_explains_absence(p, statuses[row.cell[at]]))
        level_dbm = as_float32(row.level[at]) + as_float32(LEVEL_ZERO_DBM)
        search.extra_cost[extra] = unexplained * _absence_cost(p, level_dbm - query_floor_dbm)
        cost += search.extra_cost[extra]
    # Part of a shift common to all cells is the phone's own bias.
    cost += (squares - shift * shift / (common + p.match_bias_cells)) * p.match_cost_per_db2

    plain = np.exp(as_float32(-0.5) * cost)
    plain_tight = plain * plain * np.exp(-min(p.tight_cost_per_db2 * squares, as_float32(_LEAST_EXPONENT)))
    search.match_second[search.matches] = row.second
    search.match_weight[search.matches] = plain
    search.matches += 1
    search.newest_match = max(search.newest_match, np.float64(row.second))
    search.all_wide += plain
    search.all_narrow += plain * plain * plain
    search.all_tight += plain_tight
    for extra in range(extras):
        at = search.extra[extra]
        relief = np.exp(as_float32(0.5) * search.extra_cost[extra])
        _tally_cell(p, search, statuses[row.cell[at]], row, at, plain, plain_tight, relief, ts)


@hot_kernel
def _tally_cell(
    p: Parameters,
    search: Search,
    status: Status,
    row: Row,
    at: int,
    plain: float,
    plain_tight: float,
    relief: float,
    ts: float,
) -> None:
    """Count a row for a cell that it adds. `relief` takes that cell's own absence out of the row's weight."""
    wide = plain * relief
    second = np.float64(row.second)
    tally = _tally_for(search, row.cell[at])
    faulty = in_fault(status, second)
    if _last_resort_level(p, status, second):
        _add_level(tally, row.level[at] + p.typical_drop_db * status.is_degraded, p.last_resort_weight * wide)
    elif not faulty:
        _add_level(tally, np.float64(row.level[at]), wide)
    if not faulty:
        tally.wide += wide
        tally.narrow += wide * wide * wide
        tally.tight += plain_tight * relief * relief
        tally.plain_wide += plain
        tally.plain_narrow += plain * plain * plain
        tally.plain_tight += plain_tight
        tally.lately += wide * as_float32(ts - second < p.lately_s)


@hot_kernel
def _last_resort_level(p: Parameters, status: Status, second: float) -> bool:
    """Rule: a level filed while the cell looked degraded counts faintly, for a fault that outlasts the older rows."""
    suspect = status.degraded_cusum > p.suspect_level_nats
    return suspect and second >= status.degraded_since - 1 and p.rule_last_resort_level


@hot_kernel
def _add_level(tally: Tally, level: float, wide: float) -> None:
    tally.level_sum += wide * wide * as_float32(level)
    tally.level_weight += wide * wide


@hot_kernel
def _tally_for(search: Search, cell: int) -> Tally:
    if search.tally_of[cell] == 0:
        search.tallies += 1
        search.tally_of[cell] = search.tallies
        search.tally[search.tallies] = search.tally[0]
        search.tally[search.tallies].cell = cell
    return search.tally[search.tally_of[cell]]
