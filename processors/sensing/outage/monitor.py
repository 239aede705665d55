"""One band's evidence for the MBS stage: who has gone off the air, and who is surely on it.

When a change is attributed to the fall of a steady transmitter to nothing, the evidence is the
log-likelihood ratio of that fall, in nats:

    min(log odds of the fall − ln P(fall), max_nats)

The odds include the prior P(fall), which is taken out again because the MBS stage's threshold
allows for it. Gain errors persist, so watching a silent transmitter for longer proves nothing more.
The evidence is therefore sent once, as `SENSED_OFF`, when the levels have been steady for `hold_s`
and the transmitter has not come back. A transmitter that is surely on is reported as `SENSED_ON`
every `heartbeat_s`, and when it returns.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from femtowatch.processors.sensing.arrays import BandArrays, Floats, Step, log
from femtowatch.processors.sensing.outage import duty_cycle
from femtowatch.processors.sensing.outage.attribution import FALL, RISE, Attribution
from femtowatch.processors.sensing.outage.change_point import KEPT_STEPS, ChangeDetector, Window
from femtowatch.processors.sensing.outage.likelihood import Readings
from femtowatch.processors.sensing.outage.remainder import off_nats
from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.gains import ScannedGains
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.topics.triggers import Kind

# A field whose name ends in `_at` or `_ts` is a Unix time.
BAND = np.dtype(
    [
        ("steps", np.int64),
        ("steady_since", np.int64),  # the step of the last change
        ("before_ts", np.float64),  # of the step before a change that is not yet explained; 0 if there is none
        ("timed_step", np.int64),  # duty cycles count the time up to here
        ("due_at", np.float64),  # of the next heartbeat or verification
    ]
)
TRANSMITTER = np.dtype(
    [
        ("lost_power", np.float64),  # the power that it lost when it went off; 0 if it is not known to be off
        ("reported_off", np.bool_),
        ("pending_nats", np.float64),  # evidence that waits out the hold
        ("last_on_ts", np.float64),
        ("changed_at", np.float64),  # of total powers only; 0 once it is back on
        ("verify_due_at", np.float64),
        ("verified_power", np.float64),  # 0 if it is not surely on
        # Between verifications it counts as on while the sensor that hears it best stays above a level.
        ("reference_sensor", np.int64),
        ("least_level", np.float64),
    ]
)


class Sensed(NamedTuple):
    kind: Kind
    transmitter: int
    ts: float
    nats: float = 0.0


class OutageMonitor(BandArrays):
    ARRAYS: ClassVar = {
        "bands": ((1,), BAND),
        "transmitters": (("t",), TRANSMITTER),
        "duty_cycles": (("t",), duty_cycle.DUTY_CYCLE),
        "before": ((2, "s"), np.float64),  # the Window before a change that is not yet explained
        "measured_gains": (("s", "t"), np.float64),  # as each transmitter's own switches have shown them, or 0
    }
    bands: np.ndarray
    transmitters: np.ndarray
    duty_cycles: np.ndarray
    before: np.ndarray
    measured_gains: np.ndarray
    own_sensor: np.ndarray  # the sensor with each transmitter's id, or -1; the band sets it

    def __init__(
        self,
        settings: SensingSettings,
        parameters: SensingParameters,
        scanned: ScannedGains,
        stop_chance: Callable[[], float] | None,
    ) -> None:
        """`stop_chance` marks a band of total powers, and gives the chance that a healthy sensor there misses a step.

        In such a band the usual power is 1, and the levels themselves say little, because the gains come from them.
        """
        super().__init__()
        self._params = parameters.monitor
        self._duty = parameters.duty_cycle
        self._parameters = parameters
        self.changes = ChangeDetector(parameters.change)
        self._steady_after_s = settings.steady_after_s
        self._scanned = scanned
        self._stop_chance = stop_chance
        self._of_totals = stop_chance is not None
        self._gain_error = settings.gain_error_db * math.log(10) / 10

    def keep(self, sensors: np.ndarray, transmitters: np.ndarray) -> None:
        super().keep(sensors, transmitters)
        self.transmitters[["verified_power", "reference_sensor"]] = 0  # the sensors have new numbers

    def shift_times(self, by_s: float) -> None:
        """Move every stored time, but for the zeros that mean never."""
        self.changes.times += by_s
        for records in self.bands, self.transmitters, self.duty_cycles:
            for name in records.dtype.names or ():
                if name.endswith(("_at", "_ts")):
                    records[name][records[name] != 0] += by_s

    def step(self, ts: float, step: Step, estimate: Floats) -> list[Sensed]:
        band = self.bands[0]
        changes = self.changes
        sensed = []
        number, steady_since, before_ts, timed_step, due_at = band.item()
        if self._of_totals:  # new gains are new knowledge of the same paths, so no reading is corrected for them
            changes.gains[step.sensor] = step.gains
        onset = changes.add(number, ts, step, estimate, steady_since, self.own_sensor)
        band["steps"] = number + 1
        if onset != steady_since or number - timed_step >= self._params.duty_cycle_steps:
            heard = changes.gains[changes.present.any(axis=1)].sum(axis=0) > 0
            duty_cycle.pass_time(self._duty, self.duty_cycles, heard, ts - changes.ts(timed_step), number - timed_step)
            band["timed_step"] = number
        if onset != steady_since:
            # Totals are read at any time within a step, so there one fall often shows as changes in two steps running.
            if before_ts and not self._of_totals:
                sensed = self._attribute(onset)
            if not band["before_ts"]:
                self.before[:] = changes.before(onset, steady_since, number)
                band["before_ts"] = changes.ts(onset - 1)
            band["steady_since"] = onset
        elif not before_ts:
            is_due = ts >= due_at and number >= self._params.warm_up_steps and not self._of_totals
            return self._held_falls(ts) + self._heartbeats(ts, number) if is_due else []
        if self._seen_enough(onset, number + 1):
            sensed += self._attribute(number + 1) + self._held_falls(ts)
        return sensed

    def watched(self) -> np.ndarray:
        """The transmitters whose fall would be a fault, and that some sensor hears plainly."""
        is_plain = self.transmitters["verified_power"] > 0
        if self._of_totals:
            steps = self.bands[0]["steps"]
            window = self.changes.window(steps - self._params.verify_steps, steps)
            z = self.changes.gains / self.changes.deviation(window, window)[:, None]
            is_plain = (z > self._params.watched_z).any(axis=0) & np.append(window.readings > 0, False)[self.own_sensor]
        return np.flatnonzero(is_plain & duty_cycle.steady(self._duty, self.duty_cycles, self._steady_after_s))

    def back_on(self, transmitter: int) -> None:
        state = self.transmitters[transmitter]
        state["lost_power"] = state["changed_at"] = state["pending_nats"] = state["reported_off"] = 0
        duty_cycle.start_run(self.duty_cycles[transmitter], self._steady_after_s)

    def _seen_enough(self, onset: int, end: int) -> bool:
        """A faint change is watched for longer, but for no step that would come too long after it."""
        changes = self.changes
        if end - onset >= KEPT_STEPS - 2:
            return True
        if changes.ts(end - 1) - changes.ts(onset) < self._params.hold_s:
            return False
        waited_s = 2 * changes.ts(end - 1) - changes.ts(end - 2) - self.bands[0]["before_ts"]
        if waited_s > self._params.longest_wait_s:
            return True
        before = Window(*self.before)
        after = changes.window(onset, end)
        return (((after.mean - before.mean) / changes.deviation(before, after)) ** 2).sum() > self._params.obvious_chi2

    def _attribute(self, end: int) -> list[Sensed]:
        """Find the cause of the last change, from the steps up to `end`."""
        band = self.bands[0]
        changes = self.changes
        params = self._params
        onset = int(band["steady_since"])
        ts = changes.ts(end - 1)
        before = Window(*self.before)
        after = changes.window(onset, end)
        period_s = changes.ts(onset) - changes.ts(onset - 1)
        deviation = changes.deviation(before, after)
        known = np.isfinite(deviation)
        gains = np.where(self.measured_gains > 0, self.measured_gains, self._gains())
        error = self._gain_error if self._of_totals else self._levels(after)[0]
        change = Readings(gains[known], (after.mean - before.mean)[known], deviation[known], error)
        prior_nats = duty_cycle.prior_nats(self._duty, self.duty_cycles, self._steady_after_s, period_s)
        hint_nats = self._own_sensor_nats(onset)
        hinted_nats = np.maximum(prior_nats[:, None] - hint_nats, params.least_prior_nats)
        switches = np.where(self.measured_gains.any(axis=0), self.duty_cycles["changes"], 0)
        attribution = Attribution(self._parameters.attribution, change, hinted_nats, switches)
        best = attribution.best
        sensed = []
        for place, (transmitter, direction) in enumerate(best.transitions):
            amount = float(best.amounts[place])
            hint = hint_nats[transmitter, direction]
            state = self.transmitters[transmitter]
            history = self.duty_cycles[transmitter]
            state["verified_power"] = state["verify_due_at"] = 0
            switched = self._is_switch(transmitter, amount, hint, after if direction == FALL else before)
            if switched or not self._of_totals:  # where a lesser change is seldom more than fading
                history["changes"] += 1
            if self._of_totals and (switched or attribution.log_odds(transmitter) > params.changed_nats):
                state["changed_at"] = ts
            if switched and len(best.transitions) == 1:
                self.measured_gains[known, transmitter] = attribution.measured_gains()
            if direction == RISE:
                sensed += self._rise(transmitter, amount, switched, attribution)
            elif switched and not state["lost_power"]:
                fall = attribution.part(place).clip(min=0)
                is_fault = self._is_fault(transmitter, fall / change.deviation, known, hint, period_s)
                if is_fault and hint + self._off_nats(transmitter, change, fall, after, known) < params.off_nats:
                    continue
                if is_fault and (odds := attribution.log_odds(transmitter)) > 0:
                    # The odds count in how rare a fall is, and a likelihood ratio must not.
                    state["pending_nats"] = min(odds + hinted_nats[transmitter, FALL] + hint, params.max_nats)
                    state["last_on_ts"] = band["before_ts"]
                state["lost_power"] = amount
                duty_cycle.end_run(self._duty, history, ts, is_fault)
        band["due_at"] = band["before_ts"] + params.hold_s
        band["before_ts"] = 0
        return sensed

    def _is_fault(self, transmitter: int, fall_z: Floats, known: np.ndarray, hint_nats: float, period_s: float) -> bool:
        """Whether it was steady, and an earlier fall could not have passed unseen, by its own sensor or by others."""
        params = self._params
        established = (
            self.changes.sensors["samples"][known] * period_s >= self._steady_after_s * params.established_share
        )
        is_clear = (fall_z**2 - 1)[established].sum() >= params.clear_chi2 or hint_nats > params.clear_hint_nats
        is_warm = self.bands[0]["steady_since"] >= params.warm_up_steps
        return (
            is_clear
            and is_warm
            and bool(duty_cycle.steady(self._duty, self.duty_cycles[transmitter], self._steady_after_s))
        )

    def _held_falls(self, ts: float) -> list[Sensed]:
        sensed = []
        for transmitter in np.flatnonzero(self.transmitters["pending_nats"] >= self._params.least_nats).tolist():
            state = self.transmitters[transmitter]
            if ts - state["last_on_ts"] < self._params.hold_s:  # only where steps are a fraction of a second
                continue
            sensed.append(Sensed(Kind.SENSED_ON, transmitter, state["last_on_ts"]))
            sensed.append(Sensed(Kind.SENSED_OFF, transmitter, ts, state["pending_nats"]))
            state["pending_nats"] = 0
            state["reported_off"] = True
        return sensed

    def _gains(self) -> Floats:
        return self._scanned.corrected(np.arange(len(self.changes.gains)), self.changes.gains)

    def _readings(self, window: Window) -> Readings:
        deviation = self.changes.deviation(window)
        known = np.isfinite(deviation)
        return Readings(self._gains()[known], window.mean[known], deviation[known], self._gain_error)

    def _levels(self, window: Window) -> tuple[float, Readings]:
        """The error of one gain as the window's levels show it, and those levels with it."""
        return self._readings(window).estimate_gain_error(self._parameters.gain_error)

    def _own_sensor_nats(self, onset: int) -> Floats:
        """For each transmitter and direction, the log-likelihood ratio of its own sensor's stopping or starting.

        A FAP that fails is likely to stop sensing too. A healthy one's sensor misses a step as often as it has before.
        """
        sensors = self.changes.sensors
        was = self.changes.present[:, (onset - self._parameters.change.own_sensor_steps) % KEPT_STEPS]
        now = self.changes.present[:, (self.bands[0]["steps"] - 1) % KEPT_STEPS]
        least = self._stop_chance() if self._stop_chance else 1 / (sensors["samples"] + 2)
        chance = np.maximum(sensors["dropouts"] / (sensors["samples"] + 2), least)
        nats = log(self._params.co_failure_probability / chance).clip(min=0)
        hints = np.where([was & ~now, now & ~was], nats, 0)
        return np.pad(hints.T, ((0, 1), (0, 0)))[self.own_sensor]

    def _is_switch(self, transmitter: int, amount: float, hint_nats: float, low: Window) -> bool:
        """Whether the transmitter may be quite off on the `low` side of its change.

        Total powers cannot tell off from weak. There, a cell must lose about its usual power, and its sensor stop.
        """
        params = self._params
        if self._of_totals:
            if amount < params.least_lost_power:
                return False
            if self.own_sensor[transmitter] >= 0:
                return hint_nats > 0
        left = params.off_share * amount
        return amount > 0 and self._levels(low)[1].evidence_above(transmitter, left)[0] < params.still_on_nats

    def _off_nats(self, transmitter: int, change: Readings, fall: Floats, after: Window, known: np.ndarray) -> float:
        """By how much the readings after its fall are likelier with it off than at half power or so."""
        others = self.transmitters["lost_power"] == 0
        others[transmitter] = False
        errors = np.where(
            self.measured_gains.any(axis=0), self._parameters.attribution.measured_error, change.gain_error
        )
        deviation = self.changes.deviation(after)
        heard = change.gains[:, transmitter] > 0
        readings = Readings(
            change.gains[heard][:, others], after.mean[known][heard], deviation[known][heard], errors[others]
        )
        return off_nats(readings, fall[heard], change.deviation[heard])

    def _rise(self, transmitter: int, amount: float, switched: bool, attribution: Attribution) -> list[Sensed]:
        params = self._params
        state = self.transmitters[transmitter]
        if not state["lost_power"]:
            if switched:  # it was off, though no fall was seen
                self.duty_cycles["run_s"][transmitter] = 0
                self.duty_cycles["cycles"][transmitter] += 1
            return []
        share = amount / state["lost_power"]
        if not state["reported_off"]:
            if switched or share >= params.least_return_share:
                self.back_on(transmitter)
            return []
        if share < params.least_return_share or attribution.log_odds(transmitter) < params.return_nats:
            return []
        self.back_on(transmitter)
        return [Sensed(Kind.SENSED_ON, transmitter, self.changes.ts(self.bands[0]["steady_since"]))]

    def _heartbeats(self, ts: float, number: int) -> list[Sensed]:
        """Report the transmitters that are surely on, as of the first of the steps that show it."""
        band = self.bands[0]
        states = self.transmitters
        first = max(band["steady_since"], number + 1 - self._params.verify_steps)
        window = self.changes.window(first, number + 1)
        # The longest overdue go first, and a few at a time bound the cost.
        for transmitter in np.argsort(states["verify_due_at"], kind="stable")[: self._params.most_verified]:
            if states["verify_due_at"][transmitter] <= ts:
                self._verify(transmitter, window, ts)
        band["due_at"] = ts + self._params.heartbeat_s
        is_on = (states["verified_power"] > 0) & (window.mean[states["reference_sensor"]] > states["least_level"])
        return [Sensed(Kind.SENSED_ON, on, self.changes.ts(first)) for on in np.flatnonzero(is_on).tolist()]

    def _verify(self, transmitter: int, window: Window, ts: float) -> None:
        """Test whether a transmitter is surely on, and if so choose its reference sensor."""
        params = self._params
        state = self.transmitters[transmitter]
        state["verified_power"] = 0
        state["verify_due_at"] = ts + (params.heartbeat_s if state["reported_off"] else params.verify_s)
        nats, powers = self._readings(window).evidence_above(transmitter, 0.0)
        power = powers[transmitter]
        if nats < params.sure_nats or power < params.least_return_share * state["lost_power"]:
            return
        if nats < params.sure_nats * (self._levels(window)[0] / self._gain_error) ** 2:
            return
        parts = self._gains() * powers
        share = parts[:, transmitter] / (
            parts.sum(axis=1) + params.reference_deviations * self.changes.deviation(window)
        )
        sensor = np.argmax(share)
        state["verified_power"] = power
        state["reference_sensor"] = sensor
        state["least_level"] = window.mean[sensor] * (1 - share[sensor] * params.reference_share)
        if state["lost_power"]:
            self.back_on(transmitter)
