"""The trigger for `outage`: adds up a silent cell's misses, and passes them and its sightings to the MBS stage.

    silence_nats = Σ −ln(1 − p) over the misses since the last sighting

Few rows are needed. One HEARD row holds a lease, in which further sightings are assumed, until a row of no lease
says when the last one was. Misses are sent only once their sum is more than chance gives every minute.
"""

import numpy as np

from femtowatch.processors.calibrated.mbs.statistic import added_window_s
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Track, expected_dbm
from femtowatch.processors.calibrated.status import Status, mark_fault
from femtowatch.processors.calibrated.triggers import TriggerBuffer, emit, set_fap, set_reporter
from femtowatch.processors.kernels.compiler import Record, as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, F64, U16, Fields, Time
from femtowatch.topics.triggers import SEVERAL, Kind

_MILLISECOND = 0.001  # the resolution of a row's times
_STEPS_PER_NAT = 16  # round numbers compress well
_HEARD = as_int64(Kind.HEARD)
_MISSED = as_int64(Kind.MISSED)


class Silence(Fields):
    heard_by: U16  # the phone that last heard the cell
    sent_phone: U16  # the phone that the last HEARD row named, or SEVERAL
    other_phones_nats: F32  # misses by phones other than `heard_by`, since `others_heard`
    unsent_nats: F32
    unsent_weak_nats: F32
    others_heard: Time  # the last sighting by a phone other than `heard_by`
    assumed_heard_until: Time  # the end of the lease
    unsent_from: Time = 0.0
    unsent_window_s: F64
    last_miss: Time = 0.0


@hot_kernel
def add_sighting(
    p: Parameters, silence: Silence, status: Status, report: Report, cell: int, triggers: TriggerBuffer
) -> bool:
    """End the cell's silence, unless the report is older than its last sighting. Returns whether a row was sent."""
    ts = report.ts
    if ts < status.last_heard:
        if report.phone != silence.heard_by:
            silence.others_heard = max(silence.others_heard, ts)
        return False
    if status.silence_nats >= p.fault_nats:
        mark_fault(p, status, status.last_heard, ts)
    if report.phone != silence.heard_by:
        silence.others_heard = status.last_heard
        silence.heard_by = report.phone
        silence.other_phones_nats = 0.0
    status.last_heard = silence.last_miss = silence.unsent_from = ts
    status.silence_nats = silence.unsent_nats = silence.unsent_weak_nats = silence.unsent_window_s = 0.0
    contradicted = silence.other_phones_nats >= p.contradicted_nats
    phone = report.phone if contradicted or ts - silence.others_heard > p.alone_s else SEVERAL
    is_news = phone != silence.sent_phone and (contradicted or silence.sent_phone != SEVERAL)
    if ts <= silence.assumed_heard_until and not is_news:
        return False
    silence.assumed_heard_until = ts + p.lease_s
    silence.sent_phone = phone
    emit(triggers, report, _HEARD, cell, ts, p.lease_s).phone = phone
    return True


@hot_kernel
def add_miss(
    p: Parameters,
    silence: Silence,
    status: Status,
    report: Report,
    track: Track,
    nats: float,
    weak_nats: float,
    triggers: TriggerBuffer,
) -> None:
    """Add a miss, of whose `nats` a drop in power would explain `weak_nats`. Send what has gathered if it is enough."""
    _gather(p, silence, status, report.ts, nats)
    silence.unsent_weak_nats += weak_nats
    if report.phone != silence.heard_by:
        silence.other_phones_nats += nats
    triggered = status.silence_nats >= p.outage_trigger_nats or silence.other_phones_nats >= p.contradicted_nats
    enough_nats = p.emit_every_nats if status.silence_nats < p.certain_nats else p.outage_trigger_nats
    if triggered and silence.unsent_nats >= enough_nats:
        row = _emit_misses(silence, status, report, as_int64(track.cell), triggers)
        set_reporter(triggers, report, row, expected_dbm(track))


@hot_kernel
def add_umbrella_misses(
    p: Parameters,
    silence: Silence,
    status: Status,
    report: Report,
    cell: int,
    umbrella: int,
    nats: float,
    triggers: TriggerBuffer,
) -> None:
    """Add and send the evidence of `power_cut`, which is of several phones and has no level."""
    _gather(p, silence, status, report.ts, nats)
    set_fap(triggers, _emit_misses(silence, status, report, cell, triggers), umbrella)


@hot_kernel
def end_unused_lease(
    p: Parameters, silence: Silence, status: Status, report: Report, cell: int, triggers: TriggerBuffer
) -> None:
    """Say when a cell that has fallen silent was last heard, or its lease would hide other partitions' misses."""
    if report.ts - status.last_heard > p.unused_lease_s:
        _end_lease(silence, status, report, cell, triggers)


@hot_kernel
def _end_lease(silence: Silence, status: Status, report: Report, cell: int, triggers: TriggerBuffer) -> None:
    if silence.assumed_heard_until > status.last_heard:
        silence.assumed_heard_until = status.last_heard
        emit(triggers, report, _HEARD, cell, status.last_heard, 0.0).phone = silence.sent_phone


@hot_kernel
def _gather(p: Parameters, silence: Silence, status: Status, ts: float, nats: float) -> None:
    silence.unsent_window_s += added_window_s(p, ts - silence.last_miss, silence.unsent_nats)
    silence.last_miss = max(silence.last_miss, ts)
    silence.unsent_nats += nats
    status.silence_nats += nats


@hot_kernel
def _emit_misses(silence: Silence, status: Status, report: Report, cell: int, triggers: TriggerBuffer) -> Record:
    _end_lease(silence, status, report, cell, triggers)
    # Several misses travel as one, dated so as to give the same window.
    ts = silence.unsent_from + max(silence.unsent_window_s, _MILLISECOND)
    row = emit(triggers, report, _MISSED, cell, ts, np.float64(silence.unsent_nats))
    row.observed = round(silence.unsent_weak_nats * _STEPS_PER_NAT) / _STEPS_PER_NAT
    silence.unsent_nats = silence.unsent_weak_nats = silence.unsent_window_s = 0.0
    silence.unsent_from = silence.last_miss
    return row
