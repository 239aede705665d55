import pytest

from femtowatch import Detector
from tests.support.street import HOUR, START, alarms, dead, lowered, seconds, story, street

FAULT = (2 * HOUR, 2.5 * HOUR)
END = 3 * HOUR


def once(kind, cell="fap-3"):
    return [("raised", kind, cell), ("cleared", kind, cell)]


@pytest.mark.parametrize("seed", range(3))
def test_an_outage_is_raised_in_seconds_on_that_cell_alone(seed):
    raised, cleared = events = alarms(street(0, END, dead("fap-3", *FAULT), seed))
    assert story(events) == once("outage")
    assert 0 < seconds(raised) - FAULT[0] < 20
    assert 0 <= seconds(cleared) - FAULT[1] < 20
    assert raised["id"] == cleared["id"]


def test_an_alarm_shows_its_evidence_and_no_phone_id():
    raised, _ = alarms(street(0, END, dead("fap-3", *FAULT)))
    evidence = raised["evidence"]
    assert START + FAULT[0] - 5 < raised["last_heard"] < START + FAULT[0]
    assert evidence["log_likelihood_ratio"] >= evidence["threshold"] > 10
    assert evidence["trace"][-1][1] == pytest.approx(evidence["log_likelihood_ratio"], abs=0.11)
    assert evidence["phones"] >= 2
    assert set(evidence["faps"]) <= {"fap-1", "fap-2", "fap-4", "fap-5", "mbs-a", "mbs-b"}
    assert -110 < evidence["expected_dbm"] < -55
    assert evidence["observed_dbm"] is None
    assert "phone-" not in str(raised)


@pytest.mark.parametrize("seed", range(3))
def test_a_drop_in_power_is_degraded(seed):
    raised, cleared = events = alarms(street(0, END, lowered("fap-3", 15, *FAULT), seed))
    assert story(events) == once("degraded")
    assert seconds(raised) < FAULT[1] <= seconds(cleared)
    assert raised["evidence"]["expected_dbm"] - raised["evidence"]["observed_dbm"] == pytest.approx(15, abs=8)


def test_a_cell_that_is_heard_but_serves_nobody_is_not_serving():
    def asleep(now, levels):
        return ["fap-3"] if FAULT[0] <= now < FAULT[1] else None

    raised, cleared = events = alarms(street(0, END, asleep))
    assert story(events) == once("not_serving")
    assert seconds(raised) < FAULT[1] <= seconds(cleared)


def test_a_cell_that_never_served_these_phones_is_not_asleep():
    assert alarms(street(0, END, lambda now, levels: ["fap-3"])) == []


def test_two_neighbours_that_die_together_are_both_found_and_nothing_else():
    def power_cut(now, levels):
        dead("fap-3", *FAULT)(now, levels)
        dead("fap-4", *FAULT)(now, levels)

    assert sorted(story(alarms(street(0, END, power_cut)))) == sorted(once("outage") + once("outage", "fap-4"))


@pytest.mark.parametrize(("change", "kind"), [(dead, "outage"), (lambda n, *span: lowered(n, 15, *span), "degraded")])
def test_a_fault_that_outlasts_the_benchmark_is_not_learned_as_normal(change, kind):
    end = 40 * HOUR
    events = alarms(street(0, end + 2 * HOUR, change("fap-3", 4 * HOUR, end), period_s=20, call_s=100))
    assert story(events) == once(kind)
    assert seconds(events[1]) >= end


def test_slow_drift_is_followed():
    def drift(now, levels):
        levels["fap-3"] -= 12 * now / (72 * HOUR)

    assert alarms(street(0, 72 * HOUR, drift, period_s=40)) == []


@pytest.mark.parametrize("gap_s", [600, 30 * 86_400])
def test_a_pause_neither_raises_nor_clears(gap_s):
    outage = dead("fap-3", FAULT[0], END + gap_s + 600)
    before = street(0, END, outage)
    after = street(END + gap_s, END + gap_s + 1200, outage)
    events = alarms(before, after)
    assert story(events) == once("outage")
    assert seconds(events[1]) >= END + gap_s + 600


def test_a_new_cell_is_learning_then_watched():
    def installed_then_dead(now, levels):
        dead("fap-3", 0, HOUR)(now, levels)
        dead("fap-3", *FAULT)(now, levels)

    def state(detector):
        return {status.cell: status.state for status in detector.cells()}.get("fap-3")

    detector = Detector()
    states = []
    for span in [(0, HOUR), (HOUR, HOUR + 10), (HOUR + 10, FAULT[0]), (FAULT[0], FAULT[1]), (FAULT[1], END)]:
        detector.process(street(*span, installed_then_dead))
        states.append(state(detector))
    assert states == [None, "learning", "healthy", "faulty", "healthy"]


def test_a_cell_that_nobody_is_near_is_unobserved_and_forgotten_after_a_month():
    def elsewhere(start_s, end_s):
        for at in range(int(start_s), int(end_s), 300):
            yield {"ts": START + at, "ue": f"u{at % 7}", "serving": "far", "rsrp": {"far": -70 - at % 11}}

    detector = Detector()
    assert alarms(street(0, HOUR), elsewhere(HOUR, 3 * HOUR), detector=detector) == []
    detector.finish()
    assert {status.state for status in detector.cells() if status.cell != "far"} == {"unobserved"}
    assert alarms(elsewhere(3 * HOUR, 33 * 24 * HOUR), detector=detector) == []
    assert [status.cell for status in detector.cells()] == ["far"]


@pytest.mark.parametrize("period_s", [0.12, 60])
def test_any_report_period_will_do(period_s):
    start = 1500 * period_s
    end = 2000 * period_s
    feed = street(0, end + 300 * period_s, dead("fap-3", start, end), period_s=period_s, call_s=40 * period_s)
    detector = Detector()
    assert story(alarms(feed, detector=detector) + detector.finish()) == once("outage")


def test_stale_readings_are_no_new_evidence():
    def repeated(report):
        return [report | {"ts": report["ts"] + 0.01 * copy} for copy in range(5)]

    assert alarms(*map(repeated, street(0, HOUR))) == []


def test_a_flood_of_new_cells_in_one_batch_leaves_known_cells_watched():
    flood = [
        {"ts": START + HOUR + at / 100, "ue": f"u{at}", "serving": f"x{at}", "rsrp": {f"x{at}": -80, f"y{at}": -90}}
        for at in range(40_000)
    ]
    detector = Detector(max_cells=2000)
    assert story(alarms(street(0, END, dead("fap-3", *FAULT)), flood, detector=detector)) == once("outage")
    assert len(detector.cells()) <= 2000
