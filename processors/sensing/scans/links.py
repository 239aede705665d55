"""Each sensor's links as its scans show them: how strong, and how often listed."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.tracks import longest_run
from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.schedules import Schedules
from femtowatch.processors.state.protocol import State, decoded, encoded, nest, unnest
from femtowatch.topics.messages import Scan

DETECTOR = Parameters()
MAX_LINKS = 64  # of one sensor: the strongest


class Link(msgspec.Struct, array_like=True, gc=False):
    level_dbm: float  # a running mean in dB, since a link's errors are multiplicative
    heard_ts: float = 0.0
    hits: int = 0
    scans: int = 0  # since its first hit
    share: float = 0.0  # of those that listed it
    run: int = 0  # misses in a row
    longest_run: float = 0.0  # as the detector counts it


class Links:
    def __init__(self, parameters: SensingParameters, max_sensors: int) -> None:
        self._params = parameters.scans
        self._max_sensors = max_sensors
        self.schedules = Schedules(parameters.schedules)
        self.of: dict[str, dict[str, Link]] = {}  # by sensor and cell
        self.heard_by: defaultdict[str, set[str]] = defaultdict(set)  # by cell
        self._hinted_at: dict[str, float] = {}
        self._usual_mw: dict[str, dict[str, float]] = {}  # a cache

    def add(self, scan: Scan) -> str | None:
        """Gives the reason if it is dropped."""
        if scan.sensor not in self.of and len(self.of) >= self._max_sensors:
            self._forget_newcomers()
        if reason := self.schedules.add(scan.sensor, scan.ts):
            return reason
        params = self._params
        links = self.of.setdefault(scan.sensor, {})
        self._usual_mw.pop(scan.sensor, None)
        if not scan.rsrp.keys() <= links.keys():
            self._enrol(scan, links)
        for cell, link in links.items():
            level_dbm = scan.rsrp.get(cell)
            link.scans += 1
            link.share += ((level_dbm is not None) - link.share) / min(link.scans, params.share_memory_scans)
            link.run += 1
            if level_dbm is not None:
                link.hits = link.hits + 1
                link.longest_run = longest_run(DETECTOR, link.longest_run, link.run - 1)
                link.run = 0
                link.heard_ts = scan.ts
                link.level_dbm += (level_dbm - link.level_dbm) / min(link.hits, params.level_memory_scans)
                self.schedules.heard(cell, scan.ts)
        return None

    def usual_mw(self, sensor: str) -> dict[str, float]:
        """The level of each cell that the sensor usually hears."""
        if sensor in self.of and sensor not in self._usual_mw:
            links = [pair for pair in self.of[sensor].items() if pair[1].share >= self._params.least_link_share]
            self._usual_mw[sensor] = {cell: 10 ** (link.level_dbm / 10) for cell, link in links}
        return self._usual_mw.get(sensor, {})

    def missed_nats(self, cell: str) -> float:
        """How surprising it is that no scan has listed the cell since the last one that did."""
        links = [(self.schedules.sensors[sensor], self.of[sensor][cell]) for sensor in self.heard_by.get(cell, ())]
        heard_ts = max((link.heard_ts for _, link in links), default=0.0)
        nats = 0.0
        for schedule, link in links:
            if link.run and schedule.ts > heard_ts:
                misses = min(link.run, 1 + (schedule.ts - heard_ts) // max(schedule.period_s, 1))
                share = link.hits / (link.scans - misses + 1)
                nats -= misses * math.log1p(-share)
        return nats

    def stops(self, now: float) -> Iterator[tuple[str, float, float]]:
        """Each cell whose own scans have just stopped, the nats that this is worth, and its usual level.

        A cell is given once until it is heard again, so that such hints cannot add up.
        """
        self.schedules.advance(now)
        for cell in self.schedules.late:
            if cell in self.heard_by and (nats := self.schedules.hint_nats(cell, now)):
                links = [self.of[sensor][cell] for sensor in self.heard_by[cell]]
                is_known = sum(link.hits for link in links) >= self._params.known_hits
                if is_known and max(link.heard_ts for link in links) > self._hinted_at.get(cell, 0.0):
                    self._hinted_at[cell] = now
                    yield cell, min(nats, self._params.most_hint_nats), max(link.level_dbm for link in links)

    def forget(self, now: float) -> None:
        """Let go of the sensors and links that have long been gone."""
        for sensor, links in list(self.of.items()):
            ts = self.schedules.sensors[sensor].ts
            if now - ts > self._params.forget_sensor_s:
                self._remove(sensor)
            else:
                since = ts - self._params.forget_link_s
                self._unlink(sensor, [cell for cell, link in links.items() if link.heard_ts < since])

    def shift_times(self, by_s: float) -> None:
        self.schedules.shift_times(by_s)
        self._hinted_at = {cell: ts + by_s for cell, ts in self._hinted_at.items()}
        for links in self.of.values():
            for link in links.values():
                link.heard_ts += by_s

    def snapshot(self) -> State:
        links = encoded((self.of, self._hinted_at))
        return {"links": links} | nest("schedules", self.schedules.snapshot())

    def restore(self, state: State) -> None:
        stored = tuple[dict[str, dict[str, Link]], dict[str, float]]
        self.of, self._hinted_at = decoded(state["links"], stored) if state else ({}, {})
        self.schedules.restore(unnest("schedules", state))
        self.heard_by.clear()
        self._usual_mw.clear()
        for sensor, links in self.of.items():
            for cell in links:
                self.heard_by[cell].add(sensor)

    def _enrol(self, scan: Scan, links: dict[str, Link]) -> None:
        for cell in sorted(scan.rsrp.keys() - links.keys() - {scan.sensor}):
            links[cell] = Link(float(scan.rsrp[cell]))
            self.heard_by[cell].add(scan.sensor)
        if (extra := len(links) - MAX_LINKS) > 0:
            self._unlink(scan.sensor, heapq.nsmallest(extra, links, key=lambda cell: links[cell].level_dbm))

    def _forget_newcomers(self) -> None:
        """A flood of ids must not fill memory. Those with the fewest scans go."""
        schedules = self.schedules.sensors
        for sensor in sorted(schedules, key=lambda sensor: schedules[sensor].messages)[: self._max_sensors // 4 + 1]:
            self._remove(sensor)

    def _remove(self, sensor: str) -> None:
        self._unlink(sensor, list(self.of[sensor]))
        self.schedules.remove(sensor)
        self._hinted_at.pop(sensor, None)
        del self.of[sensor]

    def _unlink(self, sensor: str, cells: list[str]) -> None:
        self._usual_mw.pop(sensor, None)
        for cell in cells:
            del self.of[sensor][cell]
            self.heard_by[cell].remove(sensor)
            if not self.heard_by[cell]:
                del self.heard_by[cell]
