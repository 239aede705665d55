"""Columns of text, from a table or MRO, to reports. Each distinct text is parsed once, and the rest is numpy."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.processors.kernels.compiler import entry
from femtowatch.topics import time_columns, values
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.checks import NO_SERVING, TOO_MANY_CELLS, UNMEASURED_SCAN
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.names import NameTable
from femtowatch.topics.repeats import without_repeats
from femtowatch.topics.times import MAX_SECONDS, repeats

NONE = -1
CELLS_PER_ENB = 256
NO_MEASUREMENT = "report with no measurement"
_MAX_PCI = 1007
_MAX_EARFCN = 3_279_165

Indices = NDArray[np.int32]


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


Field = Column | np.ndarray  # a typed table gives its times and levels as they are


class Rows:
    """A block of rows. Each holds a report's own fields, and some of the cells that it heard."""

    def __init__(self, line: NDArray[np.int64], decoder: ReportDecoder) -> None:
        self.line = line
        self.faults: dict[int, str] = {}  # by row
        self._decoder = decoder
        self._cells = NameTable()
        self._labels = NameTable()
        self.ts = np.zeros(len(line))
        self._repeat_s: NDArray[np.float64] | None = None  # of local times near a change of the clocks
        self.serving = self.phone = self.area = np.full(len(line), NONE, np.int32)
        self.eci = np.zeros(len(line), np.int64)
        self.serving_level: NDArray[np.float64] | None = None
        self.unmeasured_rows = np.arange(0)  # of reports that are skipped; set by `good`
        self._report: NDArray[np.integer] = np.arange(0)
        self.heard: list[tuple[Indices, NDArray[np.float64]]] = []

    def times(self, column: Field, plain_numbers: bool) -> NDArray[np.float64]:
        """With `plain_numbers`, a number is Unix time."""
        found = None
        rows = column.rows if isinstance(column, Column) else slice(None)
        if isinstance(column, Column):
            found = time_columns.from_iso(column.texts, self._decoder.parse_time)
            if not found and plain_numbers and "E" not in "".join(column.texts):
                with suppress(ValueError):
                    found = time_columns.from_unix(np.array(column.texts, np.float64))
        elif column.dtype.kind == "M":
            found = time_columns.from_wall_clock(column, self._decoder.parse_time)
        elif plain_numbers:
            found = time_columns.from_unix(column)
        if not found:
            parsed = self._parsed_each(column := as_column(column), self._time, 0.0)
            found = (np.array(parsed, np.float64), repeats(parsed))
            rows = column.rows
        self._repeat_s = None if found[1] is None else found[1][rows]
        return found[0][rows]

    def cells(self, column: Column) -> Indices:
        return self._numbered(column, self._cells)

    def labels(self, column: Column) -> Indices:
        """Ids of phones or areas."""
        return self._numbered(column, self._labels)

    def whole_numbers(self, column: Column) -> NDArray[np.int64]:
        """NONE where there is none."""
        return self._parsed(column, _whole_number, NONE, np.int64)

    def ecis(self, column: Column) -> NDArray[np.int64]:
        return self._parsed(column, values.eci, 0, np.int64)

    def levels(self, column: Field) -> NDArray[np.float64]:
        if not isinstance(column, Column):
            return column.astype(np.float64, copy=False)
        return values.levels(column.texts)[column.rows]

    def physical_cells(self, earfcn: NDArray[np.int64], pci: NDArray[np.int64], own: NDArray[np.int64]) -> Indices:
        """Cells named `<earfcn>-<pci>`. For a carrier that is missing or 0 they have the serving cell's `own`, or 0."""
        earfcn = np.where(earfcn > 0, earfcn, np.maximum(own, 0))
        known = (earfcn <= _MAX_EARFCN) & (pci >= 0) & (pci <= _MAX_PCI)
        pairs, index = np.unique(earfcn[known] * (_MAX_PCI + 1) + pci[known], return_inverse=True)
        cells = np.full(len(pci), NONE, np.int32)
        cells[known] = self._cells.indices("{}-{}".format(*divmod(pair, _MAX_PCI + 1)) for pair in pairs.tolist())[
            index
        ]
        return cells

    def good(self, report: NDArray[np.integer] | None = None) -> NDArray[np.intp]:
        """The rows with no fault. `report` numbers each row's report, where that is known without its serving cell."""
        unserved = self.serving == NONE
        if not (self.faults or unserved.any()):
            return np.arange(len(self.line))
        report = np.arange(len(self.line)) if report is None else report
        # A phone that is out of coverage, or reports only its channel quality, has no serving cell and no level.
        levels = [level for _, level in self.heard] + ([] if self.serving_level is None else [self.serving_level])
        telling = ~unserved | np.any([self._decoder.is_measured(level) for level in levels], axis=0)
        telling[list(self.faults)] = True
        self.unmeasured_rows = np.flatnonzero(~np.isin(report, report[telling]))
        self._report = report
        for row in np.flatnonzero(unserved & telling).tolist():
            self.faults.setdefault(row, NO_SERVING[1])
        unserved[list(self.faults)] = True
        return np.flatnonzero(~unserved)

    def reports(self, rows: NDArray[np.intp], first: NDArray[np.bool_], of_scans: bool = False) -> Piece:
        """The reports made of `rows`, one beginning wherever `first` is set."""
        heads = rows[first]
        start, cell, level = self._entries(rows, first)
        self._decoder.skipped[NO_MEASUREMENT] += len(np.unique(self._report[self.unmeasured_rows]))
        labels = np.array([*self._labels.names(), None], object)
        phone = self._decoder.pseudonyms(labels.tolist())[self.phone[heads]]
        eci = self.eci[heads] if self.eci.any() else None
        names = self._cells.names()
        serving = self.serving[heads]
        repeat_s = None if self._repeat_s is None else self._repeat_s[heads]
        batch = self._decoder.from_columns(names, self.ts[heads], phone, serving, start, cell, level, eci, repeat_s)
        batch = each_cell_once(batch)
        listed = np.diff(batch.start)
        too_long = listed > MAX_CELLS_PER_REPORT
        emptied = (listed == 0) & (np.diff(start) > 0) & of_scans
        if (bad := too_long | emptied).any():
            self.faults |= dict.fromkeys(heads[too_long].tolist(), TOO_MANY_CELLS[1])
            self.faults |= dict.fromkeys(heads[emptied].tolist(), UNMEASURED_SCAN[1])
            batch = batch.take(np.flatnonzero(~bad))
            heads = heads[~bad]
        refused = [(int(self.line[row]), reason) for row, reason in self.faults.items()]
        phones = labels[self.phone[heads]].tolist()
        areas = labels[self.area[heads]].tolist()
        return Piece(batch.compact(), refused=refused, phones=phones, areas=areas)

    def _entries(self, rows: NDArray[np.intp], first: NDArray[np.bool_]) -> tuple[Any, Indices, NDArray[np.float64]]:
        """Where each report's levels start, their cells, and the levels."""
        chosen = slice(None) if len(rows) == len(self.line) else rows
        slots = [(cell[chosen], level[chosen]) for cell, level in self.heard]
        self._decoder.unnamed += sum(int(self._decoder.is_measured(level[cell == NONE]).sum()) for cell, level in slots)
        if self.serving_level is not None:
            slots.insert(0, (np.where(first, self.serving[chosen], NONE), self.serving_level[chosen]))
        cell, level = slots[0] if len(slots) == 1 else (np.column_stack(c).ravel() for c in zip(*slots, strict=True))
        start = np.append(np.flatnonzero(first), len(first)) * len(slots)
        if not len(empty := np.flatnonzero(cell == NONE)):
            return start, cell, level
        return start - np.searchsorted(empty, start), np.delete(cell, empty), np.delete(level, empty)

    def _time(self, text: str) -> float:
        try:
            if 0 <= (seconds := self._decoder.parse_time(text)) < MAX_SECONDS:
                return seconds
        except OverflowError:
            pass
        except ValueError as error:
            raise ValueError(f"{error} (see --time-format)") from None
        raise ValueError("not a time since 1970")

    def _numbered(self, column: Column, table: NameTable) -> Indices:
        ids = self._parsed_each(column, values.identifier, None)
        numbers = np.full(len(ids), NONE, np.int32)
        numbers[[name is not None for name in ids]] = table.indices(filter(None, ids))
        return numbers[column.rows]

    def _parsed(self, column: Column, parse: Callable[[str], Any], bad: Any, dtype: Any) -> Any:
        return np.array(self._parsed_each(column, parse, bad), dtype)[column.rows]

    def _parsed_each(self, column: Column, parse: Callable[[str], Any], bad: Any) -> list[Any]:
        """Each distinct text's value. The rows of one that `parse` refuses get a fault."""
        parsed = []
        reasons = {}
        for text in column.texts:
            try:
                parsed.append(parse(text))
            except ValueError as error:
                reasons[len(parsed)] = str(error)
                parsed.append(bad)
        if reasons:
            for row in np.flatnonzero(np.isin(column.rows, list(reasons))).tolist():
                self.faults.setdefault(row, reasons[column.rows[row]])
        return parsed


def each_cell_once(batch: ReportBatch) -> ReportBatch:
    """Few batches need `without_repeats`, which sorts."""
    return without_repeats(batch) if has_repeats(batch.start, batch.cell, np.full(len(batch.names), NONE)) else batch


@entry(_nrt=False)
def has_repeats(start: np.ndarray, cell: np.ndarray, listed_in: np.ndarray) -> bool:
    """Whether any report lists a cell twice."""
    for report in range(len(start) - 1):
        for at in range(start[report], start[report + 1]):
            if listed_in[cell[at]] == report:
                return True
            listed_in[cell[at]] = report
    return False


def as_column(field: Field) -> Column:
    if isinstance(field, Column):
        return field
    distinct, rows = np.unique(field, return_inverse=True)
    return Column(distinct.astype(str).tolist(), rows.astype(np.int32))


@lru_cache(1 << 12)
def _whole_number(text: str) -> int:
    try:
        return NONE if (number := values.whole_number(text)) is None else number
    except ValueError:
        raise ValueError("a carrier or PCI is not a whole number") from None
