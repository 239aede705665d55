"""Planned silences: a window of maintenance, or sleep that recurs by the wall clock."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Protocol

from femtowatch.topics.times import seconds, zone_named

_WEEK_S = 7 * 86_400
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = f"(?:{'|'.join(_DAYS)})"
_HOUR = r"([01]?\d|2[0-4]):([0-5]\d)(?::00)?"
_RECURRING = re.compile(rf"(?:({_DAY}(?: ?[-,] ?{_DAY})*) +)?{_HOUR} *(?:[-–/]|to) *{_HOUR}(?: +(\S+))?", re.IGNORECASE)
_BETWEEN = re.compile(r" to | [-–] |--|(?<!^\d{4})/(?=\d{4})", re.IGNORECASE)

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = r"(\d{1,4}(?:[.,]\d{1,2})?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?) *"
REASON_MARK = " # "  # between a plan and its reason

Span = tuple[float, float]  # start and end, in Unix seconds


class Silence(Protocol):
    def end_of_last_begun(self, now: float) -> float:
        """The end of the last stretch that began by `now`, or minus infinity."""

    def spans(self, since: float, until: float) -> list[Span]:
        """At least those that overlap this period."""


@dataclass(frozen=True, slots=True)
class Window:
    start: float
    end: float

    def end_of_last_begun(self, now: float) -> float:
        return self.end if self.start <= now else -math.inf

    def spans(self, since: float, until: float) -> list[Span]:
        return [(self.start, self.end)]


@dataclass(slots=True)
class _Recurring:
    weekdays: frozenset[int]  # on which it begins
    start: timedelta  # after midnight
    end: timedelta  # after the same midnight
    zone: tzinfo
    # The last answer, and the times between which it holds: the calendar is too slow to ask at every trigger.
    _known: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def end_of_last_begun(self, now: float) -> float:
        if not self._known[0] <= now < self._known[1]:
            spans = self.spans(now - _WEEK_S, now + _WEEK_S)
            last = sum(start <= now for start, _ in spans) - 1
            self._known = spans[last][0], spans[last + 1][0], spans[last][1]
        return self._known[2]

    def spans(self, since: float, until: float) -> list[Span]:
        first, last = (datetime.fromtimestamp(ts, self.zone).toordinal() for ts in (since, until))
        return _on_days(range(first - 2, last + 2), self.weekdays, self.start, self.end, self.zone)


@lru_cache(maxsize=256)  # many cells share a schedule
def _on_days(ordinals: range, weekdays: frozenset[int], start: timedelta, end: timedelta, zone: tzinfo) -> list[Span]:
    days = (
        day for ordinal in ordinals if (day := datetime.fromordinal(ordinal).replace(tzinfo=zone)).weekday() in weekdays
    )
    # Of an hour that the clocks pass twice, the later one ends the sleep.
    return [((day + start).timestamp(), (day + end).replace(fold=1).timestamp()) for day in days]


def silence(text: str, zone: tzinfo) -> Silence:
    """Read `START/END`, or `[DAYS] HH:MM-HH:MM [ZONE]` as in `Mon-Fri 23:30-05:00 Europe/Berlin`."""
    text = " ".join(text.split())
    if match := _RECURRING.fullmatch(text):
        days, *clock, zone_name = match.groups()
        start, end = (timedelta(hours=int(hour), minutes=int(minute)) for hour, minute in (clock[:2], clock[2:]))
        if start == end:
            raise ValueError(f"{text!r} ends when it starts: write 00:00-24:00 for a whole day")
        end += timedelta(days=end < start)
        return _Recurring(_weekdays(days or "mon-sun"), start, end, zone_named(zone_name) if zone_name else zone)
    if len(ends := _BETWEEN.split(text)) != 2:
        raise ValueError(f"{text!r} is neither START/END nor a daily HH:MM-HH:MM")
    window = Window(seconds(ends[0], zone), seconds(ends[1], zone))
    if window.end <= window.start:
        raise ValueError(f"{text!r} does not end after it starts")
    return window


def duration_s(text: str) -> float:
    """
    >>> duration_s("1h 30min"), duration_s("0")
    (5400.0, 0)
    """
    if not re.fullmatch(f"0|(?:{_PART})+", plain := text.strip().lower()):
        raise ValueError(f"{text!r}: write a duration like 90m, 4h or 2d")
    return sum(float(number.replace(",", ".")) * _UNITS_S[unit[0]] for number, unit in re.findall(_PART, plain))


def _weekdays(text: str) -> frozenset[int]:
    days: set[int] = set()
    for run in text.lower().replace(" ", "").split(","):
        first = _DAYS.index(run[:3])
        last = _DAYS.index(run[-3:])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)
