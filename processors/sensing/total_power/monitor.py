"""Evidence for the MBS stage from total powers: which cell has gone off the air, and when it is back.

A step in a meter makes suspects of the cells that it hears. For each, over the possible onsets,

    nats = min(Σ over its meters of `step_nats` + hint, rival_nats + lead over the best rival)

The hint is for the cell's own sensor stopping (`scans.schedules`). A rival is another cell that the
same meters hear, or this one with some power left. So neither a neighbour's fault nor a halving is
taken for an outage. A return is the same test on the opposite step.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.links import Links
from femtowatch.processors.sensing.total_power.band import MeteredBand
from femtowatch.processors.sensing.total_power.meter import Meter
from femtowatch.processors.sensing.total_power.weighing import Step, Weighing
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.messages import Observation, Scan, TotalPower
from femtowatch.topics.triggers import Kind

MAX_BANDS = 64


class Fall(msgspec.Struct, array_like=True):
    """A cell's last fall."""

    ts: float
    sent_nats: float = 0.0
    count: int = 1  # in a row, each within `repeat_s` of the last


class _Progress(msgspec.Struct, array_like=True):
    steps: list[Step] = []
    down: dict[str, float] = {}  # cells that are thought to be off the air, and since when
    falls: dict[str, Fall] = {}
    due_at: float = 0.0


class Row(NamedTuple):
    kind: Kind
    cell: str
    ts: float
    nats: float = 0.0


