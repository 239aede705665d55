"""Foreign messages to reports in columns, by a mapping. A clean run of them needs no loop in Python."""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat
from typing import Any

import msgspec
import numpy as np
from jmespath.exceptions import JMESPathError
from numpy.typing import NDArray

from femtowatch.feeds import values
from femtowatch.feeds.json import paths
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.registry.schemas import Schemas, Undecodable, is_framed
from femtowatch.feeds.settings import FeedSettings, Mapping
from femtowatch.feeds.storage.lines import MAX_LINE_BYTES
from femtowatch.feeds.tables.columns import each_cell_once
from femtowatch.topics import times
from femtowatch.topics.checks import BAD_ID, BAD_TIME, Fault, checked_seconds, nan_as_null
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_ID_CHARS
from femtowatch.topics.names import NameTable
from femtowatch.topics.refusals import Refusal

_FROM_MESSAGE = "$."
_OF_A_REPORT = ("ts", "serving", "serving_rsrp", "ue", "area", "eci")
# Parsed messages are dropped while they are still in the processor's cache.
_RUN_MESSAGES = 256
_RUN_BYTES = 1 << 18
_MAX_REMEMBERED = 100_000
_NO_TEXT = (dict, list, bool, type(None))
_NO_ID = -1
_LONG_ID = -2
_UNPARSED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, Undecodable)

Found = defaultdict[str, list[Any]]  # by the mapping's field: values as written, or an array for each run


