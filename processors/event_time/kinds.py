"""How event time reads, picks and stores each kind of message."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.triggers import Triggers

T = TypeVar("T")
Rows = NDArray[np.integer]

_COLUMNS = [field.name for field in fields(ReportBatch) if field.name != "names"]


class Origins(NamedTuple):
    """Who sent each message of a batch, and when."""

    ts: NDArray[np.float64]
    names: list[str]
    source: NDArray[np.int32]  # indexes `names`


class Storable(Protocol[T]):
    def take(self, batch: T, rows: Rows) -> T: ...
    def concatenate(self, batches: Sequence[T]) -> T: ...
    def pack(self, batch: T) -> State: ...
    def unpack(self, state: State) -> T: ...


class Timed(Storable[T], Protocol):
    noun: str  # in notices

    def origins(self, batch: T) -> Origins: ...


class Reports:
    noun = "reports"

    def origins(self, batch: ReportBatch) -> Origins:
        return Origins(batch.ts, batch.names, batch.serving)

    def take(self, batch: ReportBatch, rows: Rows) -> ReportBatch:
        return batch.take(rows).compact()

    def concatenate(self, batches: Sequence[ReportBatch]) -> ReportBatch:
        return ReportBatch.concatenate(batches)

    def pack(self, batch: ReportBatch) -> State:
        columns = {name: column for name in _COLUMNS if (column := getattr(batch, name)) is not None}
        return columns | {"names": pack(batch.names)}

    def unpack(self, state: State) -> ReportBatch:
        columns: dict[str, Any] = {name: state[name] for name in _COLUMNS if name in state}
        return ReportBatch(unpack(state["names"]), **columns)


class TriggerRows:
    def take(self, batch: Triggers, rows: Rows) -> Triggers:
        return batch[rows]

    def concatenate(self, batches: Sequence[Triggers]) -> Triggers:
        return Triggers.concatenate(batches)

    def pack(self, batch: Triggers) -> State:
        batch = batch.compact()
        return {"names": pack(batch.names), "rows": batch.rows}

    def unpack(self, state: State) -> Triggers:
        return Triggers(unpack(state["names"]), state["rows"])
