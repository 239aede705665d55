import itertools
import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.processors.state import codec
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Observation
from femtowatch.topics.triggers import Kind, Triggers
from tests.support.sensing_band import START, as_array, observe, switching

POWER = [1.0, 0.0, 2.0]


def feed(steps=40, sensors=6, seed=0, truth=None, **options):
    rng = np.random.default_rng(seed)
    truth = np.tile(POWER, (steps, 1)) if truth is None else truth
    return observe(rng, 10 ** rng.uniform(-2, 0, (sensors, truth.shape[1])), truth, 0.002, **options)


def run(observations, **changes):
    stage = SensingStage(SensingSettings(**changes))
    return stage, stage.process(observations)[0] + stage.finish()[0]


def powers(estimates):
    return as_array([estimate.power for estimate in estimates], 3)


def untidy_feed():
    """Two bands, with an outage, skipped steps, disorder, a sensor that joins and a wrong clock."""
    rng = np.random.default_rng(5)
    truth = np.column_stack((np.ones((120, 2)), switching(rng, 120, 1, 15)))
    truth[70:100, 0] = 0
    both = feed(truth=truth, period_s=5, sensors=8) + feed(120, period_s=5, band="other", seed=1)
    kept = [each for each in both if rng.random() < 0.95 and (each.sensor != "s5" or each.ts > START + 100)]
    kept.sort(key=lambda each: each.ts + rng.uniform(0, 8))
    kept[300] = replace(kept[300], ts=START + 1e6)
    return kept


def outputs(observations, cuts, restart, estimator):
    chosen = SensingSettings(estimator, steady_after_s=200, penalty=1)
    stage = SensingStage(chosen)
    parts = []
    for first, end in itertools.pairwise([0, *sorted(cuts), len(observations)]):
        parts.append(stage.process(observations[first:end]))
        if restart:
            stored = codec.dumps(stage.snapshot())
            stage = SensingStage(chosen)
            stage.restore(codec.loads(stored))
    estimates, triggers = zip(*parts, stage.finish(), strict=True)
    merged = Triggers.concatenate(triggers)
    rows = [(row[:2], [*merged.names, None][row[2]], row[3:]) for row in merged.rows.tolist()]
    return [each for part in estimates for each in part], rows, stage.dropped


@pytest.mark.parametrize("estimator", ["adaptive", "gadmm"])
@settings(max_examples=3)
@given(cuts=st.lists(st.integers(0, 1500), min_size=8, max_size=25))
def test_batches_and_restarts_change_nothing(estimator, cuts):
    whole = outputs(untidy_feed(), [], False, estimator)
    assert outputs(untidy_feed(), cuts, True, estimator) == whole
    assert len(whole[0]) == 240
    assert [name for _, name, rest in whole[1] if rest[-2] == Kind.SENSED_OFF] == ["t0"]
    stamps = [times[0] for times, *_ in whole[1]]
    assert stamps == sorted(stamps)


def test_the_newest_step_comes_out_without_waiting_for_the_next():
    estimates, _ = SensingStage(SensingSettings()).process(feed(5))
    assert [estimate.ts for estimate in estimates] == [START + step for step in range(5)]


def test_a_sensor_that_stops_holds_up_only_one_step():
    observations = [each for each in feed(102) if each.sensor != "s2" or each.ts < START + 100]
    assert len(SensingStage(SensingSettings()).process(observations)[0]) == 102


def test_a_band_that_falls_silent_is_closed_by_the_others_clock():
    silent = feed(50, band="silent")[:-1]
    going = feed(90)
    estimates, _ = SensingStage(SensingSettings()).process(sorted(silent + going, key=lambda each: each.ts))
    assert sum(estimate.band == "silent" for estimate in estimates) == 50


