import numpy as np
import pytest

from benchmarks.impact import compared
from femtowatch.processors.alerting import alarms
from femtowatch.processors.alerting.open_alarms import OpenAlarms
from femtowatch.processors.impact.counter import TrafficCounter
from femtowatch.processors.impact.stage import Impact
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts, dumps, loads
from femtowatch.simulator.town import PRESETS
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.messages import Report
from femtowatch.topics.times import zone_named
from femtowatch.topics.triggers import Triggers
from tests.processors.cod.test_method import AWAY, BY_DEAD_FAP1, BY_FAP1, COD, NEAR, feed
from tests.support import town

MIDNIGHT = 1_767_571_200.0  # before a Monday
HOUR = 3600
DAY = 86_400


class Learner:
    """Both parts, with no detector between them."""

    def __init__(self, max_cells=100, inventory=None):
        self.counter = TrafficCounter(max_cells)
        self.impact = Impact(max_cells, inventory or Inventory())
        self.alarms = OpenAlarms(self.impact, inventory or Inventory())
        self.parts = Parts(counter=self.counter, impact=self.impact)

    def hear(self, *feeds):
        batch = ReportDecoder().build(sorted((one for feed in feeds for one in feed), key=lambda one: one.ts))[0]
        rows = self.counter.process(batch, batch.ts, Triggers.empty())
        assert not any(map(len, self.impact.learn_from(rows)))
        return self

    def alarm(self, cell, at_s, kind="outage"):
        return self.alarms.process([alarms.raised(cell, kind, MIDNIGHT + at_s, None, {})], np.empty(0))[0]

    def changes(self, start_s, end_s):
        events = self.alarms.process([], MIDNIGHT + np.arange(start_s, end_s, 60.0))
        return [(event["cell"], event["severity"], (event["ts"] - MIDNIGHT) // HOUR) for event in events]


def served(cell, start_s, end_s, every_s=60, ue="phone", **others):
    return [Report(MIDNIGHT + at, cell, {cell: -70} | others, ue) for at in range(start_s, end_s, every_s)]


def test_an_alarm_says_who_covers_and_how_much_worse():
    inventory = Inventory({"a": CellInfo("a", "Mill Lane", other={"Vendor": "Acme"})})
    feeds = [
        served("a", 0, 2 * HOUR, 30, "kitchen", b=-95, c=-100),
        served("a", 0, 2 * HOUR, 60, "attic", b=-110, c=-100),
        served("a", 0, 2 * HOUR, 60, "cellar", b=-130),
    ]
    alarm = Learner(inventory=inventory).hear(*feeds).alarm("a", 2 * HOUR - 1)
    assert alarm["impact"]["usual_reports_per_hour"] == pytest.approx(240, rel=0.02)
    assert alarm["impact"]["covering_cells"] == [
        {"cell": "b", "share": 0.5, "rsrp_dbm": -95, "loss_db": 25},
        {"cell": "c", "share": 0.25, "rsrp_dbm": -100, "loss_db": 30},
    ]
    assert (alarm["impact"]["no_cover_share"], alarm["severity"]) == (0.25, "critical")
    assert "b (50%, 25 dB weaker)" in alarm["impact"]["summary"]
    assert alarm["inventory"] == {"name": "Mill Lane", "Vendor": "Acme"}


def test_a_phone_that_often_leaves_its_neighbours_out_still_has_cover():
    learner = Learner().hear(served("a", 0, HOUR, 60, b=-90), served("a", 10, HOUR, 20))
    assert learner.alarm("a", HOUR)["impact"]["no_cover_share"] == 0


def test_what_is_unknown_is_said_and_is_critical():
    learner = Learner(inventory=Inventory({"b": CellInfo("b")})).hear(served("a", 0, HOUR))
    never_serving = learner.alarm("b", HOUR)
    no_lists = learner.alarm("a", HOUR)
    assert never_serving["impact"]["usual_reports_per_hour"] is no_lists["impact"]["no_cover_share"] is None
    assert "cover is unknown" in no_lists["impact"]["summary"]
    assert never_serving["severity"] == no_lists["severity"] == "critical"


def test_a_cell_that_never_served_is_someone_elses_until_it_does():
    learner = Learner().hear(served("a", 0, HOUR, b=-90))
    alarm = learner.alarm("b", HOUR)
    assert (alarm["severity"], alarm["foreign"]) == ("warning", True)
    learner.hear(served("b", HOUR, 2 * HOUR))
    assert learner.changes(2 * HOUR, 3 * HOUR) == [("b", "critical", 2)]


def test_no_cell_is_someone_elses_before_any_is_known_or_when_there_is_no_room():
    assert Learner().alarm("a", 0)["severity"] == "critical"
    crowded = Learner(max_cells=2).hear(*(served(cell, 0, HOUR) for cell in "abc"))
    assert crowded.alarm("c", HOUR)["severity"] == "critical"


def week(days, inventory=None):
    homes = [served(f"home-{number}", 0, days * DAY, 300, macro=-90) for number in range(4)]
    office = [served("office", day * DAY + 9 * HOUR, day * DAY + 17 * HOUR, 20) for day in range(5)]
    office = [[report for report in day if report.ts % DAY // HOUR != 14] for day in office]  # a lull changes nothing
    return Learner(inventory=inventory).hear(*homes, *office)


def test_severity_follows_the_hours_of_working_days():
    learner = week(7)
    assert learner.alarm("office", 7 * DAY + 5 * HOUR)["severity"] == "minor"
    assert learner.changes(7 * DAY + 5 * HOUR, 8 * DAY) == [("office", "critical", 177), ("office", "minor", 185)]
    noon = learner.alarm("office", 8 * DAY + 12 * HOUR, "degraded")
    assert noon["impact"]["usual_reports_per_hour"] == pytest.approx(180, rel=0.05)
    assert (noon["severity"], noon["impact"]["unknown"]) == ("major", [])


@pytest.mark.parametrize(("zone", "severity"), [("UTC", "minor"), ("+14:00", "critical")])
def test_one_saturday_shows_that_an_office_is_empty_on_sunday(zone, severity):
    learner = week(6, Inventory(zone=zone_named(zone)))
    assert learner.alarm("office", 6 * DAY + 12 * HOUR)["severity"] == severity
    assert learner.alarm("home-0", 6 * DAY + 12 * HOUR)["severity"] == "major"


def test_a_covering_cell_counts_only_while_it_is_up():
    learner = Learner().hear(served("a", 0, HOUR, b=-90), served("b", 0, HOUR, macro=-90))
    assert learner.alarm("a", HOUR)["severity"] == "major"
    other = learner.alarm("b", HOUR)
    assert learner.changes(HOUR, HOUR + 120) == [("a", "critical", 1)]
    assert learner.alarms.open()[0]["impact"]["covering_cells"] == []
    learner.alarms.process([alarms.cleared(other, MIDNIGHT + HOUR + 120, None, "")], np.empty(0))
    assert learner.changes(HOUR + 120, HOUR + 240) == [("a", "major", 1)]


def test_a_covering_cell_in_maintenance_does_not_count():
    inventory = Inventory({"b": CellInfo("b", maintenance=("00:30-02:00",))})
    assert Learner(inventory=inventory).hear(served("a", 0, HOUR, b=-90)).alarm("a", HOUR)["severity"] == "critical"


def test_neither_a_stall_nor_an_outage_lowers_the_usual_traffic():
    learner = Learner().hear(served("a", 0, HOUR), served("b", 0, HOUR))
    learner.hear(served("a", 9 * HOUR, 10 * HOUR), served("b", 9 * HOUR, 10 * HOUR))
    alarm = learner.alarm("a", 10 * HOUR)
    learner.hear(served("b", 10 * HOUR, 20 * HOUR))
    (clear,) = learner.alarms.process([alarms.cleared(alarm, MIDNIGHT + 20 * HOUR, 0, "")], np.empty(0))
    assert (clear["severity"], clear["impact"]) == (alarm["severity"], alarm["impact"])
    assert learner.impact.of("a", MIDNIGHT + 9 * HOUR)["usual_reports_per_hour"] == pytest.approx(60, rel=0.1)


def test_a_clock_that_goes_back_loses_nothing():
    learner = Learner().hear(served("a", DAY, DAY + HOUR))
    learner.counter.shift_times(-DAY)
    learner.impact.shift_times(-DAY)
    learner.hear(served("a", HOUR, 3 * HOUR))
    assert learner.alarm("a", 3 * HOUR - 1)["impact"]["usual_reports_per_hour"] == pytest.approx(60, rel=0.05)


def test_ids_that_keep_changing_leave_state_bounded_and_make_room():
    learner = Learner(max_cells=16)
    sizes = []
    for day in range(12):
        learner.hear(*(served(f"{day}-{n}", day * DAY, day * DAY + HOUR, macro=-90) for n in range(12)))
        sizes.append(sum(array.nbytes for array in learner.parts.snapshot().values()))
    assert max(sizes[6:]) < 1.1 * max(sizes[:6])
    learner.hear(served("last", 14 * DAY, 14 * DAY + HOUR, macro=-90))
    assert learner.alarm("last", 14 * DAY + HOUR)["impact"]["covering_cells"][0]["cell"] == "macro"


@pytest.mark.parametrize("seed", range(3))
def test_cuts_restarts_and_the_order_of_lists_change_nothing(seed):
    rng = np.random.default_rng(seed)
    reports = [
        Report(
            MIDNIGHT + 5 * at, "a", {"a": -70} | {f"n{n}": -90 - int(rng.integers(2)) for n in range(9)}, f"p{at % 7}"
        )
        for at in range(1500)
    ]
    whole = Learner().hear(reports)
    learner = Learner()
    for part in np.split(np.arange(len(reports)), np.sort(rng.choice(np.arange(1, len(reports)), 8, replace=False))):
        stored = dumps(learner.parts.snapshot())
        learner = Learner()
        learner.parts.restore(loads(stored))
        some = reports[part[0] : part[-1] + 1]
        learner.hear([Report(one.ts, "a", dict(reversed(one.rsrp.items())), one.ue * 2) for one in some])
    assert learner.alarm("a", 7500) == whole.alarm("a", 7500)


@pytest.mark.parametrize("settings", [DetectorSettings(), COD], ids=["calibrated", "cod"])
def test_impact_changes_no_alarm(settings, monkeypatch):
    def run():
        return town.alarms(town.events_of([reports], Pipeline(settings, inventory=NEAR)))

    reports = town.reports()
    if settings.method == "cod":
        lists = [BY_FAP1, AWAY] * 2000 + [BY_DEAD_FAP1, AWAY] * 20
        reports = ReportBatch.concatenate([feed([BY_FAP1] * 20, MIDNIGHT - 5, "fap1"), feed(lists, MIDNIGHT)])
    counted = run()
    monkeypatch.setattr(TrafficCounter, "process", lambda self, batch, stamps, triggers: triggers)
    assert any(alarm["impact"]["covering_cells"] for alarm in counted)
    assert [alarm | {"impact": 0, "severity": 0} for alarm in counted] == [
        alarm | {"impact": 0, "severity": 0} for alarm in run()
    ]


def test_impact_matches_the_simulators_truth():
    found = list(compared(PRESETS["busy"].but(faps=60, hours=5, learn_hours=3, start_hour=13, outages=30), seed=7))
    covering = [one.covering_is_right for one in found if one.covering_is_right is not None]
    assert len(covering) >= 20 and np.mean(covering) >= 0.8
    assert np.mean([0.5 <= one.traffic_ratio <= 2 for one in found]) >= 0.8


def test_a_dead_cell_shows_its_alarms_level_and_no_heard_one():
    first = town.alarms(town.expected())[0]
    reports = town.reports()
    pipeline = Pipeline()
    pipeline.push(reports.take(np.flatnonzero(reports.ts < first["ts"] + 60)))
    table = pipeline.cells()
    row = pipeline.cells().names.index(first["cell"])
    assert first in pipeline.open_alarms()
    assert table.expected_dbm[row] == first["evidence"]["expected_dbm"] and np.isnan(table.heard_dbm[row])
    assert table.reports_per_hour[row] > 0
