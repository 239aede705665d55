"""The inventory as a CSV file or a workbook."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import tzinfo
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import msgspec

from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets.sheet import Row, Sheet
from femtowatch.feeds.storage.byte_streams import INVENTORY_NAME
from femtowatch.feeds.tables.header import plain_name
from femtowatch.topics import values
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import MAX_OTHER_COLUMNS, CellInfo, Inventory, check_spelling, plans_of
from femtowatch.topics.messages import MAX_ID_CHARS
from femtowatch.topics.times import zone_named

_NO_COLUMNS = ("added_maintenance", "other")
_COLUMNS = {plain_name(name): name for name in CellInfo.__struct_fields__ if name not in _NO_COLUMNS} | {
    "cellid": "cell",
    "cellname": "name",
    "x": "x_m",
    "y": "y_m",
    "latitude": "lat",
    "longitude": "lon",
    "lng": "lon",
    "arfcn": "earfcn",
    "nrarfcn": "earfcn",
    "nci": "eci",
}
_LISTS = ("maintenance", "sleep", "power_change")
_METRES = ("x_m", "y_m")
_COORDINATES = (*_METRES, "lat", "lon")
_THOUSANDS = re.compile(r"[-−]?[1-9]\d{0,2}([.,])\d{3}")


def load(settings: FeedSettings, paths: Iterable[str | Path] = ()) -> Inventory:
    """From the `cells` setting, or else from the `cells.csv` of each folder among `paths`. Empty if there is none."""
    zone = zone_named(settings.zone)
    found = [file for path in paths if (file := Path(path, INVENTORY_NAME)).is_file()]
    files = [Path(settings.cells)] if settings.cells else found
    return Inventory({cell: info for file in files for cell, info in read(file, zone, settings.encoding).items()}, zone)


class CellsFile:
    """Follows the `cells` file while a worker or `watch` runs."""

    def __init__(self, settings: FeedSettings) -> None:
        self._path = Path(settings.cells) if settings.cells else None
        self._encoding = settings.encoding
        self._cells: dict[str, CellInfo] = {}
        self._version: tuple[int, ...] = ()  # that of a file that is not there yet

    def refresh(self, inventory: Inventory) -> bool:
        """Whether the inventory changed. A version that cannot be read raises InputError once, and changes nothing."""
        if self._path is None or (version := _version(self._path)) == self._version:
            return False
        self._version = version
        revision = inventory.revision
        cells = read(self._path, inventory.zone, self._encoding)
        inventory.update(dict.fromkeys(self._cells.keys() - cells.keys()) | cells)
        self._cells = cells
        return inventory.revision != revision


def _version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size


def read(path: Path, zone: tzinfo, encoding: str | None = None) -> dict[str, CellInfo]:
    """Any fault refuses the whole file: half an inventory would resolve PCIs wrongly."""
    rows = list(sheet(path, encoding).rows())
    marks = _decimal_marks(rows)
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    cells = {}
    for row in rows:
        try:
            given = {
                name: value for name, text in row.known.items() if (value := _value(name, text, marks)) is not None
            }
            if "cell" not in given:
                raise ValueError("no `cell`")
            cells[given["cell"]] = info = msgspec.convert(_merged(fields[given["cell"]], given, row.other), CellInfo)
            plans_of(info, zone)
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{path}:{row.number}: {str(error).replace('`$.', '`')}") from None
    if not cells:
        raise InputError(f"{path}: the inventory lists no cell below its header")
    return cells


def sheet(path: Path, encoding: str | None = None) -> Sheet:
    found = Sheet(path, [_COLUMNS], ("cell",), encoding)
    try:
        check_spelling([text for text, name in zip(found.written, found.names, strict=True) if not name], found.names)
    except ValueError as error:
        raise InputError(f"{path}:{found.header_line}: {error}") from None
    return found


def _decimal_marks(rows: list[Row]) -> set[str]:
    """The marks that some coordinate of the file can only be using for decimals."""
    texts = {row.known.get(name, "") for row in rows for name in _COORDINATES}
    sure = list(filterfalse(_THOUSANDS.fullmatch, texts))
    return {mark for mark in ".," if any(map(re.compile(rf"[^{mark}]*[{mark}]\d+").fullmatch, sure))}


def _value(name: str, text: str, decimal_marks: set[str]) -> Any:
    if name in _COORDINATES:
        return None if values.is_blank(text) and text not in ("-1", "-999") else _coordinate(name, text, decimal_marks)
    if name in _LISTS:
        return list(map(_planned, entries(text)))
    if name == "retired":
        return None if values.is_blank(text) else _planned(text)
    if name in ("earfcn", "pci", "eci"):
        try:
            return values.whole_number(text)
        except ValueError:
            raise ValueError(f"`{name}` is {text!r}, not a whole number") from None
    return text or None if name == "name" else values.identifier(text)


def entries(text: str) -> list[str]:
    """Those of a field that holds a list."""
    return [part.strip() for part in re.split(r"[|;\n]", text) if not values.is_blank(part)]


def _planned(text: str) -> str:
    if re.fullmatch(r"\d{1,8}(?:[.,]\d*)?", text):
        raise ValueError(f"{text!r} is too small for a Unix time: write a date like 2026-01-31")
    return text


def _coordinate(name: str, text: str, decimal_marks: set[str]) -> float:
    if name in _METRES and (unsure := _THOUSANDS.fullmatch(text)) and unsure[1] not in decimal_marks:
        if not decimal_marks:
            raise ValueError(f"`{name}` is {text!r}: is {unsure[1]!r} for decimals or thousands? Write thousands plain")
        text = text.replace(unsure[1], "")
    try:
        return values.number(text.removesuffix("m").removesuffix("°"))
    except ValueError:
        raise ValueError(f"`{name}` is {text!r}, not a number") from None


def _merged(known: dict[str, Any], given: dict[str, Any], other: dict[str, str]) -> dict[str, Any]:
    """A cell may have several rows, say one for each window, if they do not contradict each other."""
    for name, value in given.items():
        if name in _LISTS:
            known[name] = list(dict.fromkeys(known.get(name, []) + value))
        elif known.setdefault(name, value) != value:
            raise ValueError(f"cell {given['cell']!r} is above too, with another `{name}`")
    # The operator's own columns only inform, so nothing in them refuses a file: the first row's text is kept.
    told = {_brief(column): _brief(text) for column, text in other.items() if column and not values.is_blank(text)}
    known["other"] = dict(islice((told | known.get("other", {})).items(), MAX_OTHER_COLUMNS))
    return known


def _brief(text: str) -> str:
    return " ".join(text.split())[:MAX_ID_CHARS]
