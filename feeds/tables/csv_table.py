"""Reports as CSV. Arrow reads a block whose every line is one full row, and the csv module any other."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from femtowatch.feeds.storage.lines import Lines
from femtowatch.feeds.tables.header import Layout
from femtowatch.feeds.tables.table import Block
from femtowatch.topics.messages import MAX_MESSAGE_BYTES

MAX_ROW_LINES = 100


def blocks(texts: Iterable[Lines], layout: Layout) -> Iterator[Block]:
    """`texts` are UTF-8, and start below the header."""
    schema = pa.schema((f"f{column}", pa.string()) for column in layout.used)
    held = None  # the last lines, from a quote on that the next block may close
    for lines in filter(None, texts):
        if held:
            lines = Lines(held.first, held.text + lines.text)
        block, held = _regular(lines, layout, schema) or _irregular(lines, layout, schema, more=True)
        yield block
    if held:
        yield _irregular(held, layout, schema, more=False)[0]


def _regular(lines: Lines, layout: Layout, schema: Any) -> tuple[Block, None] | None:
    # A quote that is left open swallows a line, and the last line would not show that.
    text = lines.text + layout.separator.encode() * (len(layout.names) - 1) + b"\n"
    # Only the csv module lets a blank come before a quote.
    if lines.sizes.max() > MAX_MESSAGE_BYTES or (b'"' in text and b' "' in text):
        return None
    with suppress(pa.ArrowException):
        rows = read_csv(
            pa.py_buffer(text),
            ReadOptions(use_threads=False, block_size=len(text), autogenerate_column_names=True),
            ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            ConvertOptions(column_types=schema, include_columns=schema.names),
        )
        if len(rows) == len(lines) + 1:
            return (lines.first + np.arange(len(lines)), rows[:-1], {}), None
    return None


def _irregular(lines: Lines, layout: Layout, schema: Any, more: bool) -> tuple[Block, Lines]:
    """With the lines that must wait, if `more` follow."""
    width = len(layout.names)
    needed = 1 + max(max(slot.values(), default=0) for slot in layout.slots[: 2 if layout.wide else None])
    read = partial(csv.reader, delimiter=layout.separator, skipinitialspace=True)

    def misfits(row: list[str]) -> bool:
        return bool("".join(row[width:] if len(row) >= needed else row).strip())

    texts = [f"{line.decode(errors='replace')}\n" for line in lines]
    rows = {}
    refused = {}
    at = 0
    while at < len(texts):
        reader = read(texts[at : at + MAX_ROW_LINES], strict=True)
        row = None
        with suppress(csv.Error):
            row = next(reader)
        count = reader.line_num
        if row is None and more and len(texts) - at == count < MAX_ROW_LINES:
            break
        if row is None or misfits(row):  # a stray quote must not swallow the lines below it
            row = next(read([texts[at][:MAX_MESSAGE_BYTES]]))
            count = 1
        line = lines.first + at
        if len(texts[at]) > MAX_MESSAGE_BYTES:
            refused[line] = f"larger than {MAX_MESSAGE_BYTES:,} bytes"
        elif misfits(row):
            refused[line] = f"{len(row)} fields, where the header has {width}"
        else:
            rows[line] = row + [""] * (width - len(row))
        at += count
    columns = [[row[column] for row in rows.values()] for column in layout.used]
    return (np.array(list(rows), int), pa.table(columns, schema=schema), refused), lines.without_first(at)
