"""Triggers as compact messages, numbered so that the MBS agent can drop repeats.

A message is a version byte, then one zstd frame with a checksum: a JSON header, and the rows column by column.
Each column is split into its bytes, so that the ones that never change cost nothing.
"""

import math
import struct
from dataclasses import dataclass

import msgspec
import numpy as np
import xxhash
import zstandard
from numpy.typing import NDArray

from femtowatch.topics.errors import InputError
from femtowatch.topics.triggers import NO_CELL, ROW, Triggers

VERSION = 1
MAX_MESSAGE_BYTES = 500_000  # well under Kafka's default of 1 MB
# Ticks come once a second, and the MBS agent should not wait that long for a partition with nothing else to say.
CLOCK_EVERY_S = 0.25
_MAX_ROWS = 20_000
_MAX_UNPACKED_BYTES = 64 << 20
_MIN_BYTES_FOR_BLOCKS = 4096
_HEADER_LENGTH = struct.Struct("<I")

_PACKED_ROW = np.dtype(
    [
        ("step_ms", "<i8"),  # since the stamp of the row before
        ("age_ms", "<i8"),  # 0 for no `ts`; else 1 more than `stamp − ts`, or that difference if it is negative
        ("cell", "<i4"),  # 1 more than the index, so that NO_CELL is 0
        ("fap", "<i4"),
        ("value", "<f4"),
        ("expected", "<f4"),
        ("observed", "<f4"),
        ("phone", "<u2"),
        ("kind", "u1"),
    ]
)
_COPIED_FIELDS = ("value", "expected", "observed", "phone", "kind")


@dataclass(frozen=True, slots=True)
class Message:
    """A run of one source's rows. An `idle` one has none, and says that the source has no input waiting."""

    source: str
    first_row: int
    triggers: Triggers
    idle: bool = False
    clock: float = 0.0  # no later row has a stamp under this


class _Header(msgspec.Struct, array_like=True):
    source: str
    first_row: int
    idle: bool
    rows: int
    first_stamp_ms: int
    lead_ms: int  # of the clock over that stamp
    planes: list[int]  # the bytes of a packed row that are not always zero
    names: list[str]


