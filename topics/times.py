"""The spellings of time that feeds use, as Unix seconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from femtowatch.topics.errors import InputError

# Unix seconds reach 1e11 in the year 5138, and milliseconds passed it in 1973, so the size tells the unit.
MAX_SECONDS = 1e11

_EPOCH = datetime(1970, 1, 1)
_NEAR_HOURS = 3  # long enough before clocks go back to see how a feed of hourly batches arrives
_PACKED = re.compile(r"((?:19|20)\d{6})(\d{6})(\d{3})?")
_CLOCK = r"(?:,? +|[T_])(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)? ?([AP]M)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?)(?:{_CLOCK})?")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}})(?:{_CLOCK})?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_NAMED_MONTH = re.compile(rf"(\d\d?)[- ]({'|'.join(_MONTHS)})[A-Z]*[- ](\d{{4}})(?:{_CLOCK})?")


class NearRepeat(float):
    """A local time near the hour that repeats when clocks go back. Within that hour, it is the earlier meaning."""

    repeat_s = 0.0  # how much later the other meaning is; 0 if there is none


def zone_named(name: str) -> tzinfo:
    """The zone called `Europe/Berlin`, `UTC` or `+08:00`."""
    try:
        if name.upper() == "UTC":
            return UTC
        return datetime.strptime(name, "%z").tzinfo or UTC if name[:1] in "+-" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise InputError(f"unknown time zone {name!r}: write one like Europe/Berlin or +08:00") from None


def seconds(value: float | str, zone: tzinfo = UTC) -> float:
    """Read a time; one that names no zone is in `zone`. The ValueError for any other text does not quote it."""
    if not isinstance(value, str):
        return _from_number(value, zone)
    text = value.strip().upper()
    if text[4:5] != "-":
        with suppress(ValueError):
            return _from_number(int(text) if text.isdecimal() else float(text.replace(",", ".")), zone)
    try:
        moment = datetime.fromisoformat(text) if text[10:11] != "_" else _spelled(text)
    except ValueError:
        moment = _spelled(text)
    return moment.timestamp() if moment.tzinfo else from_local(moment, zone)


def from_local(moment: datetime, zone: Any) -> float:
    """Unix seconds of a time on the wall clock. One in the hour that spring skips is from a clock not yet changed."""
    # Several times as fast as replace(tzinfo=zone).timestamp(), and every report of some feeds passes here.
    offset = zone.utcoffset(moment)
    wall = moment - _EPOCH
    ts = (wall - offset).total_seconds()
    if zone is UTC or not _goes_back_near(zone, wall.days, moment.hour):
        return ts
    near = NearRepeat(ts)
    near.repeat_s = max((offset - zone.utcoffset(moment.replace(fold=1))).total_seconds(), 0.0)
    return near


@lru_cache(maxsize=1024)
def _goes_back_near(zone: Any, days: int, hour: int) -> bool:
    if not 0 < days < MAX_SECONDS / 86_400:
        return False
    before, after = (_EPOCH + timedelta(days, hours=hour + step) for step in (-_NEAR_HOURS, _NEAR_HOURS + 1))
    return zone.utcoffset(before) > zone.utcoffset(after)


def repeats(parsed: Sequence[float]) -> NDArray[np.float64] | None:
    """Each time's `repeat_s`, or NaN if it is no `NearRepeat`. None if no time is one."""
    if NearRepeat not in set(map(type, parsed)):
        return None
    return np.array([getattr(ts, "repeat_s", np.nan) for ts in parsed])


def _from_number(number: float, zone: tzinfo) -> float:
    if not 0 <= number < 1e19:
        raise ValueError("not a time")
    if number < MAX_SECONDS:
        return float(number)
    # As Unix milliseconds or microseconds, these digits would be centuries away.
    if packed := _PACKED.fullmatch(str(int(number))):
        return from_local(datetime.fromisoformat("{}T{}.{}".format(*packed.groups("0"))), zone)
    return next(number / unit for unit in (10**3, 10**6, 10**9) if number / unit < MAX_SECONDS)


def _spelled(text: str) -> datetime:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, *clock = match.groups()
    elif match := _YEAR_LAST.fullmatch(text):
        day, separator, month, year, *clock = match.groups()
        # Only dots say that the day comes first. Telling by a 13th would read half of each month.
        if separator != ".":
            raise ValueError("the date could be day first or month first: write the year first")
    elif match := _NAMED_MONTH.fullmatch(text):
        day, name, year, *clock = match.groups()
        month = str(_MONTHS.index(name) + 1)
    else:
        raise ValueError("not a time: write Unix seconds or ISO 8601")
    hour, minute, second, fraction, half, offset = clock
    hours = int(hour or 0) % 12 + 12 * (half == "PM") if half else int(hour or 0)
    offset = "Z" if offset in ("UTC", "GMT") else offset or ""
    try:
        return datetime.fromisoformat(
            f"{year}-{month:0>2}-{day:0>2}T{hours:02}:{minute or '00'}:{second or '00'}.{fraction or 0}{offset}"
        )
    except ValueError:
        raise ValueError("not a time: no such date or hour") from None
