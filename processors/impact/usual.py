"""Learns, in the MBS stage, each cell's usual traffic by hour of the day and its phones' other cover."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.impact.slots import slot_for
from femtowatch.processors.kernels.compiler import Record, entry, kernel
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import F32, F64, Fields, Flag, Records, Time, blank, restored, shift_times
from femtowatch.processors.state.protocol import State
from femtowatch.topics.triggers import NO_CELL, Kind, Triggers

HOUR_S = 3600.0
DAY_S = 86_400.0
_HOURS = 24
_FALLBACKS = 8
_MEMORY_DAYS = 7.0
_FORGOTTEN_AFTER_S = 30 * DAY_S
_OWN_HOUR_S = 3 * HOUR_S  # of one hour of the day, after which the cell's own count needs no help
_LEAST_WATCHED_S = 600.0
_LEAST_COMPARED = 10.0
_FALLBACK = int(Kind.FALLBACK)


class Usual(Fields):
    """One cell's sums. They fade over a week of the time for which it was watched with no alarm."""

    named_at: Time
    faulty_until: Time
    serves: Flag
    compared: F32
    uncovered: F32
    reports: Annotated[np.ndarray, "f4", _HOURS]  # by hour of the day, in UTC
    seconds: Annotated[np.ndarray, "f4", _HOURS]
    fallbacks: Annotated[np.ndarray, "i4", _FALLBACKS]
    counts: Annotated[np.ndarray, "f4", _FALLBACKS]
    levels_dbm: Annotated[np.ndarray, "f4", _FALLBACKS]  # this and the next are means
    losses_db: Annotated[np.ndarray, "f4", _FALLBACKS]


class Feed(Fields):
    """The same for all cells together."""

    counted_until: Time
    tidied_at: Time
    cell_seconds: F64
    log_rates: F64  # Σ cell-seconds × ln(reports a second), over the cells in use
    reports: Annotated[np.ndarray, "f8", _HOURS]
    seconds: Annotated[np.ndarray, "f8", _HOURS]


class Traffic(NamedTuple):
    reports_per_hour: float
    times_typical: float  # over the geometric mean of the cells in use, at any hour
    watched_s: float  # of this hour of the day


class Fallback(NamedTuple):
    cell: str
    share: float
    rsrp_dbm: float
    loss_db: float


class Cover(NamedTuple):
    fallbacks: list[Fallback]  # the commonest first
    uncovered_share: float


