"""The noise of a band's observations, learned from their residuals.

A row's variance is the band's `scale` × its sensor's `own` factor × its stated `noise_var`. The first is learned in a
few steps from all sensors together, and the second slowly.
"""

import numpy as np

from femtowatch.processors.compiler import Record
from femtowatch.processors.sensing.compiled import kernel

BAND_NOISE = np.dtype(
    [
        ("scale", np.float64),  # 0 before the first step
        ("freedom", np.float64),  # degrees of freedom behind `scale`
        ("persistence", np.float64),  # correlation of a sensor's successive residuals
        ("persistence_pairs", np.float64),
    ]
)
SENSOR_NOISE = np.dtype(
    [
        ("stated", np.float64),  # its last `noise_var`, or a stand-in
        ("log_own", np.float64),
        ("samples", np.float64),
        ("residual", np.float64),  # its last, in standard deviations
    ]
)

_FINEST = 1e-11  # variance over squared power; data with no noise at all still has rounding
_CLIP = 9.0
_MEMORY_STEPS = 100.0
_STATED_FREEDOM = 10.0
# Noise that is underrated passes for a switch at every step and leaves no residual, so each switch counts as some.
_SWITCH_RATIO = 3.0


@kernel
def weights(
    band: Record,
    sensors: np.ndarray,
    sensor: np.ndarray,
    power: np.ndarray,
    expected: np.ndarray,
    stated: np.ndarray,
) -> np.ndarray:
    """One over the variance of each row."""
    log_sum, known = 0.0, 0
    for row in range(len(sensor)):
        if stated[row] > 0:
            sensors[sensor[row]].stated = stated[row]
    weight = np.zeros(len(sensor))
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        if state.stated == 0:
            if not known:
                for other in sensors:
                    log_sum += np.log(other.stated) if other.stated > 0 else 0.0
                    known += other.stated > 0
            state.stated = np.exp(log_sum / max(known, 1))
        if band.scale == 0:
            band.scale, band.freedom = 1.0, _STATED_FREEDOM * (stated[row] > 0)
        variance = band.scale * state.stated * np.exp(state.log_own)
        weight[row] = 1 / max(variance, _FINEST * max(power[row] ** 2, expected[row] ** 2) * (band.freedom > 0))
    return weight


@kernel
def widened(band: Record, squared_z: float) -> float:
    """The threshold that is as rarely passed as `squared_z`, given that the noise is only estimated (Student's t)."""
    return band.freedom * np.expm1(min(squared_z / band.freedom, 12.0)) if band.freedom > 0 else np.inf


@kernel
def learn(
    band: Record,
    sensors: np.ndarray,
    sensor: np.ndarray,
    residual: np.ndarray,
    freedom: np.ndarray,
    switches: int,
    level: float,
) -> float:
    """Take each row's standardised residual and its share of freedom, and give the factor by which `scale` rose.

    `level` is the mean squared power, in variances.
    """
    total, ratio = 0.0, 0.0
    for row in range(len(sensor)):
        total += freedom[row]
        ratio += freedom[row] * (min(residual[row] ** 2, _CLIP) if band.freedom > 0 else residual[row] ** 2)
    if total + switches < 0.5 or level == 0:
        return 1.0
    if band.freedom > 0 and total > 0:
        _learn_sensors(band, sensors, sensor, residual, freedom, ratio / total)
    total, ratio = total + switches, ratio + _SWITCH_RATIO * switches
    band.freedom = min(band.freedom + total, 2 * _MEMORY_STEPS * len(sensors))
    rate = total / band.freedom * (2 - total / band.freedom)
    factor = max(1 - rate + rate * ratio / total, _FINEST * level if rate == 1 else min(_FINEST * level, 1.0))
    band.scale *= factor
    return factor


@kernel
def _learn_sensors(
    band: Record, sensors: np.ndarray, sensor: np.ndarray, residual: np.ndarray, freedom: np.ndarray, mean: float
) -> None:
    alike, spread, pairs = 0.0, 0.0, 0
    for row in range(len(sensor)):
        if freedom[row] > 0:
            state, now = sensors[sensor[row]], min(max(residual[row], -np.sqrt(_CLIP)), np.sqrt(_CLIP))
            rate = freedom[row] * max(3 / (state.samples + 30), 1 / _MEMORY_STEPS)
            state.log_own = min(max(state.log_own + rate * (now**2 - mean), -25.0), 25.0)
            if state.samples > 0:
                alike, spread, pairs = alike + 2 * now * state.residual, spread + now**2 + state.residual**2, pairs + 1
            state.samples += 1
            state.residual = now
    if spread > 0:
        band.persistence_pairs = min(band.persistence_pairs + pairs, _MEMORY_STEPS * len(sensors))
        band.persistence += (alike / spread - band.persistence) * pairs / (band.persistence_pairs + 20)
