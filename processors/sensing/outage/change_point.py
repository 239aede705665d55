"""Change-point detection: the step at which the sensors' levels changed.

A wrong gain is equally wrong before and after a change, so a change can be measured far more
finely than a level can be explained. Each recent step is tried as the change point, by

    χ² = Σᵢ (mean afterᵢ − mean beforeᵢ)² / varianceᵢ

over the k sensors with readings on both sides. The variance, in the square of the readings' unit,
is the sensor's white noise plus its slow fading, taken as a random walk. There is a change if
`χ² > k + 2√(kt) + 2t`, with t = `change_nats`. Noise alone passes that with a probability under
exp(−t) (Laurent and Massart, 2000). Where a transmitter's own sensor has just stopped or started, a
change is expected. The sensors that hear it are then also tested alone, with a lower t.

>>> detector, rng, onset = ChangeDetector(ChangeParameters()), np.random.default_rng(0), 0
>>> detector.grow(sensors=2, transmitters=1)
>>> for number in range(40):
...     power = rng.normal(1.0 if number < 30 else 0.5, 0.01, 2)
...     step = Step(np.arange(2), np.ones((2, 1)), power, np.zeros(2))
...     onset = detector.add(number, float(number), step, np.ones(1), onset, np.array([-1]))
>>> int(onset)
30
"""

from typing import ClassVar, NamedTuple

import numpy as np

from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.processors.kernels.records import F64, Fields
from femtowatch.processors.sensing.arrays import BandArrays, Floats, Step, as_records
from femtowatch.processors.sensing.parameters import ChangeParameters

KEPT_STEPS = 64  # the length of each sensor's ring of readings


class LevelNoise(Fields):
    samples: F64
    last: F64
    noise_var: F64  # from successive readings
    lagged_samples: F64
    lagged_var: F64  # the same from readings `fading_lag_steps` apart, which slow fading raises
    square: F64  # the mean squared level at which those were learned
    dropouts: F64  # times that it missed a step or two, and came back


class Window(NamedTuple):
    """A row per sensor, over a run of steps."""

    mean: Floats
    readings: Floats


