"""What phones measure and report. Times are seconds since the start of the run.

A phone's reading of a cell is, in dBm and rounded to a whole number,

    reference-signal power + drift − path loss − shadowing + body offset + slow fading + noise

less the drop of a fault. Handover compares the same levels without the noise, as a phone's layer 3
filter would, and adds `hysteresis_db` to the serving cell.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.kernels.compiler import Record, entry, kernel
from femtowatch.simulator.town.keyed_random import mix, normal, uniform, wave
from femtowatch.simulator.town.phones import NONE, at_home, locate, reconnect
from femtowatch.simulator.town.radio import link_loss_db
from femtowatch.topics.batch import ANONYMOUS
from femtowatch.topics.messages import MAX_RSRP_DBM

# A phone's link to one nearby cell at one moment, were the cell healthy.
LINK = np.dtype(
    [
        ("mean_dbm", np.float64),  # what the place alone decides
        ("fading_key", np.int64),
        ("level_dbm", np.float64),  # filtered, as handover sees it
        ("reading_dbm", np.float64),
        ("cell", np.int32),
        ("missed", np.bool_),
        ("barred", np.bool_),
    ],
    align=True,
)
# A place in a list: the serving cell, then the neighbours from the strongest down, then NONE.
ENTRY = np.dtype([("cell", np.int32), ("rsrp_dbm", np.float32)])

# What a report's draws are for. Those for one cell take its index, from 0 up.
_BARE, _STALE, _LATE, _DELAY, _DROP, _MISS = range(-7, -1)


class Reports(NamedTuple):
    """Reports as rows of equal width."""

    ts: NDArray[np.float64]
    arrival: NDArray[np.float64]
    phone: NDArray[np.int64]
    entries: np.ndarray  # of ENTRY

    @classmethod
    def empty(cls, rows: int, width: int) -> "Reports":
        return cls(np.empty(rows), np.empty(rows), np.empty(rows, np.int64), np.empty((rows, width), ENTRY))

    def take(self, rows: NDArray[np.intp]) -> "Reports":
        return Reports._make(column.take(rows, axis=0) for column in self)


@entry
def report_until(
    town: Record,
    cells: np.ndarray,
    nearby: NDArray[np.int32],
    phones: np.ndarray,
    lists: np.ndarray,
    links: np.ndarray,
    until: float,
    out: Reports,
) -> int:
    """Write all reports before `until` to `out`, phone by phone, and count them.

    `lists` holds each phone's last list, and a spare row. `links` is scratch space.
    """
    count = 0
    for index in range(len(phones)):
        phone = phones[index]
        entries = lists[index]
        last_x_m = last_y_m = math.nan
        while phone.next_report < until:
            if phone.next_report >= phone.connection_end:
                reconnect(town, phone)
                continue
            t = phone.next_report
            phone.next_report += town.period_s
            key = mix(mix(phone.key, 0), int(t * 1000))
            if not _repeats(town, cells, phone, t, key):
                x_m, y_m = locate(town, phone, t)
                if x_m != last_x_m or y_m != last_y_m:
                    _set_up_links(town, cells, nearby, phone, x_m, y_m, links)
                    last_x_m = x_m
                    last_y_m = y_m
                _measure(town, phone, t, key, links)
                _report(town, cells, phone, t, key, links, entries, lists[-1])
            if phone.listed:
                late = uniform(key, _LATE) < town.late_share
                out.ts[count] = t
                out.arrival[count] = t + late * town.late_s * uniform(key, _DELAY)
                out.phone[count] = ANONYMOUS if phone.anonymous else phone.id
                for place in range(len(entries)):
                    out.entries[count, place] = entries[place]
                count += 1
    return count


@kernel
def _faulty(cell: Record, t: float) -> bool:
    return cell.fault_start <= t < cell.fault_end


@kernel
def _lost_serving(cells: np.ndarray, phone: Record, t: float) -> bool:
    return phone.serving != NONE and _faulty(cells[phone.serving], t) and cells[phone.serving].not_serving


@kernel
def _repeats(town: Record, cells: np.ndarray, phone: Record, t: float, key: int) -> bool:
    """Whether the phone sends its last list again, even with a neighbour in it that has died since."""
    return phone.listed > 0 and uniform(key, _STALE) < town.stale_share and not _lost_serving(cells, phone, t)


@kernel
def _set_up_links(
    town: Record, cells: np.ndarray, nearby: NDArray[np.int32], phone: Record, x_m: float, y_m: float, links: np.ndarray
) -> None:
    """Set up the links of a phone that has moved."""
    indoors = at_home(phone, x_m, y_m)
    squares = len(nearby)
    column = min(max(int(x_m / town.side_m * squares), 0), squares - 1)
    row = min(max(int(y_m / town.side_m * squares), 0), squares - 1)
    for place in range(len(links)):
        index = nearby[column, row, place]
        cell = cells[index]
        link = links[place]
        own = index == phone.own_fap
        link.cell = index
        link.mean_dbm = cell.rs_dbm + cell.drift_db - link_loss_db(town, cell, x_m, y_m, indoors, indoors and own)
        link.fading_key = phone.key ^ cell.key
        link.barred = cell.closed and not own


@kernel
def _measure(town: Record, phone: Record, t: float, key: int, links: np.ndarray) -> None:
    bare = uniform(key, _BARE) < town.bare_share
    # Most links are over 4 deviations below the floor, and need no draws.
    inaudible_dbm = town.floor_dbm - phone.body_db - 4 * math.hypot(town.fading_db, town.noise_db)
    for place in range(len(links)):
        link = links[place]
        if link.mean_dbm < inaudible_dbm:
            link.level_dbm = link.reading_dbm = -math.inf
            continue
        link.level_dbm = link.mean_dbm + phone.body_db + town.fading_db * wave(link.fading_key, t / town.fading_s)
        link.reading_dbm = link.level_dbm + town.noise_db * normal(key, link.cell)
        if town.miss_burst_s:
            miss = uniform(~link.fading_key, int(t / town.miss_burst_s + uniform(link.fading_key, _MISS)))
        else:
            miss = uniform(~key, link.cell)
        link.missed = bare or miss < town.miss_rate


@kernel
def _report(
    town: Record,
    cells: np.ndarray,
    phone: Record,
    t: float,
    key: int,
    links: np.ndarray,
    entries: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Make the phone's list, and note the faults that it is the first to be able to show."""
    phone.listed = _fill_list(town, cells, phone, t, links, np.int32(NONE), entries)
    for link in links:
        cell = cells[link.cell]
        if phone.listed and _faulty(cell, t) and t < cell.first_witness:
            listed = _fill_list(town, cells, phone, t, links, link.cell, spare)
            # A cell that is on the air but not serving is missed only by one that it would have served.
            for place in range(listed if cell.drop_db else 1):
                if spare[place].cell == link.cell:
                    cell.first_witness = t
    if _lost_serving(cells, phone, t) and uniform(key, _DROP) < town.drop_share:
        phone.id = mix(phone.id, _DROP)
    phone.serving = entries[0].cell


