"""Where things go in the map and the plots. The templates draw them as SVG."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from femtowatch.topics.inventory import METRES_PER_DEGREE, CellInfo
from femtowatch.topics.plans import Span

MAP_SIZE = np.array([1000, 700])
_MAP_MARGINS = 160, 110  # both sides together; the labels need the room


class Map(NamedTuple):
    rows: dict[str, int]  # of each located cell in `points`
    points: np.ndarray  # whole numbers within MAP_SIZE, with north at the top
    scale_m: float  # a round distance
    scale_length: float  # and how long it is drawn

    def dots(self, cells: Iterable[str]) -> str:
        """An SVG path with a dot for each cell. In a crowd, cells share one."""
        points = self.points[[self.rows[cell] for cell in cells if cell in self.rows]]
        if len(self.points) > 5000:
            points = points // 8 * 8
        return "".join(f"M{at.real:.0f} {at.imag:.0f}h0" for at in np.unique(points @ [1, 1j]).tolist())


def cell_map(places: Iterable[CellInfo]) -> Map | None:
    """By whichever kind of coordinates more cells have. None if no location is known."""
    grid = [at for at in places if at.x_m is not None]
    globe = [at for at in places if at.lat is not None]
    located = max(grid, globe, key=len)
    if not located:
        return None
    if located is globe:
        east, north = METRES_PER_DEGREE * np.array([[at.lon for at in globe], [at.lat for at in globe]], float)
        east *= math.cos(math.radians(np.median(north) / METRES_PER_DEGREE))
    else:
        east, north = np.array([[at.x_m for at in grid], [at.y_m for at in grid]], float)
    metres = np.array([east, -north])
    per_m = np.min((MAP_SIZE - _MAP_MARGINS) / np.ptp(metres, axis=1).clip(10))
    points = (metres.T - (metres.min(axis=1) + metres.max(axis=1)) / 2) * per_m + MAP_SIZE / 2
    scale_m = 10.0 ** math.floor(math.log10(300 / per_m))
    rows = {at.cell: row for row, at in enumerate(located)}
    return Map(rows, points.round().astype(int), scale_m, scale_m * per_m)


def along(ts: Any, period: Span) -> Any:
    """How far into the period, from 0 to 100."""
    return np.interp(ts, period, (0, 100)).round(2)


def steps(times: Any, values: Any, period: Span, top: float) -> str:
    """An SVG path in a box of 100 by 100. Each value holds until the next, and one that is unknown is drawn as 0."""
    heights = np.interp(np.nan_to_num(np.array(values, float)), (0, top), (100, 0)).round(1)
    changes = np.diff(heights, prepend=100) != 0
    x = np.maximum.accumulate(along(times, period))  # a late report counts from when it came
    path = "M0 100" + "".join(map("H{:g}V{:g}".format, x[changes], heights[changes])) + "H100"
    return path.replace("M0 100H0V", "M0 ")  # a value that holds from the start does not rise from 0
