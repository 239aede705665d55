"""Each cell's state in plain Python values, for people and their programs."""

import csv
import math
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import Literal, cast

import msgspec

from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.streams.present import WATCHERS, WatchedBy, column

StateName = Literal["learning", "healthy", "suspect", "faulty", "unobserved", "silent", "planned"]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_STATES = {state: cast(StateName, state.name.lower()) for state in CellState}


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
    reports_per_hour: float | None = None  # that it usually serves, over the whole day
    watched_by: WatchedBy | None = None


def statuses(table: CellTable) -> list[CellStatus]:
    """In order of cell id."""
    figures = [list(map(_known, column(table, name).tolist())) for name in CellStatus.__struct_fields__[2:-1]]
    states = [_STATES[state] for state in table.state.tolist()]
    watchers = [WATCHERS.get(bits) for bits in column(table, "watched_by").tolist()]
    return sorted(
        starmap(CellStatus, zip(table.names, states, *figures, watchers, strict=True)), key=attrgetter("cell")
    )


def write_csv(path: Path, cells: list[CellStatus]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(CellStatus.__struct_fields__)
        for status in cells:
            cell, *others = msgspec.structs.astuple(status)
            writer.writerow([as_text(cell), *others])


def as_text(text: str) -> str:
    """For a CSV file: a spreadsheet would run some texts as formulas."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _known(number: float) -> float | None:
    return None if math.isnan(number) else round(number, 3)
