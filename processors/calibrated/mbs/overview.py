"""Each cell's state, and how soon an outage of it would be noticed."""

from dataclasses import replace

import numpy as np

from femtowatch.processors.calibrated.mbs.cells import CellTests
from femtowatch.processors.calibrated.mbs.suspicions import Suspicion
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.records import NEVER
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.topics.messages import Event, FaultKind


def overview(
    p: Parameters,
    cells: CellTests,
    open_alarms: list[Event],
    suspicions: dict[FaultKind, dict[str, Suspicion]],
    thresholds: dict[FaultKind, float],
) -> CellTable:
    tests = cells.tests
    now = float(cells.totals["clock"])
    numbers = cells.index.numbers
    score, nats, _, _, _ = cells.assess_all(now).T
    threshold = cells.totals["threshold"]
    needed = np.where(nats > 0, threshold - (score - nats), threshold)
    expected_dbm, heard_dbm = (
        np.where(tests[f] < 0, tests[f], np.nan).astype(float) for f in ("expected_dbm", "heard_dbm")
    )
    by_kind = {"outage_evidence": nats.copy(), "outage_threshold": needed.copy()}
    for kind, of_kind in suspicions.items():
        kind_nats = by_kind[f"{kind}_evidence"] = np.zeros(len(tests))
        kind_needed = by_kind[f"{kind}_threshold"] = np.full(len(tests), thresholds[kind])
        for cell, suspicion in of_kind.items():
            number = numbers.get(cell)
            limit = thresholds[kind] - (suspicion.score - suspicion.nats)
            if number is None:
                continue
            kind_nats[number] = suspicion.nats
            kind_needed[number] = limit
            if suspicion.nats - limit > nats[number] - needed[number]:
                nats[number] = suspicion.nats
                needed[number] = limit
                expected_dbm[number] = suspicion.expected_dbm
                heard_dbm[number] = suspicion.observed_dbm or np.nan

    # Evidence from the sources adds up, and so do the rates at which they would gather it.
    each_s = cells.views["notice_s"].astype(float)
    with np.errstate(divide="ignore"):
        notice_s = 1 / np.where(each_s > 0, 1 / each_s, 0).sum(axis=1)
    notice_s[notice_s > p.blind_spot_s] = np.inf
    notice_s[~tests["watched"]] = np.nan

    watches = (each_s > 0) & (each_s <= p.blind_spot_s)
    by_sensors = cells.views["by_sensors"]
    watched_by = (watches & ~by_sensors).any(axis=1) + 2 * (watches & by_sensors).any(axis=1).astype(np.uint8)

    unheard = now - tests["last_heard"] > p.unobserved_s
    state = np.select(
        [needed - nats < np.where(nats > 0, p.suspect_within_nats, 0), unheard | np.isinf(notice_s), tests["watched"]],
        [CellState.SUSPECT, CellState.UNOBSERVED, CellState.HEALTHY],
        CellState.LEARNING,
    ).astype(np.uint8)
    state[[numbers[alarm["cell"]] for alarm in open_alarms if alarm["cell"] in numbers]] = CellState.FAULTY

    shown = np.flatnonzero((tests["last_heard"] > NEVER) | tests["alarmed"])
    last_heard = np.where(tests["last_heard"] > NEVER, tests["last_heard"], np.nan)
    names = cells.index.named(shown)
    figures = (column[shown] for column in (last_heard, nats, needed, expected_dbm, heard_dbm, notice_s, watched_by))
    reasons = np.array(
        [
            "It is too new to be judged.",
            "It was heard in time.",
            "Evidence of a fault is growing.",
            "It has an open alarm.",
            "Too few hear it.",
        ],
        object,
    )
    more: dict = {name: column[shown] for name, column in by_kind.items()}
    return replace(CellTable(names, state[shown], *figures), reason=reasons[state[shown]], **more)
