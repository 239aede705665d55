"""Keeps a cell from being missed while phones hear it under a PCI that is not yet known to be its own.

A cell's new PCI is known once it serves, which at night takes hours. Until then nothing ends its silence, and even
ordinary misses add up to an alarm. So for a day after an ECI has shown a new PCI, a cell that has not served since is
taken as *replaced* when a report lacks it and lists a stranger at about its level. Then none of its absences count.
A dead cell has nothing in its place, so one visit that should have listed it, and has no such stranger, ends that.
"""

from femtowatch.processors.feed_changes.levels import offset_db
from femtowatch.processors.feed_changes.neighbours import OTHER_DB, RARE_SHARE, USUAL_SHARE, find
from femtowatch.processors.feed_changes.records import NONE, Cell, Feed, Report, Source
from femtowatch.processors.feed_changes.scopes import DAY_S
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records


@hot_kernel
def is_under_way(feed: Feed, now: float) -> bool:
    return now < feed.replanned_at + DAY_S


@hot_kernel
def is_replaced(feed: Feed, cell: Cell, now: float) -> bool:
    return cell.served_at < feed.replanned_at <= cell.replaced_at and is_under_way(feed, now)


@hot_kernel
def watch(feed: Feed, source: Source, cells: Records[Cell], report: Report) -> bool:
    """Returns whether the report lacks a neighbour that is replaced."""
    lacks_one = False
    for at in range(source.known):
        cell = cells[source.cell[at]]
        usual = source.neighbour[at]
        if cell.listed_in != report.serial:
            if usual.share > RARE_SHARE and _lists_stranger(feed, source, cells, report, usual.dbm):
                cell.replaced_at = report.now
            elif usual.share > USUAL_SHARE and report.is_visit:
                cell.replaced_at = NEVER
            if is_replaced(feed, cell, report.now):
                feed.replaced = source.cell[at]
                lacks_one = True
    return lacks_one


@hot_kernel
def _lists_stranger(feed: Feed, source: Source, cells: Records[Cell], report: Report, near_dbm: float) -> bool:
    """A stranger has not served since the replan, and the source's phones hear it seldom, or far more weakly."""
    for at, cell in enumerate(report.cell[: report.size]):
        dbm = report.dbm[at] - offset_db(feed, source)
        if cell >= 0 and cells[cell].served_at < feed.replanned_at and abs(dbm - near_dbm) < OTHER_DB:
            known = find(source, cell)
            usual = source.neighbour[known]
            if known == NONE or usual.share <= RARE_SHARE or dbm >= usual.dbm + OTHER_DB:
                return True
    return False
