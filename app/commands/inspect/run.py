"""Reads a feed as `detect` would, and counts what it holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.commands import output
from femtowatch.feeds import files
from femtowatch.feeds.reader import FileRefusal
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.identity.names import CellIdentity
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Scan
from femtowatch.topics.scans import batch_of

MOST_PHONES_COUNTED = 100
_MOST_REASONS = 50
_WATCHED = {"unobserved": "no", "learning": "learning"}
_DROPS = ("ahead", "late", "ambiguous_neighbour", "ambiguous_serving")


@dataclass
class Cell:
    cell: str
    heard: int  # in this many reports and scans
    served: int
    phones: int  # up to MOST_PHONES_COUNTED
    serving_cells: int  # whose phones or scans hear it
    median_dbm: int | None
    watched: str  # yes, no, learning, or forgotten if the detector has let go of it
    notice_within_s: float | None


@dataclass
class Refused:
    reason: str
    first_at: str
    count: int = 0


@dataclass
class Findings:
    formats: dict[str, int] = field(default_factory=dict)  # files of each
    reports: int = 0
    without_phone: int = 0
    levels: int = 0
    observations: int = 0
    sensors: int = 0
    first_ts: float | None = None
    last_ts: float | None = None
    refused: list[Refused] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)  # the most heard first
    states: dict[str, int] = field(default_factory=dict)  # cells in each at the end, as `detect` counts them
    listed: int = 0  # cells in the inventory
    listed_but_unheard: list[str] = field(default_factory=list)
    planned: dict[str, int] = field(default_factory=dict)  # cells with each kind of plan


class _Witnesses:
    """Who hears each cell, and how well."""

    def __init__(self, max_cells: int) -> None:
        self._max_cells = max_cells
        self.served: Counter[str] = Counter()
        self.levels: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self.phones: defaultdict[str, set[int]] = defaultdict(set)
        self.servers: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, batch: ReportBatch, are_scans: bool = False) -> None:
        report = np.repeat(np.arange(len(batch)), np.diff(batch.start))
        order = np.argsort(batch.cell, kind="stable")
        bounds = np.searchsorted(batch.cell[order], np.arange(len(batch.names) + 1))
        served = np.bincount(batch.serving, minlength=len(batch.names)).tolist()
        dbm = batch.rsrp_dbm.round().astype(np.int16)
        for cell, name in enumerate(batch.names):
            entries = order[bounds[cell] : bounds[cell + 1]]
            if are_scans and not len(entries):
                continue
            if name in self.served or len(self.served) < self._max_cells:
                self.served[name] += 0 if are_scans else served[cell]
                self.levels[name].update(dbm[entries].tolist())
                self.servers[name].update(batch.names[at] for at in set(batch.serving[report[entries]].tolist()))
                if len(self.phones[name]) <= MOST_PHONES_COUNTED:
                    self.phones[name].update(batch.phone[report[entries]].tolist())

    def cell(self, name: str, status: CellStatus | None) -> Cell:
        levels = self.levels[name]
        dbm, counts = np.array(sorted(levels.items()), np.int64).reshape(-1, 2).T
        median_dbm = int(dbm[np.searchsorted(counts.cumsum(), levels.total() / 2)]) if levels else None
        phones = min(len(self.phones[name] - {ANONYMOUS}), MOST_PHONES_COUNTED)
        watched = _WATCHED.get(status.state, "yes") if status else "forgotten"
        within_s = (
            status.notice_within_s if status and watched == "yes" and status.notice_within_s != math.inf else None
        )
        return Cell(
            name, levels.total(), self.served[name], phones, len(self.servers[name]), median_dbm, watched, within_s
        )


def examine(
    paths: Sequence[str], settings: FeedSettings, detector: DetectorSettings, sensing: SensingSettings
) -> Findings:
    inventory = cells.load(settings, paths)
    feed = files.Feed(paths, settings)
    pipeline = Pipeline(detector, sensing, inventory)
    identity = CellIdentity(inventory)
    scan_identity = CellIdentity(inventory)
    found = Findings()
    witnesses = _Witnesses(detector.max_cells)
    refused = dict[str, Refused]()
    dropped = Counter[str]()
    sensors = set[str]()
    with output.progress("Reading") as show, suppress(files.NothingToRead):
        for chunk in feed.chunks():
            pipeline.push(chunk.reports, chunk.observations)
            witnesses.add(identity.process(chunk.reports))
            if scans := [each for each in chunk.observations if isinstance(each, Scan)]:
                witnesses.add(scan_identity.process(batch_of(scans)), are_scans=True)
            _count(found, chunk)
            _note_refusals(refused, chunk.refusals)
            dropped.update(chunk.dropped | chunk.skipped)
            if len(sensors) < detector.max_cells:
                sensors.update(observation.sensor for observation in chunk.observations)
            show(chunk.progress, f"{found.reports:,} reports")
    pipeline.finish()
    by_cell = {status.cell: status for status in statuses(pipeline.cells())}
    found.states = dict(Counter(status.state for status in by_cell.values()))
    found.formats = dict(feed.reader.formats)
    found.sensors = len(sensors)
    found.refused = sorted(refused.values(), key=lambda refusal: -refusal.count)
    found.dropped = dict(dropped + Counter({name: pipeline.counts().get(name, 0) for name in _DROPS}))
    heard = witnesses.served.keys() | {cell for cell, status in by_cell.items() if status.last_heard is not None}
    found.cells = [witnesses.cell(name, by_cell.get(name)) for name in sorted(heard)]
    found.cells.sort(key=lambda cell: -cell.heard)
    _compare(found, inventory)
    return found


def _count(found: Findings, chunk: files.Chunk) -> None:
    found.reports += len(chunk.reports)
    found.without_phone += int(np.count_nonzero(chunk.reports.phone == ANONYMOUS))
    found.levels += len(chunk.reports.cell)
    found.observations += len(chunk.observations)
    known = [ts for ts in (found.first_ts, found.last_ts) if ts is not None]
    times = np.concatenate([chunk.reports.ts, [observation.ts for observation in chunk.observations], known])
    if len(times):
        found.first_ts = float(times.min())
        found.last_ts = float(times.max())


def _note_refusals(refused: dict[str, Refused], refusals: list[FileRefusal]) -> None:
    for refusal in refusals:
        reason = refusal.reason.partition(" (byte ")[0]
        reason = reason if reason in refused or len(refused) < _MOST_REASONS else "other"
        refused.setdefault(reason, Refused(reason, refusal.place)).count += 1


def _compare(found: Findings, inventory: Inventory) -> None:
    found.listed = len(inventory.cells)
    found.listed_but_unheard = sorted(inventory.cells.keys() - {cell.cell for cell in found.cells})
    kinds = ("maintenance", "sleep", "power_change", "retired")
    found.planned = dict(Counter(kind for info in inventory.cells.values() for kind in kinds if getattr(info, kind)))
