"""Finds neighbour lists that have become shorter, and says which absences still count.

A list of k neighbours, where the phone's last report or the source's usual one has n, is worth

    nats = ln(0.1 + 0.9 × Q(k | n) / P(k | n))

P is learned from the feed. Q, a shortened list's, is uniform from 0 to n. For a step, half of it is binomial, which
finds milder changes; visits vary too much with the hour for that.

When a CUSUM of these passes its threshold, a cell's absence counts only once the source has listed it again. A power
cut shortens lists too, so a verdict follows three report periods later: it is a change of the feed only if the cells
that the lists lost are still heard elsewhere, and few cells stopped serving.
"""

from math import comb

import numpy as np

from femtowatch.processors.feed_changes.neighbours import KNOWN_VISITS, MEMORY_VISITS, USUAL_SHARE, find
from femtowatch.processors.feed_changes.records import (
    BY_STEP,
    BY_VISIT,
    LENGTHS,
    NONE,
    Cell,
    Feed,
    Fingerprint,
    Lists,
    Report,
    Scope,
    Source,
    Step,
)
from femtowatch.processors.feed_changes.scopes import DAY_S, OWN_VISITS_WEIGHT, has_short_lists, passes, tally
from femtowatch.processors.kernels.compiler import as_int64, hot_inline, hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records

RESTRICTED_S = 7 * DAY_S  # by then the detector has learned the new lists
_UNCHANGED_SHARE = 0.1
_KEPT_SHARE = 0.7  # of neighbours, when one carrier of several is dropped
_EXPECTED, _FOUND = np.ogrid[:LENGTHS, :LENGTHS]
_UNIFORM = (_FOUND <= _EXPECTED) / (_EXPECTED + 1)
_BINOMIAL = np.vectorize(comb)(_EXPECTED, _FOUND) * _KEPT_SHARE**_FOUND * (1 - _KEPT_SHARE) ** (_EXPECTED - _FOUND)
_SHORTENED = np.array([(_UNIFORM + _BINOMIAL) / 2, _UNIFORM])  # Q, by kind of sample
_MOVED_DB2 = 25.0  # variance among a phone's steps
_MOST_DOWN = 0.25  # cells in a usual list
_PRIOR_SAMPLES = 4.0
_MOST_NATS = 6.0  # of one report
_SHORT_NATS = 1.0  # from which a report's absent cells are taken as lost
_DOUBT_NATS = 9.0
_OWN_DOUBT_NATS = 11.0  # more for one source, since there are many
_NAMED_NATS = 30.0
_WITNESS_NATS = 1.5  # for each source that lost a cell which is still heard
_BACK_NATS = 6.0
_NAMED_BACK_NATS = 12.0
_LEAST_SHORTFALL = 0.25
_LEAST_VARIANCE = 2.0
_MOST_BACK_NATS = 2.0
_BACK_VISITS = 50
_SHORTFALL_VISITS = 500
_BACK_NATS_PER_VISIT = 0.05  # the longer a change has lasted, the surer it is
_VERDICT_PERIODS = 3.0
_LONGEST_DOUBT_S = 60.0
# Of the lost cells. With no neighbours in any report, only those that serve are heard.
_ALIVE_SHARE = 0.25
_OWN_ALIVE_SHARE = 0.5
_LEAST_ALIVE = 3
_ALIVE_PER_STOPPED = 5  # phones also move, and calls end
_UNLISTED_SHARE = 0.25
_UNLISTED_NATS = 40.0
_FADING_DB = 3.0
# Once the calls that began before the change have ended, the detector needs no margin above the floor.
_SETTLED_S = 600.0
_SETTLED_DB = 7.0
_LEAST_LOSSES = 12
_STRONG_SHARE = 0.15  # strong cells are missed by chance, too


@hot_kernel
def restricted_since(feed: Feed, source: Source, now: float) -> float:
    since = max(feed.scope.lists.since, source.scope.lists.since, feed.unmatched_since)
    return since if now - since < RESTRICTED_S else NEVER


