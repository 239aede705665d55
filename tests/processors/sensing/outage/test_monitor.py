import numpy as np
import pytest
from msgspec.structs import replace

from femtowatch.processors.sensing.outage.attribution import Attribution
from femtowatch.processors.sensing.parameters import DEFAULTS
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
BLIND = DEFAULTS.change._replace(change_nats=1e15)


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
    truth, observed = plain_band(STEPS, noise=0.03)
    truth[:, 0] = np.arange(STEPS) // 30 % 2 == 0
    joined = [each for each in observed(truth) if each.sensor not in ("s0", "s3") or step_of(each) >= FALL]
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


def plain_band(steps, period_s=PERIOD_S, noise=0.002, seed=0):
    """Three transmitters that each have a sensor close by, and a function that observes given powers."""
    gains = np.vstack((np.eye(3), np.eye(3) / 2)) + 0.01
    return np.ones((steps, 3)), lambda truth: observe(np.random.default_rng(seed), gains, truth, noise, 1, period_s)


def falls_s(observations, **settings):
    triggers = SensingStage(SensingSettings(**settings)).process(observations)[1]
    return (triggers.rows["stamp"][triggers.rows["kind"] == Kind.SENSED_OFF] - START).tolist()


@pytest.mark.parametrize("period_s", [0.2, 1, 10])
def test_a_fall_is_evidence_after_15_s_and_a_shorter_one_never_is(period_s):
    fall = round(400 / period_s)
    truth, observed = plain_band(round(460 / period_s), period_s)
    truth[fall : fall + round(13 / period_s), 0] = 0
    assert falls_s(observed(truth), steady_after_s=200) == []
    truth[fall:, 0] = 0
    (at_s,) = falls_s(observed(truth), steady_after_s=200)
    assert 414 < at_s <= 420


def test_a_faint_fall_is_watched_for_longer_but_under_50_s():
    truth, observed = plain_band(160, period_s=4, noise=0.16)
    truth[120:, 0] = 0
    (at_s,) = falls_s(observed(truth), steady_after_s=200)
    assert 25 < at_s - 480 <= 50


@pytest.mark.parametrize(("routine_falls", "times"), [(0, 1), (1, 2), (3, 8), (7, 32)])
def test_each_routine_fall_doubles_the_time_to_be_steady_up_to_32_times(routine_falls, times):
    def falls(on_s):
        """It is off at first, and then on for a minute at a time."""
        runs = [0] * 17 + ([1] * 3 + [0] * 3) * routine_falls + [1] * round(on_s / PERIOD_S) + [0] * 4
        truth, observed = plain_band(len(runs))
        truth[:, 0] = runs
        return len(falls_s(observed(truth), steady_after_s=400))

    needed_s = 400 * min(2 * times, 32)  # to have been off at first counts as a fall
    assert (falls(0.8 * needed_s), falls(1.2 * needed_s)) == (0, 1)


def test_a_fall_before_steady_after_s_is_no_fault():
    truth, observed = plain_band(70)
    truth[60:, 0] = 0
    assert [len(falls_s(observed(truth), steady_after_s=after_s)) for after_s in (1000, 1400)] == [1, 0]


def crowded_falls(seed, power_left, own_sensor_stops=False, error_db=3, **settings):
    """No sensor hears the first transmitter above the others."""
    rng = np.random.default_rng(seed)
    truth = np.ones((60, 6))
    truth[50:, 0] = power_left
    observations = observe(rng, 10 ** rng.normal(0, 0.3, (16, 6)), truth, 0.05, error_db, PERIOD_S)
    own = [replace(each, sensor="t0", gains={"t1": 1.0}, power=rng.normal(1, 0.05)) for each in observations[::16]]
    observations += own[:50] if own_sensor_stops else own
    return len(falls_s(sorted(observations, key=lambda each: each.ts), steady_after_s=600, **settings))


def test_where_an_outage_looks_like_a_halving_the_stop_of_its_own_sensor_decides():
    alone, with_stop = (sum(crowded_falls(seed, 0, stops) for seed in range(10)) for stops in (False, True))
    assert alone < with_stop - 1 and with_stop >= 8


def test_gains_that_are_better_than_gain_error_db_says_are_found_to_be():
    assert sum(crowded_falls(seed, 0, error_db=0) for seed in range(6)) == 6


def test_neighbours_whose_switches_have_shown_their_gains_hide_fewer_outages(monkeypatch):
    def found(seed):
        rng = np.random.default_rng(seed)
        truth = np.column_stack((np.ones((200, 4)), switching(rng, 200, 3, 20)))
        truth[190:, 0] = 0
        observations = observe(rng, 10 ** rng.normal(0, 0.8, (12, 7)), truth, 0.03, 6, PERIOD_S)
        return any(at_s > 190 * PERIOD_S for at_s in falls_s(observations))

    measured = sum(map(found, range(12)))
    monkeypatch.setattr(Attribution, "measured_gains", lambda self: 0)
    assert measured >= sum(map(found, range(12))) + 2


def test_a_transmitter_that_fades_away_unnoticed_is_no_longer_sighted():
    truth, observed = plain_band(400, period_s=1, noise=0.02)
    truth[150:350, 0] = np.linspace(1, 0, 200)
    truth[350:, 0] = 0
    triggers = SensingStage(SensingSettings(), parameters=DEFAULTS._replace(change=BLIND)).process(observed(truth))[1]
    rows = triggers.rows[(triggers.rows["kind"] == Kind.SENSED_ON) & (triggers.rows["ts"] > START + 270)]
    assert {triggers.names[cell] for cell in rows["cell"]} == {"t1", "t2"}


def test_a_return_in_a_gap_of_the_sensors_that_hear_it_is_still_seen():
    truth, observed = plain_band(STEPS)
    truth[FALL:BACK, 0] = 0
    kept = [each for each in observed(truth) if not (each.sensor in ("s0", "s3") and -20 < step_of(each) - BACK < 20)]
    assert [each["event"] for each in alarms(kept)] == ["raised", "cleared"]


def step_of(observation):
    return (observation.ts - START) / PERIOD_S


def test_a_small_part_of_the_lost_power_clears_nothing():
    truth, observed = plain_band(STEPS)
    truth[FALL:BACK, 0] = 0
    truth[BACK:, 0] = 0.15
    assert [each["event"] for each in alarms(observed(truth))] == ["raised"]
