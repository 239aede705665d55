"""Keeps the few cells with the highest counts in a fixed number of slots."""

import numpy as np

from femtowatch.processors.kernels.compiler import hot_inline


@hot_inline
def slot_for(cell: int, cells: np.ndarray, counts: np.ndarray) -> int:
    """The slot that holds `cell`, or else the one with the least count."""
    rarest = 0
    for slot, count in enumerate(counts):
        if cells[slot] == cell and count:
            return slot
        if count < counts[rarest]:
            rarest = slot
    return rarest
