"""Reads a feed as `detect` would, and counts what it holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.commands import output
from femtowatch.commands.feed.reading import Reading
from femtowatch.commands.output import DROP_REASONS
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.identity.names import CellIdentity
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.messages import Scan
from femtowatch.topics.scans import batch_of

MOST_PHONES_COUNTED = 100
_WATCHED = {"unobserved": "no", "learning": "learning"}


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
    count: int


@dataclass
class Findings:
    formats: dict[str, int]  # files of each
    reports: int
    without_phone: int
    levels: int
    observations: int
    sensors: int
    first_ts: float | None
    last_ts: float | None
    refused: list[Refused]
    dropped: dict[str, int]
    cells: list[Cell]  # the most heard first
    states: Counter[str]  # cells in each at the end, as `detect` counts them
    listed: int  # cells in the inventory
    listed_but_unheard: list[str]
    planned: dict[str, int]  # cells with each kind of plan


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


def examine(paths: Sequence[str], feed: FeedSettings, detector: DetectorSettings, sensing: SensingSettings) -> Findings:
    inventory = cells.load(feed, paths)
    reading = Reading(paths, feed)
    refusals = reading.refusals = output.Refusals(tell=lambda text: None)  # the findings give them
    pipeline = Pipeline(detector, sensing, inventory)
    identity = CellIdentity(inventory)
    scan_identity = CellIdentity(inventory)
    witnesses = _Witnesses(detector.max_cells)
    without_phone = levels = 0
    ends = list[float]()  # each chunk's first and last time
    sensors = set[str]()
    with suppress(files.NothingToRead):
        for chunk in reading:
            reports = chunk.reports
            pipeline.push(reports, chunk.observations)
            witnesses.add(identity.process(reports))
            if scans := [each for each in chunk.observations if isinstance(each, Scan)]:
                witnesses.add(scan_identity.process(batch_of(scans)), are_scans=True)
            without_phone += int(np.count_nonzero(reports.phone == ANONYMOUS))
            levels += len(reports.cell)
            if times := reports.ts.tolist() + [each.ts for each in chunk.observations]:
                ends += min(times), max(times)
            if len(sensors) < detector.max_cells:
                sensors.update(each.sensor for each in chunk.observations)
    pipeline.finish()
    by_cell = {status.cell: status for status in statuses(pipeline.cells())}
    heard = witnesses.served.keys() | {cell for cell, status in by_cell.items() if status.last_heard is not None}
    dropped = Counter({name: pipeline.counts().get(name, 0) for name in DROP_REASONS})
    plans = "maintenance", "sleep", "power_change", "retired"
    return Findings(
        formats=reading.feed.reader.formats,
        reports=reading.reports,
        without_phone=without_phone,
        levels=levels,
        observations=reading.observations,
        sensors=len(sensors),
        first_ts=min(ends, default=None),
        last_ts=max(ends, default=None),
        refused=[Refused(why, refusals.first_at[why], count) for why, count in refusals.reasons.most_common()],
        dropped=reading.dropped + reading.skipped + dropped,
        cells=sorted((witnesses.cell(name, by_cell.get(name)) for name in heard), key=lambda at: (-at.heard, at.cell)),
        states=Counter(status.state for status in by_cell.values()),
        listed=len(inventory.cells),
        listed_but_unheard=sorted(inventory.cells.keys() - heard),
        planned=Counter(plan for info in inventory.cells.values() for plan in plans if getattr(info, plan)),
    )
