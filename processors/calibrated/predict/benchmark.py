"""Each FAP's rolling benchmark: a table of past reports.

A row is one phone at one place, filed under its two strongest cells. So a report from which either has vanished
still leads to it. A table is a list of blocks of rows, which it takes from a pool as it fills.
"""

from typing import Annotated, NamedTuple

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.report import CELL_NUMBERS, FULL_LIST, Report
from femtowatch.processors.calibrated.predict.tracks import Track
from femtowatch.processors.kernels.compiler import hot_entry, hot_inline, hot_kernel
from femtowatch.processors.kernels.index import pop
from femtowatch.processors.kernels.records import I32, I64, U16, U32, Fields, Records

ROW_WIDTH = FULL_LIST
BLOCK_ROWS = 64
TABLE_BLOCKS = 128
BUCKETS = 32
LEVEL_ZERO_DBM = -160.0  # rows keep levels as bytes above this
EMPTY = CELL_NUMBERS - 1


class Row(Fields):
    second: U32  # Unix time
    cell: Annotated[np.ndarray, "u4", ROW_WIDTH] = np.full(ROW_WIDTH, EMPTY)  # strongest first
    phone: U16  # 0 in a row that was never written
    level: Annotated[np.ndarray, "u1", ROW_WIDTH]


class Table(Fields):
    next_row: I32
    blocks: I32
    block: Annotated[np.ndarray, "i4", TABLE_BLOCKS]


class Sketch(Fields):
    """A block's levels in fixed columns, by cell number modulo BUCKETS, and then the number of cells in each row.

    It lets a table be scanned with vector instructions. It is derived, so it is not stored.
    """

    column: Annotated[np.ndarray, "u1", (BUCKETS + 1, BLOCK_ROWS)]


class Allowance(Fields):
    blocks: I64  # that tables may still take; every new cell adds to it


class Benchmark(NamedTuple):
    tables: Records[Table]  # by cell
    blocks: Records[Row]  # by block and lane
    sketches: Records[Sketch]  # by block
    free_blocks: np.ndarray  # a stack
    allowance: Records[Allowance]  # one


@hot_inline
def file_place(p: Parameters, benchmark: Benchmark, report: Report, phone: Phone, tracks: Records[Track]) -> None:
    """Give the phone's place a row, and refine it once a few reports have averaged out the noise."""
    tables, blocks, sketches, free_blocks, allowance = benchmark
    if report.is_limited and report.measured_floor_dbm == np.inf:
        return
    if phone.row_due:
        if report.ts - phone.row_ts < p.row_every_s and phone.reports_since_row < p.row_every_reports:
            return
        phone.row_due = False
        phone.row_ts = report.ts
        phone.reports_since_row = 0
        for copy in range(2):
            phone.rows[copy] = -1
            if copy < report.listed:
                at = phone.rows[copy] = _next_row(tables[report.cell[copy]], free_blocks, allowance[0])
                row = blocks[at // BLOCK_ROWS, at % BLOCK_ROWS]
                row.phone = phone.serial
                row.second = int(report.ts)
    elif phone.reports_since_row != p.row_refined_reports:
        return
    for copy in range(2):
        block, lane = divmod(phone.rows[copy], BLOCK_ROWS)
        if block >= 0 and blocks[block, lane].phone == phone.serial:
            _erase_row(blocks[block, lane], sketches[block], lane)
            _fill_row(blocks[block, lane], phone, tracks)
            _sketch_row(blocks[block, lane], sketches[block], lane)


@hot_entry
def build_sketches(blocks: Records[Row], sketches: Records[Sketch]) -> None:
    for block in range(len(blocks)):
        for lane in range(BLOCK_ROWS):
            _sketch_row(blocks[block, lane], sketches[block], lane)


@hot_kernel
def _next_row(table: Table, free_blocks: np.ndarray, allowance: Allowance) -> int:
    """A new row while the table may grow, and then its oldest."""
    if table.next_row == table.blocks * BLOCK_ROWS:
        if table.blocks == 0 or (table.blocks < TABLE_BLOCKS and allowance.blocks > 0):
            allowance.blocks -= 1
            table.block[table.blocks] = pop(free_blocks)
            table.blocks += 1
        else:
            table.next_row = 0
    row = table.block[table.next_row // BLOCK_ROWS] * BLOCK_ROWS + table.next_row % BLOCK_ROWS
    table.next_row += 1
    return row


@hot_kernel
def _fill_row(row: Row, phone: Phone, tracks: Records[Track]) -> None:
    """Write the strongest cells that the phone has heard at this place, with their mean levels."""
    for at in range(ROW_WIDTH):
        row.cell[at] = EMPTY
        row.level[at] = 0
    for number in range(phone.tracks):
        track = tracks[number]
        level = np.uint8(track.level_dbm - LEVEL_ZERO_DBM + 0.5)
        if track.place_hits == 0 or level <= row.level[ROW_WIDTH - 1]:
            continue
        at = ROW_WIDTH - 1
        while at > 0 and row.level[at - 1] < level:
            row.cell[at] = row.cell[at - 1]
            row.level[at] = row.level[at - 1]
            at -= 1
        row.cell[at] = track.cell
        row.level[at] = level


@hot_kernel
def _erase_row(row: Row, sketch: Sketch, lane: int) -> None:
    """Only where it has cells, since each bucket is a cache line of its own."""
    sketch.column[BUCKETS, lane] = 0
    for at in range(ROW_WIDTH):
        sketch.column[row.cell[at] % BUCKETS, lane] = 0


@hot_kernel
def _sketch_row(row: Row, sketch: Sketch, lane: int) -> None:
    """Into a lane that is empty."""
    for at in range(ROW_WIDTH):
        cell = row.cell[at]
        if cell != EMPTY:
            sketch.column[cell % BUCKETS, lane] = max(sketch.column[cell % BUCKETS, lane], row.level[at])
            sketch.column[BUCKETS, lane] += 1
