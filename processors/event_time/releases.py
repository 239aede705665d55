"""What the watermark and the merge give out: messages in order, each stamped with the event-time clock."""

import math
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.event_time.kinds import T


class Release(NamedTuple, Generic[T]):
    batch: T
    stamps: NDArray[np.float64]  # the clock at each message
    shift_s: float  # negative if the clock went back before this batch: add it to every stored time


class Clocked(Generic[T]):
    """A late message takes the clock's time as its stamp. So stamps fall only after `_set_back`."""

    clock = -math.inf  # the newest time released, in Unix seconds
    _shift_s = 0.0

    def _stamped(self, batch: T, ts: NDArray[np.float64]) -> Release[T]:
        release = Release(batch, np.maximum.accumulate(np.maximum(ts, self.clock)), self._shift_s)
        self.clock = float(release.stamps[-1])
        self._shift_s = 0.0
        return release

    def _set_back(self, ts: float) -> None:
        self._shift_s += ts - self.clock
        self.clock = ts
