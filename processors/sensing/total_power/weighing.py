"""Weighs a step in the totals against one cell: over the meters that hear it, and the onsets that they allow."""

from typing import NamedTuple

import msgspec
import numpy as np

from femtowatch.processors.sensing.arrays import Floats
from femtowatch.processors.sensing.parameters import TotalPowerParameters
from femtowatch.processors.sensing.total_power.band import MeteredBand
from femtowatch.processors.sensing.total_power.likelihood import POWER_LEFT, step_nats


class Step(msgspec.Struct, array_like=True):
    """A meter's step, which came between two times, while it is examined."""

    band: str
    sensor: str
    before_ts: float
    ts: float
    is_rise: bool
    is_explained: bool = False
    examined_ts: float = 0.0  # of the meter's last reading then


class Weighing(NamedTuple):
    params: TotalPowerParameters
    band: MeteredBand
    step: Step
    down: dict[str, float]

    def nats(self, cell: str, sensors: list[str]) -> Floats:
        """For each of POWER_LEFT, the log-likelihood ratio at those sensors, averaged over the onset."""
        params = self.params
        band = self.band
        step = self.step
        meters = [band.meters[sensor] for sensor in sensors]
        inside = sorted(ts for meter in meters for ts in meter.times if step.before_ts < ts < step.ts)
        onsets = [step.before_ts, *inside[: params.most_meters]]
        rows = []
        places = []
        for sensor, meter in zip(sensors, meters, strict=True):
            for place, onset in enumerate(onsets):
                if change := meter.change(params, onset):
                    on_dbm = change.before_dbm + change.step_db * step.is_rise
                    share = band.share(sensor, cell, on_dbm, self.down)
                    step_db = -change.step_db if step.is_rise else change.step_db
                    rows.append((step_db, change.variance_db2, share, *meter.jumping(params)))
                    places.append(place)
        nats = np.zeros((len(onsets), len(POWER_LEFT)))
        if rows:
            np.add.at(nats, places, step_nats(params.gain_error_db, *np.array(rows).T))
        chances = np.diff([*onsets, step.ts]) / (step.ts - step.before_ts)
        return np.logaddexp.reduce(nats + np.log(chances + 1e-12)[:, None])

    def hint_nats(self, cell: str, now: float) -> float:
        """For the cell's own sensor stopping at the step, or starting again."""
        params = self.params
        step = self.step
        schedules = self.band.schedules
        if (own := schedules.sensors.get(cell)) is None:
            return 0.0
        since = step.before_ts - own.period_s - params.same_s
        if not step.is_rise:
            return min(schedules.hint_nats(cell, now), params.most_hint_nats) * (since < own.ts < step.ts)
        if any(self.down[cell] + own.period_s < ts < since for ts in self.band.meters[cell].times):
            return 0.0  # it went on sensing
        return params.resumed_nats if own.ts > since else -params.most_hint_nats
