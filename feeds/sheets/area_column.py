"""Writes an inventory with new areas. Everything else in the user's file stays as they wrote it."""

import re
from collections.abc import Mapping
from pathlib import Path

from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.rewriting import Fields, quoted, rewritten
from femtowatch.topics import values
from femtowatch.topics.inventory import CellInfo

FORMER = "former_area"
_FORMULA = re.compile(r"[=+@]|-(?!\d+$)")


def can_list(cell: str) -> bool:
    """Whether the id is read back as it is, and a spreadsheet would not run it."""
    try:
        return values.identifier(cell) == cell and cell.isprintable() and not _FORMULA.match(cell)
    except ValueError:
        return False


def with_areas(
    own: Path | None, listed: Mapping[str, CellInfo], areas: Mapping[str, str], encoding: str | None = None
) -> bytes:
    """`own`, with these areas. One that replaces a `listed` cell's moves that to a column of its own, once."""
    if not own:
        return "".join(["cell,area\n", *(f"{quoted(cell)},{quoted(areas[cell])}\n" for cell in sorted(areas))]).encode()
    sheet = cells.sheet(own, encoding)
    new_columns = [] if "area" in sheet.names else ["area"]
    replaces = any(info.area not in (None, areas.get(cell, info.area)) for cell, info in listed.items())
    if replaces and FORMER not in sheet.written:
        new_columns.append(FORMER)

    def revise(cell: str, fields: Fields) -> Fields:
        former = {FORMER: fields.get("area", "")} if FORMER in new_columns else {}
        return former | {"area": areas[cell]} if cell in areas else former

    return sheet.encoded(rewritten(sheet, new_columns, sorted(areas.keys() - listed), revise))


def write(path: Path, content: bytes) -> None:
    """By renaming, since a worker may be following the file."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(content)
    draft.replace(path)
