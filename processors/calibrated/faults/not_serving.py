"""The trigger for `not_serving`: refusals, which are phones that hear a cell best and are served by another.

Handover margins, closed cells and other carriers make that normal for some cells. So a refusal is worth only what
refusals are for cells with the same record of service, at the same margin, as learned from the feed:

    nats = ln((chances to serve + 1) / (refusals + 1 + √refusals))

These add up, one phone at a time, until the cell serves a phone. A partition that the cell has left sees only its
refusals, so the one that has the cell says every few minutes that it serves.
"""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Change, Track
from femtowatch.processors.calibrated.triggers import TriggerBuffer, emit, set_reporter
from femtowatch.processors.kernels.compiler import as_float32, as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, I32, U16, Fields, Records, Time
from femtowatch.topics.triggers import Kind

# The bins: by the phone's past with the cell, by log₂(served / refused), and by the cell's lead in dB.
_WAS_SERVED, _NEWCOMER, _WAS_REFUSED = range(3)
_RECORD_BINS = 10
_MARGIN_BINS = 4
_MARGIN_BIN_DB = 4.0
REFUSAL_BINS = 3 * _RECORD_BINS * _MARGIN_BINS
_NOT_SERVING = as_int64(Kind.NOT_SERVING)
_SERVED = as_int64(Kind.SERVED)


class RefusalBin(Fields):
    chances: F32
    refusals: F32


class Service(Fields):
    first_served: Time = 0.0
    last_served: Time
    told_served: Time  # of the last SERVED row
    last_refused: Time
    served: F32  # phones and places
    not_serving_nats: F32
    refused_by: U16  # the last phone that added to that
    refusal_bin: I32  # where the last refusal was counted as healthy
    refused: Annotated[np.ndarray, "f4", _MARGIN_BINS]
    refused_lately: Annotated[np.ndarray, "f4", _MARGIN_BINS]  # since `last_served`


@hot_kernel
def add_chance(
    p: Parameters,
    service: Service,
    bins: Records[RefusalBin],
    feed: Feed,
    report: Report,
    change: Change,
    phone: Phone,
    track: Track,
    triggers: TriggerBuffer,
) -> None:
    """Count whether the report's strongest cell serves the phone. The serving cell and another must be listed."""
    refused = track.cell != report.serving
    past = _WAS_SERVED if phone.serving == track.cell else _WAS_REFUSED if track.was_refused else _NEWCOMER
    track.was_refused = refused
    stays = past == _WAS_SERVED and not refused
    if (past == _WAS_REFUSED and not change.moved) or (stays and feed.reports % p.served_every_reports):
        return
    rival = max(as_int64(report.position[report.serving]) - 1, 1)
    margin = min(int(np.float64(report.level_dbm[0] - report.level_dbm[rival]) / _MARGIN_BIN_DB), _MARGIN_BINS - 1)
    if not _normally_serves(p, service):
        if refused:
            service.refused[margin] += 1
        return
    number = _bin(p, service, past, margin)
    nats = _refusal_nats(p, bins, number) if refused and report.ts > service.last_served else 0.0
    if service.not_serving_nats < p.not_serving_trigger_nats:
        _learn(p, bins[number], p.served_every_reports if stays else 1, refused)
        if refused:
            service.refusal_bin = number
    if refused:
        service.refused_lately[margin] += 1
        nats = _usual_refusals(p, service, margin, report.ts, nats)
        service.last_refused = max(service.last_refused, report.ts)
        if report.phone != service.refused_by and nats >= p.least_refusal_nats:
            _refusal_taken_back(p, service, bins[service.refusal_bin], nats)
            _add_refusal(p, service, report, nats, triggers)


@hot_kernel
def add_service(p: Parameters, service: Service, report: Report, new_place: bool, triggers: TriggerBuffer) -> None:
    """The serving cell has served, which ends any suspicion. Refusals since the last time go into its record."""
    if service.served == 0:
        service.first_served = report.ts
    if new_place:
        service.served += 1
    if report.ts < service.last_served:
        return
    service.last_served = report.ts
    withdraws = service.not_serving_nats >= p.not_serving_trigger_nats
    if withdraws or report.ts >= service.told_served + p.tell_served_s:
        service.told_served = report.ts
        emit(triggers, report, _SERVED, as_int64(report.serving), report.ts, 0.0).observed = withdraws
    fading = as_float32(0.5 if service.served > p.service_memory_places else 1)
    service.served *= fading
    service.first_served += (1 - fading) * (report.ts - service.first_served)
    for margin in range(_MARGIN_BINS):
        healthy_refusals = service.refused_lately[margin] if service.not_serving_nats < p.fault_nats else np.float32(0)
        service.refused[margin] = fading * service.refused[margin] + healthy_refusals
        service.refused_lately[margin] = 0
    service.not_serving_nats = 0.0
    service.refused_by = 0


