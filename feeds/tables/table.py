"""A table's columns to reports: a row per cell heard, or a row per report with numbered neighbours."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables.columns import CELLS_PER_ENB, NONE, Column, Field, Indices, Rows, as_column
from femtowatch.feeds.tables.header import Layout, Slot
from femtowatch.feeds.values import YEAR_LAST, looks_like_day_number, year_first
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT

_TIME_OF_DAY = re.compile(r"\s*\d\d?:")
_MONTHS = 12
_FEW_TIMES = 4  # the first may be an empty row
_ENBS = 1 << 20
_TRUE = frozenset({"true", "yes", "y", "t", "1", "1.0", "wahr", "vrai"})
_FALSE = frozenset({"false", "no", "n", "f", "0", "0.0", "falsch", "faux"})
_TRUTH_VALUES = frozenset({"true", "false", "wahr", "falsch", "vrai", "faux"})
_OLDER_TECHNOLOGIES = frozenset({"2g", "3g", "gsm", "umts", "wcdma", "cdma", "tdscdma"})  # their levels are no RSRP

Numbers = NDArray[np.int64]
Columns = Mapping[int, Field]  # at least those that the layout uses


class Table:
    """Reads one table, a block of rows at a time."""

    def __init__(self, layout: Layout, decoder: ReportDecoder, settings: FeedSettings) -> None:
        self.layout = layout
        self._decoder = decoder
        self._plain_times = not settings.time_format
        self._begun = False
        self._day_first: bool | None = None  # once a date has shown it

    def read(self, numbers: Numbers, columns: Columns, more: bool) -> tuple[Piece, NDArray[np.intp]]:
        """If `more` rows follow, the last report may go on in them. Its rows are returned, to be given again."""
        if not self._begun:
            self._notice_flags(columns)
        rows, report = self._rows(numbers, columns)
        good = rows.good(report)
        self._forget_fillers(rows, columns)
        if len(good) and not self._begun:
            self._begun = True
            if self._plain_times and looks_like_day_number(rows.ts[good[0]]):
                reason = "is this time a spreadsheet's day number? Say --time-format spreadsheet, or else unix"
                raise Unreadable(reason, int(rows.line[good[0]]))
        if report is not None:
            first = np.diff(report[good], prepend=-1) != 0
            held = np.flatnonzero(report == report[-1:])
        else:
            first = np.ones(len(good), np.bool_) if self.layout.wide else _firsts(rows, good)
            held = good[len(good) - 1 - int(np.argmax(first[::-1])) :] if len(good) else good
        if not more or self.layout.wide or not 0 < len(held) <= 4 * MAX_CELLS_PER_REPORT:
            return rows.reports(good, first, self.layout.of_scans), held[:0]
        for row in held.tolist():
            rows.faults.pop(row, None)
        rows.unmeasured_rows = np.setdiff1d(rows.unmeasured_rows, held)
        cut = int(np.searchsorted(good, held[0]))
        return rows.reports(good[:cut], first[:cut], self.layout.of_scans), held

    def _notice_flags(self, columns: Columns) -> None:
        """A `serving` column of true and false says which of a report's rows is its serving cell's."""
        layout = self.layout
        if "cell" in layout.serving and not layout.wide:
            texts = {text.strip().lower() for text in as_column(columns[layout.serving["cell"]]).texts} - {""}
            if texts and texts <= _TRUTH_VALUES:
                layout.own["is_serving"] = layout.serving.pop("cell")

    def _forget_fillers(self, rows: Rows, columns: Columns) -> None:
        """An empty row, or the header again where files were joined, is no fault."""
        if rows.faults:
            texts = {at: as_column(column) for at, column in columns.items()}
            ts = self.layout.own["ts"]
            for row in list(rows.faults):
                is_header = texts[ts].text(row).strip("\ufeff ") == self.layout.names[ts].strip()
                if is_header or not any(column.text(row).strip() for column in texts.values()):
                    del rows.faults[row]

    def _rows(self, numbers: Numbers, columns: Columns) -> tuple[Rows, NDArray[np.intp] | None]:
        """With the number of each row's report, where the rows do not name their serving cell."""
        layout = self.layout
        rows = Rows(numbers, self._decoder)
        rows.ts = rows.times(self._times(columns), self._plain_times)
        own = {role: as_column(columns[column]) for role, column in layout.own.items() if role != "ts"}
        rows.phone = rows.labels(own["ue"]) if "ue" in own else rows.phone
        rows.area = rows.labels(own["area"]) if "area" in own else rows.area
        # One cell must have one name, whether it serves or is a neighbour.
        by_pci = "pci" in layout.serving and any("cell" not in slot for slot in layout.heard.values())
        if (eci := layout.own.get("eci", layout.serving.get("cell") if by_pci else None)) is not None:
            rows.eci = rows.ecis(as_column(columns[eci]))
            if "enb" in own:
                enb = rows.ecis(own["enb"])
                within = np.where((enb > 0) & (enb < _ENBS), enb * CELLS_PER_ENB + rows.eci, 0)
                rows.eci = np.where(rows.eci < CELLS_PER_ENB, within, rows.eci)
        if "cell" not in layout.serving and "pci" not in layout.serving:
            # A column that is named for neighbours says the opposite.
            words = _FALSE if "neighbo" in layout.names[layout.own["is_serving"]].lower() else _TRUE
            report, lead = _leads(rows, _is_among(own["is_serving"], words), own.get("report"))
            carrier = _carriers(rows, columns, layout.heard[None])[lead]
            rows.heard = [_heard(rows, columns, layout.heard[None], by_pci, carrier)]
            rows.serving = np.where(lead == NONE, NONE, rows.heard[0][0][lead])
            rows.eci = rows.eci[lead]
            rows.ts = rows.ts[lead]
            return rows, report
        carrier = _carriers(rows, columns, layout.serving)
        rows.heard = [_heard(rows, columns, slot, by_pci, carrier) for slot in layout.heard.values()]
        if "rsrp" in layout.serving:
            rows.serving, rows.serving_level = _heard(rows, columns, layout.serving, by_pci, carrier)
        else:
            rows.serving = _cells(rows, columns, layout.serving, by_pci, carrier)
        return rows, None

    def _times(self, columns: Columns) -> Field:
        own = self.layout.own
        if not isinstance(times := columns[own["ts"]], Column):
            return times
        if "date" in own:
            pairs = zip(as_column(columns[own["date"]]).tolist(), times.tolist(), strict=True)
            times = Column.of(
                [f"{day.removesuffix(' 00:00:00')} {ts}" if _TIME_OF_DAY.match(ts) else ts for day, ts in pairs]
            )
        if self._plain_times and self._day_first is None and any(map(YEAR_LAST.match, times.texts[:_FEW_TIMES])):
            dates = [(int(date[1]), int(date[3])) for date in map(YEAR_LAST.match, times.texts) if date]
            if len(orders := {first > _MONTHS for first, second in dates if max(first, second) > _MONTHS}) == 1:
                self._day_first = orders.pop()
        if self._day_first is None:
            return times
        return Column([year_first(text, self._day_first) for text in times.texts], times.rows)


