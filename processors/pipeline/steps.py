"""Lets a caller look at the MBS stage at fixed steps of event time, however the feed is cut into batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from femtowatch.topics.triggers import Triggers


@dataclass
class Steps:
    # Called before the first row of each step, with the stamp of the row before it and its own.
    listener: Callable[[float, float], object] | None = None
    step_s: float = 300.0
    since: float = -math.inf  # all the time before this is one step, and so is all the time after `until`
    until: float = math.inf
    last: float = -math.inf  # the stamp of the last row

    def cut(self, merged: Triggers) -> Iterator[Triggers]:
        """Yields the rows of each step. The caller decides on them before it asks for the next."""
        if not self.listener:
            yield merged
            return
        stamps = np.append(self.last, merged.rows["stamp"])
        first = 0
        steps = np.floor(stamps.clip(self.since, self.until) / self.step_s)
        for end in np.flatnonzero(steps[1:] != steps[:-1]).tolist():
            if end > first:
                yield merged[first:end]
            self.listener(float(stamps[end]), float(stamps[end + 1]))
            first = end
        self.last = float(stamps[-1])
        yield merged[first:]
