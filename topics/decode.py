"""JSON payloads to reports in columns.

Every report passes through here, so a clean run of messages is handled with no Python loop but comprehensions.
Only a run with a fault in it is looked at message by message.
"""

import math
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.topics import time_columns, times
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.checks import (
    BAD_ID,
    BAD_TIME,
    NO_SERVING,
    PLACEHOLDER_IDS,
    Fault,
    TimeParser,
    checked_seconds,
    ids_fit,
    parse_message,
    size_fault,
)
from femtowatch.topics.messages import (
    MAX_CELLS_PER_REPORT,
    MAX_CONTAINERS,
    MAX_RSRP_DBM,
    MIN_RSRP_DBM,
    Report,
)
from femtowatch.topics.names import NameTable
from femtowatch.topics.pseudonyms import UNSTORED_KEY, Pseudonyms, key_fingerprint, new_key
from femtowatch.topics.refusals import REFUSAL_CODES, BadFeedGuard, Refusal
from femtowatch.topics.repeated_hour import RepeatedHour, sources_of

__all__ = [
    "REFUSAL_CODES",
    "UNSTORED_KEY",
    "BadFeedGuard",
    "Refusal",
    "ReportDecoder",
    "key_fingerprint",
    "new_key",
]

T = TypeVar("T")

# Parsed messages are dropped while they are still in the processor's cache; runs of 2,000 are 60% slower.
_RUN = 384
# For each unit of RSRP: the lowest and highest measurement, and what to add for dBm.
UNITS = {"dbm": (MIN_RSRP_DBM, MAX_RSRP_DBM, 0), "lte-index": (0, 97, -141), "nr-index": (0, 126, -157)}
_MANY_TIMES = 32  # fewer are read faster one by one
_MAX_RSRP_INDEX = 127
_MAX_ECI_DIGITS = 18


_parse_report = msgspec.json.Decoder(Report).decode


class _Columns(NamedTuple):
    ts: NDArray[np.float64]
    phone: NDArray[np.uint64]
    serving: NDArray[np.int32]
    listed: NDArray[np.int64]
    cell: NDArray[np.int32]
    level: NDArray[np.float64]
    eci: NDArray[np.int64]
    repeat_s: NDArray[np.float64]  # as `times.repeats` gives it


