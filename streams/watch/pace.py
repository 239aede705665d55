"""When to read the files that wait, and when a folder has stalled.

Files that are read together are merged by time, exactly as `detect` merges them. So a delivery is gathered first, and
only what comes later than that is left to the watermark.
"""

import math
from collections import deque

import numpy as np

from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.streams.watch.contents import MRO_PERIOD_S, Content
from femtowatch.streams.watch.folder import Arrival
from femtowatch.streams.watch.ledger import Ledger
from femtowatch.streams.watch.settings import WatchSettings

LONGEST_PERIOD_S = 3600.0
_LONGEST_GATHERING_S = 900.0
_MEMORY = 16

Sites = dict[int, set[int]]  # by MRO period


class Pace:
    def __init__(self, settings: WatchSettings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._sites: Sites = {}  # of the latest periods that were read
        self._starts: list[float] = []  # distinct, of the latest files
        self._pauses_s: deque[float] = deque(maxlen=_MEMORY)  # between deliveries

    def due(self, ready: list[Arrival], is_busy: bool, now: float) -> list[Arrival]:
        """The files to read now. With each come all that begin no later."""
        starts = [_start(arrival) for arrival in ready]
        known = sorted(filter(None, starts))
        if not known:
            return ready
        wait_s = self._settings.straggler_wait_s
        # A folder that is never quiet is read all the same. A backlog, whose files lie far apart, gets longer.
        spread_s = known[len(known) * 3 // 4] - known[len(known) // 4]
        longest_s = max(wait_s / 2, min(spread_s / 5, _LONGEST_GATHERING_S))
        still_s = 0.0 if is_busy else now - max(arrival.changed_at for arrival in ready)
        lacking_from = self._lacking_from(ready, still_s) if still_s < wait_s else math.inf

        def is_due(arrival: Arrival, start: float) -> bool:
            if start >= lacking_from:
                return now - arrival.found_at >= max(longest_s, 3 * wait_s)
            return not is_busy or now - arrival.found_at >= longest_s

        until = max((start for at, start in zip(ready, starts, strict=True) if is_due(at, start)), default=-1.0)
        return [arrival for arrival, start in zip(ready, starts, strict=True) if start <= until]

    def took(self, arrivals: list[Arrival], new: list[Content], pause_s: float | None) -> None:
        """Note the files that were read, their new contents, and the pause before them if they had reports."""
        self._sites = dict(list(_with_sites(self._sites, new).items())[-_MEMORY:])
        starts = sorted(set(filter(None, map(_start, arrivals))).difference(self._starts))
        self._starts = (self._starts + starts)[-4 * _MEMORY :]
        if pause_s is not None:
            self._pauses_s.append(pause_s)

    @property
    def period_s(self) -> float:
        """The usual time between deliveries; an hour until the feed has shown it."""
        by_times = _usual(np.diff(np.sort(self._starts)))
        return max(by_times, _usual(np.array(self._pauses_s))) or LONGEST_PERIOD_S

    @property
    def stalled_after_s(self) -> float:
        """As the FeedStalled alert has it."""
        return 180 + 1.5 * self.period_s

    def snapshot(self) -> State:
        sites = [(period, sorted(some)) for period, some in self._sites.items()]
        return {"pace": pack([sites, self._starts, list(self._pauses_s)])}

    def restore(self, state: State) -> None:
        sites, self._starts, pauses_s = unpack(state["pace"])
        self._sites = {period: set(some) for period, some in sites}
        self._pauses_s = deque(pauses_s, _MEMORY)

    def _lacking_from(self, ready: list[Arrival], still_s: float) -> float:
        """The start of the first MRO period with no file, or with none from a site of the two periods before it."""
        new = [at for arrival in ready for at in arrival.contents if at.key not in self._ledger.contents]
        if not (periods := [content.slot.period for content in new if content.slot]):
            return math.inf
        sites = _with_sites(self._sites, new)
        if len(sites) < 3 and still_s < self._settings.straggler_wait_s / 2:
            return 0.0  # a new feed has yet to show its sites
        period = min([*periods, *sorted(self._sites)[-1:]])
        newest = max(periods)
        period += period not in periods
        while period <= newest:
            if period not in sites or sites.get(period - 1, set()).union(sites.get(period - 2, ())) - sites[period]:
                return period * MRO_PERIOD_S
            period += 1
        return math.inf


def _start(arrival: Arrival) -> float:
    """0 if it has no time."""
    starts = (MRO_PERIOD_S * at.slot.period if at.slot else at.used.start for at in arrival.contents)
    return min(filter(None, starts), default=0.0)


def _with_sites(known: Sites, contents: list[Content]) -> Sites:
    sites = {period: set(some) for period, some in known.items()}
    for period, site in sorted(content.slot for content in contents if content.slot):
        sites.setdefault(period, set()).add(site)
    return sites


def _usual(gaps_s: np.ndarray) -> float:
    """The median by length, since one period's files lie moments apart. The longest of several may be a stall.

    A pause is negative if a file that came sooner was read later.
    """
    gaps_s = np.sort(np.clip(gaps_s, 0, LONGEST_PERIOD_S))[: -1 if len(gaps_s) > 2 else None]
    return float(gaps_s[np.searchsorted(gaps_s.cumsum(), gaps_s.sum() / 2)]) if len(gaps_s) else 0.0
