"""Each phone's recent past: which cells it heard, how well, and whether it has moved.

A track is one cell as one phone has heard it. A hit is a report that lists the cell, and a miss is one that does not.
"""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.feed import Feed, learn_jitter
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.report import FULL_LIST, Report, could_list
from femtowatch.processors.kernels.compiler import as_float32, as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, I16, NEVER, U16, U32, Fields, Flag, Records, Time

TRACKS = 48  # for one phone
_COUNT_LIMIT = 10_000  # counts have 16 bits


class Track(Fields):
    cell: U32
    judged_run: U16  # the run of `faults.degraded` in which this place's level was last counted
    hits: U16
    run: U16  # misses in a row
    place_hits: U16
    place_misses: U16
    listed_at: I16  # position in the report at hand, or -1
    was_strongest: Flag
    was_serving: Flag
    was_refused: Flag  # it was strongest, and another cell served
    level_dbm: F32  # the mean at this place
    last_dbm: F32
    mean_run: F32  # of misses between hits
    drift_db2: F32  # how much the phone's reports have changed since the last hit
    expected_hits: F32  # the sum of `share` over the places passed since then
    last_miss_nats: F32  # as the network had it, before calibration
    run_nats: F32  # the sum of those over the run
    counted_nats: F32  # the same after calibration
    longest_run: F32  # of late
    heard_at: Time = 0.0
    # What the benchmark says of the cell at this place, from `estimates`. `with_` and `without_` are logarithms of
    # the weight of rows that list it and that do not.
    has_estimate: Flag
    knows_level: Flag
    with_wide: F32
    without_wide: F32
    with_narrow: F32
    without_narrow: F32
    with_lately: F32
    share: F32  # of the weight, in rows that list it
    with_tight: F32
    without_tight: F32
    usual_dbm: F32


class Share(NamedTuple):
    """What leaving one listed cell out would take from the sums of a `Change`, or add to its `gone`."""

    common: float
    shift_db: float
    change_db2: float
    gone: float
    new: float


class Change(NamedTuple):
    """How a report differs from the same phone's past."""

    gap_s: float
    common: float  # cells whose levels can be compared
    shift_db: float  # the sum of their steps
    change_db2: float  # the sum of their squared steps
    gone: float  # cells of the last report that this one lacks
    new: float  # cells that the phone had not heard
    moved: bool
    searches: bool  # whether the benchmark is searched for this report
    last: Share  # of the weakest cell of a full list, and nothing for any other list


@hot_kernel
def compare(p: Parameters, feed: Feed, report: Report, phone: Phone, tracks: Records[Track]) -> Change:
    """Measure how much the report has changed. Links it to the tracks, by `report.track` and `track.listed_at`.

    The phone has moved if the mean squared step of its levels is several times the feed's median.
    """
    common = shift = change = largest = gone = new = as_float32(0)
    for position in range(report.listed):
        report.track[position] = -1
    for number in range(phone.tracks):
        track = tracks[number]
        position = track.listed_at = as_int64(report.position[track.cell]) - 1
        if position < 0:
            gone += as_float32(track.hits > 0 and track.run == 0)
            continue
        report.track[position] = number
        if is_current(p, track):
            step = report.level_dbm[position] - track.level_dbm
            common += as_float32(1)
            shift += step
            change += step * step
            largest = max(largest, step * step)
    for position in range(report.listed):
        if report.track[position] < 0:
            report.track[position] = follow(p, phone, tracks, as_int64(report.cell[position]))
        if report.track[position] >= 0:
            track = tracks[report.track[position]]
            track.listed_at = position
            new += as_float32(track.hits == 0)
    # Leaving out the largest step keeps one cell's fault from looking like a move.
    jitter_db2 = (change - largest) / (common - 1) if common > 1 else change / p.lone_step_divisor
    still_db2 = min(max(p.moved_jitters * feed.jitter_db2, p.moved_least_db2), p.moved_most_db2)
    moved = common == 0 or jitter_db2 > still_db2
    if common > 1:
        learn_jitter(p, feed, jitter_db2)
    searches = moved and (phone.mobility < p.roaming_mobility or report.ts - phone.search_ts > p.roaming_search_s)
    gap_s = as_float32(abs(report.ts - phone.ts))
    return Change(gap_s, common, shift, change, gone, new, moved, searches, _share_of_last(p, report, tracks))


@hot_kernel
def _share_of_last(p: Parameters, report: Report, tracks: Records[Track]) -> Share:
    if report.listed != FULL_LIST or report.track[FULL_LIST - 1] < 0:
        return Share(as_float32(0), as_float32(0), as_float32(0), as_float32(0), as_float32(0))
    track = tracks[report.track[FULL_LIST - 1]]
    common = as_float32(is_current(p, track))
    step = common * (report.level_dbm[FULL_LIST - 1] - track.level_dbm)
    return Share(common, step, step * step, as_float32(track.hits > 0 and track.run == 0), as_float32(track.hits == 0))


