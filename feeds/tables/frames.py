"""Tables whose columns have types: Parquet files, and pandas and Polars frames.

Arrow is imported only when a table is read, because it takes memory that a feed of JSON has no use for.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Damaged, Unreadable
from femtowatch.feeds.storage.spool import Spool
from femtowatch.feeds.tables.header import Layout, layout_of_names
from femtowatch.topics.decode import ReportDecoder

PARQUET = b"PAR1"
_BLOCK_ROWS = 1 << 18
_NESTED = ("rsrp", "gains")
_GAPS = ("None", "nan", "<NA>", "NaT")
_SAMPLE_ROWS = 100


def library_of(thing: object) -> str | None:
    """`pandas` or `polars`, if it is a DataFrame of either."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(thing).__mro__ if kind.__name__ == "DataFrame")
    return next((library for library in libraries if library in ("pandas", "polars")), None)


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
    import pyarrow as pa

    from femtowatch.feeds.tables import table

    if library_of(data) == "polars":
        columns = data.get_columns()
    else:
        levels = [data.index.get_level_values(name) for name in data.index.names if name and name not in data.columns]
        columns = [column for _, column in data.items()] + levels

    def converted(column: Any) -> Any:
        try:
            return column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column)
        except (pa.ArrowException, OverflowError):  # numbers and text in one column
            return pa.array(column.astype("string"))

    layout = _layout([str(column.name) for column in columns], settings)
    rows = pa.table({str(used): converted(columns[used]) for used in layout.used})
    blocks = (rows.slice(at, _BLOCK_ROWS) for at in range(0, len(rows), _BLOCK_ROWS))
    return layout, table.pieces(_numbered(blocks, 0), layout, decoder, settings)


def parquet(blocks: Iterable[bytes], decoder: ReportDecoder, settings: FeedSettings) -> tuple[Layout, Iterator[Piece]]:
    """A refusal's line is the row's number, from 1."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    from femtowatch.feeds.tables import table

    @contextmanager
    def as_damage() -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
            raise Damaged(f"broken Parquet: {error}") from None

    with as_damage():
        file = ParquetFile(Spool().write(blocks))  # its index is at its end
        layout = _layout(file.schema_arrow.names, settings)

    def pieces() -> Iterator[Piece]:
        names = [layout.names[used] for used in layout.used]
        with as_damage():
            batches = file.iter_batches(_BLOCK_ROWS, columns=names, use_threads=False)
            tables = (pa.table(batch.select(names)) for batch in batches)
            yield from table.pieces(_numbered(tables, 1), layout, decoder, settings)

    return layout, pieces()


def _layout(names: list[str], settings: FeedSettings) -> Layout:
    layout = layout_of_names(names, settings.columns)
    if lack := layout.lack():
        raise Unreadable(f"the table has {lack}")
    return layout


def _numbered(blocks: Iterable[Any], first: int) -> Iterator[tuple[np.ndarray, Any, dict[int, str]]]:
    for rows in blocks:
        yield first + np.arange(len(rows)), rows, {}
        first += len(rows)
