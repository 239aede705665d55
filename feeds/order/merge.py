"""Merges files by time. Each file's own order is kept, and a file is read only when its time has come."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_MEDIAN_ROWS = 65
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


def _keyed(start: float, open_parts: Callable[[], Iterator[T]]) -> Iterator[tuple[T, NDArray[np.float64]]]:
    """A file's parts, with a key for each row that never falls, so that the file's own order is kept.

    The key is the median time of the rows around it, and no later than that of any row in the next part. In a sorted
    file that is the row's own time, and in any other a wrong clock does not hold back the rows behind it.
    """
    parts = open_parts()
    before = np.full(_MEDIAN_ROWS // 2, start)
    following = next(parts, None)
    while part := following:
        following = next(parts, None)
        times = np.concatenate([before, part.times, following.times if following else []])
        if (np.diff(times) < 0).any():
            windows = sliding_window_view(np.pad(times, len(before), "symmetric"), _MEDIAN_ROWS)
            times = np.minimum.accumulate(np.partition(windows, len(before))[::-1, len(before)])[::-1]
        keys = np.maximum(times[len(before) :][: len(part.times)], before[-1])
        before = np.append(before, keys)[-len(before) :]
        yield part, keys


def by_time(files: Sequence[tuple[float, Callable[[], Iterator[T]]]]) -> Iterator[T]:
    """Each file is a time no later than its start, and a way to read it as parts that are not empty."""
    waiting = [(start, rank, _keyed(start, parts)) for rank, (start, parts) in enumerate(files)]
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
            if pulled := next(file, None):
                part, keys = pulled
                held.append((part, keys, np.full(len(keys), rank)))
                wanted -= len(keys)
                heapq.heappush(waiting, (float(keys[-1]), rank, file))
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