def _heard(
    rows: Rows, columns: Columns, slot: Slot, by_pci: bool, carrier: Numbers
) -> tuple[Indices, NDArray[np.float64]]:
    cells = _cells(rows, columns, slot, by_pci, carrier)
    levels = rows.levels(columns[slot["rsrp"]])
    if "technology" not in slot:
        return cells, levels
    older = _is_among(as_column(columns[slot["technology"]]), _OLDER_TECHNOLOGIES)
    return np.where(older, NONE, cells), np.where(older, np.nan, levels)


def _cells(rows: Rows, columns: Columns, slot: Slot, by_pci: bool, carrier: Numbers) -> Indices:
    """`carrier` is the serving cell's."""
    if "cell" in slot and not (by_pci and "pci" in slot):
        return rows.cells(as_column(columns[slot["cell"]]))
    pci = rows.whole_numbers(as_column(columns[slot["pci"]]))
    return rows.physical_cells(_carriers(rows, columns, slot), pci, carrier)


def _carriers(rows: Rows, columns: Columns, slot: Slot) -> Numbers:
    if "earfcn" not in slot:
        return np.zeros_like(rows.line)
    return rows.whole_numbers(as_column(columns[slot["earfcn"]]))


def _is_among(column: Column, words: frozenset[str]) -> NDArray[np.bool_]:
    return np.array([text.strip().lower() in words for text in column.texts], np.bool_)[column.rows]


def _changes(*columns: np.ndarray) -> NDArray[np.bool_]:
    """Which rows differ from the one above in any column."""
    changed = np.zeros(len(columns[0]), np.bool_)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _leads(
    rows: Rows, is_serving: NDArray[np.bool_], group: Column | None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each row's report, and that report's first row that `is_serving`, or NONE."""
    sound = np.delete(np.arange(len(rows.line)), list(rows.faults))  # so that an empty row divides no report
    first = np.zeros(len(rows.line), np.bool_)
    first[sound] = _changes(rows.phone[sound], (rows.ts if group is None else group.rows)[sound])
    report = np.cumsum(first, dtype=np.intp)
    flagged = sound[is_serving[sound]]
    lead = np.full(len(report) + 1, NONE)
    served, place = np.unique(report[flagged], return_index=True)
    lead[served] = flagged[place]
    return report, lead[report]


def _firsts(rows: Rows, good: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which rows begin a report: those that differ from the one above in time, phone or serving cell."""
    chosen = slice(None) if len(good) == len(rows.line) else good
    first = _changes(rows.ts[chosen], rows.phone[chosen], rows.serving[chosen])
    if not (anonymous := rows.phone[chosen] == NONE).any():
        return first
    # With no `ue`, two reports may share all three. If the first opened with its serving cell, so will the next.
    own = rows.heard[0][0][chosen] == rows.serving[chosen]
    return first | (own & own[first][np.cumsum(first) - 1] & anonymous)
