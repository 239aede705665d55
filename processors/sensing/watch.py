"""Turns one band's steps into evidence for the MBS agent: who has gone off the air, and who is surely on it.

Gain errors persist, so watching a silent transmitter for longer proves nothing more. The evidence is all in the change,
and is sent once for each outage.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from femtowatch.processors.sensing import habits
from femtowatch.processors.sensing.causes import FALL, RISE, Causes, Measured
from femtowatch.processors.sensing.estimator import BandArrays, Floats, Step
from femtowatch.processors.sensing.levels import KEPT_STEPS, Levels, Window
from femtowatch.processors.sensing.misfit import Readings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.topics.triggers import Kind

HOLD_S = 15.0  # a fall must last this long, and two steps
MAX_NATS = 40.0
OFF_SHARE = 0.02  # of its power, or less: 17 dB down

_WARM_UP_STEPS = 32
_TOLD_NATS = 12.0
_BACK_ODDS = 3.0
# A fall is a first only if earlier ones could not have passed unseen, so it must stand well clear of the noise (χ²).
_CLEAR = 80.0
_LONGEST_WAIT_S = 50.0
_STILL_ON_NATS = 2.5
_SURE_NATS = 12.0
_FITTING_NATS = 1.0  # what a cause gains by choosing its own amount
_SIGHTING_S = 60.0
_PROOF_S = 600.0
_PROOF_STEPS = 8
_TIME_STEPS = 16

BAND = np.dtype(
    [
        ("steps", np.int64),
        ("steady_since", np.int64),  # the step of the last change
        ("seen_at", np.float64),  # when that change was found; 0 once it is explained
        ("before_ts", np.float64),  # of the step before it
        ("timed_at", np.float64),  # habits know of the time up to here
        ("timed_step", np.int64),
        ("due_at", np.float64),  # of the next routine sighting or proof
        ("owing", np.bool_),
    ]
)
TRANSMITTER = np.dtype(
    [
        ("lost", np.float64),  # the power that it lost when it went off; 0 if it is not known to be off
        ("measured_switches", np.float64),
        ("told_off", np.bool_),
        ("owed_nats", np.float64),  # evidence that waits out the hold
        ("owed_step", np.int64),
        ("last_on_ts", np.float64),
        ("off_ts", np.float64),
        ("proof_due_at", np.float64),
        ("sighting_due_at", np.float64),
        ("proved_power", np.float64),  # 0 if it is not surely on
        # The sensor that hears it best vouches for it between proofs, while it reads within a range.
        ("witness", np.int64),
        ("witness_level", np.float64),
        ("witness_range", np.float64),
    ]
)


class Sensed(NamedTuple):
    kind: Kind
    transmitter: int
    ts: float
    power: float
    nats: float = 0.0


class Watch(BandArrays):
    ARRAYS: ClassVar = {
        "bands": ((1,), BAND),
        "transmitters": (("t",), TRANSMITTER),
        "habits": (("t",), habits.HABIT),
        "before": ((2, "s"), np.float64),  # the Window before a change that is not yet explained
        "measured_gains": (("s", "t"), np.float64),
    }
    bands: np.ndarray
    transmitters: np.ndarray
    habits: np.ndarray
    before: np.ndarray
    measured_gains: np.ndarray

    def __init__(self, settings: SensingSettings, levels: Levels) -> None:
        super().__init__()
        self._levels, self._steady_after_s = levels, settings.steady_after_s
        self._gain_error = settings.gain_error_db * math.log(10) / 10

    def keep(self, sensors: np.ndarray, transmitters: np.ndarray) -> None:
        super().keep(sensors, transmitters)
        self.transmitters["proved_power"] = 0  # the witnesses have new numbers

    def step(self, ts: float, step: Step, estimate: Floats, own_sensor: np.ndarray) -> list[Sensed]:
        """`own_sensor` is the sensor with each transmitter's id, or -1."""
        band, levels, sensed = self.bands[0], self._levels, []
        number, steady_since, seen_at, _, _, timed_step, due_at, _ = band.item()
        onset = levels.add(number, ts, step, estimate, steady_since)
        band["steps"] = number + 1
        if onset != steady_since or number == 0 or number - timed_step >= _TIME_STEPS:
            self._pass_time(ts, number)
        if onset != steady_since:
            if seen_at:
                sensed += self._explain(onset, own_sensor)
            self.before[:] = levels.before(onset, steady_since, number)
            band["steady_since"], band["seen_at"], band["before_ts"] = onset, ts, levels.ts(onset - 1)
        elif seen_at:
            if self._seen_enough(ts, onset, number + 1):
                sensed += self._explain(number + 1, own_sensor)
        elif ts >= due_at and number >= _WARM_UP_STEPS:
            sensed += self._sightings(ts, number)
        return sensed + self._held_falls(ts, number) if band["owing"] else sensed

    def _seen_enough(self, ts: float, onset: int, end: int) -> bool:
        """A faint change is watched for longer, but for no step that would come too long after it."""
        band = self.bands[0]
        next_ts = 2 * ts - self._levels.ts(end - 2)
        if next_ts - band["before_ts"] > _LONGEST_WAIT_S or end - onset >= KEPT_STEPS - 2:
            return True
        if ts - band["seen_at"] < HOLD_S:
            return False
        before, after = Window(*self.before), self._levels.window(onset, end)
        return bool((((after.mean - before.mean) / self._levels.deviation(before, after)) ** 2).sum() > 10 * _CLEAR)

    def _pass_time(self, ts: float, number: int) -> None:
        band = self.bands[0]
        if number:
            heard = self._levels.gains[self._levels.present.any(axis=1)].sum(axis=0) > 0
            habits.pass_time(self.habits, heard, ts - band["timed_at"], number - band["timed_step"])
        band["timed_at"], band["timed_step"] = ts, number

    def _explain(self, end: int, own_sensor: np.ndarray) -> list[Sensed]:
        """Find the cause of the last change, from the steps up to `end`."""
        band, levels, sensed = self.bands[0], self._levels, []
        onset = int(band["steady_since"])
        before, after = Window(*self.before), levels.window(onset, end)
        period_s = levels.ts(onset) - band["before_ts"]
        rarity = habits.rarity(self.habits, self._steady_after_s, period_s)
        error, now = self._readings(after).shown_gain_error(self._gain_error)
        deviation = levels.deviation(before, after)
        known = np.isfinite(deviation)
        change = Readings(levels.gains[known], (after.mean - before.mean)[known], deviation[known], error)
        causes = Causes(change, self._hinted(rarity, before, after, own_sensor), self._measured(known))
        for (transmitter, direction), amount in zip(causes.best.moves, causes.best.amounts.tolist(), strict=True):
            state = self.transmitters[transmitter]
            state["proved_power"] = state["proof_due_at"] = 0
            self.habits["changes"][transmitter] += 1
            low = now if direction == FALL else self._readings(before).shown_gain_error(self._gain_error)[1]
            switched = amount > 0 and low.evidence_above(transmitter, OFF_SHARE * amount)[0] < _STILL_ON_NATS
            if switched and len(causes.best.moves) == 1:
                self.measured_gains[known, transmitter] = causes.measured_gains()
                state["measured_switches"] = state["measured_switches"] * causes.best.measured + 1
            if direction == RISE:
                sensed += self._rise(transmitter, amount, switched, causes)
            elif switched:
                seasoned = levels.sensors["samples"][known] * period_s >= self._steady_after_s / 2
                self._fall(transmitter, amount, causes, rarity[transmitter], seasoned)
        band["seen_at"] = band["due_at"] = 0
        return sensed

    def _measured(self, sensors: np.ndarray) -> Measured:
        gains = np.where(self.measured_gains > 0, self.measured_gains, self._levels.gains)
        return Measured(gains[sensors], self.transmitters["measured_switches"].copy())

    def _readings(self, window: Window) -> Readings:
        deviation = self._levels.deviation(window)
        known = np.isfinite(deviation)
        return Readings(self._levels.gains[known], window.mean[known], deviation[known], self._gain_error)

    def _hinted(self, rarity: Floats, before: Window, after: Window, own_sensor: np.ndarray) -> Floats:
        """A FAP that fails is likely to stop sensing too. That tells who changed, but never that anything did."""
        rarity = np.repeat(rarity[:, None], 2, axis=1)
        sensors = self._levels.sensors
        by_chance = (sensors["dropouts"] + 1) / (sensors["samples"] + 2)
        hint = np.log(0.5 / by_chance).clip(min=0)
        for direction, there, gone in ((FALL, before, after), (RISE, after, before)):
            hints = np.append(hint * ((there.readings > 0) & (gone.readings == 0)), 0)[own_sensor]
            rarity[:, direction] = np.maximum(rarity[:, direction] - hints, 1)
        return rarity

    def _fall(self, transmitter: int, amount: float, causes: Causes, rarity: float, seasoned: np.ndarray) -> None:
        """Only the `seasoned` sensors have watched for long enough to say that it is a first."""
        band, state = self.bands[0], self.transmitters[transmitter]
        habit, seen_at = self.habits[transmitter], float(band["seen_at"])
        if state["lost"]:  # the tail of a fall that was already seen, or else it came back unseen
            if amount > state["lost"] / 2 and habit["run_s"] > _LONGEST_WAIT_S:
                habits.end_run(habit, seen_at, fault=False)
            return
        # The odds count in how rare a fall is, and a likelihood ratio must not: that is for the MBS agent's threshold.
        nats = rarity - _FITTING_NATS
        steady = band["steady_since"] >= _WARM_UP_STEPS and habits.steady(habit, self._steady_after_s)
        fault = bool(steady and causes.clearness(transmitter, seasoned) >= _CLEAR)
        if fault and (odds := causes.odds(transmitter)) > 0 and nats + odds >= _TOLD_NATS:
            state["owed_nats"], state["owed_step"] = min(nats + odds, MAX_NATS), band["steady_since"]
            state["last_on_ts"], state["off_ts"], band["owing"] = band["before_ts"], seen_at, True
        state["lost"] = amount
        habits.end_run(habit, seen_at, fault)

    def _rise(self, transmitter: int, amount: float, switched: bool, causes: Causes) -> list[Sensed]:
        state, habit = self.transmitters[transmitter], self.habits[transmitter]
        if not state["lost"]:
            if switched:  # it was off, unbeknown
                habit["run_s"] = 0
                habit["cycles"] += 1
            return []
        share = amount / state["lost"]
        if state["told_off"]:
            if share < 0.25 or causes.odds(transmitter) < (_BACK_ODDS if 0.5 < share < 2 else _SURE_NATS):
                return []
        elif share < 0.25 and not switched:
            return []
        told = bool(state["told_off"])
        self._back_on(transmitter)
        return [Sensed(Kind.SENSED_ON, transmitter, float(self.bands[0]["seen_at"]), amount)] if told else []

    def _back_on(self, transmitter: int) -> None:
        state = self.transmitters[transmitter]
        state["lost"] = state["owed_nats"] = state["told_off"] = 0
        habits.start_run(self.habits[transmitter], self._steady_after_s)

    def _held_falls(self, ts: float, number: int) -> list[Sensed]:
        """A change that is not yet explained may be the return of one that fell only for a moment."""
        band, sensed = self.bands[0], []
        for transmitter in np.flatnonzero(self.transmitters["owed_nats"] > 0).tolist():
            state = self.transmitters[transmitter]
            due_at, due_step = state["off_ts"] + HOLD_S, state["owed_step"] + 1
            in_doubt = band["seen_at"] and (band["seen_at"] < due_at or band["steady_since"] <= due_step)
            if ts >= due_at and number >= due_step and not in_doubt:
                lost, nats = float(state["lost"]), float(state["owed_nats"])
                sensed.append(Sensed(Kind.SENSED_ON, transmitter, float(state["last_on_ts"]), lost))
                sensed.append(Sensed(Kind.SENSED_OFF, transmitter, float(state["off_ts"]), lost, nats))
                state["owed_nats"], state["told_off"] = 0, True
        band["owing"] = (self.transmitters["owed_nats"] > 0).any()
        return sensed

    def _sightings(self, ts: float, number: int) -> list[Sensed]:
        """Vouch for the transmitters that are surely on, as of the first of the steps that show it."""
        band, states = self.bands[0], self.transmitters
        first = max(int(band["steady_since"]), number + 1 - _PROOF_STEPS)
        window = self._levels.window(first, number + 1)
        if len(unproved := np.flatnonzero(states["proof_due_at"] <= ts)):
            self._prove(unproved[np.argmin(states["proof_due_at"][unproved])], window, ts)  # one a step bounds the cost
        sensed = []
        for transmitter in np.flatnonzero((states["proved_power"] > 0) & (states["sighting_due_at"] <= ts)).tolist():
            state = states[transmitter]
            state["sighting_due_at"], witness = ts + _SIGHTING_S, state["witness"]
            if window.readings[witness] and abs(window.mean[witness] - state["witness_level"]) < state["witness_range"]:
                since = self._levels.ts(first)
                sensed.append(Sensed(Kind.SENSED_ON, transmitter, since, float(state["proved_power"])))
        band["due_at"] = ts if len(unproved) > 1 else ts + _SIGHTING_S
        return sensed

    def _prove(self, transmitter: int, window: Window, ts: float) -> None:
        state, readings = self.transmitters[transmitter], self._readings(window)
        state["proved_power"], state["proof_due_at"] = 0, ts + (_SIGHTING_S if state["told_off"] else _PROOF_S)
        nats, powers = readings.evidence_above(transmitter, 0.0)
        if nats < _SURE_NATS or powers[transmitter] < 0.25 * state["lost"]:
            return
        if nats < _SURE_NATS * (readings.shown_gain_error(self._gain_error)[0] / self._gain_error) ** 2:
            return
        gains, deviation = self._levels.gains, self._levels.deviation(window)
        share = gains[:, transmitter] * powers[transmitter] / (gains @ powers + 3 * deviation)
        state["proved_power"], state["witness"] = powers[transmitter], (witness := np.argmax(share))
        state["witness_level"], state["witness_range"] = window.mean[witness], share[witness] * window.mean[witness] / 2
        if state["lost"]:
            self._back_on(transmitter)
            state["sighting_due_at"] = 0
