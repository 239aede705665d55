"""Checkpoints as changelog records.

A chain is one worker's full snapshot of a partition, and the deltas that follow it. Each is cut into pieces, keyed
`<chain>/<link>/<piece>`, and counts only once all its pieces are there: so a checkpoint is atomic.

No key is ever written twice, so neither compaction nor a frozen old worker can replace newer state with older. A worker
deletes only chains that it knew of before it began one that is now complete, so the newest complete chain is never
deleted. Any complete checkpoint is right, because the input is read again from its position; the furthest saves time.
"""

import math
import secrets
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from femtowatch.processors.state import codec
from femtowatch.processors.state.migrations import upgraded
from femtowatch.processors.state.protocol import State
from femtowatch.streams.worker import deltas
from femtowatch.topics.errors import InputError

VERSION = 1
PIECE_BYTES = 512 * 1024
# A new chain begins when the deltas outweigh the snapshot, or are this many: that bounds the time to recover.
MAX_LINKS = 120

_KEY = b"%b/%d/%d"  # chain, link, piece
_HEADER = struct.Struct("<HIq")  # version, pieces in this link, input position


Records = Mapping[Any, bytes | None]  # the newest value of each key; None if it was deleted


class Checkpoint(NamedTuple):
    """A partition's state at one input position, compressed, and so safe from further changes."""

    position: int
    keys: list[bytes]
    data: bytes
    replaces: list[bytes]  # to be deleted once this is written

    def records(self) -> Iterator[tuple[bytes, bytes]]:
        header = _HEADER.pack(VERSION, len(self.keys), self.position)
        for number, key in enumerate(self.keys):
            yield key, header + self.data[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]


class ChainWriter:
    """Of one partition, for as long as one worker owns it. Each checkpoint must be written before the next."""

    def __init__(self, found: Records) -> None:
        self._keys = [key for key, value in found.items() if value is not None]
        self._link_bytes: list[int] = []

    def capture(self, state: State, position: int) -> Checkpoint:
        """It compresses straight from the live arrays, so the state is never in memory twice."""
        replaces: list[bytes] = []
        links = self._link_bytes
        if not links or len(links) >= MAX_LINKS or sum(links[1:]) > links[0]:
            replaces = self._keys
            self._keys = []
            self._chain = secrets.token_hex(8).encode()
            self._last = deltas.LastSnapshot()
            links.clear()
        data = codec.dumps(self._last.update(state))
        keys = [_KEY % (self._chain, len(links), piece) for piece in range(math.ceil(len(data) / PIECE_BYTES))]
        self._keys += keys
        links.append(len(data))
        return Checkpoint(position, keys, data, replaces)


def recover(records: Records) -> tuple[State, int] | None:
    """The furthest complete checkpoint among a partition's records, and its input position."""
    found = {key: value for key, value in records.items() if value is not None}
    if any(len(value) < _HEADER.size or _HEADER.unpack_from(value)[0] != VERSION for value in found.values()):
        raise InputError(f"it holds a record that is not a checkpoint of version {VERSION}")
    chains = [list(_complete_links(found, key.removesuffix(b"/0/0"))) for key in filter(None, found)]
    if not (links := max(filter(None, chains), key=_position, default=None)):
        return None
    state: State = {}
    for pieces in links:
        delta, version = codec.as_stored(b"".join(memoryview(p)[_HEADER.size :] for p in pieces))
        state = deltas.apply(state, delta)
    return upgraded(state, version), _position(links)


def _complete_links(found: Mapping[bytes, bytes], chain: bytes) -> Iterator[list[bytes]]:
    link = 0
    while first := found.get(_KEY % (chain, link, 0)):
        pieces = [found.get(_KEY % (chain, link, piece), b"") for piece in range(_HEADER.unpack_from(first)[1])]
        if not all(pieces):
            return
        yield pieces
        link += 1


def _position(links: list[list[bytes]]) -> int:
    return _HEADER.unpack_from(links[-1][0])[2]
