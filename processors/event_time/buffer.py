"""Holds messages until their turn comes, and releases them in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
from numpy.typing import ArrayLike, NDArray

from femtowatch.processors.event_time.kinds import Rows, Storable, T


@dataclass(slots=True)
class Run(Generic[T]):
    """Some messages of a batch, each with the time of its turn. Cutting or sorting a run copies no message."""

    batch: T
    rows: Rows
    times: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Rows) -> "Run[T]":
        return Run(self.batch, self.rows[which], self.times[which])

    def sorted(self) -> "Run[T]":
        return self[self.times.argsort(kind="stable")]

    def messages(self, kind: Storable[T]) -> T:
        return kind.take(self.batch, self.rows)


def run_of(batch: T, times: NDArray[np.float64]) -> Run[T]:
    return Run(batch, np.arange(len(times)), times)


def merged(kind: Storable[T], runs: Sequence[Run[T]]) -> Run[T]:
    """Sorted runs as one. In a tie, the earlier run goes first."""
    if len(runs) == 1:
        return runs[0]
    times = np.concatenate([np.empty(0), *(run.times for run in runs)])
    return run_of(kind.concatenate([run.messages(kind) for run in runs]), times).sorted()


def span_of(times: ArrayLike) -> tuple[float, float]:
    """The earliest and the newest; inf and -inf if there is none."""
    return float(np.min(times, initial=np.inf)), float(np.max(times, initial=-np.inf))


def take_until(kind: Storable[T], runs: list[Run[T]], until: float) -> Run[T]:
    """Remove from sorted runs, oldest first, the messages whose turn is no later than `until`.

    Runs of like length are merged, so few remain, and a message is copied O(log n) times.
    """
    due = []
    waiting: list[Run[T]] = []
    for run in runs:
        if end := run.times.searchsorted(until, "right"):
            due.append(run[:end])
        if rest := run[end:]:
            while waiting and len(waiting[-1]) < 2 * len(rest):
                rest = merged(kind, [waiting.pop(), rest])
            waiting.append(rest)
    runs[:] = waiting
    return merged(kind, due)
