"""The support: which transmitters are on.

It minimises `(θ − m)ᵀΛ(θ − m)` over θ ≥ 0, for the information matrix Λ and the unconstrained mean
m. Backward elimination then drops each transmitter whose squared z-score, θₖ² / var θₖ, is under
its threshold. Two transmitters are ambiguous if swapping them adds less than that to the sum.
"""

import numpy as np

from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.sensing.least_squares import (
    DEPENDENT,
    make_non_negative,
    product,
    significance,
    solution,
    sweep,
    sweep_in,
    tableau_of,
)
from femtowatch.processors.sensing.parameters import AdaptiveParameters


@kernel
def refit(
    params: AdaptiveParameters, information: np.ndarray, mean: np.ndarray, active: np.ndarray, needed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The powers, and a group number for each transmitter. `active` is the last support, and becomes the new one.

    A transmitter stays in if its squared z-score reaches `needed`. The others' powers are refitted with no shrinkage,
    so they have no bias. Transmitters that share a group cannot be told apart.
    """
    tableau = tableau_of(information, product(information, mean))
    swept = sweep_in(tableau, information, active)
    make_non_negative(tableau, information, swept)
    while True:
        weakest = _weakest(tableau, swept, active, needed)
        if weakest < 0:
            break
        sweep(tableau, swept, weakest)
    active[:] = swept
    group = np.arange(len(mean))
    for on in range(len(mean)):
        for off in range(len(mean)):
            if (
                swept[on]
                and not swept[off]
                and _could_replace(params, tableau, information, swept, on, off, needed[on])
            ):
                group[group == group[off]] = group[on]
    return solution(tableau, swept), group


@kernel
def _weakest(tableau: np.ndarray, swept: np.ndarray, was_active: np.ndarray, needed: np.ndarray) -> int:
    """Newcomers go first, so that the power does not flit between two transmitters that look alike."""
    weakest = -1
    lowest = np.inf
    for transmitter in range(len(swept)):
        share = significance(tableau, transmitter) / needed[transmitter]
        if swept[transmitter] and share < 1:
            rank = share + was_active[transmitter]
            if rank < lowest:
                weakest = transmitter
                lowest = rank
    return weakest


@kernel
def _could_replace(
    params: AdaptiveParameters,
    tableau: np.ndarray,
    information: np.ndarray,
    swept: np.ndarray,
    on: int,
    off: int,
    needed: float,
) -> bool:
    """Whether the data would fit about as well with `off` transmitting instead of `on`."""
    rate = tableau[on, off]
    unexplained = max(tableau[off, off], 0.0)
    variance = -tableau[on, on]
    if rate <= 0 or rate**2 * information[on, on] <= np.sqrt(DEPENDENT) * information[off, off]:
        return False
    instead = tableau[on, -1] / rate
    added_chi2 = instead * (instead * unexplained - 2 * tableau[off, -1])
    if added_chi2 >= needed or rate**2 < params.alike_ratio * variance * unexplained:  # the second: `on` is merely weak
        return False
    for other in range(len(swept)):
        left = tableau[other, -1] - instead * tableau[other, off]
        if swept[other] and other != on and left < 0 and left**2 > -needed * tableau[other, other]:
            return False
    return True
