import pytest

from femtowatch.processors.alerting import alarms
from femtowatch.simulator.evaluation.scoring import score, summarise
from femtowatch.simulator.truth import Fault, Truth
from femtowatch.topics.errors import InputError

TRUTH = Truth(10, [Fault("a", "outage", 1000, 2000, 1004)])


def alarm(cell, kind, raised, cleared=None):
    event = alarms.raised(cell, kind, raised, None, {})
    return [event, alarms.cleared(event, cleared, None, "heard")] if cleared else [event]


@pytest.mark.parametrize(
    ("events", "delay_s", "false", "early"),
    [
        ([], None, 0, 0),
        (alarm("a", "outage", 1012, 2001), 12, 0, 0),
        (alarm("a", "outage", 2060), 1060, 0, 0),
        (alarm("a", "outage", 2061), None, 1, 0),
        (alarm("a", "outage", 999, 2001), None, 1, 0),
        (alarm("b", "outage", 1012), None, 1, 0),
        (alarm("a", "degraded", 1012), None, 0, 0),
        (alarm("a", "degraded", 1012, 1020) + alarm("a", "outage", 1020), 20, 0, 0),
        (alarm("a", "outage", 1600) + alarm("a", "outage", 1012, 1500), 12, 1, 1),
        ([{"event": "feed_stalled", "ts": 1100}], None, 0, 0),
    ],
)
def test_histories(events, delay_s, false, early):
    result = score(TRUTH, events)
    assert (result.found()["median_s"], len(result.false_alarms), result.cleared_early) == (delay_s, false, early)
    assert result.limit()["median_s"] == 4


def test_faults_never_found_count_in_every_figure():
    never = float("inf")
    assert summarise([5, 100, 400, never, never]) == {
        "faults": 5,
        "within_60s": 0.2,
        "within_300s": 0.4,
        "found": 0.6,
        "median_s": 400,
    }
    assert summarise([5, never, never])["median_s"] is None


def test_runs_add_up():
    total = score(TRUTH, alarm("a", "outage", 1012)) + score(TRUTH, alarm("b", "outage", 1012))
    assert (total.found()["found"], total.false_alarms_per_cell_day) == (0.5, 1 / 20)


def test_a_truth_file_reads_back_with_or_without_a_byte_order_mark(tmp_path):
    TRUTH.write(path := tmp_path / "truth.json")
    assert Truth.read(path) == TRUTH
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    assert Truth.read(path) == TRUTH


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cell,start", "malformed"),
        ('{"faults": []}', "cell_days"),
        ('{"cell_days": -1, "faults": []}', "cell_days"),
        ('{"cell_days": 1, "faults": [{"cell": "a", "kind": "dead", "start": 1, "end": 2}]}', "kind"),
        ('{"cell_days": 1, "faults": [{"cell": "a", "kind": "outage", "start": 2, "end": 1}]}', "end after"),
    ],
)
def test_a_bad_truth_file_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        Truth.read(path)


def test_an_alarm_of_the_wrong_kind_is_counted_beside_the_right_one():
    wrong = alarm("a", "degraded", 1012, 1020)
    result = score(TRUTH, wrong + alarm("a", "outage", 1020))
    assert result.wrong_kind == [(TRUTH.faults[0], wrong[0])]
    assert (result.found()["found"], result.false_alarms) == (1, [])
    assert score(TRUTH, alarm("a", "outage", 1020)).wrong_kind == []
