"""The pass over a batch: read each report, run the tests, and write it out as the detector should see it."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.feed_changes import levels, lists, moves, neighbours, phantoms, phones, renames, replans
from femtowatch.processors.feed_changes.records import (
    GIVEN,
    NEIGHBOURS,
    NONE,
    SMALL_NUMBER,
    Cell,
    Feed,
    Fingerprint,
    Report,
    Source,
)
from femtowatch.processors.feed_changes.scopes import DAY_S, MANY_SOURCES, count_report, has_short_lists
from femtowatch.processors.kernels.columns import Columns
from femtowatch.processors.kernels.compiler import as_float32, hot_entry, hot_inline, hot_kernel
from femtowatch.processors.kernels.index import UNKNOWN, number_of
from femtowatch.processors.kernels.prefetch import prefetch
from femtowatch.processors.kernels.records import NEVER, Records
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT

MOST_MEASURED = NEIGHBOURS + 3  # for one report
MOST_PHONES = 1 << 17


class NewCells(NamedTuple):
    """For the names of a batch that have no number yet."""

    free: np.ndarray  # a stack of numbers
    forms: np.ndarray  # by name
    stems: np.ndarray


class Outgoing(NamedTuple):
    """The repaired columns, and those of `Measured`, with cells as in `Report`."""

    start: np.ndarray
    is_visit: np.ndarray
    floor_dbm: np.ndarray
    measured_start: np.ndarray
    measured_cell: np.ndarray
    phone: np.ndarray
    serving: np.ndarray
    cell: np.ndarray
    rsrp_dbm: np.ndarray


@hot_entry
def run(
    incoming: Columns,
    new: NewCells,
    first: int,
    end: int,
    may_grow: bool,
    slots: np.ndarray,
    reports: Records[Report],
    out: Outgoing,
    feeds: Records[Feed],
    sources: Records[Source],
    cells: Records[Cell],
    by_id: Records[Fingerprint],
    linked: Records[Fingerprint],
) -> int:
    """Process reports from `first` to `end`. Stops before one that needs room or a review, and returns its index."""
    feed = feeds[0]
    report = reports[0]
    for index in range(first, end):
        written = out.measured_start[index]
        if (
            feed.has_news
            or incoming.stamp[index] >= feed.review_at
            or (new.free[0] <= incoming.start[index + 1] - incoming.start[index] and may_grow)
            or feed.phones == len(by_id)
            or feed.linked + 1 == len(linked) < MOST_PHONES
            or written + MOST_MEASURED > len(out.measured_cell)
        ):
            return index
        _prefetch_next(incoming, index, sources, cells, by_id, slots)
        _read(feed, cells, report, incoming, new, index)
        measured = 0
        if report.serving >= 0:
            if feed.of_scans:
                _test_scan(feed, sources, cells, report, linked[0])
            else:
                measured = _test(feed, sources, cells, by_id, linked, slots, report, out.measured_cell[written:])
        out.phone[index] = report.phone
        out.serving[index] = report.serving
        out.is_visit[index] = report.is_visit
        out.floor_dbm[index] = report.floor_dbm
        out.measured_start[index + 1] = written + measured
        start = out.start[index]
        out.start[index + 1] = start + report.size
        for at in range(report.size):
            out.cell[start + at] = report.cell[at]
            out.rsrp_dbm[start + at] = report.dbm[at]
    return end


@hot_entry
def renumber(column: np.ndarray, numbers: np.ndarray, used: np.ndarray, count: int) -> int:
    """Number a column's cells from `count` on, in place, and list them in `used`. Returns the new count."""
    for at, cell in enumerate(column):
        if numbers[cell] == NONE:
            numbers[cell] = count
            used[count] = cell
            count += 1
        column[at] = numbers[cell]
    return count


@hot_inline
def _prefetch_next(
    incoming: Columns,
    index: int,
    sources: Records[Source],
    cells: Records[Cell],
    by_id: Records[Fingerprint],
    slots: np.ndarray,
) -> None:
    if index + 2 >= len(incoming.ts):
        return
    prefetch(slots, phones.home_slot(slots, incoming.phone[index + 2]), 1)
    prefetch(by_id, slots[phones.home_slot(slots, incoming.phone[index + 1])], 184)
    prefetch(sources, incoming.numbers[incoming.serving[index + 1]], 640)
    for at in range(incoming.start[index + 1], incoming.start[index + 2]):
        prefetch(cells, incoming.numbers[incoming.cell[at]], 64)


