"""One band: names to numbers, observations to arrays, and its estimator and outage monitor."""

import math
from collections.abc import Callable
from itertools import chain
from typing import ClassVar

import msgspec
import numpy as np

from femtowatch.processors.kernels.index import Index
from femtowatch.processors.sensing.arrays import BandArrays, Floats, Step
from femtowatch.processors.sensing.estimators.base import Estimator, Fit
from femtowatch.processors.sensing.outage.monitor import OutageMonitor, Sensed
from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.gains import LevelsOf, ScannedGains
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.steps import Steps
from femtowatch.processors.sensing.total_power import OF_CELL
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, decoded, encoded
from femtowatch.topics.messages import Estimate, Observation

# Numbers are held in units of the band's first ones, and within this factor of them, so no square overflows.
RANGE = 1e30


class Units(msgspec.Struct, array_like=True):
    gain: float = 0.0  # 0 until a number other than zero is seen
    power: float = 0.0


class LastSeen(BandArrays):
    """The round in which each name was last seen."""

    ARRAYS: ClassVar = {"sensors": (("s",), np.float64), "transmitters": (("t",), np.float64)}
    sensors: Floats
    transmitters: Floats


class Band:
    def __init__(
        self,
        name: str,
        settings: SensingSettings,
        parameters: SensingParameters,
        estimator: Estimator,
        fusion: bool,
        stop_chance: Callable[[], float] | None = None,
    ) -> None:
        """Only a band of total powers has a `stop_chance`: see `OutageMonitor`."""
        self.name = name
        self.of_totals = stop_chance is not None
        self.cell = name.partition(OF_CELL)[2] if self.of_totals else None  # the only one that it judges
        self._settings = settings
        self._parameters = parameters
        self._retention = parameters.retention
        self._estimator = estimator
        self._fusion = fusion
        self.steps = Steps(settings.step_wait_s)
        self.sensors = Index()
        self.transmitters = Index()
        self._seen = LastSeen()
        self._scanned = ScannedGains()
        self._monitor = OutageMonitor(settings, parameters, self._scanned, stop_chance)
        self._arrays: dict[str, BandArrays] = {"estimator": estimator, "scanned": self._scanned, "seen": self._seen}
        if self._fusion:
            self._arrays |= {"changes": self._monitor.changes, "monitor": self._monitor}
        self._parts = Parts(sensors=self.sensors, transmitters=self.transmitters, **self._arrays)
        self._has_room = False  # in the arrays, for all names
        self._is_published = settings.estimator != "adaptive" and not self.of_totals
        # μ and c are in the user's unit, and total powers have a known one.
        self._fixed_units = self._is_published or self.of_totals
        self._units = Units(1.0, 1.0) if self._fixed_units else Units()
        # Every node of a graph takes part, whether or not it observes.
        self._graph = dict.fromkeys(chain.from_iterable(settings.sensor_graph if self._is_published else ()))
        self.sensors.add(self._graph)

    def knows(self, observation: Observation) -> bool:
        known = self.transmitters.numbers.keys()
        return observation.sensor in self.sensors.numbers and observation.gains.keys() <= known

    def enrol(self, observation: Observation) -> str | None:
        """Number its new names, or give the reason why not."""
        if self._graph and observation.sensor not in self._graph:
            return "not_in_graph"
        if not self._fits(observation):
            self.forget(self._retention.crowded_rounds)
            if not self._fits(observation):
                return "over_limit"
        self.sensors.add([observation.sensor])
        self.transmitters.add(sorted(observation.gains))
        self._has_room = False
        return None

    def size_bytes(self) -> int:
        """About what the state takes, with the observations of two steps."""
        sensors = len(self.sensors)
        transmitters = len(self.transmitters)
        inverses = sensors if self._is_published else 1
        return 8192 + 2048 * sensors + 512 * transmitters + transmitters * (256 * sensors + 8 * inverses * transmitters)

    def estimate(
        self, ts: float, rows: list[Observation], levels_of: LevelsOf | None = None
    ) -> tuple[Estimate, Fit, list[Sensed], int]:
        """Take a step. The last is the number of its rows that were out of range."""
        self._make_room()
        step = self._in_units(self._step(rows))
        fit = Fit(np.zeros(0), [])
        sensed = []
        if self.transmitters and len(step.power):
            fit = self._estimator.step(self._for_estimator(step, levels_of))
            if self._fusion:
                sensed = self._monitor.step(ts, step, fit.power)
        return self._estimate(ts, fit), fit, sensed, len(rows) - len(step.power)

    def _for_estimator(self, step: Step, levels_of: LevelsOf | None) -> Step:
        if self.of_totals:  # a few totals cannot give every power, so the other cells are taken to have their usual one
            gains = np.where([name == self.cell for name in self.transmitters.names], step.gains, 0)
            return step._replace(gains=gains, power=step.power - (step.gains - gains).sum(axis=1))
        if self._is_published or not levels_of:
            return step
        if self.steps.count % self._parameters.scans.gain_update_steps == 1:
            self._scanned.update(self.sensors, self.transmitters, levels_of)
        return step._replace(gains=self._scanned.corrected(step.sensor, step.gains))

    def cell_power(self, estimate: Estimate, heard_ts: Callable[[str], float]) -> float:
        """Of total powers: its cell's power, which is 1 unless it has lately changed. One that a scan lists is on."""
        if self.cell not in estimate.power:
            return 1.0
        transmitter = self.transmitters.numbers[self.cell]
        state = self._monitor.transmitters[transmitter]
        if state["lost_power"] and heard_ts(self.cell) > state["changed_at"]:
            self._monitor.back_on(transmitter)
        if state["lost_power"]:
            return 0.0
        is_new = estimate.ts - state["changed_at"] < self._parameters.total_power.moved_s
        return estimate.power[self.cell] if is_new else 1.0

    def judges(self, transmitter: str) -> bool:
        return not self.of_totals or transmitter == self.cell

    def watched(self, now: float) -> list[tuple[str, float]]:
        """Each transmitter whose outage it would notice, and how soon."""
        if not self._fusion or self.steps.stalled(self._parameters.steps, now):
            return []
        self._make_room()
        params = self._parameters.monitor
        notice_s = max(params.longest_wait_s, params.notice_steps * self.steps.period_s)
        return [(name, notice_s) for name in self.transmitters.named(self._monitor.watched()) if self.judges(name)]

    def shift_times(self, by_s: float) -> None:
        self.steps.shift_times(by_s)
        self._monitor.shift_times(by_s)

    def _fits(self, observation: Observation) -> bool:
        sensors = len(self.sensors) + (observation.sensor not in self.sensors.numbers)
        transmitters = len(self.transmitters) + len(observation.gains.keys() - self.transmitters.numbers.keys())
        most_sensors = max(self._settings.max_band_sensors, len(self._graph))
        return sensors <= most_sensors and transmitters <= self._settings.max_band_transmitters

    def _make_room(self) -> None:
        if not self._has_room:
            for arrays in self._arrays.values():
                arrays.grow(len(self.sensors), len(self.transmitters))
            self._monitor.own_sensor = self.sensors.look_up(self.transmitters.numbers)
        self._has_room = True

    def forget(self, rounds: float) -> None:
        """Let go of the names that have been gone for so many rounds."""
        self._make_room()
        sensors = (self._seen.sensors >= self.steps.rounds - rounds) | bool(self._graph)
        transmitters = self._seen.transmitters >= self.steps.rounds - rounds
        if sensors.all() and transmitters.all():
            return
        for waiting in self.steps.waiting():
            sensors[self.sensors.numbers[waiting.sensor]] = True
            transmitters[self.transmitters.look_up(waiting.gains, len(waiting.gains))] = True
        for part in self._arrays.values():
            part.keep(sensors, transmitters)
        self.sensors.keep(sensors)
        self.transmitters.keep(transmitters)
        self._has_room = False

    def _step(self, rows: list[Observation]) -> Step:
        listed = [row.gains for row in rows]
        lengths = list(map(len, listed))
        sensor = self.sensors.look_up([row.sensor for row in rows], len(rows))
        transmitter = self.transmitters.look_up(chain.from_iterable(listed), sum(lengths))
        gains = np.zeros((len(rows), len(self.transmitters)))
        values = np.fromiter(chain.from_iterable(map(dict.values, listed)), np.float64, len(transmitter))
        gains[np.arange(len(rows)).repeat(lengths), transmitter] = values
        self._seen.sensors[sensor] = self._seen.transmitters[transmitter] = self.steps.rounds
        power = np.array([row.power for row in rows], np.float64)
        return Step(sensor, gains, power, np.array([row.noise_var or 0.0 for row in rows], np.float64))

    def _in_units(self, step: Step) -> Step:
        """Rows that are out of range are dropped. If most are, the unit has changed, and the band starts again."""
        units = self._units
        gains = np.abs(step.gains).max(axis=1, initial=0)
        powers = np.abs(step.power)
        if not (_in_range(float(gains.max()), units.gain) and _in_range(float(powers.max()), units.power)):
            if not self._fixed_units:
                self._choose_units(_typical(gains), _typical(powers))
            kept = (gains / RANGE <= units.gain) & (powers / RANGE <= units.power)
            step = Step(*(column[kept] for column in step))
        gain_unit = units.gain or 1.0
        power_unit = units.power or 1.0
        with np.errstate(over="ignore"):
            noise_var = step.noise_var / power_unit / power_unit
        noise_var[(noise_var < RANGE**-2) | (noise_var > RANGE**2)] = 0
        gains = step.gains / gain_unit
        gains[np.abs(gains) < 1 / RANGE] = 0
        return Step(step.sensor, gains, step.power / power_unit, noise_var)

    def _choose_units(self, gain: float, power: float) -> None:
        units = self._units
        if (units.gain and not _in_range(gain, units.gain)) or (units.power and not _in_range(power, units.power)):
            units.gain = units.power = 0
            for arrays in self._arrays.values():
                arrays.clear()
        units.gain = units.gain or gain
        units.power = units.power or power

    def _estimate(self, ts: float, fit: Fit) -> Estimate:
        names = self.transmitters.names
        listed = (self._seen.transmitters > self.steps.rounds - self._retention.listed_rounds).tolist()
        unit = (self._units.power or 1) / (self._units.gain or 1)
        scaled = zip(names, [power and power * unit for power in fit.power.tolist()], listed, strict=False)
        powers = {name: power for name, power, shown in scaled if shown and math.isfinite(power)}
        groups = ([names[member] for member in group if listed[member]] for group in fit.ambiguous)
        return Estimate(ts, self.name, powers, [group for group in groups if len(group) > 1])

    def snapshot(self) -> State:
        return self._parts.snapshot() | {"steps": encoded((self.steps, self._units))}

    def restore(self, state: State) -> None:
        self.steps, self._units = decoded(state["steps"], tuple[Steps, Units])
        self._parts.restore(state)


def _in_range(value: float, unit: float) -> bool:
    return value == 0 or (unit > 0 and 1 / RANGE <= value / unit <= RANGE)


def _typical(magnitudes: Floats) -> float:
    """The median of those that are not zero, or zero."""
    ordered = np.sort(magnitudes[magnitudes > 0])
    return float(ordered[(len(ordered) - 1) // 2]) if len(ordered) else 0.0
