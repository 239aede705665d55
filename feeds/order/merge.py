"""Merges files by time. Each file's own order is kept, and a file is read only when its time has come."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_MEDIAN_ROWS = 65
_LEAP_S = 600.0
_MAX_LOOKAHEAD_ROWS = 1 << 16  # to see whether a file comes back from a leap
_FIRST_ROUND_ROWS = 1024
_ROUND_ROWS = 16_384  # rounds grow, so that the caller need not wait long for the first
# Rows of one time wait for each other, so that ties always fall in the files' order; but not without end.
_MAX_TIED_ROWS = 1 << 20


class Timed(Protocol):
    """Rows that can be merged."""

    @property
    def times(self) -> NDArray[np.float64]: ...

    def take(self, rows: NDArray[np.integer]) -> Self: ...

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self: ...


T = TypeVar("T", bound=Timed)


class _File(Generic[T]):
    """Gives each row a key that never falls, so that the file's own order is kept.

    The key is the median time of the rows around it, and no later than that of any row to come. In a sorted file
    that is the row's own time, and in any other no wrong clock holds back the rows behind it.
    """

    def __init__(self, start: float, parts: Callable[[], Iterator[T]]) -> None:
        self.reached = start
        self._open = parts
        self._parts: Iterator[T] | None = None
        self._next: T | None = None
        self._before = np.empty(0)  # the times of the last rows pulled

    def pull(self) -> tuple[T, NDArray[np.float64]] | None:
        if self._parts is None:
            self._parts = self._open()
            self._next = next(self._parts, None)
        part = self._next
        self._next = None
        if part is None:
            return None
        following: list[T] = []
        while not _is_settled(part, following, self.reached) and (more := next(self._parts, None)):
            following.append(more)
        self._next = type(part).concatenate(following) if following else None
        times = np.concatenate([self._before, part.times, *(more.times for more in following)])
        own = slice(len(self._before), len(self._before) + len(part.times))
        self._before = times[: own.stop][-_MEDIAN_ROWS:]
        if (times[1:] < times[:-1]).any():
            times = _medians(times)
            times = np.minimum.accumulate(times[::-1])[::-1] if _has_leap(times) else times
        keys = np.maximum.accumulate(np.maximum(times[own], self.reached))
        self.reached = float(keys[-1])
        return part, keys


def _is_settled(part: Timed, following: Sequence[Timed], reached: float) -> bool:
    """Whether enough rows have been read past the part to give it keys."""
    rows = sum(len(more.times) for more in following)
    if not _MEDIAN_ROWS <= rows < _MAX_LOOKAHEAD_ROWS:
        return rows >= _MAX_LOOKAHEAD_ROWS
    return not _has_leap(np.append(reached, part.times)) or following[-1].times[-1] < part.times[-1]


def _has_leap(times: NDArray[np.float64]) -> bool:
    return bool((times[1:] - times[:-1] > _LEAP_S).any())


def _medians(times: NDArray[np.float64]) -> NDArray[np.float64]:
    windows = sliding_window_view(np.pad(times, _MEDIAN_ROWS // 2, "symmetric"), _MEDIAN_ROWS)
    return np.partition(windows, _MEDIAN_ROWS // 2)[:, _MEDIAN_ROWS // 2]


def by_time(files: Sequence[tuple[float, Callable[[], Iterator[T]]]]) -> Iterator[T]:
    """Each file is a time no later than its start, and a way to read it as parts that are not empty."""
    waiting = [(start, rank, _File(start, parts)) for rank, (start, parts) in enumerate(files)]
    heapq.heapify(waiting)
    held: list[tuple[T, NDArray[np.float64], NDArray[np.int64]]] = []
    left_over = 0
    round_rows = _FIRST_ROUND_ROWS
    while waiting:
        # Reading as much as is held over keeps the sorting linear, however many files overlap.
        wanted = max(round_rows, left_over)
        round_rows = min(2 * round_rows, _ROUND_ROWS)
        while waiting and wanted > 0:
            _, rank, file = heapq.heappop(waiting)
            if pulled := file.pull():
                part, keys = pulled
                held.append((part, keys, np.full(len(keys), rank)))
                wanted -= len(keys)
                heapq.heappush(waiting, (file.reached, rank, file))
        if not held:
            continue
        parts, all_keys, all_ranks = zip(*held, strict=True)
        pool = type(parts[0]).concatenate(parts)
        keys = np.concatenate(all_keys)
        ranks = np.concatenate(all_ranks)
        order = np.lexsort((ranks, keys))
        horizon = waiting[0][0] if waiting else math.inf
        ready = int(np.searchsorted(keys[order], horizon, "right" if left_over > _MAX_TIED_ROWS else "left"))
        for at in range(0, ready, _ROUND_ROWS):
            yield pool.take(order[at : min(at + _ROUND_ROWS, ready)])
        rest = order[ready:]
        left_over = len(rest)
        held = [(pool.take(rest), keys[rest], ranks[rest])] if left_over else []
