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
_TAIL_PEAKS = 60
_PRIOR_PEAKS = 12  # weight of the assumption that the tail is as theory has it
_AIM = 0.5  # of the budget


@entry
def peak_bin(score: float) -> int:
    return min(max(int(score / _BIN_NATS), 0), PEAK_BINS - 1)


def threshold(false_alarms_per_cell_day: float, peaks: np.ndarray, watched_s: float) -> float:
    """The score at which to raise an alarm, given a histogram of refuted peaks over `watched_s` cell-seconds."""
    mean_gap_s = 86_400 / false_alarms_per_cell_day
    above = np.cumsum(peaks[::-1])[::-1]
    start = max(int(_LOWEST_PEAK / _BIN_NATS), int(np.count_nonzero(above >= _TAIL_PEAKS)) - 1)
    count, excess = above[start], peaks[start:] @ (np.arange(PEAK_BINS - start) + 0.5) * _BIN_NATS
    # The tail is taken as exponential, with its mean excess as its scale.
    scale = max(1.0, (excess + _PRIOR_PEAKS) / (count + _PRIOR_PEAKS))
    allowed = _AIM * max(watched_s, 1.0) / mean_gap_s
    measured = start * _BIN_NATS + scale * np.log(count / allowed) if count > allowed else 0.0
    return float(max(np.log(mean_gap_s), measured))
