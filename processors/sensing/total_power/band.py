"""One band's meters, with the gains that scans give them.

A scan's level is that of one subcarrier, and a total is over the whole band, with a noise floor
and transmitters that no scan lists. So a total is `scale × Σ scanned levels + rest`. The scale is
read off the sensors with the least rest: a low quantile of total over Σ scanned levels.
"""

import heapq
import math

import msgspec
import numpy as np

from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.links import Links
from femtowatch.processors.sensing.scans.schedules import Schedules
from femtowatch.processors.sensing.total_power.meter import Meter
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.messages import Observation, TotalPower


class MeteredBand:
    def __init__(self, parameters: SensingParameters, links: Links) -> None:
        self._params = parameters.total_power
        self._links = links
        self._memory_scans = parameters.scans.level_memory_scans
        self.schedules = Schedules(parameters.schedules)
        self.meters: dict[str, Meter] = {}
        self._best_meters: dict[str, list[str]] = {}  # a cache, good until the next message
        self._scale = 0.0  # 0 until some meter has a scan

    def levels_mw(self, sensor: str, down: dict[str, float] | None = None) -> dict[str, float]:
        """Of the cells that it usually hears. With `down`, only of those that are thought to be on the air."""
        links = self._links.of.get(sensor, {})
        levels_mw = self._links.usual_mw(sensor)
        if down is None:
            return levels_mw
        return {c: mw for c, mw in levels_mw.items() if c not in down and links[c].run < self._params.gone_scans}

    def best_meters(self, cell: str) -> list[str]:
        """The few sensors in whose totals the cell stands highest."""
        if cell not in self._best_meters:
            self._best_meters[cell] = self._rank_meters(cell)
        return self._best_meters[cell]

    def advance(self, now: float) -> None:
        self.schedules.advance(now)
        self._best_meters.clear()

    def _rank_meters(self, cell: str) -> list[str]:
        parts = [
            (level_mw / 10 ** (self.meters[sensor].levels_dbm[0] / 10), sensor)
            for sensor in self._links.heard_by.get(cell, ())
            if sensor in self.meters and (level_mw := self._links.usual_mw(sensor).get(cell))
        ]
        return [sensor for _, sensor in heapq.nlargest(self._params.most_meters, parts)]

    def share(self, sensor: str, cell: str, total_dbm: float, down: dict[str, float]) -> float:
        """The cell's part in the sensor's total when it is on the air; 0 if that is unknown."""
        own_mw = self.levels_mw(sensor).get(cell, 0.0)
        if not (own_mw and self._scale):
            return 0.0
        scanned_mw = sum((self.levels_mw(sensor, down) | {cell: own_mw}).values())
        return own_mw / max(scanned_mw * (1 + self._params.least_rest_share), 10 ** (total_dbm / 10) / self._scale)

    def learn_scale(self, now: float, down: dict[str, float]) -> None:
        """Also lets go of the meters that have long been gone."""
        ratios = []
        for sensor, meter in list(self.meters.items()):
            if now - meter.times[-1] > self._params.forget_meter_s:
                self.remove(sensor)
            elif scanned_mw := sum(self.levels_mw(sensor, down).values()):
                ratios.append(10 ** (meter.levels_dbm[-1] / 10) / scanned_mw)
        self._scale = float(np.quantile(ratios, self._params.scale_quantile)) if ratios else self._scale

    def observation(self, reading: TotalPower, ts: float, band: str, down: dict[str, float]) -> Observation | None:
        """The reading for the estimator, in which a cell at its usual power is 1. Its noise is relative."""
        meter = self.meters[reading.sensor]
        levels_mw = self.levels_mw(reading.sensor)
        if not (levels_mw and self._scale):
            return None
        total_mw = 10 ** (reading.power_dbm / 10)
        scanned_ts = self._links.schedules.sensors[reading.sensor].ts
        if meter.fitted_ts < scanned_ts and (on_mw := sum(self.levels_mw(reading.sensor, down).values())):
            links = self._links.of[reading.sensor]
            if not any(links[cell].run for cell in levels_mw if cell not in down) or not meter.scale:
                self._fit_meter(meter, total_mw, on_mw, sum(levels_mw.values()))
                meter.fitted_ts = scanned_ts
        if not meter.scale:
            return None
        gains = {cell: meter.scale * level_mw for cell, level_mw in levels_mw.items()}
        deviation_db = math.sqrt(meter.noise_db2(self._params) + self._params.fading_db**2)
        deviation_mw = (meter.rest_mw + sum(gains.values())) * deviation_db * math.log(10) / 10
        return Observation(ts, reading.sensor, band, total_mw - meter.rest_mw, gains, deviation_mw**2)

    def _fit_meter(self, meter: Meter, total_mw: float, on_mw: float, scanned_mw: float) -> None:
        """The usual total is averaged over as many scans as the levels are, so one scan does not hide a change."""
        total_mw += min(self._scale, total_mw / on_mw) * (scanned_mw - on_mw)  # as if no cell were down
        meter.fits += 1
        meter.usual_mw += (total_mw - meter.usual_mw) / min(meter.fits, self._memory_scans)
        meter.scale = min(self._scale, meter.usual_mw / scanned_mw)
        meter.rest_mw = meter.usual_mw - meter.scale * scanned_mw

    def remove(self, sensor: str) -> None:
        del self.meters[sensor]
        self.schedules.remove(sensor)

    def shift_times(self, by_s: float) -> None:
        self.schedules.shift_times(by_s)
        for meter in self.meters.values():
            meter.shift_times(by_s)

    def snapshot(self) -> State:
        meters = np.frombuffer(msgspec.msgpack.encode((self.meters, self._scale)), np.uint8)
        return {"meters": meters} | nest("schedules", self.schedules.snapshot())

    def restore(self, state: State) -> None:
        self.meters, self._scale = msgspec.msgpack.decode(
            state["meters"].tobytes(), type=tuple[dict[str, Meter], float]
        )
        self.schedules.restore(unnest("schedules", state))
