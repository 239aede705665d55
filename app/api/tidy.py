"""What the Python API returns: lists that can also become pandas or Polars frames."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, ClassVar, Self, TypeVar

import msgspec

from femtowatch.api.cell_status import CellStatus
from femtowatch.topics.messages import Event

T = TypeVar("T")

_TIMES = ("ts", "last_heard", "since", "raised_at", "evidence.since")
_TEXTS = ("id", "event", "cell", "kind", "state")


class _Rows(list[T]):
    _ALWAYS: ClassVar[tuple[str, ...]]  # the columns that even an empty frame has

    def __add__(self, others: Iterable[T]) -> Self:  # type: ignore[override]
        return type(self)([*self, *others])

    def to_pandas(self) -> Any:
        """A row for each item. Times are in UTC, and a nested field is a column such as `evidence.phones`."""
        import pandas

        types = dict.fromkeys(_TIMES, "datetime64[us, UTC]") | dict.fromkeys(_TEXTS, "string")
        return pandas.DataFrame({name: pandas.Series(of, dtype=types.get(name)) for name, of in self._columns()})

    def to_polars(self) -> Any:
        """As `to_pandas`."""
        import polars

        types = dict.fromkeys(_TIMES, polars.Datetime("us", "UTC")) | dict.fromkeys(_TEXTS, polars.String)
        return polars.DataFrame(
            [polars.Series(name, of, types.get(name), strict=False) for name, of in self._columns()]
        )

    def _columns(self) -> Iterator[tuple[str, list[Any]]]:
        rows = [dict(_flat(msgspec.to_builtins(item))) for item in self]
        for name in dict.fromkeys([*self._ALWAYS, *(name for row in rows for name in row)]):
            values = [row.get(name) for row in rows]
            yield name, [ts and datetime.fromtimestamp(ts, UTC) for ts in values] if name in _TIMES else values


class Events(_Rows[Event]):
    """Alarms and notices, as the dicts of the alarms topic."""

    _ALWAYS = ("ts", "event", "cell", "kind", "last_heard", "id")


class CellStates(_Rows[CellStatus]):
    _ALWAYS = CellStatus.__struct_fields__


class Evidence(_Rows[dict[str, Any]]):
    """One cell's status at steps of time, each with its `ts`, and `silent_s` since the cell was last heard."""

    _ALWAYS = ("ts", "silent_s", *CellStatus.__struct_fields__)


def _flat(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and not prefix:
            yield from _flat(value, f"{name}.")
        else:
            yield prefix + name, value
