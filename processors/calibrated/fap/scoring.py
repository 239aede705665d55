"""Turns one report into evidence: of the cells that it lacks, the levels that it lists, and the cell that serves."""

import numpy as np

from femtowatch.processors.calibrated.calibrate import bursts, probability, training
from femtowatch.processors.calibrated.fap.state import Cells, Model
from femtowatch.processors.calibrated.faults import coverage, degraded, levels, not_serving, outage, power_cut, traffic
from femtowatch.processors.calibrated.faults.fixed_witness import fixed_witness, slowed
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.benchmark import Benchmark
from femtowatch.processors.calibrated.predict.estimates import estimate
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.neighbours import find_neighbours
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.presence import presence
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Change, Track, is_observed
from femtowatch.processors.calibrated.status import Status, is_known
from femtowatch.processors.calibrated.triggers import TriggerBuffer
from femtowatch.processors.kernels.compiler import as_int64, hot_inline, hot_kernel
from femtowatch.processors.kernels.records import Records

REVIEWS_PER_REPORT = 4


@hot_inline
def score_misses(
    p: Parameters,
    model: Model,
    cells: Cells,
    report: Report,
    change: Change,
    phone: Phone,
    tracks: Records[Track],
    triggers: TriggerBuffer,
) -> None:
    """Predict and calibrate each cell that the phone follows and the report lacks, and add its miss to the faults."""
    feed = model.predictor.feed
    for number in range(phone.tracks):
        track = tracks[number]
        if track.listed_at >= 0 or not (track.hits or track.has_estimate):
            continue
        status = cells.status[track.cell]
        nats = fixed_witness(p, feed, phone, tracks, track)
        if nats > 0 and report.ts > status.last_heard and is_known(p, status) and is_observed(p, report, track):
            track.counted_nats += nats
            outage.add_miss(p, cells.silence[track.cell], status, report, track, nats, 0.0, triggers)
            continue
        if track.last_miss_nats < p.hopeless_nats:
            continue
        if not (_is_worth_scoring(p, feed, report, change, track, status) and is_observed(p, report, track)):
            continue
        prediction = presence(p, model.predictor, report, change, phone, track)
        reliability_bin = probability.bin_of(phone, track, prediction)
        nats = probability.miss_nats(p, model.reliability[reliability_bin], prediction.log_odds)
        track.last_miss_nats = probability.nats_of(np.exp(prediction.log_odds))
        if nats >= p.hopeless_nats:
            nats = slowed(p, feed, track, probability.one_phone_bound(p, track, prediction, nats))
            if track.hits == 0:
                nats = bursts.lone_cell(p, cells.bursts[track.cell], as_int64(report.listed), nats)
                nats = bursts.burst_bound(p, model.feed_bursts, cells.bursts[track.cell], nats)
            weak_nats = degraded.weak_nats(p, track, prediction, nats)
            explained = degraded.add_miss(p, cells.degradation[track.cell], status, report, track, weak_nats)
            nats = nats - explained
            weak_nats = weak_nats - explained
            outage.add_miss(p, cells.silence[track.cell], status, report, track, nats, weak_nats, triggers)
        track.run_nats += track.last_miss_nats


@hot_kernel
def _is_worth_scoring(p: Parameters, feed: Feed, report: Report, change: Change, track: Track, status: Status) -> bool:
    """Most cells are heard again at once; before that, only a surprising miss is worth a prediction."""
    silent_s = report.ts - status.last_heard
    if silent_s <= 0 or not is_known(p, status) or track.cell == report.serving:
        return False
    surprising = (
        track.last_miss_nats > p.likely_nats
        or (track.hits > 0 and track.run == 0)
        or (change.searches and track.share > p.surprising_share)
    )
    patience_s = min(feed.period_s, p.lease_s) * (
        1.0 if track.last_miss_nats > p.faint_nats else p.faint_patience_periods
    )
    return surprising or silent_s >= patience_s or status.degraded_cusum >= p.search_cusum_nats


@hot_inline
def score_levels(
    p: Parameters,
    model: Model,
    cells: Cells,
    benchmark: Benchmark,
    report: Report,
    change: Change,
    tracks: Records[Track],
    triggers: TriggerBuffer,
) -> None:
    """Test the level of each listed cell, if it has stepped or the cell is suspected of `degraded` already."""
    widest = power_cut.widest(cells.coverage, report) if change.new else as_int64(report.cell[0])
    for position in range(report.listed):
        cell = as_int64(report.cell[position])
        status = cells.status[cell]
        degradation = cells.degradation[cell]
        silence = cells.silence[cell]
        is_witness = traffic.is_witness(p, cells.traffic, report, cell)
        cells.coverage[cell].witness_reports += is_witness
        if report.track[position] >= 0 and tracks[report.track[position]].hits == 0:
            power_cut.add_visit(cells.cover, cells.coverage, report, cell, widest)
            cells.coverage[cell].visits += 1
            if is_witness:
                coverage.add_witness(cells.coverage[cell], traffic.serving_without(report, cell))
        if report.ts < silence.last_miss - p.lease_s:
            continue  # a late report, which says nothing of the cell as it is now
        degraded.end_silence(p, degradation, status)
        if report.track[position] >= 0:
            track = tracks[report.track[position]]
            stepped = track.place_hits > 0 and abs(report.level_dbm[position] - track.level_dbm) > p.step_db
            if stepped or (status.degraded_cusum > 0 and report.ts >= status.degraded_since):
                _score_level(p, model, cells.status, degradation, benchmark, report, change, track, stepped)
        if status.is_degraded or status.degraded_cusum > 0 or degradation.sent_cusum > 0:
            degraded.review(p, degradation, status, silence, report, cell, triggers)


