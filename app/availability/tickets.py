"""Scores a run's alarms against trouble tickets, which are opened some time after a fault begins."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from femtowatch.availability.table import by_cell, fed_clock
from femtowatch.feeds.sheets.tickets import Ticket
from femtowatch.streams.history import Episode, Past

OPENED_WITHIN_S = 3600.0  # a ticket may be opened this long after its fault has ended
UNCLOSED_S = 86_400.0  # an alarm answers a ticket that is not closed if it comes within this long
REASONS = {
    "unknown_cell": "the feed does not have this cell",
    "outside_feed": "the feed does not cover that time",
    "planned": "the inventory has the cell off by plan then",
    "feed_stalled": "no reports came for most of that time",
    "unobserved": "too few phones or sensors heard the cell for a fault to be noticed",
    "no_evidence": "the cell was watched, and no fault of it was seen",
}


def score(tickets: list[Ticket], past: Past, heard: Iterable[str]) -> dict[str, Any]:
    """`heard` are the names in the feed's reports."""
    alarms = [episode for episode in past.episodes if episode.cell]
    known = set(heard).union(*(watched.cells for watched in past.watched), (str(alarm.cell) for alarm in alarms))
    names = _names(known, past)
    cells = [ticket.cell if ticket.cell in known else names.get(_folded(ticket.cell)) for ticket in tickets]
    found = list[dict[str, Any]]()
    missed = list[dict[str, Any]]()
    answering = set[str]()
    for ticket, cell, faults in zip(tickets, cells, _answers(tickets, cells, alarms, past.until), strict=True):
        entry = {"line": ticket.line, "cell": cell or ticket.cell, "opened": ticket.opened, "closed": ticket.closed}
        if faults:
            answering.update(fault.id for fault in faults)
            fault = min(faults, key=lambda fault: (_apart_s(fault, ticket.opened), fault.raised_at))
            earlier_s = None if ticket.is_whole_day else round(ticket.opened - fault.raised_at, 1)
            found.append(entry | _alarm(fault) | {"earlier_s": earlier_s})
        else:
            reason = _why_missed(ticket, cell, past)
            missed.append(entry | {"reason": reason, "why": REASONS[reason]})
    unticketed = [_alarm(fault) for fault in alarms if fault.id not in answering]
    leads_s = [one["earlier_s"] for one in found if one["earlier_s"] is not None]
    return {
        "tickets": len(tickets),
        "tickets_found": len(found),
        "tickets_missed": len(missed),
        "alarms": len(alarms),
        "alarms_without_ticket": len(unticketed),
        "median_earlier_s": statistics.median(leads_s) if leads_s else None,
        "unknown_cells": sorted({one["cell"] for one in missed if one["reason"] == "unknown_cell"}),
        "found": found,
        "missed": missed,
        "unticketed": unticketed,
    }


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _names(known: set[str], past: Past) -> dict[str, str]:
    """The cell that each id, in any letter case, or each name or number of the inventory can only mean."""
    meant = defaultdict[str, set[str]](set)
    for cell in known:
        meant[_folded(cell)].add(cell)
    ids = set(meant)
    for info in past.inventory.cells.values():
        for alias in filter(None, (info.name, str(info.eci or ""), *info.physical_names())):
            if _folded(alias) not in ids:
                meant[_folded(alias)].add(info.cell)
    return {name: cell for name, (cell, *others) in meant.items() if not others and cell in known}


def _end(ticket: Ticket) -> float:
    return ticket.opened + UNCLOSED_S if ticket.closed is None else ticket.closed


def _apart_s(fault: Episode, ts: float) -> float:
    return max(fault.since - ts, ts - fault.ended_at, 0.0)


def _answers(
    tickets: list[Ticket], cells: list[str | None], alarms: list[Episode], feed_end: float
) -> list[list[Episode]]:
    """The faults that each ticket overlaps; or else those that had just ended, and belong to no other ticket."""
    faults = defaultdict[str | None, list[Episode]](list)
    for fault in alarms:
        faults[fault.cell].append(fault)

    def within(ticket: Ticket, cell: str | None, before_s: float) -> list[Episode]:
        # An alarm that is open when the feed ends says nothing of later times.
        since = ticket.opened - before_s
        return [one for one in faults[cell] if one.since <= _end(ticket) and min(one.ended_at, feed_end) >= since]

    overlapping = [within(ticket, cell, 0.0) for ticket, cell in zip(tickets, cells, strict=True)]
    taken = {fault.id for of_ticket in overlapping for fault in of_ticket}
    return [
        own or [fault for fault in within(ticket, cell, OPENED_WITHIN_S) if fault.id not in taken]
        for ticket, cell, own in zip(tickets, cells, overlapping, strict=True)
    ]


def _why_missed(ticket: Ticket, cell: str | None, past: Past) -> str:
    if cell is None:
        return "unknown_cell"
    period = max(min(ticket.opened, _end(ticket) - 60), past.since), min(_end(ticket), past.until)
    if (half_s := (period[1] - period[0]) / 2) <= 0:
        return "outside_feed"
    (row,) = by_cell(past, [cell], period)
    if row.planned_s > half_s:
        return "planned"
    if fed_clock(past, period)(period[1]) < half_s:
        return "feed_stalled"
    return "no_evidence" if row.up_s + row.down_s > half_s else "unobserved"


def _alarm(fault: Episode) -> dict[str, Any]:
    cleared_at = fault.ended_at if math.isfinite(fault.ended_at) else None
    return {
        "alarm": fault.id,
        "cell": fault.cell,
        "kind": fault.kind,
        "raised_at": fault.raised_at,
        "cleared_at": cleared_at,
    }
