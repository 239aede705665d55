"""Ids that are no cell: placeholders for an unknown neighbour, and phantoms, whose level never changes.

Both are left out of reports before the detector comes to expect them. An id that serves a phone is a cell.
"""

import re

from femtowatch.processors.feed_changes.records import ORDINARY, PLACEHOLDER, SMALL_NUMBER, ZERO, Cell, Feed, Report
from femtowatch.processors.kernels.compiler import hot_kernel

_SAME_LEVELS = 8  # fewer than the sightings from which the detector knows a cell
NAMED_SIGHTINGS = 100
_WORDS = re.compile(
    r"-\d+|-+|\?+|n/?a|nan|nil|none|null|unknown|undefined|unavailable|invalid|(0x)?7?f{4,}|9{5,}", re.IGNORECASE
)
_LARGEST = {str(2**bits - 1) for bits in (16, 24, 28, 31, 32, 36, 63, 64)}


def form_of(name: str) -> int:
    """
    >>> [form_of(name) == PLACEHOLDER for name in ("2147483647", "38400-65535", "NULL", "38400-12", "fap-65535")]
    [True, True, True, False, False]
    """
    parts = name.removesuffix(".0").split("-")
    if _WORDS.fullmatch(name) or (all(map(str.isdecimal, parts)) and not _LARGEST.isdisjoint(parts)):
        return PLACEHOLDER
    if name.isdecimal() and len(name) <= 4:
        return SMALL_NUMBER if int(name) else ZERO
    return ORDINARY


@hot_kernel
def watch(feed: Feed, cell: Cell, report: Report, dbm: float) -> None:
    """Decide from a sighting whether the id is to be left out."""
    if cell.first_dbm == 0:
        cell.first_dbm = dbm
    cell.is_real |= dbm != cell.first_dbm
    is_placeholder = cell.served_at < 0 and (cell.form == PLACEHOLDER or (cell.form == ZERO and not feed.small_numbers))
    cell.is_left_out = is_placeholder or (not cell.is_real and cell.same_levels >= _SAME_LEVELS)
    if is_placeholder and cell.is_real:  # it has a real cell's level, and may stand for any that is no stronger
        report.floor_dbm = max(report.floor_dbm, dbm)
