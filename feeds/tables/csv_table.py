"""Reports as CSV."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.lines import Lines
from femtowatch.feeds.tables.columns import Field
from femtowatch.feeds.tables.fields import Column, split
from femtowatch.feeds.tables.header import Layout
from femtowatch.feeds.tables.table import Numbers, Table
from femtowatch.topics.messages import MAX_MESSAGE_BYTES

Split = tuple[dict[int, Field], NDArray[np.bool_], list[tuple[int, str]]]  # of the lines that fit; those; the refused


def pieces(blocks: Iterable[Lines], table: Table) -> Iterator[Piece]:
    """`blocks` start below the header."""
    splitter = _Splitter(table.layout)
    numbers = np.arange(0)
    lines = list[bytes]()

    def read(more: bool) -> Piece:
        nonlocal numbers, lines
        columns, fits, refused = splitter.split(numbers, lines)
        piece, unused = table.read(numbers[fits], columns, more)
        held = np.flatnonzero(fits)[unused]
        numbers = numbers[held]
        lines = [lines[at] for at in held]
        return replace(piece, refused=sorted(refused + piece.refused))

    for block in blocks:
        numbers = np.append(numbers, block.first + np.arange(len(block)))
        lines = [*lines, *block]
        yield read(more=True)
    if lines:
        yield read(more=False)


class _Splitter:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._width = len(layout.names)
        slots = [layout.own, layout.serving, *([] if layout.wide else layout.heard.values())]
        self._needed = 1 + max(column for slot in slots for column in slot.values())

    def split(self, numbers: Numbers, lines: list[bytes]) -> Split:
        return self._split_plain(lines) or self._split_any(numbers, lines)

    def _split_plain(self, lines: list[bytes]) -> Split | None:
        """Much faster than the csv module, for lines that all fit and have quotes only around whole fields."""
        data = b"\n".join([*lines, b""])
        quoted = b'"' in data
        wanted = range(self._width) if quoted else self._layout.used
        columns, fits = split(data, b"\n", self._layout.separator, self._width, wanted)
        if not fits.all() or max(map(len, lines), default=0) > MAX_MESSAGE_BYTES:
            return None
        if quoted:
            for texts, _ in columns:
                texts[:] = [text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text for text in texts]
                if '"' in "".join(texts):
                    return None
        return dict(zip(wanted, columns, strict=True)), fits, []

    def _split_any(self, numbers: Numbers, lines: list[bytes]) -> Split:
        rows = self._parse([line.decode(errors="replace") if len(line) <= MAX_MESSAGE_BYTES else "" for line in lines])
        refused = []
        width = self._width
        for at in [at for at, row in enumerate(rows) if len(row) != width]:
            if reason := self._misfit(rows[at], len(lines[at])):
                refused.append((int(numbers[at]), reason))
            rows[at] = [] if reason or not rows[at] else (rows[at] + [""] * width)[:width]
        columns = list(zip(*filter(None, rows), strict=True)) or [()] * width
        fits = np.array(list(map(bool, rows)), np.bool_)
        return {column: Column.of(columns[column]) for column in self._layout.used}, fits, refused

    def _parse(self, lines: list[str]) -> list[list[str]]:
        """A row for each line: a stray quote must not swallow the lines below it."""
        options: dict[str, Any] = {"delimiter": self._layout.separator, "skipinitialspace": True}
        with suppress(csv.Error):
            if len(rows := list(csv.reader(lines, **options))) == len(lines):
                return rows
        return [next(csv.reader([line], **options), []) for line in lines]

    def _misfit(self, row: list[str], size: int) -> str | None:
        if size > MAX_MESSAGE_BYTES:
            return f"larger than {MAX_MESSAGE_BYTES:,} bytes"
        if "".join(row[self._width :] if len(row) >= self._needed else row).strip():
            return f"{len(row)} fields, where the header has {self._width}"
        return None
