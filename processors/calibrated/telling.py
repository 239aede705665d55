"""Writes the rows that go to the MBS agent."""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel, whole
from femtowatch.topics.triggers import NO_CELL


@kernel
def tell(work: Record, out: np.ndarray, kind: int, cell: int, ts: float, value: float) -> Record:
    """Start a row; the caller fills in any other fields."""
    row = out[work.rows]
    work.rows += 1
    row.stamp = work.stamp
    row.ts = ts
    row.kind = kind
    row.cell = alias(work, cell)
    row.fap = NO_CELL
    row.value = value
    return row


@kernel
def alias(work: Record, cell: int) -> int:
    """The cell's index among the names that go with this batch's rows."""
    if cell < 0:
        return NO_CELL
    if work.alias_of[cell] == 0:
        work.aliased[work.aliases] = cell
        work.aliases += 1
        work.alias_of[cell] = work.aliases
    return work.alias_of[cell] - 1


@kernel
def sign(work: Record, row: Record, expected_dbm: float) -> None:
    """Name the report at hand as the row's witness."""
    row.witness = work.witness
    row.fap = alias(work, whole(work.serving))
    row.expected = round(expected_dbm)
