"""Chooses among the inventory's cells that share a PCI, by where they are."""

import math
from collections.abc import Sequence

from femtowatch.topics.inventory import CellInfo, Inventory

# The nearest cell with a PCI is the one meant only if the next is this many times as far.
CLEAR_MARGIN = 2.0
# A listed cell that is farther than this is not the one heard: the inventory lacks a nearer one.
MAX_RANGE_M = 10_000.0

_MAX_REMEMBERED = 200_000


def in_range(cells: list[CellInfo], home: CellInfo | None) -> list[CellInfo]:
    return [cell for cell in cells if not home or (home.metres_from(cell) or 0) <= MAX_RANGE_M]


def nearest_to(twins: list[CellInfo], home: CellInfo) -> CellInfo | None:
    """The twin that a phone on `home` hears, if that is clear."""
    return _clearly_nearest(twins, _metres(twins, [home]), {home.area})


class Locator:
    """Places a serving cell by the neighbours in its report. Good for one revision of the inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._known: dict[tuple[str, int, str], list[float]] = {}

    def among(self, serving: str, twins: list[CellInfo], heard: list[str]) -> CellInfo | None:
        """The one of `twins` that is clearly nearest to the others `heard`, whose PCIs may be reused too."""
        if len(self._known) > _MAX_REMEMBERED:
            self._known.clear()
        gaps = []
        areas = set()
        for name in heard:
            if name != serving and (cells := self._inventory.named(name)):
                if (key := (serving, len(twins), name)) not in self._known:
                    self._known[key] = _metres(twins, cells)
                gaps.append(self._known[key])
                areas.add(cells[0].area if len(cells) == 1 else None)
        return _clearly_nearest(twins, list(map(math.fsum, zip(*gaps, strict=True))), areas) if gaps else None


def _metres(twins: list[CellInfo], cells: list[CellInfo]) -> list[float]:
    """From each twin to the nearest of `cells`; NaN if a location is missing."""
    gaps = ([twin.metres_from(cell) for cell in cells] for twin in twins)
    return [math.nan if None in gap else min(gap) for gap in gaps]  # type: ignore[type-var, misc]


def _clearly_nearest(twins: list[CellInfo], metres: Sequence[float], areas: set[str | None]) -> CellInfo | None:
    """With a location missing, the only one in one of `areas`."""
    if any(map(math.isnan, metres)):
        local = [twin for twin in twins if twin.area and twin.area in areas]
        return local[0] if len(local) == 1 else None
    near, far = sorted(metres)[:2]
    return twins[metres.index(near)] if far > CLEAR_MARGIN * near else None
