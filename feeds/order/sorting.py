"""Puts the reports of one file in order of time. A long file is sorted in runs, which are spooled and merged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.order import merge
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.spool import Spool
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.repeats import without_repeats

MAX_HELD_ROWS = 500_000
_PART_ROWS = 8192


@dataclass(frozen=True, slots=True)
class _Reports:
    """Reports with the ids of their phones and areas, which publishing needs."""

    batch: ReportBatch
    phones: NDArray[np.object_]
    areas: NDArray[np.object_]

    @classmethod
    def of(cls, piece: Piece) -> Self:
        return cls(piece.reports, *(np.fromiter(ids, object, len(ids)) for ids in (piece.phones, piece.areas)))

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def times(self) -> NDArray[np.float64]:
        return self.batch.ts

    def take(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(self.batch.take(rows).compact(), self.phones[rows], self.areas[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        phones = np.concatenate([part.phones for part in parts])
        areas = np.concatenate([part.areas for part in parts])
        return cls(ReportBatch.concatenate([part.batch for part in parts]), phones, areas)


class Sorter:
    """Reports of one time keep their order, or reverse it in a file that runs backwards.

    With `rejoin`, the rows of one report may lie apart, so that it has been read as several.
    """

    def __init__(self, rejoin: bool = False) -> None:
        self._rejoin = rejoin
        self._held: list[_Reports] = []
        self._rows = 0
        self._runs: list[tuple[float, Callable[[], Iterator[_Reports]]]] = []  # each with its first time
        self._backwards: bool | None = None

    def add(self, piece: Piece) -> None:
        if self._rows >= MAX_HELD_ROWS:
            self._spool_run()
        if piece:
            self._held.append(_Reports.of(piece))
            self._rows += len(piece)

    def pieces(self) -> Iterator[Piece]:
        if self._runs:
            self._spool_run()
            parts = merge.by_time(self._runs[::-1] if self._backwards else self._runs)
        else:
            parts = iter([self._next_run()] if self._held else [])
        for part in map(_rejoined, _whole_instants(parts)) if self._rejoin else parts:
            yield Piece(part.batch, phones=part.phones.tolist(), areas=part.areas.tolist())

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _spool_run(self) -> None:
        if self._held:
            run = self._next_run()
            self._runs.append((float(run.times[0]), partial(iter, self._spool.keep(_cut(run)))))

    def _next_run(self) -> _Reports:
        run = _Reports.concatenate(self._held)
        self._held = []
        self._rows = 0
        steps = np.diff(run.times)
        if self._backwards is None:
            self._backwards = bool((steps < 0).any() and not (steps > 0).any())
        if self._backwards:
            return run.take(len(run) - 1 - np.argsort(run.times[::-1], kind="stable"))
        return run.take(np.argsort(run.times, kind="stable")) if (steps < 0).any() else run


def _cut(run: _Reports) -> Iterator[_Reports]:
    return (run.take(np.arange(at, min(at + _PART_ROWS, len(run)))) for at in range(0, len(run), _PART_ROWS))


def _whole_instants(parts: Iterator[_Reports]) -> Iterator[_Reports]:
    """The same reports, cut so that those of one time are together."""
    held = next(parts, None)
    for part in parts:
        assert held is not None
        if part.times[0] == held.times[-1] and len(held) < MAX_HELD_ROWS:
            tied = int(np.searchsorted(part.times, held.times[-1], "right"))
            held = _Reports.concatenate([held, part.take(np.arange(tied))])
            if tied == len(part):
                continue
            part = part.take(np.arange(tied, len(part)))
        yield held
        held = part
    if held:
        yield held


def _rejoined(part: _Reports) -> _Reports:
    """Makes one report of those with the same time, phone and serving cell, in the place of the first."""
    batch = part.batch
    ties = np.concatenate([[False], np.diff(batch.ts) == 0, [False]])
    rows = np.flatnonzero(ties[1:] | ties[:-1])
    rows = rows[np.lexsort((batch.serving[rows], batch.phone[rows], batch.ts[rows]))]
    begins = np.arange(len(rows)) == 0
    for column in (batch.ts[rows], batch.phone[rows], batch.serving[rows]):
        begins[1:] |= column[1:] != column[:-1]
    if begins.all():
        return part
    own = np.arange(len(batch))
    head = own.copy()
    head[rows] = rows[begins][np.cumsum(begins) - 1]
    heads, whole = _joined(batch, head)
    # With no phone id, only a cell that is listed twice shows that there were several reports.
    listed = np.diff(whole.start)
    distinct = np.diff(without_repeats(whole).start)
    several = ((whole.phone == ANONYMOUS) & (distinct < listed)) | (distinct > MAX_CELLS_PER_REPORT)
    if several.any():
        heads, whole = _joined(batch, np.where(np.isin(head, heads[several]), own, head))
    return _Reports(without_repeats(whole), part.phones[heads], part.areas[heads])


def _joined(batch: ReportBatch, head: NDArray[np.intp]) -> tuple[NDArray[np.intp], ReportBatch]:
    """Each report's levels go to the report at its `head`. Returns the heads, and their reports."""
    order = np.argsort(head, kind="stable")
    heads, first = np.unique(head[order], return_index=True)
    moved = batch.take(order)
    start = moved.start[np.append(first, len(order))]
    return heads, replace(batch.take(heads), start=start, cell=moved.cell, rsrp_dbm=moved.rsrp_dbm)
