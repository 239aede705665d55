"""Foreign messages to reports, by a mapping. The scanner follows one of plain keys and indices."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np
from jmespath.exceptions import JMESPathError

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
_NO_SCALARS = {dict, list, bool}
_JSON_IN_STRING = b'"{\\"'


class MappedDecoder(ScanningDecoder):
    """A bad report costs only itself, and its message is refused once."""

    _is_mapped = True
    _label = staticmethod(values.identifier)
    _plain_bytes = MAX_LINE_BYTES

    def __init__(self, mapping: Mapping, key: bytes, settings: FeedSettings, schemas: Schemas | None = None) -> None:
        given = {field: text for field in mapping.__struct_fields__ if (text := getattr(mapping, field))}
        self._paths = {field: _compiled(field, text) for field, text in given.items()}
        self._from_message = {field for field, text in given.items() if text.startswith(_FROM_MESSAGE)}
        self._schemas = schemas
        self._roots: dict[bytes, int] = {}  # in the plan, by header
        super().__init__(key, values.time_parser(settings), settings.unit, wanted=self._wanted())
        self._cell_id = lru_cache(1 << 15)(lambda text: values.identifier(text) or "")

    def _wanted(self) -> Wanted:
        """Nothing unless the scanner can follow every path."""
        steps = {field: getattr(path, "steps", [-1]) for field, path in self._paths.items() if field != "skip"}
        if "neighbours" in self._from_message or any(type(s) is int and s < 0 for s in chain(*steps.values())):
            return []
        report = [*steps["reports"], ANY_ITEM] if "reports" in steps else []
        wanted = [(report, found.REPORT)]
        if "serving_rsrp" in steps:  # the serving cell takes the first place among those heard
            wanted.append((report, found.NEIGHBOUR))
        if "cell" in steps:
            heard = [*report, *steps["neighbours"], ANY_ITEM]
            wanted += [
                (heard, found.NEIGHBOUR),
                (heard + steps["cell"], found.CELL),
                (heard + steps["rsrp"], found.RSRP),
            ]
        elif "neighbours" in steps:
            heard = report + steps["neighbours"]
            if any(path[: len(steps["neighbours"])] == steps["neighbours"] for f, path in steps.items() if f in _ROLES):
                return []  # a key would be both a cell and another field
            wanted.append(([*heard, ANY_VALUE], found.RSRP))
        return wanted + [
            (steps[field], role + found.OF_MESSAGE) if field in self._from_message else (report + steps[field], role)
            for field, role in _ROLES.items()
            if field in steps
        ]

    def _too_large(self, payload: bytes) -> Fault | None:
        return ("too_large", f"larger than {MAX_LINE_BYTES:,} bytes") if len(payload) > MAX_LINE_BYTES else None

    def _framing(self, payloads: Sequence[bytes]) -> tuple[Any, Any] | None:
        if not self._schemas or not any(headers := list(map(header_of, payloads))):
            return None
        for header in self._schemas.readers.keys() - self._roots.keys():
            reader = self._schemas.readers[header]
            self._roots[header] = self._plan.add(reader.describe, reader.schema) if reader.describe else 0
        roots = [self._roots.get(header, 0) if header else self._json_root for header in headers]
        return np.fromiter(map(len, headers), np.int64), roots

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
        reports = list(chain.from_iterable(lists))
        owners = [message for message, its in zip(messages, lists, strict=True) for _ in its]

        def column(field: str) -> list[Any]:
            if field not in self._paths:
                return [None] * len(reports)
            return self._paths[field].of(owners if field in self._from_message else reports)

        if "cell" in self._paths:
            heard = _only(list, column("neighbours"))
            entries = list(chain.from_iterable(heard))
            cells = _texts(self._paths["cell"].of(entries))
            levels = _scalars(self._paths["rsrp"].of(entries))
        else:
            heard = _only(dict, column("neighbours"))
            cells = list(chain.from_iterable(heard))
            levels = _scalars(list(chain.from_iterable(map(dict.values, heard))))
        numbers = (_scalars(column(field)) for field in ("ts", "serving_rsrp"))
        ids = (_texts(column(field)) for field in ("serving", "ue", "area", "eci"))
        end = 0
        for count, ts, own_level, serving, ue, area, eci in zip(map(len, heard), *numbers, *ids, strict=True):
            its = slice(end, end := end + count)
            if not serving or ts is None:
                yield "ts" if serving else "serving"
                continue
            try:
                labels = values.identifier(ue), values.identifier(area)
            except ValueError as error:
                yield "bad_id", str(error)
                continue
            if "serving_rsrp" in self._paths:  # it comes first, and so counts if the cell is listed too
                yield self._row(ts, serving, *labels, eci, [serving, *cells[its]], [own_level, *levels[its]])
            else:
                yield self._row(ts, serving, *labels, eci, cells[its], levels[its])

    def _lack(self, field: str, message: Any, payload: bytes) -> Fault:
        """Why the mapping's `field` finds nothing."""
        if isinstance(message, tuple):
            return message
        if "skip" in self._paths and self._paths["skip"].of([message])[0] not in (None, False):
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
    if set(map(type, written)) <= {int, float, str}:
        return written
    return [
        one if type(one) in (int, float) else text or None for one, text in zip(written, _texts(written), strict=True)
    ]


def _texts(written: list[Any]) -> list[str]:
    """Empty where there is no value."""
    if set(map(type, written)) <= {str}:
        return written
    return [
        "" if one is None or type(one) in _NO_SCALARS else one.hex() if type(one) is bytes else str(one)
        for one in written
    ]
