"""Reports as columns, the form that every processor works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.topics.names import NameTable, used_names

ANONYMOUS = 0


class Measured(NamedTuple):
    """What each report could have listed, where the feed has changed. Any other absence says nothing of a cell.

    Report `i` left out whatever was weaker than `floor_dbm[i]`: nothing with -inf, and possibly anything with +inf.
    If `cell[start[i]:start[i + 1]]` is not empty, it is known to have measured only those cells.
    """

    floor_dbm: NDArray[np.float32]
    start: NDArray[np.int64]
    cell: NDArray[np.int32]  # indexes the batch's `names`


@dataclass(slots=True)  # freezing would make each one several times as slow to build
class ReportBatch:
    """Reports in order of arrival. Report `i` heard `cell[start[i]:start[i + 1]]`, each cell once, in any order.

    Only measurements are listed, so the serving cell may be missing from its own report's list.
    """

    names: list[str]  # cell ids, which `serving` and `cell` index
    ts: NDArray[np.float64]  # Unix seconds
    phone: NDArray[np.uint64]  # pseudonym of `ue`, or ANONYMOUS
    serving: NDArray[np.int32]
    start: NDArray[np.int64]  # one longer than `ts`
    cell: NDArray[np.int32]
    rsrp_dbm: NDArray[np.float32]
    eci: NDArray[np.int64] | None = None  # the serving cell's network-wide number, or 0; None if no report has one
    homes: NDArray[np.int64] | None = None  # the partition that each goes to, until it is re-keyed
    # These are set for the detector alone, so the methods below do not carry them over.
    measured: Measured | None = None
    is_visit: NDArray[np.bool_] | None = None  # whether each is its phone's first report from that serving cell
    moved: str | None = None  # a cell that these reports show to have moved, and that is to be learned again

    def __len__(self) -> int:
        return len(self.ts)

    def take(self, rows: NDArray[np.integer]) -> "ReportBatch":
        """The reports at `rows`, in that order."""
        counts = self.start[rows + 1] - self.start[rows]
        start = np.concatenate(([0], np.cumsum(counts)))
        entries = np.repeat(self.start[rows] - start[:-1], counts) + np.arange(start[-1])
        return ReportBatch(
            self.names,
            self.ts[rows],
            self.phone[rows],
            self.serving[rows],
            start,
            self.cell[entries],
            self.rsrp_dbm[entries],
            *(None if column is None else column[rows] for column in (self.eci, self.homes)),
        )

    @staticmethod
    def empty() -> "ReportBatch":
        return ReportBatch(
            [],
            np.empty(0),
            np.empty(0, np.uint64),
            np.empty(0, np.int32),
            np.zeros(1, np.int64),
            np.empty(0, np.int32),
            np.empty(0, np.float32),
        )

    @staticmethod
    def concatenate(batches: Sequence["ReportBatch"]) -> "ReportBatch":
        """One batch after another, under one table of names."""
        batches = [batch for batch in batches if len(batch)]
        if len(batches) <= 1:
            return batches[0] if batches else ReportBatch.empty()
        table = NameTable()
        renumbered = [(batch, table.indices(batch.names)) for batch in batches]
        return ReportBatch(
            table.names(),
            np.concatenate([batch.ts for batch in batches]),
            np.concatenate([batch.phone for batch in batches]),
            np.concatenate([index[batch.serving] for batch, index in renumbered]),
            np.concatenate([[0], *(np.diff(batch.start) for batch in batches)]).cumsum(),
            np.concatenate([index[batch.cell] for batch, index in renumbered]),
            np.concatenate([batch.rsrp_dbm for batch in batches]),
            np.concatenate(list(map(_eci, batches))) if any(batch.eci is not None for batch in batches) else None,
            None if batches[0].homes is None else np.concatenate([batch.homes for batch in batches]),
        )

    def plain(self) -> "ReportBatch":
        """Another batch with the same reports, and nothing set for re-keying or the detector."""
        return ReportBatch(
            self.names, self.ts, self.phone, self.serving, self.start, self.cell, self.rsrp_dbm, self.eci
        )

    def compact(self) -> "ReportBatch":
        """The same reports, with only the names that they use."""
        names, index = used_names(self.names, self.serving, self.cell)
        return replace(self, names=names, serving=index[self.serving], cell=index[self.cell])


def _eci(batch: ReportBatch) -> NDArray[np.int64]:
    return np.zeros(len(batch), np.int64) if batch.eci is None else batch.eci
