from pathlib import Path

import numpy as np
import pytest

from femtowatch.processors.alerting import alarms
from femtowatch.processors.pipeline.method import CellState
from femtowatch.processors.state import codec
from femtowatch.processors.state.migrations import v2_history
from femtowatch.processors.state.protocol import pack, unnest
from femtowatch.streams import history as module
from femtowatch.streams.history import History, Past
from femtowatch.streams.local import Pipeline
from femtowatch.topics.inventory import Inventory
from tests.support import samples
from tests.support.samples import START

DAY_S = 86_400


class Stage:
    """An MBS stage whose cell `b` is watched in every other step."""

    def __init__(self):
        self.table = samples.table(["a", "b"])
        self.table.last_heard[:] = 0

    def cells(self):
        self.table.state[1] = CellState.HEALTHY + CellState.UNOBSERVED - self.table.state[1]
        return self.table


def live(history, since, days):
    """With an alarm of ten minutes at each midnight."""
    for ts in np.arange(since, since + days * DAY_S, 3600).tolist():
        history.steps.listener(history.steps.last, ts)
        history.steps.last = ts + 3599
        if ts % DAY_S == 0:
            raised = samples.alarm("a", ts)
            history.add([raised, alarms.cleared(raised, ts + 600, None, "heard")])


def test_it_keeps_thirty_days_and_what_is_open_and_survives_a_clock_that_jumps(monkeypatch):
    monkeypatch.setattr(module, "STEPS_A_DAY", 24)
    history = History(Stage())
    history.add([samples.alarm("b", START)])
    live(history, START, 40)
    live(history, START + 900 * DAY_S, 0.9)
    live(history, START + 40 * DAY_S, 1)
    past = Past.of(Inventory(), history)
    assert 30 <= (START + 41 * DAY_S - past.since) / DAY_S <= 33
    assert 31 <= len(past.episodes) <= 35 and past.episodes[0].cell == "b"
    assert max(end for _, end in past.gaps) == START + 40 * DAY_S
    assert len(history.events) == 2 * len(past.episodes) - 1
    assert len(history.watched.spans) < 2 * module.MOST_SPANS_PER_CELL + 24
    assert history.watched.spans[0].tolist() == (0, START, np.inf)  # the shortest go first


def test_with_too_many_alarms_it_begins_later(monkeypatch):
    monkeypatch.setattr(module, "MOST_EPISODES", 10)
    history = History(Stage())
    live(history, START, 20)
    assert len(history.episodes) <= 11
    assert history.progress.since > min(episode.since for episode in history.episodes.values()) - DAY_S


def test_a_snapshot_and_repeated_events_change_nothing():
    history = History(Stage())
    live(history, START, 3)
    restored = History()
    restored.restore(codec.loads(codec.dumps(history.snapshot())))
    restored.add([episode.event for episode in history.episodes.values()])
    assert codec.dumps(restored.snapshot()) == codec.dumps(history.snapshot())
    assert restored.episodes == history.episodes


def test_a_cell_that_is_heard_is_watched_whatever_its_state():
    stage = Stage()
    stage.table.last_heard[1] = START + DAY_S
    history = History(stage)
    live(history, START, 1)
    assert history.watched.spans.tolist() == [(0, START, np.inf), (1, START, np.inf)]


def test_a_shard_keeps_only_its_own_cells():
    history = History(Stage())
    live(history, START, 2)
    history.trim(lambda cell: cell == "b")
    assert (Past.of(Inventory(), history).cells(), history.events) == (["b"], {})


@pytest.mark.parametrize("version", [1, 2])
def test_a_state_with_no_history_begins_one_with_its_open_alarm(version):
    pipeline = Pipeline()
    pipeline.restore(codec.loads((Path(__file__).parents[1] / f"stored/v{version}.state").read_bytes()))
    assert list(pipeline.history.episodes) == [alarm["id"] for alarm in pipeline.open_alarms()] != []


def test_a_stall_that_format_2_stored_is_still_open():
    stall = {"id": "s", "ts": START, "event": "feed_stalled", "source": "reports-0", "since": START}
    history = History()
    history.restore(unnest("log", v2_history.migrate({"stalls": pack({"reports-0": stall})})))
    assert [(episode.event, episode.state) for episode in history.episodes.values()] == [(stall, "open")]
