"""Gives each cell one name, where reports call cells by `<earfcn>-<pci>` and PCIs repeat across the network."""

import math
import re
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.neighbourhoods import Neighbourhoods, Site
from femtowatch.processors.state import State, pack, unpack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import TWIN_MARK, UNLISTED_MARK, CellInfo, Inventory
from femtowatch.topics.repeats import without_entries, without_repeats

# The nearest cell with a PCI is the one meant only if the next is this many times as far.
CLEAR_MARGIN = 2.0
# A listed cell that is farther than this is not the one heard: the inventory lacks a nearer one.
MAX_RANGE_M = 10_000.0

_PCI = re.compile(r"^\d{1,7}-\d{1,4}$", re.MULTILINE | re.ASCII)
_AMBIGUOUS, _UNKNOWN = -1, -2
_MAX_CACHED_NAMES = 1 << 20


class CellIdentity:
    """Other names pass as they are. A PCI that the inventory leaves in doubt is dropped and counted."""

    def __init__(self, inventory: Inventory) -> None:
        self.counters = {"ambiguous_neighbour": 0, "ambiguous_serving": 0}
        self._inventory = inventory
        self._map = Neighbourhoods()
        self._answers = _Answers(inventory.revision)
        self._packed: np.ndarray | None = None

    def process(self, batch: ReportBatch) -> ReportBatch:
        """The same reports in the same order, less those whose serving cell is in doubt."""
        if not _PCI.search("\n".join(batch.names)):
            return batch
        if self._answers.revision != self._inventory.revision or len(self._answers.names) > _MAX_CACHED_NAMES:
            self._answers = _Answers(self._inventory.revision)
        names = self._answers.numbers(batch.names)
        is_pci = np.array([bool(_PCI.fullmatch(name)) for name in batch.names])
        report = np.repeat(np.arange(len(batch)), np.diff(batch.start))
        sites = self._settled_sites(batch)
        serving = np.where(is_pci[batch.serving], self._answers.get(sites, names[batch.serving]), names[batch.serving])
        cell = np.where(is_pci[batch.cell], self._answers.get(sites[report], names[batch.cell]), names[batch.cell])
        # What a settled site means by a PCI stays the same, so only reports with something new need to go in order.
        new = serving == _UNKNOWN
        new[report[cell == _UNKNOWN]] = True
        for row in np.flatnonzero(new).tolist():
            entries = slice(batch.start[row], batch.start[row + 1])
            listed = [batch.names[at] for at in (batch.serving[row], *batch.cell[entries].tolist())]
            eci = 0 if batch.eci is None else int(batch.eci[row])
            serving[row], *cell[entries] = self._resolve(listed, eci, float(batch.ts[row]))
        return self._renamed(batch, serving, cell, report)

    def _settled_sites(self, batch: ReportBatch) -> NDArray[np.int64]:
        """The number of each report's site, or -1."""
        ecis, eci = np.unique(np.zeros(len(batch), np.int64) if batch.eci is None else batch.eci, return_inverse=True)
        pairs, pair = np.unique(eci * len(batch.names) + batch.serving, return_inverse=True)
        keys = zip((pairs % len(batch.names)).tolist(), ecis[pairs // len(batch.names)].tolist(), strict=True)
        sites = [self._map.known_site(batch.names[name], eci) for name, eci in keys]
        return np.array([site.number if site and site.settled else -1 for site in sites], np.int64)[pair]

    def _resolve(self, names: list[str], eci: int, ts: float) -> list[int]:
        """The numbers of the names of one report, whose serving cell comes first."""
        serving, inventory = names[0], self._inventory
        home, site_name = inventory.serving(serving, eci), serving
        if not home and len(twins := inventory.may_serve(serving, eci)) > 1:
            home = _nearest(twins, [inventory.named(name) for name in names if name != serving])
            if not home:
                return [_AMBIGUOUS] * len(names)
            site_name = home.cell
        site = self._map.site(site_name, eci)
        pcis = [name for name in dict.fromkeys(names) if _PCI.fullmatch(name)]
        if site and not site.settled:
            self._packed = None
            if self._map.observe(site, ts, pcis):
                for pci in list(site.means):
                    self._meaning(site, home, pci, pci == serving, anew=True)
        known = site.means if site and not inventory.cells else {}
        meant = {pci: known.get(pci) or self._meaning(site, home, pci, pci == serving, anew=False) for pci in pcis}
        if site and site.settled and site_name == serving:
            for pci, cell in meant.items():
                if pci in site.means or cell is None:
                    self._answers.put(site.number, pci, cell)
        return [self._answers.number(meant.get(name, name)) for name in names]

    def _meaning(self, site: Site | None, home: CellInfo | None, pci: str, serves: bool, anew: bool) -> str | None:
        """None if the inventory leaves it in doubt."""
        before = site.means.get(pci) if site else None
        listed = self._inventory.named(pci)
        if near := ([home] if home else []) if serves else _in_range(listed, home):
            found = near[0] if len(near) == 1 else _nearest(near, [[home] if home else []])
            # A twin that is added nearby must not make a known cell vanish from these reports.
            cell = found.cell if found else before if any(info.cell == before for info in near) else None
            if site and cell and (anew or cell != before):
                self._record(site, pci, cell)
            return cell
        if site is None:
            return pci
        if before and not anew and not self._inventory.supersedes(before):
            return before
        if listed:
            unlisted = f"{pci}{UNLISTED_MARK}"
            cell = self._map.choose(site, pci, unlisted, among=lambda cell: cell.startswith(unlisted))
        else:
            cell = self._map.choose(site, pci, f"{pci}{TWIN_MARK}", among=lambda cell: True)
        return cell if self._record(site, pci, cell) else pci

    def _record(self, site: Site, pci: str, cell: str) -> bool:
        self._packed = None
        return self._map.assign(site, pci, cell)

    def _renamed(
        self, batch: ReportBatch, serving: NDArray[np.int32], cell: NDArray[np.int32], report: NDArray[np.intp]
    ) -> ReportBatch:
        placed = serving != _AMBIGUOUS
        dropped = np.flatnonzero(cell == _AMBIGUOUS)
        self.counters["ambiguous_serving"] += len(batch) - int(placed.sum())
        self.counters["ambiguous_neighbour"] += int(placed[report[dropped]].sum())
        batch = replace(batch, names=self._answers.names, serving=serving, cell=cell, eci=None)
        batch = without_entries(batch, dropped)
        batch = (batch if placed.all() else batch.take(np.flatnonzero(placed))).compact()
        # A report may list one cell both by its id and by its PCI.
        return without_repeats(batch) if self._inventory.cells else batch

    def snapshot(self) -> State:
        if self._packed is None:
            self._packed = np.frombuffer(msgspec.msgpack.encode(self._map.sites), np.uint8)
        return {"sites": self._packed, "counters": pack(self.counters)}

    def restore(self, state: State) -> None:
        self._map = Neighbourhoods(msgspec.msgpack.decode(state["sites"].tobytes(), type=list[Site]))
        self.counters = unpack(state["counters"])
        self._answers, self._packed = _Answers(self._inventory.revision), None


def _nearest(twins: list[CellInfo], company: list[list[CellInfo]]) -> CellInfo | None:
    """The twin that is clearly nearest to its company, each of which is one of some cells; or else in their area."""
    if not (company := [cells for cells in company if cells]):
        return None
    metres = [_metres_to(twin, company) for twin in twins]
    if not any(map(math.isnan, metres)):
        near, far = sorted(metres)[:2]
        return twins[metres.index(near)] if far > CLEAR_MARGIN * near else None
    areas = {cells[0].area for cells in company if len(cells) == 1}
    local = [twin for twin in twins if twin.area and twin.area in areas]
    return local[0] if len(local) == 1 else None


def _metres_to(cell: CellInfo, company: list[list[CellInfo]]) -> float:
    """NaN if a location is missing."""
    return float(sum(np.array([cell.metres_from(other) for other in cells], np.float64).min() for cells in company))


def _in_range(cells: list[CellInfo], home: CellInfo | None) -> list[CellInfo]:
    return [cell for cell in cells if not home or (home.metres_from(cell) or 0) <= MAX_RANGE_M]


class _Answers:
    """What settled sites mean by each PCI, for look-up in bulk. A cache for one revision of the inventory."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}
        self._keys = np.array([np.iinfo(np.int64).max])
        self._cells = np.array([_UNKNOWN], np.int32)
        self._new: dict[int, int] = {}

    def number(self, name: str | None) -> int:
        if name is None:
            return _AMBIGUOUS
        if (number := self._numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        return number

    def numbers(self, names: list[str]) -> NDArray[np.int32]:
        return np.fromiter(map(self.number, names), np.int32, len(names))

    def put(self, site: int, pci: str, cell: str | None) -> None:
        self._new[site << 32 | self.number(pci)] = self.number(cell)

    def get(self, sites: NDArray[np.int64], pcis: NDArray[np.int32]) -> NDArray[np.int32]:
        if self._new:
            keys, cells = np.array(sorted(self._new.items())).T
            at = np.searchsorted(self._keys, keys)
            fresh = self._keys[at] != keys
            self._keys = np.insert(self._keys, at[fresh], keys[fresh])
            self._cells = np.insert(self._cells, at[fresh], cells[fresh])
            self._new.clear()
        wanted = sites << 32 | pcis
        at = np.searchsorted(self._keys, wanted)
        return np.where(self._keys[at] == wanted, self._cells[at], np.int32(_UNKNOWN))
