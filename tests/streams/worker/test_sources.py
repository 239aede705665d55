import math
from types import SimpleNamespace

import pytest

from femtowatch.streams.worker.sources import Sources

HOLDING_BACK = SimpleNamespace(waiting_for=lambda: ["b"])


def test_a_heartbeat_vouches_only_for_what_came_before_the_last_one():
    sources = Sources(["a", "b"], timeout_s=60)
    assert sources.idled("b", 0) == -math.inf
    sources.spoke("a", 100, stamp=5000.0)
    assert sources.idled("b", 250) == -math.inf
    sources.spoke("a", 300, stamp=9000.0)
    assert sources.idled("b", 500) == 5000.0
    assert sources.idled("b", 750) == 9000.0


def test_a_heartbeat_stops_short_of_a_held_report_but_not_for_long():
    sources = Sources(["a", "b"], timeout_s=60)
    sources.spoke("a", 0, stamp=5000.0)
    sources.spoke("b", 0, stamp=4800.0)
    passed = [sources.idled("b", 1000 * second, held_from=4900.0) for second in range(1, 40)]
    assert passed[0] == passed[25] == pytest.approx(4899.999, abs=1e-6)
    assert passed[35] == 5000.0


def test_a_silent_source_times_out_while_another_speaks_whatever_their_clocks_say():
    sources = Sources(["a", "b"], timeout_s=60)
    sources.spoke("b", 9_000_000, stamp=1.0)
    overdue = []
    for second in range(1, 70):
        sources.spoke("a", 1000 * second, stamp=second)
        overdue.append(sources.overdue(HOLDING_BACK))
    assert overdue[55] == []
    assert overdue[65] == ["b"]
    assert sources.overdue(SimpleNamespace(waiting_for=list)) == []


def test_a_stop_of_every_worker_times_nothing_out_and_the_clock_survives_a_restart():
    sources = Sources(["a", "b"], timeout_s=60)
    restored = Sources(["a", "b"], timeout_s=60)
    sources.spoke("a", 1000, stamp=1.0)
    sources.spoke("b", 1000, stamp=1.0)
    restored.restore(sources.snapshot())
    restored.spoke("a", 86_400_000, stamp=2.0)
    assert restored.overdue(HOLDING_BACK) == []
    assert restored.idled("b", 86_400_000) == 1.0


def first_stall_s(has_rows, after_s=None):
    """Of a source that sends rows or a heartbeat every 2 s."""
    sources = Sources(["a"], 60, after_s)
    for second in range(2, 10 * 3600, 2):
        if has_rows(second):
            sources.spoke("a", 1000 * second, stamp=second)
        else:
            sources.idled("a", 1000 * second)
            if sources.is_stalled("a"):
                return second
    return None


@pytest.mark.parametrize(
    ("has_rows", "stalled_at_s"),
    [
        (lambda s: s <= 3600, 3600 + 300),
        (lambda s: s <= 21_600 and s % 900 < 10, 21_600 + 300 + 1.5 * 900),
        (lambda s: s <= 18_000 and s % 3600 < 10, 18_000 + 300 + 1.5 * 3600),
        (lambda s: s % 3600 < 600 and s % 120 == 2, None),
        (lambda s: s <= 7200 and not 100 < s < 3000, 7200 + 300),
    ],
    ids=["live", "quarter-hour files", "hourly files", "sites upload in turn", "one old gap is no habit"],
)
def test_a_stall_is_measured_against_the_feeds_own_period(has_rows, stalled_at_s):
    assert first_stall_s(has_rows) == (stalled_at_s and pytest.approx(stalled_at_s, abs=20))


def test_a_given_limit_holds_from_the_start():
    assert first_stall_s(lambda s: s == 2, after_s=10) == 12
