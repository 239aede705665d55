"""What every estimator takes and gives."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.sensing.arrays import BandArrays, Floats, Step


class Fit(NamedTuple):
    power: Floats  # of each transmitter, in the unit of the readings over that of the gains
    ambiguous: list[list[int]]  # groups of transmitters that cannot be told apart
    iterations: int = 0
    messages: int = 0  # between sensors


class Estimator(BandArrays):
    """This one estimates nothing, for a band of which only the changes are wanted."""

    def step(self, step: Step) -> Fit:
        """Take the next step, whose gains have a column for each transmitter that there is room for."""
        return Fit(np.zeros(step.gains.shape[1]), [])