@hot_inline
def give_verdicts(feed: Feed, sources: Records[Source], cells: Records[Cell], report: Report) -> None:
    if NEVER < feed.scope.lists.verdict_at <= report.now:
        _give_verdict(feed, feed.scope.lists, sources, NONE, cells, report.now)
    own = sources[report.serving].scope.lists
    if NEVER < own.verdict_at <= report.now:
        _give_verdict(feed, own, sources, report.serving, cells, report.now)


@hot_inline
def watch(feed: Feed, source: Source, cells: Records[Cell], report: Report, last: Fingerprint, step: Step) -> None:
    whole = feed.scope.lists
    own = source.scope.lists
    kind = BY_VISIT if report.is_visit else BY_STEP
    is_comparable = _has_usual_lists(source, cells) if report.is_visit else step.variance_db2 < _MOVED_DB2
    expected = min(as_int64(source.usual_neighbours + 0.5) if report.is_visit else last.neighbours, LENGTHS - 1)
    if report.has_new_id or not is_comparable or expected == 0:
        return
    found = min(report.neighbours, LENGTHS - 1)
    counts = feed.lengths[kind, expected]
    if report.is_visit or found < expected - 1 or whole.nats[BY_STEP] > 0 or own.nats[BY_STEP] > 0:
        chance = (counts[found] + _PRIOR_SAMPLES / (expected + 1)) / (counts[LENGTHS] + _PRIOR_SAMPLES)
        nats = min(
            np.log(_UNCHANGED_SHARE + (1 - _UNCHANGED_SHARE) * _SHORTENED[kind, expected, found] / chance), _MOST_NATS
        )
        if nats > 0 and not _has_usual_lists(source, cells):
            nats = 0.0
        if nats > _SHORT_NATS:
            _note_lost(feed, source, cells, report, last)
        own_nats = nats
        if report.is_visit:
            own_nats = min(nats, nats * OWN_VISITS_WEIGHT * source.visits / MEMORY_VISITS)
            shortfall = source.usual_neighbours - report.neighbours
            _weigh_visit(feed, whole, nats, shortfall, report.now)
            _weigh_visit(feed, own, own_nats, shortfall, report.now)
        _add(feed, feed.scope, kind, nats, _DOUBT_NATS, report.now, last.ts)
        if whole.verdict_at == NEVER and not (report.is_visit and whole.since > NEVER):
            _add(feed, source.scope, kind, own_nats, _OWN_DOUBT_NATS, report.now, last.ts)
    if not has_short_lists(feed, source) or (kind == BY_STEP and whole.verdict_at == NEVER):
        counts[found] += 1
        tally(counts, LENGTHS)


@hot_kernel
def _has_usual_lists(source: Source, cells: Records[Cell]) -> bool:
    """Whether its lists can be judged: not while cells that its phones usually hear are down."""
    down = 0.0
    for at in range(source.known):
        down += source.neighbour[at].share * cells[source.cell[at]].is_down
    return source.visits >= KNOWN_VISITS and down < _MOST_DOWN


@hot_kernel
def _note_lost(feed: Feed, source: Source, cells: Records[Cell], report: Report, last: Fingerprint) -> None:
    if report.is_visit:
        for at in range(source.known):
            if source.neighbour[at].share > USUAL_SHARE and cells[source.cell[at]].listed_in != report.serial:
                source.neighbour[at].lost_at = report.now
        return
    for position, cell in enumerate(last.cell[: last.size]):
        if cells[cell].listed_in != report.serial:
            at = find(source, cell)
            if at != NONE:
                source.neighbour[at].lost_at = report.now
            if report.neighbours:
                for lists in (feed.scope.lists, source.scope.lists):
                    lists.losses += 1
                    if last.dbm[position] > report.weakest_dbm + _FADING_DB:
                        lists.strong_losses += 1


