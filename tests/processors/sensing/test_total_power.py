import pytest
from msgspec.structs import replace

from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.topics.messages import Scan, TotalPower
from tests.support.scanned_street import BACK, FALL, alarms, feed


@pytest.mark.parametrize("seed", range(3))
def test_total_powers_find_an_outage_between_scans(seed):
    raised, cleared = alarms(feed(scan_s=900, total_s=20, seed=seed))
    assert (raised["cell"], raised["kind"], cleared["id"]) == ("c2", "outage", raised["id"])
    assert 0 < raised["ts"] - FALL <= 60
    assert 0 < cleared["ts"] - BACK <= 90


@pytest.mark.parametrize("seed", range(3))
def test_half_power_is_no_outage(seed):
    assert alarms(feed(3, scan_s=900, total_s=20, silent=(), seed=seed)) == []


@pytest.mark.parametrize("step_db", [-1, -3, -20])
def test_a_step_at_one_sensor_is_no_outage(step_db):
    def spoilt(each):
        is_hit = isinstance(each, TotalPower) and each.sensor == "c0" and each.ts > FALL
        return replace(each, power_dbm=each.power_dbm + step_db) if is_hit else each

    assert alarms(list(map(spoilt, feed(0, scan_s=900, total_s=20, silent=())))) == []


def test_the_estimator_takes_its_gains_from_the_scans():
    estimates = SensingStage(SensingSettings(), fusion=False).process(feed(scan_s=300, total_s=20))[0]
    before, during = (next(each for each in estimates if each.ts > ts) for ts in (FALL - 100, FALL + 100))
    assert before.band == "b"
    assert all(0.5 < power < 2 for power in before.power.values()), before
    assert during.power["c2"] < 0.15 and min(power for cell, power in during.power.items() if cell != "c2") > 0.5


def test_a_halving_shows_in_the_estimates():
    during = power_at(feed(3, scan_s=900, total_s=20, silent=()), FALL + 60)
    assert 0.35 < during["c2"] < 0.7 and min(power for cell, power in during.items() if cell != "c2") > 0.75


def test_a_cell_too_faint_for_the_totals_has_its_usual_power_while_scans_list_it():
    def with_faint_cell(each):
        is_listed = isinstance(each, Scan) and each.ts < FALL
        return replace(each, rsrp=each.rsrp | {"faint": -122.0}) if is_listed else each

    messages = list(map(with_faint_cell, feed(0, scan_s=60, total_s=20, silent=())))
    assert power_at(messages, FALL - 100)["faint"] == pytest.approx(1, abs=0.05)
    assert power_at(messages, FALL + 100)["faint"] == 0


def power_at(messages, ts):
    estimates = SensingStage(SensingSettings(), fusion=False).process(messages)[0]
    return next(each.power for each in estimates if each.ts > ts)
