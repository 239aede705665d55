"""Alarms and cell tables to show."""

import numpy as np

from femtowatch.processors.alerting import alarms
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import CellInfo, Inventory

START = 1_767_272_400.0


def cell_names(count):
    return [f"fap-{number:05}" for number in range(count)]


def table(names, **states):
    """Healthy cells, but for the rows listed under a state's name."""
    state = np.full(len(names), CellState.HEALTHY, np.uint8)
    for name, rows in states.items():
        state[rows] = CellState[name.upper()]
    jitter = np.random.default_rng(0).random(len(names))
    figures = START + 7200 - jitter, jitter, 17 + jitter, jitter - 90, jitter - 91, 20 + jitter
    return CellTable(names, state, *figures, watched_by=np.ones(len(names), np.uint8), reports_per_hour=300 * jitter)


def inventory(names):
    xy = np.random.default_rng(0).uniform(0, 1000, (len(names), 2)).tolist()
    return Inventory(
        {cell: CellInfo(cell, f"at {cell}", "north", x, y) for cell, (x, y) in zip(names, xy, strict=True)}
    )


def alarm(cell, ts=START + 600, kind="outage", **changes):
    evidence = {
        "summary": f"4 phones missed {cell} in 9 reports.",
        "log_likelihood_ratio": 18.9,
        "threshold": 17.2,
        "phones": 4,
        "faps": ["fap-00001", cell],
        "reports": 9,
        "expected_dbm": -92.0,
        "observed_dbm": None,
        "since": ts - 10,
        "sensed": 0.0,
        "trace": [[ts - 9 + step, 2.1 * step] for step in range(1, 10)],
    }
    return alarms.raised(cell, kind, ts, ts - 12, evidence | changes)


def reports(times):
    """Reports that heard nothing, at these times."""
    count = len(times)
    nothing = np.empty(0, np.int32), np.empty(0, np.float32)
    columns = np.zeros(count, np.uint64), np.zeros(count, np.int32), np.zeros(count + 1, np.int64)
    return ReportBatch(["fap-00000"], np.asarray(times, float), *columns, *nothing)
