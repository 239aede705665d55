"""The experiments of Sardellitti and Barbarossa's section 3: a ~ N(0, I), and noise of variance 0.1.

The paper gives no powers. Here one that is on is drawn from 1 to 2, and every other transmitter starts on. As in its
text from eq. 9 on, the estimators are not told the noise's variance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from femtowatch.processors.sensing.arrays import Floats, Step
from femtowatch.processors.sensing.estimators.base import Estimator
from femtowatch.processors.sensing.estimators.factory import estimator_factory
from femtowatch.processors.sensing.settings import SensingSettings

NOISE_VAR = 0.1


@dataclass(frozen=True, slots=True)
class Track:
    truth: Floats  # steps × transmitters
    estimate: Floats
    iterations: int

    @property
    def squared_error(self) -> Floats:
        """‖θ̂ − θ‖² at each step."""
        return ((self.estimate - self.truth) ** 2).sum(axis=1)


def powers(rng: np.random.Generator, steps: int, transmitters: int, switch_every: float | None) -> Floats:
    """θ at each step. About every `switch_every` steps the next transmitter in turn switches on or off."""
    truth = np.tile(np.where(np.arange(transmitters) % 2, 0, rng.uniform(1, 2, transmitters)), (steps, 1))
    if switch_every:
        gaps = rng.uniform(0.5, 1.5, math.ceil(2 * steps / switch_every)) * switch_every
        starts = np.minimum(np.cumsum(gaps).astype(int), steps)
        for turn, step in enumerate(starts[starts < steps]):
            # Up to the step after this transmitter's next turn, so that the work is linear in the steps.
            end = starts[turn + transmitters] + 1 if turn + transmitters < len(starts) else steps
            truth[step:end, turn % transmitters] = 0 if truth[step, turn % transmitters] else rng.uniform(1, 2)
    return truth


def gaussian_steps(rng: np.random.Generator, truth: Floats, sensors: int) -> Iterator[Step]:
    for power in truth:
        gains = rng.standard_normal((sensors, len(power)))
        noise = rng.normal(0, math.sqrt(NOISE_VAR), sensors)
        yield Step(np.arange(sensors), gains, gains @ power + noise, np.zeros(sensors))


def run(estimator: Estimator, truth: Floats, steps: list[Step]) -> Track:
    estimator.grow(max(step.sensor.max() for step in steps) + 1, truth.shape[1])
    fits = [estimator.step(step) for step in steps]
    estimate = np.array([fit.power for fit in fits])
    return Track(truth, estimate, sum(fit.iterations for fit in fits))


def follow(settings: SensingSettings, truth: Floats, seed: int = 0, sensors: int = 20) -> Track:
    """Estimate given powers. A seed gives every estimator the same data."""
    steps = list(gaussian_steps(np.random.default_rng([seed, 1]), truth, sensors))
    return run(estimator_factory(settings)(), truth, steps)


def track(
    settings: SensingSettings,
    seed: int = 0,
    *,
    sensors: int = 20,
    transmitters: int = 4,
    steps: int = 200,
    switch_every: float | None = 40,
) -> Track:
    return follow(settings, powers(np.random.default_rng(seed), steps, transmitters, switch_every), seed, sensors)
