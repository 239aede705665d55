"""Reports to columns, one at a time. The scanner in `feeds.json` reads long runs faster, and must agree with this."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.topics import times, values
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.checks import (
    BAD_ID,
    BAD_TIME,
    NO_SERVING,
    TOO_MANY_CELLS,
    Fault,
    TimeParser,
    checked_seconds,
    parse_message,
)
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_RSRP_DBM, MIN_RSRP_DBM, Report
from femtowatch.topics.pseudonyms import UNSTORED_KEY, Pseudonyms
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.repeated_hour import RepeatedHour, sources_of
from femtowatch.topics.repeats import without_entries, without_repeats

# For each unit of RSRP: the lowest and highest measurement, and what to add for dBm.
UNITS = {"dbm": (MIN_RSRP_DBM, MAX_RSRP_DBM, 0), "lte-index": (0, 97, -141), "nr-index": (0, 126, -157)}
# In the place of a fault: the message holds no reports, and need not.
OTHER_KIND: Fault = ("empty", "message of another kind")
_MAX_RSRP_INDEX = 127

_parse_report = msgspec.json.Decoder(Report).decode

Row = list[Any]  # a good report: its time, pseudonym, serving cell, `ue`, `area`, ECI, cells heard and their levels
Rows = Iterable[tuple[int, Row | Fault]]  # each with the index of its message


class ReportDecoder:
    """Checks reports against the contract, drops levels that are no measurement, and hides phone ids."""

    _cell_id: Callable[[Any], Any] = staticmethod(values.cell_id)
    _label: Callable[[Any], str | None] = staticmethod(lambda text: text)  # reads the id of a phone or an area

    def __init__(
        self, key: bytes = UNSTORED_KEY, parse_time: TimeParser = times.seconds, unit: str | None = None
    ) -> None:
        self._lowest, self._highest, self._offset_db = np.array(UNITS[unit or "dbm"], np.float64)
        self.parse_time = parse_time
        self.repeated_hour = RepeatedHour()
        self.levels = 0
        self.unmeasured = 0
        self.index_like = 0  # unmeasured levels that would do as a 3GPP RSRP index
        self.unnamed = 0  # measured levels whose cell has a placeholder for an id
        self.skipped: Counter[str] = Counter()  # what readers passed over that is no fault, by kind
        # Of each report in the last batch: the index of its message, which may hold several, its `ue` and its `area`.
        self.origins = np.empty(0, np.intp)
        self.phones: Sequence[str | None] = ()
        self.areas: Sequence[str | None] = ()
        self._pseudonyms = Pseudonyms(key)

    def decode(self, payloads: Sequence[bytes | None]) -> tuple[ReportBatch, list[Refusal]]:
        """The good reports, in order, and a refusal for each of the others."""
        return self._batch(self._rows(payloads))

    def build(self, reports: Sequence[Report]) -> tuple[ReportBatch, list[Refusal]]:
        """As `decode`, for reports that are parsed already."""
        return self._batch(enumerate(map(self._own_row, reports)))

    def pseudonyms(self, phones: Iterable[str | None]) -> NDArray[np.uint64]:
        return np.fromiter(map(self._pseudonyms.__getitem__, phones), np.uint64)

    def from_columns(
        self,
        names: list[str],
        ts: NDArray[np.float64],
        phone: NDArray[np.uint64],
        serving: NDArray[np.int32],
        start: NDArray[np.int64],
        cell: NDArray[np.int32],
        level: NDArray[Any],
        eci: NDArray[np.int64] | None,
        repeat_s: NDArray[np.float64] | None,
    ) -> ReportBatch:
        """A batch of checked columns, less the levels that are no measurement or whose cell's name is empty.

        `level` is in the feed's unit. Give each report once, and in order: a local time with two meanings is settled
        by the reports before it.
        """
        self.levels += len(level)
        batch = ReportBatch(names, ts, phone, serving, start, cell, level, eci)
        if repeat_s is not None and not np.isnan(repeat_s).all():
            batch.ts = self.repeated_hour.settle_all(sources_of(names, serving, eci), ts, repeat_s)
        measured = self.is_measured(level)
        if np.count_nonzero(measured) < len(level) or not all(names):
            unmeasured = level[~measured]
            self.unmeasured += len(unmeasured)
            self.index_like += int(np.count_nonzero((unmeasured >= 0) & (unmeasured <= _MAX_RSRP_INDEX)))
            unnamed = ~np.fromiter(map(bool, names), np.bool_)[cell]
            self.unnamed += int(np.count_nonzero(measured & unnamed))
            # A cell that is named only beside no measurement must not become known by it.
            batch = without_entries(batch, np.flatnonzero(~measured | unnamed)).compact()
        batch.rsrp_dbm = (batch.rsrp_dbm + self._offset_db if self._offset_db else batch.rsrp_dbm).astype(np.float32)
        return batch

    def is_measured(self, level: NDArray[np.floating]) -> NDArray[np.bool_]:
        return (level >= self._lowest) & (level <= self._highest)

    def _rows(self, payloads: Sequence[bytes | None]) -> Iterator[tuple[int, Row | Fault]]:
        """It counts nothing."""
        return enumerate(self._own_row(parse_message(payload, _parse_report)) for payload in payloads)

    def _own_row(self, report: Report | Fault) -> Row | Fault:
        if isinstance(report, tuple):
            return report
        if not report.serving or "" in report.rsrp:
            return BAD_ID
        return self._row(
            report.ts, report.serving, report.ue, report.area, report.eci, report.rsrp, report.rsrp.values()
        )

    def _row(
        self, ts: Any, serving: str, ue: str | None, area: str | None, eci: Any, cells: Collection[str], levels: Any
    ) -> Row | Fault:
        if len(cells) > MAX_CELLS_PER_REPORT:
            return TOO_MANY_CELLS
        try:
            cells = list(map(self._cell_id, cells))
            area = self._label(area)
            phone = self._pseudonyms[ue := self._label(ue)]
            if not (serving := self._cell_id(serving)):
                return NO_SERVING
        except ValueError as error:
            return "bad_id", str(error)
        if (ts := checked_seconds(ts, self.parse_time)) is None:
            return BAD_TIME
        return [ts, phone, serving, ue, area, values.eci(eci) if eci else 0, cells, levels]

    def _sifted(self, rows: Rows) -> tuple[list[Row], list[Refusal]]:
        """Each good row gets its message's index at its end. A message is refused once, for its first fault."""
        good = []
        refusals: list[Refusal] = []
        for index, row in rows:
            if isinstance(row, list):
                row.append(index)
                good.append(row)
            elif row is OTHER_KIND:
                self.skipped[row[1]] += 1
            elif not refusals or refusals[-1].index != index:
                refusals.append(Refusal(index, *row))
        return good, refusals

    def _batch(self, rows: Rows) -> tuple[ReportBatch, list[Refusal]]:
        good, refusals = self._sifted(rows)
        columns = zip(*good) if good else [()] * 9  # noqa: B905
        ts, phone, serving, self.phones, self.areas, eci, cells, levels, origins = columns
        self.origins = np.array(origins, np.intp)
        numbers: dict[str, int] = {}  # by name, in order of first sight
        served = [numbers.setdefault(name, len(numbers)) for name in serving]
        cell = [numbers.setdefault(name, len(numbers)) for name in chain(*cells)]
        batch = self.from_columns(
            list(numbers),
            np.array(ts, np.float64),
            np.array(phone, np.uint64),
            np.array(served, np.int32),
            np.array([0, *accumulate(map(len, cells))], np.int64),
            np.array(cell, np.int32),
            values.levels(list(chain(*levels))),
            np.array(eci, np.int64) if any(eci) else None,
            times.repeats(ts),
        )
        has_repeats = sum(map(len, map(set, cells))) < len(cell)
        return without_repeats(batch) if has_repeats else batch, refusals
