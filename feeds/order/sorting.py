"""Puts the reports of one file in order of time. A long file is sorted in runs, which are spooled and merged."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.order import merge
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.spool import Spool
from femtowatch.feeds.tables.columns import changes
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT
from femtowatch.topics.repeats import without_repeats

MAX_HELD_ROWS = 1 << 17
_PART_ROWS = 4096


def in_order(pieces: Iterable[Piece], rejoin: bool) -> Iterator[Piece]:
    """Reports of one time keep their order, or reverse it in a file that runs backwards.

    While the file is read there are empty pieces, with which progress and refusals can be told.
    With `rejoin`, the rows of one report may lie apart, so that it has been read as several.
    """
    spool = Spool()
    runs = []
    held = list[Piece]()
    rows = 0
    direction = 0
    for piece in pieces:
        if rows >= MAX_HELD_ROWS:
            run, direction = _sorted(held, direction)
            runs.append(spool.keep(_cut(run)))
            held = []
            rows = 0
        held.append(piece)
        rows += len(piece)
        yield Piece()
    run, direction = _sorted(held, direction)
    parts = merge.by_time([*runs, spool.keep(_cut(run))][::direction]) if runs else [run]
    yield from map(_rejoined, parts) if rejoin else parts


def _sorted(pieces: list[Piece], direction: int) -> tuple[Piece, int]:
    """With the file's direction, 1 or -1, which its first run shows."""
    run = Piece.concatenate(pieces)
    steps = np.diff(run.times)
    direction = direction or (-1 if steps.any() and steps.max() <= 0 else 1)
    if direction < 0 or (steps < 0).any():
        run = run.take(np.lexsort((direction * np.arange(len(run)), run.times)))
    return run, direction


def _cut(run: Piece) -> Iterator[Piece]:
    return map(run.take, np.array_split(np.arange(len(run)), len(run) // _PART_ROWS + 1))


def _rejoined(part: Piece) -> Piece:
    """Makes one report of those with the same time, phone and serving cell, in the place of the first."""
    batch = part.reports
    is_tied = ~changes(batch.ts)
    rows = np.flatnonzero(is_tied | np.roll(is_tied, -1))
    keys = batch.serving, batch.phone, batch.ts
    rows = rows[np.lexsort([key[rows] for key in keys])]
    begins = changes(*(key[rows] for key in keys))
    if begins.all():
        return part
    own = np.arange(len(batch))
    head = own.copy()
    head[rows] = rows[begins][begins.cumsum() - 1]
    heads, whole = _joined(batch, head)
    # With no phone id, only a cell that is listed twice shows that there were several reports.
    distinct = np.diff(without_repeats(whole).start)
    several = ((whole.phone == ANONYMOUS) & (distinct < np.diff(whole.start))) | (distinct > MAX_CELLS_PER_REPORT)
    if several.any():
        heads, whole = _joined(batch, np.where(np.isin(head, heads[several]), own, head))
    return replace(part.take(heads), reports=without_repeats(whole))


def _joined(batch: ReportBatch, head: NDArray[np.intp]) -> tuple[NDArray[np.intp], ReportBatch]:
    """Each report's levels go to the report at its `head`. Returns the heads, and their reports."""
    order = head.argsort(kind="stable")
    heads, first = np.unique(head[order], return_index=True)
    moved = batch.take(order)
    start = moved.start[np.append(first, len(order))]
    return heads, replace(batch.take(heads), start=start, cell=moved.cell, rsrp_dbm=moved.rsrp_dbm)
