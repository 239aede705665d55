"""Whether a transmitter that fell is off, or has some power left.

The fall measures exactly what the transmitter lost at each sensor, whatever its stated gains. If it
kept ρ times that, the readings less ρ × fall are the sum of the other transmitters alone:

    afterᵢ − ρ fallᵢ = Σₖ gainᵢₖ exp(εᵢₖ) θₖ + noise

Each gain's error ε is normal, so the errors multiply, and each sum is close to log-normal. The
powers θ are fitted. ρ is 0 for an outage and 1 for a halving, which leaves a sensor at least as
much as it lost:

>>> others, fall, noise = np.array([[0.1], [1.0], [0.5]]), np.array([2.0, 0.1, 0.5]), np.full(3, 0.01)
>>> for left in 0, 1:
...     after = Readings(others, others[:, 0] + left * fall, noise, gain_error=np.full(1, 0.7))
...     print(off_nats(after, fall, noise) > 0)
True
False
"""

from functools import cache

import numpy as np

from femtowatch.processors.sensing.arrays import Floats, exp, log
from femtowatch.processors.sensing.outage.likelihood import Readings

_KEPT = (0.0, 1.0, 3.0)  # ρ after an outage, and after a drop to a half and to three quarters
_DRAWS = 128
_LEAST_ERROR = 0.05


def off_nats(after: Readings, fall: Floats, fall_deviation: Floats) -> float:
    """The log-likelihood ratio of an outage against the likeliest step down.

    `after` has the gains of the other transmitters, and a `gain_error` for each of them.
    """
    off, *weakened = (
        _nll(after, after.value - kept * fall, np.hypot(after.deviation, kept * fall_deviation)) for kept in _KEPT
    )
    return min(weakened) - off


def _nll(after: Readings, value: Floats, deviation: Floats) -> float:
    gains = after.gains
    factors = exp(_normal_draws(after.gains.shape[1]) * after.gain_error)
    bias = np.ones(len(value))
    error = np.full(len(value), max(np.max(after.gain_error, initial=0), _LEAST_ERROR))
    for _ in range(3):  # a sum's bias and spread depend on the powers, which depend on them
        nll, powers = Readings(gains, value, deviation, error).fit(gains * bias[:, None])
        nll += float(log(deviation**2 + (error * value.clip(min=0)) ** 2).sum() / 2)  # which `fit` leaves out
        parts = gains * powers
        heard = parts.sum(axis=1) > 0
        log_sums = log(np.einsum("st,dt->sd", parts[heard], factors) / parts[heard].sum(axis=1, keepdims=True))
        bias[heard] = exp(log_sums.mean(axis=1))
        error[heard] = log_sums.std(axis=1).clip(min=_LEAST_ERROR)
    return nll


@cache
def _normal_draws(transmitters: int) -> Floats:
    """The same on every call, and in pairs of opposite sign."""
    draws = np.random.default_rng(0).standard_normal((_DRAWS // 2, transmitters))
    return np.concatenate((draws, -draws)) / np.sqrt((draws**2).mean(axis=0))
