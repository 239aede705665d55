"""The COD paper's world (section VII): moving phones that hear every FAP, through shadowing drawn anew each round.

The package's docstring lists the choices that the paper leaves open.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from femtowatch.simulator.truth import DAY_S, Fault, Stretch, Truth
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.messages import MAX_RSRP_DBM

START = 1_767_225_600.0
FAPS = 100
USERS = 1000
SIDE_M = 1000.0
ROUND_S = 0.1
CARRIER_MHZ = 2500
SHADOWING_DB = 8.0
NOISE_DBM = -100.0  # thermal noise in 5 MHz, and a noise figure of 7 dB
SAMPLES = 5000  # a millisecond of 5 MHz
HOUSE_M = 10.0
WALL_DB = 7.0
POWER_RANGE_DBM = (0.0, 20.0)
TARGET_SNR_DB = 10.0
LISTED_SNR_DB = -6.0

# COD's settings in this world. Its readings scatter about the noise as eq. 2 says, so the trigger needs no margin.
SETTINGS: dict[str, Any] = {
    "cod_noise_dbm": NOISE_DBM,
    "cod_samples": SAMPLES,
    "cod_round_s": ROUND_S,
    "cod_margin_db": 0.0,
}


def path_loss_db(distance_m: NDArray[np.floating]) -> NDArray[np.floating]:
    """ITU-R M.1225's indoor model in the FAP's house; beyond it, its pedestrian model and one COST 231 outer wall."""
    decades = np.log10(np.maximum(distance_m, 1))
    outdoors_db = 40 * (decades - 3) + (30 * math.log10(CARRIER_MHZ) + 49 + WALL_DB)
    return np.where(distance_m <= HOUSE_M, 37 + 30 * decades, outdoors_db)


def cut(batch: ReportBatch) -> ReportBatch:
    """What phones would send: no entry at noise level, and no report from a phone that hears nothing."""
    listed = np.flatnonzero(batch.rsrp_dbm > NOISE_DBM + 10 * math.log10(1 + 10 ** (LISTED_SNR_DB / 10)))
    start = np.searchsorted(listed, batch.start)
    whole = replace(batch, start=start, cell=batch.cell[listed], rsrp_dbm=batch.rsrp_dbm[listed])
    return whole.take(np.flatnonzero(np.diff(start)))


class Walkers:
    """Random waypoint by its timed form: a walk of 2 to 6 s at up to 10 m/s, then a pause of up to 1 s."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self._rng = rng
        self._unfolded_m = rng.uniform(0, SIDE_M, (count, 2))
        self._velocity = np.zeros((count, 2))
        self._walking = np.zeros(count, np.bool_)
        self._left_s = np.zeros(count)

    @property
    def places_m(self) -> NDArray[np.float64]:
        """Walks bounce off the edges."""
        return SIDE_M - np.abs(self._unfolded_m % (2 * SIDE_M) - SIDE_M)

    def step(self) -> None:
        done = np.flatnonzero(self._left_s <= 0)
        walks = self._walking[done] = ~self._walking[done]
        speed, turn, length = self._rng.random((3, len(done)))
        heading = np.column_stack((np.cos(math.tau * turn), np.sin(math.tau * turn)))
        self._velocity[done] = np.where(walks, 10 * speed, 0)[:, None] * heading
        self._left_s[done] = np.where(walks, 2 + 4 * length, length)
        self._unfolded_m += self._velocity * ROUND_S
        self._left_s -= ROUND_S


@dataclass(frozen=True, slots=True)
class Round:
    reports: ReportBatch  # every phone lists every FAP
    excess: NDArray[np.float32]  # (phones, FAPs): r / N₀ − 1
    would_list: NDArray[np.bool_]  # (phones, FAPs): were the FAP alive, it would stand out from the noise