@hot_kernel
def _normally_serves(p: Parameters, service: Service) -> bool:
    refused = 0.0
    for margin in range(_MARGIN_BINS):
        refused += service.refused[margin]
    lasting = service.last_served - service.first_served > p.known_service_s
    return service.served >= p.known_services + refused and lasting


@hot_kernel
def _bin(p: Parameters, service: Service, past: int, margin: int) -> int:
    refused = 0.5
    unsuspected = service.not_serving_nats < p.not_serving_trigger_nats
    for wider in range(margin, _MARGIN_BINS):
        refused += service.refused[wider] + service.refused_lately[wider] * unsuspected
    record = min(max(int(np.log2(service.served / refused) + 2), 0), _RECORD_BINS - 1)
    return (past * _RECORD_BINS + record) * _MARGIN_BINS + margin


@hot_kernel
def _refusal_nats(p: Parameters, bins: Records[RefusalBin], number: int) -> float:
    """Cells with a worse record, at this margin, lend their counts if that makes a refusal rarer."""
    chances = refusals = nats = 0.0
    for worse in range(number // _MARGIN_BINS % _RECORD_BINS + 1):
        counts = bins[number - worse * _MARGIN_BINS]
        chances += counts.chances
        refusals += counts.refusals
        nats = max(nats, np.log((chances + 1) / (refusals + 1 + np.sqrt(refusals))))
    return min(nats, p.most_refusal_nats)


@hot_kernel
def _usual_refusals(p: Parameters, service: Service, margin: int, ts: float, nats: float) -> float:
    """Rule: if a site's reports are late or lost, only its refusals are seen. At their usual rate they prove nothing.

    With u usual refusals expected since the last one, at this margin or a wider one, this one is worth at most
    −ln(1 − exp(−u)), which is returned, and the sum so far fades by exp(−u).
    """
    refused = 0.0
    for wider in range(margin, _MARGIN_BINS):
        refused += service.refused[wider]
    gap_s = max(ts - max(service.last_refused, service.last_served), p.lease_s)
    usual = refused * gap_s / (service.last_served - service.first_served)
    if usual == 0 or not p.rule_usual_refusals:
        return nats
    least = min(service.not_serving_nats, p.not_serving_trigger_nats)  # a trigger that was sent must be withdrawn
    service.not_serving_nats = max(service.not_serving_nats * np.exp(-usual), least)
    return min(nats, -np.log(-np.expm1(-usual)))


@hot_kernel
def _learn(p: Parameters, counts: RefusalBin, chances: int, refused: bool) -> None:
    counts.chances += chances
    if refused:
        counts.refusals += 1
    if counts.chances > p.refusal_memory_chances:
        counts.chances /= 2
        counts.refusals /= 2


@hot_kernel
def _refusal_taken_back(p: Parameters, service: Service, counts: RefusalBin, nats: float) -> None:
    """Rule: once refusals add up to a fault, the one that was learned as healthy traffic is unlearned."""
    if p.rule_refusal_taken_back and service.not_serving_nats < p.fault_nats <= service.not_serving_nats + nats:
        counts.refusals = max(counts.refusals - 1, 0.0)


@hot_kernel
def _add_refusal(p: Parameters, service: Service, report: Report, nats: float, triggers: TriggerBuffer) -> None:
    service.refused_by = report.phone
    service.not_serving_nats += nats
    if service.not_serving_nats >= p.not_serving_trigger_nats:
        cell = as_int64(report.cell[0])
        total_nats = np.float64(service.not_serving_nats)
        row = emit(triggers, report, _NOT_SERVING, cell, service.last_served, total_nats)
        set_reporter(triggers, report, row, np.float64(report.level_dbm[0]))
        row.observed = report.level_dbm[0]
