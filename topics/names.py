"""Cell ids as small integers, which is how columns hold them."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray


class NameTable:
    """Numbers names in order of first sight."""

    def __init__(self) -> None:
        self._index: defaultdict[str, int] = defaultdict(itertools.count().__next__)

    def indices(self, names: Iterable[str]) -> NDArray[np.int32]:
        # A third faster than np.fromiter over a map, and every level of every report passes here.
        names = tuple(names)
        found = itemgetter(*names)(self._index) if len(names) > 1 else [self._index[name] for name in names]
        return np.frombuffer(bytearray(struct.Struct(f"{len(names)}i").pack(*found)), np.int32)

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
