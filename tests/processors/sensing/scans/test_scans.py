import math

import numpy as np
import pytest
from msgspec.structs import replace

from femtowatch.api.cell_status import statuses
from femtowatch.processors.sensing.parameters import DEFAULTS
from femtowatch.processors.sensing.scans.links import MAX_LINKS, Links
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.processors.state import codec
from femtowatch.streams.local import Pipeline
from femtowatch.topics.messages import Observation, Scan
from femtowatch.topics.triggers import Kind, Triggers
from tests.support.scanned_street import BACK, CELLS, FALL, START, alarms, feed


@pytest.mark.parametrize("silent", [("c2",), ()], ids=["its sensor stops", "its sensor goes on"])
def test_scans_alone_raise_and_clear_an_outage(silent):
    raised, cleared = alarms(feed(silent=silent))
    assert (raised["cell"], raised["kind"], cleared["id"]) == ("c2", "outage", raised["id"])
    assert 0 < raised["ts"] - FALL < 180
    assert 0 < cleared["ts"] - BACK < 400


@pytest.mark.parametrize("loss_db", [3, 15])
def test_a_weak_cell_that_scans_still_list_is_no_outage(loss_db):
    assert [each for each in alarms(feed(loss_db, silent=())) if each["kind"] == "outage"] == []


@pytest.mark.parametrize("silent", [["c2"], ["c1", "c2", "c3"], CELLS[1:], CELLS])
def test_sensors_that_stop_raise_nothing(silent):
    assert alarms(feed(0, total_s=20, silent=silent)) == []


