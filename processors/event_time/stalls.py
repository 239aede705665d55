"""Notices that a feed has stalled, and that it has resumed."""

import msgspec
import numpy as np
import xxhash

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
        recent_s = self.recent_s if self.last - self.flowing_since < _FLOWING_S else 0.0
        return max(recent_s, *(self._in_hour(self.last + offset_s) for offset_s in (-3600, 0, 3600)))

    def note(self, ts: float, most_s: float) -> None:
        """The feed is seen again. A pause counts for at most `most_s`, so that one stall does not hide the next."""
        if ts - self.last > _SHORT_S:
            pause_s = min(ts - self.last, most_s)
            is_in_a_row = self.last - self.flowing_since < _FLOWING_S
            self.recent_s = max(pause_s, _FADING * self.recent_s) if is_in_a_row else pause_s
            self.hours[_hour(self.last)] = max(pause_s, self._in_hour(self.last)), self.last
            self.flowing_since = ts
        self.last = ts

    def _in_hour(self, ts: float) -> float:
        length_s, when = self.hours.get(_hour(ts), (0.0, ts))
        return float(length_s * 0.5 ** (abs(ts - when) / _HALF_LIFE_S))


class _Feed(msgspec.Struct):
    pauses: Pauses
    told: bool = False


class Stalls:
    """A pause in a source's event time is a stall if it is over ten minutes, and four times the usual pause."""

    def __init__(self) -> None:
        self._feeds: dict[str, _Feed] = {}

    def watch(self, merged: Triggers, sources: list[str]) -> list[Event]:
        """Look at the next merged rows. A gap shows only when it ends, so both notices bear the time of its end."""
        stamps = merged.rows["stamp"]
        numbers = merged.rows["source"]
        notices = []
        for number in np.bincount(numbers).nonzero()[0].tolist():
            notices += self._watch(sources[number], stamps[numbers == number])
        return notices

    def stalled(self, source: str, ts: float, waited_s: float) -> list[Event]:
        """The source's messages are overdue by the caller's clock. Gives one notice, unless it is often this quiet."""
        feed = self._feeds.get(source)
        if feed is None or feed.told or waited_s <= _SPREAD * feed.pauses.usual_s():
            return []
        feed.told = True
        return [_notice("feed_stalled", source, feed.pauses.last, max(ts, feed.pauses.last))]

    def is_stalled(self, source: str) -> bool:
        return source in self._feeds and self._feeds[source].told

    def shift_times(self, by_s: float) -> None:
        for feed in self._feeds.values():
            feed.pauses.last += by_s
            feed.pauses.flowing_since += by_s

    def snapshot(self) -> State:
        return {"feeds": pack(msgspec.to_builtins(self._feeds, str_keys=True))}

    def restore(self, state: State) -> None:
        self._feeds = msgspec.convert(unpack(state["feeds"]), dict[str, _Feed], str_keys=True)

    def _watch(self, source: str, stamps: np.ndarray) -> list[Event]:
        if source not in self._feeds:
            self._feeds[source] = _Feed(Pauses(2 * STALL_S, float(stamps[0]), float(stamps[0])))
        feed = self._feeds[source]
        pauses = feed.pauses
        notices = self._pause(source, feed, float(stamps[0]))
        if stamps[-1] - pauses.last > _SHORT_S:
            for row in np.flatnonzero(np.diff(stamps) > _SHORT_S):
                pauses.last = float(stamps[row])
                notices += self._pause(source, feed, float(stamps[row + 1]))
        pauses.last = float(stamps[-1])
        return notices

    def _pause(self, source: str, feed: _Feed, ts: float) -> list[Event]:
        since = feed.pauses.last
        limit_s = max(STALL_S, _SPREAD * feed.pauses.usual_s()) if ts - since > STALL_S else STALL_S
        feed.pauses.note(ts, limit_s)
        if ts - since <= limit_s and not feed.told:
            return []
        notices = [] if feed.told else [_notice("feed_stalled", source, since, ts)]
        feed.told = False
        return [*notices, _notice("feed_resumed", source, since, ts) | {"gap_s": round(ts - since, 3)}]


def _hour(ts: float) -> int:
    return int(ts // 3600 % 24)


def _notice(event: str, source: str, since: float, ts: float) -> Event:
    notice_id = xxhash.xxh3_64_hexdigest(f"{source}\nstall\n{since:.3f}".encode())
    return {"id": notice_id, "ts": ts, "event": event, "source": source, "since": since}
