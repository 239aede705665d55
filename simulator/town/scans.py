"""A town's network listen: FAPs scan for their neighbours, and may read the carrier's total power.

Each FAP keeps a schedule of its own, and sends nothing while it is off the air. Every link fades
slowly, by `link_fading_db` over about an hour. A scan adds the error of a reading and the chance of
a miss, as a phone's report does. A total power is the sum of the links over the whole carrier, with
the receiver's noise floor. Left out: changes of power with load.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from femtowatch.simulator.town.layout import Layout
from femtowatch.simulator.town.radio import SUBCARRIERS_DB
from femtowatch.simulator.town.sensing import NOISE_FLOOR_DBM
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import Fault
from femtowatch.topics.messages import MAX_RSRP_DBM, Scan, TotalPower

BAND = "carrier"
FADING_S = 3600.0
IN_RANGE_SHARE = 0.25  # of some sensor's total power


class Scanners:
    def __init__(self, layout: Layout, town: Town, seed: int) -> None:
        self._town = town
        self._layout = layout
        self._rng = np.random.default_rng([seed, 5])
        self._sensors = np.flatnonzero(self._rng.random(layout.faps) < town.sensor_share)
        self._near = layout.near(layout.sites_m[self._sensors])
        self._level_dbm = layout.cells.rs_dbm[self._near] - layout.loss_db(self._near, self._sensors[:, None])
        self._level_dbm[self._near == self._sensors[:, None]] = -np.inf
        self._fading = self._rng.standard_normal(self._near.shape)
        self._faded_at = np.full(len(self._sensors), -np.inf)
        self._phase = self._rng.random((2, len(self._sensors)))
        share = 10 ** ((self._level_dbm + SUBCARRIERS_DB - _total_dbm(self._level_dbm)[:, None]) / 10)
        self.in_range = {layout.names[cell] for cell in self._near[share > IN_RANGE_SHARE]}
        """The cells that make a quarter of the total power at some sensor."""

    def observe(self, since: float, until: float, faults: Sequence[Fault]) -> Iterator[Scan | TotalPower]:
        """Those with `since <= ts < until`, in order. Call it on consecutive windows."""
        town = self._town
        due = [*self._due(0, town.scan_period_s, since, until), *self._due(1, town.total_power_period_s, since, until)]
        start, end, loss_db = np.zeros((3, len(self._layout.names)))
        for fault in faults:
            cell = self._layout.index[fault.cell]
            start[cell] = fault.start
            end[cell] = fault.end
            loss_db[cell] = fault.loss_db
        for ts, kind, row in sorted(due):
            sensor = self._sensors[row]
            if start[sensor] <= ts < end[sensor] and loss_db[sensor] == math.inf:
                continue
            name = self._layout.names[sensor]
            near = self._near[row]
            level_dbm = self._faded(row, ts) - np.where((start[near] <= ts) & (ts < end[near]), loss_db[near], 0)
            if kind:
                power_dbm = float(_total_dbm(level_dbm)) + self._rng.normal(0, town.total_power_noise_db)
                yield TotalPower(ts, name, BAND, round(power_dbm, 2))
            else:
                yield Scan(ts, name, self._heard(near, level_dbm))

    def _due(self, kind: int, period_s: float, since: float, until: float) -> Iterator[tuple[float, int, int]]:
        for row, phase in enumerate(self._phase[kind].tolist() if period_s else ()):
            for tick in range(math.ceil(since / period_s - phase), math.ceil(until / period_s - phase)):
                yield round((tick + phase) * period_s, 3), kind, row

    def _faded(self, row: int, ts: float) -> NDArray[np.float64]:
        kept = math.exp((self._faded_at[row] - ts) / FADING_S)
        fading = self._fading[row]
        fading[:] = kept * fading + math.sqrt(1 - kept**2) * self._rng.standard_normal(len(fading))
        self._faded_at[row] = ts
        return self._level_dbm[row] + self._town.link_fading_db * fading

    def _heard(self, near: NDArray, level_dbm: NDArray) -> dict[str, float]:
        read_dbm = np.minimum((level_dbm + self._rng.normal(0, self._town.noise_db, len(near))).round(), MAX_RSRP_DBM)
        heard = (read_dbm > self._town.floor_dbm) & (self._rng.random(len(near)) >= self._town.miss_rate)
        names = self._layout.names
        return {names[cell]: dbm for cell, dbm in zip(near[heard].tolist(), read_dbm[heard].tolist(), strict=True)}


def _total_dbm(level_dbm: NDArray) -> NDArray:
    return 10 * np.log10((10 ** ((level_dbm + SUBCARRIERS_DB) / 10)).sum(axis=-1) + 10 ** (NOISE_FLOOR_DBM / 10))
