"""Reports as CSV: a row per cell heard, or a row per report with numbered neighbours."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.columns import NONE, Column, Indices, Rows
from femtowatch.feeds.header import Layout, Slot
from femtowatch.feeds.lines import Lines
from femtowatch.feeds.piece import Piece
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_MESSAGE_BYTES

_TIME_OF_DAY = re.compile(r"\s*\d\d?:")

Numbers = NDArray[np.int64]
Refused = list[tuple[int, str]]


def pieces(blocks: Iterable[Lines], layout: Layout, decoder: ReportDecoder, plain_times: bool) -> Iterator[Piece]:
    """`blocks` start below the header. With `plain_times`, a number is Unix time."""
    reader = _Reader(layout, decoder, plain_times)
    for first, lines in blocks:
        yield reader.read(np.arange(first, first + len(lines)), lines, more=not layout.wide)
    yield reader.read(np.arange(0), [], more=False)


class _Reader:
    def __init__(self, layout: Layout, decoder: ReportDecoder, plain_times: bool) -> None:
        self._layout, self._decoder, self._plain_times = layout, decoder, plain_times
        self._width = len(layout.names)
        slots = [layout.own, layout.serving, *([] if layout.wide else layout.heard.values())]
        self._needed = 1 + max(column for slot in slots for column in slot.values())
        # The last report of a block may go on in the next.
        self._held: tuple[Numbers, list[Column]] = (np.arange(0), [[]] * self._width)

    def read(self, numbers: Numbers, lines: list[bytes], more: bool) -> Piece:
        numbers, columns, refused = self._split(numbers, lines)
        if len(self._held[0]):
            numbers = np.concatenate([self._held[0], numbers])
            columns = [[*held, *column] for held, column in zip(self._held[1], columns, strict=True)]
        rows = self._rows(numbers, columns)
        good = rows.good()
        for row in [row for row in rows.faults if self._is_filler([column[row] for column in columns])]:
            del rows.faults[row]
        first = np.ones(len(good), np.bool_) if self._layout.wide else _firsts(rows, good)
        cut = int(np.flatnonzero(first)[-1]) if more and len(good) else len(good)
        cut = cut if len(good) - cut <= 4 * MAX_CELLS_PER_REPORT else len(good)
        self._held = numbers[good[cut:]], [[column[row] for row in good[cut:]] for column in columns]
        piece = rows.reports(good[:cut], first[:cut])
        return replace(piece, refused=sorted(refused + piece.refused))

    def _split(self, numbers: Numbers, lines: list[bytes]) -> tuple[Numbers, list[Column], Refused]:
        """Columns of the lines that fit the header."""
        mark, width = self._layout.separator, self._width
        if lines and max(map(len, lines)) <= MAX_MESSAGE_BYTES:
            # With no quotes, one split of the whole block is three times as fast as the csv module.
            text = f"{mark}\n{mark}".encode().join(lines).decode(errors="replace")
            if '"' not in text:
                fields = text.split(mark)
                if len(fields) == len(lines) * (width + 1) - 1 and set(fields[width :: width + 1]) <= {"\n"}:
                    return numbers, [fields[column :: width + 1] for column in range(width)], []
        rows = self._parse([line.decode(errors="replace") if len(line) <= MAX_MESSAGE_BYTES else "" for line in lines])
        refused = []
        for at in [at for at, row in enumerate(rows) if len(row) != width]:
            if reason := self._misfit(rows[at], len(lines[at])):
                refused.append((int(numbers[at]), reason))
            rows[at] = [] if reason or not rows[at] else (rows[at] + [""] * width)[:width]
        fitting = list(filter(None, rows))
        return numbers[list(map(bool, rows))], list(zip(*fitting, strict=True)) or [[]] * width, refused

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

    def _is_filler(self, row: list[str]) -> bool:
        """An empty row, or the header again where files were joined."""
        ts = self._layout.own["ts"]
        return not "".join(row).strip() or row[ts].strip("\ufeff ") == self._layout.names[ts].strip()

    def _rows(self, numbers: Numbers, columns: list[Column]) -> Rows:
        layout, rows = self._layout, Rows(numbers, self._decoder)
        own = {role: columns[column] for role, column in layout.own.items()}
        if "date" in own:
            own["ts"] = [
                f"{day} {ts}" if _TIME_OF_DAY.match(ts) else ts for day, ts in zip(own["date"], own["ts"], strict=True)
            ]
        rows.ts = rows.times(own["ts"], self._plain_times)
        rows.phone = rows.labels(own["ue"]) if "ue" in own else rows.phone
        rows.area = rows.labels(own["area"]) if "area" in own else rows.area
        # One cell must have one name, whether it serves or is a neighbour.
        by_pci = "pci" in layout.serving and any("cell" not in slot for slot in layout.heard.values())
        eci = layout.own.get("eci", layout.serving.get("cell") if by_pci else None)
        rows.eci = rows.eci if eci is None else np.maximum(rows.whole_numbers(columns[eci]), 0)
        rows.serving = self._cells(rows, columns, layout.serving, by_pci)
        if "rsrp" in layout.serving:
            rows.serving_level = rows.levels(columns[layout.serving["rsrp"]])
        rows.heard = [
            (self._cells(rows, columns, slot, by_pci), rows.levels(columns[slot["rsrp"]]))
            for slot in layout.heard.values()
        ]
        return rows

    def _cells(self, rows: Rows, columns: list[Column], slot: Slot, by_pci: bool) -> Indices:
        if "cell" in slot and not (by_pci and "pci" in slot):
            return rows.cells(columns[slot["cell"]])
        pci = rows.whole_numbers(columns[slot["pci"]])
        carrier = slot.get("earfcn", self._layout.serving.get("earfcn"))
        return rows.physical_cells(np.zeros_like(pci) if carrier is None else rows.whole_numbers(columns[carrier]), pci)


def _firsts(rows: Rows, good: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which rows begin a report: those that differ from the one above in time, phone or serving cell."""
    first = np.zeros(len(good), np.bool_)
    first[:1] = True
    for column in (rows.ts[good], rows.phone[good], rows.serving[good]):
        first[1:] |= column[1:] != column[:-1]
    # With no `ue`, two reports may share all three. If the first opened with its serving cell, so will the next.
    own = rows.heard[0][0][good] == rows.serving[good]
    return first | (own & own[first][np.cumsum(first) - 1] & (rows.phone[good] == NONE))
