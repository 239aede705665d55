"""Arrow's columns as ours."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables.columns import Column, Field


def words(texts: list[str]) -> Any:
    """Each text as a list of the words between its blanks."""
    return compute.ascii_split_whitespace(compute.ascii_trim_whitespace(pa.array(texts, pa.string())))


def column_at(lists: Any, place: int) -> Any:
    """A `Column` of the items at one place in each list."""
    return field(compute.list_element(lists, place))


def field(column: Any, typed: bool = False) -> Field:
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
