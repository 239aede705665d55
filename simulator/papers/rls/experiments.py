"""The runs behind the RLS paper's Figs. 1 to 3."""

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
    curves = {key: follow(settings, truth, seed, sensors).estimate for key, (settings, sensors) in _schemes(published)}
    return _with_default(curves, follow(SensingSettings(), truth, seed).estimate) | {
        (TRUTH, f): truth for f in FORGETTING
    }


def squared_errors(seed: int) -> Curves:
    """‖θ̂ − θ‖² at each step, for a fixed θ."""

    def error(settings: SensingSettings, sensors: int) -> Floats:
        return track(settings, seed, sensors=sensors, steps=_FIXED_STEPS, switch_every=None).squared_error

    return _with_default({key: error(*run) for key, run in _schemes(FIG_1)}, error(SensingSettings(), SENSORS))


def steps_to_follow(seed: int) -> dict[tuple[str, float], float]:
    """Steps until an estimate has lost 90% of a power that is switched off, with the settings of Fig. 2."""
    switch = FIG_2.block_steps + seed % FIG_2.block_steps  # every place in a block
    truth = np.tile([1.5, 0.0, 1.2, 0.0], (switch + FIG_2.block_steps + 1, 1))
    truth[switch:, 0] = 0

    def steps(settings: SensingSettings) -> float:
        behind = follow(settings, truth, seed).estimate[switch:, 0] > 0.15
        return 1.0 + np.append(behind, False).argmin().item()

    published = {key: steps(settings) for key, (settings, _) in _schemes(FIG_2) if key[0] == GADMM}
    return published | dict.fromkeys(((DEFAULT, f) for f in FORGETTING), steps(SensingSettings()))


def _schemes(published: SensingSettings) -> list[tuple[tuple[str, float], tuple[SensingSettings, int]]]:
    """A lone sensor gets its share of μ: the whole of it would set all its estimates to zero."""
    lasso = replace(published, estimator="ladmm")
    garotte = replace(published, estimator="gadmm")
    alone = replace(garotte, sparsity=published.sparsity / SENSORS)
    return [
        ((scheme, forgetting), (replace(settings, forgetting=forgetting), sensors))
        for scheme, settings, sensors in ((ALONE, alone, 1), (LADMM, lasso, SENSORS), (GADMM, garotte, SENSORS))
        for forgetting in FORGETTING
    ]


def _with_default(curves: Curves, default: Floats) -> Curves:
    """The default has no forgetting factor to set, so one run stands beside both."""
    return curves | {(DEFAULT, forgetting): default for forgetting in FORGETTING}
