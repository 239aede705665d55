"""Each FAP's rolling benchmark of past reports, and collaborative filtering over it.

A row is one phone at one place, filed under its two strongest cells. So a report from which either has vanished
still leads to it. A search weighs rows by how well they match the report, and tallies the cells that they add.
"""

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

SUSPECT_NATS = 8.0
_KERNEL_DB = 5.0
_ROW_EVERY_S = 15.0
_OWN_ROWS_HIDDEN_S = 600.0  # a phone's recent past is in its tracks already
_LATELY_S = 300.0
_SHORTLIST_SLACK_DB = 22
_FAINT = np.float32(1e-9)

# Columns of a tally. "Narrow" weights are the cubes of the "wide" ones; "plain" ones count the cell's own mismatch.
_WIDE, _NARROW, _PLAIN_WIDE, _PLAIN_NARROW, _LATELY, _LEVEL, _LEVEL_WEIGHT = range(7)


@kernel
def _sketch_row(block: Record, sketch: np.ndarray, lane: int) -> None:
    """Fold a row into fixed columns, so that a table can be scanned with vector instructions."""
    for bucket in range(BUCKETS + 1):
        sketch[bucket, lane] = 0
    for at in range(ROW_WIDTH):
        cell = block.cell[lane, at]
        if cell != EMPTY:
            sketch[cell % BUCKETS, lane] = max(sketch[cell % BUCKETS, lane], block.level[lane, at])
            sketch[BUCKETS, lane] += 1


@entry
def build_sketches(blocks: np.ndarray, sketches: np.ndarray) -> None:
    for number in range(len(blocks)):
        for lane in range(BLOCK_ROWS):
            _sketch_row(blocks[number], sketches[number], lane)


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
def _fill_row(block: Record, lane: int, phone: Record, tracks: np.ndarray) -> None:
    """Write the strongest cells that the phone has heard at this place, with their mean levels."""
    for at in range(ROW_WIDTH):
        block.cell[lane, at] = EMPTY
        block.level[lane, at] = 0
    for number in range(phone.tracks):
        track = tracks[number]
        level = np.uint8(track.level_dbm - LEVEL_ZERO_DBM + 0.5)
        if track.place_hits == 0 or level <= block.level[lane, ROW_WIDTH - 1]:
            continue
        at = ROW_WIDTH - 1
        while at > 0 and block.level[lane, at - 1] < level:
            block.cell[lane, at] = block.cell[lane, at - 1]
            block.level[lane, at] = block.level[lane, at - 1]
            at -= 1
        block.cell[lane, at] = track.cell
        block.level[lane, at] = level


