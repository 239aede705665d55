"""Finds levels that have all shifted, that stop at a ceiling, or that are no measurements, and repairs the first two.

A sample is the mean change x of a report's levels, where they changed alike. With h the histogram of healthy samples,
it is worth ln(h(x − d) / h(x)) nats for a shift of d dB. One cell's fault changes one level, and so is no such sample.
"""

import numpy as np

from femtowatch.processors.feed_changes.neighbours import KNOWN_VISITS, find
from femtowatch.processors.feed_changes.records import (
    BY_STEP,
    BY_VISIT,
    NONE,
    STEP_BINS,
    Cell,
    Feed,
    Fingerprint,
    Levels,
    Report,
    Scope,
    Source,
    Step,
    Vote,
)
from femtowatch.processors.feed_changes.scopes import (
    INDOORS_DBM,
    MANY_SOURCES,
    OWN_VISITS_WEIGHT,
    add_sample,
    has_short_lists,
    passes,
    tally,
)
from femtowatch.processors.kernels.compiler import as_int64, hot_inline, hot_kernel
from femtowatch.processors.kernels.records import Records
from femtowatch.topics.messages import MAX_RSRP_DBM, MIN_RSRP_DBM

_LEAST_SHIFT_DB = 4.0
# Visits show where phones are as well, and on real sites that alone moves their mean level by 4 dB.
_LEAST_VISIT_SHIFT_DB = 7.0
_LEAST_CELLS = 3  # fewer may be one site's own fault
_ALIKE_DB2 = (12.0, 36.0)  # the most variance among a report's changes, by kind of sample
_MOST_NATS = (7.0, 2.5)  # less for a visit, since one phone may make many from one place
_UNLIKE_NATS = -0.5
_FIRST_SAMPLE_NATS = (3.0, 1.07)  # taken off, because that sample chose d
_SHIFT_NATS = 14.0
_FALL_DB = (3.0, 6.0)
_CEILING_PHONES = 5
_OVER_CEILING_REPORTS = 3
_USUAL_CEILING_DBM = -44.0  # the top of LTE's scale
_ABOVE_CEILING_DB = 6.0  # assumed of a level that is known only to be above it
_BLANK_REPORTS = 50


@hot_kernel
def offset_db(feed: Feed, source: Source) -> float:
    return np.float64(feed.scope.levels.offset_db + source.scope.levels.offset_db)


@hot_kernel
def is_saturated(feed: Feed, source: Source) -> bool:
    return feed.scope.levels.is_saturated or source.scope.levels.is_saturated


@hot_inline
def watch_shift(
    feed: Feed, source: Source, cells: Records[Cell], report: Report, last: Fingerprint, step: Step
) -> None:
    whole = feed.scope.levels
    own = source.scope.levels
    kind = BY_VISIT if report.is_visit else BY_STEP
    if report.is_visit:
        if has_short_lists(feed, source):
            return  # shorter lists keep the stronger levels
        step = _against_usual(source, cells, report, offset_db(feed, source))
    elif last.ts <= max(whole.shifted_at, own.shifted_at):
        return
    if step.common < _LEAST_CELLS:
        return
    # A dead home cell's phones come to the macrocell from indoors, with every level lower. That is no shift.
    visit_weight = OWN_VISITS_WEIGHT if source.own_dbm > INDOORS_DBM else 0.0
    whole_vote = whole.votes[kind]
    own_vote = own.votes[kind]
    if whole_vote.nats > 0 or own_vote.nats > 0 or abs(step.mean_db) >= _LEAST_SHIFT_DB:
        for vote in (own.votes[BY_STEP], own.votes[BY_VISIT]):
            if vote.onset <= whole.shifted_at:
                vote.nats = 0.0
        _vote(feed, whole_vote, kind, 1.0, report, last, step)
        _vote(feed, own_vote, kind, visit_weight if report.is_visit else 1.0, report, last, step)
        if whole_vote.sources >= MANY_SOURCES:
            _decide(feed, feed.scope, kind, report.now)
        if report.now - feed.period_s > own_vote.onset > whole.shifted_at:
            _decide(feed, source.scope, kind, report.now)
    if step.variance_db2 <= _ALIKE_DB2[kind]:
        tally(feed.steps[kind], _bin(step.mean_db))


