"""Notices that a feed has stalled, and that it has resumed."""

import msgspec
import numpy as np
import xxhash

from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers

STALL_S = 600.0
_USUAL_SPREAD = 3.0


class _Feed(msgspec.Struct):
    last_ts: float  # its newest stamp that was looked at
    running_since: float  # the end of its last long gap
    last_gap_s: float = 1200.0  # until a feed has shown its pace, an hour may be its period
    told: bool = False


class Stalls:
    """A gap of over ten minutes in a source's event time is a stall, unless such gaps are the feed's period."""

    def __init__(self) -> None:
        self._feeds: dict[str, _Feed] = {}

    def watch(self, merged: Triggers, sources: list[str]) -> list[Event]:
        """Look at the next merged rows. A gap shows only when it ends, so both notices bear the time of its end."""
        stamps = merged.rows["stamp"]
        numbers = merged.rows["source"]
        notices = []
        for number in np.flatnonzero(np.bincount(numbers)):
            notices += self._watch(sources[number], stamps[numbers == number])
        return notices

    def stalled(self, source: str, ts: float) -> list[Event]:
        """The notice of a stall that the caller has seen by its own clock: once, and only for a feed that has run."""
        feed = self._feeds.get(source)
        if feed is None or feed.told:
            return []
        feed.told = True
        return [_notice("feed_stalled", source, feed.last_ts, max(ts, feed.last_ts))]

    def is_stalled(self, source: str) -> bool:
        return source in self._feeds and self._feeds[source].told

    def shift_times(self, by_s: float) -> None:
        for feed in self._feeds.values():
            feed.last_ts += by_s
            feed.running_since += by_s

    def snapshot(self) -> State:
        return {"feeds": pack(msgspec.to_builtins(self._feeds))}

    def restore(self, state: State) -> None:
        self._feeds = msgspec.convert(unpack(state["feeds"]), dict[str, _Feed])

    def _watch(self, source: str, stamps: np.ndarray) -> list[Event]:
        oldest = float(stamps[0])
        newest = float(stamps[-1])
        feed = self._feeds.setdefault(source, _Feed(oldest, oldest))
        notices = self._resume(source, feed, feed.last_ts, oldest) if feed.told else []
        if newest - feed.last_ts > STALL_S:
            before = np.append(oldest if notices else feed.last_ts, stamps[:-1])
            for row in np.flatnonzero(stamps - before > STALL_S):
                notices += self._gap(source, feed, float(before[row]), float(stamps[row]))
        feed.last_ts = newest
        return notices

    def _gap(self, source: str, feed: _Feed, since: float, ts: float) -> list[Event]:
        usual = since - feed.running_since <= STALL_S and ts - since <= _USUAL_SPREAD * feed.last_gap_s + 60
        feed.running_since = ts
        feed.last_gap_s = ts - since
        return [] if usual else [_notice("feed_stalled", source, since, ts), *self._resume(source, feed, since, ts)]

    def _resume(self, source: str, feed: _Feed, since: float, ts: float) -> list[Event]:
        feed.told = False
        return [_notice("feed_resumed", source, since, ts) | {"gap_s": round(ts - since, 3)}]


def _notice(event: str, source: str, since: float, ts: float) -> Event:
    notice_id = xxhash.xxh3_64_hexdigest(f"{source}\nstall\n{since:.3f}".encode())
    return {"id": notice_id, "ts": ts, "event": event, "source": source, "since": since}
