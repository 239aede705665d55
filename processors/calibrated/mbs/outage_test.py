"""One cell's sequential test for `outage`, over the sightings and misses of all sources.

score = miss nats + sensed nats + ln(window_s) − hold_down − in_flight
"""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated.mbs import guards
from femtowatch.processors.calibrated.mbs.statistic import NO_PHONE, Miss, score_of, sum_misses
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.compiler import as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, I32, Fields, Flag, Records, Time
from femtowatch.topics.triggers import SEVERAL

MISSES = 24  # kept for one cell


class CellTest(Fields):
    last_heard: Time
    lateness_s: F32  # of its recent sightings
    heard_by: I32  # a phone, or SEVERAL
    excused_until: Time  # the end of planned silence
    hold_down_until: Time
    misses: I32
    peak: F32  # the highest score of this silence
    peak_since: Time = 0.0
    passed_at: Time  # when a score first passed the threshold, in the last silence in which one did
    sensed_ts: Time
    sensed_nats: F32
    recovered_at: Time  # from `degraded`, by the partition that hears it most
    last_served: Time
    unserved_since: Time = 0.0  # by the last refusals; inf once they are refuted
    expected_dbm: F32
    heard_dbm: F32
    watched: Flag
    alarmed: Flag
    silent_housekeepings: I32  # for `forgetting`


class SourceView(Fields):
    """One cell as one source has reported it."""

    heard_until: Time  # the source may have heard it up to here
    others_until: Time  # the same, leaving out `phone`
    phone: I32  # the only one that hears it, or SEVERAL
    notice_s: F32
    by_sensors: Flag


class Assessment(NamedTuple):
    score: float
    nats: float
    sensed_nats: float  # the part of `nats` that sensors gave
    since: float  # when the silence began
    left_out: int  # the phone whose sightings were not believed, or NO_PHONE


@hot_kernel
def assess(p: Parameters, test: CellTest, misses: Records[Miss], views: Records[SourceView], now: float) -> Assessment:
    """The higher of the scores with all phones, and without the one that alone hears the cell. Changes nothing."""
    nobody = as_int64(NO_PHONE)
    since = _silent_since(test, views, nobody)
    hold_down_nats, discount_nats = guards.hold_down(p, now, test.hold_down_until, since)
    nats, window_s, _ = sum_misses(p, misses, test.misses, since, nobody, discount_nats)
    sensed = np.float64(test.sensed_nats) if _is_sensed_off(p, test) else 0.0
    if sensed > 0:
        window_s = max(window_s, min(max(test.sensed_ts - test.last_heard, 1.0), p.most_window_s))
    score = score_of(nats + sensed, window_s) - hold_down_nats - guards.in_flight(p, test.lateness_s, now - since)
    without = _leave_one_phone_out(p, test, misses, views, now, hold_down_nats)
    return without if without.score > score else Assessment(score, nats + sensed, sensed, since, nobody)


@hot_kernel
def _leave_one_phone_out(
    p: Parameters, test: CellTest, misses: Records[Miss], views: Records[SourceView], now: float, hold_down_nats: float
) -> Assessment:
    """Rule: one phone must not keep a dead cell alive, so the test is run again without it."""
    phone = as_int64(test.heard_by)
    score = -np.inf
    nats = 0.0
    since = now
    if p.rule_leave_one_phone_out and phone != SEVERAL:
        since = _silent_since(test, views, phone)
        nats, window_s, phones = sum_misses(p, misses, test.misses, since, phone, p.per_miss_discount_nats)
        if phones >= p.other_phones and now - since > p.leave_out_after_s:
            score = score_of(nats, window_s) - p.leave_out_nats - hold_down_nats
    return Assessment(score, nats, 0.0, since, phone)


@hot_kernel
def add_sighting(test: CellTest, view: SourceView, ts: float, lease_s: float, phone: int) -> None:
    if phone == SEVERAL or phone != view.phone:
        view.others_until = max(view.others_until, min(view.heard_until, ts))
    view.phone = phone
    view.heard_until = ts + lease_s
    if ts >= test.last_heard:
        test.last_heard = ts
        test.heard_by = phone


@hot_kernel
def add_miss(test: CellTest, misses: Records[Miss], views: Records[SourceView]) -> Miss:
    """The record for one more miss, to be filled in. The refuted ones go, or else the two oldest become one."""
    # A lease may yet be cut short, so only what precedes a known sighting is refuted for good.
    refuted = test.last_heard if test.heard_by == SEVERAL else _silent_since(test, views, as_int64(test.heard_by))
    refuted = max(min(refuted, test.last_heard), test.excused_until)
    kept = 0
    for at in range(test.misses):
        if misses[at].ts > refuted:
            misses[kept] = misses[at]
            kept += 1
    if kept == MISSES:
        # A miss from before the last sighting would take the present silence's evidence with it.
        first = 1 if misses[0].ts <= test.last_heard < misses[1].ts else 0
        misses[first].nats += misses[first + 1].nats
        misses[first].weak_nats += misses[first + 1].weak_nats
        misses[first].rows += misses[first + 1].rows
        kept -= 1
        for at in range(first + 1, kept):
            misses[at] = misses[at + 1]
    test.misses = kept + 1
    return misses[kept]


@hot_kernel
def add_sensed(p: Parameters, test: CellTest, ts: float, nats: float) -> None:
    test.sensed_nats = nats + test.sensed_nats if _is_sensed_off(p, test) else nats
    test.sensed_ts = ts


@hot_kernel
def _is_sensed_off(p: Parameters, test: CellTest) -> bool:
    return test.sensed_nats > 0 and test.sensed_ts + p.stale_reading_s > test.last_heard


@hot_kernel
def _silent_since(test: CellTest, views: Records[SourceView], left_out: int) -> float:
    """The last moment at which any phone but the one `left_out` may have heard the cell."""
    since = test.excused_until
    for source in range(len(views)):
        view = views[source]
        since = max(since, view.others_until if view.phone == left_out else view.heard_until)
    return since
