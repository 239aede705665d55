"""Merges files by time. Each file's own order is kept, and a file is read only when its time has come."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# A row is ahead of its file if most of the next rows are this much earlier: twice what reports may be out of order.
_AHEAD_S = 60.0
_LOOKAHEAD_ROWS = 64
_MIN_ROUND_ROWS = 16_384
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
    """Gives each row a key that never falls: the latest time so far, leaving out clocks that are ahead."""

    def __init__(self, start: float, parts: Callable[[], Iterator[T]]) -> None:
        self.reached = start
        self._open = parts
        self._parts: Iterator[T] | None = None
        self._next: T | None = None

    def pull(self) -> tuple[T, NDArray[np.float64]] | None:
        if self._parts is None:
            self._parts = self._open()
            self._next = next(self._parts, None)
        part, self._next = self._next, None
        if part is None:
            return None
        # The rows to come tell whether the last ones of this part are ahead.
        following: list[T] = []
        while sum(len(more.times) for more in following) < _LOOKAHEAD_ROWS and (more := next(self._parts, None)):
            following.append(more)
        self._next = type(part).concatenate(following) if following else None
        times = np.concatenate([part.times, *(more.times[:_LOOKAHEAD_ROWS] for more in following)])
        keys = np.maximum.accumulate(np.maximum(_believed(times)[: len(part.times)], self.reached))
        self.reached = float(keys[-1])
        return part, keys


def _believed(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Minus infinity for rows that are ahead: one wrong clock must not hold back the rest of its file."""
    suspects = np.flatnonzero(times - np.minimum.accumulate(times[::-1])[::-1] > _AHEAD_S)
    if not len(suspects):
        return times
    padded = np.concatenate([times[1:], np.full(_LOOKAHEAD_ROWS, np.nan)])
    following = sliding_window_view(padded, _LOOKAHEAD_ROWS)[suspects]
    earlier = (following < times[suspects, None] - _AHEAD_S).sum(axis=1)
    believed = times.copy()
    believed[suspects[2 * earlier > np.minimum(len(times) - 1 - suspects, _LOOKAHEAD_ROWS)]] = -math.inf
    return believed


def by_time(files: Sequence[tuple[float, Callable[[], Iterator[T]]]]) -> Iterator[T]:
    """Each file is a time no later than its start, and a way to read it as parts that are not empty."""
    waiting = [(start, rank, _File(start, parts)) for rank, (start, parts) in enumerate(files)]
    heapq.heapify(waiting)
    held: list[tuple[T, NDArray[np.float64], NDArray[np.int64]]] = []
    left_over = 0
    while waiting:
        # Reading as much as is held over keeps the sorting linear, however many files overlap.
        wanted = max(_MIN_ROUND_ROWS, left_over)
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
        pool, keys, ranks = type(parts[0]).concatenate(parts), np.concatenate(all_keys), np.concatenate(all_ranks)
        order = np.lexsort((ranks, keys))
        horizon = waiting[0][0] if waiting else math.inf
        ready = int(np.searchsorted(keys[order], horizon, "right" if left_over > _MAX_TIED_ROWS else "left"))
        for at in range(0, ready, _MIN_ROUND_ROWS):
            yield pool.take(order[at : min(at + _MIN_ROUND_ROWS, ready)])
        rest = order[ready:]
        left_over = len(rest)
        held = [(pool.take(rest), keys[rest], ranks[rest])] if left_over else []
