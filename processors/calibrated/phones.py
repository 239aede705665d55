"""Each phone's recent past: which cells it heard, how well, and whether it has moved."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, entry, kernel, whole
from femtowatch.processors.calibrated.layout import NEVER, TRACKS

STEP_DB = 7.0  # a level that changes by more starts a new average
FORGET_AFTER_S = 120.0
FORGET_AFTER_INTERVALS = 8.0
# What the last miss of a track was worth, which says how much attention the next deserves.
HOPELESS_NATS, UNSCORED_NATS, LIKELY_NATS = 0.01, 0.5, 0.6
_COUNT_LIMIT = 10_000
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Crowd(NamedTuple):
    phones: np.ndarray  # PHONE
    tracks: np.ndarray  # TRACK, a row for each phone
    slots: np.ndarray  # a hash table of phone numbers, by pseudonym
    free: np.ndarray


@kernel
def _probe(index: np.ndarray, phones: np.ndarray, pseudonym: np.uint64) -> int:
    at = whole((pseudonym * _SPREAD) >> np.uint64(40)) & (len(index) - 1)
    while index[at] >= 0 and phones[index[at]].pseudonym != pseudonym:
        at = (at + 1) & (len(index) - 1)
    return at


@entry
def build_index(index: np.ndarray, phones: np.ndarray) -> None:
    for number in range(len(phones)):
        if phones[number].in_use:
            index[_probe(index, phones, phones[number].pseudonym)] = number


@kernel
def find_phone(pool: Record, crowd: Crowd, pseudonym: np.uint64, ts: float) -> int:
    """The phone's record, blank if it is new or was away for so long that its past says nothing."""
    phones, _, index, free = crowd
    at = _probe(index, phones, pseudonym)
    if index[at] < 0:
        pool.free_phones -= 1
        index[at] = free[pool.free_phones]
    else:
        gap_s = abs(ts - phones[index[at]].ts)
        _learn_interval(pool, gap_s)
        if gap_s <= max(FORGET_AFTER_S, FORGET_AFTER_INTERVALS * pool.interval_s):
            return index[at]
    phone = phones[index[at]]
    pool.phones_seen += 1
    phone.pseudonym = pseudonym
    phone.serial = pool.phones_seen % 65_535 + 1
    phone.in_use = True
    phone.ts = ts
    phone.row_ts = phone.search_ts = NEVER
    phone.serving = -1
    phone.reports = phone.place_reports = phone.reports_since_row = phone.tracks = 0
    phone.interval_s = phone.mobility = phone.level_sum = 0.0
    return index[at]


@kernel
def _learn_interval(pool: Record, gap_s: float) -> None:
    """Follow the feed's report period. Short gaps weigh little, so one chattering phone does not set it."""
    pool.intervals += 1
    weight = max(1.0 / pool.intervals, 0.002 * min(gap_s / pool.interval_s, 1.0))
    pool.interval_s = max(0.05, pool.interval_s + weight * (min(gap_s, 3.0 * pool.interval_s) - pool.interval_s))


@kernel
def follow(phone: Record, tracks: np.ndarray, cell: int) -> int:
    """Start a track for a cell that this phone has not heard; -1 if every track is in better use."""
    number = phone.tracks
    if number == TRACKS:
        number, longest = -1, 2
        for other in range(TRACKS):
            if tracks[other].listed_at < 0 and tracks[other].run > longest:
                number, longest = other, tracks[other].run
        if number < 0:
            return -1
    else:
        phone.tracks += 1
    track = tracks[number]
    track.cell = cell
    track.listed_at = -1
    track.run = min(phone.reports, _COUNT_LIMIT)
    track.hits = track.place_hits = track.place_misses = track.judged_run = 0
    track.was_strongest = track.was_serving = track.was_refused = track.looked = False
    track.spent = track.level_dbm = track.mean_run = track.drift = track.expected_hits = 0.0
    track.chance = UNSCORED_NATS
    track.heard_at = NEVER
    return number


@kernel
def is_current(track: Record) -> bool:
    """Whether the phone heard the cell so recently that its level can be compared."""
    return track.hits > 0 and track.run <= 2


@kernel
def expected_dbm(track: Record) -> float:
    return np.float64(track.level_dbm if track.hits else track.usual_dbm)


