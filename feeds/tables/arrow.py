"""Reads a table that comes in blocks of Arrow's rows, as CSV, Parquet and data frames all do."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables.columns import Column, Field
from femtowatch.feeds.tables.table import Numbers, Table

# Each row's line; the columns that the layout uses, in their order; and the lines that were refused, with the reason.
Block = tuple[Numbers, Any, list[tuple[int, str]]]


def pieces(blocks: Iterable[Block], table: Table) -> Iterator[Piece]:
    """A block's last report may go on in the next, so its rows are held back."""
    layout = table.layout
    used = layout.used
    typed = {layout.own["ts"], *(slot.get("rsrp") for slot in (layout.serving, *layout.heard.values()))}
    numbers = np.arange(0)
    held = list[Any]()

    def read(rows: Any, more: bool) -> tuple[Piece, np.ndarray]:
        columns = zip(used, rows.columns, strict=True)
        return table.read(numbers, {at: _field(column.combine_chunks(), at in typed) for at, column in columns}, more)

    for lines, rows, refused in blocks:
        numbers = np.append(numbers, lines)
        rows = pa.concat_tables([*held, rows])
        piece, unused = read(rows, more=True)
        numbers = numbers[unused]
        held = [rows.take(unused)]
        yield replace(piece, refused=sorted(refused + piece.refused))
    if len(numbers):
        yield read(held[0], more=False)[0]


def words(texts: list[str]) -> Any:
    """Each text as a list of the words between its blanks."""
    return compute.ascii_split_whitespace(compute.ascii_trim_whitespace(pa.array(texts, pa.string())))


def columns_of(lists: Any, wanted: list[int]) -> list[Any]:
    """A `Column` of the items at each of the places `wanted`."""
    return [_field(compute.list_element(lists, at), typed=False) for at in wanted]


def _field(column: Any, typed: bool) -> Field:
    """With `typed`, numbers and times stay as they are."""
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()  # a dictionary may list many values that no row has
    if typed and types.is_timestamp(column.type):
        times = column.to_numpy(zero_copy_only=False)
        since_1970 = times.astype("datetime64[us]") - np.datetime64(0, "us")
        return since_1970 / np.timedelta64(1, "s") if column.type.tz else times
    if typed and (types.is_integer(column.type) or types.is_floating(column.type)):
        return column.to_numpy(zero_copy_only=False)
    if types.is_nested(column.type):
        raise Unreadable("a column holds lists or structs: write a row per cell heard")
    encoded = column.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary.to_pylist()
    if set(map(type, distinct)) != {str}:
        distinct = list(map(_text, distinct))
    return Column(distinct, encoded.indices.to_numpy())


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
