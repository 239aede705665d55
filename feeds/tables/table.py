"""A table's columns to reports: a row per cell heard, or a row per report with numbered neighbours."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables import arrow
from femtowatch.feeds.tables.columns import (
    NONE,
    Column,
    Field,
    Fields,
    Rows,
    as_slice,
    changes,
    is_among,
)
from femtowatch.feeds.tables.header import Layout
from femtowatch.feeds.values import YEAR_LAST, is_day_first, looks_like_day_number, year_first
from femtowatch.topics import values
from femtowatch.topics.batch import ANONYMOUS
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import CELLS_PER_ENB, MAX_CELLS_PER_REPORT

_TIME_OF_DAY = re.compile(r"\s*\d\d?:")
_FEW_TIMES = 4  # the first may be an empty row
_ENBS = 1 << 20
_TRUE = {"true", "yes", "y", "t", "1", "1.0", "wahr", "vrai"}
_FALSE = {"false", "no", "n", "f", "0", "0.0", "falsch", "faux"}
_TRUTH_VALUES = {"true", "false", "wahr", "falsch", "vrai", "faux"}

# Each row's line; Arrow's columns that the layout uses, in their order; and why each other line was refused.
Block = tuple[NDArray[np.int64], Any, dict[int, str]]


def pieces(blocks: Iterable[Block], layout: Layout, decoder: ReportDecoder, settings: FeedSettings) -> Iterator[Piece]:
    """A block's last report may go on in the next, so its rows are held back and read again."""
    table = _Table(layout, decoder, plain_times=not settings.time_format)
    lines = np.arange(0)
    held: list[Any] = []
    for more_lines, block, refused in blocks:
        lines = np.append(lines, more_lines)
        block = pa.concat_tables([*held, block])
        rows, report = table.read(lines, block)
        end = report.searchsorted(report.max(initial=0))
        if layout.wide or len(report) - end > 4 * MAX_CELLS_PER_REPORT:
            end = len(report)
        yield rows.reports(report[:end], refused, layout.of_scans)
        lines = lines[end:]
        held = [block[end:]]
    if len(lines):
        rows, report = table.read(lines, *held)
        yield rows.reports(report, {}, layout.of_scans)


@dataclass
class _Table:
    layout: Layout
    decoder: ReportDecoder
    plain_times: bool  # no format is given for them
    has_begun: bool = False
    day_first: bool | None = None  # once a date has shown it

    def read(self, lines: NDArray[np.int64], block: Any) -> tuple[Rows, NDArray[np.intp]]:
        """With the number of each row's report."""
        layout = self.layout
        columns = dict(zip(layout.used, block.columns, strict=True))
        slots: list[Fields] = [
            {role: arrow.field(columns[at].combine_chunks(), role in ("ts", "rsrp")) for role, at in slot.items()}
            for slot in layout.slots
        ]
        own, serving, *heard = slots
        # A `serving` column of true and false says which of a report's rows is its serving cell's.
        if "cell" in serving and not layout.wide:
            texts = {text.strip().lower() for text in serving["cell"].distinct} - {""}
            if texts and texts <= _TRUTH_VALUES:
                layout.own["is_serving"] = layout.serving.pop("cell")
                own["is_serving"] = serving.pop("cell")
        rows = Rows(lines, own | {"ts": self._times(own)}, self.decoder, self.plain_times)
        _excuse_fillers(rows, slots, layout.names[layout.own["ts"]])
        # One cell must have one name, whether it serves or is a neighbour.
        if "pci" in serving and any("cell" not in cell for cell in heard):
            own.setdefault("eci", serving.get("cell"))
            for cell in slots:
                if "pci" in cell:
                    cell.pop("cell", None)
        if own.get("eci"):
            rows.eci = _ecis(rows, own)
        if "cell" in serving or "pci" in serving:
            report = _by_serving_cell(rows, serving, heard, layout.wide)
        else:
            # A column that is named for neighbours says the opposite.
            words = _FALSE if "neighbo" in layout.names[layout.own["is_serving"]].lower() else _TRUE
            report = _by_flags(rows, is_among(own["is_serving"], words), own.get("report"), *heard)
        if self.plain_times and not self.has_begun and len(sound := rows.sound()):
            self.has_begun = True
            if looks_like_day_number(rows.ts[sound[0]]):
                reason = "is this time a spreadsheet's day number? Say --time-format spreadsheet, or else unix"
                raise Unreadable(reason, int(lines[sound[0]]))
        return rows, report

    def _times(self, own: Fields) -> Field:
        times: Field = own["ts"]
        if not isinstance(times, Column):
            return times
        if "date" in own:
            pairs = zip(own["date"].array(), times.array(), strict=True)
            times = Column.of(
                [f"{day.removesuffix(' 00:00:00')} {ts}" if _TIME_OF_DAY.match(ts) else ts for day, ts in pairs]
            )
        if self.plain_times and self.day_first is None and any(map(YEAR_LAST.match, times.distinct[:_FEW_TIMES])):
            self.day_first = is_day_first(times.distinct)
        if self.day_first is None:
            return times
        return Column([year_first(text, self.day_first) for text in times.distinct], times.rows)


