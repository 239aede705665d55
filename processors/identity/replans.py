"""Follows a cell through a change of its PCI, by the ECI in the reports that it serves."""

import math
from typing import Literal

import msgspec

from femtowatch.processors.identity.neighbourhoods import PROFILE_SPAN_S, Neighbourhoods
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.topics.inventory import CellInfo, Inventory

DAY_S = 86_400.0
_LATE_S = 120.0  # for which reports with the old PCI may still be on their way
_SHARED_S = 3600.0  # an old PCI that serves again so soon is another cell with the same ECI


class Renumbered(msgspec.Struct, array_like=True):
    pci: str  # as `<earfcn>-<pci>`
    listed: int | None  # what the inventory said then; a row that has changed since is believed
    ts: float = 0.0  # 0 if it is only presumed, of a cell whose PCI another has taken


class Replans:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.cells: dict[str, Renumbered] = {}
        self.problems = OpenProblems()

    def has(self, cell: str, pci: str) -> bool:
        """False if the cell is known to have another PCI by now."""
        return cell not in self.cells or self.cells[cell].pci == pci

    def listed(self, pci: str) -> list[CellInfo]:
        """The inventory's cells that have this PCI now."""
        rows = self._inventory.cells
        stayed = [info for info in self._inventory.named(pci) if info.cell not in self.cells]
        return stayed + [rows[cell] for cell, now in self.cells.items() if now.pci == pci and cell in rows]

    def follow(self, sites: Neighbourhoods, pci: str, eci: int, ts: float) -> Literal["changed", "late"] | None:
        """Take the serving cell of a report. A `late` report is from before that cell's change, and of no use."""
        known = sites.by_eci.get(eci, [])
        rows = self._inventory.named(str(eci))
        site = known[0] if known else None
        cell = rows[0].cell if rows else site and site.means.get(site.name)
        if not cell or len(known) > 1 or len(rows) > 1:  # or this number does not tell cells apart
            return None
        before = self.cells.get(cell)
        if site and site.name != pci:
            age_s = ts - before.ts if before else math.inf
            if age_s < _LATE_S:
                return "late"
            if ts < site.first_second + PROFILE_SPAN_S:
                return None
            old = site.name
            sites.rename(site, pci)
            if age_s < _SHARED_S:
                sites.site(old, eci)
        elif before and (before.pci != pci or not before.ts):  # this settles what was presumed
            old = pci
        elif not before and rows and rows[0].pci not in (None, _number(pci)):
            old = rows[0].physical_names()[0]
        else:
            return None
        self._renumber(sites, cell, before.pci if before else old, pci, ts)
        if site:  # only now, since it may have heard the cell that had this PCI
            sites.assign(site, pci, cell)
        self._tell(cell, pci, ts, is_news=len(known) <= 1 and (old != pci or bool(rows)))
        return "changed"

    def take_rows(self, now: float) -> None:
        """After a change of the inventory: a row with another PCI than before is believed, and its notice ends."""
        for cell, renumbered in list(self.cells.items()):
            if self._listed_pci(cell) != renumbered.listed:
                del self.cells[cell]
                self.problems.end("renamed", cell, now)

    def end_notices(self, now: float) -> None:
        """Those that ask for no change of a row last a day."""
        for problem in self.problems.open():
            if now > problem["ts"] + DAY_S and self.cells[problem["source"]].listed is None:
                self.problems.end("renamed", problem["source"], problem["ts"] + DAY_S)

    def _renumber(self, sites: Neighbourhoods, cell: str, old: str, new: str, ts: float) -> None:
        """A cell that the same sites hear cannot have the new PCI too. It is presumed to have swapped."""
        hearing = sites.hearing(cell, old)
        displaced = {site.means.get(new, cell) for site in hearing} - {cell}
        for other in sorted(displaced):
            if other not in self.cells or self.cells[other].ts < ts - DAY_S:
                theirs = sites.hearing(other, new)
                sites.point(theirs, old, other)
                hearing += theirs
                self.cells[other] = Renumbered(old, self._listed_pci(other))
        sites.point(hearing, new, cell)
        self.cells[cell] = Renumbered(new, self._listed_pci(cell), ts)

    def _tell(self, cell: str, pci: str, ts: float, is_news: bool) -> None:
        self.problems.end("renamed", cell, ts)
        listed = self._listed_pci(cell)
        if is_news and listed != _number(pci):
            advice = "" if listed is None else f" Its row in the inventory still has PCI {listed}: update it."
            summary = f"Its ECI shows that this cell is now {pci}. It keeps its id and its history.{advice}"
            self.problems.begin("renamed", cell, ts, summary)

    def _listed_pci(self, cell: str) -> int | None:
        return getattr(self._inventory.cells.get(cell), "pci", None)


def _number(pci: str) -> int:
    return int(pci.partition("-")[2])
