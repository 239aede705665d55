"""Changes fields of an inventory, and leaves every other character as the user wrote it."""

import re
from collections.abc import Callable, Iterable

from femtowatch.feeds.sheets.sheet import Sheet
from femtowatch.topics import values

Fields = dict[str, str]  # of one row, by our name for the column


def rewritten(
    sheet: Sheet, new_columns: list[str], new_cells: Iterable[str], revise: Callable[[str, Fields], Fields]
) -> str:
    """`revise` gets each row's cell and fields, and returns the fields that are to change."""
    columns = [*sheet.names, *new_columns]
    width = len(sheet.names)
    separator = sheet.separator
    field = re.compile(f'( *"(?:[^"]|"")*"|[^{separator}]*)[{separator}]')

    def changed(record: str, changes: Fields) -> str:
        body = record.rstrip("\r\n")
        written = field.findall(body + separator)
        if new_columns:  # empty fields past the header's last column would push them along
            written = (written + [""] * width)[:width] + [""] * len(new_columns)
        for column, text in changes.items():
            at = columns.index(column)
            written += [""] * (at + 1 - len(written))
            written[at] = quoted(text, separator)
        return separator.join(written) + record[len(body) :]

    lines = list(sheet.lines)
    header = lines[sheet.header_line - 1]
    newline = header[len(header.rstrip("\r\n")) :] or "\n"
    for place, texts in sheet.records():
        if sheet.is_header(texts):
            changes = {column: column for column in new_columns}
        else:
            fields = {name: text for name, text in zip(sheet.names, texts, strict=False) if name}
            changes = revise(values.identifier(fields["cell"]) or "", fields)
        lines[place] = [changed("".join(lines[place]), changes)] + [""] * (place.stop - place.start - 1)
    text = "".join(lines)
    added = "".join(changed(separator * (width - 1) + newline, {"cell": cell} | revise(cell, {})) for cell in new_cells)
    return text + (newline if added and not text.endswith(("\n", "\r")) else "") + added


def quoted(text: str, separator: str = ",") -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & {separator, '"', "\n", "\r"} else text