class ChangeDetector(BandArrays):
    ARRAYS: ClassVar = {
        "sensors": (("s",), LevelNoise.dtype),
        "gains": (("s", "t"), np.float64),  # each link's first, in magnitude
        "readings": (("s", KEPT_STEPS), np.float64),  # as they would be at those gains
        "present": (("s", KEPT_STEPS), np.bool_),
        "times": ((KEPT_STEPS,), np.float64),
    }
    sensors: np.ndarray
    gains: np.ndarray
    readings: np.ndarray
    present: np.ndarray
    times: np.ndarray

    def __init__(self, params: ChangeParameters) -> None:
        super().__init__()
        self._params = params
        self._tuning = as_records(params)

    def add(
        self, number: int, ts: float, step: Step, estimate: Floats, steady_since: int, own_sensor: np.ndarray
    ) -> int:
        """Take the band's step of that number. Gives the step at which the levels changed, or `steady_since`."""
        self.times[number % KEPT_STEPS] = ts
        if number % self._params.review_steps == 0 and number:
            self._review_noise()
        arrays = self.sensors, self.gains, self.readings, self.present
        return _add(self._tuning, *arrays, number, steady_since, *step[:3], estimate, own_sensor)

    def _review_noise(self) -> None:
        """Switches that were once learned as noise would hide all later ones, so a median, which they miss, caps it."""
        paired = self.present[:, 1:] & self.present[:, :-1]
        pairs = paired.sum(axis=1)
        samples = np.sort(np.where(paired, np.diff(self.readings) ** 2 / 2, np.inf))
        most = self._params.max_over_median * samples[np.arange(len(pairs)), pairs // 2]
        capped = (pairs >= self._params.warm_up_samples) & (self.sensors["noise_var"] > most)
        self.sensors["lagged_var"][capped] *= most[capped] / self.sensors["noise_var"][capped]
        self.sensors["noise_var"][capped] = most[capped]

    def ts(self, number: int) -> float:
        return float(self.times[number % KEPT_STEPS])

    def window(self, first: int, end: int) -> Window:
        slots = np.arange(first, end) % KEPT_STEPS
        present = self.present[:, slots]
        count = present.sum(axis=1, dtype=float)
        return Window(self.readings[:, slots].sum(axis=1, where=present) / np.maximum(count, 1), count)

    def before(self, onset: int, steady_since: int, newest: int) -> Window:
        steps = self._params.before_steps + self._params.before_per_after * (newest + 1 - onset)
        return self.window(max(steady_since, onset - steps, newest + 1 - KEPT_STEPS), onset)

    def deviation(self, before: Window, after: Window | None = None) -> Floats:
        """The standard deviation of a window's mean, or of the change to another. Infinite where it is unknown."""
        after_readings = np.full(len(self.sensors), -1.0) if after is None else after.readings
        return _deviations(self._tuning, self.sensors, before.mean, before.readings, after_readings)


@entry
def _add(
    tuning: np.ndarray,
    sensors: np.ndarray,
    first_gains: np.ndarray,
    readings: np.ndarray,
    present: np.ndarray,
    number: int,
    steady_since: int,
    sensor: np.ndarray,
    gains: np.ndarray,
    power: np.ndarray,
    estimate: np.ndarray,
    own_sensor: np.ndarray,
) -> int:
    params = tuning[0]
    slot = number % KEPT_STEPS
    lagged = (number - params.fading_lag_steps) % KEPT_STEPS
    earlier = (number - params.own_sensor_steps) % KEPT_STEPS
    present[:, slot] = False
    for row in range(len(sensor)):
        index = sensor[row]
        readings[index, slot] = power[row]
        present[index, slot] = True
        for transmitter in range(len(estimate)):
            if first_gains[index, transmitter] == 0:
                first_gains[index, transmitter] = abs(gains[row, transmitter])
            readings[index, slot] += (first_gains[index, transmitter] - gains[row, transmitter]) * estimate[transmitter]
    onset = _find_change(params, sensors, readings, present, np.ones(len(sensors)), steady_since, number + 1)
    for transmitter, own in enumerate(own_sensor):
        if onset == steady_since and own >= 0 and present[own, slot] != present[own, earlier]:
            onset = _find_change(
                params, sensors, readings, present, first_gains[:, transmitter].copy(), onset, number + 1, True
            )
    for index in range(len(sensors)):
        if present[index, slot]:
            steady = present[index, lagged] and number - params.fading_lag_steps >= onset
            earlier_level = readings[index, lagged] if steady else np.nan
            clip = params.change_clip_ratio if onset == number else params.clip_ratio
            _learn(params, sensors[index], readings[index, slot], earlier_level, clip)
            if present[index, earlier] and not present[index, (number - 1) % KEPT_STEPS]:
                sensors[index].dropouts += 1
    return onset


@kernel
def _learn(params: ChangeParameters, sensor: LevelNoise, level: float, earlier_level: float, clip: float) -> None:
    """Differences are clipped, so that a switch is not learned as noise."""
    if sensor.samples > 0:
        rate = max(params.recency / (sensor.samples + (params.recency - 1)), 1 / params.memory_samples)
        floor = (params.resolution_share * max(abs(level), abs(sensor.last))) ** 2
        most = clip * sensor.noise_var * _growth(sensor, sensor.last) + floor if sensor.samples > 2 else np.inf
        sensor.noise_var += rate * (min((level - sensor.last) ** 2 / 2, most) - sensor.noise_var)
        sensor.square += rate * (sensor.last**2 - sensor.square)
        if not np.isnan(earlier_level):
            rate = max(params.recency / (sensor.lagged_samples + params.recency), 1 / params.memory_samples)
            sensor.lagged_var += rate * (
                min((level - earlier_level) ** 2 / 2, params.fading_lag_steps * most) - sensor.lagged_var
            )
            sensor.lagged_samples += 1
    sensor.samples += 1
    sensor.last = level


@kernel
def _growth(sensor: LevelNoise, level: float) -> float:
    """Fading is proportional to the level, so noise that was learned at a lower one is scaled up."""
    return level**2 / sensor.square if level**2 > sensor.square > 0 else 1.0


@kernel
def _variance(params: ChangeParameters, sensor: LevelNoise, level: float, before: float, after: float) -> float:
    """Of the change between the means of two runs of readings; of the first mean alone if `after` is negative."""
    if sensor.samples < params.warm_up_samples or before == 0 or after == 0:
        return np.inf
    variance = sensor.noise_var / before
    if after > 0:
        walk = 2 * max(sensor.lagged_var - params.fading_margin * sensor.noise_var, 0.0) / (params.fading_lag_steps - 1)
        variance += sensor.noise_var / after + walk * (before + after) / 3
    doubt = 1 + params.doubt_samples / min(sensor.samples, 2 * params.memory_samples)  # the noise is only estimated
    return (
        variance * doubt * _growth(sensor, level)
        + (params.resolution_share * level) ** 2
        + 1e-18 * sensor.square
        + 1e-200
    )


@entry
def _deviations(
    tuning: np.ndarray, sensors: np.ndarray, level: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    params = tuning[0]
    deviation = np.zeros(len(sensors))
    for index in range(len(sensors)):
        deviation[index] = np.sqrt(_variance(params, sensors[index], level[index], before[index], after[index]))
    return deviation


@kernel
def _find_change(
    params: ChangeParameters,
    sensors: np.ndarray,
    readings: np.ndarray,
    present: np.ndarray,
    gains: np.ndarray,
    first: int,
    end: int,
    is_expected: bool = False,
) -> int:
    """The likeliest step after `first` at which the levels changed at the sensors with `gains`, or else `first`."""
    steps = min(end - first, KEPT_STEPS)
    splits = min(steps - 1, params.own_sensor_steps + 1 if is_expected else params.longest_after_steps)
    nats = params.expected_change_nats if is_expected else params.change_nats
    chi2, freedom, total, count = np.zeros((4, steps + 1))
    for index in range(len(sensors)):
        if not gains[index]:
            continue
        for age in range(steps):
            slot = (end - 1 - age) % KEPT_STEPS
            total[age + 1] = total[age] + (readings[index, slot] if present[index, slot] else 0.0)
            count[age + 1] = count[age] + present[index, slot]
        for after in range(1, splits + 1):
            oldest = min(after + params.before_steps + params.before_per_after * after, steps)
            before = count[oldest] - count[after]
            if before > 0 and count[after] > 0:
                level = (total[oldest] - total[after]) / before
                variance = _variance(params, sensors[index], level, before, count[after])
                chi2[after] += (total[after] / count[after] - level) ** 2 / variance
                freedom[after] += 1
    excess = chi2 - freedom - 2 * np.sqrt(freedom * nats) - 2 * nats  # over Laurent and Massart's bound
    return end - excess.argmax() if excess.max() > 0 else first
