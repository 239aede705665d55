"""The change from one snapshot to the next, as a snapshot of its own.

A stage's arrays change in small scattered places and grow at the end, so a delta holds the 8-byte words that differ
and the bytes that were appended. A full snapshot is the delta from nothing.
"""

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.state.protocol import State

WORD = 8
# Compared a stretch at a time, so that the work stays in the processor's cache.
_STRETCH_WORDS = 1 << 16
# A changed word costs its place as well, so past this share it is cheaper to store the whole array.
_WHOLE_ABOVE = 0.5


class LastSnapshot:
    """A copy of the state as last checkpointed."""

    def __init__(self) -> None:
        self._bytes: dict[str, NDArray[np.uint8]] = {}

    def update(self, state: State) -> State:
        """Catch up with `state`, and give the delta. It shares no memory with `state`, and is good until next time."""
        delta: State = {}
        before = self._bytes
        self._bytes = {}
        for name, array in state.items():
            live = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self._bytes[name], kept, places = _catch_up(before.get(name, live[:0]), live)
            delta |= {
                f"{name}/like": np.empty((0, *array.shape), array.dtype),
                f"{name}/steps": np.diff(places, prepend=0).astype(np.uint32),
                f"{name}/words": self._bytes[name][:kept].view(np.uint64)[places],
                f"{name}/tail": self._bytes[name][kept:],
            }
        return delta


def apply(state: State, delta: State) -> State:
    """The state after `delta`. It reuses the memory of both."""
    after = {}
    for name in [name.removesuffix("/like") for name in delta if name.endswith("/like")]:
        like = delta[f"{name}/like"]
        raw = delta[f"{name}/tail"]
        shape = like.shape[1:]
        if kept := int(np.prod(shape)) * like.itemsize - len(raw):
            old = state[name].reshape(-1).view(np.uint8)
            old[:kept].view(np.uint64)[delta[f"{name}/steps"].cumsum()] = delta[f"{name}/words"]
            raw = _with_tail(old, kept, raw)
        after[name] = raw.view(like.dtype).reshape(shape)
    return after


def _catch_up(copy: NDArray[np.uint8], live: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], int, NDArray[np.int64]]:
    """The new copy, how many of its bytes were patched and not replaced, and the words that changed among them."""
    kept = min(len(copy), len(live)) // WORD * WORD
    old = copy[:kept].view(np.uint64)
    new = live[:kept].view(np.uint64)
    places = [np.empty(0, np.int64)]
    changed = 0
    for start in range(0, len(new), _STRETCH_WORDS):
        stretch = slice(start, start + _STRETCH_WORDS)
        differ = np.flatnonzero(old[stretch] != new[stretch])
        old[stretch][differ] = new[stretch][differ]
        places.append(differ + start)
        if (changed := changed + len(differ)) > _WHOLE_ABOVE * len(new):
            return _with_tail(copy, 0, live), 0, places[0]
    return _with_tail(copy, kept, live[kept:]), kept, np.concatenate(places)


def _with_tail(array: NDArray[np.uint8], kept: int, tail: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if len(array) != kept + len(tail) or not len(array):
        return np.concatenate((array[:kept], tail))
    array[kept:] = tail
    return array