class Sender:
    """Numbers one source's rows and deals them to the shards of the triggers topic."""

    def __init__(self, source: str, shards: int = 1) -> None:
        self.source = source
        self._sent = np.zeros(shards, np.int64)
        self._clock_told = [0.0] * shards

    def pack(self, triggers: Triggers, clock: float = 0.0) -> list[tuple[int, bytes]]:
        """Each message with its shard. A cell's rows go to one shard, and ticks to all.

        The sender's `clock` goes with the last rows, or alone if it has moved far enough.
        """
        packed = []
        for shard, part in enumerate(self._deal(triggers)):
            if len(part) or clock >= self._clock_told[shard] + CLOCK_EVERY_S:
                packed += [(shard, payload) for payload in self._fit(shard, part, clock)]
                self._clock_told[shard] = max(clock, 0.0)
        return packed

    def heartbeat(self, held_from: float = math.inf) -> list[tuple[int, bytes]]:
        """Tell every shard that this source has no input waiting, but for a message of time `held_from`."""
        return self._to_all(idle=True, clock=held_from if math.isfinite(held_from) else 0.0)

    def keep_alive(self) -> list[tuple[int, bytes]]:
        """Tell every shard only that this source is still there, and must be waited for."""
        return self._to_all(idle=False, clock=0.0)

    def _to_all(self, idle: bool, clock: float) -> list[tuple[int, bytes]]:
        messages = (Message(self.source, sent, Triggers.empty(), idle, clock) for sent in self._sent.tolist())
        return list(enumerate(map(pack, messages)))

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"sent": self._sent}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        if len(state["sent"]) != len(self._sent):
            raise InputError(f"the triggers topic had {len(state['sent'])} partitions, and now has {len(self._sent)}")
        self._sent = state["sent"]

    def _deal(self, triggers: Triggers) -> list[Triggers]:
        shards = len(self._sent)
        if shards == 1:
            return [triggers]
        triggers = triggers.compact()
        cell = triggers.rows["cell"]
        home = np.array([*(shard_of(name, shards) for name in triggers.names), -1])[cell]
        return [triggers[(home == shard) | (cell == NO_CELL)] for shard in range(shards)]

    def _fit(self, shard: int, part: Triggers, clock: float) -> list[bytes]:
        message = Message(self.source, int(self._sent[shard]), part, clock=clock)
        if len(part) <= _MAX_ROWS and len(payload := pack(message)) <= MAX_MESSAGE_BYTES:
            self._sent[shard] += len(part)
            return [payload]
        return self._fit(shard, part[: len(part) // 2], 0.0) + self._fit(shard, part[len(part) // 2 :], clock)


def shard_of(cell: str, shards: int) -> int:
    return xxhash.xxh3_64_intdigest(cell.encode()) % shards


def rounded(triggers: Triggers) -> Triggers:
    """A copy with times to the millisecond, which is exactly what `unpack(pack(...))` gives."""
    copy = triggers.copy()
    times = copy.rows.view(np.float64).reshape(-1, ROW.itemsize // 8)[:, :2]  # `stamp` and `ts`
    times[:] = _ms(times) / 1000
    return copy


def pack(message: Message) -> bytes:
    triggers = message.triggers.compact()
    rows = triggers.rows
    packed = np.empty(len(triggers), _PACKED_ROW)
    stamp_ms = _ms(rows["stamp"])
    ts_ms = _ms(rows["ts"])
    age_ms = stamp_ms - ts_ms
    packed["step_ms"] = np.diff(stamp_ms, prepend=stamp_ms[:1])
    packed["age_ms"] = np.where(ts_ms == 0, 0, age_ms + (age_ms >= 0))
    packed["cell"] = rows["cell"] + 1
    packed["fap"] = rows["fap"] + 1
    for field in _COPIED_FIELDS:
        packed[field] = rows[field]
    planes = np.ascontiguousarray(packed.view(np.uint8).reshape(len(rows), _PACKED_ROW.itemsize).T)
    used = np.flatnonzero(planes.any(axis=1)).tolist()
    first_stamp_ms = int(stamp_ms[0]) if len(rows) else 0
    lead_ms = round(1000 * max(message.clock, stamp_ms[-1] / 1000 if len(rows) else 0)) - first_stamp_ms
    header = msgspec.json.encode(
        _Header(
            message.source, message.first_row, message.idle, len(rows), first_stamp_ms, lead_ms, used, triggers.names
        )
    )
    return bytes([VERSION]) + _compress([_HEADER_LENGTH.pack(len(header)) + header, *(planes[at].data for at in used)])


def unpack(payload: bytes | None) -> Message:
    """Raises InputError for a message that is damaged, or of another version."""
    if not payload or payload[0] != VERSION:
        raise InputError(f"not a trigger message of version {VERSION}, the only one that this program reads")
    try:
        return _unpack(payload[1:])
    except (zstandard.ZstdError, msgspec.DecodeError, struct.error, ValueError, IndexError, OverflowError) as error:
        raise InputError(f"a damaged trigger message: {error}") from None


def _unpack(frame: bytes) -> Message:
    if not 0 <= zstandard.frame_content_size(frame) <= _MAX_UNPACKED_BYTES:
        raise ValueError("too large")
    body = zstandard.decompress(frame)
    planes_at = _HEADER_LENGTH.size + _HEADER_LENGTH.unpack_from(body)[0]
    header = msgspec.json.decode(body[_HEADER_LENGTH.size : planes_at], type=_Header)
    if header.rows > _MAX_ROWS:
        raise ValueError("too many rows")
    planes = np.zeros((_PACKED_ROW.itemsize, header.rows), np.uint8)
    planes[header.planes] = np.frombuffer(body, np.uint8, offset=planes_at).reshape(len(header.planes), header.rows)
    packed = planes.T.ravel().view(_PACKED_ROW)
    rows = np.zeros(header.rows, ROW)
    stamp_ms = header.first_stamp_ms + packed["step_ms"].cumsum()
    age_ms = packed["age_ms"]
    rows["stamp"] = stamp_ms / 1000
    rows["ts"] = np.where(age_ms == 0, 0, stamp_ms - age_ms + (age_ms > 0)) / 1000
    for field in ("cell", "fap"):
        # Compiled kernels index by these without checking.
        if packed[field].view(np.uint32).max(initial=0) > len(header.names):
            raise ValueError("a row names no cell")
        rows[field] = packed[field] - 1
    for field in _COPIED_FIELDS:
        rows[field] = packed[field]
    clock = (header.first_stamp_ms + header.lead_ms) / 1000
    return Message(header.source, header.first_row, Triggers(header.names, rows), header.idle, clock)


def _compress(blocks: list[bytes | memoryview]) -> bytes:
    """A block has an entropy code of its own, which is most of the gain on columns."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    size = sum(map(len, blocks))
    if size < _MIN_BYTES_FOR_BLOCKS:
        return compressor.compress(b"".join(blocks))
    stream = compressor.compressobj(size=size)
    parts = [stream.compress(block) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for block in blocks[:-1]]
    return b"".join([*parts, stream.compress(blocks[-1]), stream.flush()])


def _ms(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    """A time that is unknown, NaN or infinite, is 0."""
    return np.rint(np.where(np.isfinite(seconds), seconds, 0) * 1000).astype(np.int64)
