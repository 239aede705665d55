import numpy as np
import pytest
from msgspec.structs import replace

from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.simulator.evaluation.scoring import score
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.local import Pipeline
from femtowatch.topics.triggers import Kind
from tests.support.sensing_band import START, observe, switching

PERIOD_S = 20
FALL = 180
BACK = 220
STEPS = 260


def band(seed=0, steps=STEPS):
    """Four steady transmitters, one that goes on and off, and gains that span 30 dB."""
    rng = np.random.default_rng(seed)
    return rng, 10 ** rng.uniform(-3, 0, (10, 5)), np.column_stack((np.ones((steps, 4)), switching(rng, steps, 1, 15)))


def feed(rng, gains, truth):
    return observe(rng, gains, truth, noise=0.002, gain_error_db=3, period_s=PERIOD_S)


def alarms(observations):
    pipeline = Pipeline()
    events = pipeline.push(None, observations) + pipeline.finish()
    return [event for event in events if event["event"] in ("raised", "cleared")]


def told(observations, kind):
    triggers = SensingStage(SensingSettings()).process(observations)[1]
    rows = triggers.rows[triggers.rows["kind"] == kind]
    return [(triggers.names[row["cell"]], (row["ts"] - START) / PERIOD_S) for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_sensors_alone_raise_and_clear_an_outage(seed):
    rng, gains, truth = band(seed)
    truth[FALL:BACK, 1] = 0
    observations = feed(rng, gains, truth)
    raised, cleared = alarms(observations)
    assert (raised["cell"], raised["kind"], cleared["id"]) == ("t1", "outage", raised["id"])
    assert 0 < raised["ts"] - (START + FALL * PERIOD_S) <= 40
    assert 0 <= cleared["ts"] - (START + BACK * PERIOD_S) <= 60
    assert raised["evidence"]["sensed"] > 15
    assert not [step for name, step in told(observations, Kind.SENSED_ON) if name == "t1" and FALL <= step < BACK]


def test_a_power_cut_is_told_for_each_transmitter():
    rng, gains, truth = band()
    truth[FALL:, :2] = 0
    assert told(feed(rng, gains, truth), Kind.SENSED_OFF) == [("t0", FALL + 1), ("t1", FALL + 1)]


@pytest.mark.parametrize("mean_run_steps", [3, 15])
def test_transmitters_that_go_on_and_off_raise_nothing_from_a_cold_start(mean_run_steps):
    for seed in range(3):
        rng, gains, truth = band(seed, 400)
        truth[:, 2:] = switching(rng, 400, 3, mean_run_steps)
        assert told(feed(rng, gains, truth), Kind.SENSED_OFF) == []


def test_switches_in_the_first_steps_are_not_learned_as_noise():
    rng, gains, truth = band()
    truth[:, 4] = np.arange(STEPS) // 7 % 2
    truth[:6, 4] = [0, 1, 0, 1, 0, 1]
    truth[FALL - 10 :, 4] = 1
    truth[BACK:, 4] = 0
    gains[:, 4] = np.where(np.arange(10) == 0, 10, 1e-5)
    assert told(feed(rng, gains, truth), Kind.SENSED_OFF) == []


def test_a_new_sensor_does_not_take_a_habit_for_an_outage():
    rng, gains, truth = band()
    truth[:, 4] = np.arange(STEPS) // 30 % 2 == 0
    gains[:, 4] = np.where(np.arange(10) == 0, 1, 1e-6)
    joined = [each for each in feed(rng, gains, truth) if each.sensor != "s0" or each.ts >= START + FALL * PERIOD_S]
    assert told(joined, Kind.SENSED_OFF) == []


def test_a_slow_habit_is_learned_from_two_falls():
    rng, gains, truth = band(steps=1100)
    truth[np.arange(1100) % 220 >= FALL, 1] = 0
    assert told(feed(rng, gains, truth), Kind.SENSED_OFF) == [("t1", FALL + 1), ("t1", 221 + FALL)]


def test_a_twin_is_not_blamed_for_its_neighbour():
    rng, gains, truth = band()
    gains[:, 0] = gains[:, 1]
    truth[FALL:, 1] = 0
    assert not [alarm for alarm in alarms(feed(rng, gains, truth)) if alarm["cell"] != "t1"]


def test_a_moment_off_and_a_step_down_in_power_are_no_outage():
    rng, gains, truth = band()
    gains[0] = [1e-3, 1, 1e-3, 1e-3, 1e-3]
    truth[FALL, 0] = 0
    truth[BACK:, 1] = 0.1
    assert told(feed(rng, gains, truth), Kind.SENSED_OFF) == []


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda each: replace(each, power=0.0) if each.sensor == "s3" else each, id="a deaf sensor"),
        pytest.param(lambda each: None if each.sensor < "s6" else each, id="sensors that stop"),
        pytest.param(lambda each: replace(each, ts=each.ts + 86_400), id="a gap in the feed"),
        pytest.param(lambda each: replace(each, power=0.0) if each.ts < START + 3610 else each, id="a step of zeros"),
    ],
)
def test_a_fault_in_the_sensing_is_no_outage(spoil):
    spoilt = (spoil(each) if each.ts >= START + FALL * PERIOD_S else each for each in feed(*band()))
    assert told([each for each in spoilt if each], Kind.SENSED_OFF) == []


def test_a_transmitter_that_is_surely_on_is_sighted_about_once_a_minute():
    rng, gains, truth = band()
    gains[0] = [1e-3, 1, 1e-3, 1e-3, 1e-3]
    truth[:, 2] = truth[:, 4] = 0
    names = [name for name, _ in told(feed(rng, gains, truth), Kind.SENSED_ON)]
    assert 50 < names.count("t1") <= STEPS * PERIOD_S / 60
    assert not {"t2", "t4"} & set(names)


def test_fusion_finds_what_phones_miss_in_a_sparse_town():
    town = PRESETS["sparse"].but(faps=24, hours=2.5, learn_hours=1, outages=8, fault_s=300)
    simulation = simulate(town.but(sensing_period_s=20, sensor_share=1), seed=1)
    pipeline = Pipeline()
    events = [event for stretch in simulation for event in pipeline.push(stretch.reports, stretch.observations)]
    result = score(simulation.truth(), events)
    delays_s = [each.delay_s for each in result.outcomes if each.fault.cell in simulation.sensors.in_range]
    assert np.mean(np.array(delays_s) <= 60) >= 0.8
    assert not result.false_alarms
    assert not result.cleared_early


@pytest.mark.parametrize("seed", range(4))
def test_half_power_is_no_outage_where_no_sensor_hears_the_transmitter_above_the_rest(seed):
    rng = np.random.default_rng(seed)
    gains = 10 ** rng.normal(0, 0.7, (16, 6))
    truth = np.ones((FALL + 10, 6))
    truth[FALL:, 0] = 0.5
    assert told(observe(rng, gains, truth, 0.1, gain_error_db=3, period_s=PERIOD_S), Kind.SENSED_OFF) == []
