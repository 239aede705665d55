"""Faults, held against the same town with none: a seed gives the same phones and draws in both."""

import itertools

import numpy as np
import pytest

from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.simulator.town.live import in_real_time
from femtowatch.topics.errors import InputError
from tests.simulator.reports import plain, whole


def twins(seed, **fault):
    """The one fault, and the reports while it lasts: as they are, and as they would have been."""
    town = {"fault_s": 900, "drop_share": 0, "max_neighbours": 4}
    (run, faulty) = whole(seed, **town, **fault)
    (_, healthy) = whole(seed, **town)
    (fault,) = run.faults
    pairs = list(zip(plain(faulty), plain(healthy), strict=True))
    assert all(actual == twin for actual, twin in pairs if actual.ts < fault.start)
    assert any(fault.cell in actual.rsrp for actual, _ in pairs if actual.ts > fault.end)
    return fault, [(actual, twin) for actual, twin in pairs if fault.start <= actual.ts < fault.end]


@pytest.mark.parametrize("seed", range(4))
def test_an_outage_removes_the_cell_from_its_first_witness_on(seed):
    fault, pairs = twins(seed, outages=1)
    assert not any(fault.cell in actual.rsrp or fault.cell == actual.serving for actual, _ in pairs)
    assert fault.first_witness == next(twin.ts for _, twin in pairs if fault.cell in twin.rsrp)


@pytest.mark.parametrize("seed", range(4))
def test_a_degraded_cell_is_heard_lower(seed):
    fault, pairs = twins(seed, degraded=1, drop_db=9)
    drops_db = [twin.rsrp[fault.cell] - actual.rsrp[fault.cell] for actual, twin in pairs if fault.cell in actual.rsrp]
    assert 6 <= fault.drop_db <= 12
    assert drops_db
    assert np.array(drops_db) == pytest.approx(fault.drop_db, abs=1)
    assert fault.first_witness == next(twin.ts for _, twin in pairs if fault.cell in twin.rsrp)


@pytest.mark.parametrize("seed", range(4))
def test_a_sleeping_cell_is_heard_as_usual_and_serves_nobody(seed):
    fault, pairs = twins(seed, not_serving=1)
    assert all(actual.serving != fault.cell for actual, _ in pairs)
    assert {
        twin.rsrp[fault.cell] - actual.rsrp[fault.cell]
        for actual, twin in pairs
        if fault.cell in actual.rsrp.keys() & twin.rsrp
    } == {0}
    assert fault.first_witness == next((twin.ts for _, twin in pairs if twin.serving == fault.cell), None)


def test_a_power_cut_takes_every_small_cell_near_one():
    run, _ = whole(faps=60, power_cuts=1, power_cut_m=160)
    faps = [info for cell, info in run.inventory.cells.items() if cell.startswith("fap")]
    circles = [{info.cell for info in faps if info.metres_from(centre) <= 160} for centre in faps]
    assert len(run.faults) > 2
    assert {fault.cell for fault in run.faults} in circles
    assert len({fault.start for fault in run.faults}) == 1


def test_faults_come_after_learning_and_leave_a_cell_time_to_recover():
    run, _ = whole(faps=5, hours=6, learn_hours=1, outages=12, degraded=6, not_serving=6)
    assert len(run.faults) == 24
    assert all(run.start + 3600 <= fault.start and fault.end < run.start + 6 * 3600 for fault in run.faults)
    for one, later in itertools.combinations(run.faults, 2):
        assert one.cell != later.cell or later.start - one.end >= 600
    assert run.truth().cell_days == pytest.approx(6 * 6 / 24)


@pytest.mark.parametrize(("changes", "advice"), [({"hours": 2}, "raise --hours"), ({"outages": 500}, "do not fit")])
def test_faults_that_cannot_be_placed_are_refused(changes, advice):
    with pytest.raises(InputError, match=advice):
        simulate(PRESETS["tiny"].but(**changes), 1)


class Clock:
    def __init__(self, now):
        self.time = now

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += 40 * seconds


def test_a_live_town_sends_the_past_at_once_and_the_rest_when_due():
    town = PRESETS["tiny"].but(late_share=0.2, sensing_period_s=60, learn_hours=0.5, hours=1.5)
    run, unpaced = (simulate(town, 3, endless=True) for _ in range(2))
    learned = run.start + 1800
    clock = Clock(learned)
    struck = []
    reports = []
    observations = []
    for stretch in in_real_time(run, lambda fault: struck.append((clock.time, fault)), clock.now, clock.sleep):
        assert clock.time == learned or clock.time - 10 <= stretch.until
        assert all(ts <= clock.time + 0.001 for ts in [*stretch.reports.ts, *(o.ts for o in stretch.observations)])
        reports += plain(stretch.reports)
        observations += stretch.observations
        if stretch.until >= learned + 7200:
            break
    expected = list(itertools.takewhile(lambda each: each.until <= learned + 7200, unpaced))
    assert reports == [report for stretch in expected for report in plain(stretch.reports)]
    assert observations == [observation for stretch in expected for observation in stretch.observations]

    opening = struck[0][1]
    assert (opening.kind, opening.start) == ("outage", learned + 15)
    assert opening.first_witness < opening.start + town.period_s
    assert len(struck) == 1 + 2 * town.outages
    assert all(0 <= told - fault.start <= 10 for told, fault in struck)
