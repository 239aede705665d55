"""Merges files by time. Each file's own order is kept, and a file is read only when its time has come."""

import heapq
import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece

_MEDIAN_ROWS = 65
_FIRST_ROUND_ROWS = 1024
_ROUND_ROWS = 16_384  # rounds grow, so that the caller need not wait long for the first
# Rows of one time wait for each other, so that ties always fall in the files' order; but not without end.
_MAX_TIED_ROWS = 1 << 20


def _keyed(start: float, parts: Iterator[Piece]) -> Iterator[tuple[Piece, NDArray[np.float64]]]:
    """A file's parts, with a key for each row that never falls, so that the file's own order is kept.

    The key is the median time of the rows around it, and no later than that of any row in the next part. In a sorted
    file that is the row's own time, and in any other a wrong clock does not hold back the rows behind it.
    """
    before = np.full(_MEDIAN_ROWS // 2, start)
    for part, following in pairwise(chain(parts, [Piece()])):
        times = np.concatenate([before, part.times, following.times])
        if (np.diff(times) < 0).any():
            windows = sliding_window_view(np.pad(times, len(before), "symmetric"), _MEDIAN_ROWS)
            times = np.minimum.accumulate(np.partition(windows, len(before))[::-1, len(before)])[::-1]
        keys = np.maximum(times[len(before) :][: len(part)], before[-1])
        before = np.append(before, keys)[-len(before) :]
        yield part, keys


def by_time(files: Iterable[tuple[float, Iterator[Piece]]]) -> Iterator[Piece]:
    """Each file is a time no later than its start, and parts that are not empty. Rows of one time stay together."""
    waiting = sorted((start, rank, _keyed(start, file)) for rank, (start, file) in enumerate(files))  # a heap
    parts = []
    places: list[Any] = [np.empty((2, 0))]  # of each part: the rank of each row's file, and its key
    rest = np.arange(0)
    round_rows = _FIRST_ROUND_ROWS
    while waiting:
        # Reading as much as is held over keeps the sorting linear, however many files overlap.
        wanted = max(round_rows, len(rest))
        round_rows = min(2 * round_rows, _ROUND_ROWS)
        while waiting and wanted > 0:
            _, rank, file = heapq.heappop(waiting)
            if pulled := next(file, None):
                part, keys = pulled
                parts.append(part)
                places.append(np.broadcast_arrays(rank, keys))
                wanted -= len(keys)
                heapq.heappush(waiting, (keys[-1], rank, file))
        pool = Piece.concatenate(parts)
        place = np.hstack(places)
        order = np.lexsort(place)
        keys = place[1, order]
        horizon = waiting[0][0] if waiting else math.inf
        ready = keys.searchsorted(horizon, "right" if len(rest) > _MAX_TIED_ROWS else "left")
        cuts = np.unique(keys.searchsorted(keys[:ready:_ROUND_ROWS]))
        _, *rounds, rest = np.split(order, [*cuts, ready])
        yield from map(pool.take, rounds)
        parts = [pool.take(rest)]
        places = [place[:, rest]]
