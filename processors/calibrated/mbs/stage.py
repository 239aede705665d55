"""The MBS stage's decider: the alarms, and those that a source's absence delayed."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from femtowatch.processors.calibrated.mbs.alarms import Alarms
from femtowatch.processors.calibrated.mbs.history import History
from femtowatch.processors.pipeline.method import CellTable
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers


class CalibratedDecider:
    def __init__(self, settings: DetectorSettings, inventory: Inventory) -> None:
        self._new_alarms = partial(Alarms, settings, inventory)
        self._alarms = self._new_alarms()
        self._history: History | None = None

    def decide(self, merged: Triggers, left_behind: frozenset[int]) -> list[Event]:
        events = []
        while len(merged) and (left_behind or self._history):
            if self._history is None:
                self._history = History(self._new_alarms, self._alarms.snapshot(), self.open_alarms())
            history = self._history
            stamps = merged.rows["stamp"]
            late_until = history.late_until(float(stamps[0]), left_behind)
            end = int(stamps.searchsorted(late_until, "right"))
            events += self._decide_without_missing(history, merged[:end])
            if len(merged := merged[end:]):
                events += self._catch_up(history, late_until)
        return events + self._alarms.decide(merged, frozenset()) if len(merged) else events

    def _decide_without_missing(self, history: History, merged: Triggers) -> list[Event]:
        punctual = merged[~np.isin(merged.rows["source"], list(history.missing))]
        events = self._alarms.decide(punctual, history.missing)
        history.add(merged, events)
        return events

    def _catch_up(self, history: History, stamp: float) -> list[Event]:
        problems = self._alarms.problems
        self._alarms, events = history.caught_up(stamp)
        self._alarms.problems = problems
        self._history = history if history.missing else None
        return events

    def shift_times(self, by_s: float) -> None:
        self._alarms.shift_times(by_s)
        self._history = None  # its rows cannot be put in order with those to come

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        """Not while a source is left behind."""
        self._alarms.keep_only(owns)

    def cells(self, stalled: Collection[int] = ()) -> CellTable:
        return self._alarms.cells(stalled)

    def open_alarms(self) -> list[Event]:
        return self._alarms.open_alarms()

    def open_problems(self) -> list[Event]:
        return self._alarms.problems.open()

    def snapshot(self) -> State:
        return self._alarms.snapshot() | nest("history", self._history.snapshot() if self._history else {})

    def restore(self, state: State) -> None:
        self._alarms.restore(state)
        history = unnest("history", state)
        self._history = History.restored(self._new_alarms, history) if history else None
