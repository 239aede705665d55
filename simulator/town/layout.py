"""Where a town's cells stand: small cells at random, under a square grid of macrocells."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from femtowatch.processors.kernels.compiler import Record
from femtowatch.simulator.town.radio import SUBCARRIERS_DB, link_loss_db
from femtowatch.simulator.town.settings import Town
from femtowatch.topics.inventory import METRES_PER_DEGREE, CellInfo, Inventory

CELL = np.dtype(
    [
        ("x_m", np.float64),
        ("y_m", np.float64),
        ("rs_dbm", np.float64),  # power of the reference signal
        ("drift_db", np.float64),
        ("key", np.int64),  # of its shadowing
        # The cell's present or next fault.
        ("fault_start", np.float64),
        ("fault_end", np.float64),
        ("drop_db", np.float64),  # infinite in an outage
        ("first_witness", np.float64),  # time of the first report that could show it; else infinite
        ("not_serving", np.bool_),
        ("macro", np.bool_),
        ("closed", np.bool_),
    ],
    align=True,
)

# A phone measures only the cells nearest to its square of the town, so a report costs the same in any town.
NEAREST_FAPS = 32
NEAREST_MACROS = 6

_SOUTH_WEST = (52.08, 5.10)  # so that maps have streets under them


class Layout:
    """The cells of a town, small ones first."""

    def __init__(self, town: Town, rng: np.random.Generator) -> None:
        self.faps = town.faps
        self.side_m = 1000 * math.sqrt(town.faps / town.faps_per_km2)
        fap_sites = rng.uniform(0, self.side_m, (town.faps, 2))
        macro_sites = _square_centres(self.side_m, max(1, round(self.side_m / town.macro_spacing_m)))
        self.names = [f"fap-{i:04}" for i in range(town.faps)] + [f"mbs-{i}" for i in range(len(macro_sites))]
        self.index = {name: index for index, name in enumerate(self.names)}
        self.sites_m = np.concatenate((fap_sites, macro_sites))
        self.cells = self._cells(town, rng)

        squares = math.ceil(1.5 * math.sqrt(town.faps))
        self.nearby = self.near(_square_centres(self.side_m, squares)).reshape(squares, squares, -1)

        areas = town.faps + nearest(macro_sites, self.sites_m, 1)[:, 0]
        rows = zip(self.names, areas, self.sites_m.tolist(), strict=True)
        self.inventory = Inventory({name: _cell_info(name, self.names[area], *site) for name, area, site in rows})
        self.constants = _as_record(msgspec.structs.asdict(town) | {"side_m": self.side_m})

    def near(self, places_m: NDArray[np.float64]) -> NDArray[np.int32]:
        """For each place, the cells that can be measured there."""
        faps, macros = np.split(self.sites_m, [self.faps])
        return np.hstack((nearest(faps, places_m, NEAREST_FAPS), self.faps + nearest(macros, places_m, NEAREST_MACROS)))

    def loss_db(self, senders: NDArray[np.integer], receivers: NDArray[np.integer]) -> NDArray[np.float64]:
        """The loss from each of `senders` to the site of its match in `receivers`. The two broadcast."""
        return np.vectorize(self._loss_db, otypes=[np.float64])(senders, receivers)

    def _loss_db(self, sender: int, receiver: int) -> float:
        x_m, y_m = self.sites_m[receiver]
        indoors = bool(receiver < self.faps)
        same_house = bool(sender == receiver)
        return link_loss_db(self.constants, self.cells[sender], x_m, y_m, indoors, same_house)

    def _cells(self, town: Town, rng: np.random.Generator) -> np.recarray:
        cells = np.zeros(len(self.names), CELL).view(np.recarray)
        cells.x_m, cells.y_m = self.sites_m.T
        cells.macro[town.faps :] = True
        cells.rs_dbm = np.where(cells.macro, town.macro_power_dbm, town.fap_power_dbm) - SUBCARRIERS_DB
        cells.key = rng.integers(2**63, size=len(cells))
        cells.closed[: town.faps] = rng.random(town.faps) < town.closed_share
        return cells


def _square_centres(side_m: float, squares: int) -> NDArray[np.float64]:
    steps = (np.arange(squares) + 0.5) * side_m / squares
    return np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1).reshape(-1, 2)


def nearest(sites: NDArray[np.float64], places: NDArray[np.float64], count: int) -> NDArray[np.int32]:
    return KDTree(sites).query(places, k=range(1, min(count, len(sites)) + 1))[1].astype(np.int32)


def _cell_info(name: str, area: str, x_m: float, y_m: float) -> CellInfo:
    lat = _SOUTH_WEST[0] + y_m / METRES_PER_DEGREE
    lon = _SOUTH_WEST[1] + x_m / (METRES_PER_DEGREE * math.cos(math.radians(_SOUTH_WEST[0])))
    return CellInfo(name, area=area, x_m=round(x_m, 1), y_m=round(y_m, 1), lat=round(lat, 6), lon=round(lon, 6))


def _as_record(values: dict[str, float]) -> Record:
    """Settings in a form whose fields compiled code can read by name."""
    return np.array([tuple(values.values())], [(name, np.float64) for name in values])[0]
