"""Runs the compiled loop over a partition's reports, and does the housekeeping that it stops for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.feed_changes import loop, notices
from femtowatch.processors.feed_changes.loop import MOST_PHONES
from femtowatch.processors.feed_changes.phantoms import NAMED_SIGHTINGS, form_of
from femtowatch.processors.feed_changes.phones import fill_slots
from femtowatch.processors.feed_changes.records import GIVEN, NONE, Cell, Feed, Fingerprint, Neighbour, Report, Source
from femtowatch.processors.feed_changes.renames import stem_of
from femtowatch.processors.feed_changes.scopes import DAY_S
from femtowatch.processors.kernels.columns import columns_of
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import Fields, blank, restored, scratch, shift_times
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State
from femtowatch.topics.batch import Measured, ReportBatch

Stamps = NDArray[np.float64]

_RECORDS: dict[str, type[Fields]] = {  # in the order of `loop.run`
    "feed": Feed,
    "sources": Source,
    "cells": Cell,
    "by_id": Fingerprint,
    "linked": Fingerprint,
}
_REVIEW_S = 1800.0
_LEAST_PHONES = 256
_PHONE_KEPT_S = 300.0
_PHONE_KEPT_PERIODS = 4.0
# How long a cell may go unheard in a full table.
_RARE_KEPT_S = 3600.0
_KEPT_S = 30 * DAY_S
_MOST_MEASURED = 1 << 20  # entries of `Measured` in one part of a batch


class FeedChanges:
    """Reports in, the same reports repaired out. A report that is of no use stays, with no level."""

    def __init__(
        self, max_cells: int, is_given: Callable[[str], bool] = lambda name: False, of_scans: bool = False
    ) -> None:
        """`is_given` tells the ids that the inventory has put in place of the feed's. They are no renaming."""
        self._max_cells = max_cells
        self._is_given = is_given
        self._of_scans = of_scans
        self._report = scratch(Report)
        self.restore({})

    def process(
        self, batch: ReportBatch, stamps: Stamps, replanned: Sequence[int] = ()
    ) -> Iterator[tuple[ReportBatch, Stamps]]:
        """Yields the batch in one part or more. `stamps` is the event-time clock at each report.

        `replanned` are the reports whose ECI shows that their serving cell has a new PCI.
        """
        done = 0
        while done < len(batch):
            if done in replanned and stamps[done] >= self._feed["replanned_at"] + DAY_S:
                self._feed["replanned_at"] = stamps[done]
            end = next((row for row in replanned if row > done), len(batch))
            part = self._process_from(done, end, batch, stamps)
            yield part, stamps[done : done + len(part)]
            done += len(part)

    def shift_times(self, by_s: float) -> None:
        for name, record in _RECORDS.items():
            shift_times(self._arrays[name], record, by_s)

    def snapshot(self) -> State:
        """Empty until the first report."""
        return self._arrays | self._index.snapshot() | self.problems.snapshot() if self._feed["reports"] else {}

    def restore(self, state: State) -> None:
        self._index = Index()
        self.problems = OpenProblems()
        if state:
            self._index.restore(state)
            self.problems.restore(state)
            self._arrays = {name: restored(state[name], record) for name, record in _RECORDS.items()}
        else:
            lengths = {"feed": 1, "by_id": _LEAST_PHONES, "linked": _LEAST_PHONES}
            self._arrays = {name: blank(record, lengths.get(name, 0)) for name, record in _RECORDS.items()}
        self._feed: Any = self._arrays["feed"][0]
        self._feed["of_scans"] = self._of_scans
        self._index_phones()

    def _process_from(self, first: int, end: int, batch: ReportBatch, stamps: Stamps) -> ReportBatch:
        """To `end`, or until `Measured` is full, cells are to be forgotten, or one has moved."""
        self._forget_cells(stamps[first])
        index = self._index
        feed = self._feed
        numbers = index.look_up(batch.names, len(batch.names))
        unknown = (numbers == UNKNOWN).nonzero()[0]
        forms, stems = np.zeros((2, len(numbers)), np.int64)
        for at in unknown.tolist():
            name = batch.names[at]
            if not self._of_scans:
                forms[at] = GIVEN if self._is_given(name) else form_of(name)
            stems[at] = stem_of(name)
        incoming = columns_of(batch, stamps, numbers)
        out = _room_for(batch)
        done = first
        self._report["is_edited"] = False
        while True:
            new = loop.NewCells(index.free, forms, stems)
            may_grow = len(index.names) < self._max_cells
            done = loop.run(incoming, new, done, end, may_grow, self._slots, self._report, out, *self._arrays.values())
            unknown = index.enrol(batch.names, numbers, unknown)
            if feed["has_news"]:
                self._review(float(feed["scope"]["reported_at"]))
            is_full = out.measured_start[done] + loop.MOST_MEASURED > len(out.measured_cell)
            if done == end or is_full or feed["moved"] != NONE:
                break
            now = float(stamps[done])
            if now >= feed["review_at"]:
                if done > first and not index.free[0]:
                    break
                feed["review_at"] = (now // _REVIEW_S + 1) * _REVIEW_S
                self._review(now)
            self._make_room(now, batch.start[done + 1] - batch.start[done])
        is_whole = done - first == len(batch) and not self._report["is_edited"][0]
        part = batch.plain() if is_whole else _repaired(batch, out, first, done, index)
        part.is_visit = out.is_visit[first:done]
        if feed["moved"] != NONE:
            part.moved = index.names[feed["moved"]]
            feed["moved"] = NONE
        return part

    def _review(self, now: float) -> None:
        self._feed["has_news"] = False
        found = notices.problems(self._arrays, self._index.names, now)
        for problem in self.problems.open():
            if (key := (problem["code"], problem.get("source"))) not in found:
                self.problems.end(*key, now)
        for (code, source), summary in found.items():
            self.problems.begin(code, source, now, summary)

    def _make_room(self, now: float, listed: int) -> None:
        arrays = self._arrays
        feed = self._feed
        capacity = len(self._index.names)
        if self._index.free[0] <= listed and capacity < self._max_cells:
            self._index.resize(capacity := min(max(capacity * 3 // 2, 64), self._max_cells))
            for name in ("sources", "cells"):
                arrays[name] = grown(arrays[name], capacity, _RECORDS[name].new)
        if feed["linked"] + 1 == len(linked := arrays["linked"]) < MOST_PHONES:
            arrays["linked"] = grown(linked, 2 * len(linked), Fingerprint.new)
        if feed["phones"] == len(phones := arrays["by_id"]):
            recent = phones["ts"] > now - max(_PHONE_KEPT_S, _PHONE_KEPT_PERIODS * feed["period_s"])
            kept = np.flatnonzero(recent)[-MOST_PHONES // 2 :]
            arrays["by_id"] = grown(phones[kept], min(max(4 * len(kept), _LEAST_PHONES), MOST_PHONES), Fingerprint.new)
            feed["phones"] = len(kept)
            self._index_phones()

    def _index_phones(self) -> None:
        self._slots = np.full(2 << len(self._arrays["by_id"]).bit_length(), NONE, np.int32)
        fill_slots(self._slots, self._arrays["by_id"][: self._feed["phones"]])

    def _forget_cells(self, now: float) -> None:
        """In a full table, free the numbers of ids that have gone, and drop every reference to them."""
        if self._index.free[0] or now < self._feed["review_at"]:
            return
        cells = self._arrays["cells"]
        sources = self._arrays["sources"]
        unheard_s = now - np.maximum(cells["heard_at"], cells["served_at"])
        gone = unheard_s > np.where(cells["sightings"] < NAMED_SIGHTINGS, _RARE_KEPT_S, _KEPT_S)
        gone[cells["old_id"][cells["old_id"] != NONE]] = False
        if not gone.any():
            return
        self._index.resize(len(cells), np.flatnonzero(gone))
        chains = sources["first_linked"].copy()
        cells[gone] = Cell.new
        sources[gone] = Source.new
        sources["first_linked"] = chains
        cells["new_id"][gone[cells["new_id"]]] = NONE
        sources["candidate_nats"][gone[sources["candidate"]]] = 0
        sources["neighbour"][gone[sources["cell"]]] = Neighbour.new
        for name in ("by_id", "linked"):
            self._arrays[name]["lost_server"] = NONE


def _room_for(batch: ReportBatch) -> loop.Outgoing:
    start, measured_start = np.zeros((2, len(batch) + 1), np.int64)
    return loop.Outgoing(
        start,
        np.empty(len(batch), np.bool_),
        np.empty(len(batch), np.float32),
        measured_start,
        np.empty(min(len(batch) * loop.MOST_MEASURED, _MOST_MEASURED), np.int32),
        *map(np.empty_like, (batch.phone, batch.serving, batch.cell, batch.rsrp_dbm)),
    )


def _repaired(batch: ReportBatch, out: loop.Outgoing, first: int, end: int, index: Index) -> ReportBatch:
    rows = slice(first, end)
    bounds = slice(first, end + 1)
    serving = out.serving[rows]
    cell = out.cell[: out.start[end]]
    measured_cell = out.measured_cell[: out.measured_start[end]]
    # A complement is negative, and so counts from the end of `numbers`.
    numbers, used = np.full((2, len(index.names) + len(batch.names)), NONE, np.int32)
    count = 0
    for column in (serving, cell, measured_cell):
        count = loop.renumber(column, numbers, used, count)
    if (used := used[:count]).min(initial=0) >= 0:
        names: list[str] = index.numbered(used)
    else:
        names = [index.names[number] if number >= 0 else batch.names[~number] for number in used.tolist()]
    is_restricted = len(measured_cell) or (out.floor_dbm[rows] > -np.inf).any()
    return replace(
        batch,
        names=names,
        ts=batch.ts[rows],
        phone=out.phone[rows],
        serving=serving,
        start=out.start[bounds],
        cell=cell,
        rsrp_dbm=out.rsrp_dbm[: len(cell)],
        eci=None if batch.eci is None else batch.eci[rows],
        measured=Measured(out.floor_dbm[rows], out.measured_start[bounds], measured_cell) if is_restricted else None,
    )
