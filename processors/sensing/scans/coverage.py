"""How soon sensors would notice an outage of each cell.

A scan that lists a healthy cell with probability p is worth −ln(1 − p) nats when the cell is dead, so

    notice_s = notice_nats / Σ over sensors (−ln(1 − p) / period_s)

The rates of other kinds of sensing add to that one. A sensor that has stopped counts for nothing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from femtowatch.processors.sensing.parameters import ScanParameters
from femtowatch.processors.sensing.scans.links import Links
from femtowatch.processors.state.protocol import State, pack, unpack


class Coverage:
    def __init__(self, params: ScanParameters) -> None:
        self._params = params
        self._due_at = 0.0
        self._sent_s: dict[str, float] = {}

    def is_due(self, now: float) -> bool:
        return now >= self._due_at

    def changes(self, now: float, links: Links, others: Iterable[tuple[str, float]]) -> Iterator[tuple[str, float]]:
        """Each cell whose time to notice has changed, and that time; 0 if no sensor watches it any more.

        `others` are cells with the times in which other kinds of sensing would notice.
        """
        params = self._params
        self._due_at = (now // params.coverage_every_s + 1) * params.coverage_every_s
        rates = self._scan_rates(now, links)
        for cell, notice_s in others:
            rates[cell] += 1 / notice_s
        for cell in sorted(self._sent_s.keys() - rates.keys()):
            del self._sent_s[cell]
            yield cell, 0.0
        for cell, rate in rates.items():
            notice_s = float(np.ceil(1 / rate))
            if not 1 / params.coverage_change < self._sent_s.get(cell, 0) / notice_s < params.coverage_change:
                self._sent_s[cell] = notice_s
                yield cell, notice_s

    def _scan_rates(self, now: float, links: Links) -> defaultdict[str, float]:
        params = self._params
        rates = defaultdict[str, float](float)
        hits = Counter[str]()
        for sensor, schedule in links.schedules.sensors.items():
            if schedule.period_s and not links.schedules.has_stopped(sensor, now):
                for cell, link in links.of[sensor].items():
                    nats = min(-math.log1p(-link.share * link.scans / (link.scans + 1)), params.most_miss_nats)
                    rates[cell] += nats / schedule.period_s / params.notice_nats
                    hits[cell] += link.hits
        known = {cell: rate for cell, rate in rates.items() if hits[cell] >= params.known_hits and rate > 1e-9}
        return defaultdict(float, known)

    def shift_times(self, by_s: float) -> None:
        self._due_at += by_s

    def snapshot(self) -> State:
        return {"sent": pack([self._due_at, self._sent_s])}

    def restore(self, state: State) -> None:
        self._due_at, self._sent_s = unpack(state["sent"]) if state else (0.0, {})
