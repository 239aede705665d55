"""The MBS agent's sequential test of each cell: dead, against healthy.

Wald's test needs a start, and a cell can die at any moment after its last sighting. So the likelihood ratios of
all those starts are summed (the Shiryaev-Roberts statistic), which gives `score = nats + ln(window_s)`. For a
healthy cell that sum grows by one each second on average, so it passes `T` at most once in `T` seconds.
"""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, entry, kernel, whole
from femtowatch.processors.calibrated.directory import UNKNOWN, number_of
from femtowatch.processors.calibrated.layout import record
from femtowatch.processors.calibrated.silence import MAX_WINDOW_S
from femtowatch.processors.calibrated.tails import PEAK_BINS, peak_bin
from femtowatch.topics.triggers import NO_CELL, SEVERAL, Kind

MISSES = 24
DISSENT_PHONES = 3
_TOLL_NATS = 0.6  # where a cell may well be on the air, only clear misses count against it
_DISSENT_NATS = 3.0
_WARY_NATS = 6.0
_DISSENT_AFTER_S = 60.0
SLOW_S = 120.0
LATE_S = 20.0
_YOUNG_NATS = 3.0
_YOUNG_S = 4 * 3600.0
_STALE_READING_S = 3.0
NO_WITNESS = -1

MISS = record(ts="f8", nats="f4", expected_dbm="f4", fap="i4", witness="i4", rows="i4")

CASE = record(
    last_heard="f8",
    heard_by="i4",
    excused_until="f8",
    wary_until="f8",  # degraded, or just back from an outage: more is asked, so that alarms do not flap
    misses="i4",
    peak=("f4", 2),
    peak_since="f8",
    worst_peak="f4",
    watched_from="f8",
    sensed_ts="f8",
    sensed_nats="f4",
    expected_dbm="f4",
    heard_dbm="f4",
    watched="?",
    alarmed="?",
    chores_silent="i4",
)

# One cell as one source has told of it.
LINK = record(
    heard_until="f8",  # the source may have heard it up to here
    others_until="f8",  # the same, leaving out `witness`
    witness="i4",
    notice_s="f4",
)

COURT = record(
    clock="f8",
    wake_at="f8",
    threshold=("f8", 2),  # for fast and for slow suspicions, whose tails differ
    watched="i8",
    watched_s="f8",
    lateness_s="f8",  # of recent sightings
    peaks=("f8", (2, PEAK_BINS)),
    rows="i8",
    admit_from="i8",
    free_cells="i4",
)

DONE, NEEDS_ROOM, WAKE, ATTEND = range(4)


@entry
def witness_of(source: int, tag: int) -> int:
    """Tags are numbered by each source."""
    return SEVERAL if tag == SEVERAL else source << 16 | tag


@kernel
def _silent_since(case: Record, links: np.ndarray, doubted: int) -> float:
    """The last moment at which anyone but the `doubted` phone may have heard the cell."""
    since = case.excused_until
    for source in range(len(links)):
        link = links[source]
        since = max(since, link.others_until if link.witness == doubted else link.heard_until)
    return since


@kernel
def _test(case: Record, misses: np.ndarray, since: float, doubted: int, toll: float) -> tuple[float, float, int]:
    """The nats, the window and the number of phones (up to 3) of the misses after `since`, each less `toll`."""
    nats = window_s = 0.0
    previous, first, second, phones = since, NO_WITNESS, NO_WITNESS, 0
    for at in range(case.misses):
        miss = misses[at]
        if miss.ts <= since or miss.witness == doubted:
            continue
        window_s += min(max(miss.ts - previous, 0.0), MAX_WINDOW_S) * np.exp(-nats)
        previous = max(previous, miss.ts)
        nats += max(miss.nats - toll * miss.rows, 0.0)
        if phones < DISSENT_PHONES and miss.witness != first and miss.witness != second:
            first, second, phones = miss.witness, first, phones + 1
    return nats, window_s, phones


@kernel
def _sensed(case: Record) -> bool:
    return case.sensed_nats > 0 and case.sensed_ts + _STALE_READING_S > case.last_heard


@kernel
def _young_nats(case: Record, now: float) -> float:
    """A few hours of benchmark have seen only some of the places from which a cell is missed."""
    return _YOUNG_NATS * (max(1 - (now - case.watched_from) / _YOUNG_S, 0.0) if case.watched else 1.0)


@kernel
def _chronic_nats(case: Record, now: float) -> float:
    """Some cells come and go with their few witnesses. One that has looked dead more than chance allows pays for it."""
    return 1.5 * max(case.worst_peak - np.log(max(now - case.watched_from, 3600.0)), 0.0)


@entry
def assess(
    cases: np.ndarray, all_misses: np.ndarray, all_links: np.ndarray, cell: int, now: float
) -> tuple[float, float, float, float, int]:
    """The score, its nats and the sensed part of them, when the silence began, and the phone doubted if any."""
    case, misses, links = cases[cell], all_misses[cell], all_links[cell]
    since = _silent_since(case, links, NO_WITNESS)
    wary = now < case.wary_until
    nats, window_s, _ = _test(case, misses, since, NO_WITNESS, _TOLL_NATS if wary else 0.0)
    sensed = np.float64(case.sensed_nats) if _sensed(case) else 0.0
    if sensed > 0:
        window_s = max(window_s, min(max(case.sensed_ts - case.last_heard, 1.0), MAX_WINDOW_S))
    score = nats + sensed + np.log(window_s + 1e-9) - wary * _WARY_NATS
    if sensed == 0:
        score -= _young_nats(case, now)
    if now - since > SLOW_S:
        score -= _chronic_nats(case, now)
    doubted = whole(case.heard_by)
    if doubted != SEVERAL:
        # One phone must not keep a dead cell alive: run the test again without it.
        alone_since = _silent_since(case, links, doubted)
        dissent, window_s, phones = _test(case, misses, alone_since, doubted, _TOLL_NATS)
        if phones >= DISSENT_PHONES and now - alone_since > _DISSENT_AFTER_S:
            dissent_score = (
                dissent + np.log(window_s + 1e-9) - _DISSENT_NATS - _chronic_nats(case, now) - wary * _WARY_NATS
            )
            if dissent_score > score:
                return dissent_score, dissent, 0.0, alone_since, doubted
    return score, nats + sensed, sensed, since, NO_WITNESS


