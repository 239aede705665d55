"""Decodes our own JSON reports: the usual shape with a compiled scanner, and all else with the library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from femtowatch.feeds.json import interning, json_scanner
from femtowatch.feeds.json.interning import Words
from femtowatch.feeds.json.json_scanner import CELLS_FULL, ECI, LEVELS_END, PAYLOAD, PHONE, SERVING, TS_BEGIN, TS_END
from femtowatch.feeds.storage.lines import Lines
from femtowatch.feeds.tables.fields import column_at
from femtowatch.topics import time_columns
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.checks import PLACEHOLDER_IDS
from femtowatch.topics.decode import Refusal, ReportDecoder
from femtowatch.topics.names import NumberedNames, new_numbering
from femtowatch.topics.time_columns import Times

MIN_SCANNED = 48  # fewer payloads are read faster by the library
_FIRST_WORDS = 1 << 10
_MAX_WORDS = 1 << 19
_MIN_LEVEL_BYTES = len('"a":1,')
_ROOM = bytes(interning.STEP_BYTES)
_MAX_REST = 64  # batches


class _Table:
    """Ids as the scanner numbers them, and a value for each. A full table starts again, larger up to a limit."""

    def __init__(self, dtype: Any, capacity: int = _FIRST_WORDS) -> None:
        self.words = Words(capacity)
        self.values = np.zeros(capacity + 1, dtype)
        self.known = 0
        self.numbering = new_numbering()

    def renewed(self) -> "_Table":
        return _Table(self.values.dtype, min(2 * self.words.capacity, _MAX_WORDS))

    def learn(self, values_of: Any) -> None:
        if (count := len(self.words)) > self.known:
            self.values[self.known : count] = values_of(self.words.since(self.known))
            self.known = count


class ScanningDecoder(ReportDecoder):
    """Gives the same reports, refusals and counts as its base class."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cells = _Table(object)
        self._phones = _Table(np.uint64)
        self._rest = self._next_rest = 0  # a feed of another shape is tried less and less often

    def decode(self, payloads: Sequence[bytes | None]) -> tuple[ReportBatch, list[Refusal]]:
        if len(payloads) < MIN_SCANNED:
            return super().decode(payloads)
        if self._rest:
            self._rest -= 1
        elif decoded := self._scanned(payloads):
            self._next_rest = 0
            return decoded
        else:
            self._rest = self._next_rest
            self._next_rest = min(2 * self._next_rest + 1, _MAX_REST)
        return super().decode(payloads)

    def _scanned(self, payloads: Sequence[Any]) -> tuple[ReportBatch, list[Refusal]] | None:
        """None if any good report is not of the usual shape."""
        try:
            data, sizes = _joined(payloads)
            if not data.isascii():
                data.decode()
        except (TypeError, UnicodeDecodeError):
            return None
        text = np.frombuffer(data, np.uint8)
        reports = np.empty((len(sizes), TS_END + 1), np.int64)
        ts = np.empty(len(sizes))
        cell = np.empty(len(data) // _MIN_LEVEL_BYTES + 1, np.int32)
        level = np.empty(len(data) // _MIN_LEVEL_BYTES + 1)
        if (count := self._scan(text, sizes, reports, ts, cell, level)) <= 0:
            return None
        reports = reports[:count]
        refusals = []
        if count < len(payloads):
            declined = np.delete(np.arange(len(payloads)), reports[:, PAYLOAD]).tolist()
            if (found := self.refusals_of_all([payloads[at] for at in declined])) is None:
                return None
            refusals = [refusal._replace(index=at) for at, refusal in zip(declined, found, strict=True)]
        start = np.append(0, reports[:, LEVELS_END])
        serving = reports[:, SERVING].astype(np.int32)
        cell = cell[: start[-1]].copy()
        level = level[: start[-1]]
        names, serving_count = self._names(serving, cell)
        times = self._scanned_times(text, reports, ts[:count])
        if not times or not PLACEHOLDER_IDS.isdisjoint(names[:serving_count]):
            return None
        self._phones.learn(self.pseudonyms)
        self._phones.values[json_scanner.NONE] = ANONYMOUS
        phone = self._phones.values[reports[:, PHONE]]
        eci = reports[:, ECI].copy() if reports[:, ECI].any() else None
        return self.from_columns(names, times[0], phone, serving, start, cell, level, eci, times[1]), refusals

    def _scan(self, text: np.ndarray, sizes: np.ndarray, *columns: np.ndarray) -> int:
        for _ in range(2 * _MAX_WORDS.bit_length()):  # enough for both tables to reach their limit and start again
            tables = self._cells.words.arrays, self._phones.words.arrays
            if (count := json_scanner.scan(text, sizes, *tables, interning.MULTIPLIER, *columns)) >= 0:
                return count
            if count == CELLS_FULL:
                self._cells = self._cells.renewed()
            else:
                self._phones = self._phones.renewed()
        return 0

    def _names(self, serving: np.ndarray, cell: np.ndarray) -> tuple[list[str], int]:
        """Renumbers the columns to the names that they use. The serving cells come first, and this many."""
        self._cells.learn(list)
        local = np.zeros(self._cells.known, np.int32)
        used = np.empty(self._cells.known, np.int32)
        serving_count = json_scanner.renumber(serving, local, used, 0)
        used = used[: json_scanner.renumber(cell, local, used, serving_count)]
        return NumberedNames(self._cells.values.take(used).tolist(), used, self._cells.numbering), serving_count

    def _scanned_times(self, text: np.ndarray, reports: np.ndarray, ts: np.ndarray) -> Times | None:
        spans = reports[:, TS_BEGIN:].astype(np.int32)
        try:
            if not spans.any():
                return time_columns.from_unix(ts) or self._times(ts.tolist())
            if spans.all():
                texts, rows = column_at(text, spans, len(spans))
                seconds, repeat_s = self._times(texts)
                return seconds[rows], None if repeat_s is None else repeat_s[rows]
        except ValueError:
            pass
        return None


def _joined(payloads: Sequence[bytes]) -> tuple[bytearray, np.ndarray]:
    """With a zero byte after each, and the room that interning needs after the last; and their sizes."""
    if not isinstance(payloads, Lines):
        return bytearray(b"\0").join([*payloads, _ROOM]), np.fromiter(map(len, payloads), np.int64, len(payloads))
    data = bytearray().join([payloads.text, _ROOM])
    np.frombuffer(data, np.uint8)[payloads.ends] = 0
    return data, payloads.sizes
