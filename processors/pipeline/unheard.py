"""How the table of cells shows those that nobody hears: dead ones, and listed ones that no report has named."""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

# No outage of such a cell would be noticed. Everything else about it is unknown.
_KNOWN = {
    "state": CellState.UNOBSERVED,
    "notice_within_s": np.inf,
    "watched_by": 0,
    "reason": "It is in the inventory, and no report or scan has named it.",
}


def with_outages(table: CellTable, open_alarms: list[Event]) -> CellTable:
    """A cell that is off the air has no heard level, and the expected level of its alarm."""
    dead = {alarm["cell"]: alarm["evidence"] for alarm in open_alarms if alarm["kind"] == "outage"}
    if not dead:
        return table
    rows = [row for row, name in enumerate(table.names) if name in dead]
    expected_dbm = table.expected_dbm.copy()
    heard_dbm = table.heard_dbm.copy()
    expected_dbm[rows] = np.array([dead[table.names[row]].get("expected_dbm") for row in rows], float)
    heard_dbm[rows] = np.nan
    return replace(table, expected_dbm=expected_dbm, heard_dbm=heard_dbm)


def with_unheard(
    table: CellTable, inventory: Inventory, now: float, owns: Callable[[str], bool] | None = None
) -> CellTable:
    """`table`, and as `unobserved` each listed cell that it lacks, unless retired. `owns` picks one shard's cells."""
    retired = inventory.retirements()
    lacking = inventory.cells.keys() - table.names
    unheard = sorted(cell for cell in lacking if retired.get(cell, np.inf) > now and (not owns or owns(cell)))
    if not unheard:
        return table
    longer = {
        field.name: np.append(column, np.full(len(unheard), _KNOWN.get(field.name, np.nan), column.dtype))
        for field in fields(table)
        if isinstance(column := getattr(table, field.name), np.ndarray)
    }
    return CellTable(table.names + unheard, **longer)
