"""A hash table that numbers the texts of a column, so that each is parsed once. It lasts from one batch to the next."""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from femtowatch.feeds.scanner.avro_values import spelled
from femtowatch.feeds.scanner.found import SPAN, step
from femtowatch.processors.kernels.compiler import as_int64, entry
from femtowatch.processors.kernels.simd import eight_bytes

_NONE = -1
_STEP_BYTES = 8  # are read at once, so a text must go on for this many after a word
_ALL_BITS = np.uint64(2**64 - 1)
_HALF_BITS = np.uint64(32)
_BYTES_PER_WORD = 32  # on average
# No result depends on it. It keeps a feed from being made of ids that collide.
_MULTIPLIER = np.uint64(secrets.randbits(64) | 1)

# Slots, which hold a word's number plus 1, or 0; where each word starts, and last their count; the words, as lines.
_Table = tuple[np.ndarray, np.ndarray, np.ndarray]


class Words:
    """`texts` has what `parse` makes of each word, and `numbers` what `numbers_of` makes of those."""

    def __init__(
        self, parse: Callable[[str], Any], numbers_of: Callable[[list[Any]], Any] = lambda _: 0, bits: int = 10
    ) -> None:
        self._parse = parse
        self._numbers_of = numbers_of
        self._clear(1 << bits)

    def _clear(self, capacity: int) -> None:
        self.capacity = capacity  # a power of two
        self.count = 0
        self.texts = np.empty(capacity + 1, object)
        self.numbers = np.zeros(capacity + 1, np.uint64)
        lines = np.empty(capacity * _BYTES_PER_WORD, np.uint8)
        self._table = np.zeros(2 * capacity, np.uint32), np.zeros(capacity + 2, np.uint32), lines

    def look_up(self, text: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Places in `texts` and `numbers`, which hold until the next call. Where a span is NaN, they give None and 0.

        After a ValueError, for a word that cannot be read, the table is of no more use.
        """
        words = np.full(len(spans), _NONE, np.int32)
        while not _number_all(self._table, _MULTIPLIER, text, spans, words):
            self._clear(2 * self.capacity)
        _, starts, lines = self._table
        if (count := starts[-1]) > self.count:
            written = lines[starts[self.count] : starts[count] - 1].tobytes().decode().split("\n")
            # The assignment fails if a word holds a line feed.
            self.texts[self.count : count] = texts = list(map(self._parse, written))
            self.numbers[self.count : count] = self._numbers_of(texts)
            self.count = count
        return words


@entry(_nrt=False)
def _number_all(table: _Table, multiplier: np.uint64, text: np.ndarray, spans: np.ndarray, words: np.ndarray) -> bool:
    """Returns whether the table had room."""
    for at, span in enumerate(spans):
        if span > 0:
            begin, size = divmod(int(span), SPAN)
            if not size:
                begin, size = spelled(text, begin)
            words[at] = _number(table, multiplier, text, begin, size)
            if words[at] == _NONE:
                return False
    return True


@step
def _number(table: _Table, multiplier: np.uint64, text: np.ndarray, begin: int, size: int) -> int:
    """The word is added if it is new and there is room."""
    slots, starts, lines = table
    digest = multiplier
    for at in range(0, size, _STEP_BYTES):
        digest = (digest + _step(text, begin + at, size - at)) * multiplier
        digest ^= digest >> _HALF_BITS
    slot = as_int64(digest * multiplier >> _HALF_BITS) & (len(slots) - 1)
    while slots[slot]:
        word = slots[slot] - 1
        if starts[word + 1] - starts[word] == size + 1 and is_same(lines, as_int64(starts[word]), text, begin, size):
            return word
        slot = (slot + 1) & (len(slots) - 1)
    word = starts[-1]
    end = starts[word] + size
    if word == len(starts) - 2 or end + _STEP_BYTES > len(lines):
        return _NONE
    for at in range(size):
        lines[starts[word] + at] = text[begin + at]
    lines[end] = ord("\n")
    starts[word + 1] = end + 1
    starts[-1] = slots[slot] = word + 1
    return word


@step
def is_same(one: np.ndarray, one_begin: int, other: np.ndarray, other_begin: int, size: int) -> bool:
    for at in range(0, size, _STEP_BYTES):
        if _step(one, one_begin + at, size - at) != _step(other, other_begin + at, size - at):
            return False
    return True


@step
def _step(text: np.ndarray, at: int, left: int) -> np.uint64:
    """The next bytes of a word that has `left` more, as one number."""
    return eight_bytes(text, at) & (_ALL_BITS >> np.uint64(8 * max(_STEP_BYTES - left, 0)))


@entry(_nrt=False)
def renumber(words: np.ndarray, numbers: np.ndarray, local: np.ndarray, used: np.ndarray) -> int:
    """Lists in `used` the `numbers` that the words have, and replaces each word by its place there.

    Returns how many those are. `local` is zeros, for each number's place plus 1.
    """
    count = 0
    for at, word in enumerate(words):
        number = numbers[word]
        if not local[number]:
            used[count] = number
            count += 1
            local[number] = count
        words[at] = local[number] - 1
    return count
