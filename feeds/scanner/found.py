"""The arrays that the scanner fills, and where a value goes by its role in a report."""

import numpy as np

from femtowatch.feeds.scanner.interning import FULL, number
from femtowatch.processors.kernels.compiler import kernel
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_ID_CHARS

NONE = -1
DECLINED = -1  # a lower status means that table `TABLE_FULL - status` has no room
TABLE_FULL = -2

# The columns of `reports`, most of them roles too. An id or a time in text is held as its number in a table of words.
# LISTED is not NONE once an object from cell to level is found, and FIRST is the place of the first cell heard.
SERVING, UE, AREA, ECI, TS_TEXT, TS, SERVING_RSRP, LISTED, FIRST, PAYLOAD = range(10)
# Other roles: the id of a cell heard, the same as an object's key, and its level; a report or a cell heard begins.
CELL, KEY, RSRP, REPORT, NEIGHBOUR = range(10, 15)
OF_MESSAGE = 16  # is added to a role that holds for all the reports of a message
ROLE_BITS = 6  # a value's roles are packed in one number, each plus 1

# Kinds of value. A ROUGH number may be one float off, which is finer than any level is kept.
OTHER, LIST, OBJECT, NULL, ROUGH, NUMBER, INTEGER, TEXT = range(8)
_LARGEST_EXACT = 2.0**53

# `reports`, whose row 0 is the message's own; `cell` and `level`; the last row of each; the tables of words, by column,
# with their multiplier; and whether ids may be numbers.
Found = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, tuple, np.uint64, bool]

step = kernel(_nrt=False, forceinline=True)


@step
def put(found: Found, roles: int, kind: int, value: float, text: np.ndarray, begin: int, end: int) -> int:
    """Stores a value, whose text is `text[begin:end]`, for each of its roles. Returns a status, negative on failure."""
    reports, cell, level, last, tables, multiplier, numbers_are_ids = found
    while roles:
        role = (roles - 1) % OF_MESSAGE
        row = 0 if (roles - 1) & OF_MESSAGE else last[0]
        roles >>= ROLE_BITS
        if role == NEIGHBOUR:
            last[1] += 1
            if last[1] == len(cell):
                return DECLINED
            cell[last[1]] = NONE
            level[last[1]] = np.nan
        elif role == REPORT:
            last[0] += 1
            if last[0] == len(reports):
                return DECLINED
            reports[last[0]] = NONE
            reports[last[0], FIRST] = last[1] + 1
        elif role == LISTED:
            reports[row, role] = 0 if kind == OBJECT else NONE
        elif kind == NULL:
            continue
        elif role == RSRP and ROUGH <= kind < TEXT:
            level[last[1]] = value
        elif (role == SERVING_RSRP and ROUGH <= kind < TEXT) or (
            role == TS and NUMBER <= kind < TEXT and value < _LARGEST_EXACT
        ):
            reports[row, role] = value
        else:
            is_id = role <= ECI or role in (CELL, KEY)
            is_word = kind == TEXT and (is_id or role == TS)
            is_word |= kind == INTEGER and is_id and (numbers_are_ids or role == ECI)
            if not is_word or not 0 < end - begin <= MAX_ID_CHARS:
                return DECLINED
            column = SERVING if role >= CELL else min(role, TS_TEXT)
            if column == SERVING:  # most words are cells, and a constant index is much faster
                word = number(tables[SERVING], multiplier, text, begin, end)
            else:
                word = number(tables[column], multiplier, text, begin, end)
            if word == FULL:
                return TABLE_FULL - column
            if role < CELL:
                reports[row, column] = word
            elif role == KEY and _is_listed(cell, int(reports[row, FIRST]), last[1], word):
                return DECLINED  # a library takes the last of an object's equal keys
            else:
                cell[last[1]] = word
    return 0


@step
def _is_listed(cell: np.ndarray, first: int, end: int, word: int) -> bool:
    for at in range(max(first, end - MAX_CELLS_PER_REPORT), end):  # noqa: SIM110
        if cell[np.uint64(at)] == word:
            return True
    return False
