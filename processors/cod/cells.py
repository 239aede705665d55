"""Numbers and locations of cells, for both of COD's stages."""

import math

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.cod.settings import CodSettings
from femtowatch.processors.kernels.index import Index
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory

_EARTH_RADIUS_M = 6_371_000


def number_cells(index: Index, limit: int, names: list[str], mentions: NDArray[np.int32]) -> NDArray[np.int32]:
    """The number of each of `names`, which `mentions` indexes; NO_CELL if it is past the limit, or new and unmentioned.

    New cells are numbered in order of first mention, which does not depend on how the feed is cut into batches.
    """
    first = np.full(len(names), len(mentions))
    np.minimum.at(first, mentions, np.arange(len(mentions)))
    mentioned = np.flatnonzero(first < len(mentions))
    index.add((names[at] for at in mentioned[np.argsort(first[mentioned])].tolist()), limit)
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


def require_locations(settings: CodSettings, inventory: Inventory) -> None:
    if math.isfinite(settings.cod_range_m) and all(math.isnan(site_m(inventory, cell)[0]) for cell in inventory.cells):
        raise InputError(
            "--method cod needs the FAPs' locations: give --cells with x_m,y_m or lat,lon,"
            " or --cod-range-m inf to let all FAPs cooperate"
        )
