"""Runs both papers' experiments, in parallel, and gathers what they measured."""

import math
import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.papers.cod import world
from femtowatch.simulator.papers.cod.experiments import INTERVALS_S, POWERS_DBM, Tally, compare, overhead, try_default
from femtowatch.simulator.papers.rls import experiments as rls
from femtowatch.simulator.papers.rls.experiments import FIG_1, FIG_2, Curves

# The default learns for longer than COD, and overhead varies little, so those runs take one topology in this many.
THINNING = 5


@dataclass(frozen=True, slots=True)
class Results:
    seed: int
    settings: DetectorSettings
    tallies: dict[str, np.ndarray]  # by scheme: records of `Tally`'s fields, (powers, topologies)
    overhead: dict[str, np.ndarray]  # by scheme: (intervals, topologies)
    fig_1: Curves
    fig_2: Curves
    squared_errors: Curves  # (runs, steps)
    steps_to_follow: Curves  # (runs,)


def measure(
    topologies: int, runs: int, seed: int, design_snr_db: float, jobs: int, progress: Callable[[float], None]
) -> Results:
    """The results depend on the arguments before `jobs` alone."""
    settings = DetectorSettings(cod_design_snr_db=design_snr_db, **world.SETTINGS)
    first = seed * 1_000_000
    seeds = range(first, first + topologies)
    rls_seeds = range(first, first + runs)
    fewer = seeds[: max(2, math.ceil(topologies / THINNING))]
    # Ctrl-C is this process's to handle.
    pool = ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )

    def grid(experiment: Callable[..., Any], levels: Sequence[float], seeds: range) -> list[list[Future[Any]]]:
        return [[pool.submit(experiment, seed, level, settings) for seed in seeds] for level in levels]

    try:
        compared = grid(compare, POWERS_DBM, seeds)
        ours = grid(try_default, POWERS_DBM, fewer)
        longer = grid(partial(try_default, longer=True), POWERS_DBM[:1], fewer)
        sent = grid(overhead, INTERVALS_S, fewer)
        tracks = [pool.submit(rls.tracks, published, first) for published in (FIG_1, FIG_2)]
        errors = [pool.submit(rls.squared_errors, seed) for seed in rls_seeds]
        lags = [pool.submit(rls.steps_to_follow, seed) for seed in rls_seeds]
        _wait([(1, compared), (2, ours), (3, longer), (3, sent), (0.3, [tracks, errors, lags])], progress)
    finally:
        pool.shutdown(cancel_futures=True)
    tallies: dict[str, np.ndarray] = {
        scheme: np.rec.fromarrays(np.moveaxis(counts, -1, 0), [(field, float) for field in Tally._fields])
        for scheme, counts in (_stack_grid(compared) | _stack_grid(ours) | _stack_grid(longer)).items()
    }
    return Results(
        seed, settings, tallies, _stack_grid(sent), tracks[0].result(), tracks[1].result(), _stack(errors), _stack(lags)
    )


def _wait(costs: list[tuple[float, list[list[Future[Any]]]]], progress: Callable[[float], None]) -> None:
    cost_of = {future: cost for cost, rows in costs for row in rows for future in row}
    done = 0.0
    total = sum(cost_of.values())
    for future in as_completed(cost_of):
        future.result()  # a failure ends the run now
        done += cost_of[future]
        progress(done / total)


def _stack(runs: list[Future[Any]]) -> dict[Any, np.ndarray]:
    return {key: np.array([run.result()[key] for run in runs]) for key in runs[0].result()}


def _stack_grid(rows: list[list[Future[Any]]]) -> dict[str, np.ndarray]:
    stacked = [_stack(row) for row in rows]
    return {key: np.array([row[key] for row in stacked]) for key in stacked[0]}
