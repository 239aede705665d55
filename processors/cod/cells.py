"""Numbers and locations of cells, for both of COD's stages."""

import math

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.cod.settings import CodSettings
from femtowatch.processors.kernels.index import Index
from femtowatch.topics.inventory import Inventory

_EARTH_RADIUS_M = 6_371_000


def number_cells(index: Index, limit: int, names: list[str], mentions: NDArray[np.int32]) -> NDArray[np.int32]:
    """The number of each of `names`, which `mentions` indexes; NO_CELL if it is past the limit, or new and unmentioned.

    New cells are numbered in order of first mention, which does not depend on how the feed is cut into batches.
    """
    index.add((names[at] for at in dict.fromkeys(mentions.tolist())), limit)
    return index.look_up(names).astype(np.int32)


def site_m(inventory: Inventory, cell: str) -> tuple[float, float, float]:
    """A point whose straight-line distances are in metres; NaN if the cell has no location."""
    info = inventory.cells.get(cell)
    if info and info.x_m is not None and info.y_m is not None:
        return info.x_m, info.y_m, 0.0
    if info and info.lat is not None and info.lon is not None:
        lat = math.radians(info.lat)
        lon = math.radians(info.lon)
        from_axis_m = _EARTH_RADIUS_M * math.cos(lat)
        return from_axis_m * math.cos(lon), from_axis_m * math.sin(lon), _EARTH_RADIUS_M * math.sin(lat)
    return math.nan, math.nan, math.nan


def lacks_locations(settings: CodSettings, inventory: Inventory) -> bool:
    is_located = (info.x_m is not None or info.lat is not None for info in inventory.cells.values())
    return math.isfinite(settings.cod_range_m) and not any(is_located)