@kernel
def compare(pool: Record, work: Record, phone: Record, tracks: np.ndarray) -> None:
    """Match the report to the phone's tracks, and measure how much it has changed."""
    common = shift = change = largest = gone = new = np.float32(0)
    for position in range(work.listed):
        work.track[position] = -1
    for number in range(phone.tracks):
        track = tracks[number]
        position = track.listed_at = whole(work.position[track.cell]) - 1
        if position < 0:
            gone += np.float32(track.hits > 0 and track.run == 0)
            continue
        work.track[position] = number
        if is_current(track):
            step = work.level_dbm[position] - track.level_dbm
            common += np.float32(1)
            shift += step
            change += step * step
            largest = max(largest, step * step)
    for position in range(work.listed):
        if work.track[position] < 0:
            work.track[position] = follow(phone, tracks, whole(work.cell[position]))
        if work.track[position] >= 0:
            track = tracks[work.track[position]]
            track.listed_at = position
            new += np.float32(track.hits == 0)
    work.gap_s = abs(work.ts - phone.ts)
    work.common, work.shift_db, work.change_db2, work.gone, work.new = common, shift, change, gone, new
    # Leaving out the largest step keeps one cell's fault from looking like a move.
    jitter = (change - largest) / (common - 1) if common > 1 else change / 3
    work.moved = common == 0 or jitter > min(max(4.5 * pool.jitter_db2, 3.0), 30.0)
    if common > 1:
        pool.jitter_db2 *= 1.002 if jitter > pool.jitter_db2 else 0.998
        pool.jitter_db2 = max(pool.jitter_db2, 0.1)


@kernel
def is_repeat(work: Record, phone: Record) -> bool:
    """A stale reading sent again is no new sample."""
    fingerprint = np.float32(0)
    for position in range(work.listed):
        fingerprint += work.level_dbm[position] * np.float32(1 + work.cell[position] * 37 % 101)
    repeat = fingerprint == phone.level_sum and work.serving == phone.serving
    phone.level_sum = fingerprint
    return repeat


@kernel
def remember(pool: Record, work: Record, phone: Record, tracks: np.ndarray) -> None:
    drift = max(work.change_db2 / work.common - 2.5 * pool.jitter_db2, 0.0) if work.common > 0 else 25.0
    for number in range(phone.tracks):
        track = tracks[number]
        if track.listed_at >= 0:
            _remember_hit(work, track)
        else:
            track.run = min(track.run + 1, _COUNT_LIMIT)
            track.place_misses = min(track.place_misses + 1, _COUNT_LIMIT)
            track.drift += drift
    phone.mobility += (work.moved - phone.mobility) / min(phone.reports, 8) if phone.reports else 0.0
    phone.reports = min(phone.reports + 1, _COUNT_LIMIT)
    phone.place_reports = min(phone.place_reports + 1, _COUNT_LIMIT)
    phone.reports_since_row = min(phone.reports_since_row + 1, _COUNT_LIMIT)
    phone.interval_s = work.gap_s
    phone.serving = work.serving


@kernel
def _remember_hit(work: Record, track: Record) -> None:
    level_dbm = work.level_dbm[track.listed_at]
    if track.place_hits == 0 or abs(level_dbm - track.level_dbm) > STEP_DB:
        track.place_hits = 0
    track.heard_at = work.ts
    track.place_hits = min(track.place_hits + 1, _COUNT_LIMIT)
    track.level_dbm += (level_dbm - track.level_dbm) / np.float32(min(track.place_hits, 6))
    track.hits = min(track.hits + 1, _COUNT_LIMIT)
    # The run that this hit ends counts only now, so a long silence does not erase how often the cell was heard.
    track.mean_run += (np.float32(track.run) - track.mean_run) / np.float32(min(track.hits, 24))
    track.last_dbm = level_dbm
    track.run = 0
    track.spent = track.drift = track.expected_hits = 0.0
    track.chance = UNSCORED_NATS
    track.was_strongest = track.listed_at == 0
    track.was_serving = track.cell == work.serving


@kernel
def start_place(phone: Record, tracks: np.ndarray) -> None:
    phone.place_reports = 0
    phone.row_due = True
    for number in range(phone.tracks):
        tracks[number].place_hits = tracks[number].place_misses = tracks[number].judged_run = 0


@kernel
def drop_faded(phone: Record, tracks: np.ndarray) -> None:
    """Stop following cells that neither the phone's past nor the benchmark makes likely."""
    number = 0
    while number < phone.tracks:
        track = tracks[number]
        promised = track.looked and track.share > 0.01
        if track.run > 0 and not promised and (track.hits == 0 or track.run > 6 + 2 * track.hits):
            phone.tracks -= 1
            tracks[number] = tracks[phone.tracks]
        else:
            number += 1
