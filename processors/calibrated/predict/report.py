"""The report at hand, with its cells numbered and strongest first."""

from typing import Annotated, NamedTuple

import numpy as np

from femtowatch.processors.kernels.columns import Columns
from femtowatch.processors.kernels.compiler import hot_inline, hot_kernel
from femtowatch.processors.kernels.index import UNKNOWN, number_of, pop
from femtowatch.processors.kernels.records import F32, F64, I32, U16, Fields, Flag
from femtowatch.topics.batch import Measured
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT

FULL_LIST = 9  # a serving cell and 3GPP's eight neighbours
CELL_NUMBERS = 1 << 20  # above the highest `max_cells`; arrays of this length take memory only where they are used


class NewCells(NamedTuple):
    """For the names of a batch that have no number yet."""

    free: np.ndarray  # a stack of numbers
    rank: np.ndarray  # by name, in alphabetical order


class Report(Fields):
    """Scratch space. A cell's position is its rank by level; the order of a message's keys plays no part."""

    stamp: F64
    ts: F64
    serving: I32  # or UNKNOWN
    phone: U16  # its serial number
    listed: I32
    cell: Annotated[np.ndarray, "i4", MAX_CELLS_PER_REPORT]
    level_dbm: Annotated[np.ndarray, "f4", MAX_CELLS_PER_REPORT]
    track: Annotated[np.ndarray, "i4", MAX_CELLS_PER_REPORT]  # the phone's track of each cell, or -1
    position: Annotated[np.ndarray, "u2", CELL_NUMBERS]  # by cell: its position plus one, or 0
    is_limited: Flag  # in what it could have listed, by the next three
    measured_floor_dbm: F32
    measured: I32  # or 0 for all cells
    measured_cell: Annotated[np.ndarray, "i4", MAX_CELLS_PER_REPORT]


@hot_inline
def read_report(report: Report, reports: Columns, new: NewCells, measured: Measured, index: int) -> int:
    """Put a report of the batch in place of the last one. New cells get a number.

    `measured` is empty if every report could have listed every cell. Returns how many cells found no number free.
    """
    for position in range(report.listed):
        report.position[report.cell[position]] = 0
    report.stamp = reports.stamp[index]
    report.ts = reports.ts[index]
    report.listed = 0
    begin = reports.start[index]
    end = min(reports.start[index + 1], begin + MAX_CELLS_PER_REPORT)
    report.serving = number_of(reports.numbers, new.free, reports.serving[index])
    for at in range(begin, end):
        if reports.numbers[reports.cell[at]] == UNKNOWN and new.free[0]:
            _number_by_name(reports, new, at, end)
        cell = reports.numbers[reports.cell[at]]
        if cell != UNKNOWN:
            _insert(report, cell, reports.rsrp_dbm[at])
    for position in range(report.listed):
        report.position[report.cell[position]] = position + 1
    report.is_limited = False
    if len(measured.floor_dbm):
        _read_limits(report, measured, reports.numbers, index)
    return max(end - begin - report.listed, int(report.serving == UNKNOWN))


@hot_kernel
def could_list(report: Report, cell: int, level_dbm: float) -> bool:
    """Whether a report that `is_limited` would list the cell, if the phone heard it at this level."""
    is_measured = report.measured == 0
    for at in range(report.measured):
        is_measured |= report.measured_cell[at] == cell
    return is_measured and level_dbm >= report.measured_floor_dbm


@hot_kernel
def _read_limits(report: Report, measured: Measured, numbers: np.ndarray, index: int) -> None:
    report.measured_floor_dbm = measured.floor_dbm[index]
    report.measured = min(measured.start[index + 1] - measured.start[index], MAX_CELLS_PER_REPORT)
    for at in range(report.measured):
        report.measured_cell[at] = numbers[measured.cell[measured.start[index] + at]]
    report.is_limited = report.measured > 0 or report.measured_floor_dbm > -np.inf


@hot_inline
def _number_by_name(reports: Columns, new: NewCells, begin: int, end: int) -> None:
    """Number a report's new cells in alphabetical order, for as long as numbers are free."""
    while new.free[0]:
        first = -1
        for at in range(begin, end):
            name = reports.cell[at]
            if reports.numbers[name] == UNKNOWN and (first < 0 or new.rank[name] < new.rank[first]):
                first = name
        if first < 0:
            return
        reports.numbers[first] = pop(new.free)


@hot_kernel
def _insert(report: Report, cell: int, level_dbm: float) -> None:
    """Among equal levels the serving cell comes first, and then the lowest number."""
    at = report.listed
    report.listed += 1
    while at > 0 and report.level_dbm[at - 1] <= level_dbm:
        rival = report.cell[at - 1]
        if (
            report.level_dbm[at - 1] == level_dbm
            and cell != report.serving
            and (rival == report.serving or rival < cell)
        ):
            break
        report.cell[at] = rival
        report.level_dbm[at] = report.level_dbm[at - 1]
        at -= 1
    report.cell[at] = cell
    report.level_dbm[at] = level_dbm
