"""Which of a second run's events are news. An alarm is written as (last heard, raised, cleared)."""

import pytest

from femtowatch.processors.alerting import alarms
from femtowatch.processors.calibrated.mbs.reconcile import still_open, untold


def events(*spans, kind="outage"):
    for last_heard, raised_at, cleared_at in spans:
        yield (alarm := alarms.raised("fap-1", kind, raised_at, last_heard, {}))
        if cleared_at:
            yield alarms.cleared(alarm, cleared_at, cleared_at, "heard again")


@pytest.mark.parametrize(
    ("told", "replayed", "news", "open_since"),
    [
        ([], [(10, 20, 30)], [("raised", 20), ("cleared", 30)], []),
        ([], [(10, 20, None)], [("raised", 20)], [20]),
        ([(10, 25, 31)], [(10, 20, 30)], [], []),
        ([(10, 25, None)], [(10, 20, None)], [], [25]),
        ([(10, 25, None)], [(10, 20, 30)], [("cleared", 30)], []),
        ([(10, 35, None)], [(10, 20, 30)], [("cleared", 35)], []),
        ([(10, 25, None)], [(10, 20, 30), (40, 50, None)], [("cleared", 30), ("raised", 50)], [50]),
        ([(10, 55, None)], [(10, 20, 30), (40, 50, None)], [("raised", 20), ("cleared", 30)], [55]),
        ([(10, 20, 30)], [(40, 50, 60)], [("raised", 50), ("cleared", 60)], []),
        ([(10, 20, None)], [], [], [20]),
    ],
)
def test_news(told, replayed, news, open_since):
    told = list(events(*told))
    found = untold(told, list(events(*replayed)))
    assert [(event["event"], event["ts"]) for event in found] == news
    assert [alarm["ts"] for alarm in still_open(told + found)] == open_since


def test_an_alarm_of_another_kind_is_news():
    replayed = list(events((10, 20, 30), kind="degraded"))
    assert untold(list(events((10, 20, 30))), replayed) == replayed
