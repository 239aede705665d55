"""Changes plans in the inventory file, and leaves every other character as the user wrote it."""

import difflib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from femtowatch.feeds import values
from femtowatch.feeds.sheets import cells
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
        before = "".join(sheet.lines)
        text = _edited(sheet, names, lacking, changes)
        if text != before:
            _replace(path, sheet.encoded(text), zone, encoding)
        return text != before
    finally:
        os.close(folder)


def unlisted(cell: str, listed: Iterable[str], path: Path | str) -> str:
    close = "".join(f"; did you mean {one!r}?" for one in difflib.get_close_matches(cell, listed, 1))
    return f"{path} does not list {cell!r}{close or '.'} To add it, give --add"


def _edited(sheet: Sheet, names: Sequence[str], lacking: list[str], changes: Sequence[Change]) -> str:
    new_columns = [change.column for change in changes if change.added and change.column not in sheet.names]
    columns = [*sheet.names, *new_columns]
    lines = list(sheet.lines)
    seen = set[str]()
    header = sheet.lines[sheet.header_line - 1]
    newline = header[len(header.rstrip("\r\n")) :] or "\n"
    for place, fields in sheet.records():
        is_header = sheet.is_header(fields)
        cell = dict(zip(columns, fields, strict=False)).get("cell", "")
        if (cell := values.identifier(cell) or "") not in names and not new_columns:
            continue
        written, ending = _as_written("".join(lines[place]), sheet.separator)
        if new_columns:
            # Empty fields past the header's last column would push the new one along.
            written = (written + [""] * len(sheet.names))[: len(sheet.names)]
            written += new_columns if is_header else [""] * len(new_columns)
        if cell in names and not is_header:
            # A cell may have several rows, and the first takes what is added.
            own = [change._replace(added=None) for change in changes] if cell in seen else changes
            _change(written, fields, columns, own, sheet.separator)
            seen.add(cell)
        lines[place] = [sheet.separator.join(written) + ending] + [""] * (place.stop - place.start - 1)
    text = "".join(lines)
    for cell in lacking:
        written = [_quoted(cell, sheet.separator) if column == "cell" else "" for column in columns]
        _change(written, [], columns, changes, sheet.separator)
        text += ("" if text.endswith(("\n", "\r")) else newline) + sheet.separator.join(written) + newline
    return text


def _change(
    written: list[str], fields: list[str], columns: list[str | None], changes: Sequence[Change], separator: str
) -> None:
    for change in (change for change in changes if change.column in columns):
        at = columns.index(change.column)
        old = cells.entries(fields[at]) if at < len(fields) else []
        if (new := change.of(old)) != old:
            written += [""] * (at + 1 - len(written))
            written[at] = _quoted((";" if separator == "|" else "|").join(new), separator)


def _as_written(record: str, separator: str) -> tuple[list[str], str]:
    """A record's fields with their quotes and spaces, and its line ending."""
    body = record.rstrip("\r\n")
    mark = re.escape(separator)
    return re.findall(f'( *"(?:[^"]|"")*"|[^{mark}]*){mark}', body + separator), record[len(body) :]


def _quoted(text: str, separator: str) -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & {separator, '"', "\n", "\r"} else text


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
