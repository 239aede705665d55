"""The edits that migrations are made of."""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from femtowatch.processors.state.protocol import State, nest, unnest


def each_part(state: State, name: str, change: Callable[[State], State]) -> State:
    """Apply `change` to every part called `name`, such as `fap.trigger`, however deep its owner has nested it."""
    prefixes = {key[: at + len(name)] for key in state if (at := f".{key}".find(f".{name}.")) >= 0}
    for prefix in sorted(prefixes):
        others = {key: array for key, array in state.items() if not key.startswith(f"{prefix}.")}
        state = others | nest(prefix, change(unnest(prefix, state)))
    return state


def records_of(shape: tuple[int, ...], columns: State) -> np.ndarray:
    """Records with a field for each column. A column's further axes are its field's shape."""
    records = np.zeros(shape, [(name, column.dtype, column.shape[len(shape) :]) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def edited(records: np.ndarray, names: Mapping[str, str] = {}, **columns: np.ndarray) -> np.ndarray:
    """The same records, with the fields in `names` under their new names, and with these `columns`, of any shape."""
    old = {names.get(name, name): records[name] for name in records.dtype.names or ()}
    return records_of(records.shape, old | columns)


def msgpack(value: object) -> np.ndarray:
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)
