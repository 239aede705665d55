"""Picks a few cells out of large tables, without making an object of every cell."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.topics.inventory import CellInfo

MOST_LISTED = 100


def busiest(tables: Iterable[CellTable], *states: CellState) -> list[CellStatus]:
    """Of the cells in these states."""
    found = []
    for table in tables:
        rows = np.flatnonzero(np.isin(table.state, states))
        if (traffic := table.reports_per_hour) is not None:
            rows = rows[np.argsort(-traffic[rows], kind="stable")]  # NaN sorts last
        found += _statuses(table, rows[:MOST_LISTED].tolist())
    return busiest_first(found)[:MOST_LISTED]


def busiest_first(cells: Iterable[CellStatus]) -> list[CellStatus]:
    return sorted(cells, key=lambda status: (-(status.reports_per_hour or 0), status.cell))


def named(tables: Iterable[CellTable], cell: str) -> CellStatus | None:
    return next((_statuses(table, [table.names.index(cell)])[0] for table in tables if cell in table.names), None)


def search(
    tables: Iterable[CellTable], places: Mapping[str, CellInfo], text: str, most: int
) -> tuple[list[CellStatus], int]:
    """The first cells with `text` in their id or the inventory's words, an exact id first; and how many there are."""
    wanted = text.casefold()

    def matches(cell: str) -> bool:
        words = [cell, info.name, info.area, *info.other.values()] if (info := places.get(cell)) else [cell]
        return wanted in "\n".join(filter(None, words)).casefold()

    tables = list(tables)
    hits = sorted(
        (cell.casefold() != wanted, cell, number, row)
        for number, table in enumerate(tables)
        for row, cell in enumerate(table.names)
        if matches(cell)
    )
    return [_statuses(tables[number], [row])[0] for _, _, number, row in hits[:most]], len(hits)


def _statuses(table: CellTable, rows: list[int]) -> list[CellStatus]:
    names, *columns = (getattr(table, column.name) for column in fields(table))
    chosen: list[Any] = [column if column is None else column[rows] for column in columns]
    return statuses(CellTable([names[row] for row in rows], *chosen))
