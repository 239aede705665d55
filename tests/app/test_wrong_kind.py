from femtowatch.commands.demo.run import _print_outcomes
from femtowatch.commands.evaluate.contests import _print_table
from femtowatch.evaluation import comparison as evaluation
from femtowatch.processors.alerting import alarms
from femtowatch.simulator.evaluation.scoring import score
from femtowatch.simulator.truth import Fault, Truth

SCORE = score(
    Truth(10, [Fault("a", "degraded", 1000, 2000, 1004)]),
    [alarms.raised("a", "outage", 1010, None, {}), alarms.raised("a", "degraded", 1030, None, {})],
)


def test_the_demo_gives_it_a_row(capsys):
    _print_outcomes(SCORE)
    printed = capsys.readouterr().out
    (row,) = (line.split() for line in printed.splitlines() if line.endswith("wrong kind"))
    assert (row[:2], row[3]) == (["a", "degraded"], "outage")
    assert "Alarms of the wrong kind: 1." in printed


def test_evaluate_counts_it_under_the_kind_of_the_fault(capsys):
    records = list(evaluation.Result(evaluation.DEFAULT, 0.001, SCORE).records())
    assert {record["kind"]: record["wrong_kind"] for record in records} == {"outage": 0, "degraded": 1}
    _print_table(records)
    assert "WRONG KIND" in capsys.readouterr().out
