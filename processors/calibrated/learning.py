"""Picks the predictions to learn from. The choice never looks at whether the cell is in the report."""

import numpy as np

from femtowatch.processors.calibrated import chance, phones, search, silence, weakness
from femtowatch.processors.calibrated.benchmark import Benchmark
from femtowatch.processors.calibrated.compiled import Record, kernel, whole

_FULLY_SAMPLED_REPORTS = 2_000
_SILENT_NATS = 3.5
_SURPRISING_NATS = 2.0
_ALL_SURPRISES_REPORTS = 200_000


@kernel
def _sample_weight(pool: Record, work: Record, phone: Record) -> float:
    """How many reports this one stands for, or 0 if it is not sampled. Still, moved and new phones count apart."""
    kind = work.moved + (phone.reports == 0)
    pool.sampled_from[kind] += 1
    rate = min(max(_FULLY_SAMPLED_REPORTS / pool.sampled_from[kind], pool.least_sample_rate), 1.0)
    pool.sample_credit[kind] += rate
    if pool.sample_credit[kind] < 1:
        return 0.0
    pool.sample_credit[kind] -= 1
    return 1 / rate


@kernel
def _may_decide(pool: Record, work: Record, track: Record, cell: Record) -> bool:
    """Alarms are decided by runs of misses and long silences, which are too rare to be left to the sample."""
    if track.chance > phones.LIKELY_NATS and track.spent > _SURPRISING_NATS:
        # The first repeat is common enough to thin out, once the feed is known.
        return track.spent > 2 * _SURPRISING_NATS or pool.reports < _ALL_SURPRISES_REPORTS or pool.reports % 4 == 0
    return cell.evidence >= _SILENT_NATS and (track.chance >= phones.HOPELESS_NATS or work.searched)


@kernel
def learn(pool: Record, work: Record, benchmark: Benchmark, phone: Record, tracks: np.ndarray) -> None:
    weight = _sample_weight(pool, work, phone)
    for number in range(phone.tracks):
        track = tracks[number]
        cell = benchmark.cells[track.cell]
        if (weight > 0 or _may_decide(pool, work, track, cell)) and silence.is_known(cell) and chance.is_trusted(cell):
            _learn_track(pool, work, benchmark, phone, track, weight)


@kernel
def _learn_track(pool: Record, work: Record, benchmark: Benchmark, phone: Record, track: Record, weight: float) -> None:
    cell, position = benchmark.cells[track.cell], whole(track.listed_at)
    # The benchmark is asked as if the cell were not in the report, which is how it will be asked after an outage.
    hide = position >= 0 and work.searched and (track.run > 0 or track.hits == 0)
    if hide:
        search.search(pool, work, benchmark, position)
        if track.hits > 0 or search.is_promising(work, whole(track.cell)):
            search.read_opinion(work, cell, track)
            weakness.learn_benchmark_error(pool, work, track)
    if weight > 0 and position >= 0 and phones.is_current(track):
        weakness.learn_step(pool, work, track)
    if track.hits > 0 or track.looked:
        nats = chance.learn(pool, work, phone, track, cell, weight)
        if weight > 0 and position >= 0 and track.hits == 0:
            silence.note_witness(cell, nats, phones.expected_dbm(track), np.float64(work.level_dbm[position]))
    if hide:
        track.looked = False