@entry
def assess_all(cases: np.ndarray, misses: np.ndarray, links: np.ndarray, now: float, out: np.ndarray) -> None:
    """Each cell's score, its nats, and whether its suspicion is a slow one."""
    for cell in range(len(cases)):
        out[cell, 0], out[cell, 1], _, since, _ = assess(cases, misses, links, cell, now)
        out[cell, 2] = now - since > SLOW_S


@kernel
def _hear(court: Record, case: Record, link: Record, ts: float, lease_s: float, witness: int) -> None:
    if witness == SEVERAL or witness != link.witness:
        link.others_until = max(link.others_until, min(link.heard_until, ts))
    link.witness = witness
    link.heard_until = ts + lease_s
    if ts >= case.last_heard:
        case.last_heard, case.heard_by = ts, witness
    if ts > case.peak_since > 0:
        for slow in range(2):
            if case.peak[slow] > 0 and not case.alarmed:
                court.peaks[slow, peak_bin(np.float64(case.peak[slow]))] += 1
                case.worst_peak = max(case.worst_peak, case.peak[slow] * slow)
            case.peak[slow] = 0.0
        case.peak_since = 0.0


@kernel
def _file_miss(case: Record, misses: np.ndarray, links: np.ndarray) -> Record:
    """Room for one more miss: the refuted ones go, or else the two oldest become one."""
    # A lease may yet be cut short, so only what precedes a known sighting is refuted for good.
    refuted = case.last_heard if case.heard_by == SEVERAL else _silent_since(case, links, whole(case.heard_by))
    refuted = max(min(refuted, case.last_heard), case.excused_until)
    kept = 0
    for at in range(case.misses):
        if misses[at].ts > refuted:
            misses[kept] = misses[at]
            kept += 1
    if kept == MISSES:
        misses[0].nats += misses[1].nats
        misses[0].rows += misses[1].rows
        kept -= 1
        for at in range(1, kept):
            misses[at] = misses[at + 1]
    case.misses = kept + 1
    return misses[kept]


@kernel
def _number(court: Record, numbers: np.ndarray, free_cells: np.ndarray, name: int) -> int:
    return UNKNOWN if name == NO_CELL else number_of(court, numbers, free_cells, name)


@entry
def weigh(
    rows: np.ndarray,
    first: int,
    numbers: np.ndarray,
    courts: np.ndarray,
    cases: np.ndarray,
    misses: np.ndarray,
    links: np.ndarray,
    free_cells: np.ndarray,
) -> tuple[int, int]:
    """Take rows from `first` on. Stops before one for NEEDS_ROOM or WAKE, and after one for ATTEND."""
    court = courts[0]
    for index in range(first, len(rows)):
        row = rows[index]
        if row.stamp >= court.wake_at:
            return WAKE, index
        if row.source >= links.shape[1] or (court.free_cells < 2 and court.rows >= court.admit_from):
            return NEEDS_ROOM, index
        court.rows += 1
        court.watched_s += court.watched * min(row.stamp - court.clock, MAX_WINDOW_S)
        court.clock = row.stamp
        cell = _number(court, numbers, free_cells, whole(row.cell))
        if cell == UNKNOWN:
            continue
        case, link = cases[cell], links[cell, row.source]
        witness = witness_of(whole(row.source), whole(row.witness))
        if row.kind == Kind.HEARD or row.kind == Kind.SENSED_ON:
            lease_s = np.float64(row.value) if row.kind == Kind.HEARD else 0.0
            if lease_s > 0:
                court.lateness_s = max(court.lateness_s, min(row.stamp - row.ts, LATE_S))
            _hear(court, case, link, row.ts, lease_s, witness)
            if case.alarmed:
                return ATTEND, index
            if lease_s > 0 or case.misses == 0:
                continue
        elif row.kind == Kind.MISSED:
            miss = _file_miss(case, misses[cell], links[cell])
            miss.ts, miss.nats, miss.expected_dbm, miss.witness, miss.rows = row.ts, row.value, row.expected, witness, 1
            miss.fap = _number(court, numbers, free_cells, whole(row.fap))
        elif row.kind == Kind.SENSED_OFF:
            case.sensed_nats = row.value + case.sensed_nats * _sensed(case)
            case.sensed_ts = row.ts
        elif row.kind == Kind.WATCHED:
            if not case.watched:
                court.watched += 1
                case.watched_from = row.stamp
            case.watched, link.notice_s = True, row.value
            case.expected_dbm, case.heard_dbm = row.expected, row.observed
            continue
        else:
            return ATTEND, index
        if not case.alarmed:
            score, _, sensed, since, doubted = assess(cases, misses, links, cell, row.stamp)
            slow = int(row.stamp - since > SLOW_S)
            if score >= court.threshold[slow]:
                return ATTEND, index
            if score > case.peak[slow] and doubted == NO_WITNESS and sensed == 0:
                case.peak[slow], case.peak_since = score, since
    return DONE, len(rows)
