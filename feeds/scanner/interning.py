"""A hash table in which kernels number stretches of bytes, and which lasts from one batch to the next."""

import secrets

import numpy as np

from femtowatch.processors.kernels.compiler import as_int64, kernel
from femtowatch.processors.kernels.simd import eight_bytes

FULL = -1
STEP_BYTES = 8  # are read at once, so a text must go on for this many after a word
_ALL_BITS = np.uint64(2**64 - 1)
_BYTES_PER_WORD = 32  # on average
# No result depends on it. It keeps a feed from being made of ids that collide.
MULTIPLIER = np.uint64(secrets.randbits(64) | 1)


class Words:
    """Word `n` is `text[starts[n]:starts[n + 1]]`. The last of `starts` is the number of words."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity  # a power of two
        self.slots = np.zeros(2 * capacity, np.int32)  # each holds a word's number plus 1, or 0
        self.starts = np.zeros(capacity + 2, np.int32)
        self.text = np.empty(capacity * _BYTES_PER_WORD + STEP_BYTES, np.uint8)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.slots, self.starts, self.text

    def since(self, first: int) -> list[str]:
        """Raises ValueError unless they are UTF-8, with no line feed."""
        words = self.text[self.starts[first] : self.starts[len(self)]].tobytes().decode().split("\n")[:-1]
        if first + len(words) != len(self):
            raise ValueError("a word holds a line feed")
        return words


@kernel(_nrt=False, forceinline=True)
def number(
    words: tuple[np.ndarray, np.ndarray, np.ndarray], multiplier: np.uint64, text: np.ndarray, begin: int, end: int
) -> int:
    """The number of `text[begin:end]`, which is added if it is new; FULL if there is no room for it."""
    slots, starts, stored = words
    digest = np.uint64(1)
    size = end - begin
    for at in range(0, size, STEP_BYTES):
        digest = ((digest ^ (digest >> np.uint64(32))) + _step(text, begin + at, size - at)) * multiplier
    slot = as_int64(((digest ^ (digest >> np.uint64(32))) * multiplier) >> np.uint64(33)) & (len(slots) - 1)
    while slots[slot]:
        word = as_int64(slots[slot]) - 1
        if starts[word + 1] - starts[word] == size + 1 and is_same(stored, as_int64(starts[word]), text, begin, size):
            return word
        slot = (slot + 1) & (len(slots) - 1)
    word = as_int64(starts[-1])
    if word == len(starts) - 2 or starts[word] + size + 1 + STEP_BYTES > len(stored):
        return FULL
    for at in range(size):
        stored[starts[word] + at] = text[begin + at]
    stored[starts[word] + size] = ord("\n")
    starts[word + 1] = starts[word] + size + 1
    starts[-1] = word + 1
    slots[slot] = word + 1
    return word


@kernel(_nrt=False, forceinline=True)
def is_same(one: np.ndarray, one_begin: int, other: np.ndarray, other_begin: int, size: int) -> bool:
    differs = False
    for at in range(0, size, STEP_BYTES):
        differs |= _step(one, one_begin + at, size - at) != _step(other, other_begin + at, size - at)
    return not differs


@kernel(_nrt=False, forceinline=True)
def _step(text: np.ndarray, at: int, left: int) -> np.uint64:
    """The next bytes of a word that has `left` more, as one number."""
    return eight_bytes(text, at) & (_ALL_BITS >> np.uint64(8 * max(STEP_BYTES - left, 0)))
