"""Notices that a feed has stalled, and that it has resumed."""

from collections.abc import Iterator

import msgspec
import numpy as np

from femtowatch.processors.notices.feed_problems import notice_id
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers

STALL_S = 600.0  # no shorter pause is a stall
_SPREAD = 4.0  # of random pauses, over the longest one so far
_SHORT_S = 30.0  # a pause that teaches nothing
_FLOWING_S = 900.0  # a feed that has run this long with no pause is not one of files or of sparse scans
_FADING = 0.9  # with each pause
_HALF_LIFE_S = 14 * 86_400.0


class Pauses(msgspec.Struct):
    """A feed's longest usual pause: just now, and in each hour of the day."""

    recent_s: float  # at first, what to expect of a feed that has yet to show its pace
    last: float  # when the feed was last seen
    flowing_since: float
    hours: dict[int, tuple[float, float]] = {}  # the length, and when it was

    def usual_s(self) -> float:
        """For a pause that begins at `last`."""
        return max(self._of_late(), *(self._in_hour(self.last + offset_s) for offset_s in (-3600, 0, 3600)))

    def note(self, ts: float, most_s: float) -> None:
        """The feed is seen again. A pause counts for at most `most_s`, so that one stall does not hide the next."""
        if ts - self.last > _SHORT_S:
            pause_s = min(ts - self.last, most_s)
            self.recent_s = max(pause_s, _FADING * self._of_late())
            self.hours[_hour(self.last)] = max(pause_s, self._in_hour(self.last)), self.last
            self.flowing_since = ts
        self.last = ts

    def _of_late(self) -> float:
        return self.recent_s if self.last - self.flowing_since < _FLOWING_S else 0.0

    def _in_hour(self, ts: float) -> float:
        length_s, when = self.hours.get(_hour(ts), (0.0, ts))
        return float(length_s * 0.5 ** (abs(ts - when) / _HALF_LIFE_S))


class _Feed(Pauses):
    told: bool = False  # that it has stalled


class Stalls:
    """A pause in a source's event time is a stall if it is over ten minutes, and four times the usual pause."""

    def __init__(self) -> None:
        self._feeds: dict[str, _Feed] = {}

    def watch(self, merged: Triggers, sources: list[str]) -> list[Event]:
        """Look at the next merged rows. A gap shows only when it ends, so both notices bear the time of its end."""
        numbers = merged.rows["source"]
        notices: list[Event] = []
        for number in np.bincount(numbers).nonzero()[0]:
            source = sources[number]
            stamps = merged.rows["stamp"][numbers == number]
            first = float(stamps[0])
            feed = self._feeds.setdefault(source, _Feed(2 * STALL_S, first, first))
            notices += _seen(source, feed, first)
            for row in np.flatnonzero(np.diff(stamps) > _SHORT_S):
                feed.last = float(stamps[row])
                notices += _seen(source, feed, float(stamps[row + 1]))
            feed.last = float(stamps[-1])
        return notices

    def stalled(self, source: str, ts: float, waited_s: float) -> list[Event]:
        """The source's messages are overdue by the caller's clock. Gives one notice, unless it is often this quiet."""
        feed = self._feeds.get(source)
        if not feed or feed.told or waited_s <= _SPREAD * feed.usual_s():
            return []
        feed.told = True
        return [_notice("feed_stalled", source, feed.last, max(ts, feed.last))]

    def is_stalled(self, source: str) -> bool:
        return source in self._feeds and self._feeds[source].told

    def shift_times(self, by_s: float) -> None:
        for feed in self._feeds.values():
            feed.last += by_s
            feed.flowing_since += by_s

    def snapshot(self) -> State:
        return {"feeds": pack(msgspec.to_builtins(self._feeds, str_keys=True))}

    def restore(self, state: State) -> None:
        self._feeds = msgspec.convert(unpack(state["feeds"]), dict[str, _Feed], str_keys=True)


def _seen(source: str, feed: _Feed, ts: float) -> Iterator[Event]:
    """The notices of the pause that ends at `ts`."""
    since = feed.last
    pause_s = ts - since
    limit_s = max(STALL_S, _SPREAD * feed.usual_s()) if pause_s > STALL_S else STALL_S
    feed.note(ts, limit_s)
    if pause_s > limit_s and not feed.told:
        yield _notice("feed_stalled", source, since, ts)
    if pause_s > limit_s or feed.told:
        yield _notice("feed_resumed", source, since, ts) | {"gap_s": round(pause_s, 3)}
    feed.told = False


def _hour(ts: float) -> int:
    return int(ts // 3600 % 24)


def _notice(event: str, source: str, since: float, ts: float) -> Event:
    return {"id": notice_id("stall", source, since), "ts": ts, "event": event, "source": source, "since": since}
