"""Availability by cell and by area. Each second of the period counts once, in the first class that fits it:

planned       the inventory has the cell in maintenance, asleep or retired
unobserved    the feed had stalled
down          from the first evidence of an outage or of a cell not serving, to the alarm's clear
unobserved    from the last sighting before an outage to that evidence
up            the cell was watched; `degraded_s` is the part of this with such an alarm
unobserved    all the rest
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, pairwise

import msgspec

from femtowatch.availability.log import Fault, Log
from femtowatch.topics.plans import Span


class Row(msgspec.Struct, frozen=True):
    cell: str | None  # None in an area's row
    area: str | None
    cells: int
    alarms: int
    up_s: float
    down_s: float
    planned_s: float
    unobserved_s: float
    degraded_s: float
    availability: float | None  # up over up and down; None if there was neither


def by_cell(log: Log, since: float | None = None, until: float | None = None) -> list[Row]:
    """Most downtime first. Time outside the log is unobserved."""
    log.catch_up()
    since = log.since if since is None else since
    until = log.until if until is None else until
    if not since < until:
        return []
    faults = defaultdict[str, list[Fault]](list)
    for fault in log.faults.values():
        faults[fault.cell].append(fault)
    stalls = log.stalls()
    outside = [(-math.inf, log.since), (log.until, math.inf), *stalls[None]]
    cells = log.watched.keys() | faults.keys() | log.inventory.cells.keys()
    return _ranked(_of_cell(log, cell, faults[cell], outside, stalls[cell], (since, until)) for cell in cells)


def by_area(rows: Iterable[Row]) -> list[Row]:
    """Sums over cells, so times are cell-seconds. Cells with no area share one row."""
    areas = defaultdict[str | None, list[Row]](list)
    for row in rows:
        areas[row.area].append(row)
    summed = Row.__struct_fields__[2:-1]
    return _ranked(
        _row(None, area, *(sum(getattr(row, name) for row in members) for name in summed))
        for area, members in areas.items()
    )


def covered_s(spans: Iterable[Span], period: Span) -> float:
    """How much of the period lies in at least one of the spans."""
    total = 0.0
    reached = period[0]
    for start, end in sorted(spans):
        if (end := min(end, period[1])) > (start := max(start, reached)):
            total = total + end - start
            reached = end
    return total


def _of_cell(log: Log, cell: str, faults: list[Fault], stalls: list[Span], silent: list[Span], period: Span) -> Row:
    layers = [
        log.inventory.planned(cell, *period),
        stalls,
        [(fault.began, fault.cleared_at) for fault in faults if fault.kind != "degraded"],
        [(fault.last_well, fault.began) for fault in faults] + silent,
        [(fault.began, fault.cleared_at) for fault in faults if fault.kind == "degraded"],
        log.watched.get(cell, []),
    ]
    totals = [0.0, *(covered_s(spans, period) for spans in accumulate(layers))]
    planned_s, _, down_s, _, degraded_s, well_s = (after - before for before, after in pairwise(totals))
    unobserved_s = period[1] - period[0] - planned_s - down_s - degraded_s - well_s
    alarms = sum(fault.began < period[1] and fault.cleared_at > period[0] for fault in faults)
    area = info.area if (info := log.inventory.cells.get(cell)) else None
    return _row(cell, area, 1, alarms, well_s + degraded_s, down_s, planned_s, unobserved_s, degraded_s)


def _row(cell: str | None, area: str | None, cells: int, alarms: int, *seconds: float) -> Row:
    up_s, down_s, planned_s, unobserved_s, degraded_s = (abs(round(one, 1)) for one in seconds)
    availability = round(up_s / (up_s + down_s), 6) if up_s + down_s else None
    return Row(cell, area, cells, alarms, up_s, down_s, planned_s, unobserved_s, degraded_s, availability)


def _ranked(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row.down_s, -row.unobserved_s, row.cell or row.area or ""))
