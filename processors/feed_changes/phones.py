"""Follows phones: by their ids, or by their levels where the ids do not identify them. Finds frozen ones.

A report is a *stranger* if its id is new, or if it is unlike that id's last report. Strangers are compared with the
source's recent ones. With sound ids few of them match. If most reports are strangers that do, then ids are constant,
reused or always new, and each report is linked to the recent phone that it is most like:

    distance = (Σ step² over the cells that both list + 64 dB² for each that only one lists) / cells
"""

from typing import Any

import numpy as np

from femtowatch.processors.feed_changes.records import (
    FINGERPRINT_CELLS,
    NONE,
    Cell,
    Feed,
    Fingerprint,
    Ids,
    Report,
    Source,
    Step,
)
from femtowatch.processors.feed_changes.scopes import tally
from femtowatch.processors.kernels.compiler import as_int64, hot_entry, hot_inline, hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records
from femtowatch.topics.batch import ANONYMOUS

FROZEN_NAMED_S = 900.0
# After a longer gap, a phone may be anywhere.
_MEMORY_S = 65.0
_MEMORY_PERIODS = 3.0
_PERIOD_STEP = 0.01
_LEAST_PERIOD_S = 0.05
_UNSHARED_DB2 = 64.0
_LIKE_DB2 = 45.0  # a walker's next report
_SAME_DB2 = 25.0  # a still phone's
_ON_TIME = 0.15  # of a period
_MOST_LINKED = 128  # phones of one source
_FAST_REPORTS = 32
_SLOW_REPORTS = 512
_BROKEN_SHARE = 0.5
_SOUND_SHARE = 0.15
_NEW_ID_WEIGHT = 0.75  # since a phone that reconnects is given a new id, too
_FROZEN_NATS = 25.0
_LOST_SERVER_DB = 12.0  # a handover costs less
_FIBONACCI_HASH = np.uint64(0x9E3779B97F4A7C15)


@hot_kernel
def memory_s(feed: Feed) -> float:
    return max(_MEMORY_S, _MEMORY_PERIODS * feed.period_s)


@hot_inline
def compare(cells: Records[Cell], report: Report, last: Fingerprint) -> Step:
    common = 0
    total = 0.0
    squares = 0.0
    for at in range(last.size):
        cell = cells[last.cell[at]]
        shared = cell.listed_in == report.serial
        step = (cell.dbm - last.dbm[at]) * shared
        common += shared
        total += step
        squares += step * step
    union = max(last.size + min(report.size, FINGERPRINT_CELLS) - common, 1)
    mean = total / max(common, 1)
    return Step(common, mean, squares / max(common, 1) - mean**2, (squares + _UNSHARED_DB2 * (union - common)) / union)


@hot_inline
def follow(
    feed: Feed,
    source: Source,
    cells: Records[Cell],
    pool: Records[Fingerprint],
    report: Report,
    named: Fingerprint,
    step: Step,
) -> Fingerprint:
    """The phone's last report, blank if it is new: its id's, from which it differs by `step`, or a linked one."""
    is_new = abs(report.ts - named.ts) > memory_s(feed)
    is_anonymous = report.phone == ANONYMOUS
    is_stranger = is_new or step.distance_db2 > _LIKE_DB2
    is_linking = report.is_linked = is_anonymous or feed.scope.ids.is_linking or source.scope.ids.is_linking
    last = named
    distance_db2 = np.inf
    if is_stranger or is_linking:
        at, distance_db2 = _link(feed, source, cells, pool, report)
        linked = pool[at]
        if distance_db2 == np.inf:
            serial: Any = np.uint64(report.serial)
            linked.pseudonym = report.phone if is_new and not is_anonymous else serial * _FIBONACCI_HASH
            linked.ts = NEVER
        if is_linking:
            last = linked
        remember(named if is_linking else linked, report)
    if not is_anonymous and report.neighbours:  # one level alone matches by chance
        broken = (_NEW_ID_WEIGHT if is_new else 1.0) if is_stranger and distance_db2 < _SAME_DB2 else 0.0
        _judge_ids(feed, feed.scope.ids, report, is_stranger, broken)
        _judge_ids(feed, source.scope.ids, report, is_stranger, broken)
    gap_s = abs(report.ts - last.ts)
    if last.ts > NEVER:
        feed.period_s *= 1 + _PERIOD_STEP if gap_s > feed.period_s else 1 - _PERIOD_STEP
        feed.period_s = max(feed.period_s, _LEAST_PERIOD_S)
    if gap_s > memory_s(feed):
        last.serving = last.lost_server = NONE
        last.size = 0
    report.is_edited |= report.phone != last.pseudonym
    report.phone = last.pseudonym
    return last


@hot_inline
def find(feed: Feed, slots: np.ndarray, by_id: Records[Fingerprint], pseudonym: int) -> Fingerprint:
    """`slots` is a hash table of places in `by_id`, with NONE where it is empty."""
    at = _probe(slots, by_id, pseudonym)
    if slots[at] == NONE:
        slots[at] = feed.phones
        by_id[feed.phones].pseudonym = pseudonym
        feed.phones += 1
    return by_id[slots[at]]


@hot_kernel
def home_slot(slots: np.ndarray, pseudonym: int) -> int:
    return as_int64((pseudonym * _FIBONACCI_HASH) >> np.uint64(40)) & (len(slots) - 1)


