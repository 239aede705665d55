"""The change from one snapshot to the next, as a snapshot of its own.

A stage's arrays change in small scattered places and grow at the end, so a delta holds the 128-byte lines that differ
and the bytes that were appended. A full snapshot is the delta from nothing. A line's change shows in its 64-bit digest,
which takes a sixteenth of the memory that a copy would.
"""

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.kernels.compiler import entry
from femtowatch.processors.state.protocol import State

_LINE = np.dtype("V128")
_LINE_WORDS = 16
# Changed lines are copied, so past this share the whole array is stored, which takes no copy.
_WHOLE_ABOVE = 0.25
# Of the SplitMix64 finaliser (Steele, Lea and Flood, 2014).
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


class LastSnapshot:
    """The digests of the state as last checkpointed."""

    def __init__(self) -> None:
        self._digests: dict[str, NDArray[np.uint64]] = {}

    def update(self, state: State) -> State:
        """Catch up with `state`, and give the delta. It shares memory with `state`."""
        delta: State = {}
        before = self._digests
        self._digests = {}
        for name, array in state.items():
            live = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            live.flags.writeable = False  # as some are already, which would compile the kernel twice
            lines = live[: len(live) - len(live) % _LINE.itemsize].view(_LINE)
            new = self._digests[name] = _digests(lines.view(np.uint64).reshape(-1, _LINE_WORDS))
            old = before.pop(name, new[:0])[: len(new)]
            kept = len(old)
            places = np.flatnonzero(old != new[:kept])
            if len(places) > _WHOLE_ABOVE * kept:
                kept = 0
                places = places[:0]
            delta |= {
                f"{name}/like": np.empty((0, *array.shape), array.dtype),
                f"{name}/steps": np.diff(places, prepend=0).astype(np.uint32),
                f"{name}/words": lines[places],
                f"{name}/tail": live[kept * _LINE.itemsize :],
            }
        return delta


def apply(state: State, delta: State) -> State:
    """The state after `delta`, whose lines were single words up to format 2. It reuses the memory of both."""
    after = {}
    for name in [name.removesuffix("/like") for name in delta if name.endswith("/like")]:
        like = delta[f"{name}/like"]
        raw = delta[f"{name}/tail"]
        shape = like.shape[1:]
        if kept := int(np.prod(shape)) * like.itemsize - len(raw):
            words = delta[f"{name}/words"]
            old = state[name].reshape(-1).view(np.uint8)[:kept]
            old.view(words.dtype)[delta[f"{name}/steps"].cumsum()] = words
            raw = np.concatenate((old, raw)) if len(raw) else old
        after[name] = raw.view(like.dtype).reshape(shape)
    return after


@entry
def _digests(lines: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Each step is one to one, so a change to one word always shows, and any other but for one time in 2⁶⁴."""
    digests = np.empty(len(lines), np.uint64)
    for line in range(len(lines)):
        digest = np.uint64(0)
        for at in range(_LINE_WORDS):
            digest ^= lines[line, at]
            digest = (digest ^ digest >> np.uint64(30)) * _FIRST
            digest = (digest ^ digest >> np.uint64(27)) * _SECOND
        digests[line] = digest
    return digests