@hot_kernel
def _against_usual(source: Source, cells: Records[Cell], report: Report, by_db: float) -> Step:
    common = 0
    total = 0.0
    squares = 0.0
    for at in range(source.known):
        cell = cells[source.cell[at]]
        neighbour = source.neighbour[at]
        if cell.listed_in == report.serial and neighbour.visits >= KNOWN_VISITS:
            change = cell.dbm - by_db - neighbour.dbm
            common += 1
            total += change
            squares += change**2
    mean = total / max(common, 1)
    return Step(common, mean, squares / max(common, 1) - mean**2, 0.0)


@hot_kernel
def _bin(change_db: float) -> int:
    return min(max(as_int64(change_db + STEP_BINS / 2), 0), STEP_BINS - 1)


@hot_kernel
def _shift_nats(feed: Feed, kind: int, step: Step, shift_db: float) -> float:
    if step.variance_db2 > _ALIKE_DB2[kind]:
        return _UNLIKE_NATS
    healthy = feed.steps[kind]
    nats = np.log((healthy[_bin(step.mean_db - shift_db)] + 0.5) / (healthy[_bin(step.mean_db)] + 1))
    return min(nats, _MOST_NATS[kind])


@hot_kernel
def _vote(feed: Feed, vote: Vote, kind: int, weight: float, report: Report, last: Fingerprint, step: Step) -> None:
    """A CUSUM for one d, which is the mean of the samples that agree. A sample that is worth more alone starts anew."""
    nats = 0.0
    if vote.nats > 0 and (kind == BY_VISIT or last.ts < vote.onset):  # a phone steps only once
        nats = _shift_nats(feed, kind, step, vote.step_db)
        vote.nats = max(vote.nats + min(nats, weight * nats), 0.0)
    elif report.now > vote.onset + 4 * feed.period_s:
        vote.nats = max(vote.nats + _UNLIKE_NATS / _SHIFT_NATS, 0.0)
    if nats <= 0 and abs(step.mean_db) >= _LEAST_SHIFT_DB:
        nats = weight * (_shift_nats(feed, kind, step, step.mean_db) - _FIRST_SAMPLE_NATS[kind])
        if nats <= vote.nats:
            return
        vote.nats = nats
        vote.samples = 0.0
        vote.onset = report.ts
    if nats > 0:
        add_sample(vote, report.serving)
        vote.step_db += (step.mean_db - vote.step_db) / vote.samples


@hot_kernel
def _decide(feed: Feed, scope: Scope, kind: int, now: float) -> None:
    levels = scope.levels
    vote = levels.votes[kind]
    other = levels.votes[1 - kind]
    nats = vote.nats
    if abs(other.step_db - vote.step_db) < _LEAST_SHIFT_DB:
        nats += other.nats
    least_db = _LEAST_SHIFT_DB if kind == BY_STEP else _LEAST_VISIT_SHIFT_DB
    if vote.nats > 0 and abs(vote.step_db) >= least_db and passes(nats, _SHIFT_NATS, scope, feed):
        total_db = np.rint(levels.offset_db + vote.step_db)
        levels.offset_db = total_db if abs(total_db) >= _LEAST_SHIFT_DB else 0.0
        levels.shifted_at = now
        feed.has_news = True
        vote.nats = other.nats = 0.0


@hot_inline
def watch_ceiling(feed: Feed, source: Source, report: Report, last: Fingerprint) -> None:
    """Saturation is several phones whose strongest level falls to the very same value, while none is above it."""
    is_flat = report.size >= _LEAST_CELLS and min(report.weakest_dbm, report.serving_dbm) == report.top_dbm
    if report.is_visit:
        usual_dbm = source.usual_top_dbm + offset_db(feed, source)
        has_fallen = source.visits >= KNOWN_VISITS and usual_dbm > report.top_dbm + _FALL_DB[BY_VISIT]
    else:
        has_fallen = last.top_dbm > report.top_dbm + _FALL_DB[BY_STEP]
    is_sample = is_flat or (has_fallen and report.top_dbm < _USUAL_CEILING_DBM)
    at_top = 0
    if is_sample:
        for dbm in report.dbm[: report.size]:
            at_top += dbm == report.top_dbm
    _test_ceiling(feed, feed.scope.levels, report, is_sample, at_top > 1, is_flat, MANY_SOURCES)
    is_sample &= not feed.scope.levels.is_saturated
    _test_ceiling(feed, source.scope.levels, report, is_sample, at_top > 1, is_flat, 1)


