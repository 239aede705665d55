"""Trouble tickets, as a CSV file that people type or export."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from femtowatch.feeds import values
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets.sheet import Row, Sheet
from femtowatch.topics.errors import InputError
from femtowatch.topics.times import zone_named

_NEEDED = ("cell", "opened")
# The first set of headers that the file has is used, so that `Cell` wins over a `Site` beside it.
_CELL_HEADERS = ("cell cellid", "cellname", "site siteid sitename node")
_TIME_HEADERS = (
    {"opened": "opened open", "closed": "closed close"},
    {"opened": "created raised reported", "closed": "closed close resolved"},
    {"opened": "start started from", "closed": "end ended to"},
)
_AFFIXES = ("{}", "{}at", "{}on", "{}time", "{}date", "{}datetime", "date{}", "time{}")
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
        self._zone = zone_named(zone)
        self._parsers = [values.time_parser(FeedSettings(zone=zone, time_format=how)) for how in (None, "spreadsheet")]
        rows = list(_sheet(path, encoding).rows())
        readings = [self._read(rows, day_first) for day_first in (True, False)]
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

    def _read(self, rows: list[Row], day_first: bool) -> Reading:
        reading = Reading([], [])
        for row in rows:
            try:
                reading.tickets.append(self._ticket(row, day_first))
            except ValueError as error:
                reading.refused.append((self._path, row.number, str(error)))
        return reading

    def _ticket(self, row: Row, day_first: bool) -> Ticket:
        if not (cell := values.identifier(row.known.get("cell", ""))):
            raise ValueError("no cell")
        opened, closed = (values.year_first(row.known.get(name, ""), day_first) for name in ("opened", "closed"))
        start = self._seconds(opened, "opened")
        # Such as `open` or `pending`.
        end = None if values.is_blank(closed) or not re.search(r"\d", closed) else self._seconds(closed, "closed")
        if end is not None and _DATE_ALONE.fullmatch(closed):
            end = (datetime.fromtimestamp(end, self._zone) + timedelta(days=1)).timestamp()
        if end is not None and end < start:
            raise ValueError("it is closed before it is opened")
        return Ticket(row.number, cell, start, end, bool(_DATE_ALONE.fullmatch(opened)))

    def _seconds(self, text: str, column: str) -> float:
        parse: Callable[[str], float] = self._parsers[0]
        with suppress(ValueError):
            parse = self._parsers[values.looks_like_day_number(values.number(text))]
        try:
            return float(parse(text))
        except ValueError as error:
            raise ValueError(f"`{column}` is {text[:40]!r}: {error}") from None


def _sheet(path: Path, encoding: str | None) -> Sheet:
    choices = [
        dict.fromkeys(cells.split(), "cell")
        | {affix.format(word): name for name, words in times.items() for word in words.split() for affix in _AFFIXES}
        for times in _TIME_HEADERS
        for cells in _CELL_HEADERS
    ]
    return Sheet(path, choices, _NEEDED, encoding)
