"""Corrects clocks that are steadily off, such as those of a site or of phones in the wrong time zone.

An offset is steady when messages keep showing it while the front moves on. A whole number of
quarter hours is a time zone, and is subtracted. A message that is ahead by any other amount is
given the front's time. One that is behind by any other amount may really be that late, and keeps
its time.
"""

import numpy as np

from femtowatch.processors.event_time.clocks import FAR_S, Feed
from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import F64, I64, Fields, Flag, Records, Time

MAX_OFFSETS = 32
_ZONE_S = 900.0
_STEADY_HITS = 8
_STEADY_MEMORY_S = 6 * 3600.0


class Offset(Fields):
    offset_s: F64
    is_zone: Flag
    hits: I64
    first_seen: Time
    last_seen: Time


@kernel
def corrected(feed: Feed, offsets: Records[Offset], ts: float) -> float:
    """The true time of a message that is far from the front; NaN if no steady offset explains it."""
    number = _matching(feed, offsets, ts)
    if number < 0 or not _is_steady(feed, offsets[number]):
        return np.nan
    offset = offsets[number]
    offset.last_seen = feed.front
    return ts - offset.offset_s if offset.is_zone else feed.front


@kernel
def learn(feed: Feed, offsets: Records[Offset], ts: float) -> None:
    """Count a message whose time is wrong towards its offset."""
    lead_s = ts - feed.front
    zone_s = _ZONE_S * np.rint(lead_s / _ZONE_S)
    is_zone = zone_s != 0 and abs(lead_s - zone_s) <= _tolerance_s(feed) < _ZONE_S / 3
    if not is_zone and (lead_s < 0 or feed.wait_s > 0):
        return
    number = _matching(feed, offsets, ts)
    if number < 0:
        number = 0
        for other in range(len(offsets)):
            if offsets[other].last_seen < offsets[number].last_seen:
                number = other
        new = offsets[number]
        new.offset_s = zone_s if is_zone else lead_s
        new.is_zone = is_zone
        new.hits = 0
        new.first_seen = feed.front
        new.last_seen = feed.front
    offset = offsets[number]
    offset.hits += feed.front > offset.last_seen
    offset.last_seen = feed.front


@kernel
def _tolerance_s(feed: Feed) -> float:
    """How far the front may be from a message's true time."""
    return 5.0 + 4 * feed.gap_s + feed.wait_s


@kernel
def _is_steady(feed: Feed, offset: Offset) -> bool:
    # A frozen clock passes through every offset, and keeps each for twice the tolerance.
    return offset.hits >= _STEADY_HITS and offset.last_seen - offset.first_seen > 3 * _tolerance_s(feed)


@kernel
def _matching(feed: Feed, offsets: Records[Offset], ts: float) -> int:
    tolerance_s = _tolerance_s(feed)
    if tolerance_s < _ZONE_S / 3:
        for number in range(len(offsets)):
            offset = offsets[number]
            if abs(ts - feed.front - offset.offset_s) <= tolerance_s:
                memory_s = _STEADY_MEMORY_S if _is_steady(feed, offset) else FAR_S
                if feed.front - offset.last_seen <= memory_s:
                    return number
    return -1
