"""State that a released version wrote must open in every later one. Never write these files again: add new ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from femtowatch import Detector
from femtowatch.processors.state import codec
from tests.support.street import HOUR, START, alarms, dead, story, street

HERE = Path(__file__).parent
OUTAGE = dead("fap-3", HOUR, 1.2 * HOUR)
SAVED_AT = 1.1 * HOUR


def before_saving():
    """The detector that each `v<version>.state` holds: it has an open alarm, and a band of sensors."""
    detector = Detector()
    observations = [
        {"ts": START + step, "sensor": f"s{n}", "band": "b", "power": n + 0.01 * (step % 3), "gains": {"t": n}}
        for step in range(20)
        for n in (1, 2)
    ]
    detector.process(street(0, SAVED_AT, OUTAGE), observations)
    detector.finish()
    assert detector.open_alarms()
    return detector


@pytest.mark.parametrize("version", range(1, codec.VERSION + 1))
def test_every_version_opens_with_its_alarm_and_goes_on(tmp_path, version):
    for name in (f"v{version}.state", f"v{version}.state.key"):
        shutil.copy(HERE / name, tmp_path)
    detector = Detector.load(tmp_path / f"v{version}.state")
    [alarm] = detector.open_alarms()
    events = alarms(street(SAVED_AT, 1.5 * HOUR, OUTAGE), detector=detector)
    assert story(events) == [("cleared", "outage", "fap-3")]
    assert events[0]["id"] == alarm["id"]


def test_a_change_of_layout_comes_with_a_new_version(tmp_path):
    def layout(path):
        state = codec.as_stored(path.read_bytes())[0]
        return {name: array.dtype if array.dtype.names else np.dtype(array.dtype.char) for name, array in state.items()}

    before_saving().save(tmp_path / "now.state")
    assert layout(tmp_path / "now.state") == layout(HERE / f"v{codec.VERSION}.state")


def test_rows_that_waited_in_a_merge_of_version_2_keep_their_source():
    state = codec.as_stored((HERE / "v2.state").read_bytes())[0]
    state["mbs.merge.held.1.rows"] = np.zeros(3, state["mbs.merge.held.1.rows"].dtype)
    assert codec.upgraded(state, 2)["mbs.merge.held.1.rows"]["source"].tolist() == [1, 1, 1]


def test_the_usual_length_of_lists_keeps_its_weight_from_version_2():
    state = codec.as_stored((HERE / "v2.state").read_bytes())[0]
    assert codec.upgraded(state, 2)["fap.changes.sources"]["phones"].max() == 16
