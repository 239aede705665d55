"""Changes plans in the inventory file."""

import difflib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.rewriting import Fields, rewritten
from femtowatch.feeds.sheets.sheet import Sheet
from femtowatch.topics.errors import InputError


class Change(NamedTuple):
    """To one of a cell's plans: `revise` gives each entry's new text, or None to remove it. Then one may be added."""

    column: str
    revise: Callable[[str], str | None] = lambda entry: entry
    added: str | None = None

    def of(self, entries: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, [*map(self.revise, entries), self.added])))


def edit(
    path: Path,
    zone: tzinfo,
    names: Sequence[str],
    changes: Sequence[Change],
    may_add: bool,
    encoding: str | None = None,
) -> bool:
    """Returns whether the file changed. It is replaced whole, and only by one that can be read."""
    path = path.resolve()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # two commands at once must not lose a change
        listed = cells.read(path, zone, encoding)
        if (lacking := [name for name in names if name not in listed]) and not may_add:
            raise InputError(unlisted(lacking[0], listed, path))
        sheet = cells.sheet(path, encoding)
        text = _edited(sheet, names, lacking, changes)
        if is_changed := text != "".join(sheet.lines):
            _replace(path, sheet.encoded(text), zone, encoding)
        return is_changed
    finally:
        os.close(folder)


def unlisted(cell: str, listed: Iterable[str], path: Path | str) -> str:
    close = "".join(f"; did you mean {one!r}?" for one in difflib.get_close_matches(cell, listed, 1))
    return f"{path} does not list {cell!r}{close or '.'} To add it, give --add"


def _edited(sheet: Sheet, names: Sequence[str], lacking: list[str], changes: Sequence[Change]) -> str:
    seen = set()

    def revise(cell: str, fields: Fields) -> Fields:
        revised = {}
        for change in changes if cell in names else ():
            old = cells.entries(fields.get(change.column, ""))
            # A cell may have several rows, and the first takes what is added.
            if (new := (change._replace(added=None) if cell in seen else change).of(old)) != old:
                revised[change.column] = (";" if sheet.separator == "|" else "|").join(new)
        seen.add(cell)
        return revised

    new_columns = [change.column for change in changes if change.added and change.column not in sheet.names]
    return rewritten(sheet, new_columns, lacking, revise)


def _replace(path: Path, data: bytes, zone: tzinfo, encoding: str | None) -> None:
    """In one step, so that a worker that follows the file never reads half of it."""
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        with (draft := Path(folder, path.name)).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        cells.read(draft, zone, encoding)
        shutil.copymode(path, draft)
        with suppress(PermissionError):
            os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)
