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
from femtowatch.processors.sensing.parameters import NoiseParameters


class BandNoise(Fields):
    scale: F64  # 0 before the first step
    freedom: F64  # degrees of freedom behind `scale`
    persistence: F64  # correlation of a sensor's successive residuals
    persistence_pairs: F64
    gain_var: F64  # variance over squared reading


class SensorNoise(Fields):
    stated_var: F64  # stands in where a reading has no `noise_var`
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
    _follow_stated(params, sensors, sensor, stated)
    weight = np.zeros(len(sensor))
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        stated_var = stated[row] if stated[row] > 0 else state.stated_var
        if band.scale == 0:
            band.scale = 1.0
            band.freedom = params.stated_freedom if stated[row] > 0 else 0.0
        square = ((abs(power[row]) + abs(expected[row])) / 2) ** 2
        variance = band.scale * stated_var * np.exp(state.log_factor) + band.gain_var * square
        state.gain_error_share = band.gain_var * square / variance
        weight[row] = 1 / max(variance, _FINEST * square * (band.freedom > 0))
    return weight


@kernel
def _follow_stated(params: NoiseParameters, sensors: np.ndarray, sensor: np.ndarray, stated: np.ndarray) -> None:
    """A `noise_var` holds for its own reading, so one wild value must not mute its sensor for good.

    The stand-in follows stated values by limited steps, and without them drifts to the band's geometric mean.
    """
    alike = True
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        if stated[row] > 0:
            usual = state.stated_var if state.stated_var > 0 else stated[row]
            state.stated_var = min(max(stated[row], usual / params.stated_step), usual * params.stated_step)
    for row in range(len(sensor)):
        alike &= stated[row] > 0 or sensors[sensor[row]].stated_var == sensors[0].stated_var > 0
    if alike:
        return
    log_sum = 0.0
    known = 0
    for other in sensors:
        log_sum += np.log(other.stated_var) if other.stated_var > 0 else 0.0
        known += other.stated_var > 0
    mean = np.exp(log_sum / max(known, 1))
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        if state.stated_var == 0:
            state.stated_var = mean
        elif stated[row] == 0:
            state.stated_var *= (mean / state.stated_var) ** params.stated_drift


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
    total = 0.0
    ratio = 0.0
    gain_total = 0.0
    gain_ratio = 0.0
    noise = np.zeros(len(sensor))
    chi2 = 0.0
    for row in range(len(sensor)):
        state = sensors[sensor[row]]
        noise[row] = (
            _noise_sample(params, state, residual[row], persistent_share(params, band))
            if band.freedom > 0
            else residual[row] ** 2
        )
        share = freedom[row] * state.gain_error_share
        chi2 = chi2 + freedom[row] * residual[row] ** 2
        total = total + freedom[row] - share
        ratio = ratio + (freedom[row] - share) * noise[row]
        gain_total = gain_total + share
        gain_ratio = gain_ratio + share * min(residual[row] ** 2, params.clip_z2)
    if total + gain_total + switches < 0.5 or level == 0:
        return 1.0
    if band.freedom > 0 and total > 0:
        _learn_sensors(params, band, sensors, sensor, residual, freedom, noise, ratio / total)
    if switches and persistent_share(params, band) > params.persistent_share:
        ratio = total
        switches = 0  # residuals jumped with the switch, which says nothing of the noise
    gain_factor = (
        1
        - params.gain_rate
        + (params.gain_rate * gain_ratio / gain_total if gain_total > 0 < persistent_share(params, band) else 0.0)
    )
    band.gain_var = max(
        min(band.gain_var * gain_factor, params.max_gain_var),
        params.gain_seed_share * persistent_share(params, band) / max(level, 1.0),
    )
    total = total + switches + 1e-9
    ratio = ratio + params.switch_z2 * switches
    band.freedom = min(band.freedom + total + gain_total, 2 * params.memory_steps * len(sensors))
    rate = total / band.freedom * (2 - total / band.freedom)
    factor = 1 - rate + rate * ratio / total
    if total > 0.9 and 0 < chi2 < total * min(
        params.overrated_probability ** (2 / total), params.overrated_variance_ratio
    ):
        factor = min(factor, params.overrated_margin * chi2 / total)  # as after an outlier at the start
    factor = max(factor, _FINEST * level if rate == 1 else min(_FINEST * level, 1.0))
    band.scale *= factor
    return (total * factor + gain_total * gain_factor) / (total + gain_total)


@kernel
def _noise_sample(params: NoiseParameters, sensor: SensorNoise, residual: float, persistent: float) -> float:
    """A squared residual over the noise's variance. Where residuals persist, only their changes are noise."""
    if abs(residual) > 1e6:
        return params.clip_z2
    change = (min(max(residual, -np.sqrt(params.clip_z2)), np.sqrt(params.clip_z2)) - sensor.residual) ** 2 / 2
    blend = min(2 * persistent, 1.0)
    return min(
        ((1 - blend) * residual**2 + blend * change) / max(1 - blend * sensor.gain_error_share, 1e-6), params.clip_z2
    )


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
            now = min(max(residual[row], -np.sqrt(params.clip_z2)), np.sqrt(params.clip_z2))
            rate = (
                freedom[row]
                * (1 - state.gain_error_share)
                * (1 - persistent_share(params, band))
                * max(params.sensor_rate / (state.samples + params.sensor_prior_samples), 1 / params.memory_steps)
            )
            state.log_factor = min(max(state.log_factor + rate * (noise[row] - mean), -25.0), 25.0)
            if state.samples > 0:
                alike = alike + 2 * now * state.residual
                spread = spread + now**2 + state.residual**2
                pairs = pairs + 1
            state.samples += 1
            state.residual = now
    if spread > 0:
        band.persistence_pairs = min(band.persistence_pairs + pairs, params.memory_steps * len(sensors))
        band.persistence += (
            (alike / spread - band.persistence) * pairs / (band.persistence_pairs + params.persistence_prior_pairs)
        )
