import pytest

from femtowatch.simulator.evaluation.scoring import score
from femtowatch.simulator.prior import fit, healthy_feed, samples
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.local import Pipeline


def scored(town, seed):
    run = simulate(town, seed)
    pipeline = Pipeline()
    events = [event for stretch in run for event in pipeline.push(stretch.reports)]
    return score(run.truth(), events + pipeline.finish())


def test_a_busy_towns_outages_are_found_with_no_false_alarm():
    result = scored(PRESETS["busy"].but(faps=80, hours=6, learn_hours=3, outages=20), seed=5)
    assert result.found()["found"] >= 0.9
    assert result.found()["median_s"] <= 60
    assert (result.false_alarms, result.cleared_early) == ([], 0)


@pytest.mark.parametrize("preset", ["sparse", "rough", "messy"])
def test_healthy_towns_are_quiet_from_a_cold_start_and_by_night(preset):
    town = PRESETS[preset].but(faps=50, hours=10, start_hour=20, outages=0, power_cuts=0)
    assert scored(town, seed=5).false_alarms == []


def test_the_prior_can_be_trained_and_loaded():
    feed = list(healthy_feed(PRESETS["tiny"].but(hours=0.5, learn_hours=0, outages=0), seed=1))
    journal = samples(feed, {})
    assert 0.2 < journal[:, -1].mean() < 0.9
    assert len(samples(feed, fit(journal))) > 1000
