import math

import pytest

from femtowatch.simulator.evaluation.baselines import Recording, neighbour_lists, silence_timer, tune
from femtowatch.simulator.evaluation.lof import outliers
from femtowatch.simulator.truth import Fault, Truth
from tests.simulator.reports import START, batch_of, whole


def recording(silences):
    """One phone on `s`, each second for 2,000 s. It hears each cell in every other report, but for its silence."""
    rows = [
        (
            t,
            "u",
            "s",
            {"s": -70} | {cell: -90 for cell, (first, last) in silences.items() if t % 2 == 0 and not first < t < last},
        )
        for t in range(2000)
    ]
    return Recording(batch_of(rows), learned_at=START + 1000)


def test_the_timer_gets_the_lowest_threshold_that_its_false_alarms_allow():
    feed = recording({"dead": (1100, 1900), "quiet": (1200, 1400), "quieter": (1500, 1600), "learning": (100, 900)})
    truth = Truth(1, [Fault("dead", "outage", START + 1100, START + 1900)])
    tuned = tune(lambda feed: [next(silence_timer(feed))], feed, truth, [0, 1, 2])
    assert [each.threshold for each in tuned.values()] == pytest.approx([200, 100, 2], abs=0.2)
    assert [each.score.found()["median_s"] for each in tuned.values()] == pytest.approx([200, 100, 2], abs=0.3)
    assert [[alarm["cell"] for alarm in each.score.false_alarms] for each in tuned.values()] == [
        [],
        ["quiet"],
        ["quiet", "quieter"],
    ]
    assert tuned[0].score.outcomes[0].cleared_at == pytest.approx(START + 1900, abs=0.2)


def test_lists_count_the_sightings_that_an_edge_lost():
    feed = recording({"dead": (1100, 1200)})
    by_report, by_connection = (scores[feed.batch.names.index("dead")] for _, scores in neighbour_lists(feed))
    assert by_report.max() == pytest.approx(99 * math.log(2), rel=0.01)
    assert by_connection.max() == 0  # the one phone only repeats itself


@pytest.mark.parametrize("baseline", [silence_timer, neighbour_lists, outliers])
def test_each_finds_a_towns_outages_and_is_sooner_with_more_false_alarms(baseline):
    run, batch = whole(hours=3, learn_hours=1.5, outages=9, fault_s=1500)
    tuned = tune(baseline, Recording(batch, run.start + 5400), run.truth(), [0, 50])
    strict = tuned[0].score
    loose = tuned[50].score
    assert not strict.false_alarms
    assert 0 < len(loose.false_alarms) <= 50
    assert strict.found()["found"] > 0.7
    assert strict.limit()["median_s"] < loose.found()["median_s"] < strict.found()["median_s"]
