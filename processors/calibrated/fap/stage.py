"""The first stage of one partition: runs the compiled loop, and does the housekeeping that it stops for."""

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.calibrated.fap import loop
from femtowatch.processors.calibrated.fap.state import TrainingSamples
from femtowatch.processors.calibrated.fap.storage import Storage
from femtowatch.processors.calibrated.forgetting import evicted, long_absent
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.plans import due_power_changes
from femtowatch.processors.calibrated.predict.network import FEATURES
from femtowatch.processors.calibrated.predict.report import NewCells
from femtowatch.processors.kernels.columns import columns_of
from femtowatch.processors.kernels.index import UNKNOWN
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.batch import Measured, ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import CELLS_PER_ENB
from femtowatch.topics.triggers import ROW, Triggers

_LTE_CELLS = 1 << 28
_NO_SITES = np.empty(0, np.int64)
_ALL_MEASURED = Measured(np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.int32))


class CalibratedTrigger:
    def __init__(self, settings: DetectorSettings, inventory: Inventory, training_samples: int = 0) -> None:
        """`training_samples` is how many to keep in `samples`, for training the prior."""
        self._p = Parameters.of(settings)
        self._max_cells = settings.max_cells
        self._inventory = inventory
        self._power_changed: dict[str, float] = {}
        self.storage = Storage(self._p)
        self._arrays = self.storage.for_kernels()
        self.samples = TrainingSamples(np.zeros((training_samples, FEATURES + 1), np.float32), np.zeros(1, np.int64))

    def process(self, batch: ReportBatch, stamps: NDArray[np.float64]) -> Triggers:
        parts = []
        done = 0
        while done < len(batch):
            part, done = self._process_from(done, batch, stamps)
            parts.append(part)
        if batch.moved and batch.moved in self.storage.index:
            self.storage.forget_levels(self.storage.index.numbers[batch.moved], float(stamps[-1]))
        return parts[0] if len(parts) == 1 else Triggers.concatenate(parts)

    def shift_times(self, by_s: float) -> None:
        self.storage.shift_times(by_s)

    def snapshot(self) -> State:
        return self.storage.snapshot() | {"power_changed": pack(self._power_changed)}

    def restore(self, state: State) -> None:
        self.storage.restore(state)
        self._arrays = self.storage.for_kernels()
        self._power_changed = unpack(state["power_changed"])

    def _process_from(self, done: int, batch: ReportBatch, stamps: NDArray[np.float64]) -> tuple[Triggers, int]:
        """To the end of the batch, or until cells are forgotten and their numbers mean something else."""
        index = self.storage.index
        buffer = self.storage.unstored["triggers"][0]
        numbers = index.look_up(batch.names, len(batch.names))
        unknown = (numbers == UNKNOWN).nonzero()[0]
        rank = np.zeros(len(numbers), np.int32)
        if len(unknown):
            rank[sorted(unknown.tolist(), key=batch.names.__getitem__)] = np.arange(len(unknown))
        reports = columns_of(batch, stamps, numbers)
        measured = batch.measured or _ALL_MEASURED
        sites = _NO_SITES if batch.eci is None else np.where(batch.eci < _LTE_CELLS, batch.eci // CELLS_PER_ENB, 0)
        written = []
        while True:
            new = NewCells(index.free, rank)
            may_grow = len(index.names) < self._max_cells
            done = loop.run(reports, new, measured, sites, done, may_grow, *self._arrays, self.samples)
            unknown = index.enrol(batch.names, numbers, unknown)
            names = index.numbered(buffer["aliased"][: buffer["aliases"]].copy())
            written.append(buffer["rows"][: buffer["count"]].tobytes())
            buffer["count"] = 0
            if done == len(batch) or self._make_room(float(stamps[done]), batch.start[done + 1] - batch.start[done]):
                buffer["alias_of"][buffer["aliased"][: len(names)]] = buffer["aliases"] = 0
                return Triggers(names, np.frombuffer(bytearray().join(written), ROW)), done

    def _make_room(self, now: float, listed: int) -> bool:
        """Do what the loop stopped for. Returns whether cells were forgotten."""
        storage = self.storage
        progress = storage.arrays["progress"][0]
        known = len(storage.index)
        if now >= progress["housekeeping_at"]:
            progress["housekeeping_at"] = (now // self._p.fap_housekeeping_s + 1) * self._p.fap_housekeeping_s
            self._keep_house(now)
        if storage.index.free[0] <= listed and (capacity := len(storage.index.names)) < self._max_cells:
            storage.grow_cells(min(max(capacity * 3 // 2, 64), self._max_cells))
        storage.make_room_for_report(now)
        self._arrays = storage.for_kernels()
        return len(storage.index) < known

    def _keep_house(self, now: float) -> None:
        p = self._p
        storage = self.storage
        for name in due_power_changes(p, self._inventory, now, self._power_changed):
            if name in storage.index:
                storage.forget_levels(storage.index.numbers[name], now)
        if len(gone := np.flatnonzero(long_absent(p, storage.arrays["status"], now, p.fap_housekeeping_s))):
            storage.forget_cells(gone)
        progress = storage.arrays["progress"][0]
        status = storage.arrays["status"]
        if progress["refused"] and not storage.index.free[0]:
            gone = evicted(p, status, status["sightings"] < p.known_sightings, progress["refused"], now)
            if len(gone):
                storage.forget_cells(gone)
        progress["refused"] = 0
