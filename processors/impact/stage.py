"""The MBS stage's part: learns each cell's usual traffic and its phones' other cover, and gives an alarm's impact."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from femtowatch.processors.impact.severity import Cover, Fallback, Traffic, impact
from femtowatch.processors.impact.usual import DAY_S, HOUR_S, HOURS, Feed, Usual, learn
from femtowatch.processors.kernels.compiler import Record
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import blank, restored, shift_times
from femtowatch.processors.pipeline.method import CellTable
from femtowatch.processors.state.protocol import State
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import NO_CELL, Kind, Triggers

_IS_OURS = np.isin(np.arange(256), (Kind.TRAFFIC, Kind.FALLBACK))
_FORGOTTEN_AFTER_S = 30 * DAY_S
_OWN_HOUR_S = 3 * HOUR_S  # of one hour of the day, after which the cell's own count needs no help
_OWN_DAY_S = 12 * HOUR_S  # of working days or weekends, after which the other kind is left out
_LEAST_WATCHED_S = 600.0
_LEAST_COMPARED = 10.0
_SATURDAY = 5


class Impact:
    def __init__(self, max_cells: int, inventory: Inventory) -> None:
        self._max_cells = max_cells
        self._inventory = inventory
        self._index = Index()
        self._cells = blank(Usual, 0)
        self._feed = blank(Feed, 1)
        self._faults: dict[str, dict[str, str]] = {}  # by cell and id, the kind of each open alarm

    def learn_from(self, merged: Triggers) -> Iterator[Triggers]:
        """Yields the runs of other rows. An alarm decided on one knows the periods that ended before it."""
        ours = _IS_OURS.take(merged.rows["kind"])
        if not np.count_nonzero(ours):
            yield merged
            return
        for first, end in pairwise([0, *(np.flatnonzero(ours[1:] != ours[:-1]) + 1).tolist(), len(ours)]):
            if ours[first]:
                self._learn(merged[first:end])
            else:
                yield merged[first:end].compact()

    def follow(self, alarm: Event) -> None:
        """Take a `raised` or `cleared` event. Periods that began before a cell's last clear show nothing usual."""
        cell = alarm["cell"]
        kinds = self._faults.pop(cell, {}) | {alarm["id"]: alarm["kind"]}
        if alarm["event"] == "cleared":
            del kinds[alarm["id"]]
        if kinds:
            self._faults[cell] = kinds
        self._enrol([cell])
        if usual := self._usual(cell):
            usual["faulty_until"] = math.inf if kinds else alarm["ts"]

    def of(self, cell: str, now: float) -> Event:
        """The `impact` of a fault of the cell now."""
        usual = self._usual(cell)
        return impact(self._traffic(usual, now), self._cover(usual, now)) if usual else impact(None, None)

    def is_foreign(self, cell: str) -> bool:
        """Whether other cells have served or scanned and this one has not. A full table may have missed it."""
        usual = self._usual(cell)
        is_own = usual and (usual["is_own"] or usual["serves"])
        return not is_own and len(self._index) < self._max_cells and bool(self._cells["is_own"].any())

    def shown(self, table: CellTable) -> CellTable:
        """With each cell's reports an hour over all hours, and the cells that its phones hear best."""
        cells = np.append(self._cells, Usual.new)[self._index.look_up(table.names, len(table.names))]
        seconds = cells["seconds"].sum(axis=1, dtype=float)
        rates = cells["reports"].sum(axis=1) / np.where(seconds >= _LEAST_WATCHED_S, seconds / HOUR_S, np.nan)
        numbers = np.where(cells["counts"] > 0, cells["fallbacks"], UNKNOWN)
        neighbours = np.array([*self._index.names, None])[np.take_along_axis(numbers, np.argsort(-cells["counts"]), 1)]
        return replace(table, reports_per_hour=rates, neighbours=neighbours)

    def shift_times(self, by_s: float) -> None:
        """What was learned of each hour of the day stays with that hour."""
        shift_times(self._cells, Usual, by_s)
        shift_times(self._feed, Feed, by_s)

    def snapshot(self) -> State:
        return self._index.snapshot() | {"cells": self._cells, "feed": self._feed}

    def restore(self, state: State) -> None:
        """The open alarms are not stored here: `follow` each of them again."""
        self._index.restore(state)
        self._cells = restored(state["cells"], Usual)
        self._feed = restored(state["feed"], Feed)
        self._cells["faulty_until"][np.isinf(self._cells["faulty_until"])] = 0
        self._faults = {}

    def _learn(self, triggers: Triggers) -> None:
        """Take rows of `counter`. Their order matters, and how they are cut into runs does not."""
        rows = triggers.rows
        self._tidy(float(rows["stamp"][0]))
        named = np.column_stack([rows["cell"], rows["fap"]]).ravel()
        self._enrol(map(triggers.names.__getitem__, named[named != NO_CELL].tolist()))
        times, places = np.unique(rows["ts"], return_inverse=True)
        hours = np.array([*map(self._hour, times.tolist())])[places]
        learn(rows, hours, np.append(self._index.look_up(triggers.names), UNKNOWN), self._cells, self._feed)

    def _enrol(self, cells: Iterable[str]) -> None:
        self._index.add(cells, self._max_cells)
        self._cells = grown(self._cells, len(self._index), Usual.new)

    def _hour(self, ts: float) -> int:
        """The hour of the day in UTC, plus 24 on a Saturday or Sunday in the feed's zone."""
        hour = int(ts // HOUR_S % HOURS)
        return hour + HOURS if datetime.fromtimestamp(ts, self._inventory.zone).weekday() >= _SATURDAY else hour

    def _traffic(self, usual: Record, now: float) -> Traffic | None:
        """The usual rate in the hour h; None if the cell was not seen serving.

            rate = w nₕ / tₕ + (1 − w) fₕ Σ nᵢ / Σ fᵢ tᵢ,    w = min(1, tₕ / 3 h)

        The cell served nᵢ reports in the time tᵢ for which hour i was watched, and fᵢ is the whole feed's rate. So for
        its first days a cell is taken to follow the feed's daily curve. The sums are over today's kind of day, once the
        cell has been watched for half of one.
        """
        feed = self._feed[0]
        reports = usual["reports"].astype(float)
        seconds = usual["seconds"].astype(float)
        if seconds.sum() < _LEAST_WATCHED_S or not feed["cell_seconds"]:
            return None
        hour = self._hour(now)
        # An hour that has only begun leans on the one before and on the other kind of day, and those on all hours.
        feed_reports, feed_s = (
            sums + np.roll(sums, 1) / 4 + np.roll(sums, HOURS) / 20 + sums.mean() / 100
            for sums in (feed["reports"], feed["seconds"])
        )
        feed_rates = feed_reports / feed_s
        alike = slice(HOURS) if hour < HOURS else slice(HOURS, None)
        if seconds[alike].sum() < _OWN_DAY_S:
            alike = slice(None)
        by_feed = feed_rates[hour] * reports[alike].sum() / (feed_rates * seconds)[alike].sum()
        helped_s = max(_OWN_HOUR_S - seconds[hour], 0.0)
        rate = float((reports[hour] + helped_s * by_feed) / (seconds[hour] + helped_s))
        typical = math.exp(feed["log_rates"] / feed["cell_seconds"])
        per_report = float(usual["connections"] / usual["connected_reports"]) if usual["connections"] else None
        return Traffic(rate * HOUR_S, per_report, rate / typical, float(seconds[hour]))

    def _cover(self, usual: Record, now: float) -> Cover | None:
        """None if too few of the cell's reports show it. Phones whose next best cell is down count as uncovered."""
        if (compared := float(usual["compared"])) < _LEAST_COMPARED:
            return None
        uncovered = float(usual["uncovered"]) / compared
        found = []
        columns = (usual[field].tolist() for field in ("fallbacks", "counts", "levels_dbm", "losses_db"))
        for number, count, *levels in zip(*columns, strict=True):
            other = self._index.names[number]
            is_off = any(start <= now < end for start, end in self._inventory.planned(other, now, now))
            if is_off or any(kind != "degraded" for kind in self._faults.get(other, {}).values()):
                uncovered += count / compared
            else:
                found.append(Fallback(other, count / compared, *levels))
        return Cover(sorted(found, key=lambda one: (-one.share, one.cell)), uncovered)

    def _usual(self, cell: str) -> Record:
        return self._cells[self._index.numbers[cell]] if cell in self._index else None

    def _tidy(self, now: float) -> None:
        """Once a day, forget the cells that have gone. When there is no room, a day's absence is enough."""
        if now < self._feed["tidied_at"][0] + DAY_S:
            return
        self._feed["tidied_at"] = now
        absent_s = DAY_S if len(self._index) >= self._max_cells else _FORGOTTEN_AFTER_S
        kept = np.maximum(self._cells["named_at"], self._cells["faulty_until"]) > now - absent_s
        if not kept.all():
            self._index.keep(kept)
            self._cells = self._cells.view((np.void, Usual.dtype.itemsize))[kept].view(Usual.dtype)
            fallbacks = self._cells["fallbacks"]
            self._cells["counts"] *= kept[fallbacks]
            fallbacks[:] = (np.cumsum(kept) - 1)[fallbacks] * kept[fallbacks]
