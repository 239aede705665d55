"""Holds messages until the watermark passes them, and releases them in order of time."""

from dataclasses import dataclass
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.event_time.kinds import T, Timed
from femtowatch.processors.state.protocol import State


@dataclass(slots=True)
class _Run(Generic[T]):
    """Sorted messages, of which those before `first` are gone."""

    batch: T
    ts: NDArray[np.float64]
    first: int = 0

    def __len__(self) -> int:
        return len(self.ts) - self.first


class SortingBuffer(Generic[T]):
    """Keeps a few sorted runs, oldest first, and joins those of like length: each message is copied O(log n) times."""

    def __init__(self, kind: Timed[T]) -> None:
        self._kind = kind
        self._runs: list[_Run[T]] = []

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def ends(self) -> list[float]:
        """Times of waiting messages, among them the earliest and the newest."""
        return [run.ts[at] for run in self._runs for at in (run.first, -1)]

    def exchange(self, batch: T, ts: NDArray[np.float64], watermarks: NDArray[np.float64]) -> T:
        """Take messages, with the watermark after each. Returns what each of them in turn releases, itself included."""
        due = ts <= watermarks[-1]
        parts, times = self._take_until(float(watermarks[-1]))
        came_at = np.append(np.zeros(len(times), np.int64), rows := np.flatnonzero(due))
        times = np.append(times, ts[rows])
        leaves_at = np.maximum(came_at, np.searchsorted(watermarks, times))
        released = self._kind.concatenate([*parts, self._kind.take(batch, rows)])
        if len(waiting := np.flatnonzero(~due)):
            waiting = waiting[np.argsort(ts[waiting], kind="stable")]
            self._hold(_Run(self._kind.take(batch, waiting), ts[waiting]))
        return self._kind.take(released, np.lexsort((times, leaves_at)))

    def release(self) -> T:
        """All that waits."""
        return self._sorted(*self._take_until(np.inf)).batch

    def snapshot(self) -> State:
        whole = self._sorted(*self._take_until(np.inf))
        self._runs = [whole] if whole else []
        return self._kind.pack(whole.batch)

    def restore(self, state: State) -> None:
        batch = self._kind.unpack(state)
        self._runs = [_Run(batch, ts)] if len(ts := self._kind.origins(batch).ts) else []

    def _hold(self, run: _Run[T]) -> None:
        while self._runs and len(self._runs[-1]) < 2 * len(run):
            older = self._runs.pop()
            parts = [self._kind.take(older.batch, slice(older.first, None)), run.batch]
            run = self._sorted(parts, np.append(older.ts[older.first :], run.ts))
        self._runs.append(run)

    def _take_until(self, until: float) -> tuple[list[T], NDArray[np.float64]]:
        parts = []
        times = [np.empty(0)]
        for run in self._runs:
            if (end := int(np.searchsorted(run.ts, until, "right"))) > run.first:
                parts.append(self._kind.take(run.batch, slice(run.first, end)))
                times.append(run.ts[run.first : end])
                run.first = end
        self._runs = [run for run in self._runs if len(run)]
        return parts, np.concatenate(times)

    def _sorted(self, parts: list[T], ts: NDArray[np.float64]) -> _Run[T]:
        order = np.argsort(ts, kind="stable")
        return _Run(self._kind.take(self._kind.concatenate(parts), order), ts[order])
