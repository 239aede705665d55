"""Lets a caller look at the MBS stage at fixed steps of event time, however the feed is cut into batches."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from femtowatch.topics.triggers import Triggers

STEP_S = 300.0


class Steps:
    def __init__(self) -> None:
        # Called before the first row of each step, with the stamp of the row before it and its own.
        self.listener: Callable[[float, float], object] | None = None
        self._last = -math.inf

    def cut(self, merged: Triggers) -> Iterator[Triggers]:
        """Yields the rows of each step. The caller decides on them before it asks for the next."""
        if not self.listener:
            yield merged
            return
        stamps = np.append(self._last, merged.rows["stamp"])
        first = 0
        steps = np.floor(stamps / STEP_S)
        for end in np.flatnonzero(steps[1:] != steps[:-1]).tolist():
            if end > first:
                yield merged[first:end]
            self.listener(float(stamps[end]), float(stamps[end + 1]))
            first = end
        self._last = float(stamps[-1])
        yield merged[first:]
