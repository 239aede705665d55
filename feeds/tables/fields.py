"""Cuts rows of text into columns, making a Python string only of each distinct field."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.topics.names import NameTable

WHITESPACE = " "  # as a separator: any run of blanks and control characters

_BLANK = ord(WHITESPACE)
_NEWLINE = ord("\n")
# No result depends on it. It keeps a file from being made of fields that collide.
_MULTIPLIER = np.uint64(secrets.randbits(64) | 1)


class Column(NamedTuple):
    """Row `i` holds `texts[rows[i]]`."""

    texts: list[str]
    rows: NDArray[np.int32]

    @staticmethod
    def of(fields: Sequence[str]) -> "Column":
        table = NameTable()
        rows = table.indices(fields)
        return Column(table.names(), rows)

    def take(self, rows: NDArray[np.integer]) -> "Column":
        return Column(self.texts, self.rows[rows])

    def text(self, row: int) -> str:
        return self.texts[self.rows[row]]

    def tolist(self) -> list[str]:
        return list(map(self.texts.__getitem__, self.rows.tolist()))


def split(
    data: bytes, row_end: bytes, separator: str, width: int, wanted: Sequence[int]
) -> tuple[list[Column], NDArray[np.bool_]]:
    """The `wanted` columns of the rows that have `width` fields, and which rows those are. Each ends with `row_end`."""
    text = np.frombuffer(bytearray(data), np.uint8)  # read-only bytes would need kernels of their own
    places = np.full(width, -1, np.int32)
    places[list(wanted)] = range(len(wanted))
    fits = np.zeros(data.count(row_end), np.bool_)
    # No more rows than this can have `width` fields.
    spans = np.empty((len(wanted), min(len(fits), len(data) // width) + 1, 2), np.int32)
    count = _cut(text, ord(row_end), ord(separator), places, spans, fits)
    return [column_at(text, column, count) for column in spans], fits


def column_at(text: NDArray[np.uint8], spans: NDArray[np.int32], count: int) -> Column:
    """The fields that begin and end where the first `count` of `spans` say."""
    rows = np.empty(count, np.int32)
    slots = np.zeros(2 << count.bit_length(), np.int32)
    words = np.empty(len(text) + 1, np.uint8)
    size = _number(text, spans, _MULTIPLIER, slots, rows, words)
    return Column(words[:size].tobytes().decode(errors="replace").split("\n")[:-1], rows)


@entry(_nrt=False)
def _cut(
    text: np.ndarray, row_end: int, separator: int, places: np.ndarray, spans: np.ndarray, fits: np.ndarray
) -> int:
    """Fills `spans` with where the wanted fields of each fitting row begin and end. Returns how many rows fit."""
    row = kept = field = begin = 0
    for at in range(len(text)):
        byte = text[at]
        if byte == row_end or (byte <= _BLANK if separator == _BLANK else byte == separator):
            if at > begin or separator != _BLANK:
                if field < len(places) and places[field] >= 0:
                    spans[places[field], kept, 0] = begin
                    spans[places[field], kept, 1] = at
                field += 1
            begin = at + 1
            if byte == row_end:
                fits[row] = field == len(places)
                kept += field == len(places)
                row = row + 1
                field = 0
    return kept


@entry(_nrt=False)
def _number(
    text: np.ndarray, spans: np.ndarray, multiplier: np.uint64, slots: np.ndarray, rows: np.ndarray, words: np.ndarray
) -> int:
    """Numbers a column's fields in order of first sight, and writes each new one as a line of `words`.

    `slots` is a hash table of the rows, counted from 1, that first held each field. Returns the bytes written.
    """
    distinct = size = 0
    for row in range(len(rows)):
        begin = spans[row, 0]
        end = spans[row, 1]
        digest = np.uint64(1)
        for at in range(begin, end):
            digest = (digest + text[at]) * multiplier
        slot = np.int64(digest >> np.uint64(33)) & (len(slots) - 1)
        while slots[slot] and not _same(text, begin, end, spans[slots[slot] - 1, 0], spans[slots[slot] - 1, 1]):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot]:
            rows[row] = rows[slots[slot] - 1]
            continue
        slots[slot] = row + 1
        rows[row] = distinct
        distinct += 1
        for at in range(begin, end):
            words[size + at - begin] = _BLANK if text[at] == _NEWLINE else text[at]
        size += end - begin + 1
        words[size - 1] = _NEWLINE
    return size


@kernel(forceinline=True)
def _same(text: np.ndarray, begin: int, end: int, other_begin: int, other_end: int) -> bool:
    at = 0
    while at < min(end - begin, other_end - other_begin) and text[begin + at] == text[other_begin + at]:
        at += 1
    return at == end - begin == other_end - other_begin
