"""One sensor's recent total powers on one band, and their noise. Everything is in dB, where errors add."""

import math
from bisect import bisect_right

import msgspec

from femtowatch.processors.sensing.parameters import TotalPowerParameters


class Change(msgspec.Struct, gc=False):
    step_db: float
    variance_db2: float
    before_dbm: float
    after_readings: int


class Meter(msgspec.Struct, array_like=True):
    times: list[float] = []
    levels_dbm: list[float] = []
    readings: int = 0
    variance_db2: float = 0.0  # of one reading, from successive ones
    jumps: float = 0.0  # lasting steps that no cell's fault explained; they fade
    jump_db: float = 0.0  # their mean size
    stepped_ts: float = 0.0  # when it last began a step
    # For the estimator: the usual total is `scale` × the sum of the scanned levels + `rest_mw`.
    scale: float = 0.0
    rest_mw: float = 0.0
    fitted_ts: float = 0.0  # of the scan at which those were set
    usual_mw: float = 0.0  # a running mean of the totals at its scans
    fits: int = 0

    def add(self, params: TotalPowerParameters, ts: float, level_dbm: float) -> float:
        """Take a reading, and give its z-score against the few before it; 0 while the noise is unknown."""
        levels = self.levels_dbm
        z = 0.0
        if levels:
            if self.readings >= params.warm_up_readings:
                recent = levels[-params.before_readings :]
                z = (level_dbm - sum(recent) / len(recent)) / math.sqrt(self.noise_db2(params) * (1 + 1 / len(recent)))
            sample = (level_dbm - levels[-1]) ** 2 / 2
            if self.readings > params.unclipped_readings:  # so that a step is not learned as noise
                sample = min(sample, params.clip_ratio * self.noise_db2(params))
            self.variance_db2 += (sample - self.variance_db2) / min(self.readings, params.memory_readings)
        self.readings += 1
        self.jumps *= 1 - 1 / params.jump_memory_readings
        self.times.append(ts)
        levels.append(level_dbm)
        if len(levels) > params.kept_readings:
            del levels[0], self.times[0]
        return z

    def noise_db2(self, params: TotalPowerParameters) -> float:
        return self.variance_db2 * (1 + params.doubt_readings / self.readings) + params.resolution_db**2

    def change(self, params: TotalPowerParameters, onset: float) -> Change | None:
        """From the readings up to `onset` to those after it, if there are some of both."""
        cut = bisect_right(self.times, onset)
        before = self.levels_dbm[max(cut - params.before_readings, 0) : cut]
        after = self.levels_dbm[cut:]
        if not (before and after and self.readings >= params.warm_up_readings):
            return None
        before_dbm = sum(before) / len(before)
        weight = 1 / len(before) + 1 / len(after)
        # Fading makes even a long mean no surer than a few readings.
        variance = self.noise_db2(params) * (weight + params.fading_share)
        return Change(sum(after) / len(after) - before_dbm, variance, before_dbm, len(after))

    def note_jump(self, size_db: float) -> None:
        self.jumps += 1
        self.jump_db += (size_db - self.jump_db) / self.jumps

    def jumping(self, params: TotalPowerParameters) -> tuple[float, float]:
        """The chance of a jump in one reading, and its usual size in dB."""
        jumps = self.jumps + params.prior_jumps
        readings = min(self.readings, params.jump_memory_readings)
        size_db = (self.jumps * self.jump_db + params.prior_jumps * params.prior_jump_db) / jumps
        return min(jumps / (readings + params.prior_jump_readings), 0.5), size_db

    def shift_times(self, by_s: float) -> None:
        self.times = [ts + by_s for ts in self.times]
        self.stepped_ts = self.stepped_ts + by_s
        self.fitted_ts = self.fitted_ts + by_s