@hot_kernel
def _add(feed: Feed, scope: Scope, kind: int, nats: float, threshold_nats: float, now: float, last_ts: float) -> None:
    lists = scope.lists
    if lists.verdict_at > NEVER:
        if kind == BY_STEP and last_ts < lists.since:  # each phone steps once
            lists.total_nats += nats
        return
    if kind == BY_VISIT and lists.since > NEVER:
        return
    if lists.nats.sum() == 0:
        lists.onset = now
        lists.losses = lists.strong_losses = 0
    lists.nats[kind] = max(lists.nats[kind] + nats, 0.0)
    total = lists.nats.sum()
    if passes(total, threshold_nats, scope, feed):
        lists.since = now
        lists.verdict_at = now + min(_VERDICT_PERIODS * feed.period_s, _LONGEST_DOUBT_S)
        lists.total_nats = total
        lists.back_nats = 0.0
        lists.visits = 0
        lists.nats[:] = 0.0


@hot_kernel
def _give_verdict(
    feed: Feed, lists: Lists, sources: Records[Source], of: int, cells: Records[Cell], now: float
) -> None:
    """Weigh the lasting losses whose cells are still heard against the cells that stopped serving at the time.

    `of` is the source under test, or NONE for the whole feed.
    """
    lost = alive = stopped = witnesses = 0
    for number in range(len(sources)) if of == NONE else range(of, of + 1):
        source = sources[number]
        alive_before = alive
        if _has_stopped(feed, lists, cells[number]):
            stopped += 1
        for at in range(source.known if source.scope.reported_at >= lists.onset else 0):
            neighbour = source.neighbour[at]
            cell = cells[source.cell[at]]
            stopped += of != NONE and _has_stopped(feed, lists, cell)
            if neighbour.lost_at >= lists.onset and neighbour.lost_at > neighbour.listed_at:
                lost += 1
                alive += cell.heard_at > max(neighbour.lost_at, lists.since)
        if alive > alive_before:
            witnesses += 1
    lists.verdict_at = NEVER
    # Where lists vary at random, lost cells are always heard elsewhere, but the other phones' lists refute a change.
    if lists.total_nats < -_NAMED_NATS and stopped <= 1:
        lists.since = lists.confirmed_since
    elif alive >= max(
        _LEAST_ALIVE, (_ALIVE_SHARE if of == NONE else _OWN_ALIVE_SHARE) * lost, _ALIVE_PER_STOPPED * stopped
    ):
        is_cut_short = lists.losses >= _LEAST_LOSSES and lists.strong_losses < _STRONG_SHARE * lists.losses
        lists.is_cut_short = is_cut_short and (lists.is_cut_short or lists.confirmed_since == NEVER)
        lists.confirmed_since = lists.since
        lists.total_nats += _WITNESS_NATS * witnesses
        _review(feed, lists, now)
    elif stopped == 0 and lost >= _LEAST_ALIVE and now + feed.period_s < lists.since + _LONGEST_DOUBT_S:
        lists.verdict_at = now + feed.period_s
    else:
        if stopped > 1:
            for number in range(len(cells)):
                cells[number].is_down |= cells[number].heard_at <= lists.since
        lists.since = lists.confirmed_since


@hot_kernel
def _has_stopped(feed: Feed, lists: Lists, cell: Cell) -> bool:
    return cell.served_at > lists.since - 2 * feed.period_s and cell.heard_at <= lists.since


