"""The detector's own first stage, run on scans.

A scan becomes the report of a phone that never moves. That phone is served by an anchor: a made-up
cell, one for each sensor, which stands for the place. It gives the benchmark something to match
when a scan is empty, and it keeps a sensor from vouching for its own transmitter. Rows about
anchors are dropped, but for those that say that a sensor has stopped. So are those about serving,
of which a scan says nothing.
"""

import msgspec
import numpy as np
import xxhash

from femtowatch.processors.identity.names import CellIdentity
from femtowatch.processors.pipeline.method import FirstStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, Scan
from femtowatch.topics.scans import batch_of, scans_of
from femtowatch.topics.triggers import Kind, Triggers

# Where a sensor differs from a phone. These go over the user's `tuning`.
TUNING: dict[str, bool | float] = {
    "phone_memory_s": 7 * 86_400.0,  # it is in the same place however seldom it scans
    "one_phone_nats": 30.0,  # and it cannot have walked out of a cell's range
    "least_sample_rate": 0.25,  # scans are few, so learning from more of them costs little
    "outage_trigger_nats": 2.0,  # and so does sending each miss, which adds to the phones'
    "lease_s": 1.0,
    "fixed_after_s": 1200.0,  # it is known to stay
}
_ANCHOR = "\0"  # after the sensor's id
_ANCHOR_DBM = -60.0
# The detector skips a report that repeats the last. Fewer levels than this repeat by chance.
_TELLING_LEVELS = 4
_KEPT = [Kind.HEARD, Kind.MISSED, Kind.DEGRADED, Kind.FULL]


class ScanTrigger:
    """Scans wait in `add` and are processed together, which gives the rows that one at a time would."""

    def __init__(self, settings: DetectorSettings, inventory: Inventory) -> None:
        self._settings = settings
        self._inventory = inventory
        self._identity = CellIdentity(inventory)
        self._stage: FirstStage | None = None  # built for the first scan
        self._scans: list[Scan] = []
        self._stamps: list[float] = []
        self._places: list[int] = []
        self._written: list[tuple[Triggers, np.ndarray]] = []

    def named(self, scans: list[Scan]) -> list[Scan | None]:
        """The scans with cells named as they are in reports. None where the sensor is in doubt."""
        if not scans or (batch := self._identity.process(given := batch_of(scans))) is given:
            return [*scans]
        placed = iter(scans_of(batch))
        return [next(placed) if kept else None for kept in self._identity.kept.tolist()]

    def add(self, scan: Scan, stamp: float, place: int) -> None:
        """Its rows will go before the row numbered `place` of those given to `among`."""
        if self._settings.method != "calibrated":
            return
        if self._stamps and stamp == self._stamps[-1] and place != self._places[-1]:
            self._process()  # so that a row's stamp tells its place
        self._scans.append(scan)
        self._stamps.append(stamp)
        self._places.append(place)

    def among(self, others: Triggers) -> Triggers:
        """The rows of the scans added since the last call, in their places among the partition's other rows."""
        self._process()
        if not self._written:
            return others
        parts, places = zip(*self._written, strict=True)
        self._written = []
        order = np.argsort(np.concatenate([*places, np.arange(len(others))]), kind="stable")
        return Triggers.concatenate([*parts, others])[order].compact()

    def shift_times(self, by_s: float) -> None:
        self._process()
        if self._stage:
            self._stage.shift_times(by_s)

    def snapshot(self) -> State:
        stage = self._stage.snapshot() if self._stage else {}
        return nest("identity", self._identity.snapshot()) | nest("stage", stage)

    def restore(self, state: State) -> None:
        self._identity = CellIdentity(self._inventory)
        self._stage = None
        if identity := unnest("identity", state):
            self._identity.restore(identity)
        if stage := unnest("stage", state):
            self._first_stage().restore(stage)

    def _first_stage(self) -> FirstStage:
        if not self._stage:
            from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger

            tuning = self._settings.tuning | TUNING
            max_cells = min(2 * self._settings.max_cells, 1_000_000)
            settings = msgspec.structs.replace(self._settings, tuning=tuning, max_cells=max_cells)
            self._stage = CalibratedTrigger(settings, self._inventory)
        return self._stage

    def _process(self) -> None:
        if not self._scans:
            return
        batch = batch_of(list(map(_anchored, self._scans)))
        stamps = np.array(self._stamps)
        batch.phone[:] = [xxhash.xxh3_64_intdigest(scan.sensor.encode()) | 1 for scan in self._scans]
        triggers = self._first_stage().process(batch, stamps)
        is_anchor = np.array([name.endswith(_ANCHOR) for name in triggers.names] + [False])
        kinds = triggers.rows["kind"]
        triggers = triggers[np.isin(kinds, _KEPT) & ~is_anchor[triggers.rows["cell"]] | (kinds == Kind.SILENT)]
        places = np.array(self._places)[np.searchsorted(stamps, triggers.rows["stamp"])]
        self._written.append((Triggers([name.removesuffix(_ANCHOR) for name in triggers.names], triggers.rows), places))
        self._scans = []
        self._stamps = []
        self._places = []


def _anchored(scan: Scan) -> Scan:
    heard = {cell: dbm for cell, dbm in scan.rsrp.items() if cell != scan.sensor}
    if len(heard) >= MAX_CELLS_PER_REPORT:
        del heard[min(heard, key=lambda cell: (heard[cell], cell))]
    anchor = scan.sensor + _ANCHOR
    dither_db = hash(scan.ts) % 101 / 1000 if len(heard) < _TELLING_LEVELS else 0.0
    return Scan(scan.ts, anchor, {anchor: _ANCHOR_DBM + dither_db} | dict(sorted(heard.items())))
