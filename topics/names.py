"""Cell ids as small integers, which is how columns hold them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


class NameTable:
    """Numbers names in order of first sight."""

    def __init__(self) -> None:
        self._index: defaultdict[str, int] = defaultdict(itertools.count().__next__)

    def indices(self, names: Iterable[str], count: int = -1) -> NDArray[np.int32]:
        return np.fromiter(map(self._index.__getitem__, names), np.int32, count)

    def names(self) -> list[str]:
        return list(self._index)


def used_names(names: list[str], *columns: NDArray[np.int32]) -> tuple[list[str], NDArray[np.int32]]:
    """The names that the columns point at, and the new index of each old one. An index of -1 stays -1."""
    used = np.zeros(len(names) + 1, np.bool_)
    for column in columns:
        used[column] = True
    index = np.cumsum(used, dtype=np.int32) - 1
    index[-1] = -1
    return list(map(names.__getitem__, np.flatnonzero(used[:-1]).tolist())), index
