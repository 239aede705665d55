import math

import numpy as np
import pytest
from msgspec.structs import replace

from femtowatch.processors.sensing.arrays import Step
from femtowatch.processors.sensing.outage.change_point import ChangeDetector
from femtowatch.processors.sensing.parameters import DEFAULTS
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.topics.messages import Observation, Scan, TotalPower
from femtowatch.topics.triggers import Kind
from tests.support.scanned_street import BACK, CELLS, FALL, START, alarms, feed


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


def street(loss_db=math.inf, **options):
    """Scans so rare that only the totals can show an outage."""
    return feed(loss_db, **{"scan_s": 900, "total_s": 20} | options)


def raised_s(messages):
    """By cell, the time from the fall to an alarm that came before scans could have given it."""
    delays = {each["cell"]: each["ts"] - FALL for each in alarms(messages) if each["event"] == "raised"}
    return {cell: delay_s for cell, delay_s in delays.items() if delay_s < 300}


@pytest.mark.parametrize("period_s", [7, 45, 60])
def test_an_outage_is_raised_within_three_periods_or_a_minute(period_s):
    delays_s = raised_s(street(total_s=period_s))
    assert delays_s.keys() == {"c2"} and 0 < delays_s["c2"] <= max(3 * period_s, 60)


@pytest.mark.parametrize("loss_db", [15, 30])
def test_a_cell_whose_own_sensor_goes_on_is_not_called_dead(loss_db):
    assert raised_s(street(loss_db, silent=())) == {}


def test_a_cell_with_no_sensor_is_judged_by_the_totals_alone():
    def pair(loss_db):
        """Two sensors that hear little but c2."""
        rng = np.random.default_rng(0)
        messages = []
        for ts in np.arange(START, FALL + 200, 20).tolist():
            for sensor in "xy":
                level_dbm = -80 - (loss_db if ts >= FALL else 0)
                messages += [Scan(ts, sensor, {"c2": -80.0})] if ts % 900 == 0 and ts < FALL else []
                total_dbm = 10 * math.log10(600 * 10 ** (level_dbm / 10) + 1e-10) + rng.normal(0, 0.2)
                messages.append(TotalPower(ts, sensor, "b", total_dbm))
        return messages

    assert raised_s(pair(math.inf)).keys() == {"c2"}
    assert raised_s(pair(3)) == {}


def test_a_small_fall_as_a_sensor_stops_is_no_outage():
    assert raised_s(street(1.2)) == {}


def test_a_faint_cell_is_found_because_its_own_sensor_stops():
    """It makes a fifth of one total, which is too little to stand out by itself."""

    def found(seed):
        rng = np.random.default_rng(seed)
        messages = []
        for ts in np.arange(START, FALL + 200, 20).tolist():
            for sensor in ["x", "c2", *CELLS[3:]] if ts < FALL else ["x", *CELLS[3:]]:
                heard = {"macro": -80.0} | ({"c2": -86.0} if sensor == "x" and ts < FALL else {})
                messages += [Scan(ts, sensor, heard)] if ts % 900 == 0 and ts < FALL else []
                total_mw = 600 * sum(10 ** (dbm / 10) for dbm in heard.values())
                messages.append(TotalPower(ts, sensor, "b", 10 * math.log10(total_mw) + rng.normal(0, 0.2)))
        return raised_s(messages).keys() == {"c2"}

    assert sum(map(found, range(5))) >= 4


def test_a_change_is_looked_for_where_an_own_sensor_has_stopped():
    """The fall is of four deviations, which a test of the whole band lets pass."""

    def onset(own_sensor):
        detector = ChangeDetector(DEFAULTS.change)
        detector.grow(sensors=2, transmitters=1)
        found = 0
        for number in range(201):
            rows = 1 if number == 200 else 2
            power = np.full(rows, 1 - 0.07 if number == 200 else 1 + 0.01 * (-1) ** number)
            step = Step(np.arange(rows), np.array([[1.0], [0.0]])[:rows], power, np.zeros(rows))
            found = detector.add(number, float(number), step, np.ones(1), found, np.array([own_sensor]))
        return found

    assert (onset(own_sensor=1), onset(own_sensor=-1)) == (200, 0)


def test_a_stop_counts_for_little_where_sensors_often_skip():
    def evidence(skipped_share):
        rng = np.random.default_rng(0)
        messages = [each for each in street() if each.sensor not in ("c0", "c5") or rng.random() >= skipped_share]
        rows = SensingStage(SensingSettings()).process(messages)[1].rows
        return rows["value"][rows["kind"] == Kind.SENSED_OFF].sum()

    assert evidence(0.3) < evidence(0) - 3


def test_a_cell_that_a_scan_lists_is_back_though_the_totals_missed_its_return():
    def is_kept(each):
        return isinstance(each, Scan) or each.ts < FALL + 200 or (each.ts > BACK and each.sensor != "c2")

    def without_the_rise(each):
        is_after = isinstance(each, TotalPower) and each.ts > BACK and each.sensor in ("c1", "c3")
        return replace(each, power_dbm=each.power_dbm - 2.6) if is_after else each

    messages = list(map(without_the_rise, filter(is_kept, street(scan_s=300))))
    assert power_at(messages, FALL + 100)["c2"] == 0
    assert power_at(messages, BACK + 700)["c2"] > 0.3


def test_a_carrier_may_have_more_cells_than_a_band():
    def elsewhere(each):
        each = replace(each, sensor=each.sensor.upper())
        return replace(each, rsrp={c.upper(): dbm for c, dbm in each.rsrp.items()}) if isinstance(each, Scan) else each

    messages = sorted([*street(), *map(elsewhere, street(0, silent=()))], key=lambda each: each.ts)
    stage = SensingStage(SensingSettings(max_band_transmitters=8, max_band_sensors=8))
    estimates, triggers = stage.process(messages)
    assert not stage.dropped and len(estimates[-1].power) == 12
    assert [triggers.names[row["cell"]] for row in triggers.rows if row["kind"] == Kind.SENSED_OFF] == ["c2"]


@pytest.mark.parametrize(("period_s", "every_s"), [(5, 20), (20, 20), (60, 60)])
def test_there_is_an_estimate_every_20_s_or_every_period(period_s, every_s):
    messages = [each for each in street(0, total_s=period_s, scan_s=300, silent=()) if each.ts < START + 1800]
    estimates = SensingStage(SensingSettings(), fusion=False).process(messages)[0]
    assert set(np.diff([each.ts for each in estimates[2:]])) == {every_s}


def test_a_cell_that_shows_in_the_totals_is_watched_within_three_periods():
    triggers = SensingStage(SensingSettings()).process(street(0, silent=()))[1]
    rows = triggers.rows[triggers.rows["kind"] == Kind.WATCHED]
    assert rows["value"][rows["cell"] == triggers.names.index("c2")][-1] == pytest.approx(60, abs=1)


def test_a_band_cannot_pass_for_one_of_totals():
    stage = SensingStage(SensingSettings())
    stage.process([Observation(START + step, "s", "b\0c2", 1.0, {"c2": 1.0}) for step in range(20)])
    stage.finish()
    assert stage.dropped == {"bad_band": 20}
