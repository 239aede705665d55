"""COD's trigger stage, for the FAPs of one partition."""

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.cod import rounds
from femtowatch.processors.cod.benchmark import Benchmarks
from femtowatch.processors.cod.cells import lacks_locations, number_cells, site_m
from femtowatch.processors.kernels.index import Index, grown
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, conformed, nest, pack, unnest, unpack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import ROW, Triggers

_ROWS_AT_A_TIME = 1 << 14
_SHAPE_THE_STATE = ("cod_benchmark_rows", "cod_neighbours", "cod_rank", "cod_round_s", "cod_noise_dbm")


class CodTrigger:
    def __init__(self, settings: DetectorSettings, inventory: Inventory) -> None:
        if lacks_locations(settings, inventory):
            raise InputError(
                "--method cod needs the FAPs' locations: give --cells with x_m,y_m or lat,lon,"
                " or --cod-range-m inf to let all FAPs cooperate"
            )
        self._settings = settings
        self._inventory = inventory
        self._rules = rounds.Rules(
            float(settings.cod_range_m),
            float(settings.cod_noise_dbm),
            settings.cod_samples,
            float(settings.cod_margin_db),
            float(settings.cod_smoothing),
            round(settings.cod_round_s * 1000),
        )
        self._cells = Index()
        self._sites_m = np.empty((0, 3))
        self._sites_revision = inventory.revision
        self._benchmarks = Benchmarks.empty(settings)
        self._tallies = np.zeros(0, rounds.TALLY)
        self._progress = np.zeros(1, rounds.PROGRESS)

    def process(self, batch: ReportBatch, stamps: NDArray[np.float64]) -> Triggers:
        mentions = np.insert(batch.cell, batch.start[:-1], batch.serving)
        numbers = number_cells(self._cells, self._settings.max_cells, batch.names, mentions)
        self._make_room()
        level_db = batch.rsrp_dbm.astype(np.float64) - self._rules.noise_dbm
        columns = (stamps, batch.ts, numbers[batch.serving], batch.start, numbers[batch.cell], level_db)
        reports = rounds.Reports._make(np.require(column, requirements=["C", "W"]) for column in columns)
        parts = [np.zeros(0, ROW)]
        done = 0
        while done < len(batch):
            out = np.zeros(_ROWS_AT_A_TIME + 2 * len(self._cells.names), ROW)
            done, written = rounds.run(
                reports, done, self._rules, self._sites_m, self._benchmarks, self._tallies, self._progress, out
            )
            parts.append(out[:written])
        return Triggers(self._cells.names, np.concatenate(parts))

    def shift_times(self, by_s: float) -> None:
        for times in (
            self._tallies["last_heard"],
            self._tallies["triggered_at"],
            self._progress["stamp"],
            self._progress["full_at"],
        ):
            times[times > 0] += by_s
        self._progress["round"] = (np.rint(self._progress["stamp"] * 1000) - 1) // self._rules.round_ms

    def snapshot(self) -> State:
        count = len(self._cells.names)
        benchmarks = {name: array[:count] for name, array in self._benchmarks._asdict().items()}
        own = {"tallies": self._tallies[:count], "progress": self._progress}
        own["settings"] = pack({name: getattr(self._settings, name) for name in _SHAPE_THE_STATE})
        return own | self._cells.snapshot() | nest("benchmarks", benchmarks)

    def restore(self, state: State) -> None:
        for name, stored in unpack(state["settings"]).items():
            if stored != getattr(self._settings, name):
                raise InputError(f"the saved state has {name} = {stored}, and cannot go on with another value")
        self._cells.restore(state)
        self._benchmarks = Benchmarks(**unnest("benchmarks", state))
        self._tallies = state["tallies"]
        self._progress = conformed(state["progress"], np.zeros(1, rounds.PROGRESS))
        self._sites_m = np.empty((0, 3))

    def _make_room(self) -> None:
        if self._sites_revision != self._inventory.revision:
            self._sites_m = np.empty((0, 3))
            self._sites_revision = self._inventory.revision
        if new := self._cells.names[len(self._sites_m) :]:
            self._sites_m = np.concatenate((self._sites_m, [site_m(self._inventory, name) for name in new]))
        if len(self._tallies) < len(self._cells.names):
            count = len(self._cells.names) * 5 // 4
            self._tallies = grown(self._tallies, count)
            self._benchmarks = self._benchmarks.grown(count)
