"""Corrects stated gains by the levels that scans measure on the same links.

A scanned level is the true gain times the transmitter's power, and a stated gain is the true one
times an error. So for each transmitter, with the mean taken over the sensors that have both,

    ln correctionᵢ = ln(levelᵢ / statedᵢ) − mean ln(level / stated)

The mean stands for the unknown power, which keeps estimates in the user's unit.

>>> scanned = ScannedGains()
>>> scanned.grow(sensors=3, transmitters=1)
>>> scanned.levels_mw[:, 0] = 4e-9, 1e-9, 0
>>> scanned.corrected(np.arange(3), np.ones((3, 1))).ravel().round(2)
array([2. , 0.5, 1. ])
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from femtowatch.processors.kernels.index import Index
from femtowatch.processors.sensing.arrays import BandArrays, Floats, exp, log

LevelsOf = Callable[[str], Mapping[str, float]]  # a sensor's scanned levels in mW, by transmitter


class ScannedGains(BandArrays):
    ARRAYS: ClassVar = {"levels_mw": (("s", "t"), np.float64)}  # 0 where no scan lists the link
    levels_mw: np.ndarray

    def update(self, sensors: Index, transmitters: Index, levels_of: LevelsOf) -> None:
        self.clear()
        for name, sensor in sensors.numbers.items():
            for cell, level_mw in levels_of(name).items():
                if cell in transmitters.numbers:
                    self.levels_mw[sensor, transmitters.numbers[cell]] = level_mw

    def corrected(self, sensor: np.ndarray, gains: Floats) -> Floats:
        """`gains` has a row for each of `sensor`."""
        if not self.levels_mw.any():
            return gains
        levels_mw = self.levels_mw[sensor]
        both = (levels_mw > 0) & (gains > 0)
        log_ratios = log(np.divide(levels_mw, gains, out=np.ones_like(gains), where=both))
        return gains * exp(np.where(both, log_ratios - log_ratios.sum(axis=0) / both.sum(axis=0).clip(min=1), 0))
