"""Writes an inventory with new areas. Everything else in the user's file stays as they wrote it."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from femtowatch.feeds import values
from femtowatch.feeds.sheets import cells

FORMER = "former_area"
_FORMULA = re.compile(r"[=+@]|-(?!\d+$)")


def can_list(cell: str) -> bool:
    """Whether the id is read back as it is, and a spreadsheet would not run it."""
    try:
        return values.identifier(cell) == cell and cell.isprintable() and not _FORMULA.match(cell)
    except ValueError:
        return False


def with_areas(own: Path | None, areas: Mapping[str, str], encoding: str | None = None) -> bytes:
    """The content of `own`, with these cells' areas. An area that is replaced moves to a column of its own, once."""
    sheet = cells.sheet(own, encoding) if own else None
    header, names = (list(sheet.written), list(sheet.names)) if sheet else (["cell"], ["cell"])
    if "area" not in names:
        header = [*header, "area"]
        names = [*names, "area"]
    records = [fields for _, fields in sheet.records() if not sheet.is_header(fields)] if sheet else []
    rows = [(fields + [""] * len(header))[: len(header)] for fields in records]
    cell = names.index("cell")
    area = names.index("area")
    ids = [values.identifier(row[cell]) or "" for row in rows]
    for name in sorted(areas.keys() - set(ids)):
        rows.append([name if column == cell else "" for column in range(len(header))])
        ids.append(name)
    before = {name: values.identifier(row[area]) for name, row in zip(ids, rows, strict=True) if row[area]}
    if FORMER not in header and any(old and old != areas.get(name, old) for name, old in before.items()):
        header = [*header, FORMER]
        rows = [[*row, row[area]] for row in rows]
    for name, row in zip(ids, rows, strict=True):
        row[area] = areas.get(name, row[area])
    text = io.StringIO(newline="")
    text.write("".join(sheet.lines[: sheet.header_line - 1]) if sheet else "")
    csv.writer(text, delimiter=sheet.separator if sheet else ",", lineterminator="\n").writerows([header, *rows])
    return sheet.encoded(text.getvalue()) if sheet else text.getvalue().encode()


def write(path: Path, content: bytes) -> None:
    """By renaming, since a worker may be following the file."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(content)
    draft.replace(path)
