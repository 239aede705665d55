"""Gives cells numbers, so that their state can live in arrays."""

from itertools import repeat
from typing import cast

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel
from femtowatch.processors.calibrated.layout import NEVER

UNKNOWN = -1
FORGET_AFTER_S = 30 * 86_400.0


class Directory:
    """Names by number. Kernels hand out numbers from the top of `free`; a freed number is used again."""

    def __init__(self, names: list[str | None], free: np.ndarray) -> None:
        self.names = names
        self.free = free
        self.numbers = {name: number for number, name in enumerate(names) if name is not None}

    def __len__(self) -> int:
        return len(self.numbers)

    def named(self, numbers: np.ndarray) -> list[str]:
        return cast(list[str], [self.names[number] for number in numbers.tolist()])

    def look_up(self, names: list[str]) -> np.ndarray:
        return np.fromiter(map(self.numbers.get, names, repeat(UNKNOWN)), np.int64, len(names))

    def enrol(self, names: list[str], numbers: np.ndarray, were_unknown: np.ndarray) -> np.ndarray:
        """Record the numbers that a kernel has given to names. Returns the names' indices that still have none."""
        given = numbers[were_unknown] != UNKNOWN
        for index in were_unknown[given].tolist():
            number = self.numbers[names[index]] = int(numbers[index])
            self.names[number] = names[index]
        return were_unknown[~given]

    def in_use(self) -> np.ndarray:
        return np.sort(np.fromiter(self.numbers.values(), np.int64, len(self.numbers)))

    def resize(self, capacity: int, dropped: np.ndarray) -> int:
        """Grow to `capacity` and free the `dropped` numbers. Returns how many numbers are free."""
        for number in dropped.tolist():
            del self.numbers[str(self.names[number])]
            self.names[number] = None
        self.names += [None] * (capacity - len(self.names))
        self.free, count = free_stack(np.array([name is None for name in self.names]))
        return count


@kernel
def number_of(owner: Record, numbers: np.ndarray, free: np.ndarray, name: int) -> int:
    """The name's number, which it is given on first sight if there is room. `owner` counts the free ones."""
    if numbers[name] == UNKNOWN and owner.free_cells > 0:
        owner.free_cells -= 1
        numbers[name] = free[owner.free_cells]
    return numbers[name]


def free_stack(is_free: np.ndarray) -> tuple[np.ndarray, int]:
    """A stack of the free indices with the lowest on top, and its height."""
    stack = np.zeros(len(is_free), np.int32)
    free = np.flatnonzero(is_free)[::-1]
    stack[: len(free)] = free
    return stack, len(free)


def grown(array: np.ndarray, length: int, blank: np.ndarray | None = None) -> np.ndarray:
    """The array with zeroed or `blank` elements added. Padding between fields stays zero, so snapshots repeat."""
    if length == len(array):
        return array
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if blank is not None:
        larger[len(array) :] = blank
    return larger


def least_known(numbers: np.ndarray, last_heard: np.ndarray, disposable: np.ndarray) -> np.ndarray:
    """Which cells give way in a full table: the half of the disposable ones that was heard longest ago."""
    oldest_first = numbers[disposable][np.argsort(last_heard[disposable], kind="stable")]
    return oldest_first[: (len(oldest_first) + 1) // 2]


def long_absent(cells: np.ndarray, now: float, since_last_s: float) -> np.ndarray:
    """Which cells are unheard for a month, and for a day of running feed: a feed that resumes keeps its cells."""
    unheard = (cells["last_heard"] > NEVER) & (cells["last_heard"] < now - FORGET_AFTER_S)
    cells["chores_silent"] = (cells["chores_silent"] + 1) * unheard
    return cells["chores_silent"] * since_last_s > 86_400
