"""The time within which nine in ten outages of a cell would be raised.

A witness is a phone that hears the cell, and whose reports would still reach the feed if the cell were dead. Let v be
the mean nats that a witness's first report would then have been worth. Each new witness brings v, and v again whenever
it has moved, which makes μ nats a second. The c witnesses that are connected when the cell dies bring q = 5 v each.
Witnesses come at random, so the time t solves

    m − z √(q m) = x,    m = c q + μ t

where z is the normal quantile, and x the nats that pass the threshold once `bursts` has bounded them. The test of the
cell's own `traffic` runs beside this one, so the shorter time holds.

Most of a remote cell's witnesses may report through one neighbour. They are not counted while that one looks dead,
or its reports have stopped.
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.status import Status, is_known
from femtowatch.processors.calibrated.triggers import TriggerBuffer, emit
from femtowatch.processors.kernels.compiler import as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, I32, Fields, Flag, Time
from femtowatch.topics.triggers import Kind

_WATCHED = as_int64(Kind.WATCHED)


class Coverage(Fields):
    sent_at: Time = 0.0
    visits: F32  # since `Status.watched_from`
    witnesses: F32  # of late
    witness_reports: F32
    witnessed_s: F32  # the time in which those came
    neighbour: I32  # through which most of them report, by the Boyer-Moore majority vote
    neighbour_lead: F32  # its witnesses, less all the others
    neighbour_is_down: Flag
    samples: F32  # the witnesses that were predicted
    sampled_nats: F32
    expected_dbm: F32
    heard_dbm: F32


@hot_kernel
def add_sample(
    p: Parameters, coverage: Coverage, nats: float, counts: bool, usual_dbm: float, level_dbm: float
) -> None:
    """Note a visit's level and, if it `counts`, the evidence that it would have been had the cell been dead."""
    if counts:
        coverage.sampled_nats += nats
        coverage.samples += 1
    weight = p.coverage_level_weight if coverage.heard_dbm < 0 else 1.0
    coverage.expected_dbm += weight * (usual_dbm - coverage.expected_dbm)
    coverage.heard_dbm += weight * (level_dbm - coverage.heard_dbm)


@hot_kernel
def add_witness(coverage: Coverage, neighbour: int) -> None:
    """Count a new witness, whose reports would come through `neighbour`."""
    coverage.witnesses += 1
    coverage.neighbour_lead += 1 if neighbour == coverage.neighbour else -1
    if coverage.neighbour_lead < 0:
        coverage.neighbour = neighbour
        coverage.neighbour_lead *= -1


@hot_kernel
def is_due(p: Parameters, coverage: Coverage, status: Status, neighbour_is_down: bool, ts: float) -> bool:
    """At doubling intervals while the cell is new, then at a steady one, and when its neighbour goes down or up."""
    every_s = min(p.coverage_every_s, coverage.sent_at - status.watched_from)
    return ts - coverage.sent_at > (0.0 if neighbour_is_down != coverage.neighbour_is_down else every_s)


@hot_kernel
def send(
    p: Parameters,
    feed: Feed,
    coverage: Coverage,
    status: Status,
    needed_nats: float,
    by_traffic_s: float,
    report: Report,
    cell: int,
    triggers: TriggerBuffer,
) -> None:
    """Send the time to notice, unless the cell is too new for it. `needed_nats` is x."""
    span_s = report.ts - status.watched_from
    nats = (coverage.sampled_nats + p.first_visit_nats) / (coverage.samples + 1)
    is_new = max(coverage.witnesses * nats, coverage.visits / 2) < p.notice_nats and span_s < p.coverage_learning_s
    if is_new or not is_known(p, status):
        return
    coverage.witnessed_s += report.ts - coverage.sent_at
    share_left = 1 - coverage.neighbour_lead / coverage.witnesses if coverage.neighbour_is_down else 1.0
    connected = share_left * coverage.witness_reports * feed.period_s / coverage.witnessed_s
    nats_per_s = nats * (share_left * coverage.witnesses / coverage.witnessed_s + connected / p.place_s)
    step_nats = min(p.connected_visits * nats, p.one_phone_nats)
    spread = p.notice_spreads * np.sqrt(step_nats) / 2
    lacking_nats = (spread + np.sqrt(spread**2 + needed_nats)) ** 2 - connected * step_nats
    by_misses_s = max(lacking_nats, step_nats) / nats_per_s + p.longest_gap_periods * feed.period_s
    notice_s = min(by_misses_s * (1 + by_misses_s / p.night_within_s), by_traffic_s, p.forget_after_s)
    row = emit(triggers, report, _WATCHED, cell, report.ts, np.ceil(notice_s))
    row.expected = round(coverage.expected_dbm)
    row.observed = round(coverage.heard_dbm)
    coverage.sent_at = report.ts
    # The rate is that of the last hour, or of as long as it takes to count enough visits.
    kept = min(max(p.traffic_memory_s / coverage.witnessed_s, p.coverage_visits / (coverage.witnesses + 1)), 1.0)
    coverage.witnesses *= kept
    coverage.neighbour_lead *= kept
    coverage.witness_reports *= kept
    coverage.witnessed_s *= kept
    if span_s > p.coverage_memory_s:
        status.watched_from += span_s / 2
        coverage.sampled_nats /= 2
        coverage.visits /= 2
        coverage.samples /= 2
