"""Reports as CSV. Arrow reads a block whose every line is one full row, and the csv module any other."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from femtowatch.feeds.storage.lines import Lines
from femtowatch.feeds.tables.arrow import Block
from femtowatch.feeds.tables.header import Layout
from femtowatch.topics.messages import MAX_MESSAGE_BYTES

MAX_ROW_LINES = 100


def blocks(texts: Iterable[Lines], layout: Layout) -> Iterator[Block]:
    """`texts` are UTF-8, and start below the header."""
    splitter = _Splitter(layout)
    for lines in chain(filter(None, texts), [None]):
        if block := splitter.regular(lines) or splitter.irregular(lines):
            yield block


class _Splitter:
    def __init__(self, layout: Layout) -> None:
        self._separator = layout.separator
        self._width = len(layout.names)
        self._used = layout.used
        self._schema = pa.schema((f"f{column}", pa.string()) for column in layout.used)
        slots = [layout.own, layout.serving, *([] if layout.wide else layout.heard.values())]
        self._needed = 1 + max(column for slot in slots for column in slot.values())
        self._open: list[str] = []  # the last lines, from a quote on that the next block may close
        self._end = 0  # the number of the line after those

    def regular(self, lines: Lines | None) -> Block | None:
        if not lines or self._open or lines.sizes.max() > MAX_MESSAGE_BYTES:
            return None
        # A quote that is left open swallows a line, and the last line would not show that.
        text = lines.text + self._separator.encode() * (self._width - 1) + b"\n"
        if b'"' in text and b' "' in text:  # only the csv module lets a blank come before a quote
            return None
        with suppress(pa.ArrowException):
            rows = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text), autogenerate_column_names=True),
                pyarrow.csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=self._schema, include_columns=self._schema.names),
            )
            if len(rows) == len(lines) + 1:
                return lines.first + np.arange(len(lines)), rows[:-1], []
        return None

    def irregular(self, more: Lines | None) -> Block | None:
        """`more` is None at the end of the file."""
        lines = self._open + [f"{line.decode(errors='replace')}\n" for line in more or ()]
        self._end = more.first + len(more) if more else self._end
        first = self._end - len(lines)
        rows = {}
        refused = []
        at = 0
        while at < len(lines):
            reader = self._reader(map(lines.__getitem__, range(at, min(at + MAX_ROW_LINES, len(lines)))), strict=True)
            row = None
            with suppress(csv.Error):
                row = next(reader)
            if row is None and more and at + reader.line_num == len(lines) and reader.line_num < MAX_ROW_LINES:
                break
            count = reader.line_num
            if row is None or self._misfit(row):  # a stray quote must not swallow the lines below it
                row = next(self._reader([lines[at][:MAX_MESSAGE_BYTES]]))
                count = 1
            if len(lines[at]) > MAX_MESSAGE_BYTES:
                refused.append((first + at, f"larger than {MAX_MESSAGE_BYTES:,} bytes"))
            elif reason := self._misfit(row):
                refused.append((first + at, reason))
            else:
                rows[first + at] = row + [""] * (self._width - len(row))
            at += count
        self._open = lines[at:]
        columns = [[row[column] for row in rows.values()] for column in self._used]
        return (np.array(list(rows), np.int64), pa.table(columns, schema=self._schema), refused) if lines else None

    def _reader(self, lines: Iterable[str], **options: Any) -> Any:
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=True, **options)

    def _misfit(self, row: list[str]) -> str | None:
        if "".join(row[self._width :] if len(row) >= self._needed else row).strip():
            return f"{len(row)} fields, where the header has {self._width}"
        return None
