"""The first stage's pass over a batch of reports."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated import benchmark, chance, phones, silence, weakness
from femtowatch.processors.calibrated.compiled import Record, entry, kernel
from femtowatch.processors.calibrated.directory import UNKNOWN
from femtowatch.processors.calibrated.layout import TRACKS
from femtowatch.processors.calibrated.service import weigh_service
from femtowatch.processors.calibrated.telling import tell
from femtowatch.topics.batch import ANONYMOUS
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.triggers import NO_CELL, Kind

BLOCKS_PER_CELL = 6
ROWS_PER_REPORT = 2 * MAX_CELLS_PER_REPORT + 4 * TRACKS
_FULLY_SAMPLED_REPORTS = 10_000
_FLOOR_QUANTILE = 0.02
_HOPELESS_NATS = 0.01
_LEARN_BELOW_NATS = 7.0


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
def _number(pool: Record, numbers: np.ndarray, free_cells: np.ndarray, name: int) -> int:
    """The cell's number, which it is given on first sight if there is room."""
    if numbers[name] == UNKNOWN and pool.free_cells > 0:
        pool.free_cells -= 1
        pool.block_allowance += BLOCKS_PER_CELL
        numbers[name] = free_cells[pool.free_cells]
    return numbers[name]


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
    pool.reports += 1
    if pool.reports == 1:
        pool.floor_dbm = weakest_dbm
    step_db = max(0.02, 3 / np.sqrt(pool.reports))
    pool.floor_dbm += step_db * (2 * _FLOOR_QUANTILE - (weakest_dbm < pool.floor_dbm))


@kernel
def _sample_weight(pool: Record) -> float:
    """How many reports this one stands for in learning, or 0 if it is not sampled."""
    rate = min(max(_FULLY_SAMPLED_REPORTS / pool.reports, pool.least_sample_rate), 1.0)
    pool.sample_credit += rate
    if pool.sample_credit < 1:
        return 0.0
    pool.sample_credit -= 1
    return 1 / rate


@kernel
def _consult_benchmark(work: Record, cells: np.ndarray, phone: Record, tracks: np.ndarray) -> None:
    """Note what the last search says of the cells that the report lacks, following any that it makes likely."""
    for number in range(phone.tracks):
        track = tracks[number]
        if track.looked:
            track.expected_hits += track.share * (track.run > 0)
        track.looked = False
        if track.listed_at < 0:
            track.chance = 1.0
            if track.hits > 0 or benchmark.is_promising(work, np.int64(track.cell)):
                benchmark.read_opinion(work, cells[track.cell], track)
            work.followed[work.tally_of[track.cell]] = True
    for tally in range(1, work.tallies + 1):
        cell = np.int64(work.tally_cell[tally])
        if not work.followed[tally] and benchmark.is_promising(work, cell):
            number = phones.follow(phone, tracks, cell)
            if number >= 0:
                benchmark.read_opinion(work, cells[cell], tracks[number])
        work.followed[tally] = False


@kernel
def _learn(
    pool: Record,
    work: Record,
    cells: np.ndarray,
    blocks: np.ndarray,
    sketches: np.ndarray,
    phone: Record,
    tracks: np.ndarray,
    weight: float,
) -> None:
    """Predict each cell as if it were not known whether the report lists it, and learn from the answer."""
    for number in range(phone.tracks):
        track = tracks[number]
        cell = cells[track.cell]
        # Suspects are left out before the answer is looked at, so that a fault is not learned and nothing is biased.
        if cell.sightings < silence.LEARNING_SIGHTINGS or max(cell.evidence, cell.weakness) > _LEARN_BELOW_NATS:
            continue
        position = np.int64(track.listed_at)
        hide = position >= 0 and work.moved
        if hide:
            benchmark.search(pool, work, cells, blocks, sketches, position)
            if track.hits > 0 or benchmark.is_promising(work, np.int64(track.cell)):
                benchmark.read_opinion(work, cell, track)
                if track.share > 0.1:
                    residual_db = np.float64(work.level_dbm[position] - track.usual_dbm)
                    weakness.learn_residual(pool, weakness.benchmark_source(work, track), residual_db)
        if position >= 0 and phones.is_current(track):
            weakness.learn_residual(pool, weakness.step_source(work, track), weakness.step_db(work, track))
        if track.hits > 0 or track.looked:
            nats = chance.learn(pool, work, phone, track, cell)
            if position >= 0 and track.place_hits < 2:
                silence.note_witness(
                    cell, weight * nats, phones.expected_dbm(track), np.float64(work.level_dbm[position])
                )
        if hide:
            track.looked = False


@kernel
def _weigh_misses(
    pool: Record, work: Record, out: np.ndarray, cells: np.ndarray, phone: Record, tracks: np.ndarray
) -> None:
    for number in range(phone.tracks):
        track = tracks[number]
        if track.listed_at >= 0 or track.chance < _HOPELESS_NATS or not (track.hits or track.looked):
            continue
        cell = cells[track.cell]
        silent_s = work.ts - cell.last_heard
        if silent_s <= 0 or cell.sightings < silence.LEARNING_SIGHTINGS or track.cell == work.serving:
            continue
        # Most cells are heard again at once; only a surprising miss is worth predicting before that.
        if silent_s < pool.interval_s and cell.weakness < weakness.LOOK_NATS and not (track.hits and track.run < 3):
            continue
        nats = track.chance = chance.miss_nats(pool, work, phone, track)
        if nats < _HOPELESS_NATS:
            continue
        level_dbm = phones.expected_dbm(track)
        weak_nats = weakness.miss_nats_if_weak(pool, cell, track, nats, level_dbm)
        if weakness.is_weak(cell):
            nats -= weak_nats
        weakness.add_miss(work, out, cell, np.int64(track.cell), weak_nats)
        silence.missed(pool, work, out, cell, np.int64(track.cell), track, nats, level_dbm)