def test_disorder_of_thirty_seconds_changes_no_estimate():
    ordered = feed(200)
    rng = np.random.default_rng(0)
    stage, estimates = run(sorted(ordered, key=lambda each: each.ts + rng.uniform(0, 30)))
    assert not stage.dropped
    np.testing.assert_allclose(powers(estimates), powers(run(ordered)[1]), atol=1e-9)


def test_wrong_clocks_stragglers_and_repeats_cost_only_themselves():
    clean = feed(100)
    bad = [replace(clean[9], ts=START + 1e7), replace(clean[9], power=5.0), clean[479]]
    stage = SensingStage(SensingSettings())
    estimates, _ = stage.process(clean[:480] + bad + clean[480:])
    assert estimates == run(clean)[1]
    assert stage.dropped == {"wrong_clock": 1, "late": 1, "repeated": 1}
    assert [(refusal.index, refusal.code) for refusal in stage.refusals] == [(481, "bad_time")]


@pytest.mark.parametrize("factor", [1e-12, 1e-150, 1e150])
@pytest.mark.parametrize("noise_var", [None, 4e-6])
def test_the_unit_changes_no_estimate(factor, noise_var):
    plain = [replace(each, noise_var=noise_var) for each in feed(truth=switching(np.random.default_rng(0), 200, 3, 40))]
    scaled = [
        replace(
            each,
            power=each.power * factor,
            gains={name: gain * factor for name, gain in each.gains.items()},
            noise_var=noise_var and noise_var * factor**2,
        )
        for each in plain
    ]
    np.testing.assert_allclose(powers(run(scaled)[1]), powers(run(plain)[1]), rtol=1e-7)


def test_sensors_and_transmitters_come_and_go():
    truth = np.tile([1.0, 1.5, 2.0], (150, 1))
    truth[:50, 2] = truth[100:, 1] = 0
    observations = []
    for each in feed(truth=truth, sensors=9):
        step = int(each.ts - START)
        if each.sensor != f"s{6 + step // 50}":
            listed = {name: gain for name, gain in each.gains.items() if truth[step, int(name[1])]}
            observations.append(replace(each, gains=listed))
    stage, estimates = run(observations)
    assert not stage.dropped
    settled = np.arange(150) % 50 > 5
    np.testing.assert_allclose(powers(estimates)[settled], truth[settled], atol=0.03)
    assert "t1" not in estimates[-1].power


@pytest.mark.parametrize("field", ["band", "sensor", "gains"])
def test_a_flood_of_ids_is_bounded_and_passes(field):
    clean = feed(400)
    junk = itertools.count()
    flooded = clean[:60]
    for each in clean[60:1200]:
        name = f"junk-{next(junk)}"
        flooded += [each, replace(each, **{field: {name: 0.0, **each.gains} if field == "gains" else name})]
    newcomers = [replace(each, sensor=f"new-{each.sensor}") for each in clean[1200:]]
    limits = {"max_sensing_mb": 0.3} if field == "band" else {"max_band_sensors": 32, "max_band_transmitters": 16}
    stage, estimates = run(flooded + (clean[1200:] if field == "band" else newcomers), **limits)
    assert stage.dropped["over_limit"] > 100
    assert sum(array.nbytes for name, array in stage.snapshot().items() if "watermark" not in name) < 300_000
    last = [estimate for estimate in estimates if estimate.band == "2500"][-1]
    assert last.ts == START + 399
    np.testing.assert_allclose(powers([last])[0], POWER, atol=0.02)


NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1e25, -1e25, 1e-25, 1e6])


