"""The runs behind the RLS paper's Figs. 1 to 3."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from msgspec.structs import replace

from femtowatch.processors.sensing.arrays import Floats
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.simulator.papers.rls.world import follow, track

FORGETTING = (0.6, 0.9)
FIG_1 = SensingSettings(sparsity=10, penalty=100, block_steps=10)  # and Fig. 3
FIG_2 = SensingSettings(sparsity=10, penalty=700, block_steps=20)
SENSORS = 20

LADMM = "LADMM"
GADMM = "GADMM"
DEFAULT = "femtowatch's default"
ALONE = "GADMM, one sensor"
TRUTH = "True power"

Curves = dict[tuple[str, float], Floats]  # by scheme and forgetting factor

_FIXED_STEPS = 60


def tracks(published: SensingSettings, seed: int) -> Curves:
    """Estimates (steps × 4) of powers of which the first two switch."""
    truth = np.zeros((160, 4))
    truth[:45, 0] = truth[113:, 0] = 1.5
    truth[67:134, 1] = 1.0
    truth[:, 2] = 1.2
    curves = _each(published, lambda settings, sensors: follow(settings, truth, seed, sensors).estimate)
    return curves | {(TRUTH, forgetting): truth for forgetting in FORGETTING}


def squared_errors(seed: int) -> Curves:
    """‖θ̂ − θ‖² at each step, for a fixed θ."""

    def error(settings: SensingSettings, sensors: int) -> Floats:
        return track(settings, seed, sensors=sensors, steps=_FIXED_STEPS, switch_every=None).squared_error

    return _each(FIG_1, error)


def steps_to_follow(seed: int) -> dict[tuple[str, float], float]:
    """Steps until an estimate has lost 90% of a power that is switched off, with the settings of Fig. 2."""
    switch = FIG_2.block_steps + seed % FIG_2.block_steps  # every place in a block
    truth = np.tile([1.5, 0.0, 1.2, 0.0], (switch + FIG_2.block_steps + 1, 1))
    truth[switch:, 0] = 0

    def steps(settings: SensingSettings, sensors: int) -> float:
        behind = follow(settings, truth, seed, sensors).estimate[switch:, 0] > 0.15
        return 1.0 + np.append(behind, False).argmin().item()

    return _each(FIG_2, steps, left_out=(ALONE, LADMM))


def _each(
    published: SensingSettings, run: Callable[[SensingSettings, int], Any], left_out: Collection[str] = ()
) -> dict[tuple[str, float], Any]:
    """`run` each scheme's settings and number of sensors, at each forgetting factor. The default ignores that factor.

    A lone sensor gets its share of μ: the whole of it would set all its estimates to zero.
    """
    garotte = replace(published, estimator="gadmm")
    schemes = {
        ALONE: replace(garotte, sparsity=published.sparsity / SENSORS),
        LADMM: replace(published, estimator="ladmm"),
        GADMM: garotte,
        DEFAULT: SensingSettings(),
    }
    return {
        (scheme, forgetting): run(replace(settings, forgetting=forgetting), 1 if scheme == ALONE else SENSORS)
        for scheme, settings in schemes.items()
        if scheme not in left_out
        for forgetting in FORGETTING
    }