@kernel
def _weigh_level(
    pool: Record,
    work: Record,
    out: np.ndarray,
    cells: np.ndarray,
    blocks: np.ndarray,
    sketches: np.ndarray,
    track: Record,
) -> None:
    """A level counts when it steps, and once for each place while the cell is under suspicion."""
    number = np.int64(track.cell)
    cell = cells[number]
    level_dbm = np.float64(work.level_dbm[track.listed_at])
    stepped = track.place_hits > 0 and abs(level_dbm - track.level_dbm) > phones.STEP_DB
    if not stepped and (cell.weakness == 0 or work.ts < cell.weak_since):
        return
    expected_dbm = np.float64(track.level_dbm)
    if stepped or (track.hits > 0 and track.heard_at < cell.weak_since):
        step_db, source = weakness.step_db(work, track), weakness.step_source(work, track)
        nats = weakness.level_nats(pool, source, step_db)
    elif cell.weakness < weakness.LOOK_NATS:
        nats = -weakness.LOOK_NATS
    elif track.judged_run != cell.weak_run:
        looked = track.looked
        benchmark.search(pool, work, cells, blocks, sketches, np.int64(track.listed_at))
        benchmark.read_opinion(work, cell, track)
        track.looked = looked
        nats, expected_dbm = weakness.UNEXPECTED_NATS, level_dbm
        if track.share > 0.05:
            expected_dbm = np.float64(track.usual_dbm)
            nats = weakness.level_nats(pool, weakness.benchmark_source(work, track), level_dbm - expected_dbm)
    else:
        return
    weakness.add_level(work, out, cell, number, nats, expected_dbm, level_dbm)
    track.judged_run = cell.weak_run


@entry
def scan(
    reports: Reports,
    first: int,
    pools: np.ndarray,
    works: np.ndarray,
    cells: np.ndarray,
    free_cells: np.ndarray,
    blocks: np.ndarray,
    sketches: np.ndarray,
    free_blocks: np.ndarray,
    phone_records: np.ndarray,
    all_tracks: np.ndarray,
    phone_index: np.ndarray,
    free_phones: np.ndarray,
    out: np.ndarray,
) -> int:
    """Process reports from `first` on. Stops before one that needs room made or chores done, and returns its index."""
    pool, work = pools[0], works[0]
    for index in range(first, len(reports.ts)):
        begin, end = reports.start[index], reports.start[index + 1]
        if (
            reports.stamp[index] >= pool.chores_at
            or (pool.free_cells <= end - begin and pool.reports >= pool.admit_from)
            or pool.free_blocks < 2
            or pool.free_phones == 0
            or work.rows + ROWS_PER_REPORT > len(out)
        ):
            return index
        work.stamp, work.ts = reports.stamp[index], reports.ts[index]
        if np.floor(work.stamp) > pool.second:
            pool.second = np.floor(work.stamp)
            tell(work, out, Kind.TICK, np.int64(NO_CELL), work.stamp, 0.0)
        work.listed = 0
        for at in range(begin, min(end, begin + MAX_CELLS_PER_REPORT)):
            cell = _number(pool, reports.numbers, free_cells, reports.cell[at])
            if cell != UNKNOWN:
                _list_cell(work, cell, reports.rsrp_dbm[at])
        if work.listed == 0:
            continue
        work.serving = _number(pool, reports.numbers, free_cells, reports.serving[index])
        for position in range(work.listed):
            work.position[work.cell[position]] = position + 1
        _learn_floor(pool, work)

        # Anonymous reports are followed as one phone for each serving cell.
        pseudonym = reports.phone[index] if reports.phone[index] != ANONYMOUS else np.uint64(work.serving + 2)
        number = phones.find_phone(pool, phone_index, phone_records, free_phones, pseudonym, work.ts)
        phone, tracks = phone_records[number], all_tracks[number]
        work.witness = phone.serial
        if not phones.is_repeat(work, phone):
            phones.compare(pool, work, phone, tracks)
            if work.moved:
                phones.start_place(phone, tracks)
                benchmark.search(pool, work, cells, blocks, sketches, np.int64(-1))
                _consult_benchmark(work, cells, phone, tracks)
            weight = _sample_weight(pool)
            if weight > 0:
                _learn(pool, work, cells, blocks, sketches, phone, tracks, weight)
            _weigh_misses(pool, work, out, cells, phone, tracks)
            for position in range(work.listed):
                weakness.end_silence(cells[work.cell[position]])
                if work.track[position] >= 0:
                    _weigh_level(pool, work, out, cells, blocks, sketches, tracks[work.track[position]])
            weigh_service(pool, work, out, cells, phone, tracks)
            phones.remember(work, phone, tracks)
            benchmark.file_place(pool, work, phone, tracks, cells, blocks, sketches, free_blocks)
            if work.moved:
                phones.drop_faded(phone, tracks)
        phone.ts = work.ts
        for position in range(work.listed):
            silence.sighted(work, out, cells[work.cell[position]], np.int64(work.cell[position]))
            work.position[work.cell[position]] = 0
    return len(reports.ts)