@hot_kernel
def _score_level(
    p: Parameters,
    model: Model,
    statuses: Records[Status],
    degradation: degraded.Degradation,
    benchmark: Benchmark,
    report: Report,
    change: Change,
    track: Track,
    stepped: bool,
) -> None:
    """A level counts against the phone's own earlier one, or else once for each place against the benchmark."""
    status = statuses[track.cell]
    position = as_int64(track.listed_at)
    if stepped or (track.hits > 0 and track.heard_at < status.degraded_since):
        nats = levels.level_nats(p, model.residuals, levels.step_residual(p, report, change, track))
        usual_dbm = track.level_dbm
    elif status.degraded_cusum < p.search_cusum_nats:
        status.degraded_cusum = 0.0
        return
    elif track.judged_run == degradation.run:
        return
    else:
        had_estimate = track.has_estimate
        find_neighbours(p, model.search, benchmark, statuses, report, model.predictor.feed.floor_dbm, position)
        estimate(p, model.search, status, track)
        track.has_estimate = had_estimate
        if track.share > p.least_level_share or (degradation.sent_cusum > 0 and track.knows_level):
            nats = levels.level_nats(p, model.residuals, levels.benchmark_residual(p, report, track))
            usual_dbm = track.usual_dbm
        else:
            nats = -p.unexpected_nats if degradation.sent_cusum == 0 else 0.0
            usual_dbm = report.level_dbm[position]
    degraded.add_level(p, degradation, status, report, track, nats, usual_dbm)


@hot_inline
def score_service(
    p: Parameters,
    model: Model,
    services: Records[not_serving.Service],
    report: Report,
    change: Change,
    phone: Phone,
    tracks: Records[Track],
    triggers: TriggerBuffer,
) -> None:
    """Note which cell serves the phone, and whether it is the strongest. A report without its level says neither."""
    if report.serving < 0 or report.position[report.serving] == 0:
        return
    if report.listed > 1 and report.track[0] >= 0:
        strongest = services[report.cell[0]]
        track = tracks[report.track[0]]
        feed = model.predictor.feed
        not_serving.add_chance(p, strongest, model.refusals, feed, report, change, phone, track, triggers)
    new_place = change.moved or phone.serving != report.serving
    not_serving.add_service(p, services[report.serving], report, new_place, triggers)


@hot_inline
def score_sightings(p: Parameters, model: Model, cells: Cells, report: Report, triggers: TriggerBuffer) -> None:
    """Every listed cell is on the air. This comes last, since the other steps ask how long each was silent."""
    for position in range(report.listed):
        cell = as_int64(report.cell[position])
        status = cells.status[cell]
        if cells.delayed[cell].count:
            training.learn_delayed(p, model.predictor, model.reliability, status, cells.delayed[cell])
        if status.silence_nats > 0 and report.ts >= status.last_heard:
            bursts.end_silence(p, model.feed_bursts, cells.bursts[cell], status)
        status.sightings += 1
        if status.sightings == 1 and report.ts >= status.last_heard:
            status.watched_from = cells.coverage[cell].sent_at = report.ts
        if outage.add_sighting(p, cells.silence[cell], status, report, cell, triggers):
            _send_coverage(p, model, cells, report, cell, triggers)


@hot_inline
def _send_coverage(
    p: Parameters, model: Model, cells: Cells, report: Report, cell: int, triggers: TriggerBuffer
) -> None:
    covered = cells.coverage[cell]
    status = cells.status[cell]
    neighbour = covered.neighbour
    is_down = covered.neighbour_lead > 0 and (
        cells.status[neighbour].silence_nats >= p.fault_nats or cells.traffic[neighbour].verdict > 0
    )
    if coverage.is_due(p, covered, status, is_down, report.ts):
        covered.neighbour_is_down = is_down
        needed_nats = bursts.needed_nats(p, model.feed_bursts, cells.bursts[cell])
        feed = model.predictor.feed
        by_traffic_s = traffic.notice_s(p, feed, cells.traffic[cell])
        coverage.send(p, feed, covered, status, needed_nats, by_traffic_s, report, cell, triggers)


@hot_inline
def score_power_cut(p: Parameters, cells: Cells, report: Report, cell: int, triggers: TriggerBuffer) -> None:
    """Look at one cell. The umbrella's evidence and the benchmark's are of the same phones, so the greater holds."""
    status = cells.status[cell]
    nats = power_cut.power_cut(p, cells.cover, cells.coverage, cells.status, cell) - status.silence_nats
    if nats > p.emit_every_nats and status.silence_nats < p.certain_nats:
        umbrella = as_int64(cells.cover[cell].umbrella)
        outage.add_umbrella_misses(p, cells.silence[cell], status, report, cell, umbrella, nats, triggers)


@hot_inline
def review_silences(p: Parameters, feed: Feed, cells: Cells, report: Report, triggers: TriggerBuffer) -> None:
    """Look at a few cells for each report, which visits all of a busy feed's in seconds."""
    first = feed.reports % (len(cells.status) // REVIEWS_PER_REPORT + 1) * REVIEWS_PER_REPORT
    for cell in range(first, min(first + REVIEWS_PER_REPORT, len(cells.status))):
        outage.end_unused_lease(p, cells.silence[cell], cells.status[cell], report, cell, triggers)
        traffic.review(p, feed, cells.traffic[cell], report, cell, triggers)
