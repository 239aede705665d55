"""Cell ids as small integers, which is how columns hold them."""

import itertools
import secrets
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

_MAX_NUMBERINGS = 4
FEW_NAMES = 64  # are looked up faster than they are remembered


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


def new_numbering() -> int:
    """Stands for a table of names, in any process, for as long as none of its numbers changes its meaning."""
    return secrets.randbits(128)


class NumberedNames(list[str]):
    """Names with their numbers in a table that outlasts the batch. The list must not be changed."""

    def __init__(self, names: Iterable[str], numbers: NDArray[np.integer], numbering: int) -> None:
        super().__init__(names)
        self.numbers = numbers
        self.numbering = numbering


class NameCache:
    """Remembers an integer for each of `NumberedNames`, by its number.

    In a large network a batch has more names than reports, and to hash each one again in every
    stage would cost as much as half of the detection.
    """

    def __init__(self) -> None:
        self._found: dict[int, NDArray[np.int64]] = {}  # by numbering

    def get(self, names: list[str], find: Callable[[list[str]], NDArray[np.int64]]) -> NDArray[np.int64]:
        """The same as `find(names)`. An answer must hold for good, unless it is negative."""
        if not isinstance(names, NumberedNames) or len(names) < FEW_NAMES:
            return find(names)
        cached = self._found.get(names.numbering, np.empty(0, np.int64))
        if (highest := int(names.numbers.max())) >= len(cached):
            if len(self._found) > _MAX_NUMBERINGS:
                self._found.clear()
            cached = self._found[names.numbering] = np.append(cached, np.full(highest + 1, -1))
        found = cached.take(names.numbers)
        if len(missing := np.flatnonzero(found < 0)):
            found[missing] = cached[names.numbers[missing]] = find([names[at] for at in missing.tolist()])
        return found


def used_names(names: list[str], *columns: NDArray[np.int32]) -> tuple[list[str], NDArray[np.int32]]:
    """The names that the columns point at, and the new index of each old one. An index of -1 stays -1."""
    used = np.zeros(len(names) + 1, np.bool_)
    for column in columns:
        used[column] = True
    index = np.cumsum(used, dtype=np.int32) - 1
    index[-1] = -1
    return list(map(names.__getitem__, np.flatnonzero(used[:-1]).tolist())), index
