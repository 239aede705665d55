"""State as bytes, for checkpoints and state files. It holds no code, so reading it runs none."""

import io
import math
import re

import numpy as np
import zstandard

from femtowatch.processors.state.migrations import VERSION, upgraded
from femtowatch.processors.state.protocol import State, Stateful, nest, unnest
from femtowatch.topics.errors import InputError

_MAGIC = b"femtowatch state "
_CHECKED_AT_ONCE = 1 << 14  # compressed bytes


class Parts:
    """The state of several named parts as one."""

    def __init__(self, **parts: Stateful) -> None:
        self._parts = parts

    def snapshot(self) -> State:
        return {key: array for name, part in self._parts.items() for key, array in nest(name, part.snapshot()).items()}

    def restore(self, state: State) -> None:
        for name, part in self._parts.items():
            part.restore(unnest(name, state))


def dumps(state: State) -> bytes:
    """The same state always gives the same bytes: NumPy's `.npy` records in a zstd frame, under a line of text."""
    stored = io.BytesIO()
    stored.write(b"%b%d\n" % (_MAGIC, VERSION))
    with zstandard.ZstdCompressor(level=1, write_checksum=True).stream_writer(stored, closefd=False) as frame:
        aligned = np.array([array.dtype.isalignedstruct for array in state.values()], np.bool_)
        for array in (np.array(list(state), np.str_), aligned, *state.values()):
            np.lib.format.write_array(frame, array, allow_pickle=False)
    return stored.getvalue()


def loads(stored: bytes) -> State:
    """The state in the present format. Raises InputError for bytes that are damaged, or of a later version."""
    return upgraded(*as_stored(stored))


def as_stored(stored: bytes) -> tuple[State, int]:
    """The state as it was written, and its version."""
    if not (title := re.match(_MAGIC + rb"(\d{1,9})\n", stored)):
        raise InputError("not femtowatch's state")
    if not 1 <= (version := int(title[1])) <= VERSION:
        raise InputError(f"state of version {version}; this program reads versions 1 to {VERSION}")
    frame = memoryview(stored)[title.end() :]
    try:
        # One pass for the checksum, and one into the arrays, so that the state is never in memory twice.
        check = zstandard.ZstdDecompressor().decompressobj()
        for at in range(0, len(frame), _CHECKED_AT_ONCE):
            check.decompress(frame[at : at + _CHECKED_AT_ONCE])
        if not check.eof:
            raise ValueError("it is cut short")
        records = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(frame))
        names = _read(records).tolist()
        aligned = _read(records).tolist()
        return {name: _read(records, align) for name, align in zip(names, aligned, strict=True)}, version
    except (zstandard.ZstdError, ValueError) as error:
        raise InputError(f"damaged state: {error}") from None


def _read(records: io.BufferedIOBase, align: bool = False) -> np.ndarray:
    """Not by `read_array`, which leaves stale memory between a record's fields, to be stored at the next save."""
    np.lib.format.read_magic(records)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(records)
    raw = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    array = np.frombuffer(raw[: records.readinto(raw.data)].data, _aligned(dtype) if align else dtype)
    return array.reshape(shape, order="F" if is_fortran else "C")


def _aligned(dtype: np.dtype) -> np.dtype:
    """`.npy` keeps the offsets but not the flag, without which numba would compile every kernel again."""
    if dtype.subdtype:
        return np.dtype((_aligned(dtype.base), dtype.shape))
    return np.dtype([(name, _aligned(dtype[name])) for name in dtype.names], align=True) if dtype.names else dtype
