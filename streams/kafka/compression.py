"""Unpacks compressed record batches within a limit. aiokafka's own codecs have none."""

import contextlib
import importlib
import struct
from collections.abc import Callable
from typing import Any

import cramjam
import numpy as np

# A batch of JSON reports unpacks to about ten times its size, and a broker takes 1 MB by default.
MAX_RATIO = 250
ALWAYS_ALLOWED_BYTES = 2 << 20
MAX_BYTES = 32 << 20

_JAVA_SNAPPY = b"\x82SNAPPY\x00"  # then two version numbers, and blocks that each follow their length
_JAVA_SNAPPY_HEADER_BYTES = 16
_BLOCK_LENGTH = struct.Struct(">I")
# aiokafka's compiled reader, and the one that it uses where that is not built.
READERS = ("aiokafka.record._crecords.default_records", "aiokafka.record.default_records")


class TooLargeError(ValueError):
    pass


class Decoder:
    """Takes the place of one of aiokafka's `*_decode` functions."""

    total_bytes = 0  # unpacked by all decoders so far

    def __init__(self, unpack_into: Callable[[Any, Any], int]) -> None:
        self._unpack_into = unpack_into

    def __call__(self, packed: bytes | memoryview) -> bytes:
        limit = min(max(MAX_RATIO * len(packed), ALWAYS_ALLOWED_BYTES), MAX_BYTES)
        room = np.empty(limit, np.uint8)  # only the pages that are written cost memory
        try:
            size = self._unpack_into(bytes(packed), room)
        except cramjam.DecompressionError:
            raise TooLargeError(f"its compressed batch does not unpack within {limit:,} bytes") from None
        Decoder.total_bytes += size
        return room[:size].tobytes()


def _snappy_into(packed: bytes, room: Any) -> int:
    if not packed.startswith(_JAVA_SNAPPY):
        return cramjam.snappy.decompress_raw_into(packed, room)
    at = _JAVA_SNAPPY_HEADER_BYTES
    size = 0
    while at + _BLOCK_LENGTH.size <= len(packed):
        start = at + _BLOCK_LENGTH.size
        at = start + _BLOCK_LENGTH.unpack_from(packed, at)[0]
        size += cramjam.snappy.decompress_raw_into(packed[start:at], room[size:])
    return size


DECODERS = {
    "gzip_decode": Decoder(cramjam.gzip.decompress_into),
    "lz4_decode": Decoder(cramjam.lz4.decompress_into),
    "snappy_decode": Decoder(_snappy_into),
    "zstd_decode": Decoder(cramjam.zstd.decompress_into),
}


def install() -> None:
    """From now on, every consumer of this process raises TooLargeError for a batch past the limit."""
    for reader in READERS:
        with contextlib.suppress(ImportError):
            vars(importlib.import_module(reader)).update(DECODERS)
