"""Each FAP's rolling benchmark, and the trigger decision made against it (section V-A)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.cod import gnmf
from femtowatch.processors.cod.settings import CodSettings
from femtowatch.processors.kernels.compiler import entry
from femtowatch.processors.kernels.index import grown
from femtowatch.topics.triggers import NO_CELL

NEPERS_PER_DB = math.log(10) / 10
_FIRST_SWEEPS = 20


class Benchmarks(NamedTuple):
    """Indexed by FAP first."""

    columns: NDArray[np.int32]  # (FAPs, m): the cell of each column, or NO_CELL
    levels: NDArray[np.float32]  # (FAPs, n, m): dB above the noise; a ring of reports
    users: NDArray[np.float64]  # (FAPs, n, d)
    faps: NDArray[np.float64]  # (FAPs, m, d)
    taken: NDArray[np.int64]  # reports ever added

    @classmethod
    def empty(cls, settings: CodSettings) -> "Benchmarks":
        rows = settings.cod_benchmark_rows
        columns = settings.cod_neighbours
        rank = settings.cod_rank
        return cls(
            np.zeros((0, columns), np.int32),
            np.zeros((0, rows, columns), np.float32),
            np.zeros((0, rows, rank)),
            np.zeros((0, columns, rank)),
            np.zeros(0, np.int64),
        )

    def grown(self, count: int) -> "Benchmarks":
        return Benchmarks(grown(self.columns, count, NO_CELL), *(grown(array, count) for array in self[1:]))


@entry
def outage_is_likelier(observed_db: float, predicted_db: float, samples: int) -> bool:
    """The maximum-likelihood rule between the two Gaussians of eq. 2. Levels are in dB above the noise."""
    observed = math.exp(NEPERS_PER_DB * observed_db)
    predicted = math.exp(NEPERS_PER_DB * min(predicted_db, 200.0))
    surprise_if_dead = samples / 2 * (observed - 1) ** 2
    surprise_if_alive = samples / 2 * (observed / predicted - 1) ** 2 + math.log(predicted)
    return surprise_if_dead < surprise_if_alive


@entry
def align(columns: NDArray[np.int32], cells: NDArray[np.int32], levels_db: NDArray[np.float64]) -> NDArray[np.float64]:
    """A report's levels in the order of a benchmark's columns. A cell that is not listed is at the noise."""
    row = np.zeros(len(columns))
    for at in range(len(cells)):
        for j in range(len(columns)):
            if columns[j] == cells[at]:
                row[j] = levels_db[at]
    return row


@entry
def add_report(
    benchmarks: Benchmarks, fap: int, cells: NDArray[np.int32], levels_db: NDArray[np.float64], smoothing: float
) -> None:
    """Put a report in place of the oldest, and refit from the factors as they stand."""
    levels = benchmarks.levels[fap]
    _admit_cells(benchmarks, fap, cells, levels_db)
    levels[benchmarks.taken[fap] % len(levels)] = np.maximum(align(benchmarks.columns[fap], cells, levels_db), 0.0)
    benchmarks.taken[fap] += 1
    if benchmarks.taken[fap] >= len(levels):
        sweeps = _FIRST_SWEEPS if benchmarks.taken[fap] == len(levels) else 1
        everything = np.ones(levels.shape, np.bool_)
        gnmf.refit(levels, everything, benchmarks.users[fap], benchmarks.faps[fap], smoothing, sweeps)


@entry
def _admit_cells(benchmarks: Benchmarks, fap: int, cells: NDArray[np.int32], levels_db: NDArray[np.float64]) -> None:
    """A new cell takes the column that holds least, if this one reading outweighs all of that column."""
    columns = benchmarks.columns[fap]
    levels = benchmarks.levels[fap]
    held = np.zeros(len(columns))
    for row in levels:
        held += row
    for at, cell in enumerate(cells):
        least = held.argmin()
        if cell not in columns and levels_db[at] > held[least]:
            columns[least] = cell
            held[least] = levels_db[at]
            levels[:, least] = benchmarks.faps[fap, least] = 0.0
