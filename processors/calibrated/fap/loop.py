"""The first stage's pass over a batch of reports: for each, look up, learn, score, and remember."""

from typing import Any

import numpy as np

from femtowatch.processors.calibrated.fap import learning, scoring
from femtowatch.processors.calibrated.fap.state import Cells, Model, Partition, TrainingSamples
from femtowatch.processors.calibrated.faults import traffic
from femtowatch.processors.calibrated.predict.benchmark import Benchmark, file_place
from femtowatch.processors.calibrated.predict.estimates import estimate_absent
from femtowatch.processors.calibrated.predict.feed import learn_floor, run_clock
from femtowatch.processors.calibrated.predict.neighbours import NOTHING_HIDDEN, find_neighbours
from femtowatch.processors.calibrated.predict.phones import PhoneTable, find_phone, home_slot, is_repeat
from femtowatch.processors.calibrated.predict.presence import Predictor
from femtowatch.processors.calibrated.predict.report import NewCells, read_report
from femtowatch.processors.calibrated.predict.tracks import TRACKS, compare, drop_faded, remember, start_place
from femtowatch.processors.calibrated.triggers import BUFFER_ROWS, emit
from femtowatch.processors.kernels.columns import Columns
from femtowatch.processors.kernels.compiler import as_int64, hot_entry, hot_inline
from femtowatch.processors.kernels.prefetch import prefetch
from femtowatch.topics.batch import ANONYMOUS, Measured
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.triggers import FULL_EVERY_S, NO_CELL, SEVERAL, Kind

# Three rows for a listed cell, two for a missed one, two for a reviewed one, and a few for the report itself.
_MOST_ROWS_PER_REPORT = 3 * MAX_CELLS_PER_REPORT + 2 * TRACKS + 2 * scoring.REVIEWS_PER_REPORT + 8
_TICK = as_int64(Kind.TICK)
_FULL = as_int64(Kind.FULL)


@hot_entry
def run(
    reports: Columns,
    new: NewCells,
    measured: Measured,
    sites: np.ndarray,
    first: int,
    may_grow: bool,
    own: Partition,
    cells: Cells,
    benchmark: Benchmark,
    phones: PhoneTable,
    samples: TrainingSamples,
) -> int:
    """Process reports from `first` on. Stops before one that needs room or housekeeping, and returns its index.

    `sites` has the eNB of each report, or is empty.
    """
    p = own.parameters[0]
    progress = own.progress[0]
    feed = own.feed[0]
    report = own.report[0]
    triggers = own.triggers[0]
    predictor = Predictor(feed, own.network[0], own.layers[0])
    model = Model(
        predictor,
        own.search[0],
        own.sampler[0],
        own.easy_errors[0],
        own.residuals[0],
        own.feed_bursts[0],
        own.reliability,
        own.refusals,
    )
    for index in range(first, len(reports.ts)):
        free_cells = new.free[0]
        if (
            reports.stamp[index] >= progress.housekeeping_at
            or (free_cells <= reports.start[index + 1] - reports.start[index] and may_grow)
            or benchmark.free_blocks[0] < 2
            or phones.free[0] == 0
            or triggers.count + _MOST_ROWS_PER_REPORT > BUFFER_ROWS
        ):
            return index
        _prefetch_next(reports, index, cells, benchmark, phones)
        feed.reports += 1
        refused = read_report(report, reports, new, measured, index)
        benchmark.allowance[0].blocks += p.blocks_per_cell * (free_cells - new.free[0])
        if np.floor(report.stamp) > progress.ticked_at:
            progress.ticked_at = np.floor(report.stamp)
            emit(triggers, report, _TICK, as_int64(NO_CELL), report.stamp, 0.0)
        progress.refused += refused
        if refused and report.stamp >= progress.full_at + FULL_EVERY_S:
            progress.full_at = report.stamp
            emit(triggers, report, _FULL, as_int64(NO_CELL), report.stamp, 0.0)
        run_clock(p, feed, report.stamp)
        if report.listed == 0:
            report.phone = SEVERAL
            traffic.add_report(p, feed, cells.traffic, report, False, triggers)
            continue
        learn_floor(p, feed, report.level_dbm[report.listed - 1])

        # Anonymous reports are followed as one phone for each serving cell.
        pseudonym: Any = reports.phone[index] if reports.phone[index] != ANONYMOUS else np.uint64(report.serving + 2)
        number = find_phone(p, feed, phones, pseudonym, report.ts)
        phone = phones.phones[number]
        tracks = phones.tracks[number]
        report.phone = phone.serial
        traffic.add_report(p, feed, cells.traffic, report, phone.serving != report.serving, triggers)
        if len(sites) and sites[index] and report.serving >= 0:
            cells.traffic[report.serving].site = sites[index]
        if not is_repeat(report, phone):
            change = compare(p, feed, report, phone, tracks)
            if change.moved:
                start_place(phone, tracks)
            if change.searches:
                phone.search_ts = report.ts
                hidden = as_int64(NOTHING_HIDDEN)
                find_neighbours(p, model.search, benchmark, cells.status, report, feed.floor_dbm, hidden)
                estimate_absent(p, model.search, cells.status, phone, tracks)
            learning.learn(p, model, cells, benchmark, report, change, phone, tracks, samples)
            scoring.score_misses(p, model, cells, report, change, phone, tracks, triggers)
            scoring.score_levels(p, model, cells, benchmark, report, change, tracks, triggers)
            scoring.score_service(p, model, cells.service, report, change, phone, tracks, triggers)
            remember(p, feed, report, change, phone, tracks)
            file_place(p, benchmark, report, phone, tracks)
            if change.searches:
                drop_faded(p, phone, tracks)
        phone.ts = report.ts
        scoring.score_sightings(p, model, cells, report, triggers)
        scoring.score_power_cut(p, cells, report, feed.reports % len(cells.status), triggers)
        scoring.review_silences(p, feed, cells, report, triggers)
    return len(reports.ts)


@hot_inline
def _prefetch_next(reports: Columns, index: int, cells: Cells, benchmark: Benchmark, phones: PhoneTable) -> None:
    if index + 2 >= len(reports.ts):
        return
    prefetch(phones.slots, home_slot(phones.slots, reports.phone[index + 2]), 1)
    phone = phones.slots[home_slot(phones.slots, reports.phone[index + 1])]
    prefetch(phones.phones, phone, 80)
    prefetch(phones.tracks, phone, 1024)
    serving = reports.numbers[reports.serving[index + 1]]
    prefetch(benchmark.tables, serving, 32)
    prefetch(cells.service, serving, 80)
    prefetch(cells.traffic, serving, 120)
    for at in range(reports.start[index + 1], reports.start[index + 2]):
        cell = reports.numbers[reports.cell[at]]
        prefetch(cells.status, cell, 64)
        prefetch(cells.silence, cell, 56)
        prefetch(cells.degradation, cell, 40)
        prefetch(cells.delayed, cell, 1)
        prefetch(cells.coverage, cell, 40)