@pytest.mark.parametrize("estimator", ["adaptive", "ladmm"])
@settings(max_examples=20)
@example(faults=[(0, 0.0, 0.0, 1e25)])
@example(faults=[(0, 1e6, 1e-25, None)])
@example(faults=[(0, 0.0, 0.0, None), (11, 0.0, 0.0, 302.0), (88, 0.0, 0.0, 1e6), (200, 0.0, 1609972700493071.0, 1e25)])
@given(st.lists(st.tuples(st.integers(0, 299), NUMBERS, NUMBERS, st.none() | NUMBERS.map(abs)), min_size=1, max_size=9))
def test_any_finite_numbers_leave_it_finite_and_it_recovers(estimator, faults):
    observations = feed(130)
    for index, power, gain, noise_var in faults:
        each = observations[index]
        observations[index] = replace(each, power=power, gains=each.gains | {"t0": gain}, noise_var=noise_var)
    _, estimates = run(observations, estimator=estimator, sparsity=0, penalty=0.1)
    assert all(math.isfinite(power) for estimate in estimates for power in estimate.power.values())
    np.testing.assert_allclose(powers(estimates)[-1], POWER, atol=0.1)


def test_observations_with_no_gains_give_empty_estimates():
    _, estimates = run([Observation(START + step, sensor, "b", 0.0, {}) for step in range(3) for sensor in "xy"])
    assert [estimate.power for estimate in estimates] == [{}, {}, {}]


def test_state_of_another_estimator_is_refused():
    with pytest.raises(InputError, match="another estimator"):
        SensingStage(SensingSettings("gadmm")).restore(run(feed(3))[0].snapshot())


@pytest.mark.parametrize("shifted_at", [40, 71, 73, 90])
def test_a_clock_that_goes_back_changes_only_the_times(shifted_at):
    """The outage lasts from step 70 to step 100, so the clock goes back before, as and after it is found."""
    truth = np.ones((120, 3))
    back_s = 86_400.0
    truth[70:100, 0] = 0
    observations = feed(truth=truth, period_s=5)
    cut = 6 * shifted_at
    steady, shifted = (SensingStage(SensingSettings(steady_after_s=200)) for _ in range(2))
    for stage in steady, shifted:
        stage.process(observations[:cut])
    shifted._shift_times(-back_s)
    for each in observations[cut:]:  # as `_admit` passes them on
        for stage, ts in (steady, each.ts), (shifted, each.ts - back_s):
            stage._advance(ts)
            assert stage._add(replace(each, ts=ts), 30.0) is None
    (estimates, triggers) = steady.finish()
    (shifted_estimates, shifted_triggers) = shifted.finish()
    assert [replace(each, ts=each.ts + back_s) for each in shifted_estimates] == estimates
    for time in "stamp", "ts":
        shifted_triggers.rows[time] += back_s
    assert shifted_triggers.rows.tolist() == triggers.rows.tolist()
    assert (Kind.SENSED_OFF in triggers.rows["kind"]) == (shifted_at < 90)


def test_state_of_another_graph_is_refused():
    def ring(*sensors):
        return tuple(itertools.pairwise(f"s{sensor}" for sensor in sensors))

    stored = run(feed(3), estimator="gadmm", sensor_graph=ring(0, 1, 2, 3, 4, 5))[0].snapshot()
    with pytest.raises(InputError, match="sensor_graph"):
        SensingStage(SensingSettings("gadmm", sensor_graph=ring(0, 2, 1, 3, 4, 5))).restore(stored)


@pytest.mark.parametrize("wait_s", [5, 20])
def test_a_step_waits_step_wait_s_for_a_missing_sensor(wait_s):
    def is_estimated(later_s):
        messages = sorted(feed(50, band="short")[:-1] + feed(50 + later_s), key=lambda each: each.ts)
        estimates, _ = SensingStage(SensingSettings(step_wait_s=wait_s)).process(messages)
        return any(each.band == "short" and each.ts == START + 49 for each in estimates)

    assert (is_estimated(wait_s - 1), is_estimated(wait_s + 1)) == (False, True)


def test_readings_without_noise_var_mix_with_those_that_have_it():
    mixed = [replace(each, noise_var=4e-6) if each.sensor < "s3" else each for each in feed(80)]
    np.testing.assert_allclose(powers(run(mixed)[1])[-1], POWER, atol=0.01)