def renamed(scans, since, by_db=0):
    def name(cell, ts):
        return "new" if cell == "c2" and ts > since else cell

    def level(cell, ts, dbm):
        return dbm + by_db * (name(cell, ts) == "new")

    return [
        Scan(s.ts, name(s.sensor, s.ts), {name(c, s.ts): level(c, s.ts, dbm) for c, dbm in s.rsrp.items()})
        for s in scans
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_renamed_cell_raises_nothing_and_its_later_outage_has_the_old_id(seed):
    scans = renamed(feed(seed=seed), FALL - 1800)
    before = Pipeline()
    after = Pipeline()
    events = before.push(None, [scan for scan in scans if scan.ts < FALL - 900])
    after.restore(before.snapshot())
    events += after.push(None, [scan for scan in scans if scan.ts >= FALL - 900]) + after.finish()
    assert [(each["event"], each.get("cell") or each["source"]) for each in events] == [
        ("feed_problem", "c2"),
        ("raised", "c2"),
        ("cleared", "c2"),
    ]
    assert events[0]["code"] == "renamed" and events[1]["ts"] > FALL


def test_a_new_cell_at_another_level_hides_no_outage():
    (raised,) = alarms(renamed(feed(0, silent=()), FALL, by_db=-15))
    assert raised["cell"] == "c2"


def test_an_empty_scan_is_evidence():
    scans = [replace(scan, rsrp={c: dbm for c, dbm in scan.rsrp.items() if c == "c2"}) for scan in feed(silent=())]
    assert [each["cell"] for each in alarms(scans)][:1] == ["c2"]


def test_a_sensor_does_not_vouch_for_its_own_transmitter():
    scans = [replace(scan, rsrp=scan.rsrp | {scan.sensor: -40.0}) for scan in feed(silent=())]
    assert alarms(scans) == alarms(feed(silent=())) != []


def test_scans_say_nothing_of_serving_and_name_only_real_cells():
    triggers = SensingStage(SensingSettings()).process(feed())[1]
    assert not np.isin(triggers.rows["kind"], [Kind.SERVED, Kind.NOT_SERVING]).any()
    assert sorted(triggers.names) == CELLS


def test_a_cell_is_watched_by_sensors_for_as_long_as_they_scan():
    def watched(scans):
        alarms(scans, pipeline := Pipeline())
        return {status.cell: status for status in statuses(pipeline.cells())}["c0"]

    scans = [scan for scan in feed() if scan.ts < FALL]
    assert watched(scans).watched_by == "sensors"
    assert 30 < watched(scans).notice_within_s < 180
    assert watched([scan for scan in scans if scan.ts < START + 3600 or scan.sensor == "c5"]).watched_by == "none"


def rows(triggers):
    names = np.array([*triggers.names, ""])
    return [(*row[:2], names[row[2]], names[row[3]], *row[4:]) for row in triggers.rows.tolist()]


@pytest.mark.parametrize("seed", range(2))
def test_batches_and_restarts_change_nothing(seed):
    cuts = np.random.default_rng(seed).integers([0, 0, 2870, 2880, 2890], [100, 3500, 2900, 2920, 3300]).tolist()
    messages = [replace(each, ts=each.ts // 5 * 5) for each in feed(scan_s=60, total_s=20)]  # so that times tie
    stage = SensingStage(SensingSettings())
    parts = []
    estimates = []
    for first, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        made, triggers = stage.process(messages[first:end])
        estimates = estimates + made
        parts = [*parts, triggers]
        stored = codec.dumps(stage.snapshot())
        stage = SensingStage(SensingSettings())
        stage.restore(codec.loads(stored))
    whole = SensingStage(SensingSettings()).process(messages)
    assert (estimates, rows(Triggers.concatenate(parts))) == (whole[0], rows(whole[1]))
    assert Kind.SENSED_OFF in whole[1].rows["kind"]


def test_a_flood_of_ids_is_bounded_and_keeps_the_usual_sensors():
    links = Links(DEFAULTS, max_sensors=16)
    for at in range(400):
        links.add(Scan(START + at, "usual", {"near": -70.0, f"far-{at}": -120.0}))
        links.add(Scan(START + at, f"junk-{at}", {f"cell-{at}": -90.0}))
    assert len(links.of) <= 16 and len(links.heard_by) <= 16 + MAX_LINKS
    assert links.of["usual"]["near"].hits == 400


def test_scans_correct_stated_gains():
    def error_db(with_scans):
        rng = np.random.default_rng(0)
        truth = np.array([1.0, 0.0, 1.0, 1.0])
        messages = []
        gains = 10 ** rng.normal(0, 0.7, (10, 4))
        errors = rng.normal(0, 0.6, gains.shape)
        stated = gains * 10 ** (errors - errors.mean(axis=0))
        names = ["t0", "t1", "t2", "t3"]
        for step in range(80):
            for sensor, row in enumerate(gains):
                heard = dict(zip(names, (10 * np.log10(row) - 90).tolist(), strict=True))
                messages += [Scan(START + step, f"s{sensor}", heard)] * (with_scans and step == 0)
                listed = dict(zip(names, stated[sensor].tolist(), strict=True))
                messages.append(Observation(START + step, f"s{sensor}", "b", row @ truth + rng.normal(0, 0.01), listed))
        power = SensingStage(SensingSettings()).process(messages)[0][-1].power
        return max(abs(10 * math.log10(power[name] + 1e-9)) for name in ("t0", "t2", "t3"))

    assert error_db(with_scans=True) < 0.2 < 2 < error_db(with_scans=False)


def lone_scans(sensors, hours, off_s=math.inf, seed=0):
    """Each sensor hears `harbour` well, until `off_s`, and two other cells."""
    rng = np.random.default_rng(seed)
    for now in range(0, hours * 3600, 60):
        for sensor in range(sensors):
            usual_dbm = {"c0": -110, "c1": -82} | ({"harbour": -70} if now < off_s else {})
            heard = {cell: round(rng.normal(dbm, 1.5)) for cell, dbm in usual_dbm.items() if rng.random() > 0.03}
            yield Scan(START + now + sensor, f"s{sensor}", heard)


@pytest.mark.parametrize(("sensors", "seed"), [(1, 0), (1, 1), (2, 2), (2, 3)])
def test_one_or_two_sensors_raise_an_outage_as_soon_as_was_promised(sensors, seed):
    scans = list(lone_scans(sensors, 8, 4 * 3600, seed))
    pipeline = Pipeline()
    alarms(scans[: len(scans) // 2], pipeline)
    [promise_s] = [status.notice_within_s for status in statuses(pipeline.cells()) if status.cell == "harbour"]
    [raised] = alarms(scans)
    assert (raised["cell"], raised["kind"]) == ("harbour", "outage")
    assert 0 < raised["ts"] - START - 4 * 3600 <= promise_s < 4 * 3600


def test_a_sensor_that_hears_nothing_any_more_raises_nothing():
    deaf = [replace(scan, rsrp={}) if scan.ts > START + 4 * 3600 else scan for scan in lone_scans(1, 8)]
    assert alarms(deaf) == []


def test_a_sensor_that_stops_is_a_silent_source():
    scans = [scan for scan in lone_scans(2, 6) if scan.sensor == "s0" or not 3 < (scan.ts - START) / 3600 < 5.5]
    pipeline = Pipeline()
    events = pipeline.push(None, scans) + pipeline.finish()
    told = [(event["event"], event["source"], event["summary"][:8]) for event in events]
    assert told == [("feed_problem", "s1", "No scans"), ("feed_problem_over", "s1", "No scans")]
