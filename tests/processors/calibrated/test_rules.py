"""Each special rule has a case that comes out right with it, and wrong without it."""

from functools import cache

import numpy as np
import orjson
import pytest

from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.triggers import NO_CELL, ROW, Kind, Triggers
from tests.processors.calibrated.test_deceit import liar
from tests.support.offices import OFFICES, offices, without
from tests.support.street import HOUR, START, dead, lowered, merged, seconds, street, usual_levels
from tests.support.writers import iso

CASES = {}
FAULT_S = HOUR


def case(rule):
    return lambda check: CASES.setdefault(rule, check)


def feed(make):
    """Turns a function that gives reports into one that gives their trigger rows. The reports are made once."""
    batch = cache(lambda: ReportDecoder().decode([orjson.dumps(report) for report in make()])[0])

    def triggers(tuning):
        stage = CalibratedTrigger(DetectorSettings(tuning=tuning), Inventory())
        return stage.process(batch(), np.maximum.accumulate(batch().ts))

    return triggers


@cache
def first_hour():
    return list(street(0, FAULT_S))


def then(length_s, *changes):
    """A healthy hour, and then the changes."""
    return first_hour() + list(street(FAULT_S, FAULT_S + length_s, lambda *now: [c(*now) for c in changes] and None))


def home(report):
    return int(report["ue"].split("-")[1])


def rows(*made):
    """Trigger rows of one cell from (seconds, kind, other fields), with a tick in each second."""
    made = sorted([*made, *((at, Kind.TICK, {}) for at in range(1200))], key=lambda row: row[0])
    array = np.zeros(len(made), ROW)
    for row, (at, kind, fields) in zip(array, made, strict=True):
        row["stamp"] = START + at
        row["ts"] = START + at
        row["kind"] = kind
        row["fap"] = NO_CELL
        row["cell"] = NO_CELL if kind == Kind.TICK else 0
        for name, value in fields.items():
            row[name] = value
    return Triggers(["fap-3", "fap-4"], array)


def misses(at, count, every_s=1.0, **fields):
    return [
        (at + n * every_s, Kind.MISSED, {"value": 5, "phone": 1 + n, "expected": -110} | fields) for n in range(count)
    ]


def events(triggers, tuning, inventory=None):
    return CalibratedDecider(DetectorSettings(tuning=tuning), inventory or Inventory()).decide(triggers, frozenset())


def raised(triggers, tuning, inventory=None):
    return [(e["kind"], e["cell"]) for e in events(triggers, tuning, inventory) if e["event"] == "raised"]


def missed_nats(triggers, cell, from_s=FAULT_S):
    all_rows = triggers.rows[(triggers.rows["kind"] == Kind.MISSED) & (triggers.rows["stamp"] >= START + from_s)]
    return all_rows["value"][all_rows["cell"] == triggers.names.index(cell)].sum()


@pytest.mark.parametrize("rule", [name for name in Parameters.dtype.names if name.startswith("rule_")])
def test_the_rule_is_needed(rule):
    check = CASES[rule.removeprefix("rule_")]
    assert (check({}), check({rule: False})) == (True, False)


@feed
def two_weak_neighbours():
    """One is heard all along and one in spells, until both die."""
    rng = np.random.default_rng(0)
    flips = np.cumsum(np.ravel([rng.uniform(30, 60, 200), rng.uniform(10, 50, 200)], "F"))

    def change(now, levels):
        in_spell = np.searchsorted(flips, now) % 2 == 0
        for name, chance in (("steady", 0.2), ("bursty", 0.35 * in_spell)):
            levels[name] = -115 if now < FAULT_S and rng.random() < chance else -200

    return street(0, FAULT_S + 90, change, call_s=5)


@case("burst_bound")
def the_silence_of_a_cell_that_comes_and_goes_proves_less(tuning):
    triggers = two_weak_neighbours(tuning)
    return missed_nats(triggers, "bursty") < 0.6 * missed_nats(triggers, "steady")


@feed
def bare_reports_under_new_ids():
    """A phone lists only the macrocell, at the level that it has where phones hear a small cell."""
    rng = np.random.default_rng(0)
    for now in range(0, int(FAULT_S) + 100, 5):
        rsrp = {"mbs-a": round(rng.normal(-80, 2))}
        if now < FAULT_S and rng.random() < 0.9:
            rsrp["fap-3"] = round(rng.normal(-90, 2))
        yield {"ts": START + now, "ue": f"phone-{now // 10}", "serving": "mbs-a", "rsrp": rsrp}


@case("lone_cell")
def one_level_under_new_ids_raises_nothing(tuning):
    return raised(bare_reports_under_new_ids(tuning), tuning) == []


