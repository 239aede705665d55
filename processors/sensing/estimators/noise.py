"""The noise of a band's observations, learned from the estimator's residuals.

The variance of a reading x, in the square of its unit, is taken to be

    scale × exp(log_factor) × stated_var + gain_var × x²

`scale` belongs to the band, and is learned in a few steps from all sensors together. `log_factor`
belongs to the sensor, and is learned slowly. Residuals that persist from step to step come from
wrong gains, whose effect grows with the reading: they make the last term.
"""

import numpy as np

from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import F64, Fields
from femtowatch.processors.sensing.least_squares import dot
from femtowatch.processors.sensing.parameters import NoiseParameters


class BandNoise(Fields):
    scale: F64  # 0 before the first step
    freedom: F64  # degrees of freedom behind `scale`
    persistence: F64  # correlation of a sensor's successive residuals
    persistence_pairs: F64
    stated_var: F64  # stands in where a reading has no `noise_var`; 0 means 1
    gain_var: F64  # variance over squared reading


class SensorNoise(Fields):
    log_factor: F64  # ln of its variance over what the band and `stated_var` give
    samples: F64
    residual: F64  # its last, in standard deviations
    gain_error_share: F64  # the share of its last variance that was put down to wrong gains


_FINEST = 1e-11  # variance over squared power; data with no noise at all still has rounding


@kernel
def weights(
    params: NoiseParameters,
    band: BandNoise,
    sensors: np.ndarray,
    sensor: np.ndarray,
    power: np.ndarray,
    expected: np.ndarray,
    stated: np.ndarray,
) -> np.ndarray:
    """One over the variance of each row."""
    weight = np.zeros(len(sensor))
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        if band.scale == 0:
            band.scale = 1.0
            band.freedom = params.stated_freedom if stated[row] > 0 else 0.0
            band.stated_var = stated[row]
        stated_var = band.stated_var or 1.0
        if stated[row] > 0:  # which holds for its own reading, so the stand-in follows it by limited steps
            band.stated_var = min(max(stated[row], stated_var / params.stated_step), stated_var * params.stated_step)
            stated_var = stated[row]
        square = ((abs(power[row]) + abs(expected[row])) / 2) ** 2
        variance = band.scale * stated_var * np.exp(state.log_factor) + band.gain_var * square
        state.gain_error_share = band.gain_var * square / variance
        weight[row] = 1 / (max(variance, _FINEST * square) if band.freedom > 0 else variance)
    return weight


@kernel
def student_threshold(band: BandNoise, squared_z: float) -> float:
    """The threshold that is as rarely passed as `squared_z`, given that the noise is only estimated (Student's t)."""
    return band.freedom * np.expm1(min(squared_z / band.freedom, 12.0)) if band.freedom > 0 else np.inf


@kernel
def learn(
    params: NoiseParameters,
    band: BandNoise,
    sensors: np.ndarray,
    sensor: np.ndarray,
    residual: np.ndarray,
    freedom: np.ndarray,
    switches: int,
    level: float,
) -> float:
    """Take each row's standardised residual and its share of freedom, and give the factor by which variances rose.

    `level` is the mean squared power, in variances.
    """
    persistent = persistent_share(params, band)
    squares = residual**2
    noise = squares.copy()
    gain_freedom = freedom.copy()  # the part of each row's freedom that tells of wrong gains, and not of noise
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        gain_freedom[row] *= state.gain_error_share
        if band.freedom > 0:
            noise[row] = _noise_sample(params, state, residual[row], persistent)
    gain_total = gain_freedom.sum()
    total = freedom.sum() - gain_total
    ratio = dot(freedom - gain_freedom, noise)
    if total + gain_total + switches < 0.5 or level == 0:
        return 1.0
    if band.freedom > 0 and total > 0:
        _learn_sensors(params, band, sensors, sensor, residual, freedom, noise, ratio / total)
    if switches and persistent > params.persistent_share:
        ratio = total
        switches = 0  # residuals jumped with the switch, which says nothing of the noise
    gain_factor = 1 - params.gain_rate
    if gain_total > 0 and persistent > 0:
        gain_factor += params.gain_rate * dot(gain_freedom, np.minimum(squares, params.clip_z2)) / gain_total
    seed = params.gain_seed_share * persistent / max(level, 1.0)
    band.gain_var = max(min(band.gain_var * gain_factor, params.max_gain_var), seed)
    total += switches + 1e-9
    ratio += params.switch_z2 * switches
    band.freedom = min(band.freedom + total + gain_total, 2 * params.memory_steps * len(sensors))
    rate = total / band.freedom * (2 - total / band.freedom)
    factor = 1 - rate + rate * ratio / total
    factor = max(factor, _FINEST * level if rate == 1 else min(_FINEST * level, 1.0))
    band.scale *= factor
    return (total * factor + gain_total * gain_factor) / (total + gain_total)


@kernel
def _noise_sample(params: NoiseParameters, sensor: SensorNoise, residual: float, persistent: float) -> float:
    """A squared residual over the noise's variance. Where residuals persist, only their changes are noise."""
    if abs(residual) > 1e6:
        return params.clip_z2
    change = (_clipped(params, residual) - sensor.residual) ** 2 / 2
    blend = min(2 * persistent, 1.0)
    return min(
        ((1 - blend) * residual**2 + blend * change) / max(1 - blend * sensor.gain_error_share, 1e-6), params.clip_z2
    )


@kernel
def _clipped(params: NoiseParameters, residual: float) -> float:
    most = np.sqrt(params.clip_z2)
    return min(max(residual, -most), most)


@kernel
def persistent_share(params: NoiseParameters, band: BandNoise) -> float:
    """The share of the residuals that persists, which no averaging takes away. A little correlation is chance."""
    return max(band.persistence - params.chance_correlation, 0.0) / (1 - params.chance_correlation)


@kernel
def _learn_sensors(
    params: NoiseParameters,
    band: BandNoise,
    sensors: np.ndarray,
    sensor: np.ndarray,
    residual: np.ndarray,
    freedom: np.ndarray,
    noise: np.ndarray,
    mean: float,
) -> None:
    """Update each sensor's factor, and the correlation between successive residuals."""
    alike = 0.0
    spread = 0.0
    pairs = 0
    for row in range(len(sensor)):
        if freedom[row] > 0:
            state = sensors[sensor[row]]
            now = _clipped(params, residual[row])
            rate = (
                freedom[row]
                * (1 - state.gain_error_share)
                * (1 - persistent_share(params, band))
                * max(params.sensor_rate / (state.samples + params.sensor_prior_samples), 1 / params.memory_steps)
            )
            state.log_factor = min(max(state.log_factor + rate * (noise[row] - mean), -25.0), 25.0)
            if state.samples > 0:
                alike += 2 * now * state.residual
                spread += now**2 + state.residual**2
                pairs += 1
            state.samples += 1
            state.residual = now
    if spread > 0:
        band.persistence_pairs = min(band.persistence_pairs + pairs, params.memory_steps * len(sensors))
        band.persistence += (
            (alike / spread - band.persistence) * pairs / (band.persistence_pairs + params.persistence_prior_pairs)
        )
