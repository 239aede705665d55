"""Checkpoints as changelog records.

A chain is one worker's full snapshot of a partition, and the deltas that follow it. Each is cut into pieces, keyed
`<chain>/<link>/<piece>`, and counts only once all its pieces are there: so a checkpoint is atomic.

No key is ever written twice, so neither compaction nor a frozen old worker can replace newer state with older. A worker
deletes only chains that it knew of before it began one that is now complete, so the newest complete chain is never
deleted. Any complete checkpoint is right, because the input is read again from its position; the furthest saves time.
"""

import secrets
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from femtowatch.processors.state import codec
from femtowatch.processors.state.migrations import upgraded
from femtowatch.processors.state.protocol import State
from femtowatch.streams.worker import deltas
from femtowatch.topics.errors import InputError

VERSION = 1
PIECE_BYTES = 512 * 1024
# A new chain begins when the deltas outweigh the snapshot, or are this many: that bounds the time to recover.
MAX_LINKS = 120

_HEADER = struct.Struct("<HIq")  # version, pieces in this link, input position


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A partition's state at one input position, safe from further changes."""

    key: str
    position: int
    delta: State
    replaces: list[bytes]  # to be deleted once this is written

    def records(self) -> dict[bytes, bytes]:
        """Compresses, so call it in a thread."""
        data = memoryview(codec.dumps(self.delta))
        starts = range(0, len(data), PIECE_BYTES)
        header = _HEADER.pack(VERSION, len(starts), self.position)
        return {f"{self.key}/{n}".encode(): header + data[at : at + PIECE_BYTES] for n, at in enumerate(starts)}


class ChainWriter:
    """Of one partition, for as long as one worker owns it. Each checkpoint must be `written` before the next."""

    def __init__(self, found: Iterable[bytes] = ()) -> None:
        self._keys = list(found)
        self._chain = ""
        self._link_bytes: list[int] = []
        self._last = deltas.LastSnapshot()

    def capture(self, state: State, position: int) -> Checkpoint:
        replaces: list[bytes] = []
        links = self._link_bytes
        if not links or len(links) >= MAX_LINKS or sum(links[1:]) > links[0]:
            replaces = self._keys
            self._keys = []
            self._chain = secrets.token_hex(8)
            self._link_bytes = []
            self._last = deltas.LastSnapshot()
        return Checkpoint(f"{self._chain}/{len(self._link_bytes)}", position, self._last.update(state), replaces)

    def written(self, records: Mapping[bytes, bytes]) -> int:
        """Gives their size in bytes."""
        self._keys += records
        self._link_bytes.append(sum(map(len, records.values())))
        return self._link_bytes[-1]


def recover(records: Mapping[bytes, bytes]) -> tuple[State, int] | None:
    """The furthest complete checkpoint among a partition's records, and its input position."""
    chains: dict[bytes, dict[int, dict[int, bytes]]] = defaultdict(lambda: defaultdict(dict))
    for key, value in records.items():
        if len(value) < _HEADER.size or _HEADER.unpack_from(value)[0] != VERSION or key.count(b"/") != 2:
            raise InputError(f"it holds a record that is not a checkpoint of version {VERSION}")
        chain, link, piece = key.split(b"/")
        chains[chain][int(link)][int(piece)] = value
    if not (complete := [links for chain in chains.values() if (links := _complete_links(chain))]):
        return None
    links = max(complete, key=_position)
    state: State = {}
    for pieces in links:
        delta, version = codec.as_stored(b"".join(memoryview(p)[_HEADER.size :] for p in pieces))
        state = deltas.apply(state, delta)
    return upgraded(state, version), _position(links)


def _complete_links(chain: Mapping[int, dict[int, bytes]]) -> list[list[bytes]]:
    links: list[list[bytes]] = []
    while (pieces := chain.get(len(links))) and 0 in pieces and len(pieces) == _HEADER.unpack_from(pieces[0])[1]:
        links.append([pieces[number] for number in range(len(pieces))])
    return links


def _position(links: list[list[bytes]]) -> int:
    return _HEADER.unpack_from(links[-1][0])[2]