@case("hold_down")
def a_cell_just_back_from_an_alarm_needs_more_evidence(tuning):
    twice = rows((0, Kind.HEARD, {}), *misses(2, 4), (30, Kind.HEARD, {}), *misses(32, 4))
    return len(raised(twice, tuning)) == 1


@feed
def brief_dip():
    return then(300, lowered("fap-3", 15, FAULT_S, FAULT_S + 120))


@case("correlation_discount")
def a_brief_dip_is_not_degraded(tuning):
    return raised(brief_dip(tuning), tuning) == []


@feed
def recovered_unseen():
    """The phones leave just before the alarm. The one that comes later is at a new place, so its level says nothing."""
    dip = then(150, lowered("fap-3", 15, FAULT_S, np.inf))
    return dip + [
        {"ts": START + FAULT_S + at, "ue": "late", "serving": "mbs-c", "rsrp": {"mbs-c": -70 - at % 3, "fap-3": -100}}
        for at in range(900, 1000, 5)
    ]


@case("still_low")
def a_sum_from_a_past_fault_raises_nothing(tuning):
    return raised(recovered_unseen(tuning), tuning) == []


@feed
def back_stronger():
    return then(900, lowered("fap-3", 15, FAULT_S, FAULT_S + 300), lowered("fap-3", -15, FAULT_S + 300, np.inf))


@case("strong_level")
def a_degraded_cell_that_comes_back_stronger_is_cleared(tuning):
    told = events(back_stronger(tuning), tuning)
    return [event["event"] for event in told] == ["raised", "cleared"] and seconds(told[1]) < FAULT_S + 480


@feed
def one_phone_left():
    steady = street(FAULT_S - 100, FAULT_S + 600, dead("fap-3", FAULT_S, np.inf), call_s=1e6)
    return [r for r in first_hour() if r["ts"] < START + FAULT_S - 100] + [r for r in steady if home(r) == 2]


@case("one_phone_bound")
def one_neighbours_phone_proves_little(tuning):
    return missed_nats(one_phone_left(tuning | {"one_phone_nats": 5}), "fap-3") < 5 + (25 / 15) ** 2


def lied_about(from_s):
    lies = liar(FAULT_S + from_s, FAULT_S + 600, 5, lambda now: usual_levels(2))
    return merged(then(600, dead("fap-3", FAULT_S, np.inf)), lies)


lied_about_at_once = feed(lambda: lied_about(0.5))
lied_about_later = feed(lambda: lied_about(200))


@case("leave_one_phone_out")
def one_phone_does_not_hide_an_outage(tuning):
    return raised(lied_about_at_once(tuning), tuning) == [("outage", "fap-3")]


@case("probation")
def one_phone_does_not_clear_an_outage(tuning):
    return [event["event"] for event in events(lied_about_later(tuning), tuning)] == ["raised"]


@case("kind_in_doubt")
def where_cells_have_degraded_misses_that_a_drop_explains_wait(tuning):
    other = [(at, Kind.DEGRADED, {"cell": 1, "value": 30, "phone": at, "observed": -99}) for at in (1, 2, 30)]
    faint, clear = (rows(*other, (100, Kind.HEARD, {}), *misses(102, 5, observed=nats)) for nats in (5, 2))
    faint_at, clear_at = (seconds(events(each, tuning)[1]) for each in (faint, clear))
    return clear_at < 110 and 900 < faint_at < 1020


@case("in_flight")
def a_cell_that_is_heard_late_needs_more_evidence(tuning):
    late, prompt = (
        rows((60, Kind.HEARD, {"ts": START + ts, "value": 1}), *misses(62, 3, value=5.3)) for ts in (10, 60)
    )
    return raised(late, tuning) == raised(prompt, tuning) == []


@case("grace")
def a_phone_has_time_to_contradict_sensors_and_a_split_second_of_misses(tuning):
    sensed = rows((0, Kind.HEARD, {}), (2, Kind.SENSED_OFF, {"value": 30}), (5.5, Kind.HEARD, {}))
    missed = rows((0, Kind.HEARD, {}), *misses(0.1, 6, 0.05), (0.5, Kind.HEARD, {}))
    return raised(sensed, tuning) + raised(missed, tuning) == []


def planned(**plans):
    return Inventory({"fap-3": CellInfo("fap-3", **plans)})


@case("waking")
def sensors_get_time_to_see_a_cell_wake(tuning):
    slow = rows((101, Kind.HEARD, {}), (130, Kind.SENSED_OFF, {"value": 30}), (160, Kind.SENSED_ON, {}))
    return raised(slow, tuning, planned(maintenance=(f"{iso(START)}/{iso(START + 100)}",))) == []


