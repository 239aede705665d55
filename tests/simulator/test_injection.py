from collections import Counter

import pytest

from femtowatch.simulator.evaluation.injection import inject, inject_scans, plan
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import Fault
from femtowatch.topics import scans
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Scan
from tests.simulator.reports import START, batch_of, plain, whole

# `a` and `b` serve in this recording, `far` never does, and its floor is -120.
BEFORE = [(0, "u", "a", {"a": -80, "far": -120}), (1, "u", "b", {"b": -80})]


@pytest.mark.parametrize(
    ("kind", "report", "expected", "witnessed"),
    [
        ("outage", ("b", {"b": -80, "a": -90}), ("b", {"b": -80}), True),
        ("outage", ("b", {"b": -80, "far": -70}), ("b", {"b": -80, "far": -70}), False),
        ("outage", ("a", {"a": -80, "far": -99, "b": -90}), ("b", {"far": -99, "b": -90}), True),
        ("outage", ("a", {"b": -90}), ("b", {"b": -90}), True),
        ("outage", ("a", {"a": -80, "far": -85, "b": -90}), None, True),
        ("outage", ("a", {"a": -80}), None, True),
        ("degraded", ("a", {"a": -80, "b": -88}), ("a", {"a": -90, "b": -88}), True),
        ("degraded", ("a", {"a": -80, "b": -85}), ("b", {"a": -90, "b": -85}), True),
        ("degraded", ("b", {"b": -80, "a": -115}), ("b", {"b": -80}), True),
        ("not_serving", ("a", {"a": -80, "b": -90}), ("b", {"a": -80, "b": -90}), True),
        ("not_serving", ("b", {"a": -95, "b": -90}), ("b", {"a": -95, "b": -90}), False),
    ],
)
def test_what_a_fault_does_to_a_report(kind, report, expected, witnessed):
    fault = Fault("a", kind, START + 10, START + 20, drop_db=10 * (kind == "degraded"))
    recording = batch_of([*BEFORE, (10, "u", *report), (20, "u", *report)])
    changed = plain(inject(recording, [fault]))
    assert [each[2:] for each in changed[2:-1]] == ([expected] if expected else [])
    assert [*changed[:2], changed[-1]] == [plain(recording)[row] for row in (0, 1, 3)]
    assert fault.first_witness == (START + 10 if witnessed else None)


def test_a_phone_can_be_kept_on_a_cell_of_another_site():
    recording = batch_of([(10, "u", "a", {"a": -80, "far": -85})])
    (report,) = plain(inject(recording, [Fault("a", "outage", START, START + 20)], any_cell_serves=True))
    assert report[2:] == ("far", {"far": -85})


def test_an_injected_outage_is_a_simulated_one_where_lists_are_never_full():
    town = {"max_neighbours": 32, "noise_db": 0, "miss_rate": 0, "hysteresis_db": 0, "dynamic_range_db": 125}
    run, simulated = whole(outages=4, drop_share=0, **town)
    witnesses = [fault.first_witness for fault in run.faults]
    injected = inject(whole(**town)[1], run.faults, any_cell_serves=True)
    for ours, real in zip(plain(injected), plain(simulated), strict=True):
        assert (ours.ts, ours.rsrp, ours.rsrp[ours.serving]) == (real.ts, real.rsrp, real.rsrp[real.serving])
    assert [fault.first_witness for fault in run.faults] == witnesses


def test_the_plan_takes_the_most_heard_cells_after_learning():
    _, batch = whole()
    faults = plan(batch, Town(outages=3, learn_hours=0.5, fault_s=600), seed=1)
    heard = Counter(cell for report in plain(batch) for cell in report.rsrp)
    assert {fault.cell for fault in faults} == {cell for cell, _ in heard.most_common(3)}
    assert all(batch.ts[0] + 1800 <= fault.start and fault.end < batch.ts[-1] for fault in faults)
    with pytest.raises(InputError, match="--learn-hours"):
        plan(batch, Town(learn_hours=2), seed=1)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("outage", [("b", {"c": -120})]),
        ("degraded", [("a", {"b": -90}), ("b", {"a": -90, "c": -120})]),
        ("not_serving", [("a", {"b": -90}), ("b", {"a": -80, "c": -120})]),
    ],
)
def test_what_a_fault_does_to_scans(kind, expected):
    heard = {"a": {"b": -90}, "b": {"a": -80, "c": -120}}
    recording = [Scan(START + at, sensor, rsrp) for at in (0, 10, 20) for sensor, rsrp in heard.items()]
    changed = inject_scans(scans.batch_of(recording), [Fault("a", kind, START + 10, START + 20, drop_db=10)])
    assert [(scan.sensor, scan.rsrp) for scan in changed[2:-2]] == expected
    assert changed[:2] + changed[-2:] == recording[:2] + recording[-2:]
