"""The MBS stage's part: puts `severity`, `impact` and the inventory's row on each alarm."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from femtowatch.processors.impact.severity import impact, severity
from femtowatch.processors.impact.usual import UsualTraffic
from femtowatch.processors.pipeline.method import CellTable
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Kind, Triggers

_IS_OURS = np.isin(np.arange(256), (Kind.TRAFFIC, Kind.FALLBACK))
_ADDED = ("severity", "impact", "inventory")


class Impact:
    def __init__(self, max_cells: int, inventory: Inventory) -> None:
        self._inventory = inventory
        self._usual = UsualTraffic(max_cells)
        self._open: dict[str, dict[str, Event]] = {}  # by cell and id: what was added to each open alarm

    def learn_from(self, merged: Triggers) -> Iterator[Triggers]:
        """Yields the runs of other rows. An alarm decided on one knows the periods that ended before it."""
        ours = _IS_OURS.take(merged.rows["kind"])
        if not ours.any():
            yield merged
            return
        for first, end in pairwise([0, *(np.flatnonzero(ours[1:] != ours[:-1]) + 1).tolist(), len(ours)]):
            if ours[first]:
                self._usual.learn(merged[first:end])
            else:
                yield merged[first:end].compact()

    def describe(self, events: list[Event]) -> list[Event]:
        """A clear says the same as its raise."""
        described = []
        for event in events:
            if event["event"] == "raised":
                event = self._described(event)
                self._open.setdefault(event["cell"], {})[event["id"]] = {
                    name: event[name] for name in (*_ADDED, "incident") if name in event
                }
                self._usual.mark_faulty(event["cell"], math.inf)
            elif event["event"] == "cleared":
                raised = self._as_raised(event)
                event = event | {name: raised[name] for name in _ADDED if name in raised}
                self._close(event)
            described.append(event)
        return described

    def as_raised(self, open_alarms: list[Event]) -> list[Event]:
        return list(map(self._as_raised, open_alarms))

    def shown(self, table: CellTable) -> CellTable:
        rates = self._usual.mean_reports_per_hour(table.names)
        return replace(table, reports_per_hour=rates, neighbours=self._usual.neighbours(table.names))

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        """The other cells may be fallbacks of these, so their traffic goes only once no row names them."""
        for cell in [cell for cell in self._open if not owns(cell)]:
            del self._open[cell]
            self._usual.mark_faulty(cell, 0.0)

    def shift_times(self, by_s: float) -> None:
        self._usual.shift_times(by_s)

    def snapshot(self) -> State:
        return self._usual.snapshot() | {"open": pack(self._open)}

    def restore(self, state: State) -> None:
        self._usual.restore(state)
        self._open = unpack(state["open"])

    def _described(self, alarm: Event) -> Event:
        cell = alarm["cell"]
        found = impact(self._usual.traffic(cell, alarm["ts"]), self._usual.cover(cell))
        listed = info.described() if (info := self._inventory.cells.get(cell)) else {}
        return _with(alarm, found) | ({"inventory": listed} if listed else {})

    def _as_raised(self, alarm: Event) -> Event:
        """An alarm from state that was stored with no impact has an unknown one."""
        added = self._open.get(alarm["cell"], {}).get(alarm["id"])
        return alarm | added if added else _with(alarm, impact(None, None))

    def _close(self, cleared: Event) -> None:
        of_cell = self._open.get(cleared["cell"], {})
        of_cell.pop(cleared["id"], None)
        if not of_cell:
            self._open.pop(cleared["cell"], None)
            self._usual.mark_faulty(cleared["cell"], cleared["ts"])


def _with(alarm: Event, found: Event) -> Event:
    return alarm | {"severity": severity(alarm | {"impact": found}), "impact": found}
