"""Tells apart cells that share a PCI with no inventory, from which serving cells hear the same neighbours.

Each serving cell has a profile: the PCIs that its first reports list most. Two serving cells are linked if their
profiles share more than chance would give. A serving cell means by a PCI what the cells linked to it mean, or those
linked to them. If all who hear that PCI are far away, it hears a twin, which gets a name of its own.

A name is chosen again once, when the profile is complete, and never after: to the detector a renamed cell is a
dead one.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import msgspec

TWIN_MARK = "@"
PROFILE_SECONDS = 100  # in which it reported; one report of each counts
MAX_SITES = 50_000
MAX_PAIRS = 4_000_000

_PROFILE_SIZE = 24
_PCIS = 504
_CHANCE = 0.05
# A profile with fewer other cells than this cannot show that it is far from anything.
_TELLING_SIZE = 3
_CELLS_PER_ENB = 256
_MAX_SECTORS = 12


class Site(msgspec.Struct, array_like=True, eq=False):
    """A serving cell."""

    number: int
    name: str
    eci: int
    means: dict[str, str] = {}  # the cell that it means by each PCI that it has heard
    profile: dict[str, int] = {}  # how often it heard each
    seconds: int = 0
    last_second: int = -1
    links: dict[int, int] = {}  # to other sites by number: how many more cells they share than a link needs

    @property
    def settled(self) -> bool:
        return self.seconds >= PROFILE_SECONDS


class Neighbourhoods:
    def __init__(self, sites: Iterable[Site] = ()) -> None:
        self.sites: list[Site] = []
        self._by_key: dict[tuple[str, int], Site] = {}
        self._servers: defaultdict[str, list[Site]] = defaultdict(list)
        self._sectors: defaultdict[int, set[str]] = defaultdict(set)  # the names that each eNB serves under
        self._listeners: defaultdict[str, set[int]] = defaultdict(set)  # by a PCI in their profile
        # For each PCI and each cell that it can mean, the sites that are sure: they are settled, or are that cell.
        self._sure: defaultdict[str, dict[str, set[int]]] = defaultdict(dict)
        self._pairs = self._twins = 0
        for site in sites:
            self._enter(site)
            self._pairs += len(site.means)
            for pci in site.profile:
                self._listeners[pci].add(site.number)
            for pci in site.means:
                self._vouch(site, pci)

    def site(self, name: str, eci: int) -> Site | None:
        """None once there are too many."""
        if (name, eci) not in self._by_key and len(self.sites) < MAX_SITES:
            self._enter(Site(len(self.sites), name, eci))
        return self._by_key.get((name, eci))

    def known_site(self, name: str, eci: int) -> Site | None:
        return self._by_key.get((name, eci))

    def observe(self, site: Site, ts: float, pcis: list[str]) -> bool:
        """Add a report to the profile of a site that is not settled. Whether that completed it."""
        if site.settled or site.last_second == int(ts):
            return False
        site.seconds, site.last_second = site.seconds + 1, int(ts)
        for pci in pcis:
            if pci in site.profile or len(site.profile) < 4 * _PROFILE_SIZE:
                site.profile[pci] = site.profile.get(pci, 0) + 1
                self._listeners[pci].add(site.number)
        if site.settled:
            self._trim(site)
            self._link(site)
        return site.settled

    def assign(self, site: Site, pci: str, cell: str) -> bool:
        """Record what a site means by a PCI, if there is room."""
        if pci not in site.means and self._pairs >= MAX_PAIRS:
            return False
        self._pairs += pci not in site.means
        self.withdraw(site, pci)
        site.means[pci] = cell
        self._vouch(site, pci)
        return True

    def withdraw(self, site: Site, pci: str) -> None:
        cells = self._sure.get(pci, {})
        if (sure := cells.get(site.means.get(pci, ""))) is not None:
            sure.discard(site.number)
            if not sure:
                del cells[site.means[pci]]

    def choose(self, site: Site, pci: str, plain_is_free: bool) -> str:
        """The cell that `site` most likely means by `pci`."""
        cells = self._sure.get(pci, {})
        # Two serving cells are never one cell.
        taken = (
            {other.means.get(pci) for other in self._servers[pci] if _are_twins(site, other)}
            if pci == site.name
            else ()
        )
        nearness = {cell: self._nearness(site, pci, sure) for cell, sure in cells.items() if cell not in taken}
        best = max(nearness, key=lambda cell: (nearness[cell], cell == pci, cell), default=None)
        if best and any(nearness[best]):
            return best
        return pci if plain_is_free and pci not in cells else f"{pci}{TWIN_MARK}{site.eci or site.name}"

    def _nearness(self, site: Site, pci: str, sure: set[int]) -> tuple[int, ...]:
        """Higher is nearer, and all zeros is far."""
        others = [self.sites[number] for number in sure]
        if not site.settled:
            return max(len(site.profile.keys() & other.profile.keys()) for other in others), 1
        own = self._links_apart_from(site, pci)
        if direct := sum(own.get(number, 0) for number in sure):
            return direct, 0, 0
        bridges = sum(
            len(own.keys() & self._links_apart_from(other, pci).keys())
            for other in others
            if not own.keys().isdisjoint(other.links)
        )
        unsure = not _tells(site, pci) or not any(_tells(other, pci) for other in others)
        return 0, bridges, unsure

    def _links_apart_from(self, site: Site, pci: str) -> dict[int, int]:
        """The links that hold without the PCI in question, each with its strength."""
        if pci not in site.profile:
            return {number: spare + 1 for number, spare in site.links.items()}
        listeners = self._listeners[pci]
        return {n: strength for n, spare in site.links.items() if (strength := spare + 1 - (n in listeners))}

    def _trim(self, site: Site) -> None:
        for pci in sorted(site.profile, key=lambda pci: (-site.profile[pci], pci))[_PROFILE_SIZE:]:
            del site.profile[pci]
            self._listeners[pci].discard(site.number)

    def _link(self, site: Site) -> None:
        shared = Counter(number for pci in site.profile for number in self._listeners[pci])
        # Each PCI that serves twice proves one more far neighbourhood that chance could match.
        chance = _CHANCE / (1 + self._twins)
        for number, count in shared.items():
            other = self.sites[number]
            spare = count - _needed(len(site.profile) * len(other.profile), chance)
            if spare >= 0 and other is not site and not self._clash(site, other):
                site.links[number] = other.links[site.number] = max(spare, site.links.get(number, 0))

    def _clash(self, site: Site, other: Site) -> bool:
        """Base stations that both use one PCI are not neighbours, however alike their surroundings look."""
        if _are_twins(site, other):
            return True
        if not (site.eci and other.eci):
            return False
        ours, theirs = (self._sectors[each.eci // _CELLS_PER_ENB] for each in (site, other))
        return ours is not theirs and max(len(ours), len(theirs)) <= _MAX_SECTORS and not ours.isdisjoint(theirs)

    def _enter(self, site: Site) -> None:
        self._twins += any(_are_twins(site, other) for other in self._servers[site.name])
        self.sites.append(site)
        self._by_key[site.name, site.eci] = site
        self._servers[site.name].append(site)
        self._sectors[site.eci // _CELLS_PER_ENB].add(site.name)

    def _vouch(self, site: Site, pci: str) -> None:
        if site.settled or pci == site.name:
            self._sure[pci].setdefault(site.means[pci], set()).add(site.number)


def _are_twins(site: Site, other: Site) -> bool:
    return site.name == other.name and 0 != site.eci != other.eci != 0


def _tells(site: Site, pci: str) -> bool:
    return len(site.profile) - (pci in site.profile) >= _TELLING_SIZE


@lru_cache(maxsize=4096)
def _needed(pairs: int, chance: float) -> int:
    """The fewest PCIs that two unrelated profiles share with less than `chance`, by Poisson's law."""
    mean, count = pairs / _PCIS, 0
    term, tail = math.exp(-mean), 1.0
    while tail > chance:
        tail -= term
        count += 1
        term *= mean / count
    return count
