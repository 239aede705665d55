"""A batch of reports as a kernel takes it."""

from typing import NamedTuple

import numpy as np

from femtowatch.topics.batch import ReportBatch


class Columns(NamedTuple):
    """A ReportBatch's columns, with the event-time clock at each report and the cell number of each name."""

    stamp: np.ndarray
    ts: np.ndarray
    phone: np.ndarray
    serving: np.ndarray
    start: np.ndarray
    cell: np.ndarray
    rsrp_dbm: np.ndarray
    numbers: np.ndarray


def columns_of(batch: ReportBatch, stamps: np.ndarray, numbers: np.ndarray) -> Columns:
    return Columns(stamps, batch.ts, batch.phone, batch.serving, batch.start, batch.cell, batch.rsrp_dbm, numbers)