@hot_inline
def _read(feed: Feed, cells: Records[Cell], report: Report, incoming: Columns, new: NewCells, index: int) -> None:
    """Put a report in place of the last one, with renamed cells under their old numbers and no id that is no cell."""
    feed.reports += 1
    report.serial = feed.reports
    report.now = incoming.stamp[index]
    report.ts = incoming.ts[index]
    report.phone = incoming.phone[index]
    report.lost_server = NONE
    report.has_new_id = report.is_visit = False
    report.floor_dbm = -np.inf
    report.serving_dbm = 0.0
    if feed.began_at == NEVER:
        feed.began_at = report.now
    serving = _number(feed, cells, report, incoming, new, incoming.serving[index])
    if serving >= 0:
        if not cells[serving].is_plain:
            cells[serving].is_real = True
            serving = renames.resolved(feed, cells, serving, report)
        cells[serving].served_at = report.ts
    report.serving = serving
    size = others = 0
    top_dbm = as_float32(-np.inf)
    weakest_dbm = as_float32(np.inf)
    first = incoming.start[index]
    for at in range(first, min(incoming.start[index + 1], first + MAX_CELLS_PER_REPORT)):
        number = incoming.numbers[incoming.cell[at]]
        dbm = incoming.rsrp_dbm[at]
        if number == UNKNOWN:
            number = _number(feed, cells, report, incoming, new, incoming.cell[at])
        if number >= 0:
            if not cells[number].is_plain:
                number = _vetted(feed, cells, report, number, dbm)
            cell = cells[number]
            if cell.listed_in == report.serial:  # it is left out, or listed under both its ids
                report.is_edited = True
                continue
            if (report.serial - cell.listed_in) * cell.sightings > moves.ABSENT_SIGHTINGS * report.serial:
                cell.returned_at = report.now
            cell.listed_in = report.serial
            cell.dbm = dbm
        report.cell[size] = number
        report.dbm[size] = dbm
        size += 1
        top_dbm = max(top_dbm, dbm)
        if number == serving:
            report.serving_dbm = dbm
        else:
            others += 1
            weakest_dbm = min(weakest_dbm, dbm)
    report.size = size
    report.neighbours = others
    report.top_dbm = top_dbm
    report.weakest_dbm = weakest_dbm


@hot_kernel
def _number(feed: Feed, cells: Records[Cell], report: Report, incoming: Columns, new: NewCells, name: int) -> int:
    if incoming.numbers[name] != UNKNOWN:
        return incoming.numbers[name]
    number = number_of(incoming.numbers, new.free, name)
    if number == UNKNOWN:
        return ~name
    cell = cells[number]
    cell.form = new.forms[name]
    cell.is_real = feed.of_scans  # a sensor may well hear a cell at one level
    cell.stem = new.stems[name]
    cell.first_heard = report.ts
    cell.first_visit = cell.served_visit = feed.visits
    cell.is_new = report.now > feed.began_at + renames.LEARNING_S and cell.form != GIVEN
    if cell.form == SMALL_NUMBER:
        feed.small_numbers += 1
    return number


@hot_kernel
def _vetted(feed: Feed, cells: Records[Cell], report: Report, number: int, dbm: float) -> int:
    """The number under which an id that is not yet plainly a cell goes on. One that is left out counts as listed."""
    cell = cells[number]
    phantoms.watch(feed, cell, report, dbm)
    known_as = number if cell.is_left_out else renames.resolved(feed, cells, number, report)
    if cell.is_left_out or known_as != number:
        cell.sightings += 1
        cell.heard_at = report.ts
        cell.listed_in = report.serial
        cell.dbm = dbm
    if cell.is_left_out:
        feed.has_news |= cell.sightings == phantoms.NAMED_SIGHTINGS
        return number
    report.has_new_id |= cell.is_new
    cell.is_plain = cell.is_real and not cell.is_new and cell.old_id == NONE and cell.new_id == NONE
    return known_as


