"""Reports as plain values, for reading in tests."""

from typing import NamedTuple

from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Report

START = 1_767_225_600.0


class Plain(NamedTuple):
    ts: float
    phone: int
    serving: str
    rsrp: dict


def plain(batch):
    cells = [batch.names[cell] for cell in batch.cell]
    levels = batch.rsrp_dbm.tolist()
    rows = zip(batch.ts.tolist(), batch.phone.tolist(), batch.serving, batch.start, batch.start[1:], strict=False)
    return [
        Plain(ts, phone, batch.names[serving], dict(zip(cells[first:last], levels[first:last], strict=True)))
        for ts, phone, serving, first, last in rows
    ]


def batch_of(rows):
    """From (seconds after START, ue, serving, rsrp)."""
    batch, refusals = ReportDecoder().build([Report(START + t, serving, rsrp, ue) for t, ue, serving, rsrp in rows])
    assert not refusals
    return batch


def whole(seed=1, **changes):
    """A run of the tiny town, with no fault unless asked for, and its reports."""
    run = simulate(PRESETS["tiny"].but(**{"outages": 0, "hours": 1, "learn_hours": 0} | changes), seed)
    return run, ReportBatch.concatenate([stretch.reports for stretch in run])
