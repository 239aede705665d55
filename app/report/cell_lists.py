"""Picks a few cells out of large tables, without making a whole status of every cell."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import msgspec
import numpy as np

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.streams.present import column

MOST_LISTED = 100
STATES = "faulty", "suspect", "silent", "unobserved", "learning", "planned", "healthy"  # what needs attention first

_URGENCY = np.array([STATES.index(state.name.lower()) for state in CellState])


class CellRow(msgspec.Struct, gc=False):
    """What the table of all cells shows. NaN is unknown."""

    cell: str
    state: str
    urgency: int
    last_heard: float
    reports_per_hour: float
    notice_within_s: float
    reason: str | float


def rows(tables: Iterable[CellTable]) -> list[CellRow]:
    """By state, and then the busiest first."""
    found: list[CellRow] = []
    keys = [np.empty((2, 0))]
    for table in tables:
        urgency = _URGENCY[table.state]
        columns = [np.array(STATES, object)[urgency], urgency]
        columns += [column(table, name) for name in CellRow.__struct_fields__[3:]]
        found += map(CellRow, table.names, *(values.tolist() for values in columns))
        keys.append(np.array([-column(table, "reports_per_hour"), urgency]))
    return [found[row] for row in np.lexsort(np.hstack(keys)).tolist()]


def blind_spots(tables: Iterable[CellTable]) -> list[CellStatus]:
    found = []
    for table in tables:
        blind = np.flatnonzero(table.state == CellState.UNOBSERVED)
        busiest = np.argsort(-column(table, "reports_per_hour")[blind], kind="stable")  # NaN sorts last
        found += _statuses(table, blind[busiest[:MOST_LISTED]].tolist())
    return busiest_first(found)[:MOST_LISTED]


def busiest_first(cells: Iterable[CellStatus]) -> list[CellStatus]:
    return sorted(cells, key=lambda status: (-(status.reports_per_hour or 0), status.cell))


def named(tables: Iterable[CellTable], cell: str) -> CellStatus | None:
    return next((_statuses(table, [table.names.index(cell)])[0] for table in tables if cell in table.names), None)


def _statuses(table: CellTable, rows: list[int]) -> list[CellStatus]:
    names, *columns = (getattr(table, column.name) for column in fields(table))
    chosen: list[Any] = [column if column is None else column[rows] for column in columns]
    return statuses(CellTable([names[row] for row in rows], *chosen))
