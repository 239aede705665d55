"""State as named arrays, which a checkpoint can store without knowing what they mean."""

from typing import Any, Protocol

import msgspec
import numpy as np
import orjson

State = dict[str, np.ndarray]


class Stateful(Protocol):
    def snapshot(self) -> State:
        """Views of the live state, good until the next batch. Restoring them and going on changes no output."""

    def restore(self, state: State) -> None:
        """Adopt a snapshot's arrays, which must be writable and no one else's."""


def pack(value: Any) -> np.ndarray:
    """Hold a JSON value in an array."""
    return np.frombuffer(orjson.dumps(value), np.uint8)


def unpack(array: np.ndarray) -> Any:
    return orjson.loads(array.tobytes())


def encoded(value: object) -> np.ndarray:
    """Structs and plain values as an array, for a snapshot."""
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)


def decoded(stored: np.ndarray, shape: Any = Any) -> Any:
    return msgspec.msgpack.decode(stored.tobytes(), type=shape)


def nest(prefix: str, state: State) -> State:
    """Name a part's state for storing inside its owner's."""
    return {f"{prefix}.{name}": array for name, array in state.items()}


def unnest(prefix: str, state: State) -> State:
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}


def conformed(stored: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """Stored records in the layout of `blank`, a new record: a field that they lack starts as it does there."""
    if stored.dtype == blank.dtype:
        return stored
    records = np.zeros(stored.shape, blank.dtype)
    for name in blank.dtype.names or ():
        records[name] = stored[name] if name in (stored.dtype.names or ()) else blank.reshape(-1)[0][name]
    return records
