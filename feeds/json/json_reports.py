"""Decodes long runs of reports with the compiled scanner, and leaves to the library whatever that declines."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from femtowatch.feeds.scanner import found, interning, walk
from femtowatch.feeds.scanner.found import AREA, ECI, FIRST, PAYLOAD, SERVING, SERVING_RSRP, TS, TS_TEXT, UE
from femtowatch.feeds.scanner.interning import Words
from femtowatch.feeds.scanner.plan import ANY_VALUE, Plan, Wanted, as_json
from femtowatch.feeds.storage.lines import Lines
from femtowatch.feeds.tables.columns import each_cell_once
from femtowatch.topics import time_columns, times, values
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.checks import Fault, checked_seconds, size_fault
from femtowatch.topics.decode import Refusal, ReportDecoder
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_CONTAINERS
from femtowatch.topics.names import NameTable, NumberedNames, new_numbering
from femtowatch.topics.time_columns import Times

MIN_SCANNED = 24  # fewer payloads are read faster by the library
_FIRST_WORDS = 1 << 10
_MAX_WORDS = 1 << 19
_MIN_REPORT_BYTES = 8  # and a fourth of it for a cell heard: the arrays have room for no more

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


class _Table:
    """Texts as the scanner numbers them, and what each stands for. The last place stands for no text."""

    def __init__(self, capacity: int = _FIRST_WORDS) -> None:
        self.words = Words(capacity)
        self.texts = np.empty(capacity + 1, object)
        self.numbers = np.zeros(capacity + 1, np.uint64)
        self.known = 0
        self.names = NameTable()  # of cells: several spellings may give one name
        self.names.indices([""])
        self.numbering = new_numbering()

    def learn(self, parse: Callable[[str], Any], numbers_of: Callable[[list[Any]], Any]) -> None:
        if (count := len(self.words)) > self.known:
            self.texts[self.known : count] = texts = list(map(parse, self.words.since(self.known)))
            self.numbers[self.known : count] = numbers_of(texts)
            self.known = count


class ScanningDecoder(ReportDecoder):
    """Gives the same reports, refusals and counts as its base class."""

    _is_mapped = False
    _label: Callable[[str], str | None] = str  # reads the id of a phone or an area
    _plain_bytes = 2 * MAX_CONTAINERS  # no shorter message is too large

    def __init__(self, *arguments: Any, wanted: Wanted = _OUR_FIELDS) -> None:
        """With nothing `wanted`, only the library reads."""
        super().__init__(*arguments)
        self._plan = Plan(wanted)
        self._json_root = self._plan.add(as_json, None) if wanted else 0
        self._has_serving_rsrp = any(role % found.OF_MESSAGE == SERVING_RSRP for _, role in wanted)
        self._tables = [_Table() for _ in range(TS)]

    def decode(self, payloads: Sequence[bytes | None]) -> tuple[ReportBatch, list[Refusal]]:
        is_worth_scanning = len(payloads) >= MIN_SCANNED and self._json_root
        return (is_worth_scanning and self._scanned(payloads)) or super().decode(payloads)

    def _too_large(self, payload: bytes) -> Fault | None:
        return size_fault(payload)

    def _framing(self, payloads: Sequence[bytes]) -> tuple[Any, Any] | None:
        """The size of each payload's header, and its root in the plan; None if all are plain JSON."""
        return None

    def _scanned(self, payloads: Sequence[Any]) -> tuple[ReportBatch, list[Refusal]] | None:
        """None if any good report is not of the usual shape. Nothing is counted before that is known."""
        try:
            reports, cell, level = self._scan(payloads)
        except (TypeError, ValueError, RecursionError):
            return None
        try:
            cells, phones, areas, ecis, _ = self._tables
            cells.learn(self._cell_id, cells.names.indices)
            phones.learn(self._label, self.pseudonyms)
            areas.learn(self._label, lambda _: 0)
            ecis.learn(values.eci, list)
            serving, phone, area, eci, ts_text = reports[:, :TS].T.astype(np.int32, order="C")
            ts, repeat_s = self._times(reports[:, TS].copy(), ts_text)
        except ValueError:
            self._tables = [_Table(table.words.capacity) for table in self._tables]  # one may hold a bad text
            return None
        origins = reports[:, PAYLOAD].astype(np.intp)
        start = np.append(reports[:, FIRST].astype(np.int64), len(cell))
        if not cells.numbers[serving].all() or np.diff(start).max() > MAX_CELLS_PER_REPORT:
            return None
        declined = np.flatnonzero(np.bincount(origins, minlength=len(payloads)) == 0).tolist()
        rows = []
        for at, row in self._rows([payloads[at] for at in declined]):
            if isinstance(row, list):
                return None
            rows.append((declined[at], row))
        if self._has_serving_rsrp:
            cell[start[:-1]] = serving
            level[start[:-1]] = reports[:, SERVING_RSRP]
        self.origins = origins
        self.phones = phones.texts[phone].tolist()
        self.areas = areas.texts[area].tolist()
        names = self._names(serving, cell)
        numbers = ecis.numbers[eci].view(np.int64)
        batch = self.from_columns(
            names, ts, phones.numbers[phone], serving, start, cell, level, numbers if numbers.any() else None, repeat_s
        )
        return each_cell_once(batch), self._sifted(rows)[1]

    def _scan(self, payloads: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`reports`, `cell` and `level`, as `found` describes them. Raises ValueError or TypeError for none."""
        data, sizes = _joined(payloads)
        if any(self._too_large(payloads[at]) for at in np.flatnonzero(sizes > self._plain_bytes).tolist()):
            raise ValueError
        framing = self._framing(payloads)
        if not framing and b"\\" in data:
            data, sizes = _joined([_unescaped(payload) if b"\\" in payload else payload for payload in payloads])
        layout = np.array(np.broadcast_arrays(sizes, *framing or (0, self._json_root)), np.int64, order="C")
        text = np.frombuffer(data, np.uint8)
        reports = np.empty((len(data) // _MIN_REPORT_BYTES, PAYLOAD + 1))
        cell = np.empty(4 * len(reports), np.int32)
        level = np.empty(len(cell))
        if len(self._tables[TS_TEXT].words):  # times do not recur
            self._tables[TS_TEXT] = _Table(self._tables[TS_TEXT].words.capacity)
        for _ in range(TS * _MAX_WORDS.bit_length()):  # enough for every table to reach its limit and start again
            last = np.array([0, -1])
            tables = tuple(table.words.arrays for table in self._tables)
            scratch = np.zeros((len(self._plan.places) + walk.MAX_DEPTH, 4), np.int64)
            arrays = reports, cell, level, last, tables, interning.MULTIPLIER, self._is_mapped
            if not (status := walk.scan(text, layout, self._plan.places, self._plan.keys, scratch, arrays)):
                break
            full = found.TABLE_FULL - status
            self._tables[full] = _Table(min(2 * self._tables[full].words.capacity, _MAX_WORDS))
        if status or not last[0]:
            raise ValueError
        return reports[1 : last[0] + 1], cell[: last[1] + 1].copy(), level[: last[1] + 1]

    def _names(self, serving: np.ndarray, cell: np.ndarray) -> list[str]:
        """Renumbers the columns, from words to the names that they use."""
        table = self._tables[SERVING]
        names = table.names.names()
        local = np.zeros(len(names), np.int32)
        used = np.empty(len(names), np.int32)
        count = walk.renumber(serving, table.numbers, local, used, 0)
        used = used[: walk.renumber(cell, table.numbers, local, used, count)]
        return NumberedNames(map(names.__getitem__, used.tolist()), used, table.numbering)

    def _times(self, numbers: np.ndarray, words: np.ndarray) -> Times:
        """Raises ValueError if any is no time, or if only some are text."""
        if words.min() >= 0:
            written = self._tables[TS_TEXT].words.since(0)
            seconds, repeat_s = time_columns.from_iso(written, self.parse_time) or self._each_time(written)
            return seconds[words], None if repeat_s is None else repeat_s[words]
        unix = time_columns.from_unix(numbers)
        is_unix = unix and unix[0][0] == self.parse_time(numbers[0])  # `time_format` may say otherwise
        return unix if unix and is_unix else self._each_time(numbers.tolist())

    def _each_time(self, written: list[Any]) -> Times:
        seconds: list[Any] = [checked_seconds(ts, self.parse_time) for ts in written]
        if None in seconds:
            raise ValueError
        return np.array(seconds), times.repeats(seconds)


def _unescaped(payload: bytes) -> bytes:
    """Many libraries write `\\/`, and `\\u5317` for all that is not ASCII."""
    return msgspec.json.encode(msgspec.json.decode(payload))


def _joined(payloads: Sequence[bytes]) -> tuple[bytearray, np.ndarray]:
    """With a zero byte after each, and the scanner's room after the last; and their sizes."""
    room = bytes(walk.ROOM_BYTES)
    if not isinstance(payloads, Lines):
        return bytearray(b"\0").join([*payloads, room]), np.fromiter(map(len, payloads), np.int64, len(payloads))
    data = bytearray().join([payloads.text, room])
    np.frombuffer(data, np.uint8)[payloads.ends] = 0
    return data, payloads.sizes
