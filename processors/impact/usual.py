"""The sums from which a cell's usual traffic and its phones' other cover follow, and the kernel that adds to them."""

import math
from typing import Annotated

import numpy as np

from femtowatch.processors.kernels.compiler import Record, entry, kernel
from femtowatch.processors.kernels.index import UNKNOWN
from femtowatch.processors.kernels.records import F32, F64, Fields, Flag, Records, Time
from femtowatch.processors.kernels.slots import slot_for
from femtowatch.topics.triggers import NO_CELL, Kind

HOUR_S = 3600.0
DAY_S = 86_400.0
HOURS = 24
_FALLBACKS = 8
_MEMORY_DAYS = 7.0
_FALLBACK = int(Kind.FALLBACK)


class Usual(Fields):
    """One cell's sums. They fade over a week of the time for which it was watched with no alarm."""

    named_at: Time
    faulty_until: Time
    serves: Flag  # its traffic is being counted
    is_own: Flag  # it has served or scanned
    connections: F32
    connected_reports: F32  # those of the periods in which connections were counted
    compared: F32
    uncovered: F32
    reports: Annotated[np.ndarray, "f4", 2 * HOURS]  # by hour of working days, and then of weekends
    seconds: Annotated[np.ndarray, "f4", 2 * HOURS]
    fallbacks: Annotated[np.ndarray, "i4", _FALLBACKS]
    counts: Annotated[np.ndarray, "f4", _FALLBACKS]
    levels_dbm: Annotated[np.ndarray, "f4", _FALLBACKS]  # this and the next are means
    losses_db: Annotated[np.ndarray, "f4", _FALLBACKS]


class Feed(Fields):
    """The same for all cells together."""

    counted_until: Time
    tidied_at: Time
    cell_seconds: F64
    log_rates: F64  # Σ cell-seconds × ln(reports a second), over the cells in use
    reports: Annotated[np.ndarray, "f8", 2 * HOURS]
    seconds: Annotated[np.ndarray, "f8", 2 * HOURS]


@entry(_nrt=False)
def learn(rows: np.ndarray, hours: np.ndarray, numbers: np.ndarray, cells: Records[Usual], feed: Records[Feed]) -> None:
    """`numbers` gives the cell for each of the rows' names, and ends in UNKNOWN for NO_CELL."""
    for at, row in enumerate(rows):
        hour = hours[at]
        cell = numbers[row.cell]
        other = numbers[row.fap]
        if cell != UNKNOWN:
            cells[cell].is_own = True
            cells[cell].named_at = row.stamp
        if row.value <= 0:
            continue
        if row.cell == NO_CELL:
            _end_period(row, hour, cells, feed[0])
        elif cell != UNKNOWN and cells[cell].faulty_until <= row.ts:
            usual = cells[cell]
            if row.kind != _FALLBACK:
                _add_traffic(row, hour, usual, feed[0])
            elif other != UNKNOWN:
                cells[other].named_at = row.stamp
                _add_fallback(row, other, usual)


@kernel(_nrt=False)
def _add_traffic(row: Record, hour: int, usual: Usual, feed: Feed) -> None:
    if not usual.serves:  # another partition may have ended this period already
        usual.serves = True
        usual.seconds[hour] = min(max(feed.counted_until - row.ts, 0.0), HOUR_S)
    usual.reports[hour] += row.value
    usual.compared += row.expected
    usual.uncovered += row.observed
    if row.phone:
        usual.connections += row.phone
        usual.connected_reports += row.value


@kernel(_nrt=False)
def _add_fallback(row: Record, other: int, usual: Usual) -> None:
    chosen = slot_for(other, usual.fallbacks, usual.counts)
    if usual.fallbacks[chosen] != other:
        if usual.counts[chosen] > row.value:
            return
        usual.fallbacks[chosen] = other
        usual.counts[chosen] = 0
    usual.counts[chosen] += row.value
    weight = row.value / usual.counts[chosen]
    usual.levels_dbm[chosen] += weight * (row.observed - usual.levels_dbm[chosen])
    usual.losses_db[chosen] += weight * (row.expected - usual.losses_db[chosen])


@kernel(_nrt=False)
def _end_period(row: Record, hour: int, cells: Records[Usual], feed: Feed) -> None:
    """Every partition ends the period, and its time is counted once."""
    feed.reports[hour] += row.value
    if row.expected <= 0 or row.observed <= 0:
        return
    cell_seconds = row.phone * row.expected
    feed.cell_seconds += cell_seconds
    feed.log_rates += cell_seconds * math.log(row.observed / row.expected)
    ends = row.ts + row.expected
    seconds = min(ends - feed.counted_until, row.expected)
    if seconds <= 0:
        return
    feed.counted_until = ends
    hour_kept = math.exp(-seconds / HOUR_S / _MEMORY_DAYS)
    day_kept = math.exp(-seconds / DAY_S / _MEMORY_DAYS)
    feed.reports[hour] *= hour_kept
    feed.seconds[hour] = (feed.seconds[hour] + seconds) * hour_kept
    feed.cell_seconds *= day_kept
    feed.log_rates *= day_kept
    for cell in range(len(cells)):
        usual = cells[cell]
        if usual.serves and usual.faulty_until <= row.ts:
            usual.reports[hour] *= hour_kept
            usual.seconds[hour] = (usual.seconds[hour] + seconds) * hour_kept
            usual.connections *= day_kept
            usual.connected_reports *= day_kept
            usual.compared *= day_kept
            usual.uncovered *= day_kept
            for slot in range(_FALLBACKS):
                usual.counts[slot] *= day_kept