@hot_inline
def _test(
    feed: Feed,
    sources: Records[Source],
    cells: Records[Cell],
    by_id: Records[Fingerprint],
    linked: Records[Fingerprint],
    slots: np.ndarray,
    report: Report,
    measured: np.ndarray,
) -> int:
    """Test and repair the report. Returns how many cells were written into `measured`."""
    source = sources[report.serving]
    count_report(feed.scope, feed, report.now)
    count_report(source.scope, feed, report.now)
    levels.watch_blanks(feed, feed.scope.levels, report, MANY_SOURCES)
    if not feed.scope.levels.is_blank:
        levels.watch_blanks(feed, source.scope.levels, report, 1)
    if report.size == 0:
        return 0
    last = phones.find(feed, slots, by_id, report.phone)
    step = phones.compare(cells, report, last)
    last = phones.follow(feed, source, cells, linked, report, last, step)
    if report.is_linked:
        step = phones.compare(cells, report, last)
    report.is_visit = last.serving != report.serving
    levels.watch_ceiling(feed, source, report, last)
    is_saturated = levels.is_saturated(feed, source)
    if not is_saturated and phones.is_frozen(feed, source, report, last, step):
        last.ts = report.ts
        report.size = 0
        report.is_edited = True
        return 0
    _note_heard(cells, report, not is_saturated and not report.is_visit and step.distance_db2 > 0)
    report.lost_server = phones.lost_server(cells, report, last)
    if report.has_new_id:
        renames.watch(feed, sources, cells, report, last)
    lists.give_verdicts(feed, sources, cells, report)
    if not (report.is_visit and last.size):  # a phone that is handed to and fro is one sample, not many
        if not is_saturated:
            levels.watch_shift(feed, source, cells, report, last, step)
        lists.watch(feed, source, cells, report, last, step)
    lists.watch_carrier(feed, cells, report)
    is_new_phone = last.size == 0
    phones.remember(last, report)

    lacks_replaced = replans.is_under_way(feed, report.now) and replans.watch(feed, source, cells, report)
    if report.has_new_id:
        renames.withhold(feed, sources, cells, report)
        source = sources[report.serving]
    since = lists.restricted_since(feed, source, report.now)
    offset_db = levels.offset_db(feed, source)
    is_comparable = not (report.has_new_id or is_saturated or feed.unmatched_since > report.now - DAY_S)
    if is_new_phone and report.serving_dbm and is_comparable:
        moves.watch(feed, source, cells, report, offset_db)
    if report.is_visit or since > NEVER:
        neighbours.note_listed(source, report)
    if report.is_visit and report.floor_dbm < np.inf and source.moved_nats < moves.DOUBT_NATS and not lacks_replaced:
        if not is_saturated:
            neighbours.learn_levels(source, cells, report, offset_db)
        if not has_short_lists(feed, source):
            neighbours.learn_lists(feed, source, cells, report, offset_db)
            if is_new_phone:
                neighbours.learn_length(source, report)
    if is_saturated or offset_db != 0:
        levels.repair(feed, source, report)
    if since > NEVER:
        report.is_edited = True
        lists.raise_floor(feed, source, report, since, offset_db)
        if not lists.is_cut_short(feed, source, since):
            return _list_measured(feed, source, cells, report, since, measured)
    if feed.replaced != NONE and replans.is_replaced(feed, cells[feed.replaced], report.now):
        return _list_measured(feed, source, cells, report, feed.began_at, measured)
    return 0


@hot_kernel
def _list_measured(
    feed: Feed, source: Source, cells: Records[Cell], report: Report, since: float, measured: np.ndarray
) -> int:
    """Write the cells whose absence counts, and return their number. The source must have listed them `since`."""
    report.is_edited = True
    measured[0] = report.serving
    measured[1] = report.lost_server
    count = 1 if report.lost_server == NONE else 2
    for at in range(source.known):
        cell = source.cell[at]
        if source.neighbour[at].listed_at >= since and not replans.is_replaced(feed, cells[cell], report.now):
            measured[count] = cell
            count += 1
    return count


@hot_kernel
def _test_scan(feed: Feed, sources: Records[Source], cells: Records[Cell], report: Report, blank: Fingerprint) -> None:
    """Each scan is a visit to its sensor."""
    feed.scope.reported_at = report.now
    _note_heard(cells, report, False)
    if report.has_new_id:
        renames.watch(feed, sources, cells, report, blank)
        renames.withhold(feed, sources, cells, report)
    if report.size and report.floor_dbm < np.inf:
        source = sources[report.serving]
        neighbours.note_listed(source, report)
        neighbours.learn_levels(source, cells, report, 0.0)
        neighbours.learn_lists(feed, source, cells, report, 0.0)


@hot_inline
def _note_heard(cells: Records[Cell], report: Report, has_changed: bool) -> None:
    """`has_changed` is whether this phone's levels differ from its last."""
    for at in range(report.size):
        number = report.cell[at]
        if number >= 0:
            cell = cells[number]
            cell.sightings += 1
            cell.heard_at = max(cell.heard_at, report.ts)
            cell.is_down = False
            if number != report.serving:
                cell.unlisted_nats = 0.0
            if not cell.is_real:
                cell.same_levels += has_changed or report.is_visit