class UsualTraffic:
    def __init__(self, max_cells: int) -> None:
        self._max_cells = max_cells
        self._index = Index()
        self._cells = blank(Usual, 0)
        self._feed = blank(Feed, 1)

    def learn(self, triggers: Triggers) -> None:
        """Take rows of `counter`. Their order matters, and how they are cut into runs does not."""
        rows = triggers.rows
        index = self._index
        self._tidy(float(rows["stamp"][0]))
        named = np.column_stack([rows["cell"], rows["fap"]]).ravel()
        named = named[named != NO_CELL]
        new = named[index.look_up(triggers.names)[named] == UNKNOWN]
        index.add(map(triggers.names.__getitem__, new.tolist()), self._max_cells)
        self._cells = grown(self._cells, len(index), Usual.new)
        _learn(rows, np.append(index.look_up(triggers.names), UNKNOWN), self._cells, self._feed)

    def mark_faulty(self, cell: str, until: float) -> None:
        """Periods that began before `until` do not show what is usual for the cell."""
        if cell in self._index:
            self._cells["faulty_until"][self._index.numbers[cell]] = until

    def traffic(self, cell: str, ts: float) -> Traffic | None:
        """The usual rate in the hour h of the day, in reports an hour; None if the cell was not seen serving.

            rate = w nₕ / tₕ + (1 − w) fₕ Σ nᵢ / Σ fᵢ tᵢ,    w = min(1, tₕ / 3 h)

        The cell served nᵢ reports in the time tᵢ for which hour i was watched, and fᵢ is the whole
        feed's rate. So for its first days a cell is taken to follow the feed's daily curve.
        """
        usual = self._usual(cell)
        feed = self._feed[0]
        hour = int(ts // HOUR_S % _HOURS)
        if usual is None or usual["seconds"].sum() < _LEAST_WATCHED_S or not feed["cell_seconds"]:
            return None
        reports = usual["reports"].astype(float)
        seconds = usual["seconds"].astype(float)
        # An hour that has only begun leans on the one before, and that on the whole day.
        feed_reports, feed_s = (
            sums + np.roll(sums, 1) / 4 + sums.mean() / 100 for sums in (feed["reports"], feed["seconds"])
        )
        feed_rates = feed_reports / feed_s
        by_feed = feed_rates[hour] * reports.sum() / (feed_rates @ seconds)
        helped_s = max(_OWN_HOUR_S - seconds[hour], 0.0)
        rate = float((reports[hour] + helped_s * by_feed) / (seconds[hour] + helped_s))
        typical = math.exp(feed["log_rates"] / feed["cell_seconds"])
        return Traffic(rate * HOUR_S, rate / typical, float(seconds[hour]))

    def cover(self, cell: str) -> Cover | None:
        """None if too few of the cell's reports show it."""
        if (usual := self._usual(cell)) is None or (compared := float(usual["compared"])) < _LEAST_COMPARED:
            return None
        slots = zip(
            *(usual[field].tolist() for field in ("fallbacks", "counts", "levels_dbm", "losses_db")), strict=True
        )
        found = [Fallback(self._index.names[at], count / compared, *levels) for at, count, *levels in slots if count]
        return Cover(sorted(found, key=lambda one: (-one.share, one.cell)), float(usual["uncovered"]) / compared)

    def mean_reports_per_hour(self, names: list[str]) -> NDArray[np.float64]:
        """Over all hours of the day. NaN for a cell that was not seen serving."""
        reports, seconds = (self._cells[field].sum(axis=1, dtype=float) for field in ("reports", "seconds"))
        rates = reports * HOUR_S / np.where(seconds >= _LEAST_WATCHED_S, seconds, np.nan)
        return np.append(rates, np.nan)[self._index.look_up(names, len(names))]

    def neighbours(self, names: list[str]) -> NDArray[np.object_]:
        """For each cell a row of the cells that its phones hear best, the commonest first, and then None."""
        cells = np.append(self._cells[["counts", "fallbacks"]], blank(Usual, 1)[["counts", "fallbacks"]])
        cells = cells[self._index.look_up(names, len(names))]
        numbers = np.where(cells["counts"] > 0, cells["fallbacks"], UNKNOWN)
        return np.array([*self._index.names, None])[np.take_along_axis(numbers, np.argsort(-cells["counts"]), 1)]

    def shift_times(self, by_s: float) -> None:
        """What was learned of each hour of the day stays with that hour."""
        shift_times(self._cells, Usual, by_s)
        shift_times(self._feed, Feed, by_s)

    def snapshot(self) -> State:
        return self._index.snapshot() | {"cells": self._cells, "feed": self._feed}

    def restore(self, state: State) -> None:
        self._index.restore(state)
        self._cells = restored(state["cells"], Usual)
        self._feed = restored(state["feed"], Feed)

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


@entry(_nrt=False)
def _learn(rows: np.ndarray, numbers: np.ndarray, cells: Records[Usual], feed: Records[Feed]) -> None:
    """`numbers` gives the cell for each of the rows' names, and ends in UNKNOWN for NO_CELL."""
    for at in range(len(rows)):
        row = rows[at]
        hour = int(row.ts // HOUR_S % _HOURS)
        cell = numbers[row.cell]
        other = numbers[row.fap]
        if row.value <= 0:
            continue
        if row.cell == NO_CELL:
            _end_period(row, hour, cells, feed[0])
        elif cell != UNKNOWN and cells[cell].faulty_until <= row.ts:
            usual = cells[cell]
            usual.named_at = row.stamp
            if row.kind != _FALLBACK:
                _add_traffic(row, hour, usual, feed[0])
            elif other != UNKNOWN:
                cells[other].named_at = row.stamp
                _add_fallback(row, other, usual)


@kernel(_nrt=False)
def _add_traffic(row: Record, hour: int, usual: Usual, feed: Feed) -> None:
    if not usual.serves:  # another partition may have ended this period already
        usual.serves = True
        usual.seconds[hour] = min(max(feed.counted_until - row.ts, 0.0), HOUR_S)
    usual.reports[hour] += row.value
    usual.compared += row.expected
    usual.uncovered += row.observed


@kernel(_nrt=False)
def _add_fallback(row: Record, other: int, usual: Usual) -> None:
    chosen = slot_for(other, usual.fallbacks, usual.counts)
    if usual.fallbacks[chosen] != other:
        if usual.counts[chosen] > row.value:
            return
        usual.fallbacks[chosen] = other
        usual.counts[chosen] = 0
    usual.counts[chosen] += row.value
    weight = row.value / usual.counts[chosen]
    usual.levels_dbm[chosen] += weight * (row.observed - usual.levels_dbm[chosen])
    usual.losses_db[chosen] += weight * (row.expected - usual.losses_db[chosen])


@kernel(_nrt=False)
def _end_period(row: Record, hour: int, cells: Records[Usual], feed: Feed) -> None:
    """Every partition ends the period, and its time is counted once."""
    feed.reports[hour] += row.value
    if row.expected <= 0 or row.observed <= 0:
        return
    feed.cell_seconds += row.phone * row.expected
    feed.log_rates += row.phone * row.expected * math.log(row.observed / row.expected)
    seconds = min(row.ts + row.expected - feed.counted_until, row.expected)
    if seconds <= 0:
        return
    feed.counted_until = row.ts + row.expected
    hour_kept = math.exp(-seconds / HOUR_S / _MEMORY_DAYS)
    day_kept = math.exp(-seconds / DAY_S / _MEMORY_DAYS)
    feed.reports[hour] *= hour_kept
    feed.seconds[hour] = (feed.seconds[hour] + seconds) * hour_kept
    feed.cell_seconds *= day_kept
    feed.log_rates *= day_kept
    for cell in range(len(cells)):
        usual = cells[cell]
        if usual.serves and usual.faulty_until <= row.ts:
            usual.reports[hour] *= hour_kept
            usual.seconds[hour] = (usual.seconds[hour] + seconds) * hour_kept
            usual.compared *= day_kept
            usual.uncovered *= day_kept
            for slot in range(_FALLBACKS):
                usual.counts[slot] *= day_kept
