"""Turns one report into evidence: against the cells that it lacks, and on the levels of those that it lists."""

import numpy as np

from femtowatch.processors.calibrated import chance, phones, search, silence, weakness
from femtowatch.processors.calibrated.benchmark import Benchmark
from femtowatch.processors.calibrated.compiled import Record, kernel, whole

_FAINT_NATS = 0.15


@kernel
def consult_benchmark(pool: Record, work: Record, benchmark: Benchmark, phone: Record, tracks: np.ndarray) -> None:
    """At a new place, note what the benchmark says of the absent cells, and follow any that it makes likely."""
    search.search(pool, work, benchmark, whole(-1))
    for number in range(phone.tracks):
        track = tracks[number]
        if track.looked:
            track.expected_hits += track.share * (track.run > 0)
        track.looked = False
        if track.listed_at < 0:
            track.chance = max(track.chance, phones.UNSCORED_NATS)
            if track.hits > 0 or search.is_promising(work, whole(track.cell)):
                search.read_opinion(work, benchmark.cells[track.cell], track)
            work.followed[work.tally_of[track.cell]] = True
    for tally in range(1, work.tallies + 1):
        cell = whole(work.tally_cell[tally])
        if not work.followed[tally] and search.is_promising(work, cell):
            number = phones.follow(phone, tracks, cell)
            if number >= 0:
                search.read_opinion(work, benchmark.cells[cell], tracks[number])
        work.followed[tally] = False


@kernel
def _is_worth_scoring(pool: Record, work: Record, track: Record, cell: Record) -> bool:
    """Most cells are heard again at once; before that, only a surprising miss is worth a prediction."""
    silent_s = work.ts - cell.last_heard
    if silent_s <= 0 or not silence.is_known(cell) or track.cell == work.serving:
        return False
    surprising = (
        track.chance > phones.LIKELY_NATS
        or (track.hits > 0 and track.run == 0)
        or (work.searched and track.share > 0.4)
    )
    patience_s = pool.interval_s * (1 if track.chance > _FAINT_NATS else 6)
    return surprising or silent_s >= patience_s or cell.weakness >= weakness.LOOK_NATS


@kernel
def weigh_misses(
    pool: Record, work: Record, out: np.ndarray, cells: np.ndarray, phone: Record, tracks: np.ndarray
) -> None:
    for number in range(phone.tracks):
        track = tracks[number]
        if track.listed_at >= 0 or track.chance < phones.HOPELESS_NATS or not (track.hits or track.looked):
            continue
        cell = cells[track.cell]
        if not _is_worth_scoring(pool, work, track, cell):
            continue
        nats = chance.miss_nats(pool, work, phone, track, cell)
        track.spent += track.chance
        if nats >= phones.HOPELESS_NATS:
            silence.missed(pool, work, out, cell, track, weakness.share_miss(pool, work, cell, track, nats))


@kernel
def weigh_levels(pool: Record, work: Record, out: np.ndarray, benchmark: Benchmark, tracks: np.ndarray) -> None:
    for position in range(work.listed):
        cell = benchmark.cells[work.cell[position]]
        weakness.end_silence(work, cell)
        if work.track[position] >= 0:
            track = tracks[work.track[position]]
            cell.watch_visits += track.hits == 0
            stepped = track.place_hits > 0 and abs(work.level_dbm[position] - track.level_dbm) > phones.STEP_DB
            if stepped or (cell.weakness > 0 and work.ts >= cell.weak_since):
                _weigh_level(pool, work, benchmark, track, stepped)
        if cell.is_weak or cell.weakness > 0 or cell.told_weakness > 0:
            weakness.review(work, out, cell, whole(work.cell[position]))


@kernel
def _weigh_level(pool: Record, work: Record, benchmark: Benchmark, track: Record, stepped: bool) -> None:
    """A level counts against the phone's own earlier one, or else once for each place against the benchmark."""
    cell = benchmark.cells[track.cell]
    if stepped or (track.hits > 0 and track.heard_at < cell.weak_since):
        weakness.weigh_step(pool, work, cell, track)
    elif cell.weakness < weakness.LOOK_NATS:
        cell.weakness = 0.0
    elif track.judged_run != cell.weak_run:
        looked = track.looked
        search.search(pool, work, benchmark, whole(track.listed_at))
        search.read_opinion(work, cell, track)
        track.looked = looked
        weakness.weigh_against_benchmark(pool, work, cell, track)
