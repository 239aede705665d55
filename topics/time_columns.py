"""Whole columns of times in their usual spellings, at once. Each gives what its times would give one by one."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from femtowatch.topics.times import MAX_SECONDS, repeats

_MAX_MILLISECONDS = 1e13
_MINUTE_US = 60_000_000
_ZONE = re.compile(r"(?:Z|[+-]\d\d:\d\d)?$")
_WALL_CLOCKS = re.compile(r"(?:\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?\n)++", re.ASCII)

Seconds = NDArray[np.float64]
Times = tuple[Seconds, Seconds | None]  # Unix seconds, and `times.repeats` of them


def from_unix(numbers: NDArray) -> Times | None:
    """None unless all are Unix seconds or milliseconds."""
    numbers = numbers.astype(np.float64)
    if not ((numbers >= 0) & (numbers < _MAX_MILLISECONDS)).all():
        return None
    return np.where(numbers < MAX_SECONDS, numbers, numbers / 1000), None


def from_iso(texts: list[str], parse_time: Callable[[str], float]) -> Times | None:
    """None unless all are ISO 8601 times with the same offset, or with none."""
    if not texts or not (zone := _ZONE.search(texts[0], 19)):
        return None
    lines = "\n".join([*texts, ""])
    end = f"{zone[0]}\n"
    if lines.count(end) != len(texts) or not _WALL_CLOCKS.fullmatch(lines := lines.replace(end, "\n")):
        return None
    try:
        wall = np.array(lines.split("\n")[:-1] if zone[0] else texts, "datetime64[us]")
    except ValueError:
        return None
    return from_wall_clock(wall, lambda minute: parse_time(minute + zone[0]))


def from_wall_clock(wall: NDArray[np.datetime64], parse_time: Callable[[str], float]) -> Times | None:
    """None unless all are times since 1970. `parse_time` sees each minute once, and so applies the zone."""
    minute, within_us = np.divmod(wall.astype("datetime64[us]").view(np.int64), _MINUTE_US)
    minutes, which = np.unique(minute, return_inverse=True)
    try:
        starts = list(map(parse_time, np.datetime_as_string(minutes.astype("datetime64[m]"), "s").tolist()))
    except (ValueError, OverflowError):
        return None
    if not all(0 <= start < 2**53 / 1e6 for start in starts):  # later microseconds would be rounded
        return None
    repeat_s = repeats(starts)
    return (np.array(starts)[which] * 1e6 + within_us) / 1e6, None if repeat_s is None else repeat_s[which]
