"""The MBS stage's pass over trigger rows. It updates each cell's test, and stops where Python has to decide."""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.calibrate.threshold import PEAK_BINS, peak_bin
from femtowatch.processors.calibrated.mbs.outage_test import CellTest, add_miss, add_sensed, add_sighting, assess
from femtowatch.processors.calibrated.mbs.statistic import NO_PHONE
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.compiler import Record, as_int64, hot_entry, hot_kernel
from femtowatch.processors.kernels.index import UNKNOWN, number_of
from femtowatch.processors.kernels.records import F64, I64, Fields, Records, Time
from femtowatch.processors.notices.capacity import QUIET_S
from femtowatch.topics.triggers import BY_SENSORS, NO_CELL, SEVERAL, Kind

DONE, NEEDS_ROOM, TIMER_DUE, NEEDS_DECISION = range(4)


class Totals(Fields):
    """What the tests of all cells share."""

    clock: Time
    next_timer: Time
    threshold: F64
    watched: I64  # cells
    watched_s: F64  # cell-seconds
    peaks: Annotated[np.ndarray, "f8", PEAK_BINS]  # a histogram of the scores that were refuted
    refused: I64  # rows of cells that found no room here, since the last housekeeping
    refused_at: Time  # when either stage last had no room


@hot_entry
def phone_of(source: int, serial: int) -> int:
    """A number for a phone among all sources, each of which gives out serial numbers of its own."""
    return SEVERAL if serial == SEVERAL else source << 16 | serial


@hot_entry
def update(
    parameters: Records[Parameters],
    rows: np.ndarray,
    first: int,
    may_grow: bool,
    numbers: np.ndarray,
    free: np.ndarray,
    all_totals: Records[Totals],
    tests: Records[CellTest],
    misses: np.ndarray,
    views: np.ndarray,
) -> tuple[int, int]:
    """Take rows from `first` on. Returns why it stopped and at which row, which is taken only for NEEDS_DECISION."""
    p = parameters[0]
    totals = all_totals[0]
    for index in range(first, len(rows)):
        row = rows[index]
        if row.stamp >= totals.next_timer:
            return TIMER_DUE, index
        if row.source >= views.shape[1] or (free[0] < 2 and may_grow):
            return NEEDS_ROOM, index
        totals.watched_s += totals.watched * min(row.stamp - totals.clock, p.most_window_s)
        totals.clock = row.stamp
        cell = UNKNOWN if row.cell == NO_CELL else number_of(numbers, free, row.cell)
        if cell == UNKNOWN:
            if row.cell != NO_CELL or row.kind == Kind.FULL:
                if row.stamp - totals.refused_at >= QUIET_S:
                    totals.next_timer = row.stamp  # so that the notice goes out at once
                totals.refused += row.cell != NO_CELL
                totals.refused_at = row.stamp
            continue
        test = tests[cell]
        view = views[cell, row.source]
        phone = phone_of(as_int64(row.source), as_int64(row.phone))
        if row.kind == Kind.HEARD or row.kind == Kind.SENSED_ON:
            lease_s = np.float64(row.value) if row.kind == Kind.HEARD else 0.0
            if lease_s > 0:
                test.lateness_s = max(test.lateness_s, row.stamp - row.ts)
            add_sighting(test, view, row.ts, lease_s, phone)
            if row.ts > test.peak_since > 0:
                _count_refuted(totals, test)
            if test.alarmed:
                return NEEDS_DECISION, index
            if lease_s > 0 or test.misses == 0:
                continue
        elif row.kind == Kind.MISSED:
            miss = add_miss(test, misses[cell], views[cell])
            miss.ts = row.ts
            miss.nats = row.value
            miss.expected_dbm = row.expected
            miss.phone = phone
            miss.rows = 1
            miss.weak_nats = row.observed
            miss.fap = UNKNOWN if row.fap == NO_CELL else number_of(numbers, free, row.fap)
        elif row.kind == Kind.SENSED_OFF:
            add_sensed(p, test, row.ts, row.value)
        elif row.kind == Kind.WATCHED:
            totals.watched += not test.watched
            test.watched = True
            view.notice_s = row.value
            view.by_sensors = row.phone == BY_SENSORS
            if row.expected != 0:
                test.expected_dbm = row.expected
                test.heard_dbm = row.observed
            continue
        elif (row.kind == Kind.SERVED or row.kind == Kind.NOT_SERVING) and not _note_service(test, row):
            continue
        else:
            return NEEDS_DECISION, index
        if not test.alarmed:
            score, _, sensed_nats, since, left_out = assess(p, test, misses[cell], views[cell], row.stamp)
            if score >= totals.threshold:
                return NEEDS_DECISION, index
            if score > test.peak and left_out == NO_PHONE and sensed_nats == 0:
                test.peak = score
                test.peak_since = since
    return DONE, len(rows)


@hot_kernel
def _note_service(test: CellTest, row: Record) -> bool:
    """Whether the row bears on a suspicion. A source's refusals do not, if another has seen the cell serve since."""
    if row.kind == Kind.SERVED:
        test.last_served = max(test.last_served, row.ts)
        is_news = row.ts >= test.unserved_since
        unserved_since = np.inf
    else:
        is_news = row.ts >= test.last_served
        unserved_since = row.ts
    if is_news:
        test.unserved_since = unserved_since
    return is_news


@hot_kernel
def _count_refuted(totals: Totals, test: CellTest) -> None:
    """A silence has ended without an alarm, so its peak is a sample of what healthy cells score."""
    if test.peak > 0 and not test.alarmed:
        totals.peaks[peak_bin(np.float64(test.peak))] += 1
    test.peak = test.peak_since = 0.0


@hot_entry
def assess_cells(
    parameters: Records[Parameters],
    tests: Records[CellTest],
    misses: np.ndarray,
    views: np.ndarray,
    now: float,
    out: np.ndarray,
) -> None:
    """Write the fields of each cell's `Assessment` into a row of `out`."""
    for cell in range(len(tests)):
        found = assess(parameters[0], tests[cell], misses[cell], views[cell], now)
        out[cell, 0], out[cell, 1], out[cell, 2], out[cell, 3], out[cell, 4] = found
