"""A band's observations as arrays, and state whose axes follow its sensors and transmitters."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import DTypeLike, NDArray

from femtowatch.processors.kernels.compiler import entry
from femtowatch.processors.state.protocol import State, conformed

Floats = NDArray[np.float64]


class Step(NamedTuple):
    """One band's observations at one time, a row each. A sensor may have any number of rows."""

    sensor: NDArray[np.int64]
    gains: Floats  # rows × transmitters
    power: Floats
    noise_var: Floats  # 0 where it is not stated


class BandArrays:
    """Named arrays that start as zeros. An axis is `s` for sensors, `t` for transmitters, or a fixed length."""

    ARRAYS: ClassVar[Mapping[str, tuple[tuple[str | int, ...], DTypeLike]]] = {}

    def __init__(self) -> None:
        for name, (axes, dtype) in self.ARRAYS.items():
            setattr(self, name, np.zeros([axis if isinstance(axis, int) else 0 for axis in axes], dtype))

    def grow(self, sensors: int, transmitters: int) -> None:
        """Make room for this many in all."""
        lengths: dict[Any, Any] = {"s": sensors, "t": transmitters}
        for name, (axes, _) in self.ARRAYS.items():
            array = getattr(self, name)
            larger = np.zeros([lengths.get(axis, axis) for axis in axes], array.dtype)
            larger[tuple(map(slice, array.shape))] = array
            setattr(self, name, larger)

    def keep(self, sensors: NDArray[np.bool_], transmitters: NDArray[np.bool_]) -> None:
        """Forget the others, and close up."""
        for name, (axes, _) in self.ARRAYS.items():
            for position, axis in enumerate(axes):
                if isinstance(axis, str):
                    setattr(
                        self, name, getattr(self, name).compress(sensors if axis == "s" else transmitters, position)
                    )

    def clear(self) -> None:
        for array in self.snapshot().values():
            array[...] = 0

    def snapshot(self) -> State:
        return {name: getattr(self, name) for name in self.ARRAYS}

    def restore(self, state: State) -> None:
        for name, (_, dtype) in self.ARRAYS.items():
            setattr(self, name, conformed(state[name], np.zeros(1, dtype)).view(dtype))


def exp(values: Floats) -> Floats:
    """Numpy's `exp` and `log`, like its matrix products, round differently on each processor. A kernel's do not."""
    return _exp(values.ravel()).reshape(values.shape)


def log(values: Floats) -> Floats:
    return _log(values.ravel()).reshape(values.shape)


@entry
def _exp(values: Floats) -> Floats:
    return np.exp(values)


@entry
def _log(values: Floats) -> Floats:
    return np.log(values)


@lru_cache(typed=True)
def as_records(parameters: NamedTuple) -> np.ndarray:
    """A group of parameters as an array of one record, which is far quicker to pass to a kernel."""
    return np.array([parameters], list(get_type_hints(type(parameters)).items()))
