"""Tells apart cells that share a PCI with no inventory, from which serving cells hear the same neighbours.

Each serving cell has a profile: the PCIs that its reports list most. Two are linked if their profiles share more than
chance would give. Those that hear one PCI and are joined by a chain of links hear one cell. A group that no chain
reaches hears a twin, which gets a name of its own.

Names are reviewed while a profile grows, and never once it is complete. An old name fades out slowly.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache

import msgspec

from femtowatch.topics.messages import CELLS_PER_ENB

# A profile takes at most one report a second. It is complete with this many, over this long.
PROFILE_REPORTS = 100
PROFILE_SPAN_S = 900
MAX_SITES = 50_000
MAX_PAIRS = 4_000_000

_PROFILE_SIZE = 24  # PCIs kept in a complete profile
_EARLY_REVIEWS = (4, 24)  # reports after which first guesses are made again
_MIN_HEARINGS_TO_FADE = 4  # a name that was heard less often is not missed when it stops
_MAX_FADE_HEARINGS = 600
_LTE_PCIS = 504
_STRONG_STEPS = 3  # links followed by strength alone, before any link to a sure name is preferred
_MAX_CHAINED = 32  # sites in one chain of links
_MAX_SECTORS = 12  # an eNB id with more cells than this is not one mast


class Site(msgspec.Struct, array_like=True, eq=False):
    """A serving cell."""

    number: int
    name: str
    eci: int
    means: dict[str, str] = {}  # the cell that it means by each PCI that it has heard
    profile: dict[str, int] = {}  # how often it heard each
    reports: int = 0
    first_second: int = -1
    last_second: int = -1
    settled: bool = False
    fading: dict[str, tuple[str, int, int]] = {}  # by PCI: its old name, hearings since, and hearings in all

    def fade(self, pci: str, old: str) -> None:
        """To the detector, a cell that was heard here and suddenly never is has died."""
        if (heard := self.profile.get(pci, 0)) >= _MIN_HEARINGS_TO_FADE:
            self.fading[pci] = old, 0, min(4 * heard, _MAX_FADE_HEARINGS)

    def old_name(self, pci: str) -> str | None:
        """Count a hearing of a fading PCI. Its old name comes back at ever longer gaps, and then no more."""
        old, since, length = self.fading.pop(pci)
        if since < length:
            self.fading[pci] = old, since + 1, length
        return old if math.isqrt(2 * since) != math.isqrt(2 * since + 2) else None


class Neighbourhoods:
    def __init__(self, sites: Iterable[Site] = ()) -> None:
        self.sites: list[Site] = []
        self._by_key: dict[tuple[str, int], Site] = {}
        self.by_eci: dict[int, list[Site]] = {}
        self._sectors: defaultdict[int, list[Site]] = defaultdict(list)  # of each eNB
        self._listeners: defaultdict[str, list[Site]] = defaultdict(list)  # the sites that have heard each PCI
        self._bit: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._masks: list[int] = []  # each site's profile, a bit for each PCI
        self._pairs = 0
        for site in sites:
            self._enter(site)

    def site(self, name: str, eci: int) -> Site | None:
        """None once there are too many."""
        if (name, eci) not in self._by_key and len(self.sites) < MAX_SITES:
            self._enter(Site(len(self.sites), name, eci))
        return self._by_key.get((name, eci))

    def known_site(self, name: str, eci: int) -> Site | None:
        return self._by_key.get((name, eci))

    def rename(self, site: Site, pci: str) -> None:
        """The site now serves with this PCI."""
        self._by_key[pci, site.eci] = self._by_key.pop((site.name, site.eci))
        site.name = pci

    def hearing(self, cell: str, pci: str) -> list[Site]:
        return [site for site in self._listeners.get(pci, ()) if site.means[pci] == cell]

    def point(self, sites: list[Site], pci: str, cell: str) -> None:
        """Let the sites mean `cell` by the PCI, except one that last served with it itself."""
        for site in sites:
            if site.name != pci:
                self.assign(site, pci, cell)

    def observe(self, site: Site, ts: float, pcis: list[str]) -> bool:
        """Add a report to the profile of a site that is not settled. Whether its names are due for review."""
        second = int(ts)
        if site.last_second == second:
            return False
        site.reports += 1
        site.last_second = second
        if site.reports == 1:
            site.first_second = second
        site.settled = site.reports >= PROFILE_REPORTS and max(site.reports, ts - site.first_second) >= PROFILE_SPAN_S
        for pci in pcis:
            if pci in site.profile:
                site.profile[pci] += 1
            elif len(site.profile) < 2 * _PROFILE_SIZE:
                self._extend_profile(site, pci)
        if site.settled:
            site.profile = dict(sorted(site.profile.items(), key=lambda item: (-item[1], item[0]))[:_PROFILE_SIZE])
            self._masks[site.number] = self._mask(site.profile)
        return site.settled or site.reports in _EARLY_REVIEWS

    def assign(self, site: Site, pci: str, cell: str) -> bool:
        """Record what a site means by a PCI, if there is room."""
        if pci not in site.means:
            if self._pairs >= MAX_PAIRS:
                return False
            self._pairs += 1
            self._listeners[pci].append(site)
            if site.settled and len(site.profile) < _PROFILE_SIZE:
                self._extend_profile(site, pci)
        site.means[pci] = cell
        return True

    def choose(self, site: Site, pci: str, twin_prefix: str, among: Callable[[str], bool]) -> str:
        """The cell that `site` most likely means by `pci`, `among` the names allowed, or a new one."""
        others = [other for other in self._listeners.get(pci, ()) if other is not site]
        # Only a site that is settled, or is that cell itself, is sure of a name.
        sure = {other: other.means[pci] for other in others if other.settled or other.name == pci}
        # Two serving cells are never one cell.
        taken = {other.means[pci] for other in others if other.name == pci and _are_twins(site, other)}
        new = pci if among(pci) and pci not in sure.values() else f"{twin_prefix}{site.eci or site.name}"
        sure = {other: cell for other, cell in sure.items() if cell not in taken and among(cell)}
        if not sure:
            return new
        if not site.settled and len(cells := set(sure.values())) == 1:
            return cells.pop()
        group = self._follow_links(site, pci, others, sure)
        if group[-1] in sure:
            return sure[group[-1]]
        if site.settled and len(group) <= _MAX_CHAINED and self._shows_distance(group, sure, pci):
            return new
        closest = max(sure, key=lambda other: (max(self._likeness(own, other, pci) for own in group), -other.number))
        return sure[closest]

    def _follow_links(self, site: Site, pci: str, others: list[Site], sure: dict[Site, str]) -> list[Site]:
        """The sites along the strongest links, up to the first that is sure of a name."""
        # The more sites hear a PCI, the more pairs of them could be alike by chance.
        needed = 1 + 1.3 * math.log(1 + len(others))
        group = [site]
        unseen = others.copy()
        links: dict[Site, float] = {}
        while len(group) <= _MAX_CHAINED and group[-1] not in sure:
            for other in unseen:
                if (likeness := self._likeness(group[-1], other, pci)) >= links.get(other, needed):
                    links[other] = likeness
            if not links:
                break
            # A chain of strong links is better than one weak link, but it is not followed for long.
            reached = [other for other in links if other in sure] if len(group) >= _STRONG_STEPS else []
            other = max(reached or links, key=lambda other: (links[other], -other.number))
            unseen.remove(other)
            del links[other]
            group.append(other)
        return group

    def _shows_distance(self, group: list[Site], far: Collection[Site], pci: str) -> bool:
        """Sites that hear few cells may share none and still be neighbours.

        The more serving cells are known, the likelier a twin would be among them, and the more it takes.
        """
        needed = max(2, math.log2(len(self.sites))) * (1.5 if any(site.name == pci for site in far) else 1)
        return all(len({name for site in sites for name in site.profile} - {pci}) >= needed for sites in (group, far))

    def _likeness(self, site: Site, other: Site, pci: str) -> float:
        """How surprising, in nats, the overlap of two profiles would be by chance, apart from `pci`."""
        ours = pci in site.profile
        theirs = pci in other.profile
        shared = (self._masks[site.number] & self._masks[other.number]).bit_count() - (ours and theirs)
        if not shared or self._clash(site, other):
            return 0.0
        return _overlap_nats(shared, (len(site.profile) - ours) * (len(other.profile) - theirs))

    def _clash(self, site: Site, other: Site) -> bool:
        """Base stations that both use one PCI are not neighbours, however alike their surroundings look."""
        if not (site.eci and other.eci):
            return False
        ours = self._sectors[site.eci // CELLS_PER_ENB]
        theirs = self._sectors[other.eci // CELLS_PER_ENB]
        if ours is theirs or len(ours) > _MAX_SECTORS or len(theirs) > _MAX_SECTORS:
            return site.name == other.name
        return any(one.name == another.name for one in ours for another in theirs)

    def _enter(self, site: Site) -> None:
        self.sites.append(site)
        self._by_key[site.name, site.eci] = site
        self.by_eci.setdefault(site.eci, []).append(site)
        self._sectors[site.eci // CELLS_PER_ENB].append(site)
        self._masks.append(self._mask(site.profile))
        self._pairs += len(site.means)
        for pci in site.means:
            self._listeners[pci].append(site)

    def _extend_profile(self, site: Site, pci: str) -> None:
        site.profile[pci] = 1
        self._masks[site.number] |= 1 << self._bit[pci]

    def _mask(self, pcis: Iterable[str]) -> int:
        return sum(1 << self._bit[pci] for pci in pcis)


def _are_twins(site: Site, other: Site) -> bool:
    return site.name == other.name and 0 != site.eci != other.eci != 0


@cache
def _overlap_nats(shared: int, pairs: int) -> float:
    """-ln P(k) = m - k ln m + ln k!, for k shared PCIs; 0 unless k > m.

    Each of the `pairs` of PCIs in two unrelated profiles matches once in 504, so k is Poisson with m = pairs / 504.
    """
    mean = pairs / _LTE_PCIS
    return mean - shared * math.log(mean) + math.lgamma(shared + 1) if shared > mean else 0.0
