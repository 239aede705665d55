"""Each FAP's rolling benchmark of past reports.

A row is one phone at one place, filed under its two strongest cells. So a report from which either has vanished
still leads to it.
"""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, entry, kernel
from femtowatch.processors.calibrated.layout import (
    BLOCK_ROWS,
    BUCKETS,
    EMPTY,
    LEVEL_ZERO_DBM,
    ROW_WIDTH,
    TABLE_BLOCKS,
)

_ROW_EVERY_S = 15.0
_ROW_EVERY_REPORTS = 4


class Benchmark(NamedTuple):
    cells: np.ndarray  # CELL; each lists the blocks of its table
    blocks: np.ndarray  # PLACE
    sketches: np.ndarray
    free_blocks: np.ndarray


@kernel
def _sketch_row(place: Record, sketch: Record, lane: int) -> None:
    """Fold a row into fixed columns, so that a table can be scanned with vector instructions."""
    for bucket in range(BUCKETS + 1):
        sketch.column[bucket, lane] = 0
    for at in range(ROW_WIDTH):
        cell = place.cell[at]
        if cell != EMPTY:
            sketch.column[cell % BUCKETS, lane] = max(sketch.column[cell % BUCKETS, lane], place.level[at])
            sketch.column[BUCKETS, lane] += 1


@entry
def build_sketches(blocks: np.ndarray, sketches: np.ndarray) -> None:
    for number in range(len(blocks)):
        for lane in range(BLOCK_ROWS):
            _sketch_row(blocks[number, lane], sketches[number], lane)


@kernel
def _claim_row(pool: Record, table: Record, free_blocks: np.ndarray) -> int:
    """The table's next row: a new one while it may grow, and then its oldest."""
    if table.next_row == table.blocks * BLOCK_ROWS:
        if table.blocks == 0 or (table.blocks < TABLE_BLOCKS and pool.block_allowance > 0):
            pool.block_allowance -= 1
            pool.free_blocks -= 1
            table.block[table.blocks] = free_blocks[pool.free_blocks]
            table.blocks += 1
        else:
            table.next_row = 0
    row = table.block[table.next_row // BLOCK_ROWS] * BLOCK_ROWS + table.next_row % BLOCK_ROWS
    table.next_row += 1
    return row


@kernel
def _fill_row(place: Record, phone: Record, tracks: np.ndarray) -> None:
    """Write the strongest cells that the phone has heard at this place, with their mean levels."""
    for at in range(ROW_WIDTH):
        place.cell[at] = EMPTY
        place.level[at] = 0
    for number in range(phone.tracks):
        track = tracks[number]
        level = np.uint8(track.level_dbm - LEVEL_ZERO_DBM + 0.5)
        if track.place_hits == 0 or level <= place.level[ROW_WIDTH - 1]:
            continue
        at = ROW_WIDTH - 1
        while at > 0 and place.level[at - 1] < level:
            place.cell[at] = place.cell[at - 1]
            place.level[at] = place.level[at - 1]
            at -= 1
        place.cell[at] = track.cell
        place.level[at] = level


@kernel
def file_place(pool: Record, work: Record, benchmark: Benchmark, phone: Record, tracks: np.ndarray) -> None:
    """Give the phone's place a row, and refine it once a few reports have averaged out the noise."""
    cells, blocks, sketches, free_blocks = benchmark
    if phone.row_due:
        if work.ts - phone.row_ts < _ROW_EVERY_S and phone.reports_since_row < _ROW_EVERY_REPORTS:
            return
        phone.row_due = False
        phone.row_ts = work.ts
        phone.reports_since_row = 0
        for copy in range(2):
            row = phone.rows[copy] = _claim_row(pool, cells[work.cell[copy]], free_blocks) if copy < work.listed else -1
            if row >= 0:
                place = blocks[row // BLOCK_ROWS, row % BLOCK_ROWS]
                place.owner, place.second = phone.serial, work.ts
    elif phone.reports_since_row != 4:
        return
    for copy in range(2):
        number, lane = divmod(phone.rows[copy], BLOCK_ROWS)
        if number >= 0 and blocks[number, lane].owner == phone.serial:
            _fill_row(blocks[number, lane], phone, tracks)
            _sketch_row(blocks[number, lane], sketches[number], lane)
