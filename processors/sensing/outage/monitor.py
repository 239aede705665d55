"""One band's evidence for the MBS stage: who has gone off the air, and who is surely on it.

When a change is attributed to the fall of a steady transmitter to nothing, the evidence is the
log-likelihood ratio of that fall, in nats:

    min(log odds of the fall − ln P(fall), max_nats)

The odds include the prior P(fall), which is taken out again because the MBS stage's threshold
allows for it. Gain errors persist, so watching a silent transmitter for longer proves nothing more.
The evidence is therefore sent once, as `SENSED_OFF`, when the fall has lasted `hold_s`. A
transmitter that is surely on is reported as `SENSED_ON` every `heartbeat_s`, and when it returns.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from femtowatch.processors.sensing.arrays import BandArrays, Floats, Step
from femtowatch.processors.sensing.outage import duty_cycle
from femtowatch.processors.sensing.outage.attribution import FALL, RISE, Attribution, MeasuredGains
from femtowatch.processors.sensing.outage.change_point import KEPT_STEPS, ChangeDetector, Window
from femtowatch.processors.sensing.outage.likelihood import Readings
from femtowatch.processors.sensing.outage.remainder import off_nats
from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.gains import ScannedGains
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.topics.triggers import Kind

_WEAKENED = (1.0, 3.0)  # power left over power lost, after a drop to a half and to three quarters

# A field whose name ends in `_at` or `_ts` is a Unix time.
BAND = np.dtype(
    [
        ("steps", np.int64),
        ("steady_since", np.int64),  # the step of the last change
        ("seen_at", np.float64),  # when that change was found; 0 once it is explained
        ("before_ts", np.float64),  # of the step before it
        ("timed_at", np.float64),  # duty cycles count the time up to here
        ("timed_step", np.int64),
        ("due_at", np.float64),  # of the next heartbeat or verification
        ("error_squares", np.float64),  # of ln(true gain / stated gain), as switches have measured them
        ("error_links", np.float64),
        ("pending", np.bool_),  # some transmitter has `pending_nats`
    ]
)
TRANSMITTER = np.dtype(
    [
        ("lost_power", np.float64),  # the power that it lost when it went off; 0 if it is not known to be off
        ("measured_switches", np.float64),
        ("reported_off", np.bool_),
        ("pending_nats", np.float64),  # evidence that waits out the hold
        ("pending_step", np.int64),
        ("last_on_ts", np.float64),
        ("off_ts", np.float64),
        ("verify_due_at", np.float64),
        ("heartbeat_due_at", np.float64),
        ("verified_power", np.float64),  # 0 if it is not surely on
        # Between verifications it counts as on while the sensor that hears it best stays in a range.
        ("reference_sensor", np.int64),
        ("reference_level", np.float64),
        ("reference_range", np.float64),
    ]
)


class Sensed(NamedTuple):
    kind: Kind
    transmitter: int
    ts: float
    power: float
    nats: float = 0.0


class OutageMonitor(BandArrays):
    ARRAYS: ClassVar = {
        "bands": ((1,), BAND),
        "transmitters": (("t",), TRANSMITTER),
        "duty_cycles": (("t",), duty_cycle.DUTY_CYCLE),
        "before": ((2, "s"), np.float64),  # the Window before a change that is not yet explained
        "measured_gains": (("s", "t"), np.float64),
    }
    bands: np.ndarray
    transmitters: np.ndarray
    duty_cycles: np.ndarray
    before: np.ndarray
    measured_gains: np.ndarray

    def __init__(
        self, settings: SensingSettings, parameters: SensingParameters, changes: ChangeDetector, scanned: ScannedGains
    ) -> None:
        super().__init__()
        self._params = parameters.monitor
        self._duty = parameters.duty_cycle
        self._gain_params = parameters.gain_error
        self._attribution_params = parameters.attribution
        self._changes = changes
        self._steady_after_s = settings.steady_after_s
        self._scanned = scanned
        self._gain_error = settings.gain_error_db * math.log(10) / 10

    def keep(self, sensors: np.ndarray, transmitters: np.ndarray) -> None:
        super().keep(sensors, transmitters)
        self.transmitters["verified_power"] = 0  # the reference sensors have new numbers

    def shift_times(self, by_s: float) -> None:
        """Move every stored time, but for the zeros that mean never."""
        self._changes.times += by_s
        for records in self.bands, self.transmitters, self.duty_cycles:
            for name in records.dtype.names or ():
                if name.endswith(("_at", "_ts")):
                    records[name][records[name] != 0] += by_s

    def step(self, ts: float, step: Step, estimate: Floats, own_sensor: np.ndarray) -> list[Sensed]:
        """`own_sensor` is the sensor with each transmitter's id, or -1."""
        band = self.bands[0]
        changes = self._changes
        sensed = []
        number, steady_since, seen_at, _, _, timed_step, due_at, *_ = band.item()
        onset = changes.add(number, ts, step, estimate, steady_since)
        band["steps"] = number + 1
        if onset != steady_since or number == 0 or number - timed_step >= self._params.duty_cycle_steps:
            self._pass_time(ts, number)
        if onset != steady_since:
            if seen_at:
                sensed += self._attribute(onset, own_sensor)
            self.before[:] = changes.before(onset, steady_since, number)
            band["steady_since"] = onset
            band["seen_at"] = ts
            band["before_ts"] = changes.ts(onset - 1)
        elif seen_at:
            if self._seen_enough(ts, onset, number + 1):
                sensed += self._attribute(number + 1, own_sensor)
        elif ts >= due_at and number >= self._params.warm_up_steps:
            sensed += self._heartbeats(ts, number)
        return sensed + self._due_falls(ts, number) if band["pending"] else sensed

    def watched(self) -> np.ndarray:
        """The transmitters whose fall would be a fault, and that some sensor hears plainly."""
        steady = duty_cycle.steady(self._duty, self.duty_cycles, self._steady_after_s)
        return np.flatnonzero(steady & (self.transmitters["verified_power"] > 0))

    def _seen_enough(self, ts: float, onset: int, end: int) -> bool:
        """A faint change is watched for longer, but for no step that would come too long after it."""
        band = self.bands[0]
        next_ts = 2 * ts - self._changes.ts(end - 2)
        if next_ts - band["before_ts"] > self._params.longest_wait_s or end - onset >= KEPT_STEPS - 2:
            return True
        if ts - band["seen_at"] < self._params.hold_s:
            return False
        before = Window(*self.before)
        after = self._changes.window(onset, end)
        z = (after.mean - before.mean) / self._changes.deviation(before, after)
        return bool((z**2).sum() > self._params.obvious_chi2)

    def _pass_time(self, ts: float, number: int) -> None:
        band = self.bands[0]
        if number:
            heard = self._changes.gains[self._changes.present.any(axis=1)].sum(axis=0) > 0
            duty_cycle.pass_time(
                self._duty, self.duty_cycles, heard, ts - band["timed_at"], number - band["timed_step"]
            )
        band["timed_at"] = ts
        band["timed_step"] = number

    def _attribute(self, end: int, own_sensor: np.ndarray) -> list[Sensed]:
        """Find the cause of the last change, from the steps up to `end`."""
        band = self.bands[0]
        changes = self._changes
        sensed = []
        onset = int(band["steady_since"])
        before = Window(*self.before)
        after = changes.window(onset, end)
        period_s = changes.ts(onset) - band["before_ts"]
        prior_nats = duty_cycle.prior_nats(self._duty, self.duty_cycles, self._steady_after_s, period_s)
        error, now = self._with_gain_error(self._readings(after))
        deviation = changes.deviation(before, after)
        known = np.isfinite(deviation)
        change = Readings(
            self._gains()[known], (after.mean - before.mean)[known], deviation[known], self._pooled(error)
        )
        hinted_nats = self._with_own_sensors(prior_nats, before, after, own_sensor)
        attribution = Attribution(self._attribution_params, change, hinted_nats, self._measured(known))
        if self._learn_gain_error(attribution):
            change = replace(change, gain_error=self._pooled(error))
            attribution = Attribution(self._attribution_params, change, hinted_nats, self._measured(known))
        best = attribution.best
        params = self._params
        hint_nats = prior_nats - hinted_nats[:, FALL]
        for (transmitter, direction), amount in zip(best.transitions, best.amounts.tolist(), strict=True):
            state = self.transmitters[transmitter]
            state["verified_power"] = state["verify_due_at"] = 0
            self.duty_cycles["changes"][transmitter] += 1
            low = now if direction == FALL else self._with_gain_error(self._readings(before))[1]
            off_power = params.off_share * amount
            switched = amount > 0 and low.evidence_above(transmitter, off_power)[0] < params.still_on_nats
            if switched and len(best.transitions) == 1:
                self.measured_gains[known, transmitter] = attribution.measured_gains()
                state["measured_switches"] = state["measured_switches"] * best.measured + 1
            if direction == RISE:
                sensed += self._rise(transmitter, amount, switched, attribution)
            elif switched:
                watched_s = changes.sensors["samples"][known] * period_s
                established = watched_s >= self._steady_after_s * params.established_share
                is_off = partial(self._is_off, transmitter, attribution, change, after, known, hint_nats[transmitter])
                self._fall(transmitter, amount, attribution, prior_nats[transmitter], established, is_off)
        band["seen_at"] = band["due_at"] = 0
        return sensed

    def _gains(self) -> Floats:
        return self._scanned.corrected(np.arange(len(self._changes.gains)), self._changes.gains)

    def _pooled(self, error: float) -> float:
        """The error of one gain, from what the levels suggest and what switches have measured."""
        band = self.bands[0]
        weight = self._gain_params.level_links
        pooled = math.sqrt((band["error_squares"] + weight * error**2) / (band["error_links"] + weight))
        return max(pooled, self._gain_params.finest)

    def _learn_gain_error(self, attribution: Attribution) -> bool:
        """A transmitter's first switch shows how wrong its stated gains are. Returns whether this was one."""
        transitions = attribution.best.transitions
        residuals = attribution.residuals()
        if len(transitions) != 1 or len(residuals) < 2 or self.transmitters["measured_switches"][transitions[0][0]]:
            return False
        band = self.bands[0]
        kept = min(1.0, self._gain_params.memory_links / (band["error_links"] + 1))
        band["error_squares"] = kept * band["error_squares"] + len(residuals) * residuals.var()
        band["error_links"] = kept * band["error_links"] + len(residuals) - 1
        return True

    def _is_off(
        self,
        transmitter: int,
        attribution: Attribution,
        change: Readings,
        after: Window,
        known: np.ndarray,
        hint_nats: float,
    ) -> bool:
        """Whether the readings after its fall are likelier with it off than at half power or so.

        `hint_nats` is for its own sensor stopping, which a step down in power would not cause.
        """
        states = self.transmitters
        measured = self._measured(known)
        others = (states["lost_power"] == 0) & (np.arange(len(states)) != transmitter)
        is_measured = measured.switches > 0
        gains = np.where(is_measured, measured.gains, change.gains)[:, others]
        errors = np.where(is_measured, self._attribution_params.measured_error, change.gain_error)[others]
        readings = Readings(gains, after.mean[known], self._changes.deviation(after)[known], errors)
        nats = off_nats(readings, attribution.part(transmitter), change.deviation, _WEAKENED)
        return nats + hint_nats >= self._params.off_nats

    def _measured(self, sensors: np.ndarray) -> MeasuredGains:
        gains = np.where(self.measured_gains > 0, self.measured_gains, self._gains())
        return MeasuredGains(gains[sensors], self.transmitters["measured_switches"].copy())

    def _readings(self, window: Window) -> Readings:
        deviation = self._changes.deviation(window)
        known = np.isfinite(deviation)
        return Readings(self._gains()[known], window.mean[known], deviation[known], self._gain_error)

    def _with_gain_error(self, readings: Readings) -> tuple[float, Readings]:
        return readings.estimate_gain_error(self._gain_params, self._gain_error)

    def _with_own_sensors(self, prior_nats: Floats, before: Window, after: Window, own_sensor: np.ndarray) -> Floats:
        """A FAP that fails is likely to stop sensing too. That tells who changed, but never that anything did."""
        prior_nats = np.repeat(prior_nats[:, None], 2, axis=1)
        sensors = self._changes.sensors
        by_chance = (sensors["dropouts"] + 1) / (sensors["samples"] + 2)
        hint = np.log(self._params.co_failure_probability / by_chance).clip(min=0)
        for direction, there, gone in ((FALL, before, after), (RISE, after, before)):
            hints = np.append(hint * ((there.readings > 0) & (gone.readings == 0)), 0)[own_sensor]
            prior_nats[:, direction] = np.maximum(prior_nats[:, direction] - hints, self._params.least_prior_nats)
        return prior_nats

    def _fall(
        self,
        transmitter: int,
        amount: float,
        attribution: Attribution,
        prior_nats: float,
        established: np.ndarray,
        is_off: Callable[[], bool],
    ) -> None:
        """Only the `established` sensors have watched for long enough to say that it is a first."""
        band = self.bands[0]
        state = self.transmitters[transmitter]
        history = self.duty_cycles[transmitter]
        seen_at = float(band["seen_at"])
        if state["lost_power"]:  # the tail of a fall that was already seen, or else it came back unseen
            if (
                amount > state["lost_power"] * self._params.tail_share
                and history["run_s"] > self._params.longest_wait_s
            ):
                duty_cycle.end_run(self._duty, history, seen_at, fault=False)
            return
        # The odds count in how rare a fall is, and a likelihood ratio must not: that is for the MBS agent's threshold.
        nats = prior_nats
        warm = band["steady_since"] >= self._params.warm_up_steps
        steady = warm and duty_cycle.steady(self._duty, history, self._steady_after_s)
        fault = bool(steady and attribution.chi2(transmitter, established) >= self._params.clear_chi2)
        if fault and not is_off():
            return
        if fault and (odds := attribution.log_odds(transmitter)) > 0 and nats + odds >= self._params.least_nats:
            state["pending_nats"] = min(nats + odds, self._params.max_nats)
            state["pending_step"] = band["steady_since"]
            state["last_on_ts"] = band["before_ts"]
            state["off_ts"] = seen_at
            band["pending"] = True
        state["lost_power"] = amount
        duty_cycle.end_run(self._duty, history, seen_at, fault)

    def _rise(self, transmitter: int, amount: float, switched: bool, attribution: Attribution) -> list[Sensed]:
        state = self.transmitters[transmitter]
        history = self.duty_cycles[transmitter]
        if not state["lost_power"]:
            if switched:  # it was off, though no fall was seen
                history["run_s"] = 0
                history["cycles"] += 1
            return []
        share = amount / state["lost_power"]
        if state["reported_off"]:
            expected = 1 / self._params.return_factor < share < self._params.return_factor
            needed_nats = self._params.return_nats if expected else self._params.sure_nats
            if share < self._params.least_return_share or attribution.log_odds(transmitter) < needed_nats:
                return []
        elif share < self._params.least_return_share and not switched:
            return []
        reported = bool(state["reported_off"])
        self._back_on(transmitter)
        return [Sensed(Kind.SENSED_ON, transmitter, float(self.bands[0]["seen_at"]), amount)] if reported else []

    def _back_on(self, transmitter: int) -> None:
        state = self.transmitters[transmitter]
        state["lost_power"] = state["pending_nats"] = state["reported_off"] = 0
        duty_cycle.start_run(self.duty_cycles[transmitter], self._steady_after_s)

    def _due_falls(self, ts: float, number: int) -> list[Sensed]:
        """A change that is not yet explained may be the return of one that fell only for a moment."""
        band = self.bands[0]
        sensed = []
        for transmitter in np.flatnonzero(self.transmitters["pending_nats"] > 0).tolist():
            state = self.transmitters[transmitter]
            due_at = state["off_ts"] + self._params.hold_s
            due_step = state["pending_step"] + 1
            in_doubt = band["seen_at"] and (band["seen_at"] < due_at or band["steady_since"] <= due_step)
            if ts >= due_at and number >= due_step and not in_doubt:
                lost = float(state["lost_power"])
                nats = float(state["pending_nats"])
                sensed.append(Sensed(Kind.SENSED_ON, transmitter, float(state["last_on_ts"]), lost))
                sensed.append(Sensed(Kind.SENSED_OFF, transmitter, float(state["off_ts"]), lost, nats))
                state["pending_nats"] = 0
                state["reported_off"] = True
        band["pending"] = (self.transmitters["pending_nats"] > 0).any()
        return sensed

    def _heartbeats(self, ts: float, number: int) -> list[Sensed]:
        """Report the transmitters that are surely on, as of the first of the steps that show it."""
        band = self.bands[0]
        states = self.transmitters
        first = max(int(band["steady_since"]), number + 1 - self._params.verify_steps)
        window = self._changes.window(first, number + 1)
        if len(unverified := np.flatnonzero(states["verify_due_at"] <= ts)):
            # One a step bounds the cost.
            self._verify(unverified[np.argmin(states["verify_due_at"][unverified])], window, ts)
        sensed = []
        for transmitter in np.flatnonzero((states["verified_power"] > 0) & (states["heartbeat_due_at"] <= ts)).tolist():
            state = states[transmitter]
            state["heartbeat_due_at"] = ts + self._params.heartbeat_s
            sensor = state["reference_sensor"]
            moved = abs(window.mean[sensor] - state["reference_level"])
            if window.readings[sensor] and moved < state["reference_range"]:
                since = self._changes.ts(first)
                sensed.append(Sensed(Kind.SENSED_ON, transmitter, since, float(state["verified_power"])))
        band["due_at"] = ts if len(unverified) > 1 else ts + self._params.heartbeat_s
        return sensed

    def _verify(self, transmitter: int, window: Window, ts: float) -> None:
        """Test whether a transmitter is surely on, and if so choose its reference sensor."""
        params = self._params
        state = self.transmitters[transmitter]
        readings = self._readings(window)
        state["verified_power"] = 0
        state["verify_due_at"] = ts + (params.heartbeat_s if state["reported_off"] else params.verify_s)
        nats, powers = readings.evidence_above(transmitter, 0.0)
        power = powers[transmitter]
        if nats < params.sure_nats or power < params.least_return_share * state["lost_power"]:
            return
        if nats < params.sure_nats * (self._with_gain_error(readings)[0] / self._gain_error) ** 2:
            return
        gains = self._gains()
        deviation = self._changes.deviation(window)
        share = gains[:, transmitter] * power / (gains @ powers + params.reference_deviations * deviation)
        sensor = np.argmax(share)
        state["verified_power"] = power
        state["reference_sensor"] = sensor
        state["reference_level"] = window.mean[sensor]
        state["reference_range"] = share[sensor] * window.mean[sensor] * params.reference_share
        if state["lost_power"]:
            self._back_on(transmitter)
            state["heartbeat_due_at"] = 0
