import re
from datetime import UTC, datetime
from pathlib import Path
from types import MappingProxyType

import numpy as np
import orjson
import pytest

from femtowatch import Detector, InputError, Report
from tests.support.town import expected, observations_to_first_alarm, town


def test_dicts_json_and_single_reports_give_the_alarms_of_detect(tmp_path):
    lines = town()[0]
    detector = Detector()
    events = [event for line in lines[:100] for event in detector.process(orjson.loads(line))]
    events += detector.process(map(orjson.loads, lines[100:20_000]))
    detector.save(tmp_path / "state")
    detector = Detector.load(tmp_path / "state")
    events += detector.process(line.decode() for line in lines[20_000:]) + detector.finish()
    assert events == expected()
    assert detector.open_alarms() == [] and "healthy" in {cell.state for cell in detector.cells()}


def test_flush_ends_the_wait_for_reports():
    (observations, alarm) = observations_to_first_alarm()
    detector = Detector()
    assert (detector.process(observations=observations), detector.flush()) == ([], [alarm])


def test_it_takes_what_a_notebook_has():
    detector = Detector()
    levels = {"a": np.float32(-80), "b": np.int64(-90), "ghost": float("nan")}
    detector.process(MappingProxyType({"ts": datetime(2026, 1, 1, tzinfo=UTC), "serving": "a", "rsrp": levels}))
    detector.process([Report(1767225601.0, "a", {"a": -80, "c": -100})])
    detector.finish()
    assert [cell.cell for cell in detector.cells()] == ["a", "b", "c"]


def test_a_bad_message_raises_before_any_is_used_or_goes_to_the_callback():
    messages = [*town()[0][:50], {"ts": object()}, b"\n"]
    refusals = []
    strict = Detector()
    lenient = Detector(on_refusal=refusals.append)
    with pytest.raises(InputError, match="message 50"):
        strict.process(messages)
    lenient.process(messages)
    assert not strict.cells() and lenient.cells() and [refusal.index for refusal in refusals] == [50]


@pytest.mark.parametrize("settings", [{"max_cell": 100}, {"max_cells": 1}, {"method": "magic"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Detector(**settings)


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("reports.jsonl").write_bytes(b"\n".join(town()[0]))
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
    assert expected()[0]["cell"] in capsys.readouterr().out
