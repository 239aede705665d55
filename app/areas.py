"""Areas for a feed's cells, named for a number of partitions."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from femtowatch.feeds.sheets.area_column import can_list
from femtowatch.processors import areas
from femtowatch.processors.identity.names import CellIdentity
from femtowatch.streams.kafka import keys
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import TWIN_MARK, UNLISTED_MARK, Inventory
from femtowatch.topics.names import NameTable

# Listing such a name would make all cells with that PCI one cell, and a live one would hide a dead one.
_FROM_A_PCI = re.compile(rf"\d{{1,7}}-\d{{1,4}}(?:[{TWIN_MARK}{UNLISTED_MARK}].*)?", re.ASCII)


class Areas(NamedTuple):
    by_cell: dict[str, str]
    left_out: int  # serving cells that got none
    busiest: float  # the busiest partition's reports over the mean
    kept: float  # the share of the hearings, weighted by rank, whose two cells are on one partition


def find(batches: Iterable[ReportBatch], inventory: Inventory, partitions: int, keep: bool = False) -> Areas:
    """With `keep`, the inventory's areas stay, and its other cells and the feed's join them."""
    identity = CellIdentity(inventory)
    heard = areas.HeardTogether()
    for batch in filter(None, batches):
        heard.add(identity.process(batch))
    if not (names := heard.names):
        raise InputError("there is no report to derive areas from")
    served, edges = heard.graph()
    serving = np.count_nonzero(served)
    listed = np.array(
        [name in inventory.cells or (can_list(name) and not _FROM_A_PCI.fullmatch(name)) for name in names]
    )
    if not served[listed].any():
        raise InputError(
            "the feed knows its serving cells only by carrier and PCI, which repeat across a network: "
            "give --cells an inventory with `cell`, `earfcn`, `pci`, and `eci` or locations"
        )
    names = np.array(names, object)[listed].tolist()
    served = served[listed]
    edges = edges[listed][:, listed]
    if keep:
        labels, area = _given(names, inventory)
        area = areas.extend(area, edges)
    else:
        area, homes = areas.derive(served, edges, partitions)
        labels = keys.area_names(homes, partitions)
    by_cell = {name: labels[number] for name, number in zip(names, area.tolist(), strict=True) if number >= 0}
    home = np.array([keys.partition_of(by_cell.get(name, name).encode(), partitions) for name in names])
    busiest = np.bincount(home, served).max() * partitions / served.sum()
    return Areas(by_cell, int(serving - np.count_nonzero(served[area >= 0])), busiest, areas.share_kept(home, edges))


def _given(names: list[str], inventory: Inventory) -> tuple[list[str], areas.Numbers]:
    given = [info.area if (info := inventory.cells.get(name)) else None for name in names]
    if not any(given):
        raise InputError("--keep needs an inventory that gives some of the feed's cells an area")
    table = NameTable()
    area = np.full(len(names), -1)
    area[list(map(bool, given))] = table.indices(filter(None, given))
    return table.names(), area