def _excuse_fillers(rows: Rows, slots: list[Fields], time_header: str) -> None:
    """An empty row, or the header again where files were joined, is no fault."""
    columns = [column for slot in slots for column in slot.values() if isinstance(column, Column)]
    for row in rows.faults:
        texts = [column.distinct[column.rows[row]].strip("\ufeff \t") for column in columns]
        if time_header.strip() in texts or not any(texts):
            rows.faults[row] = ""


def _ecis(rows: Rows, own: Fields) -> np.ndarray:
    eci = rows.parsed(own["eci"], values.eci).array(int)
    if "enb" not in own:
        return eci
    enb = rows.parsed(own["enb"], values.eci).array(int)
    within = np.where((enb > 0) & (enb < _ENBS), enb * CELLS_PER_ENB + eci, 0)
    return np.where(eci < CELLS_PER_ENB, within, eci)


def _by_serving_cell(rows: Rows, serving: Fields, heard: list[Fields], wide: bool) -> NDArray[np.intp]:
    """Reads rows that name their serving cell. A report begins where the time, the phone or that cell changes."""
    carrier = rows.numbers(serving, "earfcn")
    if "rsrp" in serving:
        rows.hear(serving, carrier, serves=True)
    else:
        rows.serving = rows.cells(serving, carrier)
    for cell in heard:
        rows.hear(cell, carrier)
    if wide:
        return np.arange(len(rows.line))
    sound = rows.sound()
    served = sound[rows.serving[as_slice(sound)] != NONE]
    chosen = as_slice(served)
    first = changes(rows.ts[chosen], rows.phone[chosen], rows.serving[chosen])
    if (is_anonymous := rows.phone[chosen] == ANONYMOUS).any():
        # With no `ue`, two reports may share all three. If the first opened with its serving cell, so will the next.
        is_own = (rows.heard[-1][0] == rows.serving)[chosen]
        first |= is_own & is_own[first][first.cumsum() - 1] & is_anonymous
    return _numbered(rows, served[first])


def _by_flags(rows: Rows, is_serving: NDArray[np.bool_], group: Column | None, cell: Fields) -> NDArray[np.intp]:
    """Reads rows of which each report's first that `is_serving` gives its serving cell, time and ECI."""
    sound = rows.sound()
    report = _numbered(rows, sound[changes(rows.phone[sound], (group.rows if group else rows.ts)[sound])])
    flagged = sound[is_serving[sound]]
    leads = flagged[changes(report[flagged])]
    lead = np.full(len(report) + 1, NONE)
    lead[report[leads]] = leads
    lead = lead[report]
    rows.hear(cell, rows.numbers(cell, "earfcn")[lead])
    rows.serving = np.where(lead == NONE, NONE, rows.heard[0][0][lead])
    rows.eci = rows.eci[lead]
    rows.ts = rows.ts[lead]
    return report


def _numbered(rows: Rows, firsts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each row's report. A row with a fault goes with the one above, and so divides no report."""
    return np.arange(len(firsts) + 1).repeat(np.diff(firsts, prepend=0, append=len(rows.line)))
