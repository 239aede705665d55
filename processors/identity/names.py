"""Gives each cell one name, where reports call cells by `<earfcn>-<pci>` and PCIs repeat across the network."""

import re
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.identity import locator
from femtowatch.processors.identity.neighbourhoods import Neighbourhoods, Site
from femtowatch.processors.identity.replans import Renumbered, Replans
from femtowatch.processors.state.protocol import State, decoded, encoded, pack, unpack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import TWIN_MARK, UNLISTED_MARK, CellInfo, Inventory
from femtowatch.topics.names import NameCache
from femtowatch.topics.repeats import without_entries, without_repeats

_PCI = re.compile(r"^\d{1,7}-\d{1,4}$", re.MULTILINE | re.ASCII)
_AMBIGUOUS = -1
_UNKNOWN = -2
_MAX_CACHED_NAMES = 1 << 20


class CellIdentity:
    """Other names pass as they are. A PCI that the inventory leaves in doubt is dropped and counted."""

    def __init__(self, inventory: Inventory) -> None:
        self.counters = {"ambiguous_neighbour": 0, "ambiguous_serving": 0}
        self.kept = np.empty(0, np.bool_)  # which reports of the last batch, where some were dropped
        self.replanned: list[int] = []  # those of its kept reports whose ECI showed a new PCI
        self._inventory = inventory
        self._map = Neighbourhoods()
        self._replans = Replans(inventory)
        self.problems = self._replans.problems
        self._answers = _Answers(inventory)
        self._packed: np.ndarray | None = None
        self._plain = NameCache()

    def process(self, batch: ReportBatch) -> ReportBatch:
        """The same reports in the same order, less those whose serving cell is in doubt."""
        self.replanned = []
        if not (len(batch) and np.count_nonzero(self._plain.get(batch.names, _pci_among))):
            return batch
        if self._answers.revision != self._inventory.revision or len(self._answers.names) > _MAX_CACHED_NAMES:
            self._answers = _Answers(self._inventory)
            self._replans.take_rows(float(batch.ts[0]))
        physical = set(filter(_PCI.fullmatch, batch.names))
        report = np.repeat(np.arange(len(batch)), np.diff(batch.start))
        ecis = np.zeros(len(batch), np.int64) if batch.eci is None else batch.eci
        sites = self._settled_sites(batch, ecis)
        serving = self._answers.look_up(sites, batch.serving, batch.names, physical)
        cell = self._answers.look_up(sites[report], batch.cell, batch.names, physical)
        # What a settled site means by a PCI stays the same, so only reports with something new need to go in order.
        new = serving == _UNKNOWN
        new[report[cell == _UNKNOWN]] = True
        rows = np.flatnonzero(new)[::-1].tolist()
        while rows:
            self._packed = None
            row = rows.pop()
            entries = slice(batch.start[row], batch.start[row + 1])
            listed = [batch.names[at] for at in (batch.serving[row], *batch.cell[entries].tolist())]
            eci = int(ecis[row])
            ts = float(batch.ts[row])
            has_served = eci in self._map.by_eci  # or else a change is only from a stale row
            finding = self._replans.follow(self._map, listed[0], eci, ts) if eci and listed[0] in physical else None
            if finding == "changed":  # what was looked up for the rest no longer holds
                self._answers.by_site.clear()
                rows = list(range(len(batch) - 1, row, -1))
                if has_served:
                    self.replanned.append(int((serving[:row] != _AMBIGUOUS).sum()))
            if finding != "late" and (placed := self._place(listed, eci)):
                serving[row], *cell[entries] = self._resolve(*placed, listed, physical, ts)
            else:
                serving[row] = cell[entries] = _AMBIGUOUS
        self._replans.end_notices(float(batch.ts.max()))
        return self._renamed(batch, serving, cell, report)

    def has_named(self, cell: str) -> bool:
        """Whether this is an id of the inventory, in a feed that calls cells by their PCIs."""
        return bool(self._map.sites) and cell in self._inventory.cells

    def _settled_sites(self, batch: ReportBatch, ecis: NDArray[np.int64]) -> NDArray[np.int64]:
        """The number of each report's site, or -1."""
        ecis, eci = np.unique(ecis, return_inverse=True)
        pairs, pair = np.unique(eci * len(batch.names) + batch.serving, return_inverse=True)
        ranks, names = np.divmod(pairs, len(batch.names))
        keys = zip(names.tolist(), ecis[ranks].tolist(), strict=True)
        sites = [self._map.known_site(batch.names[name], eci) for name, eci in keys]
        return np.array([site.number if site and site.settled else -1 for site in sites], np.int64)[pair]

    def _resolve(
        self, site: Site | None, home: CellInfo | None, names: list[str], physical: set[str], ts: float
    ) -> list[int]:
        """The numbers of the names of one report, whose serving cell comes first."""
        serving = names[0]
        pcis = [name for name in dict.fromkeys(names) if name in physical]
        if site and not site.settled and self._map.observe(site, ts, pcis):
            self._answers.by_site.pop(site.number, None)
            for pci in list(site.means):
                self._meaning(site, home, pci, pci == serving, anew=True)
        meant = self._answers.by_site.setdefault(site.number, {}) if site else {}
        numbers = {}
        for pci in pcis:
            if pci in meant:
                numbers[pci] = meant[pci]
                continue
            numbers[pci] = self._answers.number(cell := self._meaning(site, home, pci, pci == serving, anew=False))
            if site and pci in site.fading:
                if (old := site.old_name(pci)) and not self._inventory.named(pci):
                    numbers[pci] = self._answers.number(old)
            elif site and (pci in site.means or cell is None):
                meant[pci] = numbers[pci]
        return [numbers[name] if name in numbers else self._answers.number(name) for name in names]

    def _place(self, names: list[str], eci: int) -> tuple[Site | None, CellInfo | None] | None:
        """A report's serving cell, and its row in the inventory. None if that may be one of several."""
        serving = names[0]
        twins = self._inventory.may_serve(serving, eci)
        site = self._map.known_site(serving, eci) if eci else None
        if site and site.means.get(serving) in self._replans.cells and not self._inventory.named(str(eci)):
            return site, self._inventory.cells.get(site.means[serving])  # any row of it has another PCI
        if len(twins) <= 1:
            return self._map.site(serving, eci), twins[0] if twins else None
        # An ECI that the inventory lacks needs to be placed only once.
        home = site and next((twin for twin in twins if twin.cell == site.means.get(serving)), None)
        if not (home := home or self._answers.locator.among(serving, twins, names)):
            return None
        return self._map.site(serving if eci else home.cell, eci), home

    def _meaning(self, site: Site | None, home: CellInfo | None, pci: str, serves: bool, anew: bool) -> str | None:
        """None if the inventory leaves it in doubt."""
        before = site.means.get(pci) if site else None
        listed = self._replans.listed(pci)
        if before and not self._replans.has(before, pci):
            before = None
        if near := ([home] if home else []) if serves else locator.in_range(listed, home):
            found = near[0] if len(near) == 1 else home and locator.nearest_to(near, home)
            # A twin that is added nearby must not make a known cell vanish from these reports.
            cell = found.cell if found else before if any(info.cell == before for info in near) else None
            if site and cell:
                self._map.assign(site, pci, cell)
            return cell
        if site is None:
            return pci
        if before in self._replans.cells or (before and not anew and not self._inventory.supersedes(before)):
            return before
        if listed:
            unlisted = f"{pci}{UNLISTED_MARK}"
            cell = self._map.choose(site, pci, unlisted, among=lambda cell: cell.startswith(unlisted))
        else:
            cell = self._map.choose(site, pci, f"{pci}{TWIN_MARK}", among=lambda cell: self._replans.has(cell, pci))
        if before and cell != before and not serves:
            site.fade(pci, before)
        return cell if self._map.assign(site, pci, cell) else pci

    def _renamed(
        self, batch: ReportBatch, serving: NDArray[np.int32], cell: NDArray[np.int32], report: NDArray[np.intp]
    ) -> ReportBatch:
        placed = self.kept = serving != _AMBIGUOUS
        dropped = np.flatnonzero(cell == _AMBIGUOUS)
        self.counters["ambiguous_serving"] += int((~placed).sum())
        self.counters["ambiguous_neighbour"] += int(placed[report[dropped]].sum())
        batch = without_entries(replace(batch, names=self._answers.names, serving=serving, cell=cell), dropped)
        batch = (batch if placed.all() else batch.take(np.flatnonzero(placed))).compact()
        # A report may list one cell both by its id and by its PCI.
        return without_repeats(batch) if self._inventory.cells else batch

    def snapshot(self) -> State:
        if self._packed is None:
            self._packed = encoded(self._map.sites)
        replans = pack(msgspec.to_builtins(self._replans.cells))
        return {"sites": self._packed, "counters": pack(self.counters), "replans": replans} | self.problems.snapshot()

    def restore(self, state: State) -> None:
        self._map = Neighbourhoods(decoded(state["sites"], list[Site]))
        self.counters = unpack(state["counters"])
        self._replans.cells = msgspec.convert(unpack(state["replans"]), dict[str, Renumbered])
        self.problems.restore(state)
        self._answers.revision = -1
        self._packed = None


def _pci_among(names: list[str]) -> NDArray[np.int64]:
    """-1 for all if any is a PCI, and otherwise 0. One search of them all is faster than one of each."""
    return np.full(len(names), -1 if _PCI.search("\n".join(names)) else 0)


class _Answers:
    """What sites mean by each PCI. A cache for one revision of the inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self.revision = inventory.revision
        self.locator = locator.Locator(inventory)
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}
        self.by_site: dict[int, dict[str, int]] = {}  # by site and PCI

    def number(self, name: str | None) -> int:
        if name is None:
            return _AMBIGUOUS
        if (number := self._numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        return number

    def look_up(self, sites: np.ndarray, listed: np.ndarray, names: list[str], pcis: set[str]) -> NDArray[np.int32]:
        """The number of the cell that each site means by a name, which `listed` indexes; or _UNKNOWN."""
        pairs, pair = np.unique(sites * len(names) + listed, return_inverse=True)
        found = []
        for key in pairs.tolist():
            site, at = divmod(key, len(names))
            name = names[at]
            found.append(self.by_site.get(site, {}).get(name, _UNKNOWN) if name in pcis else self.number(name))
        return np.array(found, np.int32)[pair]
