"""Takes single levels out of a batch."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from femtowatch.topics.batch import ReportBatch


def without_entries(batch: ReportBatch, entries: NDArray[np.intp]) -> ReportBatch:
    """`entries` index `batch.cell`, in order."""
    if not len(entries):
        return batch
    start = batch.start - np.searchsorted(entries, batch.start)
    return replace(batch, start=start, cell=np.delete(batch.cell, entries), rsrp_dbm=np.delete(batch.rsrp_dbm, entries))


def without_repeats(batch: ReportBatch) -> ReportBatch:
    """Of a cell that a report lists twice, the first level stays."""
    key = np.repeat(np.arange(len(batch)), np.diff(batch.start)) * len(batch.names) + batch.cell
    order = np.argsort(key, kind="stable")
    return without_entries(batch, np.sort(order[1:][np.diff(key[order]) == 0]))
