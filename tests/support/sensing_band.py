"""One band with given gains, for trying the estimators and the outage monitor apart from a town."""

import numpy as np

from femtowatch.processors.sensing.arrays import Floats, Step
from femtowatch.topics.messages import Observation

START = 1_767_272_400.0


def switching(rng: np.random.Generator, steps: int, transmitters: int, mean_run_steps: float) -> Floats:
    """Powers from 1 to 2, each going on and off by itself."""
    flips = rng.random((steps, transmitters)) < 1 / mean_run_steps
    flips[0] = rng.random(transmitters) < 0.5
    return np.cumsum(flips, axis=0) % 2 * rng.uniform(1, 2, transmitters)


def observe(
    rng: np.random.Generator,
    gains: Floats,
    truth: Floats,
    noise: float,
    gain_error_db: float = 0.0,
    period_s: float = 1.0,
    band: str = "2500",
) -> list[Observation]:
    """Sensors `s0`... read transmitters `t0`... at each row of `truth`, with normal noise of that deviation.

    They state `gains`, sensors × transmitters. The true ones differ by a log-normal error that never changes.
    """
    true_gains = gains * 10 ** (rng.normal(0, gain_error_db, gains.shape) / 10)
    readings = truth @ true_gains.T + rng.normal(0, noise, (len(truth), len(gains)))
    stated = [{f"t{column}": gain for column, gain in enumerate(row) if gain} for row in gains.tolist()]
    return [
        Observation(START + step * period_s, f"s{sensor}", band, power, stated[sensor])
        for step, powers in enumerate(readings.tolist())
        for sensor, power in enumerate(powers)
    ]


def as_array(powers: list[dict[str, float]], transmitters: int) -> Floats:
    """Estimates in the shape of the truth."""
    return np.array([[power.get(f"t{column}", 0.0) for column in range(transmitters)] for power in powers])


def oracle_squared_error(power: Floats, steps: list[Step]) -> Floats:
    """That of least squares on the true support and on every step so far: the limit when θ is fixed."""
    gains = np.array([step.gains[:, power > 0] for step in steps])
    gram = np.einsum("sni,snj->sij", gains, gains).cumsum(axis=0)
    moment = np.einsum("sni,sn->si", gains, np.array([step.power for step in steps])).cumsum(axis=0)
    return ((np.linalg.solve(gram, moment[..., None])[..., 0] - power[power > 0]) ** 2).sum(axis=1)