class ReportDecoder:
    """Checks reports against the contract, drops levels that are no measurement, and hides phone ids."""

    def __init__(
        self, key: bytes = UNSTORED_KEY, parse_time: TimeParser = times.seconds, unit: str | None = None
    ) -> None:
        self._lowest, self._highest, self._offset_db = UNITS[unit or "dbm"]
        self.parse_time = parse_time
        self.repeated_hour = RepeatedHour()
        self.levels = 0
        self.unmeasured = 0
        self.index_like = 0  # unmeasured levels that would do as a 3GPP RSRP index
        self.unnamed = 0  # measured levels whose cell has a placeholder for an id
        self.skipped: Counter[str] = Counter()  # what readers passed over that is no fault, by kind
        self._pseudonyms = Pseudonyms(key)

    def decode(self, payloads: Sequence[bytes | None]) -> tuple[ReportBatch, list[Refusal]]:
        """The good reports, in order, and a refusal for each of the others."""
        return self._batch(payloads, _parse_all, lambda payload: parse_message(payload, _parse_report))

    def build(self, reports: Sequence[Report]) -> tuple[ReportBatch, list[Refusal]]:
        """As `decode`, for reports that are parsed already."""
        return self._batch(reports, lambda run: run, lambda report: report)

    def time_if_good(self, payload: bytes) -> float | None:
        """The time of a report that `decode` would take. It counts nothing."""
        report = parse_message(payload, _parse_report)
        return None if isinstance(report, tuple) or self._fault(report) else checked_seconds(report.ts, self.parse_time)

    def refusals_of_all(self, payloads: Iterable[bytes | None]) -> list[Refusal] | None:
        """None as soon as a payload is a good report."""
        refusals: list[Refusal] = []
        for index, payload in enumerate(payloads):
            if self._sift([parse_message(payload, _parse_report)], index, refusals):
                return None
        return refusals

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
        level: NDArray[np.floating],
        eci: NDArray[np.int64] | None = None,
        repeat_s: NDArray[np.float64] | None = None,
    ) -> ReportBatch:
        """A batch of checked columns, less the levels that are no measurement. `level` is in the feed's unit.

        Give each report once, and in order: a local time with two meanings is settled by the reports before it.
        """
        if repeat_s is not None and not np.isnan(repeat_s).all():
            ts = self.repeated_hour.settle_all(sources_of(names, serving, eci), ts, repeat_s)
        self.levels += len(level)
        kept = self.is_measured(level)
        if not kept.all():
            unmeasured = level[~kept]
            self.unmeasured += len(unmeasured)
            self.index_like += int(np.count_nonzero((unmeasured >= 0) & (unmeasured <= _MAX_RSRP_INDEX)))
        if not PLACEHOLDER_IDS.isdisjoint(names):
            unnamed = kept & np.fromiter(map(PLACEHOLDER_IDS.__contains__, names), np.bool_)[cell]
            self.unnamed += int(np.count_nonzero(unnamed))
            kept &= ~unnamed
        elif kept.all():
            return ReportBatch(names, ts, phone, serving, start, cell, self._dbm(level), eci)
        dropped = np.flatnonzero(~kept)
        start = start - np.searchsorted(dropped, start)
        # A cell that is named only beside no measurement must not become known by it.
        return ReportBatch(names, ts, phone, serving, start, cell[kept], self._dbm(level[kept]), eci).compact()

    def is_measured(self, level: NDArray[np.floating]) -> NDArray[np.bool_]:
        return (level >= self._lowest) & (level <= self._highest)

    def _dbm(self, level: NDArray[np.floating]) -> NDArray[np.float32]:
        return (level + self._offset_db if self._offset_db else level).astype(np.float32)

    def _batch(
        self,
        items: Sequence[T],
        parse_all: Callable[[Sequence[T]], Sequence[Report]] | None,
        parse_one: Callable[[T], Report | Fault],
    ) -> tuple[ReportBatch, list[Refusal]]:
        if not items:
            return ReportBatch.empty(), []
        table = NameTable()
        runs = []
        refusals = list[Refusal]()
        for at in range(0, len(items), _RUN):
            run = items[at : at + _RUN]
            columns = None
            if parse_all:
                with suppress(msgspec.DecodeError, ValueError, TypeError, OverflowError):
                    columns = self._columns(parse_all(run), table)
            runs.append(columns or self._columns(self._sift(map(parse_one, run), at, refusals), table))
        # Each name is checked once, not at each mention.
        if not ids_fit(names := table.names()):
            return self._batch(items, None, parse_one)
        columns = runs[0] if len(runs) == 1 else _Columns(*map(np.concatenate, zip(*runs, strict=True)))
        start = np.zeros(len(columns.ts) + 1, np.int64)
        columns.listed.cumsum(out=start[1:])
        ts, phone, serving, _, cell, level, eci, repeat_s = columns
        batch = self.from_columns(names, ts, phone, serving, start, cell, level, eci if eci.any() else None, repeat_s)
        return batch, refusals

    def _sift(self, parsed: Iterable[Report | Fault], first_index: int, refusals: list[Refusal]) -> list[Report]:
        good = []
        for index, report in enumerate(parsed, first_index):
            if isinstance(report, tuple):
                refusals.append(Refusal(index, *report))
            elif fault := self._fault(report):
                refusals.append(Refusal(index, *fault))
            else:
                good.append(report)
        return good

    def _fault(self, report: Report) -> Fault | None:
        if len(report.rsrp) > MAX_CELLS_PER_REPORT:
            return "too_large", f"more than {MAX_CELLS_PER_REPORT} cells in one report"
        if not ids_fit([report.serving, report.ue or "-", *report.rsrp]):
            return BAD_ID
        if report.serving in PLACEHOLDER_IDS:
            return NO_SERVING
        return BAD_TIME if checked_seconds(report.ts, self.parse_time) is None else None

    def _columns(self, reports: Sequence[Report], table: NameTable) -> _Columns:
        """Raises ValueError if any report has a fault."""
        heard = [report.rsrp for report in reports]
        listed = list(map(len, heard))
        serving = [report.serving for report in reports]
        if max(listed, default=0) > MAX_CELLS_PER_REPORT or not PLACEHOLDER_IDS.isdisjoint(serving):
            raise ValueError
        entries = sum(listed)
        ecis = [report.eci for report in reports]
        ts, repeat_s = self._times([report.ts for report in reports])
        return _Columns(
            ts,
            self.pseudonyms([report.ue for report in reports]),
            table.indices(serving),
            np.fromiter(listed, np.int64, len(reports)),
            table.indices(chain.from_iterable(heard)),
            _levels(heard, entries),
            np.fromiter(map(_eci, ecis), np.int64) if any(ecis) else np.zeros(len(ecis), np.int64),
            np.full(len(ts), np.nan) if repeat_s is None else repeat_s,
        )

    def _times(self, written: list[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
        """Unix seconds, and `times.repeats` of them. Raises ValueError if any is no time."""
        try:
            found = time_columns.from_unix(_floats(written, len(written)))
        except struct.error:
            alike = len(written) >= _MANY_TIMES and set(map(type, written)) == {str}
            found = time_columns.from_iso(written, self.parse_time) if alike else None
        if found:
            return found
        seconds: list[Any] = [checked_seconds(ts, self.parse_time) for ts in written]
        if None in seconds:
            raise ValueError
        return np.fromiter(seconds, np.float64, len(seconds)), times.repeats(seconds)


def _parse_all(payloads: Sequence[Any]) -> list[Report]:
    """Raises if any payload has a fault."""
    # No shorter payload can be over either limit and still be JSON.
    if max(map(len, payloads)) > 2 * MAX_CONTAINERS and any(map(size_fault, payloads)):
        raise ValueError
    return list(map(_parse_report, payloads))


def _eci(written: float | str | None) -> int:
    text = str(written).removesuffix(".0")  # some exports write ids as floats
    return int(text) if text.isdecimal() and len(text) <= _MAX_ECI_DIGITS else 0


def _levels(heard: list[dict[str, Any]], entries: int) -> NDArray[np.float64]:
    """NaN where a phone wrote `null`, `NIL`, `-` or the like."""
    try:
        return _floats(chain.from_iterable(map(dict.values, heard)), entries)
    except struct.error:
        written = chain.from_iterable(map(dict.values, heard))
        return _floats([level if type(level) is float else _level(level) for level in written], entries)


def _floats(numbers: Iterable[float], count: int) -> NDArray[np.float64]:
    """Faster than np.fromiter. Raises struct.error for what is not a number."""
    return np.frombuffer(bytearray(struct.Struct(f"{count}d").pack(*numbers)))


def _level(written: Any) -> float:
    try:
        return float(written)
    except (ValueError, TypeError):
        return math.nan
