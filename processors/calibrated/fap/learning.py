"""Learns from one report: the network, its calibration, the spread of levels, and each cell's coverage."""

import numpy as np

from femtowatch.processors.calibrated.calibrate import probability, sampling, training
from femtowatch.processors.calibrated.fap.state import Cells, Model, TrainingSamples
from femtowatch.processors.calibrated.faults import coverage, levels, traffic
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.benchmark import Benchmark
from femtowatch.processors.calibrated.predict.estimates import estimate, is_promising
from femtowatch.processors.calibrated.predict.feed import learn_miss_rate
from femtowatch.processors.calibrated.predict.neighbours import find_neighbours
from femtowatch.processors.calibrated.predict.network import FEATURES, Activations
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.presence import presence
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.predict.tracks import Change, Track, expected_dbm, is_current, is_observed
from femtowatch.processors.calibrated.status import Status, is_known
from femtowatch.processors.kernels.compiler import as_int64, hot_inline, hot_kernel
from femtowatch.processors.kernels.records import Records


@hot_inline
def learn(
    p: Parameters,
    model: Model,
    cells: Cells,
    benchmark: Benchmark,
    report: Report,
    change: Change,
    phone: Phone,
    tracks: Records[Track],
    samples: TrainingSamples,
) -> None:
    """Learn from each of the phone's tracks that is sampled, if its cell is known and not suspect."""
    sampled = sampling.is_sampled(p, model.sampler, change, phone)
    feed = model.predictor.feed
    for number in range(phone.tracks):
        track = tracks[number]
        cell = as_int64(track.cell)
        position = as_int64(track.listed_at)
        status = cells.status[cell]
        delayed = cells.delayed[cell]
        if not (sampled or sampling.may_decide(p, feed, change, track, status)):
            continue
        if not (is_known(p, status) and training.is_trusted(p, status, delayed)):
            continue
        if track.hits == 0 and cells.bursts[cell].slow_nats > p.ordinary_nats:
            continue  # how such a silence goes on differs from cell to cell, so `bursts` learns it
        # The benchmark is asked as if the cell were not in the report, which is how it will be asked after an outage.
        hide = position >= 0 and change.searches and (track.run > 0 or track.hits == 0)
        if hide:
            find_neighbours(p, model.search, benchmark, cells.status, report, feed.floor_dbm, position)
            if track.hits > 0 or is_promising(p, model.search, cell):
                estimate(p, model.search, status, track)
                if track.share > p.least_level_share:
                    levels.learn_residual(p, model.residuals, levels.benchmark_residual(p, report, track))
        if sampled and position >= 0 and is_current(p, track):
            levels.learn_residual(p, model.residuals, levels.step_residual(p, report, change, track))
        if (track.hits > 0 or track.has_estimate) and is_observed(p, report, track):
            nats = _learn_presence(p, model, status, delayed, report, change, phone, track)
            _copy_sample(samples, model.predictor.layers, position >= 0)
            if sampled and position >= 0 and track.hits == 0:
                level_dbm = np.float64(report.level_dbm[position])
                counts = traffic.is_witness(p, cells.traffic, report, cell)
                coverage.add_sample(p, cells.coverage[cell], nats, counts, expected_dbm(track), level_dbm)
        if hide:
            track.has_estimate = False


@hot_kernel
def _learn_presence(
    p: Parameters,
    model: Model,
    status: Status,
    delayed: training.DelayedSamples,
    report: Report,
    change: Change,
    phone: Phone,
    track: Track,
) -> float:
    """Predict the cell, and learn from whether it is in the report. Returns the nats that a miss would be worth."""
    predictor = model.predictor
    prediction = presence(p, predictor, report, change, phone, track)
    number = probability.bin_of(phone, track, prediction)
    counts = model.reliability[number]
    nats = probability.miss_nats(p, counts, prediction.log_odds)
    chance = 1 / (1 + np.exp(-prediction.log_odds))
    heard = track.listed_at >= 0
    strong = track.place_hits > 0 and track.level_dbm > predictor.feed.floor_dbm + p.fading_db
    if strong and track.run < 2 and not (change.moved or track.was_strongest):
        learn_miss_rate(p, predictor.feed, track.run, not heard)
    if not heard and training.may_begin_outage(p, status, chance, nats):
        training.delay(delayed, predictor.layers, number, chance)
        return nats
    probability.count_outcome(p, counts, heard, chance)
    training.learn_error(p, predictor, model.easy_errors, heard, chance)
    return nats


@hot_kernel
def _copy_sample(samples: TrainingSamples, layers: Activations, heard: bool) -> None:
    if samples.used[0] < len(samples.rows):
        for at in range(FEATURES + 1):
            samples.rows[samples.used[0], at] = layers.features[at] if at < FEATURES else heard
        samples.used[0] += 1