@hot_kernel
def follow(p: Parameters, phone: Phone, tracks: Records[Track], cell: int) -> int:
    """Start a track for a cell that this phone has not heard. Returns its number; -1 if all are in better use."""
    number = phone.tracks
    if number == TRACKS:
        number = -1
        longest = p.current_misses
        for other in range(TRACKS):
            if tracks[other].listed_at < 0 and tracks[other].run > longest:
                number = other
                longest = tracks[other].run
        if number < 0:
            return -1
    else:
        phone.tracks += 1
    track = tracks[number]
    track.cell = cell
    track.listed_at = -1
    track.run = min(phone.reports, _COUNT_LIMIT)
    track.hits = track.place_hits = track.place_misses = track.judged_run = 0
    track.was_strongest = track.was_serving = track.was_refused = track.has_estimate = False
    track.run_nats = track.counted_nats = track.level_dbm = track.mean_run = track.drift_db2 = track.expected_hits = 0.0
    track.longest_run = 0.0
    track.last_miss_nats = p.unscored_nats
    track.heard_at = NEVER
    return number


@hot_kernel
def is_current(p: Parameters, track: Track) -> bool:
    """Whether the phone heard the cell so recently that its level can be compared."""
    return track.hits > 0 and track.run <= p.current_misses


@hot_kernel
def expected_dbm(track: Track) -> float:
    return np.float64(track.level_dbm if track.hits else track.usual_dbm)


@hot_kernel
def is_observed(p: Parameters, report: Report, track: Track) -> bool:
    """Whether the report could have listed the track's cell. If not, its absence is no miss."""
    return not report.is_limited or could_list(report, as_int64(track.cell), expected_dbm(track) - p.fading_db)


@hot_kernel
def start_place(phone: Phone, tracks: Records[Track]) -> None:
    phone.place_reports = 0
    phone.row_due = True
    for number in range(phone.tracks):
        tracks[number].place_hits = tracks[number].place_misses = tracks[number].judged_run = 0


@hot_kernel
def remember(p: Parameters, feed: Feed, report: Report, change: Change, phone: Phone, tracks: Records[Track]) -> None:
    """Make the report part of the phone's past, once everything has been predicted."""
    drift_db2 = p.unknown_drift_db2
    if change.common > 0:
        drift_db2 = max(change.change_db2 / change.common - p.drift_jitters * feed.jitter_db2, 0.0)
    for number in range(phone.tracks):
        track = tracks[number]
        if track.listed_at >= 0:
            _remember_hit(p, report, track)
        elif is_observed(p, report, track):
            track.run = min(track.run + 1, _COUNT_LIMIT)
            track.place_misses = min(track.place_misses + 1, _COUNT_LIMIT)
            track.drift_db2 += drift_db2
    if phone.reports:
        phone.mobility += (change.moved - phone.mobility) / min(phone.reports, p.mobility_reports)
    phone.reports = min(phone.reports + 1, _COUNT_LIMIT)
    phone.place_reports = min(phone.place_reports + 1, _COUNT_LIMIT)
    phone.reports_since_row = min(phone.reports_since_row + 1, _COUNT_LIMIT)
    phone.interval_s = change.gap_s
    phone.serving = report.serving


@hot_kernel
def _remember_hit(p: Parameters, report: Report, track: Track) -> None:
    level_dbm = report.level_dbm[track.listed_at]
    if track.place_hits == 0 or abs(level_dbm - track.level_dbm) > p.step_db:
        track.place_hits = 0
    if track.hits:
        track.longest_run = longest_run(p, track.longest_run, track.run)
    track.heard_at = report.ts
    track.place_hits = min(track.place_hits + 1, _COUNT_LIMIT)
    track.level_dbm += (level_dbm - track.level_dbm) / as_float32(min(track.place_hits, p.level_reports))
    track.hits = min(track.hits + 1, _COUNT_LIMIT)
    # The run that this hit ends counts only now, so a long silence does not erase how often the cell was heard.
    track.mean_run += (as_float32(track.run) - track.mean_run) / as_float32(min(track.hits, p.miss_run_hits))
    track.last_dbm = level_dbm
    track.run = 0
    track.run_nats = track.counted_nats = track.drift_db2 = track.expected_hits = 0.0
    track.last_miss_nats = p.unscored_nats
    track.was_strongest = track.listed_at == 0
    track.was_serving = track.cell == report.serving


@hot_kernel
def longest_run(p: Parameters, longest: float, run: int) -> float:
    """The record after a hit has ended this run. It fades slowly, and rises by steps, as the run may be an outage."""
    return max(longest * p.record_kept, min(run, p.record_step * (longest + 1)))


@hot_kernel
def drop_faded(p: Parameters, phone: Phone, tracks: Records[Track]) -> None:
    """Stop following cells that neither the phone's past nor the benchmark makes likely."""
    number = 0
    while number < phone.tracks:
        track = tracks[number]
        promised = track.has_estimate and track.share > p.faded_share
        faded = track.hits == 0 or track.run > p.faded_misses + p.faded_misses_per_hit * track.hits
        if track.run > 0 and faded and not promised:
            phone.tracks -= 1
            tracks[number] = tracks[phone.tracks]
        else:
            number += 1
