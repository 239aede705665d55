import msgspec
import numpy as np
import pytest

from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.topics.messages import Observation
from tests.feeds.reading import run
from tests.support.sensing_band import START, observe

IN_DECIBELS = [(-71.0, {"a": 1e-9}), (-71.0, {"a": -90.0, "b": -104.0}), (1e-7, {"a": -90.0})]


def feed(power, gains, first=0):
    return [
        Observation(START + step, sensor, "b", power, gains) for step in range(first, first + 20) for sensor in "xy"
    ]


@pytest.mark.parametrize(("power", "gains"), IN_DECIBELS)
def test_decibels_in_linear_fields_get_a_notice_until_they_stop(power, gains):
    stage = SensingStage(SensingSettings())
    stage.process(feed(power, gains))
    (notice,) = stage.notices()
    assert notice["code"] == "levels" and "look like dBm" in notice["summary"]
    assert stage.dropped["decibels"] == len(stage.refusals) > 20
    stage.process(feed(1e-7, {"a": 1e-9}, first=20))
    assert [each["event"] for each in stage.notices()] == ["feed_problem_over"]


@pytest.mark.parametrize(("power", "gains"), IN_DECIBELS)
def test_sense_says_so_and_prints_no_estimate(power, gains):
    result = run("sense", "-", input=msgspec.json.Encoder().encode_lines(feed(power, gains)))
    assert (result.exit_code, result.stdout) == (2, "") and "look like dBm" in result.stderr


def test_negative_linear_values_pass():
    rng = np.random.default_rng(0)
    stage = SensingStage(SensingSettings())
    stage.process(observe(rng, rng.normal(0, 80, (8, 2)), np.ones((50, 2)), 10))
    assert not stage.dropped


@pytest.mark.parametrize(("in_a_row", "notices"), [(11, 0), (12, 1)])
def test_it_takes_twelve_in_a_row(in_a_row, notices):
    stage = SensingStage(SensingSettings())
    stage.process(feed(1e-7, {"a": 1e-9}) + feed(-71.0, {"a": 1e-9}, first=20)[:in_a_row])
    stage.finish()
    assert len(stage.notices()) == notices
