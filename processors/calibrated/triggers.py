"""Writes the rows that go to the MBS stage. `topics.triggers` says what each kind means."""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.predict.report import CELL_NUMBERS, Report
from femtowatch.processors.kernels.compiler import Record, as_int64, hot_kernel
from femtowatch.processors.kernels.records import I32, Fields
from femtowatch.topics.triggers import NO_CELL, ROW

BUFFER_ROWS = 16_384


class TriggerBuffer(Fields):
    """Scratch space. Rows name a cell by its alias, an index into the few names that travel with them."""

    count: I32
    aliases: I32
    rows: Annotated[np.ndarray, ROW, BUFFER_ROWS]
    alias_of: Annotated[np.ndarray, "i4", CELL_NUMBERS]  # by cell: its alias plus one, or 0
    aliased: Annotated[np.ndarray, "i4", CELL_NUMBERS]  # by alias: its cell


@hot_kernel
def emit(triggers: TriggerBuffer, report: Report, kind: int, cell: int, ts: float, value: float) -> Record:
    """Add a row and return it, so that the caller can fill in other fields."""
    row = triggers.rows[triggers.count]
    triggers.count += 1
    row.stamp = report.stamp
    row.ts = ts
    row.kind = kind
    row.value = value
    row.cell = _alias(triggers, cell)
    row.fap = NO_CELL
    row.expected = row.observed = row.phone = 0
    return row


@hot_kernel
def set_reporter(triggers: TriggerBuffer, report: Report, row: Record, expected_dbm: float) -> None:
    """Say which phone and serving cell the row's evidence came from."""
    row.phone = report.phone
    row.expected = round(expected_dbm)
    set_fap(triggers, row, as_int64(report.serving))


@hot_kernel
def set_fap(triggers: TriggerBuffer, row: Record, cell: int) -> None:
    row.fap = _alias(triggers, cell)


@hot_kernel
def _alias(triggers: TriggerBuffer, cell: int) -> int:
    if cell < 0:
        return NO_CELL
    if triggers.alias_of[cell] == 0:
        triggers.aliased[triggers.aliases] = cell
        triggers.aliases += 1
        triggers.alias_of[cell] = triggers.aliases
    return triggers.alias_of[cell] - 1
