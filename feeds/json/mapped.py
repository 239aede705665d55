"""Foreign messages to reports, by a mapping. The scanner follows one of plain keys and indices."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice, repeat
from typing import Any

from jmespath.exceptions import JMESPathError
from msgspec.structs import asdict

from femtowatch.feeds import values
from femtowatch.feeds.json import paths
from femtowatch.feeds.json.json_reports import ScanningDecoder
from femtowatch.feeds.registry.schemas import Schemas, header_of, parse_json
from femtowatch.feeds.scanner import found
from femtowatch.feeds.scanner.plan import ANY_ITEM, ANY_VALUE, Wanted
from femtowatch.feeds.settings import FeedSettings, Mapping
from femtowatch.feeds.storage.lines import MAX_LINE_BYTES
from femtowatch.topics.checks import Fault, parse_message
from femtowatch.topics.decode import OTHER_KIND, Row
from femtowatch.topics.errors import InputError
from femtowatch.topics.values import identifier

_FROM_MESSAGE = "$."
_ROLES = {
    "ts": found.TS,
    "serving": found.SERVING,
    "serving_rsrp": found.SERVING_RSRP,
    "ue": found.UE,
    "area": found.AREA,
    "eci": found.ECI,
}
_RUN = 64  # parsed messages are dropped while they are still in the processor's cache
_SCALARS = {int, float, str, type(None)}
_JSON_IN_STRING = b'"{\\"'


def _line_too_long(payload: bytes) -> Fault | None:
    return ("too_large", f"larger than {MAX_LINE_BYTES:,} bytes") if len(payload) > MAX_LINE_BYTES else None


class MappedDecoder(ScanningDecoder):
    """A bad report costs only itself, and its message is refused once."""

    _is_mapped = True
    _cell_id = _label = staticmethod(identifier)
    _too_large = staticmethod(_line_too_long)
    _plain_bytes = MAX_LINE_BYTES

    def __init__(self, mapping: Mapping, key: bytes, settings: FeedSettings, schemas: Schemas | None = None) -> None:
        given = {field: text for field, text in asdict(mapping).items() if text}
        self._paths = {field: _compiled(field, text) for field, text in given.items()}
        self._from_message = {field for field, text in given.items() if text.startswith(_FROM_MESSAGE)}
        self._cells_are_keys = not mapping.cell
        self._has_serving_rsrp = bool(mapping.serving_rsrp)
        self._schemas = schemas
        super().__init__(key, values.time_parser(settings), settings.unit, wanted=self._wanted())
        self._roots = {b"": self._json_root}  # in the plan, by header

    def _wanted(self) -> Wanted:
        """Nothing unless the scanner can follow every path."""
        steps = {field: getattr(path, "steps", [-1]) for field, path in self._paths.items() if field != "skip"}
        if "neighbours" in self._from_message or any(type(s) is int and s < 0 for s in chain(*steps.values())):
            return []
        report = [*steps["reports"], ANY_ITEM] if "reports" in steps else []
        wanted = [(report, found.REPORT)]
        if self._has_serving_rsrp:  # the serving cell takes the first place among those heard
            wanted.append((report, found.NEIGHBOUR))
        if "cell" in steps:
            heard = [*report, *steps["neighbours"], ANY_ITEM]
            wanted += [
                (heard, found.NEIGHBOUR),
                (heard + steps["cell"], found.CELL),
                (heard + steps["rsrp"], found.RSRP),
            ]
        elif "neighbours" in steps:
            wanted.append(([*report, *steps["neighbours"], ANY_VALUE], found.RSRP))
        return wanted + [
            (steps[field], role + found.OF_MESSAGE) if field in self._from_message else (report + steps[field], role)
            for field, role in _ROLES.items()
            if field in steps
        ]

    def _framing(self, payloads: Sequence[bytes]) -> tuple[Any, Any] | None:
        if not self._schemas or not any(headers := list(map(header_of, payloads))):
            return None
        for header in self._schemas.readers.keys() - self._roots.keys():
            reader = self._schemas.readers[header]
            self._roots[header] = self._plan.add(reader.describe, reader.schema) if reader.describe else 0
        return list(map(len, headers)), list(map(self._roots.get, headers, repeat(0)))

    def _rows(self, payloads: Sequence[bytes | None]) -> Iterator[tuple[int, Row | Fault]]:
        parse = self._schemas.parse if self._schemas else parse_json
        for first in range(0, len(payloads), _RUN):
            run = payloads[first : first + _RUN]
            messages = [parse_message(payload, parse, self._too_large) for payload in run]
            lists = self._paths["reports"].of(messages) if "reports" in self._paths else [[one] for one in messages]
            rows = self._of_reports(messages, _only(list, lists))
            for index, (message, reports) in enumerate(zip(messages, lists, strict=True), first):
                for row in islice(rows, len(reports)) if type(reports) is list else ["reports"]:
                    yield index, self._lack(row, message, payloads[index] or b"") if isinstance(row, str) else row

    def _of_reports(self, messages: list[Any], lists: list[list[Any]]) -> Iterator[Row | Fault | str]:
        """A row for each report in the `lists`, or the field that finds no value in it."""
        reports = list(chain(*lists))
        owners = [message for message, its in zip(messages, lists, strict=True) for _ in its]

        def column(field: str) -> list[Any]:
            return self._paths.get(field, paths.NOTHING).of(owners if field in self._from_message else reports)

        if self._cells_are_keys:
            heard = _only(dict, column("neighbours"))
            cells = list(chain(*heard))
            levels = _scalars(list(chain(*map(dict.values, heard))))
        else:
            heard = _only(list, column("neighbours"))
            entries = list(chain(*heard))
            cells = _scalars(self._paths["cell"].of(entries))
            levels = _scalars(self._paths["rsrp"].of(entries))
        fields = map(_scalars, map(column, _ROLES))
        end = 0
        for count, ts, serving, own_level, ue, area, eci in zip(map(len, heard), *fields, strict=True):
            its = slice(end, end := end + count)
            if serving in (None, ""):
                yield "serving"
            elif ts is None:
                yield "ts"
            elif self._has_serving_rsrp:  # it comes first, and so counts if the cell is listed too
                yield self._row(ts, serving, ue, area, eci, [serving, *cells[its]], [own_level, *levels[its]])
            else:
                yield self._row(ts, serving, ue, area, eci, cells[its], levels[its])

    def _lack(self, field: str, message: Any, payload: bytes) -> Fault:
        """Why the mapping's `field` finds nothing."""
        if isinstance(message, tuple):
            return message
        if self._paths.get("skip", paths.NOTHING).of([message])[0] not in (None, False):
            return OTHER_KIND
        cause = ": the message has JSON inside a string, so send it unwrapped" if _JSON_IN_STRING in payload else ""
        return "wrong_type", f"the mapping's `{field}` finds no {'list' if field == 'reports' else 'value'}{cause}"


def _compiled(field: str, expression: str) -> paths.Path:
    try:
        return paths.compiled(expression.removeprefix(_FROM_MESSAGE))
    except JMESPathError:
        hint = "a key with a dash or a space needs double quotes"
        raise InputError(f"mapping.{field}: {expression!r} is not JMESPath; {hint}") from None


def _only(kind: type, found: list[Any]) -> list[Any]:
    """With an empty one in the place of each value of another kind."""
    return [one if type(one) is kind else kind() for one in found]


def _scalars(written: list[Any]) -> list[Any]:
    """Numbers, text and None."""
    return written if _SCALARS.issuperset(map(type, written)) else list(map(_scalar, written))


def _scalar(value: Any) -> float | str | None:
    """Avro also has bytes and decimals."""
    if type(value) in _SCALARS:
        return value
    if type(value) is bytes:
        return value.hex()
    return str(value) if type(value) is Decimal else None
