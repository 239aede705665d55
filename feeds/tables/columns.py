"""Columns of text, from a table or MRO, to reports. Each distinct text is parsed once, and the rest is numpy."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.processors.kernels.compiler import entry
from femtowatch.topics import time_columns, values
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.checks import NO_SERVING, TOO_MANY_CELLS, UNMEASURED_SCAN, Fault
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.names import NameTable
from femtowatch.topics.repeats import without_repeats
from femtowatch.topics.times import MAX_SECONDS, repeats

NONE = -1
NO_MEASUREMENT = "report with no measurement"
_PCIS = 1008
_MAX_EARFCN = 3_279_165
_OLDER_TECHNOLOGIES = {"2g", "3g", "gsm", "umts", "wcdma", "cdma", "tdscdma"}  # their levels are no RSRP

Indices = NDArray[np.int32]


class Column(NamedTuple):
    """Row `i` holds `distinct[rows[i]]`: a text, or what was parsed from it."""

    distinct: list[Any]
    rows: NDArray[np.integer]

    @staticmethod
    def of(fields: Sequence[str]) -> "Column":
        table = NameTable()
        rows = table.indices(fields)
        return Column(table.names(), rows)

    def take(self, rows: NDArray[np.integer]) -> "Column":
        return Column(self.distinct, self.rows[rows])

    def array(self, dtype: type = object) -> np.ndarray:
        return np.array(self.distinct, dtype)[self.rows]


Field = Column | np.ndarray  # a typed table gives its times and levels as they are
Fields = dict[str, Any]  # by role: those of a report, or of one of its cells


class Rows:
    """A block of rows. Each holds a report's own fields, and some of the cells that it heard."""

    serving: Indices

    def __init__(self, line: NDArray[np.int64], own: Fields, decoder: ReportDecoder, plain_numbers: bool) -> None:
        """With `plain_numbers`, a time that is a number is Unix time."""
        self.line = line
        self.faults: dict[int, str] = {}  # by row. One with an empty reason is left out, and is no refusal
        self._decoder = decoder
        self._cells = NameTable()
        self.ts, self._repeat_s = self._times(own["ts"], plain_numbers)
        absent = Column([""], np.zeros(len(line), np.int32))
        self._ue, self._area = (self.parsed(own.get(role, absent), values.identifier) for role in ("ue", "area"))
        self.phone = decoder.pseudonyms(self._ue.distinct)[self._ue.rows]
        self.eci = np.zeros(len(line), int)
        self.heard: list[tuple[Indices, NDArray[np.float64]]] = []  # cells and their levels
        self._has_serving_level = False  # then it is the first of `heard`

    def _times(self, column: Field, plain_numbers: bool) -> time_columns.Times:
        found = None
        if isinstance(column, Column):
            found = time_columns.from_iso(column.distinct, self._decoder.parse_time)
            if not found and plain_numbers and "E" not in "".join(column.distinct):
                with suppress(ValueError):
                    found = time_columns.from_unix(np.array(column.distinct, float))
        elif column.dtype.kind == "M":
            found = time_columns.from_wall_clock(column, self._decoder.parse_time)
        elif plain_numbers:
            found = time_columns.from_unix(column)
        if not found:
            column = self.parsed(_as_column(column), self._time, 0.0)
            found = np.array(column.distinct, float), repeats(column.distinct)
        rows = column.rows if isinstance(column, Column) else slice(None)
        ts, repeat_s = found
        return ts[rows], None if repeat_s is None else repeat_s[rows]

    def _time(self, text: str) -> float:
        try:
            if 0 <= (seconds := self._decoder.parse_time(text)) < MAX_SECONDS:
                return seconds
        except OverflowError:
            pass
        except ValueError as error:
            raise ValueError(f"{error} (see --time-format)") from None
        raise ValueError("not a time since 1970")

    def parsed(self, column: Column, parse: Callable[[str], Any], bad: Any = None) -> Column:
        """The rows whose text `parse` refuses get a fault, and the value `bad`."""
        parsed = []
        reasons = {}
        for text in column.distinct:
            try:
                parsed.append(parse(text))
            except ValueError as error:
                reasons[len(parsed)] = str(error)
                parsed.append(bad)
        if reasons:
            for row in np.flatnonzero(np.isin(column.rows, list(reasons))).tolist():
                self.faults.setdefault(row, reasons[column.rows[row]])
        return Column(parsed, column.rows)

    def numbers(self, cell: Fields, role: str) -> np.ndarray:
        """Its carriers or PCIs; NONE where it has none."""
        if role not in cell:
            return np.full_like(self.line, NONE)
        return self.parsed(cell[role], _whole_number, NONE).array(int)

    def cells(self, cell: Fields, own_carrier: np.ndarray) -> Indices:
        """By id, or else as `<earfcn>-<pci>`. For a carrier that is missing or 0 they have `own_carrier`, or 0."""
        if "cell" in cell:
            names, rows = self.parsed(cell["cell"], values.identifier)
        else:
            pci = self.numbers(cell, "pci")
            earfcn = self.numbers(cell, "earfcn")
            earfcn = np.where(earfcn > 0, earfcn, own_carrier).clip(0)
            known = (earfcn <= _MAX_EARFCN) & (pci >= 0) & (pci < _PCIS)
            pairs, rows = np.unique(np.where(known, earfcn * _PCIS + pci, NONE), return_inverse=True)
            names = [f"{pair // _PCIS}-{pair % _PCIS}" if pair != NONE else None for pair in pairs.tolist()]
        numbers = np.full(len(names), NONE, np.int32)
        numbers[list(map(bool, names))] = self._cells.indices(filter(None, names))
        return numbers[rows]

    def hear(self, cell: Fields, own_carrier: np.ndarray, serves: bool = False) -> None:
        """Adds a cell, and its level, to each row. The one that `serves` comes first."""
        cells = self.cells(cell, own_carrier)
        levels = levels_of(cell["rsrp"])
        if "technology" in cell:
            is_older = is_among(cell["technology"], _OLDER_TECHNOLOGIES)
            cells[is_older] = NONE
            levels = np.where(is_older, np.nan, levels)
        self.heard.append((cells, levels))
        if serves:
            self.serving = cells
            self._has_serving_level = True

    def sound(self) -> NDArray[np.intp]:
        """The rows with no fault."""
        rows = np.arange(len(self.line))
        return np.delete(rows, list(self.faults)) if self.faults else rows

    def reports(self, report: NDArray[np.integer], refused: dict[int, str], of_scans: bool = False) -> Piece:
        """`report` numbers each row's report, in order. Rows past its end are left for later.

        `refused` has the reason for each line that gave no row.
        """
        rows = self.sound()
        rows = rows[: rows.searchsorted(len(report))]
        cell, level = map(np.column_stack, zip(*self.heard, strict=True))
        is_served = self.serving[rows] != NONE
        if len(unserved := rows[~is_served]):
            # A phone that is out of coverage, or reports only its channel quality, has no serving cell and no level.
            measured = unserved[self._decoder.is_measured(level[unserved]).any(axis=1)]
            self._decoder.skipped[NO_MEASUREMENT] += len(np.setdiff1d(report[unserved], report[measured]))
            self._refuse(measured, NO_SERVING)
            rows = rows[is_served]
        chosen = as_slice(rows)
        first = changes(report[chosen])
        heads = rows[first]
        cell = cell[chosen]
        level = level[chosen]
        self._decoder.unnamed += int(self._decoder.is_measured(level[cell == NONE]).sum())
        if self._has_serving_level:
            cell[~first, 0] = NONE
        is_named = cell.ravel() != NONE
        start = np.flatnonzero(np.append(first, True)) * len(self.heard)
        start -= np.flatnonzero(~is_named).searchsorted(start)
        batch = self._decoder.from_columns(
            self._cells.names(),
            self.ts[heads],
            self.phone[heads],
            self.serving[heads],
            start,
            cell.ravel()[is_named],
            level.ravel()[is_named],
            self.eci[heads] if self.eci.any() else None,
            None if self._repeat_s is None else self._repeat_s[heads],
        )
        batch = each_cell_once(batch)
        listed = np.diff(batch.start)
        too_long = listed > MAX_CELLS_PER_REPORT
        emptied = (listed == 0) & (np.diff(start) > 0) & of_scans
        if (bad := too_long | emptied).any():
            self._refuse(heads[too_long], TOO_MANY_CELLS)
            self._refuse(heads[emptied], UNMEASURED_SCAN)
            batch = batch.take(np.flatnonzero(~bad))
            heads = heads[~bad]
        faulty = {int(self.line[row]): why for row, why in self.faults.items() if why and row < len(report)}
        phones, areas = (ids.take(heads).array().tolist() for ids in (self._ue, self._area))
        return Piece(batch.compact(), refused=sorted((faulty | refused).items()), phones=phones, areas=areas)

    def _refuse(self, rows: NDArray[np.intp], fault: Fault) -> None:
        self.faults |= dict.fromkeys(rows.tolist(), fault[1])


def as_slice(rows: NDArray[np.intp]) -> Any:
    """A slice for rising `rows` that have no gap, which spares a copy of each column."""
    return slice(len(rows)) if len(rows) and rows[-1] < len(rows) else rows


def levels_of(column: Field) -> NDArray[np.float64]:
    return values.levels(column.distinct)[column.rows] if isinstance(column, Column) else np.asarray(column, float)


def is_among(column: Column, words: Container[str]) -> NDArray[np.bool_]:
    return np.array([text.strip().lower() in words for text in column.distinct], bool)[column.rows]


def changes(*columns: np.ndarray) -> NDArray[np.bool_]:
    """Which rows differ from the one above in any column. The first does."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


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


def _as_column(field: Field) -> Column:
    if isinstance(field, Column):
        return field
    distinct, rows = np.unique(field, return_inverse=True)
    return Column(distinct.astype(str).tolist(), rows)


@lru_cache(1 << 12)
def _whole_number(text: str) -> int:
    try:
        return NONE if (number := values.whole_number(text)) is None else number
    except ValueError:
        raise ValueError("a carrier or PCI is not a whole number") from None
