"""The arrays that the scanner fills, and where a value goes by its role in a report."""

import numpy as np

from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import U32, Fields
from femtowatch.topics.messages import MAX_ID_CHARS

# The columns of `reports`, which are NaN where nothing was found. Those up to TS_TEXT hold a span of the text.
# UNUSUAL is set by a value that only the library can judge, and LISTED by an object from cell to level.
# FIRST is the place of the first cell heard, and PAYLOAD the index of the message.
UNUSUAL, SERVING, UE, AREA, ECI, TS_TEXT, TS, SERVING_RSRP, LISTED, IGNORED, FIRST, PAYLOAD = range(12)
# A value's role is its column, or one of these: the id and the level of a cell heard; a report or a cell heard begins.
CELL, RSRP, REPORT, NEIGHBOUR = range(12, 16)
OF_MESSAGE = 16  # is added to a role that holds for all the reports of a message
ROLE_BITS = 5  # a value's roles are packed in one number
SPAN = 512  # a span is SPAN × its beginning + its size. Size 0 stands for one of Avro's whole numbers

# Kinds of value. A ROUGH number may be one float off, which is finer than any level is kept.
OTHER, LIST, OBJECT, NULL, ROUGH, NUMBER, INTEGER, TEXT = range(8)

step = kernel(_nrt=False, forceinline=True)


class Last(Fields):
    """The rows that are being filled. When an array is full, they stay at its end."""

    report: U32
    heard: U32


# `reports`, whose row 0 is the message's own; the span and the level of each cell heard, from row 1; and `columns`.
Found = tuple[np.ndarray, np.ndarray, np.ndarray, Last, np.ndarray]


def columns(numbers_are_ids: bool) -> np.ndarray:
    """Where a value goes, by its role and its kind."""
    table = np.full((REPORT, TEXT + 1), UNUSUAL)
    table[:, NULL] = IGNORED
    for role in (SERVING, UE, AREA, CELL):
        table[role, INTEGER if numbers_are_ids else TEXT :] = role
    for role in (SERVING_RSRP, RSRP):
        table[role, ROUGH:TEXT] = role
    table[ECI, INTEGER:] = ECI
    table[TS, NUMBER:] = TS, TS, TS_TEXT
    table[LISTED, OBJECT] = LISTED
    return table


@step
def put(found: Found, roles: int, kind: int, value: float, begin: int, size: int) -> None:
    """Stores a value for each of its roles."""
    reports, cell, level, last, table = found
    while roles:
        role = roles % OF_MESSAGE
        row = 0 if roles & OF_MESSAGE else last.report
        roles >>= ROLE_BITS
        if role == NEIGHBOUR:
            last.heard = min(last.heard + 1, len(cell) - 1)
            cell[last.heard] = level[last.heard] = np.nan
        elif role == REPORT:
            last.report = min(row + 1, len(reports) - 1)
            reports[last.report] = np.nan
            reports[last.report, FIRST] = last.heard
        else:
            column = UNUSUAL if kind == TEXT and not 0 < size <= MAX_ID_CHARS else table[role, kind]
            if column == CELL:
                cell[last.heard] = SPAN * begin + size
            elif column == RSRP:
                level[last.heard] = value
            else:
                reports[row, column] = SPAN * begin + size if column <= TS_TEXT else value
