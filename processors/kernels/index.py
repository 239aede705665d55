"""Gives names numbers, so that their state can live in arrays, and grows those arrays."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.names import FEW_NAMES, NameCache, NumberedNames, new_numbering

UNKNOWN = -1


class Index:
    """Names, numbered from 0 in order of first mention.

    >>> cells = Index()
    >>> cells.add(["b", "a", "b"])
    >>> cells.look_up(["a", "c"]).tolist()
    [1, -1]

    Where the numbering must follow the order of single reports, a kernel does it: `resize` reserves numbers,
    `number_of` takes them from `free`, and `enrol` records whom they went to. A freed number is used again.
    """

    def __init__(self, names: Iterable[str | None] = ()) -> None:
        self._set(list(names))

    def __len__(self) -> int:
        return len(self.numbers)

    def __contains__(self, name: str) -> bool:
        return name in self.numbers

    def look_up(self, names: Iterable[str], count: int = -1) -> NDArray[np.int64]:
        """Each name's number, or UNKNOWN. Giving their `count` is faster."""
        if isinstance(names, NumberedNames) and len(names) >= FEW_NAMES:
            return self._cache.get(names, lambda missing: self.look_up(iter(missing), len(missing)))
        return np.fromiter(map(self.numbers.get, names, repeat(UNKNOWN)), np.int64, count)

    def named(self, numbers: np.ndarray) -> list[str]:
        names = self.names
        return [names[number] for number in numbers.tolist()]

    def numbered(self, numbers: np.ndarray) -> NumberedNames:
        """As `named`, for numbers in use, in the form that other indexes look up fastest."""
        return NumberedNames(self.named(numbers), numbers, self._numbering)

    def in_use(self) -> NDArray[np.int64]:
        return np.sort(np.fromiter(self.numbers.values(), np.int64, len(self.numbers)))

    def add(self, names: Iterable[str], limit: float = np.inf) -> None:
        """Give the next numbers to those of the names that are new, until there are `limit`."""
        for name in names:
            if name not in self.numbers and len(self.names) < limit:
                self.numbers[name] = len(self.names)
                self.names.append(name)

    def keep(self, kept: NDArray[np.bool_]) -> None:
        """Drop the names that are not `kept`, and close the gaps, as `array[kept]` does."""
        self._set([name for name, stays in zip(self.names, kept, strict=True) if stays])

    def resize(self, capacity: int, dropped: Iterable[int] = ()) -> None:
        """Reserve the numbers below `capacity`, and free the `dropped` ones. The others keep their names."""
        for number in dropped:
            self.names[number] = None
        self._set(self.names + [None] * (capacity - len(self.names)))

    def enrol(self, names: list[str], numbers: np.ndarray, were_unknown: np.ndarray) -> np.ndarray:
        """Record the `numbers` that a kernel has given to `names`. Returns the places of those that still have none."""
        if not len(were_unknown):
            return were_unknown
        given = numbers[were_unknown] != UNKNOWN
        for at in were_unknown[given].tolist():
            number = self.numbers[names[at]] = int(numbers[at])
            self.names[number] = names[at]
        return were_unknown[~given]

    def snapshot(self) -> State:
        return {"names": pack(self.names)}

    def restore(self, state: State) -> None:
        self._set(unpack(state["names"]))

    def _set(self, names: list[str | None]) -> None:
        self.names: list[Any] = names  # None where a number is free
        self.numbers = {name: number for number, name in enumerate(names) if name is not None}
        self._numbering = new_numbering()
        self._cache = NameCache()
        self.free = free_stack(np.array([name is None for name in names], np.bool_))


def free_stack(is_free: NDArray[np.bool_]) -> NDArray[np.int32]:
    """A stack of the free numbers, with the lowest on top. Element 0 is its height."""
    free = np.flatnonzero(is_free)[::-1]
    return np.concatenate(([len(free)], free), dtype=np.int32)


@kernel(_nrt=False)
def pop(stack: np.ndarray) -> int:
    stack[0] -= 1
    return stack[stack[0] + 1]


@kernel(_nrt=False)
def number_of(numbers: np.ndarray, free: np.ndarray, name: int) -> int:
    """`numbers[name]`, which is taken from the `free` stack on first sight. UNKNOWN if that is empty."""
    if numbers[name] == UNKNOWN and free[0] > 0:
        numbers[name] = pop(free)
    return numbers[name]


def grown(array: np.ndarray, length: int, blank: np.ndarray | float | None = None) -> np.ndarray:
    """The array with zeroed or `blank` elements added, up to `length`. Padding stays zero, so snapshots repeat."""
    if length <= len(array):
        return array
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if blank is not None:
        larger[len(array) :] = blank
    return larger