@hot_kernel
def _weigh_visit(feed: Feed, lists: Lists, nats: float, shortfall: float, now: float) -> None:
    """Once a change is named, a visit that is x neighbours short is worth m (m / 2 − x) / σ² nats that it is over.

    m and σ² are the mean and variance of x since the change.
    """
    if lists.since == NEVER:
        return
    lists.visits = min(lists.visits + 1, _SHORTFALL_VISITS)
    lists.shortfall += (shortfall - lists.shortfall) / lists.visits
    lists.shortfall_variance += ((shortfall - lists.shortfall) ** 2 - lists.shortfall_variance) / lists.visits
    mean = max(lists.shortfall, _LEAST_SHORTFALL)
    back_nats = min(mean * (mean / 2 - shortfall) / max(lists.shortfall_variance, _LEAST_VARIANCE), _MOST_BACK_NATS)
    lists.total_nats += nats
    lists.back_nats = max(lists.back_nats + (back_nats if lists.named_at > NEVER else -nats), 0.0)
    if lists.verdict_at == NEVER:
        _review(feed, lists, now)


@hot_kernel
def _review(feed: Feed, lists: Lists, now: float) -> None:
    """Name the change once it is sure, and end it once lists are as they were."""
    is_named = lists.named_at > NEVER
    least_nats = _NAMED_BACK_NATS + _BACK_NATS_PER_VISIT * lists.visits if is_named else _BACK_NATS
    is_back = lists.back_nats >= least_nats or (lists.shortfall <= 0 and lists.visits >= _BACK_VISITS)
    if (is_back and feed.unlisted == NONE) or now - lists.since >= RESTRICTED_S:
        lists.since = lists.confirmed_since = lists.named_at = NEVER
        feed.has_news |= is_named
    elif lists.total_nats >= _NAMED_NATS and lists.named_at < lists.since:
        lists.named_at = now
        lists.back_nats = 0.0
        feed.has_news = True


@hot_inline
def watch_carrier(feed: Feed, cells: Records[Cell], report: Report) -> None:
    """Find a widely heard cell that goes on serving and is no longer listed. One cell less is too few for the CUSUM."""
    serving = cells[report.serving]
    lists = feed.scope.lists
    if report.is_visit:
        feed.visits += 1
        serving.served_visit += 1
        for cell in report.cell[: report.size]:
            if cell >= 0 and cell != report.serving:
                cells[cell].listing_visits += 1
        if feed.unlisted != NONE and (cells[feed.unlisted].unlisted_nats == 0 or lists.since == NEVER):
            feed.unlisted = NONE
    if feed.visits > serving.served_visit:
        share = serving.listing_visits / (feed.visits - serving.first_visit + _UNLISTED_NATS)
        if share >= _UNLISTED_SHARE:
            serving.unlisted_nats += share
        if serving.unlisted_nats >= _UNLISTED_NATS and lists.since == NEVER:
            lists.since = lists.confirmed_since = lists.named_at = report.now
            lists.visits = 0
            lists.is_cut_short = False
            feed.unlisted = report.serving
            feed.has_news = True
    serving.served_visit = feed.visits


@hot_kernel
def is_cut_short(feed: Feed, source: Source, since: float) -> bool:
    """Whether the floor alone describes the change."""
    for lists in (feed.scope.lists, source.scope.lists):
        if lists.is_cut_short and lists.confirmed_since == since:
            return source.longest > 0
    return False


@hot_kernel
def raise_floor(feed: Feed, source: Source, report: Report, since: float, offset_db: float) -> None:
    """To the weakest level that the source's lists have held since the change, or to the end of a full list."""
    if source.profile_from < since:
        source.profile_from = report.now
        source.longest = 0
        source.weakest_dbm = np.inf
    source.longest = max(source.longest, report.neighbours)
    source.weakest_dbm = min(source.weakest_dbm, report.weakest_dbm - offset_db)
    floor_dbm = source.weakest_dbm if source.weakest_dbm > feed.floor_dbm + _FADING_DB else -np.inf
    if report.neighbours == source.longest < source.most_neighbours:  # the list may be full
        floor_dbm = report.weakest_dbm - offset_db
    if report.now > since + _SETTLED_S:
        floor_dbm -= _SETTLED_DB
    if report.lost_server != NONE:
        floor_dbm = min(floor_dbm, report.top_dbm - offset_db)
    report.floor_dbm = max(report.floor_dbm, floor_dbm)
