"""Unpacks compressed record batches within a limit. aiokafka's own codecs have none."""

from typing import Any

import cramjam
import numpy as np

# A batch of JSON reports unpacks to about ten times its size, and a broker takes 1 MB by default.
MAX_RATIO = 250
ALWAYS_ALLOWED_BYTES = 2 << 20
MAX_BYTES = 32 << 20

_JAVA_SNAPPY = b"\x82SNAPPY\x00"  # then two version numbers, and blocks that each follow their length
_JAVA_SNAPPY_HEADER_BYTES = 16


class TooLargeError(ValueError):
    pass


def unpacked(codec: int, packed: bytes) -> memoryview:
    limit = min(max(MAX_RATIO * len(packed), ALWAYS_ALLOWED_BYTES), MAX_BYTES)
    room = np.empty(limit, np.uint8)  # only the pages that are written cost memory
    try:
        return room.data[: _CODECS[codec](packed, room)]
    except cramjam.DecompressionError:
        raise TooLargeError(f"its compressed batch does not unpack within {limit:,} bytes") from None


def _snappy_into(packed: bytes, room: Any) -> int:
    if not packed.startswith(_JAVA_SNAPPY):
        return cramjam.snappy.decompress_raw_into(packed, room)
    end = _JAVA_SNAPPY_HEADER_BYTES
    size = 0
    while (start := end + 4) <= len(packed):
        end = start + int.from_bytes(packed[end:start])
        size += cramjam.snappy.decompress_raw_into(packed[start:end], room[size:])
    return size


# By their numbers in Kafka's format.
_CODECS: dict[int, Any] = {
    1: cramjam.gzip.decompress_into,
    2: _snappy_into,
    3: cramjam.lz4.decompress_into,
    4: cramjam.zstd.decompress_into,
}
