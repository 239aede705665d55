"""A town's spectral observations. FAPs listen to each other, and some also hear transmitters that go on and off.

A neighbourhood is FAPs that are joined by their strongest links, and that share a slot in which to listen. A cell's
reference signal lies on one of three sets of subcarriers, by its PCI, and each set in each neighbourhood is a band.
A sensor reads the sum of every link in its band, with slow fading on each, an energy detector's noise, and its own
noise floor taken off. The gains that it states have a fixed log-normal error, and it omits those far under the floor.
Left out: macrocells, leakage from other bands, and changes of power with load.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from femtowatch.simulator.town.layout import Layout, nearest
from femtowatch.simulator.town.radio import SUBCARRIERS_DB
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import Fault
from femtowatch.topics.messages import Observation

NOISE_FLOOR_DBM = -97.0  # 10 MHz, with a noise figure of 7 dB
DETECTOR_SAMPLES = 100_000  # 10 ms at 10 MHz
FADING_DB = 0.1  # neither end of a link moves
MAX_BAND_FAPS = 16
OTHERS_PER_FAP = 0.1
OTHER_POWER_DB = -3.0  # against a FAP's
OTHER_SWITCH_S = 300.0
_NEAREST = 8
_LISTED_UNDER_FLOOR_DB = 30.0


class Sensors:
    """Powers are in mW. A FAP that is off the air stops sensing too."""

    def __init__(self, layout: Layout, town: Town, seed: int) -> None:
        self._town = town
        self._rng = np.random.default_rng([seed, 4])
        self._layout = layout
        senses = self._rng.random(layout.faps) < town.sensor_share
        group = self._rng.integers(town.sensing_groups, size=layout.faps)
        self._bands = [
            _Band(f"band-{number:04}-{own}", faps[group[faps] == own], faps[senses[faps]], layout, town, self._rng)
            for number, faps in enumerate(_neighbourhoods(layout))
            for own in np.unique(group[faps])
        ]
        self.in_range = {name for band in self._bands for name in band.in_range}
        """The FAPs that some other FAP's sensor hears above its noise floor."""

    def observe(self, since: float, until: float, faults: Sequence[Fault]) -> Iterator[Observation]:
        """Those with `since <= ts < until`, in order. Call it on consecutive windows."""
        period_s = self._town.sensing_period_s
        for tick in range(math.ceil(since / period_s), math.ceil(until / period_s)):
            ts = round(tick * period_s, 3)
            share = np.ones(self._layout.faps)
            for fault in faults:
                if fault.start <= ts < fault.end:
                    share[self._layout.index[fault.cell]] = 10 ** (-fault.loss_db / 10)
            for band in self._bands:
                yield from band.observe(ts, share, self._rng)


class _Band:
    def __init__(
        self, name: str, faps: NDArray, sensors: NDArray, layout: Layout, town: Town, rng: np.random.Generator
    ) -> None:
        self._name = name
        self._faps = faps
        self._sensors = sensors
        self._sensor_names = [layout.names[sensor] for sensor in sensors]
        loss_db = layout.loss_db(faps, sensors[:, None])
        # Each other transmitter stands in a house next to a FAP's, so it is heard alike, but for its own shadowing.
        hosts = np.flatnonzero(rng.random(len(faps)) < OTHERS_PER_FAP)
        others_db = np.maximum(loss_db[:, hosts], 80) + rng.normal(0, town.shadowing_db, (len(sensors), len(hosts)))
        loss_db[sensors[:, None] == faps] = np.inf  # a FAP does not transmit while it listens
        power_dbm = layout.cells.rs_dbm[faps] + SUBCARRIERS_DB
        power_dbm = np.append(power_dbm, power_dbm[hosts] + OTHER_POWER_DB)
        loss_db = np.hstack((loss_db, others_db))
        level_dbm = power_dbm - loss_db
        self._level_mw = 10 ** (level_dbm / 10)
        self._fading = rng.standard_normal(level_dbm.shape)
        self._kept_fading = math.exp(-town.sensing_period_s / town.fading_s)
        self._switch_chance = -math.expm1(-town.sensing_period_s / OTHER_SWITCH_S)
        self._others_on = rng.random(len(hosts)) < 0.5

        names = [layout.names[fap] for fap in faps] + [f"other-{fap:04}" for fap in faps[hosts]]
        stated = 10 ** ((rng.normal(0, town.gain_scatter_db, loss_db.shape) - loss_db) / 10)
        listed = level_dbm > NOISE_FLOOR_DBM - _LISTED_UNDER_FLOOR_DB
        self._gains = [
            {names[column]: float(f"{gains[column]:.3g}") for column in np.flatnonzero(shown)}
            for gains, shown in zip(stated, listed, strict=True)
        ]
        heard = (level_dbm[:, : len(faps)] > NOISE_FLOOR_DBM).any(axis=0)
        self.in_range = [layout.names[fap] for fap in faps[heard]]

    def observe(self, ts: float, share: NDArray, rng: np.random.Generator) -> list[Observation]:
        self._others_on ^= rng.random(len(self._others_on)) < self._switch_chance
        self._fading *= self._kept_fading
        self._fading += math.sqrt(1 - self._kept_fading**2) * rng.standard_normal(self._fading.shape)
        faded_mw = self._level_mw * np.exp(self._fading * (FADING_DB * math.log(10) / 10))
        floor_mw = 10 ** (NOISE_FLOOR_DBM / 10)
        total_mw = faded_mw @ np.concatenate((share[self._faps], self._others_on)) + floor_mw
        read_mw = total_mw * rng.normal(1, DETECTOR_SAMPLES**-0.5, len(total_mw)) - floor_mw
        rows = zip(self._sensor_names, read_mw.tolist(), self._gains, share[self._sensors].tolist(), strict=True)
        return [Observation(ts, name, self._name, mw, gains) for name, mw, gains, alive in rows if alive and gains]


def _neighbourhoods(layout: Layout) -> list[NDArray]:
    """Join FAPs link by link, the strongest first, while a group stays small."""
    sites_m = layout.sites_m[: layout.faps]
    if layout.faps < 2:
        return []
    near = nearest(sites_m, sites_m, _NEAREST + 1)[:, 1:]  # without itself
    loss_db = layout.loss_db(np.arange(layout.faps)[:, None], near)
    group = [[fap] for fap in range(layout.faps)]
    for first, rank in zip(*np.unravel_index(np.argsort(loss_db, axis=None), loss_db.shape), strict=True):
        one = group[first]
        other = group[near[first, rank]]
        if one is not other and len(one) + len(other) <= MAX_BAND_FAPS:
            one += other
            for fap in other:
                group[fap] = one
    return [np.sort(members) for fap, members in enumerate(group) if members[0] == fap and len(members) > 1]