@hot_inline
def _test_ceiling(
    feed: Feed, levels: Levels, report: Report, is_sample: bool, is_tie: bool, is_flat: bool, least_sources: int
) -> None:
    phones = levels.at_ceiling
    at_ceiling = report.top_dbm == levels.ceiling_dbm
    if levels.is_saturated:
        refutes = report.top_dbm > levels.ceiling_dbm or (levels.flats == phones.samples and not at_ceiling)
        levels.over_ceiling = 0 if at_ceiling else levels.over_ceiling + refutes
        if levels.over_ceiling >= _OVER_CEILING_REPORTS:
            levels.is_saturated = False
            phones.samples = 0.0
            feed.has_news = True
        return
    if report.top_dbm > levels.ceiling_dbm or (is_sample and not at_ceiling):
        phones.samples = 0.0
    if is_sample and (phones.samples == 0 or report.phone != levels.last_phone):
        if phones.samples == 0:
            levels.ceiling_dbm = report.top_dbm
            levels.ties = levels.flats = levels.over_ceiling = 0
        add_sample(phones, report.serving)
        levels.last_phone = report.phone
        if is_tie:
            levels.ties += 1
        if is_flat:
            levels.flats += 1
        # One cell alone at a lower level may be degraded.
        is_wide = phones.sources >= MANY_SOURCES or (levels.ties > 1 and phones.sources >= least_sources)
        if phones.samples >= _CEILING_PHONES and is_wide:
            levels.is_saturated = feed.has_news = True


@hot_inline
def watch_blanks(feed: Feed, levels: Levels, report: Report, least_sources: int) -> None:
    """Decoding drops levels that are no measurement, such as unsigned ones, and leaves reports that list nothing."""
    if report.size == 0:
        add_sample(levels.blanks, report.serving)
        levels.measured = 0
        if not levels.is_blank and levels.blanks.samples >= _BLANK_REPORTS and levels.blanks.sources >= least_sources:
            levels.is_blank = feed.has_news = True
        return
    levels.blanks.samples = 0.0
    if levels.is_blank:
        levels.measured += 1
        if levels.measured >= _BLANK_REPORTS:
            levels.is_blank = False
            feed.has_news = True


@hot_kernel
def repair(feed: Feed, source: Source, report: Report) -> None:
    """Undo the shift. A level at the ceiling becomes the cell's usual one, and the serving cell stays the strongest."""
    levels = feed.scope.levels if feed.scope.levels.is_saturated else source.scope.levels
    by_db = offset_db(feed, source)
    is_flat = levels.flats == levels.at_ceiling.samples
    serving_at = NONE
    top_dbm = -np.inf
    for at, cell in enumerate(report.cell[: report.size]):
        dbm = report.dbm[at] - by_db
        if levels.is_saturated and report.dbm[at] == levels.ceiling_dbm:
            known = find(source, cell)
            usual_dbm = np.rint(source.neighbour[known].dbm if known != NONE else feed.floor_dbm)
            dbm = usual_dbm if is_flat else max(usual_dbm, dbm + _ABOVE_CEILING_DB)
            if cell == report.serving:
                serving_at = at
        top_dbm = max(top_dbm, dbm if cell == report.serving else dbm + 1)
        report.dbm[at] = min(max(dbm, MIN_RSRP_DBM), MAX_RSRP_DBM)
    if serving_at != NONE:
        report.dbm[serving_at] = min(top_dbm, MAX_RSRP_DBM)
    report.is_edited = True
