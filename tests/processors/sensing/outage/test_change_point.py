import numpy as np
import pytest

from femtowatch.processors.sensing.arrays import Step
from femtowatch.processors.sensing.outage.change_point import ChangeDetector
from femtowatch.processors.sensing.parameters import ChangeParameters


@pytest.mark.parametrize("seed", range(5))
def test_switches_among_a_sensors_first_readings_are_not_kept_as_its_noise(seed):
    rng = np.random.default_rng(seed)
    changes = ChangeDetector(ChangeParameters())
    changes.grow(1, 1)
    steady_since = 0
    for number in range(40):
        level = 0.0 if number in (1, 3, 5) else 100.0
        step = Step(np.zeros(1, np.int64), np.ones((1, 1)), rng.normal(level, 1, 1), np.zeros(1))
        steady_since = changes.add(number, float(number), step, np.array([level]), steady_since, np.full(1, -1))
    assert changes.sensors["noise_var"][0] < 20
