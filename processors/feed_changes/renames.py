"""Matches a new id to the known cell whose place it took, so that the cell keeps its history and its alarms.

Each scan that lists a new id, and each phone that begins to, votes for the cells that it should have listed at about
that level, and that nobody has heard since the new id appeared. While an id has such a candidate it is left out of
reports, and absences from those reports do not count. A match is taken back if the old id is heard again before it is
confirmed, and only a confirmed one gets a notice.
"""

import re

import numpy as np
import xxhash

from femtowatch.processors.feed_changes import replans
from femtowatch.processors.feed_changes.neighbours import KNOWN_VISITS
from femtowatch.processors.feed_changes.records import NONE, Cell, Feed, Fingerprint, Report, Source
from femtowatch.processors.feed_changes.scopes import DAY_S
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records
from femtowatch.processors.kernels.slots import slot_for

LEARNING_S = 1800.0  # in which every id is new
_KNOWN_SIGHTINGS = 20
# The spread of a level about the old id's.
_STEP_DB = 2.5
_VISIT_DB = 6.0
_SCAN_DB = 3.0
# The evidence of a perfect match.
_STEP_NATS = 3.0
_VISIT_NATS = 2.0
_SERVING_NATS = 9.0
_STEM_NATS = 8.0
_LEAST_NATS = -3.0
_USUAL_SHARE = 0.25  # of a source's phones that would list a cell that really is new
# Added to the share that listed the old id. Phones may be anywhere, and a sensor hears what it always did.
_STRAY_SHARE = 0.1
_STRAY_SCAN_SHARE = 0.01
_MATCH_NATS = 10.0
_MARGIN_NATS = 4.0
_MOST_VOTES = 64
_LONGEST_WAIT_S = DAY_S
_MOST_PASSED = 12  # sightings, soon after which the detector knows the id as a cell
_CONFIRMED_S = 120.0
_CONFIRMED_SIGHTINGS = 20
_MASS_RENAMES = 3
_MOST_NAMESAKES = 3


def stem_of(name: str) -> int:
    """Renaming tends to keep a cell's number, if not its padding. Returns a hash of the longest one in its id, or 0."""
    number = max(re.findall(r"\d+", name), key=len, default="")
    return xxhash.xxh3_64_intdigest(number.lstrip("0").encode()) >> 1 if number else 0


@hot_kernel
def resolved(feed: Feed, cells: Records[Cell], number: int, report: Report) -> int:
    """The number under which the detector knows this id."""
    cell = cells[number]
    if cell.new_id != NONE and report.ts > cells[cell.new_id].first_heard:
        cells[cell.new_id].old_id = cell.new_id = NONE
        feed.renames -= 1
    if cell.old_id == NONE:
        return number
    is_sure = report.ts > cell.first_heard + _CONFIRMED_S and cell.sightings >= _CONFIRMED_SIGHTINGS
    if is_sure and cell.renamed_at == NEVER:
        cell.renamed_at = report.now
        cells[cell.old_id].new_id = NONE
        feed.has_news = True
    report.is_edited = True
    return cell.old_id


@hot_kernel
def watch(feed: Feed, sources: Records[Source], cells: Records[Cell], report: Report, last: Fingerprint) -> None:
    """Let the report vote on each new id that its phone had not listed."""
    by_db = feed.scope.levels.offset_db
    for number in report.cell[: report.size]:
        if number < 0 or not cells[number].is_new or number in last.cell[: last.size]:
            continue
        new = sources[number]
        if new.votes == 0:
            _vote_by_stem(feed, new, cells, number, report.now)
        new.votes += 1
        if last.size:
            _vote_by_step(new, cells, number, report, last)
        elif number == report.serving:
            _vote_by_own_phones(sources, cells, number, report, by_db)
        else:
            source = sources[report.serving]
            spread_db = _SCAN_DB if feed.of_scans else _VISIT_DB
            stray_share = _STRAY_SCAN_SHARE if feed.of_scans else _STRAY_SHARE
            for known, old in enumerate(source.cell[: source.known]):
                neighbour = source.neighbour[known]
                if neighbour.visits >= KNOWN_VISITS and old != report.serving:
                    nats = _nats(cells[number].dbm - by_db - neighbour.dbm, spread_db, _VISIT_NATS)
                    _vote(new, cells, number, old, nats + np.log((neighbour.share + stray_share) / _USUAL_SHARE))


@hot_kernel
def _nats(difference_db: float, spread_db: float, most_nats: float) -> float:
    return max(most_nats - (difference_db / spread_db) ** 2 / 2, _LEAST_NATS)


@hot_kernel
def _is_gone(cells: Records[Cell], old: int, number: int) -> bool:
    cell = cells[old]
    is_known = cell.sightings >= _KNOWN_SIGHTINGS and cell.is_real and cell.old_id == NONE and not cell.is_new
    return is_known and cell.heard_at < cells[number].first_heard


@hot_kernel
def _is_mass_renaming(feed: Feed, now: float) -> bool:
    return feed.renames >= _MASS_RENAMES and now - feed.last_rename < DAY_S


