"""The trigger for `degraded`: Page's CUSUM of low levels, and of misses that a weaker signal explains.

    cusum ← min(max(cusum + discount × nats, 0), 36)

A level's nats come from `levels`. If a miss is worth n nats for an outage, and a drop would take the cell off the
list with chance s, it is worth ln(1 + s × (eⁿ − 1)) here. A run is the time for which the CUSUM stays above 0.
"""

import numpy as np

from femtowatch.processors.calibrated.calibrate.probability import nats_of
from femtowatch.processors.calibrated.faults.outage import Silence
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.presence import Prediction
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Track
from femtowatch.processors.calibrated.status import Status, mark_fault
from femtowatch.processors.calibrated.triggers import TriggerBuffer, emit, set_reporter
from femtowatch.processors.kernels.compiler import as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, U16, Fields, Flag, Time
from femtowatch.topics.triggers import Kind

_DEGRADED = as_int64(Kind.DEGRADED)


class Degradation(Fields):
    """One cell's present run. The CUSUM itself is in its `Status`."""

    run: U16  # a serial number, never 0 in a run
    on_air_nats: F32  # from levels alone, which show that the cell is transmitting
    sent_cusum: F32
    expected_dbm: F32
    observed_dbm: F32
    low_by: U16  # the phone that gave the last low level
    low_at: Time
    was_silent: Flag


@hot_kernel
def weak_nats(p: Parameters, track: Track, prediction: Prediction, nats: float) -> float:
    """What a miss that is worth `nats` for an outage is worth for `degraded`, after the phone's earlier misses."""
    sinks_log_odds = (p.sinks_db - prediction.margin_db) / p.sinks_width_db + track.run_nats
    return nats_of((np.exp(nats) - 1) / (1 + np.exp(-sinks_log_odds)))


@hot_kernel
def add_miss(
    p: Parameters, degradation: Degradation, status: Status, report: Report, track: Track, nats: float
) -> float:
    """Count a miss that is worth `nats` here. Returns the part that the degradation explains away."""
    if status.degraded_cusum > 0 and track.heard_at >= status.degraded_since:
        return 0.0  # this phone's expectation already includes any drop
    _add(p, degradation, status, report.ts, nats)
    return nats if status.is_degraded and report.ts - status.last_heard < p.degraded_explains_s else 0.0


@hot_kernel
def end_silence(p: Parameters, degradation: Degradation, status: Status) -> None:
    """The misses of a long silence fit an outage that is now over just as well, so most of them are taken back."""
    if status.silence_nats >= p.fault_nats and not status.is_degraded:
        status.degraded_cusum = min(status.degraded_cusum, p.fault_nats)
        degradation.on_air_nats = max(degradation.on_air_nats, 0.0)
        degradation.was_silent = True


@hot_kernel
def add_level(
    p: Parameters, degradation: Degradation, status: Status, report: Report, track: Track, nats: float, usual_dbm: float
) -> None:
    """Count a level that is worth `nats`, and note in the track that this place has had its say."""
    _add(p, degradation, status, report.ts, nats)
    track.judged_run = degradation.run
    degradation.on_air_nats = min(max(degradation.on_air_nats + nats, -p.on_air_deficit_nats), p.most_on_air_nats)
    if nats > 0:
        degradation.low_by = report.phone
    if nats > 0 or degradation.expected_dbm == 0:
        degradation.expected_dbm = usual_dbm
        degradation.observed_dbm = report.level_dbm[track.listed_at]


@hot_kernel
def _add(p: Parameters, degradation: Degradation, status: Status, ts: float, nats: float) -> None:
    if status.degraded_cusum == 0:
        status.degraded_since = ts
        degradation.run = degradation.run % 0xFFFF + 1
        degradation.was_silent = False
        degradation.on_air_nats = degradation.expected_dbm = 0.0
    nats *= _correlation_discount(p, degradation, status, nats)
    status.degraded_cusum = min(max(status.degraded_cusum + nats, 0.0), p.most_cusum_nats)


@hot_kernel
def _correlation_discount(p: Parameters, degradation: Degradation, status: Status, nats: float) -> float:
    """Rule: the benchmark's errors repeat from phone to phone, most in a young one. Evidence for a change is less."""
    if not p.rule_correlation_discount:
        return 1.0
    if nats > 0:
        return p.correlation_discount * min(status.sightings / p.mature_sightings, 1.0)
    return p.correlation_discount if degradation.sent_cusum > 0 else 1.0


@hot_kernel
def review(
    p: Parameters,
    degradation: Degradation,
    status: Status,
    silence: Silence,
    report: Report,
    cell: int,
    triggers: TriggerBuffer,
) -> None:
    """Send or withdraw the trigger. Only at a sighting: a cell that nobody hears is not known to be on the air."""
    on_air = degradation.on_air_nats >= p.on_air_nats or degradation.was_silent
    status.is_degraded = status.degraded_cusum >= p.degraded_trigger_nats and on_air
    if status.is_degraded:
        is_low = _still_low(p, degradation, report, cell)
        mark_fault(p, status, status.degraded_since - 1, report.ts)
        changed = abs(status.degraded_cusum - degradation.sent_cusum) >= p.degraded_emit_every_nats
        if changed or report.ts > silence.assumed_heard_until:
            degradation.sent_cusum = status.degraded_cusum
            row = emit(triggers, report, _DEGRADED, cell, status.degraded_since, np.float64(status.degraded_cusum))
            set_reporter(triggers, report, row, np.float64(degradation.expected_dbm))
            row.observed = degradation.observed_dbm if is_low else 0.0
    elif status.degraded_cusum == 0 and degradation.sent_cusum > 0:
        degradation.sent_cusum = 0.0
        emit(triggers, report, _DEGRADED, cell, report.ts, 0.0)


@hot_kernel
def _still_low(p: Parameters, degradation: Degradation, report: Report, cell: int) -> bool:
    """Rule: a sum outlasts its fault where phones are few, so an alarm needs a low level in the last minute."""
    level_dbm = report.level_dbm[report.position[cell] - 1]
    if report.phone == degradation.low_by and level_dbm <= degradation.observed_dbm + p.step_db:
        degradation.low_at = max(degradation.low_at, report.ts)
    return report.ts - degradation.low_at <= p.together_s or not p.rule_still_low
