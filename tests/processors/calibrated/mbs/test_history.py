"""An outage that begins and ends while a partition is left behind."""

import math
from functools import cache

import orjson
import pytest

from femtowatch.processors.calibrated.mbs import history
from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state import codec
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import Triggers
from femtowatch.topics.wire import Message
from tests.support.street import dead, story, street

STEP_S = 100
LEFT_S = 4000
BACK_S = 5500
END_S = 6400
FAULTS = {"fap-1": (4200, 4500), "fap-4": (4300, 4900), "fap-6": (5000, 5800), "fap-3": (5700, 6100)}


@cache
def messages():
    """By source and step. Partition `a` has homes 0 to 3, and both hear the cells in the middle of the street."""

    def faults(now, levels):
        for name, span in FAULTS.items():
            dead(name, *span)(now, levels)

    sent = {"a": [], "b": []}
    reports = list(street(0, END_S, faults))
    for source, parts in sent.items():
        own = [report for report in reports if (report["ue"][6] < "4") == (source == "a")]
        stage = FapStage(DetectorSettings(), Inventory())
        decoder = ReportDecoder()
        row = 0
        size = len(own) * STEP_S // END_S
        for at in range(0, len(own), size):
            rows = stage.process(decoder.decode([orjson.dumps(report) for report in own[at : at + size]])[0])
            rows = Triggers.concatenate([rows, stage.idle(math.inf)]) if at == 0 else rows
            parts.append(Message(source, row, rows))
            row += len(rows)
    return sent


def run(absent, restart=False):
    def new_stage():
        return MbsStage(DetectorSettings(), Inventory(), ["a", "b"])

    stage = new_stage()
    events = []
    held = []
    for step, both in enumerate(zip(*messages().values(), strict=True)):
        if absent and step == LEFT_S // STEP_S:
            events += stage.leave_behind(absent)
        if restart and step % 7 == 0:
            stored = codec.dumps(stage.snapshot())
            stage = new_stage()
            stage.restore(codec.loads(stored))
        held += both
        away = absent if LEFT_S <= step * STEP_S < BACK_S else None
        events += [event for message in held if message.source != away for event in stage.accept(message)]
        held = [message for message in held if message.source == away]
    return [event for event in events + stage.finish() if event["event"] in ("raised", "cleared")]


@pytest.mark.parametrize("absent", ["a", "b"])
def test_each_outage_gets_one_alarm_when_the_partition_returns(absent):
    in_time = run(None)
    events = run(absent)
    assert sorted(story(in_time)) == sorted(
        (event, "outage", cell) for cell in FAULTS for event in ("raised", "cleared")
    )
    assert sorted(story(events)) == sorted(story(in_time))
    for cell in ("fap-1", "fap-4"):
        expected, found = ([event["ts"] for event in told if event["cell"] == cell] for told in (in_time, events))
        assert found == pytest.approx(expected, abs=10, rel=0)
    assert run(absent, restart=True) == events


@pytest.mark.parametrize("absent", ["a", "b"])
def test_late_rows_leave_later_alarms_as_they_would_have_been(absent):
    in_time, events = (
        [(event["id"], event["ts"], event["evidence"]) for event in run(away) if event["cell"] == "fap-3"]
        for away in (None, absent)
    )
    assert len(events) == 2
    assert events == in_time


def test_a_history_that_overflows_raises_nothing_false_or_twice(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 1500)
    told = story(run("a"))
    assert len(set(told)) == len(told) >= 2
    assert set(told) <= set(story(run(None)))
