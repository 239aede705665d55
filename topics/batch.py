"""Reports as columns, the form that every processor works on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ANONYMOUS = 0


@dataclass(frozen=True, slots=True)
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
        )
