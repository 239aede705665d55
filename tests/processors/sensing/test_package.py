"""What holds for all of sensing: its examples, its parameters, plain Python, and stored state."""

import doctest
import importlib
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from femtowatch.processors import sensing
from femtowatch.processors.sensing.band import Band
from femtowatch.processors.sensing.estimators import adaptive
from femtowatch.processors.sensing.estimators.factory import estimator_factory
from femtowatch.processors.sensing.outage import change_point
from femtowatch.processors.sensing.parameters import DEFAULTS
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.processors.state import codec
from femtowatch.processors.state.protocol import unnest
from femtowatch.topics.triggers import Kind
from tests.support.sensing_band import START, as_array, observe

ROOT = Path(__file__).parents[3]
SETTINGS = SensingSettings(steady_after_s=200)
SENSORS = 6
PERIOD_S = 10
FALL = 50
SAVED = 54
BACK = 62


def feed():
    """Three transmitters, of which the first has an outage."""
    rng = np.random.default_rng(3)
    truth = np.ones((75, 3))
    truth[FALL:BACK, 0] = 0
    return observe(rng, 10 ** rng.uniform(-2, 0, (SENSORS, 3)), truth, 0.002, 1, PERIOD_S)


def outputs(stage, observations):
    estimates, triggers = stage.process(observations)
    rows = triggers.rows[triggers.rows["kind"] != Kind.TICK]
    sensed = [(Kind(row["kind"]), triggers.names[row["cell"]], (row["ts"] - START) / PERIOD_S) for row in rows]
    return as_array([estimate.power for estimate in estimates], 3), sensed


def test_the_examples_run():
    modules = pkgutil.walk_packages(sensing.__path__, f"{sensing.__name__}.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_other_parameters_take_effect_without_compiling():
    powers, sensed = outputs(SensingStage(SETTINGS), feed())
    assert powers[-1].all() and (Kind.SENSED_OFF, "t0", FALL + 2) in sensed
    compiled = [len(entry.signatures) for entry in (adaptive._step, change_point._add)]
    deaf = DEFAULTS._replace(
        adaptive=DEFAULTS.adaptive._replace(on_z2=10**15, persistent_on_z2=10**15),
        change=DEFAULTS.change._replace(change_nats=10**15),
    )
    powers, sensed = outputs(SensingStage(SETTINGS, parameters=deaf), feed())
    assert not powers[-1].any() and Kind.SENSED_OFF not in [kind for kind, *_ in sensed]
    assert [len(entry.signatures) for entry in (adaptive._step, change_point._add)] == compiled


def through_a_band(settings, steps):
    band = Band("b", settings, DEFAULTS, estimator_factory(settings)(), fusion=True)
    observations = feed()
    for observation in observations[:SENSORS]:
        band.enrol(observation)
    powers = []
    sensed = []
    for first in range(0, steps * SENSORS, SENSORS):
        _, fit, found, _ = band.estimate(observations[first].ts, observations[first : first + SENSORS])
        powers.append(fit.power)
        sensed += [(each.kind, each.transmitter, each.ts, round(each.nats, 3)) for each in found]
    return np.array(powers), sensed


def both_estimators():
    return through_a_band(SETTINGS, 75), through_a_band(SensingSettings("gadmm", sparsity=0.01, penalty=1), 3)


def test_plain_python_gives_the_same_results():
    code = (
        "import pickle, sys; from tests.processors.sensing.test_package import both_estimators;"
        "pickle.dump(both_estimators(), sys.stdout.buffer)"
    )
    plain = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    compiled = both_estimators()
    assert Kind.SENSED_OFF in [kind for kind, *_ in compiled[0][1]]
    for (powers, sensed), (plain_powers, plain_sensed) in zip(compiled, pickle.loads(plain), strict=True):
        assert plain_sensed == sensed
        assert plain_powers == pytest.approx(powers, abs=1e-6)


def test_version_1_state_goes_on_from_the_middle_of_an_outage():
    """The released version stored it after the first `SAVED` steps of `feed`."""
    before = feed()[: SAVED * SENSORS]
    after = feed()[SAVED * SENSORS :]
    unbroken = SensingStage(SETTINGS)
    restored = SensingStage(SETTINGS)
    unbroken.process(before)
    restored.restore(unnest("sensing", codec.loads((ROOT / "tests/stored/v1_sensing.state").read_bytes())))
    (powers, sensed) = outputs(unbroken, after)
    (restored_powers, restored_sensed) = outputs(restored, after)
    assert (Kind.SENSED_ON, "t0", BACK) in restored_sensed
    assert restored_sensed == sensed
    assert restored_powers == pytest.approx(powers, abs=1e-3)


def test_an_inner_kernel_can_be_called_from_python():
    """In another process, since a crash would end this one. The entry compiles or loads its inner kernels first."""
    code = (
        "import numpy as np; from femtowatch.processors.sensing import least_squares;"
        "from femtowatch.processors.sensing.outage.likelihood import Readings;"
        "Readings(np.eye(2), np.ones(2), np.ones(2), 0.5).fit(np.eye(2));"
        "print(least_squares.product(np.eye(2) * 2, np.ones(2)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[2. 2.]\n"
