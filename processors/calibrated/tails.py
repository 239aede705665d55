"""Turns the false-alarm budget into a threshold on the score.

With perfect predictions, healthy cells pass a score `s` at most exp(-s) times a second. Real feeds have heavier
tails. So the peaks of the suspicions that were refuted are kept, their tail is extended to the budget, and the
higher of the two thresholds holds.
"""

import numpy as np

from femtowatch.processors.calibrated.compiled import entry

PEAK_BINS = 160
_BIN_NATS = 0.5
_LOWEST_PEAK = 9.0  # lower ones do not all reach the MBS agent
_TAIL_PEAKS = 150
_PRIOR_PEAKS = 40  # weight of the assumption that the tail is as theory has it
_AIM = 0.4  # of the budget, for each test


@entry
def peak_bin(score: float) -> int:
    return min(max(int(score / _BIN_NATS), 0), PEAK_BINS - 1)


def threshold(false_alarms_per_cell_day: float, peaks: np.ndarray, watched_s: float) -> float:
    """The score at which to raise an alarm, given a histogram of refuted peaks over `watched_s` cell-seconds."""
    mean_gap_s = 86_400 / false_alarms_per_cell_day
    above = np.cumsum(peaks[::-1])[::-1]
    start = max(int(_LOWEST_PEAK / _BIN_NATS), int(np.count_nonzero(above >= _TAIL_PEAKS)) - 1)
    count, allowed = above[start], _AIM * max(watched_s, 1.0) / mean_gap_s
    least = float(np.log(mean_gap_s))
    if count <= allowed:
        return least
    # The tail is taken as exponential. Its scale comes from the bulk, since the very top holds real, brief faults.
    excess = np.interp(-count / np.e**1.5, -above, np.arange(PEAK_BINS) - start) * _BIN_NATS
    weight = count + _PRIOR_PEAKS
    scale = max(1.0, (count * excess / 1.5 + _PRIOR_PEAKS) / weight - weight**-0.5)  # less its standard error
    return float(max(least, start * _BIN_NATS + scale * np.log(count / allowed)))
