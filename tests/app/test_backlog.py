from types import SimpleNamespace

import orjson
import pytest

from femtowatch import Detector, InputError
from femtowatch.api import detector as api
from tests.support.town import expected, town


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(api, "time", clock)
    return clock


def near_first_alarm():
    """A detector shortly before it, and the next reports."""
    lines = town()[0]
    detector = Detector()
    at = next(at for at, line in enumerate(lines) if orjson.loads(line)["ts"] >= expected()[0]["ts"])
    assert not detector.process(lines[: at - 100])
    return detector, lines[at - 100 : at + 100]


@pytest.mark.parametrize(("pause_s", "most_delay_s"), [(0.001, 0), (0, 5)])
def test_only_a_caller_that_is_flat_out_gets_an_alarm_late(clock, pause_s, most_delay_s):
    detector, lines = near_first_alarm()
    gathered = 0
    last_ts = 0.0
    for line in lines:
        clock.now += pause_s
        if events := detector.process(line):
            break
        gathered = max(gathered, len(detector._backlog.payloads))
        last_ts = orjson.loads(line)["ts"]
    assert events == expected()[:1] and bool(gathered) == bool(most_delay_s)
    assert last_ts < events[0]["ts"] + most_delay_s


def test_a_gathered_report_is_checked_at_once_and_used_before_any_answer(clock):
    detector = Detector()
    report = {"ts": 1767272400.0, "serving": "a", "rsrp": {"a": -80}}
    for _ in range(40):
        detector.process(report)
    with pytest.raises(InputError, match="message 0"):
        detector.process(report | {"ts": "soon"})
    detector.process(report | {"rsrp": {"b": -90}})
    assert detector._backlog.payloads and [cell.cell for cell in detector.cells()] == ["a", "b"]


def test_an_alarm_that_is_decided_while_saving_comes_after_loading(clock, tmp_path):
    detector, lines = near_first_alarm()
    last = next(at for at, line in enumerate(lines) if orjson.loads(line)["ts"] >= expected()[0]["ts"])
    assert not any(detector.process(line) for line in lines[: last + 1])
    detector.save(tmp_path / "state")
    assert Detector.load(tmp_path / "state").flush() == expected()[:1]
