"""Decodes long runs of reports with the compiled scanner, and leaves to the library whatever that declines."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from femtowatch.feeds.scanner import found, walk
from femtowatch.feeds.scanner.avro_values import ROOM_BYTES
from femtowatch.feeds.scanner.found import AREA, ECI, FIRST, PAYLOAD, SERVING, SERVING_RSRP, TS, TS_TEXT, UE
from femtowatch.feeds.scanner.interning import Words, renumber
from femtowatch.feeds.scanner.plan import ANY_VALUE, Plan, Wanted, as_json
from femtowatch.feeds.storage.lines import Lines
from femtowatch.feeds.tables.columns import each_cell_once, has_repeats
from femtowatch.processors.kernels.records import scratch
from femtowatch.topics import time_columns, times, values
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.checks import checked_seconds, size_fault
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_CONTAINERS
from femtowatch.topics.names import NameTable, NumberedNames, new_numbering
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.time_columns import Times

MIN_SCANNED = 24  # fewer payloads are read faster by the library
_MAX_WORDS = 1 << 19
_CELLS_PER_ROW = 16  # on average
_LARGEST_EXACT = 2**53

_OUR_FIELDS: Wanted = [
    ([], found.REPORT),
    (["ts"], TS),
    (["serving"], SERVING),
    (["ue"], UE),
    (["area"], AREA),
    (["eci"], ECI),
    (["rsrp"], found.LISTED),
    (["rsrp", ANY_VALUE], found.RSRP),
]


class ScanningDecoder(ReportDecoder):
    """Gives the same reports, refusals and counts as its base class."""

    _is_mapped = False
    _cells_are_keys = True
    _has_serving_rsrp = False
    _too_large = staticmethod(size_fault)
    _plain_bytes = 2 * MAX_CONTAINERS  # no shorter message is too large
    _room = 1 << 11  # for reports. It grows as needed: room for the most that a text could hold is slow to clear

    def __init__(self, *arguments: Any, wanted: Wanted = _OUR_FIELDS) -> None:
        """With nothing `wanted`, only the library reads."""
        super().__init__(*arguments)
        self._plan = Plan(wanted)
        self._json_root = self._plan.add(as_json, None) if wanted else 0
        self._columns = found.columns(self._is_mapped)
        self._forget_words()

    def decode(self, payloads: Sequence[bytes | None]) -> tuple[ReportBatch, list[Refusal]]:
        is_worth_scanning = len(payloads) >= MIN_SCANNED and self._json_root
        return (is_worth_scanning and self._scanned(payloads)) or super().decode(payloads)

    def _framing(self, payloads: Sequence[bytes]) -> tuple[Any, Any] | None:
        """The size of each payload's header, and its root in the plan; None if all are plain JSON."""
        return None

    def _forget_words(self) -> None:
        self._names = NameTable()  # several spellings may give one name
        self._names.indices([self._cell_id("")])
        self._numbering = new_numbering()
        cells = Words(self._cell_id, self._names.indices)
        self._words = cells, Words(self._label, self.pseudonyms), Words(self._label), Words(values.eci, list)

    def _scanned(self, payloads: Sequence[Any]) -> tuple[ReportBatch, list[Refusal]] | None:
        """None if any good report is not of the usual shape. Nothing is counted before that is known."""
        if any(words.capacity > _MAX_WORDS for words in self._words):
            self._forget_words()
        cells, phones, areas, ecis = self._words
        try:
            text, reports, spans, level = self._scan(payloads)
            ts, repeat_s = self._times(text, reports)
            words = cells.look_up(text, np.append(reports[SERVING], spans))
            phone = phones.look_up(text, reports[UE])
            area = areas.look_up(text, reports[AREA])
            eci = ecis.look_up(text, reports[ECI])
        except (TypeError, ValueError, RecursionError):
            self._forget_words()  # one may be a bad text
            return None
        serving = words[: len(ts)]  # views, which are renumbered with the words
        cell = words[len(ts) :]
        start = np.append(reports[FIRST], len(spans)).astype(np.int64)
        if not cells.numbers[serving].all() or np.diff(start).max() > MAX_CELLS_PER_REPORT:
            return None
        if self._cells_are_keys and has_repeats(start, cell, np.full(len(cells.numbers), -1)):
            return None  # a library takes the last of an object's equal keys
        self.origins = reports[PAYLOAD].astype(np.intp)
        declined = np.flatnonzero(np.bincount(self.origins, minlength=len(payloads)) == 0).tolist()
        rows = [(declined[at], row) for at, row in self._rows([payloads[at] for at in declined])]
        if any(isinstance(row, list) for _, row in rows):
            return None
        names = self._renumbered(words, cells.numbers)
        if self._has_serving_rsrp:
            cell[start[:-1]] = serving
            level[start[:-1]] = reports[SERVING_RSRP]
        self.phones = phones.texts[phone].tolist()
        self.areas = areas.texts[area].tolist()
        numbers = ecis.numbers[eci].view(np.int64)
        batch = self.from_columns(
            names, ts, phones.numbers[phone], serving, start, cell, level, numbers if numbers.any() else None, repeat_s
        )
        return each_cell_once(batch), self._sifted(rows)[1]

    def _scan(self, payloads: Sequence[bytes]) -> tuple[np.ndarray, ...]:
        """The text, the columns of `reports`, and the cells heard with their levels."""
        data, sizes = _joined(payloads)
        if any(self._too_large(payloads[at]) for at in np.flatnonzero(sizes > self._plain_bytes).tolist()):
            raise ValueError
        framing = self._framing(payloads)
        if not framing and b"\\" in data:
            data, sizes = _joined([_unescaped(payload) if b"\\" in payload else payload for payload in payloads])
        layout = np.array([sizes] * 3, np.int64)
        layout[1], layout[2] = framing or (0, self._json_root)
        text = np.frombuffer(data, np.uint8)
        stack = np.empty(walk.MAX_DEPTH, walk.Container.dtype)
        while True:
            reports = np.empty((self._room, PAYLOAD + 1))
            cell, level = np.empty((2, self._room * _CELLS_PER_ROW))
            [last] = scratch(found.Last)
            arrays = reports, cell, level, last, self._columns
            walk.scan(text, layout, self._plan.places.copy(), stack, arrays, not self._is_mapped)
            report_end, heard_end = (row + 1 for row in last.item())
            if report_end < len(reports) and heard_end < len(cell):
                return text, reports[1:report_end].T.copy(), cell[1:heard_end], level[1:heard_end]
            self._room *= 2

    def _renumbered(self, words: np.ndarray, numbers: np.ndarray) -> NumberedNames:
        """The names that the words use. Each word becomes an index of those."""
        known = self._names.names()
        local, used = np.zeros((2, len(known)), np.int32)
        used = used[: renumber(words, numbers, local, used)]
        return NumberedNames(map(known.__getitem__, used.tolist()), used, self._numbering)

    def _times(self, text: np.ndarray, reports: np.ndarray) -> Times:
        """Raises ValueError if there is none, if any is no time, or if only some are text."""
        numbers = reports[TS]
        if numbers.max() < _LARGEST_EXACT:
            unix = time_columns.from_unix(numbers)
            is_unix = unix and unix[0][0] == self.parse_time(numbers[0])  # `time_format` may say otherwise
            return unix if unix and is_unix else self._each_time(numbers.tolist())
        if not np.isnan(numbers).all():
            raise ValueError
        distinct = Words(str, bits=len(numbers).bit_length())
        words = distinct.look_up(text, reports[TS_TEXT])
        written = distinct.texts[: distinct.count].tolist()
        seconds, repeat_s = time_columns.from_iso(written, self.parse_time) or self._each_time(written)
        return seconds[words], None if repeat_s is None else repeat_s[words]

    def _each_time(self, written: list[Any]) -> Times:
        seconds: list[Any] = [checked_seconds(ts, self.parse_time) for ts in written]
        if None in seconds:
            raise ValueError
        return np.array(seconds), times.repeats(seconds)


def _unescaped(payload: bytes) -> bytes:
    """Many libraries write `\\/`, and `\\u5317` for all that is not ASCII."""
    return msgspec.json.encode(msgspec.json.decode(payload))


def _joined(payloads: Sequence[bytes]) -> tuple[bytearray, np.ndarray]:
    """Between zero bytes, with the scanner's room after the last; and their sizes."""
    room = bytes(ROOM_BYTES)
    if not isinstance(payloads, Lines):
        return bytearray(b"\0").join([b"", *payloads, room]), np.fromiter(map(len, payloads), np.int64)
    data = bytearray().join([b"\0", payloads.text, room])
    np.frombuffer(data, np.uint8)[payloads.ends + 1] = 0
    return data, payloads.sizes
