import numpy as np
import pytest

from femtowatch import Detector
from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import ROW, Kind, Triggers
from tests.support.street import HOUR, START, dead, merged, story, street


def strangers(start_s, end_s):
    for at in range(start_s, end_s, 2):
        yield {"ts": START + at, "ue": f"u{at % 5}", "serving": f"x{at % 80}", "rsrp": {f"x{at % 80}": -80 - at % 7}}


def capacity_notices(events):
    return [event for event in events if event.get("code") == "capacity"]


@pytest.mark.parametrize("method", [{}, {"method": "cod", "cod_range_m": np.inf, "cod_round_s": 30}])
def test_the_limit_is_announced_once_and_is_over_an_hour_after_the_excess(method):
    detector = Detector(max_cells=16, **method)
    events = detector.process(merged(street(0, 5000, period_s=20), strangers(20, 600))) + detector.finish()
    began, ended = capacity_notices(events)
    assert (began["event"], ended["event"], began["id"]) == ("feed_problem", "feed_problem_over", ended["id"])
    assert began["ts"] < START + 40 < START + HOUR + 500 < ended["ts"]
    assert "max_cells" in began["summary"]


def test_cells_that_are_still_being_learned_keep_their_place_in_a_full_table():
    feed = merged(street(0, 1.5 * HOUR, dead("fap-3", HOUR, 1.2 * HOUR)), strangers(6, int(1.5 * HOUR)))
    alarms = [event for event in Detector(max_cells=16).process(feed) if "kind" in event]
    assert story(alarms) == [("raised", "outage", "fap-3"), ("cleared", "outage", "fap-3")]


def test_new_cells_take_the_place_of_ids_that_came_once():
    detector = Detector(max_cells=16)
    detector.process(merged(strangers(0, 80), street(100, 2 * HOUR, period_s=20)))
    assert {f"fap-{home}" for home in range(8)} <= {status.cell for status in detector.cells()}


def test_the_mbs_stage_announces_its_own_limit():
    rows = np.zeros(40, ROW)
    rows["stamp"] = rows["ts"] = START + np.arange(40)
    rows["kind"] = Kind.HEARD
    rows["cell"] = np.arange(40)
    decider = CalibratedDecider(DetectorSettings(max_cells=16), Inventory())
    [notice] = capacity_notices(decider.decide(Triggers([f"c{n}" for n in range(40)], rows), frozenset()))
    assert decider.open_problems() == [notice]


def test_more_cells_than_16_bits_can_number_are_all_heard():
    reports = 350
    cells = 70_000
    ts = START + np.arange(reports) / 10
    start = np.arange(0, cells + 1, cells // reports)
    cell = np.arange(cells, dtype=np.int32)
    phone = np.ones(reports, np.uint64)
    batch = ReportBatch([f"c{n}" for n in cell], ts, phone, cell[start[:-1]], start, cell, np.full(cells, -90, "f4"))
    sent = CalibratedTrigger(DetectorSettings(max_cells=cells), Inventory()).process(batch, ts)
    assert {sent.names[at] for at in sent.rows["cell"][sent.rows["kind"] == Kind.HEARD]} == set(batch.names)
    assert Kind.FULL not in sent.rows["kind"]
    with pytest.raises(InputError, match="1000000"):
        Detector(max_cells=1_000_001)