@case("power_change")
def a_planned_step_down_is_not_sensed_as_off(tuning):
    step = rows((0, Kind.HEARD, {}), (130, Kind.SENSED_OFF, {"value": 30}))
    return raised(step, tuning, planned(power_change=(iso(START + 100),))) == []


@feed
def macrocells_reports_lost():
    """The macrocell serves the phones in the road, but for those that a handover margin keeps on a small cell."""
    rng = np.random.default_rng(0)
    road = []
    for now in range(0, int(2 * HOUR), 2):
        rsrp = {"mbs-a": round(rng.normal(-80, 1)), "fap-0": round(rng.normal(-90, 1))}
        serving = "fap-0" if rng.random() < 0.01 else "mbs-a"
        road.append({"ts": START + now, "ue": f"road-{now}", "serving": serving, "rsrp": rsrp})
    return [report for report in road if report["ts"] < START + FAULT_S or report["serving"] != "mbs-a"]


@case("usual_refusals")
def a_site_whose_reports_are_lost_is_not_asleep(tuning):
    return raised(macrocells_reports_lost(tuning), tuning) == []


@feed
def one_asleep_after_another():
    return street(0, 2.5 * HOUR, lambda now, levels: [f"fap-{int(now // 450) % 8}"] * (now > FAULT_S))


@case("refusal_taken_back")
def sleeping_cells_do_not_make_refusals_normal(tuning):
    return len(raised(one_asleep_after_another(tuning), tuning)) >= 4


@feed
def cut_while_one_end_is_idle():
    cut = then(HOUR, *[dead(f"fap-{number}", FAULT_S, np.inf) for number in range(8)])
    return [report for report in cut if home(report) > 3 or report["ts"] < START + FAULT_S]


@case("power_cut")
def a_power_cut_raises_the_cells_that_no_phone_was_hearing(tuning):
    return sorted(raised(cut_while_one_end_is_idle(tuning), tuning)) == [("outage", f"fap-{n}") for n in range(8)]


@feed
def cut_with_new_phones_only():
    cut = [dead(f"fap-{number}", FAULT_S, np.inf) for number in range(1, 7)]
    return street(FAULT_S - 1200, FAULT_S + 120, lambda *now: [fault(*now) for fault in cut] and None, call_s=5)


@case("suspect_explains_absence")
def dead_cells_do_not_hide_each_other(tuning):
    triggers = cut_with_new_phones_only(tuning)
    in_the_middle, at_the_ends = (sum(missed_nats(triggers, f"fap-{n}") for n in pair) for pair in ((3, 4), (1, 6)))
    return in_the_middle > 0.7 * at_the_ends


@feed
def long_degraded():
    return street(0, 3.5 * HOUR, lowered("fap-3", 15, FAULT_S, 3 * HOUR), period_s=10, call_s=50)


@case("last_resort_level")
def a_fault_that_outlasts_the_benchmark_is_cleared_at_its_end(tuning):
    tuning = tuning | {"blocks_per_cell": 1, "spare_blocks": 1}
    told = events(long_degraded(tuning), tuning)
    return [event["event"] for event in told] == ["raised", "cleared"] and seconds(told[1]) > 3 * HOUR


@feed
def a_router_loses_a_neighbour():
    """It keeps its id, and is the only one that hears the cell."""
    rng = np.random.default_rng(0)
    for now in range(0, int(6 * HOUR), 30):
        usual_dbm = {"mbs-a": -75, "fap-4": -115} | ({"fap-3": -90} if now < 3 * HOUR else {})
        rsrp = {name: round(rng.normal(dbm, 1.5)) for name, dbm in usual_dbm.items()}
        yield {"ts": START + now, "ue": "router", "serving": "mbs-a", "rsrp": rsrp}


@case("fixed_witness")
def one_witness_that_stays_is_enough_in_the_end(tuning):
    return raised(a_router_loses_a_neighbour(tuning), tuning) == [("outage", "fap-3")]


two_files_lost = feed(lambda: without(offices(), OFFICES[:1], 2.25 * HOUR, 2.75 * HOUR))
collector_down = feed(lambda: without(offices(), OFFICES[:3]))


@case("lost_file")
def lost_files_are_no_outage(tuning):
    return raised(two_files_lost(tuning), tuning) == []


@case("stopped_together")
def cells_that_stop_together_are_no_outages(tuning):
    return raised(collector_down(tuning), tuning) == []


def test_a_degraded_cell_that_dies_is_raised_although_a_drop_explains_each_miss():
    def change(now, levels):
        levels["weak"] = -200 if now > 1.5 * HOUR else levels["fap-3"] - 45 - 12 * (now > HOUR)

    triggers = feed(lambda: street(0, 3.5 * HOUR, change))({})
    assert raised(triggers, {})[-2:] == [("degraded", "weak"), ("outage", "weak")]
