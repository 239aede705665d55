"""Records: the elements of structured arrays, declared as classes so that a type checker knows their fields.

>>> class Visit(Fields):
...     ts: Time
...     levels_dbm: Annotated[np.ndarray, "f4", 2]
>>> visits = blank(Visit, 3)
>>> visits.dtype.names, float(visits["ts"][0])
(('ts', 'levels_dbm'), -1e+18)

A kernel reads and writes a record's fields as attributes, as in `visits[0].ts`.
"""

from functools import cache
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Protocol, TypeVar, get_type_hints

import numpy as np

from femtowatch.processors.state.protocol import conformed

NEVER = -1e18

# A record whose fields are not declared.
Record = Any

Flag = Annotated[bool, "?"]
U8 = Annotated[int, "u1"]
U16 = Annotated[int, "u2"]
U32 = Annotated[int, "u4"]
U64 = Annotated[int, "u8"]
I16 = Annotated[int, "i2"]
I32 = Annotated[int, "i4"]
I64 = Annotated[int, "i8"]
F32 = Annotated[float, "f4"]
F64 = Annotated[float, "f8"]
Time = Annotated[float, "f8", NEVER]  # Unix seconds, NEVER in a new record

Element = TypeVar("Element")


class Records(Protocol[Element]):
    """An array of records, as a kernel sees it."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Element: ...
    def __setitem__(self, index: Any, value: Element, /) -> None: ...


class Fields:
    """Declares a record. A field is one of the types above, another record, or `Annotated[ndarray, type, shape]`.

    A value given to a field is what it holds in a new record.
    """

    dtype: ClassVar[np.dtype]
    new: ClassVar[np.ndarray]
    times: ClassVar[dict[str, Any]]  # the fields that are a Time or a record, with their types

    def __init_subclass__(cls) -> None:
        layout = []
        starts = {}
        cls.times = {}
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if name in Fields.__annotations__:
                continue
            kind, *more = getattr(hint, "__metadata__", [hint])
            shape = more.pop() if more and more != [NEVER] else ()
            if hint == Time or hasattr(kind, "times"):
                cls.times[name] = kind
            layout.append((name, getattr(kind, "dtype", kind), shape))
            starts[name] = getattr(cls, name, more[0] if more else getattr(kind, "new", 0))
        cls.dtype = np.dtype(layout, align=True)
        cls.new = np.zeros((), cls.dtype)
        for name, start in starts.items():
            cls.new[name] = start


def blank(record: type[Fields], *shape: int) -> Any:
    """An array of new records. Padding between fields is zero, so that snapshots repeat."""
    records = np.zeros(shape, record.dtype)
    records[...] = record.new
    return records


def shift_times(records: np.ndarray, record: type[Fields], by_s: float) -> None:
    """Add to every Time field, for a clock that goes back. NEVER and infinity stay far from any time."""
    for name, kind in record.times.items():
        if hasattr(kind, "times"):
            shift_times(records[name], kind, by_s)
        else:
            records[name][records[name] > NEVER] += by_s


def scratch(record: type[Fields]) -> Any:
    """An array of one record of zeros, which takes memory only where it is written."""
    return np.zeros(1, record.dtype)


def restored(stored: np.ndarray, record: type[Fields]) -> Any:
    """Stored records in their present layout, with the very type that the kernels were compiled for."""
    return conformed(stored, record.new).view(record.dtype)


def with_attributes(value: Any) -> Any:
    """A view of a kernel's argument in which plain Python, too, can use the fields of records as attributes."""
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(with_attributes, value))
    if isinstance(value, np.ndarray | np.void) and value.dtype.names and value.dtype.type is np.void:
        view = np.asarray(value).view(_attribute_dtype(value.dtype))
        return view if isinstance(value, np.ndarray) else view[()]
    return value


@cache
def _attribute_dtype(dtype: Any) -> np.dtype:
    if dtype.subdtype:
        return np.dtype((_attribute_dtype(dtype.base), dtype.shape))
    if not dtype.names:
        return dtype
    attributes = {
        name: property(itemgetter(name), lambda self, value, name=name: self.__setitem__(name, value))  # type: ignore[misc]
        for name in dtype.names
    }
    fields = {
        "names": dtype.names,
        "formats": [_attribute_dtype(dtype[name]) for name in dtype.names],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }
    return np.dtype((type("Record", (np.void,), attributes | {"__slots__": ()}), fields))
