"""The Shiryaev-Roberts statistic of a silent cell: dead, against healthy.

Wald's test needs a start, and a cell can die at any moment after its last sighting. So the likelihood ratios of all
those starts are summed. With misses i worth nᵢ nats, each gapᵢ seconds after the one before,

    R = Σ gapᵢ × exp(nᵢ + nᵢ₊₁ + …) = exp(nats) × window_s,    window_s = Σ gapᵢ × exp(−(n₁ + … + nᵢ₋₁))

and the score is ln R = nats + ln(window_s). For a healthy cell R grows by one each second on average, so it passes T
at most once in T seconds.
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import F32, I32, Fields, Records, Time

NO_PHONE = -1
_NO_WINDOW_S = 1e-9  # keeps the logarithm finite


class Miss(Fields):
    ts: Time = 0.0
    nats: F32
    weak_nats: F32  # the part that a drop in power would explain
    expected_dbm: F32
    fap: I32
    phone: I32
    rows: I32  # that were merged into this one


@hot_kernel
def added_window_s(p: Parameters, gap_s: float, nats_before: float) -> float:
    """One term of the window: the time in which the cell could have died, discounted by the evidence before it."""
    return min(max(gap_s, 0.0), p.most_window_s) * np.exp(-nats_before)


@hot_kernel
def sum_misses(
    p: Parameters, misses: Records[Miss], count: int, since: float, left_out: int, discount_nats: float
) -> tuple[float, float, int]:
    """The nats, the window and the number of phones (up to 3) of the misses after `since`.

    Those of the phone `left_out` are skipped, and each of the others is worth `discount_nats` less.
    """
    nats = window_s = 0.0
    previous = since
    first = NO_PHONE
    second = NO_PHONE
    phones = 0
    for at in range(count):
        miss = misses[at]
        if miss.ts <= since or miss.phone == left_out:
            continue
        window_s += added_window_s(p, miss.ts - previous, nats)
        previous = max(previous, miss.ts)
        nats += max(miss.nats - discount_nats * miss.rows, 0.0)
        if phones < 3 and miss.phone != first and miss.phone != second:
            phones = phones + 1
            second = first
            first = miss.phone
    return nats, window_s, phones


@hot_kernel
def score_of(nats: float, window_s: float) -> float:
    return nats + np.log(window_s + _NO_WINDOW_S)