@kernel
def file_place(
    pool: Record,
    work: Record,
    phone: Record,
    tracks: np.ndarray,
    cells: np.ndarray,
    blocks: np.ndarray,
    sketches: np.ndarray,
    free_blocks: np.ndarray,
) -> None:
    """Give the phone's place a row, and refine it once a few reports have averaged out the noise."""
    if phone.row_due:
        if work.ts - phone.row_ts < _ROW_EVERY_S and phone.reports_since_row < 8:
            return
        phone.row_due = False
        phone.row_ts = work.ts
        phone.reports_since_row = 0
        for copy in range(2):
            row = phone.rows[copy] = _claim_row(pool, cells[work.cell[copy]], free_blocks) if copy < work.listed else -1
            if row >= 0:
                blocks[row // BLOCK_ROWS].owner[row % BLOCK_ROWS] = phone.serial
                blocks[row // BLOCK_ROWS].second[row % BLOCK_ROWS] = work.ts
    elif phone.reports_since_row != 4:
        return
    for copy in range(2):
        number, lane = divmod(phone.rows[copy], BLOCK_ROWS)
        if number >= 0 and blocks[number].owner[lane] == phone.serial:
            _fill_row(blocks[number], lane, phone, tracks)
            _sketch_row(blocks[number], sketches[number], lane)


@kernel
def _shortlist(pool: Record, work: Record, table: Record, sketches: np.ndarray, size: int) -> int:
    """Find the nearest row in each lane of the table's blocks, by sketch. Returns the least distance."""
    floor = np.uint8(pool.floor_dbm - LEVEL_ZERO_DBM - 4)
    for lane in range(BLOCK_ROWS):
        work.nearest[lane] = 0xFFFF
    for index in range(table.blocks):
        sketch = sketches[table.block[index]]
        _start_distances(work.distance, sketch[BUCKETS], np.uint8(size + 1))
        for at in range(size):
            position = work.query[at]
            level = np.uint8(work.level_dbm[position] - LEVEL_ZERO_DBM)
            _add_distances(work.distance, sketch[work.cell[position] % BUCKETS], level, floor)
        _keep_nearest(work.nearest, work.distance, np.uint16(index))
    least = np.uint16(0xFFFF)
    for lane in range(BLOCK_ROWS):
        least = min(least, work.nearest[lane])
    return least >> 8


@kernel
def _start_distances(distance: np.ndarray, widths: np.ndarray, free_width: np.uint8) -> None:
    for lane in range(len(widths)):
        surplus = np.uint8(max(widths[lane], free_width) - free_width)
        distance[lane] = np.uint8(4 * surplus) if widths[lane] else np.uint8(90)


@kernel
def _add_distances(distance: np.ndarray, levels: np.ndarray, level: np.uint8, floor: np.uint8) -> None:
    for lane in range(len(levels)):
        stored = max(levels[lane], floor)
        distance[lane] += min(np.uint8(max(stored, level) - min(stored, level)), np.uint8(16))


@kernel
def _keep_nearest(nearest: np.ndarray, distance: np.ndarray, index: np.uint16) -> None:
    for lane in range(len(distance)):
        nearest[lane] = min(nearest[lane], np.uint16(distance[lane] << 8 | index))


@kernel
def _absence_cost(margin_db: np.float32) -> np.float32:
    """How unlike two places are if one hears a cell this far above the floor, and the other does not."""
    margin_db = max(margin_db, np.float32(0))
    return np.float32(0.4) + min(np.float32(0.22) * margin_db, np.float32(2.2) + np.float32(0.05) * margin_db)


@kernel
def _tally_row(
    pool: Record, work: Record, cells: np.ndarray, block: Record, lane: int, hidden: int, size: int, floor_dbm: float
) -> None:
    last = work.query[size - 1]
    row_floor_dbm = max(pool.floor_dbm, np.float32(block.level[lane, ROW_WIDTH - 1] + LEVEL_ZERO_DBM))
    cost = shift = squares = common = np.float32(0)
    matched = extras = 0
    for at in range(ROW_WIDTH):
        cell = block.cell[lane, at]
        if cell == EMPTY:
            continue
        level_dbm = np.float32(block.level[lane, at]) + np.float32(LEVEL_ZERO_DBM)
        position = np.int64(work.position[cell]) - 1
        if 0 <= position <= last and position != hidden:
            step = min(max(work.level_dbm[position] - level_dbm, np.float32(-18)), np.float32(18))
            shift += step
            squares += step * step
            common += np.float32(1)
            matched |= 1 << position
        elif position < 0 or position == hidden:
            # A suspect cell explains its own absence, which would otherwise be blamed on its neighbours.
            suspect = cells[cell].evidence > SUSPECT_NATS
            extra_cost = np.float32(0) if suspect else _absence_cost(level_dbm - np.float32(floor_dbm))
            work.extra[extras], work.extra_cost[extras] = at, extra_cost
            extras += 1
            cost += extra_cost
    for at in range(size):
        if not matched >> work.query[at] & 1:
            cost += _absence_cost(work.level_dbm[work.query[at]] - row_floor_dbm)
    # Part of a shift common to all cells is the phone's own bias.
    cost += (squares - shift * shift / (common + np.float32(2))) * np.float32(0.5 / _KERNEL_DB**2)

    second = np.float64(block.second[lane])
    plain = np.exp(np.float32(-0.5) * cost)
    work.match_second[work.matches], work.match_weight[work.matches] = second, plain
    work.matches += 1
    work.newest_match = max(work.newest_match, second)
    work.all_wide += plain
    work.all_narrow += plain * plain * plain
    for extra in range(extras):
        at = work.extra[extra]
        cell = block.cell[lane, at]
        if cells[cell].fault_from <= second <= cells[cell].fault_until:
            continue
        wide = plain * np.exp(np.float32(0.5) * work.extra_cost[extra])
        tally = work.tally[_tally_number(work, cell)]
        tally[_WIDE] += wide
        tally[_NARROW] += wide * wide * wide
        tally[_PLAIN_WIDE] += plain
        tally[_PLAIN_NARROW] += plain * plain * plain
        tally[_LATELY] += wide if work.ts - second < _LATELY_S else np.float32(0)
        tally[_LEVEL] += wide * wide * np.float32(block.level[lane, at])
        tally[_LEVEL_WEIGHT] += wide * wide


@kernel
def _tally_number(work: Record, cell: int) -> int:
    """Tally 0 stays empty, for the cells that no row adds."""
    if work.tally_of[cell] == 0:
        work.tallies += 1
        work.tally_of[cell] = work.tallies
        work.tally_cell[work.tallies] = cell
        for column in range(8):
            work.tally[work.tallies, column] = 0
    return work.tally_of[cell]


@kernel
def search(
    pool: Record, work: Record, cells: np.ndarray, blocks: np.ndarray, sketches: np.ndarray, hidden: int
) -> None:
    """Tally the rows like the report at hand, as if the cell at position `hidden` (or none, -1) were not in it."""
    for number in range(1, work.tallies + 1):
        work.tally_of[work.tally_cell[number]] = 0
    work.tallies = work.matches = size = 0
    work.all_wide = work.all_narrow = work.newest_match = 0.0
    for position in range(work.listed):
        if position != hidden and size < ROW_WIDTH - 1:
            work.query[size] = position
            size += 1
    if size == 0:
        return
    table = cells[work.cell[work.query[0]]]
    if table.blocks == 0:
        return
    weakest_dbm = work.level_dbm[work.query[size - 1]]
    floor_dbm = max(pool.floor_dbm, weakest_dbm) if size == ROW_WIDTH - 1 else pool.floor_dbm
    reach = _shortlist(pool, work, table, sketches, size) + _SHORTLIST_SLACK_DB
    for lane in range(BLOCK_ROWS):
        if work.nearest[lane] >> 8 > reach:
            continue
        block = blocks[table.block[work.nearest[lane] & 0xFF]]
        own = block.owner[lane] == work.witness and work.ts - block.second[lane] < _OWN_ROWS_HIDDEN_S
        if block.owner[lane] != 0 and not own:
            _tally_row(pool, work, cells, block, lane, hidden, size, floor_dbm)


@kernel
def is_promising(work: Record, cell: int) -> bool:
    """Whether the last search makes the cell likely enough to be worth a prediction."""
    tally = work.tally[work.tally_of[cell]]
    return tally[_WIDE] > np.float32(0.06) * work.all_wide or tally[_NARROW] > np.float32(0.06) * work.all_narrow


@kernel
def read_opinion(work: Record, cell: Record, track: Record) -> None:
    """Copy into the track what the last search found of its cell."""
    tally = work.tally[work.tally_of[track.cell]]
    without_wide, without_narrow = work.all_wide - tally[_PLAIN_WIDE], work.all_narrow - tally[_PLAIN_NARROW]
    since_wide = since_narrow = np.float32(0)
    # Rows written since the cell was last heard, or in its last fault, must not teach that its absence is normal.
    if work.newest_match > cell.last_heard or cell.fault_until > 0:
        for match in range(work.matches):
            second, wide = work.match_second[match], work.match_weight[match]
            if second > cell.last_heard:
                since_wide += wide
                since_narrow += wide * wide * wide
            elif cell.fault_from <= second <= cell.fault_until:
                without_wide -= wide
                without_narrow -= wide * wide * wide
    # The small terms cover what rounding leaves of these differences.
    without_wide = max(without_wide - since_wide, np.float32(1e-5) * work.all_wide)
    without_narrow = max(without_narrow - since_narrow, np.float32(1e-5) * work.all_narrow)
    track.looked = True
    track.with_wide = np.log(tally[_WIDE] + np.float32(1e-3))
    track.without_wide = np.log(without_wide + np.float32(1e-3))
    track.with_narrow = np.log(tally[_NARROW] + _FAINT)
    track.without_narrow = np.log(without_narrow + _FAINT)
    track.with_lately = np.log1p(np.float32(100) * tally[_LATELY]) if tally[_LATELY] > 0 else np.float32(0)
    track.since_wide = np.log1p(np.float32(100) * since_wide) if since_wide > 0 else np.float32(0)
    track.since_narrow = since_narrow / (since_narrow + tally[_NARROW] + without_narrow + _FAINT)
    track.share = tally[_WIDE] / (tally[_WIDE] + without_wide + np.float32(0.01))
    track.usual_dbm = tally[_LEVEL] / (tally[_LEVEL_WEIGHT] + np.float32(1e-30)) + np.float32(LEVEL_ZERO_DBM)
