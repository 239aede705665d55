"""How soon sensors would notice an outage of each cell.

A scan that lists a healthy cell with probability p is worth −ln(1 − p) nats when the cell is dead. Misses come in runs,
so only a link's first two count in that way. It is also sure to give the evidence of a `fixed_witness`, which grows
with its run of misses. The time to notice is the first at which the sum over a cell's links reaches the threshold.

The rates of other kinds of sensing add to that one. A sensor that has stopped counts for nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from femtowatch.processors.calibrated.faults.fixed_witness import beyond_record_nats, record_run
from femtowatch.processors.sensing.parameters import ScanParameters
from femtowatch.processors.sensing.scans.links import DETECTOR, Links
from femtowatch.processors.state.protocol import State, pack, unpack

_TIMES_S = np.geomspace(10, 86_400, 42)  # a quarter apart
_NEVER_S = 30 * 86_400.0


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
        usual = [
            (cell, link, schedule.period_s)
            for sensor, schedule in links.schedules.sensors.items()
            if schedule.period_s and not links.schedules.has_stopped(sensor, now)
            for cell, link in links.of[sensor].items()
            if link.hits >= params.known_hits and len(links.of[sensor]) > 1
        ]
        rates = defaultdict[str, float](float)
        if not usual:
            return rates
        levels_dbm = sorted(link.level_dbm for _, link, _ in usual)
        floor_dbm = levels_dbm[int(DETECTOR.floor_quantile * len(usual))]
        hits, shares, periods_s, records = np.array(
            [
                (
                    link.hits,
                    link.share,
                    period_s,
                    record_run(DETECTOR, link.longest_run, link.level_dbm - floor_dbm, period_s),
                )
                for _, link, period_s in usual
            ]
        ).T[..., None]
        runs = _TIMES_S // periods_s
        first_nats = np.clip(runs - 1, 0, 2) * np.minimum(-np.log1p(-shares * hits / (hits + 1)), params.most_miss_nats)
        cells, numbers = np.unique([cell for cell, _, _ in usual], return_inverse=True)
        nats = np.zeros((len(cells), len(_TIMES_S)))
        np.add.at(nats, numbers, np.maximum(first_nats, beyond_record_nats(DETECTOR, hits, runs, records)))
        enough = nats >= params.notice_nats
        notices_s = np.where(enough[:, -1], params.coverage_change * _TIMES_S[enough.argmax(axis=1)], _NEVER_S)
        rates.update(zip(cells.tolist(), (1 / notices_s).tolist(), strict=True))
        return rates

    def shift_times(self, by_s: float) -> None:
        self._due_at += by_s

    def snapshot(self) -> State:
        return {"sent": pack([self._due_at, self._sent_s])}

    def restore(self, state: State) -> None:
        self._due_at, self._sent_s = unpack(state["sent"]) if state else (0.0, {})
