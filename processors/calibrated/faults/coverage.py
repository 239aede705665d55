"""How soon an outage of a cell would be noticed.

A visit is a phone that begins to hear the cell. Had the cell been dead, that sighting would have been a miss, so

    notice_s = 18 nats / (visits per second × mean nats of such a miss)
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.status import Status, is_known
from femtowatch.processors.calibrated.triggers import TriggerBuffer, emit
from femtowatch.processors.kernels.compiler import as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, Fields, Time
from femtowatch.topics.triggers import Kind

_WATCHED = as_int64(Kind.WATCHED)
_NO_NATS = 0.01  # keeps the time finite


class Coverage(Fields):
    sent_at: Time = 0.0
    visits: F32  # since `Status.watched_from`
    samples: F32  # the visits that were predicted
    sampled_nats: F32
    expected_dbm: F32
    heard_dbm: F32


@hot_kernel
def add_sample(p: Parameters, coverage: Coverage, nats: float, usual_dbm: float, level_dbm: float) -> None:
    """Count a visit as the evidence that it would have been, had the cell been dead."""
    coverage.sampled_nats += nats
    coverage.samples += 1
    weight = p.coverage_level_weight if coverage.heard_dbm < 0 else 1.0
    coverage.expected_dbm += weight * (usual_dbm - coverage.expected_dbm)
    coverage.heard_dbm += weight * (level_dbm - coverage.heard_dbm)


@hot_kernel
def emit_if_due(
    p: Parameters, coverage: Coverage, status: Status, report: Report, cell: int, triggers: TriggerBuffer
) -> None:
    """Send the time to notice: at doubling intervals while the cell is new, and then at a steady one."""
    if report.ts - coverage.sent_at <= min(p.coverage_every_s, coverage.sent_at - status.watched_from):
        return
    span_s = report.ts - status.watched_from
    nats = coverage.visits * (coverage.sampled_nats + p.first_visit_nats) / (coverage.samples + 1)
    if not is_known(p, status) or (nats < p.notice_nats and span_s < p.coverage_learning_s):
        return
    notice_s = p.notice_nats * span_s / max(nats, _NO_NATS)
    row = emit(triggers, report, _WATCHED, cell, report.ts, np.ceil(notice_s))
    row.expected = round(coverage.expected_dbm)
    row.observed = round(coverage.heard_dbm)
    coverage.sent_at = report.ts
    if span_s > p.coverage_memory_s:
        status.watched_from += span_s / 2
        coverage.sampled_nats /= 2
        coverage.visits /= 2
        coverage.samples /= 2
