"""A band's observations as arrays, and state whose axes follow its sensors and transmitters."""

from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import DTypeLike, NDArray

from femtowatch.processors.kernels.index import grown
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

    ARRAYS: ClassVar[Mapping[str, tuple[tuple[str | int, ...], DTypeLike]]]

    def __init__(self) -> None:
        for name, (axes, dtype) in self.ARRAYS.items():
            setattr(self, name, np.zeros([axis if isinstance(axis, int) else 0 for axis in axes], dtype))

    def grow(self, sensors: int, transmitters: int) -> None:
        """Make room for this many in all."""
        for name, (axes, _) in self.ARRAYS.items():
            array = getattr(self, name)
            for position, axis in enumerate(axes):
                if isinstance(axis, str):
                    length = sensors if axis == "s" else transmitters
                    array = grown(array.swapaxes(0, position), length).swapaxes(0, position)
            setattr(self, name, np.ascontiguousarray(array))

    def keep(self, sensors: NDArray[np.bool_], transmitters: NDArray[np.bool_]) -> None:
        """Forget the others, and close up."""
        for name, (axes, _) in self.ARRAYS.items():
            for position, axis in enumerate(axes):
                if isinstance(axis, str):
                    kept = sensors if axis == "s" else transmitters
                    setattr(self, name, getattr(self, name).compress(kept, position))

    def clear(self) -> None:
        for array in self.snapshot().values():
            array[...] = 0

    def snapshot(self) -> State:
        return {name: getattr(self, name) for name in self.ARRAYS}

    def restore(self, state: State) -> None:
        for name, (_, dtype) in self.ARRAYS.items():
            setattr(self, name, conformed(state[name], np.zeros(1, dtype)).view(dtype))


@lru_cache(typed=True)
def as_records(parameters: NamedTuple) -> np.ndarray:
    """A group of parameters as an array of one record, which is far quicker to pass to a kernel."""
    return np.array([parameters], list(get_type_hints(type(parameters)).items()))
