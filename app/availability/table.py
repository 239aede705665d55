"""Availability by cell and by area. Each second of the period counts once, in the first class that fits it:

planned       the inventory has the cell in maintenance, asleep or retired
unobserved    the feed had stalled, or the history does not reach that time
down          from the first evidence of an outage or of a cell not serving, to the alarm's clear
unobserved    from the last sighting before an outage to that evidence
up            the cell was watched; `degraded_s` is the part of this with such an alarm
unobserved    all the rest
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from femtowatch.spreadsheet import csv_text
from femtowatch.streams.history import SPAN, Past
from femtowatch.topics.plans import Span

Clock = Callable[[Any], Any]  # from Unix times to the seconds that have counted since a period began


class Row(msgspec.Struct, frozen=True, gc=False):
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


def by_cell(past: Past, cells: Sequence[str], period: Span) -> list[Row]:
    """Most downtime first."""
    areas = [info.area if info else None for info in map(past.inventory.cells.get, cells)]
    return _rows(cells, areas, _figures(past, cells, period))


def by_area(rows: Iterable[Row]) -> list[Row]:
    """Cells with no area share one row."""
    areas = defaultdict[str | None, list[Row]](list)
    for row in rows:
        areas[row.area].append(row)
    return ranked(summed(members, area) for area, members in areas.items())


def summed(rows: Sequence[Row], area: str | None = None) -> Row:
    """Its times are cell-seconds."""
    sums = [[sum(map(attrgetter(name), rows))] for name in Row.__struct_fields__[2:-1]]
    return _rows([None], [area], np.array(sums, float))[0]


def _figures(past: Past, cells: Sequence[str], period: Span) -> np.ndarray:
    """A column for each cell, which holds the fields of `Row` from `cells` to `degraded_s`."""
    since, until = period
    numbers = {cell: number for number, cell in enumerate(cells)}
    alarms = [(numbers[alarm.cell], alarm) for alarm in past.during(period) if alarm.cell in numbers]
    layers = [
        [(numbers[cell], *span) for cell in cells for span in past.inventory.planned(cell, *period)],
        [(number, alarm.since, alarm.ended_at) for number, alarm in alarms if alarm.is_down],
        [(number, alarm.last_well, alarm.since) for number, alarm in alarms],
        [(number, alarm.since, alarm.ended_at) for number, alarm in alarms if not alarm.is_down],
    ]
    spans = [np.array(layer, SPAN) for layer in layers] + [_watched_spans(past, numbers)]
    clock = fed_clock(past, period)
    totals = [_covered_s(np.concatenate(spans[: last + 1]), clock, len(cells)) for last in range(len(spans))]
    down_s, _, degraded_s, well_s = np.diff(totals, axis=0)
    planned_s = _covered_s(spans[0], lambda ts: np.clip(ts, since, until) - since, len(cells))
    up_s = well_s + degraded_s
    unobserved_s = until - since - planned_s - down_s - up_s
    counts = np.bincount(spans[2]["cell"], minlength=len(cells))
    return np.array([np.ones(len(cells)), counts, up_s, down_s, planned_s, unobserved_s, degraded_s])


def _watched_spans(past: Past, numbers: dict[str, int]) -> np.ndarray:
    """Of these cells, under these numbers."""
    found = [np.empty(0, SPAN)]
    for cells, spans in past.watched:
        renumbered = spans.copy()
        renumbered["cell"] = np.array([numbers.get(cell, -1) for cell in cells], int)[spans["cell"]]
        found.append(renumbered[renumbered["cell"] >= 0])
    return np.concatenate(found)


def fed_clock(past: Past, period: Span) -> Clock:
    """A clock that stands still while no report came."""
    stops = np.clip([(-np.inf, past.since), (past.until, np.inf), *past.gaps], *period)
    edges = np.union1d(stops, period)
    lengths_s = np.where(overlapping(stops[:, 0], stops[:, 1], edges[:-1]), 0, np.diff(edges))
    return partial(np.interp, xp=edges, fp=np.append(0, lengths_s.cumsum()))


def overlapping(starts: np.ndarray, ends: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How many of the spans each of the times lies in."""
    return np.sort(starts).searchsorted(times, "right") - np.sort(ends).searchsorted(times, "right")


def records(rows: Iterable[Row], by: str) -> list[dict[str, Any]]:
    return [{name: getattr(row, name) for name in _columns(by)} for row in rows]


def as_csv(rows: Iterable[Row], by: str) -> str:
    return csv_text(_columns(by), map(attrgetter(*_columns(by)), rows))


def ranked(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row.down_s, -row.unobserved_s, row.cell or row.area or ""))


def _columns(by: str) -> list[str]:
    return [name for name in Row.__struct_fields__ if name != ("cell" if by == "area" else "cells")]


def _covered_s(spans: np.ndarray, clock: Clock, cells: int) -> np.ndarray:
    """For each cell, how much time lies in at least one of its spans.

    The cells' periods are laid end to end on one axis, so that a single sweep in order of start serves them all.
    """
    offsets_s = spans["cell"] * clock(np.inf)
    starts = clock(spans["start"]) + offsets_s
    order = np.argsort(starts)
    reached = np.maximum.accumulate(np.append(0, (clock(spans["end"]) + offsets_s)[order]))
    added_s = reached[1:] - np.maximum(starts[order], reached[:-1])
    return np.bincount(spans["cell"][order], added_s.clip(0), cells)


def _rows(cells: Sequence[str | None], areas: Sequence[str | None], figures: np.ndarray) -> list[Row]:
    seconds = np.abs(figures[2:].round(1))
    up_s, down_s = seconds[:2]
    with np.errstate(invalid="ignore"):
        shares = (up_s / (up_s + down_s)).round(6)
    known = np.where(np.isnan(shares), np.array(None), shares)
    return ranked(map(Row, cells, areas, *figures[:2].astype(int).tolist(), *seconds.tolist(), known.tolist()))