@hot_kernel
def _probe(slots: np.ndarray, by_id: Records[Fingerprint], pseudonym: int) -> int:
    at = home_slot(slots, pseudonym)
    while slots[at] != NONE and by_id[slots[at]].pseudonym != pseudonym:
        at = (at + 1) & (len(slots) - 1)
    return at


@hot_entry
def fill_slots(slots: np.ndarray, by_id: Records[Fingerprint]) -> None:
    for number in range(len(by_id)):
        slots[_probe(slots, by_id, by_id[number].pseudonym)] = number


@hot_kernel
def _link(
    feed: Feed, source: Source, cells: Records[Cell], linked: Records[Fingerprint], report: Report
) -> tuple[int, float]:
    """The likest of the source's phones whose next report is due, and its distance; or else a record to reuse.

    `linked` holds a chain for each source. Its first record is lent out when there is no room. A source's only phone is
    taken to have moved, however unlike its report, or it would count as several witnesses.
    """
    best = oldest = latest = count = active = 0
    least_db2 = np.inf
    at = as_int64(source.first_linked)
    while at != NONE:
        phone = linked[at]
        gap_s = report.ts - phone.ts
        if gap_s < (1 + _ON_TIME) * feed.period_s:
            latest = at
            active += 1
        if feed.period_s / 2 < gap_s <= memory_s(feed):
            distance_db2 = compare(cells, report, phone).distance_db2
            if distance_db2 < least_db2:
                best = at
                least_db2 = distance_db2
        if oldest == 0 or phone.ts < linked[oldest].ts:
            oldest = at
        count += 1
        at = as_int64(phone.following)
    if active == 1 and report.ts - linked[latest].ts > (1 - _ON_TIME) * feed.period_s:
        return latest, compare(cells, report, linked[latest]).distance_db2
    if least_db2 <= _LIKE_DB2:
        return best, least_db2
    is_stale = oldest != 0 and report.ts - linked[oldest].ts > memory_s(feed)
    if is_stale or count >= _MOST_LINKED or feed.linked + 1 >= len(linked):
        return oldest, np.inf
    feed.linked += 1
    linked[feed.linked].following = source.first_linked
    source.first_linked = feed.linked
    return feed.linked, np.inf


@hot_inline
def _judge_ids(feed: Feed, ids: Ids, report: Report, is_stranger: bool, broken: float) -> None:
    if report.phone == ids.last and not is_stranger:
        return  # while one phone reports alone, any id will do
    ids.last = report.phone
    ids.fast += (broken - ids.fast) / _FAST_REPORTS
    ids.slow += (broken - ids.slow) / _SLOW_REPORTS
    is_named = ids.slow > (_SOUND_SHARE if ids.is_named else _BROKEN_SHARE)
    feed.has_news |= is_named != ids.is_named
    ids.is_named = is_named
    ids.is_linking = is_named or ids.fast > (_SOUND_SHARE if ids.is_linking else _BROKEN_SHARE)


@hot_inline
def is_frozen(feed: Feed, source: Source, report: Report, last: Fingerprint, step: Step) -> bool:
    """Whether the phone has repeated its levels for longer than this feed's phones do: Σ −ln P(repeat) ≥ 25 nats."""
    is_repeat = not report.is_visit and step.distance_db2 == 0
    counts = feed.repeats[last.size]
    if not is_repeat:
        last.changed_at = report.now
        last.repeat_nats = 0.0
    if last.repeat_nats < _FROZEN_NATS and not report.is_visit:
        tally(counts, 0)
        if is_repeat:
            counts[1] += 1
            last.repeat_nats += np.log((counts[0] + 1) / counts[1]) - 1 / np.sqrt(counts[1])
    if last.repeat_nats < _FROZEN_NATS:
        return False
    if report.now - last.changed_at > FROZEN_NAMED_S and report.neighbours > 1:
        feed.has_news |= report.now - source.frozen_at > FROZEN_NAMED_S
        source.frozen_at = report.now
    return True


@hot_inline
def lost_server(cells: Records[Cell], report: Report, last: Fingerprint) -> int:
    """The cell that served this phone far better than the present one does, and has not been heard since."""
    has_fallen = last.serving != report.serving and last.serving_dbm > report.serving_dbm + _LOST_SERVER_DB
    cell = last.serving if has_fallen and last.serving != NONE and last.serving_dbm < 0 else last.lost_server
    return cell if cell != NONE and cells[cell].heard_at < report.ts and not report.has_new_id else NONE


@hot_inline
def remember(last: Fingerprint, report: Report) -> None:
    last.ts = report.ts
    last.serving = report.serving
    last.neighbours = report.neighbours
    last.serving_dbm = report.serving_dbm
    last.top_dbm = report.top_dbm
    last.lost_server = report.lost_server
    has_room = report.size <= FINGERPRINT_CELLS
    size = 0
    for at in range(report.size):
        if report.cell[at] >= 0 and (has_room or _rank(report, at) <= FINGERPRINT_CELLS):
            last.cell[size] = report.cell[at]
            last.dbm[size] = report.dbm[at]
            size += 1
    last.size = size


@hot_kernel
def _rank(report: Report, at: int) -> int:
    """How many of the report's cells are at least as strong as this one."""
    rank = 0
    for other in range(report.size):
        rank += report.dbm[other] >= report.dbm[at]
    return rank