class World:
    """One random topology. FAPs transmit at `power_dbm`, or under power control if that is None."""

    def __init__(self, seed: int, power_dbm: float | None = None) -> None:
        self._rng = np.random.default_rng(seed)
        self.names = [f"fap-{index:04d}" for index in range(FAPS)]
        self.sites_m = self._rng.uniform(0, SIDE_M, (FAPS, 2))
        sites = zip(self.names, self.sites_m.tolist(), strict=True)
        self.inventory = Inventory({name: CellInfo(name, area="mbs-0", x_m=x, y_m=y) for name, (x, y) in sites})
        self.rounds = 0
        self._walkers = Walkers(self._rng, USERS)
        self._phones = self._rng.integers(1, 2**64, USERS, np.uint64)
        self.power_dbm = self._controlled_power_dbm() if power_dbm is None else np.full(FAPS, power_dbm)

    @property
    def now(self) -> float:
        return round(START + self.rounds * ROUND_S, 3)

    def next_round(self, dead: NDArray[np.bool_]) -> Round:
        """Move the phones, and draw their readings by eqs. 1 and 2 while the FAPs marked `dead` are off the air."""
        self._walkers.step()
        loss_db = self._loss_db()
        shadowing, scatter = self._rng.standard_normal((2, *loss_db.shape), np.float32)
        snr_db = (self.power_dbm - NOISE_DBM).astype(np.float32) - loss_db + SHADOWING_DB * shadowing
        snr = np.where(dead, 0, np.exp(snr_db * (math.log(10) / 10)))
        reading = (1 + snr) * (1 + scatter / math.sqrt(SAMPLES))
        reports = ReportBatch(
            self.names,
            np.round(self.now + ROUND_S * np.linspace(0.01, 1, USERS), 3),
            self._phones,
            snr.argmax(axis=1).astype(np.int32),
            np.arange(USERS + 1) * FAPS,
            np.tile(np.arange(FAPS, dtype=np.int32), USERS),
            np.minimum(NOISE_DBM + 10 * np.log10(reading), MAX_RSRP_DBM).ravel(),
        )
        self.rounds += 1
        return Round(reports, reading - 1, snr_db > LISTED_SNR_DB)

    def _loss_db(self) -> NDArray[np.floating]:
        x_m, y_m = self._walkers.places_m.astype(np.float32).T[:, :, None]
        site_x_m, site_y_m = self.sites_m.astype(np.float32).T
        return path_loss_db(np.sqrt((x_m - site_x_m) ** 2 + (y_m - site_y_m) ** 2))

    def _controlled_power_dbm(self) -> NDArray[np.float64]:
        """The least power that gives the median phone nearest to each FAP the target signal-to-noise ratio."""
        loss_db = self._loss_db()
        nearest = loss_db.argmin(axis=1)
        own = (loss_db[nearest == fap, fap] for fap in range(FAPS))
        median_db = np.array([np.median(losses) if len(losses) else 0.0 for losses in own])
        return np.clip(NOISE_DBM + TARGET_SNR_DB + median_db, *POWER_RANGE_DBM)


class PaperRun:
    """The `paper` preset, as a `Scenario` of 10,000 reports a second.

    The outages start in the five seconds after `learn_s`, and the run ends 2 s after the last.
    """

    def __init__(self, seed: int, learn_s: float = 15.0, outages: int = 20, fault_s: float = 8.0) -> None:
        self._world = World(seed)
        self.inventory = self._world.inventory
        rng = np.random.default_rng([seed, 1])
        self._struck = rng.choice(FAPS, outages, replace=False)
        starts = np.sort(START + learn_s + ROUND_S * rng.integers(0, round(5 / ROUND_S), outages)).round(3).tolist()
        self.faults = [
            Fault(self._world.names[fap], "outage", start, round(start + fault_s, 3))
            for fap, start in zip(self._struck, starts, strict=True)
        ]
        self._rounds = round((learn_s + 5 + fault_s + 2) / ROUND_S)

    def truth(self) -> Truth:
        return Truth(FAPS * (self._world.now - START) / DAY_S, self.faults)

    def __iter__(self) -> Iterator[Stretch]:
        dead = np.zeros(FAPS, np.bool_)
        while self._world.rounds < self._rounds:
            dead[self._struck] = [fault.start <= self._world.now < fault.end for fault in self.faults]
            drawn = self._world.next_round(dead)
            for fap, fault in zip(self._struck, self.faults, strict=True):
                if dead[fap] and fault.first_witness is None and drawn.would_list[:, fap].any():
                    fault.first_witness = float(drawn.reports.ts[drawn.would_list[:, fap].argmax()])
            yield Stretch(cut(drawn.reports), uncut=drawn.reports)