class MappedDecoder(ReportDecoder):
    """Reads foreign messages, with `piece`. A bad report costs only itself, and its message is refused once."""

    def __init__(self, mapping: Mapping, key: bytes, settings: FeedSettings, schemas: Schemas | None = None) -> None:
        super().__init__(key, values.time_parser(settings), settings.unit)
        self._paths: dict[str, paths.Path] = {}
        self._from_message: set[str] = set()
        self._ids = _Ids()
        self.origins = np.empty(0, np.intp)  # the message of each report of the last piece
        message = self._compile(mapping, paths.Shape(whole=schemas is not None))
        self._parse = schemas.parse if schemas else msgspec.json.Decoder(message.annotation()).decode

    def piece(self, payloads: Sequence[bytes | None]) -> tuple[Piece, list[Refusal]]:
        found: Found = defaultdict(list)
        refused: dict[int, Fault] = {}  # by message
        written_ids = NameTable()
        for indices, messages in self._runs(payloads, refused):
            run = self._find(indices, messages, refused)
            for field, column in run.items():
                if field in ("serving", "cell"):
                    column = [written_ids.indices(_hashable(column))]
                found[field] += [_levels(column)] if field in ("serving_rsrp", "rsrp") else column
        self.origins = np.array(found["origin"], np.intp)
        piece = self._piece(found, written_ids.names(), refused) if found["origin"] else Piece()
        return piece, [Refusal(index, *fault) for index, fault in sorted(refused.items())]

    def _compile(self, mapping: Mapping, message: paths.Shape) -> paths.Shape:
        def add(field: str, start: paths.Shape) -> paths.Shape:
            if (expression := getattr(mapping, field)).startswith(_FROM_MESSAGE) and field not in ("cell", "rsrp"):
                self._from_message.add(field)
                start = message
            try:
                self._paths[field] = paths.compiled(expression.removeprefix(_FROM_MESSAGE), start)
            except JMESPathError:
                hint = "a key with a dash or a space needs double quotes"
                raise InputError(f"mapping.{field}: {expression!r} is not JMESPath; {hint}") from None
            return self._paths[field].shape

        report = add("reports", message).item if mapping.reports else message
        leaves = [add(field, report) for field in _OF_A_REPORT if getattr(mapping, field)]
        if mapping.neighbours:
            heard = add("neighbours", report)
            leaves += [add("cell", heard.item), add("rsrp", heard.item)] if mapping.cell else [heard]
        for shape in leaves:
            shape.whole = True
        return message

    def _runs(self, payloads: Sequence[Any], refused: dict[int, Fault]) -> Iterator[tuple[Sequence[int], list[Any]]]:
        """Parsed messages, with their indices."""
        for first in range(0, len(payloads), _RUN_MESSAGES):
            run = payloads[first : first + _RUN_MESSAGES]
            longest = max(map(len, filter(None, run)), default=1)
            step = max(_RUN_BYTES // longest, 1)
            for at in range(0, len(run), step):
                part = run[at : at + step]
                indices = range(first + at, first + at + len(part))
                messages = None
                if longest <= MAX_LINE_BYTES and all(part):
                    with suppress(*_UNPARSED):
                        messages = list(map(self._parse, part))
                yield (indices, messages) if messages else self._parse_each(indices, part, refused)

    def _parse_each(
        self, indices: range, payloads: Sequence[Any], refused: dict[int, Fault]
    ) -> tuple[list[int], list[Any]]:
        parsed = {}
        for index, payload in zip(indices, payloads, strict=True):
            if not payload:
                refused[index] = "empty", "an empty message or a tombstone"
            elif len(payload) > MAX_LINE_BYTES:
                refused[index] = "too_large", f"larger than {MAX_LINE_BYTES:,} bytes"
            else:
                try:
                    parsed[index] = self._parse(payload if is_framed(payload) else nan_as_null(payload))
                except _UNPARSED as error:
                    refused[index] = "malformed", _reason(error)
        return list(parsed), list(parsed.values())

    def _find(self, indices: Sequence[int], messages: list[Any], refused: dict[int, Fault]) -> dict[str, Any]:
        reports = messages
        counts = None
        if "reports" in self._paths:
            lists = self._paths["reports"].of(messages)
            if (only := _only(list, lists)) is not lists:
                wrong = compress(indices, (type(one) is not list for one in lists))
                refused |= dict.fromkeys(wrong, ("wrong_type", "the mapping's `reports` finds no list"))
            reports = list(chain.from_iterable(only))
            counts = list(map(len, only))

        def column(field: str) -> list[Any]:
            path = self._paths[field]
            return _repeated(path.of(messages), counts) if field in self._from_message else path.of(reports)

        found = {field: column(field) for field in _OF_A_REPORT if field in self._paths}
        if "cell" in self._paths:
            heard = _only(list, column("neighbours"))
            entries = list(chain.from_iterable(heard))
            found |= {field: self._paths[field].of(entries) for field in ("cell", "rsrp")}
        else:
            heard = _only(dict, column("neighbours")) if "neighbours" in self._paths else [{}] * len(reports)
            found["cell"] = list(chain.from_iterable(heard))
            found["rsrp"] = list(chain.from_iterable(map(dict.values, heard)))
        return found | {"origin": _repeated(indices, counts), "listed": map(len, heard)}

    def _piece(self, found: Found, written_ids: list[Any], refused: dict[int, Fault]) -> Piece:
        count = len(found["origin"])
        names, numbers = self._numbered(written_ids)
        numbers = numbers[np.concatenate(found["serving"] + found["cell"])]
        serving = numbers[:count]
        (ts, repeat_s) = self._seconds(found["ts"])
        heard = numbers[count:]
        level = np.concatenate(found["rsrp"])
        self.unnamed += int(np.count_nonzero(self.is_measured(level[heard == _NO_ID])))
        row, cell, level = _entries(found, serving, heard, level)
        phones, areas = (self._ids.each(found[f]) if found[f] else [None] * count for f in ("ue", "area"))
        bad_id = serving == _LONG_ID
        bad_id[row[cell == _LONG_ID]] = True
        if max(map(len, filter(None, phones)), default=0) > MAX_ID_CHARS:
            bad_id |= [len(phone or "") > MAX_ID_CHARS for phone in phones]
        faults: dict[Fault, NDArray[np.bool_]] = {
            ("wrong_type", "the mapping's `serving` finds no value"): serving == _NO_ID,
            ("wrong_type", "the mapping's `ts` finds no value"): np.isinf(ts),
            ("too_large", f"more than {MAX_CELLS_PER_REPORT} cells in one report"): (
                np.bincount(row, minlength=count) > MAX_CELLS_PER_REPORT
            ),
            BAD_ID: bad_id,
            BAD_TIME: np.isnan(ts),
        }
        good = np.ones(count, np.bool_)
        for fault, at_fault in faults.items():
            good &= ~at_fault
            for at in np.flatnonzero(at_fault).tolist():
                refused.setdefault(found["origin"][at], fault)
        if not good.all():
            self.origins = self.origins[good]
            phones = list(compress(phones, good))
            areas = list(compress(areas, good))
            level = level[good[row]]
            cell = cell[good[row]]
            row = row[good[row]]
        start = np.concatenate(([0], np.bincount(row, minlength=count)[good].cumsum()))
        eci = _each_distinct(_eci, self._ids.each(found["eci"]))[good] if found["eci"] else None
        batch = self.from_columns(
            names,
            ts[good],
            self.pseudonyms(phones),
            serving[good],
            start,
            cell,
            level,
            eci if eci is not None and eci.any() else None,
            None if repeat_s is None else repeat_s[good],
        )
        return Piece(each_cell_once(batch).compact(), phones=phones, areas=areas)

    def _numbered(self, written: list[Any]) -> tuple[list[str], NDArray[np.int32]]:
        """The cells' names, and an index into them for each id."""
        table = NameTable()
        ids = self._ids.each(written)
        lengths = np.array([len(name or "") for name in ids])
        numbers = np.where(lengths > 0, _LONG_ID, _NO_ID).astype(np.int32)
        fits = (lengths > 0) & (lengths <= MAX_ID_CHARS)
        numbers[fits] = table.indices(compress(ids, fits))
        return table.names(), numbers

    def _seconds(self, written: list[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
        """Infinite where there is no value, and NaN where it is no time. With `times.repeats`."""

        def seconds(value: Any) -> float:
            if type(value) in _NO_TEXT:
                return math.inf
            ts = checked_seconds(value if type(value) in (int, float) else str(value), self.parse_time)
            return math.nan if ts is None else ts

        if set(map(type, written)) <= {int, float, str}:
            with suppress(ValueError, OverflowError):
                return self._times(written)
        parsed = list(map(seconds, written))
        return np.array(parsed), times.repeats(parsed)


class _Ids(dict[Any, str | None]):
    """Each id as `values.identifier` reads it. Recent ones are remembered, in memory only."""

    def each(self, written: list[Any]) -> list[Any]:
        return list(map(self.__getitem__, _hashable(written)))

    def __missing__(self, written: str | int | None) -> str | None:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        text = "" if written is None else str(written)
        name = None
        with suppress(ValueError):
            name = values.identifier(text)
        if len(text) <= MAX_ID_CHARS:
            self[written] = name
        return name


def _entries(found: Found, serving: NDArray[np.int32], cell: NDArray[np.int32], level: NDArray[np.float64]) -> Any:
    """The report, cell and level of each cell heard. The serving cell's own field comes first, and so counts."""
    listed = np.array(found["listed"])
    if found["serving_rsrp"]:
        starts = listed.cumsum() - listed
        listed = listed + 1
        cell = np.insert(cell, starts, serving)
        level = np.insert(level, starts, np.concatenate(found["serving_rsrp"]))
    named = cell != _NO_ID
    return np.repeat(np.arange(len(listed)), listed)[named], cell[named], level[named]


def _reason(error: Exception) -> str:
    """msgspec's messages name positions, never a value."""
    if isinstance(error, UnicodeDecodeError | RecursionError):
        return "not UTF-8" if isinstance(error, UnicodeDecodeError) else "nested too deeply"
    return str(error)


def _only(kind: type, found: list[Any]) -> list[Any]:
    """With an empty one in the place of each value of another kind."""
    return found if set(map(type, found)) <= {kind} else [one if type(one) is kind else kind() for one in found]


def _repeated(items: Any, counts: list[int] | None) -> Any:
    if counts is None or counts.count(1) == len(counts):
        return items
    return list(chain.from_iterable(map(repeat, items, counts)))


def _hashable(written: list[Any]) -> list[Any]:
    if set(map(type, written)) <= {str, int, type(None)}:
        return written
    return [None if type(one) in _NO_TEXT else one.hex() if type(one) is bytes else str(one) for one in written]


def _each_distinct(parse: Callable[[Any], int], ids: list[Any]) -> NDArray[np.int64]:
    return np.array(list(map({one: parse(one) for one in set(ids)}.__getitem__, ids)), np.int64)


def _eci(written: str | None) -> int:
    try:
        return values.whole_number(written or "") or 0
    except ValueError:
        return 0


def _levels(written: list[Any]) -> NDArray[np.float64]:
    """NaN where there is no number."""
    if not set(map(type, written)) <= {int, float}:
        written = [one if type(one) in (int, float) else _level(one) for one in written]
    try:
        return np.frombuffer(struct.pack(f"{len(written)}d", *written))
    except (struct.error, OverflowError):  # a whole number of hundreds of digits
        return np.array(list(map(_level, written)))


def _level(written: Any) -> float:
    return math.nan if type(written) in _NO_TEXT else values.level(str(written))
