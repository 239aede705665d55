"""Runs both papers' experiments, in parallel, and gathers what they measured."""

import math
import multiprocessing
import signal
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.evaluation import intervals
from femtowatch.simulator.evaluation.intervals import Interval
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

    def delays(self, scheme: str) -> list[Interval]:
        """The mean rounds to the alarm, at each power."""
        return [intervals.ratio(at["rounds"], at["found"]) for at in self.tallies[scheme]]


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

    cod_runs: list[Future[Any]] = []  # they take nearly all of the time

    def grid(experiment: Callable[..., Any], levels: Sequence[float], seeds: range) -> list[list[Future[Any]]]:
        rows = [[pool.submit(experiment, seed, level, settings) for seed in seeds] for level in levels]
        cod_runs.extend(chain(*rows))
        return rows

    try:
        tracks = pool.map(partial(rls.tracks, seed=first), (FIG_1, FIG_2))
        errors = pool.map(rls.squared_errors, rls_seeds)
        lags = pool.map(rls.steps_to_follow, rls_seeds)
        compared = grid(compare, POWERS_DBM, seeds)
        ours = grid(try_default, POWERS_DBM, fewer)
        longer = grid(partial(try_default, longer=True), POWERS_DBM[:1], fewer)
        sent = grid(overhead, INTERVALS_S, fewer)
        for done, run in enumerate(as_completed(cod_runs), 1):
            run.result()  # a failure ends the run now
            progress(done / len(cod_runs))
    finally:
        pool.shutdown(cancel_futures=True)
    tallies = {
        scheme: unstructured_to_structured(counts, names=Tally._fields)
        for rows in (compared, ours, longer)
        for scheme, counts in _stack_grid(rows).items()
    }
    fig_1, fig_2 = tracks
    return Results(seed, settings, tallies, _stack_grid(sent), fig_1, fig_2, _stack(errors), _stack(lags))


def _stack(runs: Iterable[dict[Any, Any]]) -> dict[Any, np.ndarray]:
    runs = list(runs)
    return {key: np.array([run[key] for run in runs]) for key in runs[0]}


def _stack_grid(rows: list[list[Future[Any]]]) -> dict[str, np.ndarray]:
    return _stack(_stack(map(Future.result, row)) for row in rows)
