"""Each cell's state in plain Python values, for people and their programs."""

import math
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import msgspec

from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.spreadsheet import csv_text
from femtowatch.streams.present import WATCHERS, WatchedBy, column

StateName = Literal["learning", "healthy", "suspect", "faulty", "unobserved", "silent", "planned"]

# How the columns that are no figures are shown. One that the method does not fill in is NaN.
_SHOWN: dict[str, Callable[[Any], Any]] = {
    "state": {state: state.name.lower() for state in CellState}.get,
    "watched_by": WATCHERS.get,
    "reason": lambda reason: reason if isinstance(reason, str) else None,
    "neighbours": lambda row: tuple(filter(None, row)) if isinstance(row, list) else (),
}


class CellStatus(msgspec.Struct, frozen=True):
    """None is unknown."""

    cell: str
    state: StateName
    last_heard: float | None  # Unix seconds
    notice_within_s: float | None  # in which nine in ten outages that begin now are raised; inf at a blind spot
    evidence: float | None  # log-likelihood ratio of the likeliest fault
    threshold: float | None
    expected_dbm: float | None
    heard_dbm: float | None
    reports_per_hour: float | None = None  # that it usually serves, over the whole day
    watched_by: WatchedBy | None = None
    reason: str | None = None  # for the state, as a sentence
    neighbours: tuple[str, ...] = ()  # the cells that its phones hear best, the commonest first
    # Each kind's evidence, and the evidence at which its alarm is raised, in nats.
    outage_evidence: float | None = None
    outage_threshold: float | None = None
    degraded_evidence: float | None = None
    degraded_threshold: float | None = None
    not_serving_evidence: float | None = None
    not_serving_threshold: float | None = None


def statuses(table: CellTable) -> list[CellStatus]:
    """In order of cell id."""
    columns = [map(_SHOWN.get(name, _known), column(table, name).tolist()) for name in CellStatus.__struct_fields__[1:]]
    return sorted(map(CellStatus, table.names, *columns), key=attrgetter("cell"))


def write_csv(path: Path, cells: list[CellStatus]) -> None:
    rows = ((msgspec.structs.asdict(at) | {"neighbours": "; ".join(at.neighbours)}).values() for at in cells)
    path.write_bytes(csv_text(CellStatus.__struct_fields__, rows, "\r\n").encode())


def _known(number: float) -> float | None:
    return None if math.isnan(number) else round(number, 3)
