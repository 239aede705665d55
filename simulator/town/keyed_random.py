"""Random numbers as functions of keys, for compiled code.

A draw depends on what it is for (this phone, this report, this cell), not on the draws before it. So shadowing needs
no map, and a fault changes nothing but what it touches. Keys are mixed by SplitMix64 (Steele, Lea
and Flood, 2014).

>>> bool(uniform(7, 1) == uniform(7, 1) != uniform(7, 2))
True
"""

import math

import numpy as np
from scipy.special import ndtri

from femtowatch.processors.kernels.compiler import as_int64, entry, kernel

_QUANTILE_BITS = 14
_QUANTILES = ndtri((np.arange(1 << _QUANTILE_BITS) + 0.5) / (1 << _QUANTILE_BITS)).astype(np.float32)


@entry
def mix(key: int, part: int) -> int:
    """A new key from a key and a number: SplitMix64."""
    bits = np.uint64(as_int64(key)) + np.uint64(as_int64(part) + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return as_int64(bits ^ (bits >> np.uint64(31)))


@entry
def uniform(key: int, part: int) -> float:
    """Between 0 and 1, and neither."""
    return ((mix(key, part) & (2**52 - 1)) + 0.5) / 2**52


@entry
def normal(key: int, part: int) -> float:
    """Standard normal, out to 4 deviations."""
    return np.float64(_QUANTILES[mix(key, part) & (len(_QUANTILES) - 1)])


@kernel
def wave(key: int, t: float) -> float:
    """Standard normal at every `t`, continuous, and independent of its value 2 away."""
    knot = math.floor(t)
    return _blend(normal(key, knot), normal(key, knot + 1), t - knot)


@entry
def field(key: int, x: float, y: float) -> float:
    """The same as `wave`, over a plane."""
    knot = math.floor(y)
    return _blend(wave(mix(key, knot), x), wave(mix(key, knot + 1), x), y - knot)


@kernel
def _blend(one: float, other: float, fraction: float) -> float:
    """Part of the way from one standard normal to another, scaled so that it is one too."""
    return ((1 - fraction) * one + fraction * other) / math.sqrt((1 - fraction) ** 2 + fraction**2)
