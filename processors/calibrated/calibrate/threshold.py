"""Turns the false-alarm budget into a threshold on the score, in nats.

With true chances, a healthy cell passes a score `s` at most exp(−s) times a second. That gives

    threshold = ln(86,400 / false_alarms_per_cell_day)

Real feeds differ. So the peaks of the suspicions that were refuted are kept, and an exponential tail is fitted to the
highest and extended to half of the budget. A heavy tail raises the threshold without limit. A light one, as where the
last miss overshoots by much, lowers it by at most 0.7 once it is well measured.

>>> peaks = np.zeros(PEAK_BINS)
>>> round(threshold(Parameters(), peaks, watched_s=1e7), 1)
18.3
>>> peaks[20:40] = 30
>>> round(threshold(Parameters(), peaks, watched_s=1e7), 1)
26.6
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.compiler import hot_entry

PEAK_BINS = 160
_BIN_NATS = 0.5


@hot_entry
def peak_bin(score: float) -> int:
    return min(max(int(score / _BIN_NATS), 0), PEAK_BINS - 1)


def threshold(p: Parameters, peaks: np.ndarray, watched_s: float, prior_peaks: int | None = None) -> float:
    """The score at which to raise an alarm, given a histogram of refuted peaks over `watched_s` cell-seconds."""
    above = np.cumsum(peaks[::-1])[::-1]
    start = max(peak_bin(p.lowest_peak_nats), int(np.count_nonzero(above >= p.tail_peaks)) - 1)
    count = above[start]
    allowed = p.budget_share * max(watched_s, 1.0) / np.exp(p.threshold_nats)
    # Peaks over the threshold are alarms, and are not counted. So a light tail is believed only if few would be.
    least = p.threshold_nats
    if count >= p.tail_peaks * max(allowed, 1.0):
        least -= p.spare_nats
    if count <= allowed:
        return least
    # The tail's scale comes from the bulk, since the very top holds real, brief faults.
    excess = np.interp(-count / np.e**p.tail_fit_nats, -above, np.arange(PEAK_BINS) - start) * _BIN_NATS
    prior_peaks = prior_peaks or p.prior_peaks
    weight = count + prior_peaks
    standard_error = weight**-0.5
    scale = max(1.0, (count * excess / p.tail_fit_nats + prior_peaks) / weight - standard_error)
    return float(max(least, start * _BIN_NATS + scale * np.log(count / allowed)))
