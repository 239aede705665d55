"""Tables whose columns have types: Parquet files, and pandas and Polars frames. None of these libraries is required."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Damaged, Unreadable, Window
from femtowatch.feeds.storage.spool import Spool
from femtowatch.feeds.tables.columns import Field
from femtowatch.feeds.tables.fields import Column
from femtowatch.feeds.tables.header import Layout, layout_of_names
from femtowatch.feeds.tables.table import Table
from femtowatch.topics.decode import ReportDecoder

PARQUET = b"PAR1"
_BLOCK_ROWS = 1 << 18
_NESTED = ("rsrp", "gains")
_GAPS = ("None", "nan", "<NA>", "NaT")
_SAMPLE_ROWS = 100
_UNIX_EPOCH = np.datetime64(0, "us")

# Takes a library's own column, and whether numbers and times may stay as they are.
Converter = Callable[[Any, bool], Field]


def library_of(thing: object) -> str | None:
    """`pandas` or `polars`, if it is a DataFrame of either."""
    kinds = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(thing).__mro__)
    return next((library for library, name in kinds if name == "DataFrame" and library in ("pandas", "polars")), None)


def messages(data: Any) -> list[dict[str, Any]] | None:
    """The rows of a frame that holds whole messages, as a JSON Lines file gives it; None for a flat table."""
    if library_of(data) == "polars":
        if not any(kind.is_nested() for name, kind in data.schema.items() if name in _NESTED):
            return None
        rows = data.to_dicts()
    elif any(isinstance(value, dict) for name in _NESTED if name in data for value in data[name].head(_SAMPLE_ROWS)):
        rows = data.to_dict("records")
    else:
        return None
    return list(map(_without_gaps, rows))


def _without_gaps(fields: dict[str, Any]) -> dict[str, Any]:
    """A frame gives every row the fields of all the others."""
    return {
        name: _without_gaps(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if isinstance(value, dict | str) or str(value) not in _GAPS
    }


def frame(data: Any, decoder: ReportDecoder, settings: FeedSettings) -> tuple[Layout, Iterator[Piece]]:
    """A refusal's line is the row's position, from 0."""
    if library_of(data) == "polars":
        columns = data.get_columns()
        convert = _from_polars
    else:
        levels = [data.index.get_level_values(name) for name in data.index.names if name and name not in data.columns]
        columns = [column.reset_index(drop=True) for _, column in data.items()]
        convert = _from_pandas
        columns += [level.to_series().reset_index(drop=True) for level in levels]
    table = Table(_layout([str(column.name) for column in columns], settings), decoder, settings)

    def pieces() -> Iterator[Piece]:
        at = reach = 0
        while at < len(data):
            end = min(reach + _BLOCK_ROWS, len(data))
            block = {used: columns[used][at:end] for used in table.layout.used}
            piece, done = _read(table, block, convert, range(at, end), more=end < len(data))
            at = at + done
            reach = end
            yield piece

    return table.layout, pieces()


def parquet(blocks: Iterable[bytes], decoder: ReportDecoder, settings: FeedSettings) -> tuple[Layout, Iterator[Piece]]:
    """A refusal's line is the row's number, from 1."""
    try:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise Unreadable("a Parquet file: install femtowatch[parquet] to read it") from None
    spool = Spool()  # its index is at its end
    for block in blocks:
        spool.append(block)
    try:
        file = ParquetFile(Window(spool.read_at, 0, spool.size))
        table = Table(_layout(file.schema_arrow.names, settings), decoder, settings)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise Damaged(f"broken Parquet: {error}") from None

    def pieces() -> Iterator[Piece]:
        names = {used: table.layout.names[used] for used in table.layout.used}
        at = 1
        held = list[Any]()
        try:
            for batch in file.iter_batches(_BLOCK_ROWS, columns=list(names.values()), use_threads=False):
                rows = pa.Table.from_batches([*held, batch])
                block = {used: rows[name].combine_chunks() for used, name in names.items()}
                more = at + len(rows) <= file.metadata.num_rows
                piece, done = _read(table, block, _from_arrow, range(at, at + len(rows)), more)
                at = at + done
                held = rows.slice(done).to_batches()
                yield piece
        except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
            raise Damaged(f"broken Parquet: {error}", at) from None

    return table.layout, pieces()


def _layout(names: list[str], settings: FeedSettings) -> Layout:
    layout = layout_of_names(names, settings.columns)
    if lack := layout.lack():
        raise Unreadable(f"the table has {lack}")
    return layout


def _read(table: Table, block: dict[int, Any], convert: Converter, numbers: range, more: bool) -> tuple[Piece, int]:
    """With how many rows are done. The others begin the next block."""
    layout = table.layout
    typed = {layout.own["ts"], *(slot.get("rsrp") for slot in (layout.serving, *layout.heard.values()))}
    columns = {used: convert(column, used in typed) for used, column in block.items()}
    piece, held = table.read(np.arange(numbers.start, numbers.stop), columns, more)
    done = int(held[0]) if len(held) else len(numbers)
    piece.refused[:] = [refusal for refusal in piece.refused if refusal[0] < numbers.start + done]
    return piece, done


def _column(distinct: list[Any], rows: np.ndarray) -> Column:
    """A row of -1 holds nothing."""
    if set(map(type, distinct)) != {str}:
        distinct = ["" if value is None else _text(value) for value in distinct]
    if len(rows) and rows.min() < 0:
        distinct, rows = [*distinct, ""], np.where(rows < 0, len(distinct), rows)
    return Column(distinct, rows.astype(np.int32, copy=False))


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _unix_seconds(utc: np.ndarray) -> np.ndarray:
    return (utc.astype("datetime64[us]") - _UNIX_EPOCH) / np.timedelta64(1, "s")


def _from_pandas(column: Any, typed: bool) -> Field:
    kind = getattr(column.dtype, "kind", "O")
    if typed and kind == "M":
        return _unix_seconds(column.dt.tz_convert(None).to_numpy()) if column.dt.tz else column.to_numpy()
    if typed and kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan) if kind == "f" or column.hasnans else column.to_numpy()
    try:
        rows, distinct = column.factorize()
    except TypeError:
        raise Unreadable(f"the column {column.name!r} holds lists or dicts") from None
    return _column(distinct.tolist(), rows)


def _from_polars(column: Any, typed: bool) -> Field:
    import polars as pl

    if typed and column.dtype == pl.Datetime:
        return _unix_seconds(column.to_numpy()) if column.dtype.time_zone else column.to_numpy()
    if typed and (column.dtype.is_integer() or column.dtype.is_float()):
        return column.to_numpy()
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise Unreadable(f"the column {column.name!r} holds lists or structs")
    texts = column.cast(pl.String)
    distinct = texts.drop_nulls().unique(maintain_order=True)
    rows = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
    return _column(distinct.to_list(), rows.to_numpy())


def _from_arrow(column: Any, typed: bool) -> Field:
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.dictionary_decode()  # a dictionary may list many values that no row has
    if typed and types.is_timestamp(column.type):
        times = column.to_numpy(zero_copy_only=False)
        return _unix_seconds(times) if column.type.tz else times
    if typed and (types.is_integer(column.type) or types.is_floating(column.type)):
        return column.to_numpy(zero_copy_only=False)
    if types.is_nested(column.type):
        raise Unreadable("a column holds lists or structs: write a row per cell heard")
    encoded = column.dictionary_encode()
    return _column(encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy())