@kernel
def _fill_list(
    town: Record,
    cells: np.ndarray,
    phone: Record,
    t: float,
    links: np.ndarray,
    as_healthy: np.int32,
    entries: np.ndarray,
) -> int:
    """Fill a list as if the cell `as_healthy` had no fault, and give its length: 0 if no cell can serve."""
    for slot in entries:
        slot.cell = NONE
        slot.rsrp_dbm = -math.inf
    best_dbm = -math.inf
    for link in links:
        cell = cells[link.cell]
        faulty = link.cell != as_healthy and _faulty(cell, t)
        drop_db = cell.drop_db if faulty else 0.0
        usable = link.level_dbm - drop_db >= town.floor_dbm and not link.barred and not (faulty and cell.not_serving)
        rank_dbm = link.level_dbm - drop_db + (town.hysteresis_db if link.cell == phone.serving else 0.0)
        if usable and rank_dbm > best_dbm:
            best_dbm = rank_dbm
            entries[0].cell = link.cell
            entries[0].rsrp_dbm = _quantise(max(link.reading_dbm - drop_db, town.floor_dbm))
    if entries[0].cell == NONE:
        return 0

    listed = 1
    floor_dbm = max(town.floor_dbm, entries[0].rsrp_dbm - town.dynamic_range_db)
    for link in links:
        cell = cells[link.cell]
        reading_dbm = link.reading_dbm - (cell.drop_db if link.cell != as_healthy and _faulty(cell, t) else 0.0)
        if reading_dbm >= floor_dbm and not link.missed and link.cell != entries[0].cell:
            listed = _insert(entries, listed, link.cell, _quantise(reading_dbm))
    return listed


@kernel
def _quantise(level_dbm: float) -> float:
    return min(np.rint(level_dbm), MAX_RSRP_DBM)


@kernel
def _insert(entries: np.ndarray, listed: int, cell: int, rsrp_dbm: float) -> int:
    """Put a neighbour in its place by strength, pushing the weakest off a full list, and give the new length."""
    place = listed
    while place > 1 and entries[place - 1].rsrp_dbm < rsrp_dbm:
        if place < len(entries):
            entries[place] = entries[place - 1]
        place -= 1
    if place < len(entries):
        entries[place].cell = cell
        entries[place].rsrp_dbm = rsrp_dbm
    return min(listed + 1, len(entries))