@hot_kernel
def _vote_by_stem(feed: Feed, new: Source, cells: Records[Cell], number: int, now: float) -> None:
    """Of a few cells with the same number, those that are still heard soon drop out. Many say nothing."""
    if cells[number].stem == 0:
        return
    namesakes = 0
    for old in range(len(cells)):
        if cells[old].stem == cells[number].stem and cells[old].old_id == NONE and old != number:
            namesakes += 1
            _vote(new, cells, number, old, 2 * _STEM_NATS if _is_mass_renaming(feed, now) else _STEM_NATS)
    if namesakes > _MOST_NAMESAKES:
        new.candidate[:] = NONE
        new.candidate_nats[:] = -np.inf


@hot_kernel
def _vote_by_step(new: Source, cells: Records[Cell], number: int, report: Report, last: Fingerprint) -> None:
    for at, old in enumerate(last.cell[: last.size]):
        nats = _nats(cells[number].dbm - last.dbm[at], _STEP_DB, _STEP_NATS)
        if old == last.serving and number == report.serving:
            nats += _SERVING_NATS
        _vote(new, cells, number, old, nats)


@hot_kernel
def _vote_by_own_phones(
    sources: Records[Source], cells: Records[Cell], number: int, report: Report, by_db: float
) -> None:
    """A phone on the new id votes for the silent sources whose phones heard the same known cells."""
    for old in range(len(cells)):
        if cells[old].served_at < 0 or not _is_gone(cells, old, number):
            continue
        source = sources[old]
        nats = 0.0
        common = 0
        for at, heard in enumerate(source.cell[: source.known]):
            neighbour = source.neighbour[at]
            cell = cells[number if heard == old else heard]
            if cell.listed_in == report.serial:
                nats += _nats(cell.dbm - by_db - neighbour.dbm, _VISIT_DB, _VISIT_NATS) + np.log(neighbour.share + 0.1)
                common += 1
            elif cell.heard_at >= cells[number].first_heard:
                nats += np.log(1.1 - neighbour.share)
        if common > 1:
            _vote(sources[number], cells, number, old, nats)


@hot_kernel
def _vote(new: Source, cells: Records[Cell], number: int, old: int, nats: float) -> None:
    if not _is_gone(cells, old, number):
        return
    at = slot_for(old, new.candidate, new.candidate_nats)
    if new.candidate[at] == old:
        new.candidate_nats[at] += nats
    elif nats > max(new.candidate_nats[at], 0):
        new.candidate[at] = old
        new.candidate_nats[at] = nats


@hot_kernel
def _best(new: Source, cells: Records[Cell], number: int) -> tuple[int, float, float]:
    """The likeliest old id, its nats, and the runner-up's."""
    best = NONE
    most = second = 0.0
    for at, old in enumerate(new.candidate):
        nats = new.candidate_nats[at]
        if nats > second and _is_gone(cells, old, number):
            second = min(nats, most)
            if nats > most:
                best = old
                most = nats
    return best, most, second


@hot_kernel
def _match(feed: Feed, cells: Records[Cell], number: int, old: int, now: float) -> None:
    cells[number].old_id = old
    cells[number].is_new = False
    cell = cells[old]
    cell.new_id = number
    cell.heard_at = now
    cell.is_plain = False
    if now - feed.last_rename >= DAY_S:
        feed.renames = 0
        feed.first_rename = now
    feed.renames += 1
    feed.last_rename = now


@hot_kernel
def withhold(feed: Feed, sources: Records[Source], cells: Records[Cell], report: Report) -> None:
    """Put the new ids whose votes are clear under their old numbers, and leave out those whose votes are not."""
    size = 0
    for at, number in enumerate(report.cell[: report.size]):
        if number >= 0 and cells[number].is_new:
            number = _decided(feed, sources[number], cells, number, report)
            if number == NONE:
                continue
        report.cell[size] = number
        report.dbm[size] = report.dbm[at]
        size += 1
    report.size = size
    report.is_edited = True


@hot_kernel
def _decided(feed: Feed, new: Source, cells: Records[Cell], number: int, report: Report) -> int:
    """The number under which a new id goes on in this report, or NONE."""
    cell = cells[number]
    old, nats, second = _best(new, cells, number)
    if nats >= max(_MATCH_NATS, second + _MARGIN_NATS):
        _match(feed, cells, number, old, report.now)
        if report.serving == number:
            report.serving = old
        return old
    cell.is_new = new.votes < _MOST_VOTES and report.ts <= cell.first_heard + _LONGEST_WAIT_S
    if cell.is_new and old != NONE:
        report.floor_dbm = np.inf
        return NONE
    if cell.is_new and cell.served_at == NEVER and replans.is_under_way(feed, report.now):
        return NONE  # as a cell, it would seem to die once an ECI claimed it
    new.passed += 1
    cell.is_new &= new.passed < _MOST_PASSED
    if _is_mass_renaming(feed, report.now):  # its old id, whichever that is, must not be missed
        feed.unmatched_since = feed.first_rename
    return number
