"""Gathers one band's observations into steps, and says by event time alone when a step is over."""

import math
from itertools import islice

import msgspec

from femtowatch.processors.sensing.parameters import StepParameters
from femtowatch.topics.messages import Observation

MAX_OPEN_STEPS = 1024
MAX_ROWS_PER_SENSOR = 16  # in one step


class OpenStep(msgspec.Struct, array_like=True):
    deadline: float  # on the partition's clock
    rows: dict[str, list[Observation]] = {}  # by sensor
    count: int = 0


class Steps(msgspec.Struct, array_like=True):
    """A step is over once every awaited sensor is in, so the newest step of a live feed comes out at once.

    If some are missing, it is over when the band has moved on by twice the disorder that it has lately shown, or when
    `wait_s` has passed on the partition's clock. What comes for a step just after it closed joins the next one.
    """

    wait_s: float
    disorder_s: float = 0.0
    period_s: float = 0.0  # between the last two steps
    began: float = math.inf
    newest: float = -1.0
    closed: float = -1.0
    open: dict[float, OpenStep] = {}
    last: OpenStep = msgspec.field(default_factory=lambda: OpenStep(0))
    stragglers: list[Observation] = []
    awaited: dict[str, float] = {}  # sensor: the round in which it was last seen
    count: int = 0  # closed so far
    whole: int = 0  # steps in a row that lacked no sensor
    rounds: float = 0.0  # a round is as many sensors as are awaited

    def add(self, params: StepParameters, observation: Observation, clock: float) -> str | None:
        """Gives the reason if it is dropped."""
        ts = observation.ts
        if ts < self.newest:
            self.disorder_s = max(self.disorder_s, min(self.newest - ts, self.wait_s))
        elif ts > self.newest:
            self.disorder_s *= math.exp((self.newest - ts) / params.disorder_memory_s)
            self.began = min(self.began, ts)
            self.newest = ts
        if ts < self.closed:
            return "late"
        step = self.last if ts == self.closed else self.open.get(ts)
        if step is None:
            step = self.open[ts] = OpenStep(clock + self.wait_s)
        rows = step.rows.setdefault(observation.sensor, [])
        if observation in rows:
            return "repeated"
        if len(rows) >= MAX_ROWS_PER_SENSOR:
            return "over_limit"
        rows.append(observation)
        step.count += 1
        if step is self.last:
            self.stragglers.append(observation)
            self.awaited[observation.sensor] = self.rounds
        return None

    def first_is_over(self, params: StepParameters, clock: float) -> bool:
        if not self.open:
            return False
        ts = min(self.open)
        step = self.open[ts]
        young = self.newest - self.began < 2 * self.wait_s  # its disorder has yet to show
        wait_s = self.wait_s if young else min(params.disorder_margin * self.disorder_s, self.wait_s)
        if self.newest - ts > wait_s or clock > step.deadline or len(self.open) > MAX_OPEN_STEPS:
            return True
        if not self.count:  # none is awaited yet, but steps that came in order with the same sensors are whole
            first = list(islice(self.open.values(), params.alike_steps + 1))
            alike = all(other.rows.keys() == step.rows.keys() for other in first[:-1])
            return not self.disorder_s and len(first) > params.alike_steps and alike
        return step.count >= self.last.count and step.rows.keys() >= self.awaited.keys()

    def close_first(self, params: StepParameters) -> tuple[float, list[Observation]]:
        """The rows are in order of sensor, so the order of arrival changes nothing."""
        self.period_s = min(self.open) - self.closed if self.count else 0.0
        self.closed = min(self.open)
        self.last = step = self.open.pop(self.closed)
        self.count += 1
        self.rounds += len(step.rows) / max(len(step.rows), len(self.awaited))
        self.awaited.update(dict.fromkeys(step.rows, self.rounds))
        self.whole += 1
        if len(self.awaited) > len(step.rows):
            # Where sensors do not skip steps, one that is missing has stopped, and must not hold up news of its outage.
            rounds = 0 if self.whole > params.regular_steps else params.awaited_rounds
            self.awaited = {name: seen for name, seen in self.awaited.items() if self.rounds - seen <= rounds}
            self.whole = 0
        rows = self.stragglers
        self.stragglers = []
        for sensor in sorted(step.rows):
            rows += step.rows[sensor]
        return self.closed, rows

    def shift_times(self, by_s: float) -> None:
        """No step may be open."""
        self.began += by_s
        self.newest += by_s
        self.closed += by_s

    def stalled(self, params: StepParameters, clock: float) -> bool:
        return not self.open and clock - self.newest > max(params.stalled_s, params.awaited_rounds * self.period_s)

    def waiting(self) -> list[Observation]:
        held = (row for step in (self.last, *self.open.values()) for rows in step.rows.values() for row in rows)
        return [*self.stragglers, *held]