class TotalPowerMonitor:
    def __init__(self, parameters: SensingParameters, links: Links, steady_after_s: float, max_meters: int) -> None:
        self._parameters = parameters
        self._params = parameters.total_power
        self._links = links
        self._steady_after_s = steady_after_s
        self._max_meters = max_meters
        self._bands: dict[str, MeteredBand] = {}
        self._progress = _Progress()

    def add(self, reading: TotalPower) -> str | None:
        """Gives the reason if it is dropped."""
        band = self._bands.get(reading.band)
        sensor = reading.sensor
        if band is None or sensor not in band.meters:
            meters = sum(len(each.meters) for each in self._bands.values())
            if meters >= self._max_meters or (band is None and len(self._bands) >= MAX_BANDS):
                return "over_limit"
            band = self._bands[reading.band] = band or MeteredBand(self._parameters, self._links)
            band.meters[sensor] = Meter()
        if reason := band.schedules.add(sensor, reading.ts):
            return reason
        meter = band.meters[sensor]
        z = meter.add(self._params, reading.ts, reading.power_dbm)
        if abs(z) > self._params.step_z and reading.ts - meter.stepped_ts > self._params.examine_s:
            meter.stepped_ts = reading.ts
            self._progress.steps.append(Step(reading.band, sensor, meter.times[-2], reading.ts, z > 0))
        return None

    def observation(self, reading: TotalPower, band: str) -> Observation | None:
        """A reading that was added, with gains and at the start of its step; None until its sensor has scanned."""
        ts = reading.ts // self._params.step_s * self._params.step_s
        return self._bands[reading.band].observation(reading, ts, band, self._progress.down)

    def is_on(self, cell: str) -> bool:
        """Whether neither the totals nor the scans show the cell to be off the air."""
        return cell not in self._progress.down and self._links.missed_nats(cell) < self._params.off_nats

    def scanned(self, scan: Scan) -> None:
        """A cell that a scan lists is on the air."""
        down = self._progress.down
        for cell in scan.rsrp if self._bands else ():
            if scan.ts > down.get(cell, np.inf):
                del down[cell]
            for band in self._bands.values():
                band.schedules.heard(cell, scan.ts)

    def advance(self, now: float) -> list[Row]:
        progress = self._progress
        params = self._params
        if now < progress.due_at or not self._bands:
            return []
        progress.due_at = (now // params.examine_every_s + 1) * params.examine_every_s
        for name, band in self._bands.items():
            band.advance(now)
            self._suspect_stopped(name, band, now)
        for step in progress.steps:
            if now - step.ts > params.examine_s:
                self._close(step)
        progress.steps = [step for step in progress.steps if now - step.ts <= params.examine_s]
        return [row for step in progress.steps for row in self._examine(step, now)]

    def keep_house(self, now: float) -> Iterator[tuple[str, float]]:
        """Learn the bands' scales, and give each cell that a meter would show to fall, with the time that takes."""
        progress = self._progress
        params = self._params
        notice_s = dict[str, float]()
        progress.falls = {cell: fall for cell, fall in progress.falls.items() if now - fall.ts < params.repeat_s}
        progress.down = {cell: ts for cell, ts in progress.down.items() if cell in progress.falls}
        for name, band in list(self._bands.items()):
            band.learn_scale(now, progress.down)
            if not band.meters:
                del self._bands[name]
            for cell, period_s in self._watched(band, now):
                notice_s[cell] = min(notice_s.get(cell, np.inf), params.notice_periods * period_s)
        return iter(notice_s.items())

    def _watched(self, band: MeteredBand, now: float) -> Iterator[tuple[str, float]]:
        for sensor, meter in band.meters.items():
            period_s = band.schedules.sensors[sensor].period_s
            if meter.readings < self._params.warm_up_readings or period_s > self._params.examine_s:
                continue
            least_share = 1 - 10 ** (-self._params.watched_z * np.sqrt(meter.noise_db2(self._params)) / 10)
            for cell in () if band.schedules.has_stopped(sensor, now) else band.levels_mw(sensor):
                share = band.share(sensor, cell, meter.levels_dbm[-1], self._progress.down)
                if share > least_share and cell in band.meters:  # without its own sensor, a fall seldom decides
                    yield cell, period_s

    def _close(self, step: Step) -> None:
        meter = self._bands[step.band].meters.get(step.sensor) if step.band in self._bands else None
        change = meter.change(self._params, step.before_ts) if meter and not step.is_explained else None
        if meter and change and change.step_db**2 > self._params.step_z**2 * change.variance_db2:
            meter.note_jump(abs(change.step_db))

    def _suspect_stopped(self, name: str, band: MeteredBand, now: float) -> None:
        """A cell whose own sensor has stopped is examined even if no single reading stood out."""
        for cell in band.schedules.late:
            own = band.schedules.sensors[cell]
            is_new = now - own.ts < self._params.examine_s and cell not in self._progress.down
            if is_new and band.schedules.hint_nats(cell, now) and (sensors := band.best_meters(cell)):
                step = Step(name, sensors[0], own.ts, own.ts + own.period_s, is_rise=False, is_explained=True)
                if not any((each.sensor, each.ts) == (step.sensor, step.ts) for each in self._progress.steps):
                    self._progress.steps.append(step)

    def _examine(self, step: Step, now: float) -> list[Row]:
        """Once for each new reading of its meter."""
        params = self._params
        band = self._bands.get(step.band)
        down = self._progress.down
        meter = band.meters.get(step.sensor) if band else None
        if not (band and meter) or meter.times[-1] == step.examined_ts:
            return []
        step.examined_ts = meter.times[-1]
        change = meter.change(params, step.before_ts)
        if not change or change.after_readings < params.hold_readings:
            return []
        # A cell whose fall is still being weighed is a suspect of that fall, and of no rise yet.
        fallen_by = step.before_ts - params.examine_s * (not step.is_rise)
        weighing = Weighing(params, band, step, down)
        rows = []
        cells = [cell for cell in band.levels_mw(step.sensor) if (down.get(cell, np.inf) < fallen_by) == step.is_rise]
        hints = {cell: weighing.hint_nats(cell, now) for cell in cells}
        for cell in cells:
            sensors = band.best_meters(cell)
            if step.sensor not in sensors:
                continue
            if not (hints[cell] > 0 or abs(change.step_db) > params.plain_step_db or self._is_shared(sensors, step)):
                continue  # one meter's small step proves too little to be worth weighing
            nats = weighing.nats(cell, sensors)
            total = float(nats[0]) + hints[cell]
            if nats[0] < params.least_step_nats or total < (params.return_nats if step.is_rise else params.least_nats):
                continue
            # Cells whose own sensors stopped together may all be down, so then a rival's hint is left out.
            rivals = [
                weighing.nats(other, among).max() + hints[other] * (hints[cell] <= 0)
                for other in cells
                for among in (sensors, band.best_meters(other))
                if other != cell
            ]
            if not step.is_rise:
                lead = total - float(
                    max([*rivals, *nats[2:], nats[1] - params.deep_drop_nats * (cell not in band.meters)])
                )
                rows += self._fall(cell, step, min(total, params.rival_nats + lead, params.max_nats), now)
            elif total - max(rivals, default=0) >= params.least_step_nats:
                step.is_explained = True
                rows.append(Row(Kind.SENSED_ON, cell, step.ts))
        for row in rows if step.is_rise else ():
            del down[row.cell]
        return rows

    def _is_shared(self, sensors: list[str], step: Step) -> bool:
        """Whether another of those meters stepped the same way at the same time."""
        return any(
            each.sensor in sensors
            and each.sensor != step.sensor
            and each.is_rise == step.is_rise
            and each.before_ts < step.ts
            and step.before_ts < each.ts
            for each in self._progress.steps
        )

    def _fall(self, cell: str, step: Step, nats: float, now: float) -> list[Row]:
        """Evidence is sent as it grows. A cell that keeps falling is going to sleep, and must first stay on."""
        progress = self._progress
        params = self._params
        rows = []
        if nats < params.least_nats:
            return []
        step.is_explained = True
        fall = progress.falls.get(cell)
        if cell not in progress.down or fall is None:
            repeats = fall.count if fall else 0
            is_routine = fall and repeats > 1 and step.ts - fall.ts < self._steady_after_s * 2 ** min(repeats, 6)
            fall = progress.falls[cell] = Fall(step.ts, params.max_nats if is_routine else 0.0, repeats + 1)
            progress.down[cell] = step.ts
            rows += [Row(Kind.SENSED_ON, cell, step.before_ts)] * (not is_routine)
        if nats > fall.sent_nats + params.send_every_nats:
            rows.append(Row(Kind.SENSED_OFF, cell, now, nats - fall.sent_nats))
            fall.sent_nats = nats
        return rows

    def shift_times(self, by_s: float) -> None:
        progress = self._progress
        progress.steps = []
        progress.due_at = progress.due_at + by_s
        progress.down = {cell: ts + by_s for cell, ts in progress.down.items()}
        for fall in progress.falls.values():
            fall.ts += by_s
        for band in self._bands.values():
            band.shift_times(by_s)

    def snapshot(self) -> State:
        state: State = {"progress": np.frombuffer(msgspec.msgpack.encode((self._progress, [*self._bands])), np.uint8)}
        for number, band in enumerate(self._bands.values()):
            state |= nest(f"band{number}", band.snapshot())
        return state

    def restore(self, state: State) -> None:
        self._progress = _Progress()
        names = list[str]()
        if state:
            self._progress, names = msgspec.msgpack.decode(
                state["progress"].tobytes(), type=tuple[_Progress, list[str]]
            )
        self._bands = {name: MeteredBand(self._parameters, self._links) for name in names}
        for number, band in enumerate(self._bands.values()):
            band.restore(unnest(f"band{number}", state))
