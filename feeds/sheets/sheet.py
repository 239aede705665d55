"""Small tables that people keep in a spreadsheet: the inventory, and trouble tickets."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import product, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from femtowatch.feeds.storage import sources
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.storage.spool import Spool
from femtowatch.feeds.storage.text import UTF_8, check_encoding, encoding_of
from femtowatch.feeds.tables.header import MAX_TITLE_LINES, plain_name, splittings
from femtowatch.topics.errors import InputError

MAX_FILE_BYTES = 256 << 20


class Row(NamedTuple):
    number: int  # of its last line; a quoted field may span several
    known: dict[str, str]  # by our name for the column
    other: dict[str, str]  # by the file's own


class Sheet:
    """A file with any separator and letter case, a title above its header, and empty rows.

    Each of `choices` gives our names for some columns, by their `plain_name`. The header is the first line in which
    one of them finds all that are `needed`. Of a workbook, the first sheet with such a header is read.
    """

    def __init__(
        self, path: Path, choices: Sequence[Mapping[str, str]], needed: tuple[str, ...], encoding: str | None = None
    ) -> None:
        self.path = path
        self._encoding, texts = _texts(path, encoding)
        for text in texts:
            self.lines = list(io.StringIO(text, newline=""))
            for self.header_line, line in enumerate(self.lines[:MAX_TITLE_LINES], 1):  # noqa: B020
                for (self.separator, self.written), self._columns in product(splittings(line.rstrip("\r\n")), choices):
                    self.names = [self._columns.get(plain_name(name)) for name in self.written]
                    if set(needed) <= set(self.names):
                        if doubled := [name for name in self.names if name and self.names.count(name) > 1]:
                            raise InputError(f"{path}:{self.header_line}: two columns mean `{doubled[0]}`")
                        return
        raise InputError(f"{path}: no header with a column {' and a column '.join(f'`{name}`' for name in needed)}")

    def encoded(self, text: str) -> bytes:
        """A new text for the file, as the file is written. The encoding gives it any byte order mark."""
        if not self._encoding:
            raise InputError(f"{self.path}: a workbook is not changed, since that would lose its formatting: use CSV")
        try:
            return text.encode(self._encoding)
        except UnicodeError:
            raise InputError(f"{self.path}: {self._encoding} cannot hold the change: save it as CSV UTF-8") from None

    def records(self) -> Iterator[tuple[slice, list[str]]]:
        """The lines and fields of each row from the header on. An empty row, a rule or a Markdown fence is none."""
        above = start = self.header_line - 1
        reader = csv.reader(self.lines[above:], delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            for fields in reader:
                if "".join(fields[len(self.names) :]).strip():
                    raise csv.Error(f"{len(fields)} fields, where the header has {len(self.names)}")
                if any(map(str.isalnum, "".join(fields))):
                    yield slice(start, above + reader.line_num), fields
                start = above + reader.line_num
        except csv.Error as error:
            raise InputError(f"{self.path}:{above + reader.line_num}: {error}") from None

    def rows(self) -> Iterator[Row]:
        for lines, fields in self.records():
            if not self.is_header(fields):
                row = Row(lines.stop, {}, {})
                for name, written, text in zip(self.names, self.written, fields, strict=False):
                    (row.known if name else row.other)[name or written.strip()] = text.strip()
                yield row

    def is_header(self, fields: list[str]) -> bool:
        """Files that were joined have their header again."""
        pairs: Iterator[Any] = zip_longest(self.names, fields, fillvalue="")
        return all(self._columns.get(plain_name(text)) == name for name, text in pairs if name)


def _texts(path: Path, given: str | None) -> tuple[str | None, list[str]]:
    """The file's encoding and its text; or None, and the text of each sheet."""
    check_encoding(given)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path}: a file of more than {MAX_FILE_BYTES >> 20} MB")
        if sources.is_archive(data):
            members = sources.sources_of(path, Spool())
            return None, [member.head(MAX_FILE_BYTES).decode("utf-8-sig", "replace") for member in members]
        encoding = encoding_of(data, given) or UTF_8
        return encoding, [data.decode(encoding)]
    except UnicodeError:
        raise InputError(f"{path}: not {encoding} text: give --encoding, or save it as CSV UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except Unreadable as error:
        raise InputError(f"{path}: {error}") from None
