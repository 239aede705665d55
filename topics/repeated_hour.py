"""Chooses between the two meanings of a local time in the hour that repeats when clocks go back.

A time is taken as the first pass through that hour, unless it would then lie too far behind its feed or behind its own
source (a serving cell or a sensor). Only earlier messages count, so batch boundaries change nothing.
"""

import math
from statistics import median_high

import msgspec
import numpy as np
from numpy.typing import NDArray

_RECENT_SOURCES = 5  # their median is the feed's time, so that no single clock sets it
_MARGIN_S = 600.0
_MAX_SOURCES = 200_000
_NEXT_CHANGE_S = 30 * 86_400  # a time this much later belongs to another year's change


def sources_of(names: list[str], serving: NDArray[np.int32], eci: NDArray[np.int64] | None) -> list[str]:
    """Each report's serving cell, with its ECI if it has one, since two sites may use one PCI."""
    cells = list(map(names.__getitem__, serving.tolist()))
    if eci is None:
        return cells
    return [f"{cell} {number}" if number else cell for cell, number in zip(cells, eci.tolist(), strict=True)]


class RepeatedHour(msgspec.Struct):
    """What one ordered stream has shown in the hours around the change."""

    expected: float = 0.0  # roughly when the stream begins, if known; it settles the very first time
    lag_s: float = 0.0  # the most that a time has been behind the feed's: about the length of its batches
    recent: list[tuple[str, float]] = []  # the latest sources, each with its last time
    last: dict[str, float] = {}  # each source's last time within the repeated hour

    def settle(self, source: str, ts: float, repeat_s: float) -> float:
        """`ts` or `ts + repeat_s`, whichever continues the stream. `repeat_s` is 0 for a time with one meaning."""
        if self.recent and ts - self.recent[-1][1] > _NEXT_CHANGE_S:
            self.lag_s = 0.0
            self.recent = []
            self.last = {}
        feed_ts = median_high([time for _, time in self.recent]) if self.recent else None
        if repeat_s:
            if self._is_second_pass(source, ts, repeat_s, feed_ts):
                ts += repeat_s
            if source in self.last or len(self.last) < _MAX_SOURCES:
                self.last[source] = ts
        elif ts < self.last.get(source, ts):
            del self.last[source]  # it has yet to reach the repeated hour
        if feed_ts is not None:
            self.lag_s = max(self.lag_s, feed_ts - ts)
        others = [pair for pair in self.recent if pair[0] != source]
        self.recent = [*others[1 - _RECENT_SOURCES :], (source, ts)]
        return ts

    def settle_all(
        self, sources: list[str], ts: NDArray[np.float64], repeat_s: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """`repeat_s` is as `times.repeats` gives it."""
        rows = zip(sources, ts.tolist(), repeat_s.tolist(), strict=True)
        return np.array(
            [ts if math.isnan(later_s) else self.settle(source, ts, later_s) for source, ts, later_s in rows]
        )

    def _is_second_pass(self, source: str, first: float, repeat_s: float, feed_ts: float | None) -> bool:
        half_s = repeat_s / 2
        if feed_ts is None:
            return abs(first + repeat_s - self.expected) < half_s
        usual_lag_s = self.lag_s + _MARGIN_S
        if feed_ts - first > max(usual_lag_s, half_s):
            return True
        # Where batches are long, the feed's time says little, and a smaller step back in the source has to decide.
        return self.last.get(source, first) - first > (half_s if usual_lag_s <= half_s else _MARGIN_S)
