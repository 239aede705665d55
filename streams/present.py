"""The present state of one process, as copies that any thread may read and none may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from femtowatch.processors.pipeline.method import CellTable
from femtowatch.streams.history import Past
from femtowatch.topics.messages import Event

Stage = Literal["intake", "fap", "sensing", "mbs"]
Status = Literal["recovering", "running", "stuck"]
WatchedBy = Literal["none", "phones", "sensors", "both"]

WATCHERS: dict[float, WatchedBy] = dict(enumerate(get_args(WatchedBy)))  # by `CellTable.watched_by`


@dataclass(frozen=True, slots=True)
class Shard:
    """What one MBS partition believed."""

    table: CellTable
    alarms: list[Event]
    incidents: Sequence[Event]
    left_behind: int


@dataclass(frozen=True, slots=True)
class Present:
    status: Status
    clock: float | None  # the newest event time of the MBS stage
    partitions: dict[Stage, list[int]]  # those shown; an MBS partition only once it has recovered
    totals: dict[Stage, int]  # how many there are in all, where that is known
    tables: list[CellTable]  # one for each MBS partition
    alarms: list[Event]  # the open ones as they were raised, oldest first
    incidents: list[Event]  # each with the `cells` that are still down
    problems: list[Event]  # the open `feed_problem` and `feed_stalled` notices of every stage
    past: Past
    left_behind: int  # first-stage partitions that alarms are decided without


def column(table: CellTable, name: str) -> np.ndarray:
    """NaN throughout if the method does not fill it in."""
    return np.full(len(table.names), np.nan) if (values := getattr(table, name)) is None else values
