"""Each cell's state in plain Python values, for people and their programs."""

import csv
import math
from pathlib import Path
from typing import Literal, cast

import msgspec

from femtowatch.processors.method import CellState, CellTable

StateName = Literal["learning", "healthy", "suspect", "faulty", "unobserved"]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CellStatus(msgspec.Struct, frozen=True):
    """None is unknown."""

    cell: str
    state: StateName
    last_heard: float | None  # Unix seconds
    notice_within_s: float | None  # how soon an outage would be noticed; inf at a blind spot
    evidence: float | None  # log-likelihood ratio of the likeliest fault
    threshold: float | None
    expected_dbm: float | None
    heard_dbm: float | None


def statuses(table: CellTable) -> list[CellStatus]:
    """In order of cell id."""
    columns = [getattr(table, name).tolist() for name in CellStatus.__struct_fields__[2:]]
    rows = sorted(zip(table.names, table.state.tolist(), *columns, strict=True), key=lambda row: row[0])
    return [
        CellStatus(cell, cast(StateName, CellState(state).name.lower()), *map(_known, numbers))
        for cell, state, *numbers in rows
    ]


def write_csv(path: Path, cells: list[CellStatus]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(CellStatus.__struct_fields__)
        for status in cells:
            cell, *others = msgspec.structs.astuple(status)
            # A spreadsheet would run such an id as a formula.
            writer.writerow([f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell, *others])


def _known(number: float) -> float | None:
    return None if math.isnan(number) else round(number, 3)
