"""Trouble tickets, as a CSV file that people type or export."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

from femtowatch.feeds import values
from femtowatch.feeds.sheets.sheet import Row, Sheet
from femtowatch.topics.errors import InputError
from femtowatch.topics.times import zone_named
from femtowatch.topics.values import identifier, is_blank, number

# The first set of headers that the file has is used, so that `Cell` wins over a `Site` beside it.
_CELL_HEADERS = ("cell cellid", "cellname", "site siteid sitename node")
_TIME_HEADERS = (
    {"opened": "opened open", "closed": "closed close"},
    {"opened": "created raised reported", "closed": "closed close resolved"},
    {"opened": "start started from", "closed": "end ended to"},
)
_AFFIXES = ("{}", "{}at", "{}on", "{}time", "{}date", "{}datetime", "date{}", "time{}")
_CHOICES = [
    dict.fromkeys(cells.split(), "cell")
    | {affix.format(word): name for name, words in times.items() for word in words.split() for affix in _AFFIXES}
    for times in _TIME_HEADERS
    for cells in _CELL_HEADERS
]
_DATE_ALONE = re.compile(r"\d{1,4}[-/. ]\w+[-/. ]\d{1,4}")
_DAY_S = 86_400.0


class Ticket(NamedTuple):
    line: int
    cell: str
    opened: float
    closed: float | None
    is_whole_day: bool  # `opened` had a date alone


class Reading(NamedTuple):
    tickets: list[Ticket]
    refused: list[tuple[Path, int, str]]  # rows that cannot be used, with the reason


class TicketsFile:
    """Times that name no zone are in `zone`. Raises InputError at once if the file has no ticket."""

    def __init__(self, path: Path, zone: str, encoding: str | None = None) -> None:
        self._path = path
        rows = list(Sheet(path, _CHOICES, ("cell", "opened"), encoding).rows())
        readings = [_read(path, rows, zone_named(zone), day_first) for day_first in (True, False)]
        most = max(len(reading.tickets) for reading in readings)
        if not most:
            why = "".join(f": line {line}: {reason}" for _, line, reason in readings[0].refused[:1])
            raise InputError(f"{path}: no ticket can be read{why}")
        self._readings = [reading for reading in readings if len(reading.tickets) == most]

    def reading(self, since: float, until: float) -> Reading:
        """If no date shows whether day or month comes first, the order that puts tickets in the feed's period wins."""
        if self._readings[0].tickets == self._readings[-1].tickets:
            return self._readings[0]
        fits = [sum(since - _DAY_S <= one.opened <= until + _DAY_S for one in each.tickets) for each in self._readings]
        if max(fits) <= 2 * min(fits):
            raise InputError(f"{self._path}: its dates could be day first or month first: write the year first")
        return self._readings[fits.index(max(fits))]


def _read(path: Path, rows: list[Row], zone: tzinfo, day_first: bool) -> Reading:
    reading = Reading([], [])
    for row in rows:
        try:
            reading.tickets.append(_ticket(row, zone, day_first))
        except ValueError as error:
            reading.refused.append((path, row.number, str(error)))
    return reading


def _ticket(row: Row, zone: tzinfo, day_first: bool) -> Ticket:
    if not (cell := identifier(row.known.get("cell", ""))):
        raise ValueError("no cell")
    opened, closed = (values.year_first(row.known.get(name, ""), day_first) for name in ("opened", "closed"))
    start = _seconds(opened, "opened", zone)
    end = None
    if re.search(r"\d", closed) and not is_blank(closed):  # and so not `open` or `pending`
        end = _seconds(closed, "closed", zone)
        if _DATE_ALONE.fullmatch(closed):
            end = (datetime.fromtimestamp(end, zone) + timedelta(days=1)).timestamp()
        if end < start:
            raise ValueError("it is closed before it is opened")
    return Ticket(row.number, cell, start, end, bool(_DATE_ALONE.fullmatch(opened)))


def _seconds(text: str, column: str, zone: tzinfo) -> float:
    with suppress(ValueError):
        if values.looks_like_day_number(number(text)):
            return values.from_day_number(zone, text)
    try:
        return values.from_usual(zone, text)
    except ValueError as error:
        raise ValueError(f"`{column}` is {text[:40]!r}: {error}") from None
