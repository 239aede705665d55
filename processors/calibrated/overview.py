"""Each cell's state, and how soon an outage of it would be noticed."""

import numpy as np

from femtowatch.processors.calibrated import sprt
from femtowatch.processors.calibrated.docket import Docket
from femtowatch.processors.calibrated.layout import NEVER
from femtowatch.processors.calibrated.suspicions import Suspicion
from femtowatch.processors.method import CellState, CellTable
from femtowatch.topics.messages import Event, FaultKind

_SUSPECT_WITHIN_NATS = 7.0  # of the threshold
_UNOBSERVED_AFTER_S = 1800.0
_BLIND_S = 86_400.0


def overview(
    docket: Docket,
    open_alarms: list[Event],
    suspicions: dict[FaultKind, dict[str, Suspicion]],
    thresholds: dict[FaultKind, float],
) -> CellTable:
    cases, now, numbers = docket.cases, float(docket.court["clock"]), docket.directory.numbers
    tests = np.empty((len(cases), 3))
    sprt.assess_all(cases, docket.misses, docket.links, now, tests)
    score, nats, slow = tests.T
    threshold = docket.court["threshold"][slow.astype(int)]
    needed = np.where(nats > 0, threshold - (score - nats), threshold)
    expected_dbm, heard_dbm = (
        np.where(cases[f] < 0, cases[f], np.nan).astype(float) for f in ("expected_dbm", "heard_dbm")
    )
    for kind, of_kind in suspicions.items():
        for cell, suspicion in of_kind.items():
            number, limit = numbers.get(cell), thresholds[kind] - (suspicion.score - suspicion.nats)
            if number is not None and suspicion.nats - limit > nats[number] - needed[number]:
                nats[number], needed[number] = suspicion.nats, limit
                expected_dbm[number], heard_dbm[number] = suspicion.expected_dbm, suspicion.observed_dbm

    # Evidence from the sources adds up, and so do the rates at which they would gather it.
    each_s = docket.links["notice_s"].astype(float)
    with np.errstate(divide="ignore"):
        notice_s = 1 / np.where(each_s > 0, 1 / each_s, 0).sum(axis=1)
    notice_s[notice_s > _BLIND_S] = np.inf
    notice_s[~cases["watched"]] = np.nan

    unheard = now - cases["last_heard"] > _UNOBSERVED_AFTER_S
    state = np.select(
        [needed - nats < _SUSPECT_WITHIN_NATS * (nats > 0), unheard | np.isinf(notice_s), cases["watched"]],
        [CellState.SUSPECT, CellState.UNOBSERVED, CellState.HEALTHY],
        CellState.LEARNING,
    ).astype(np.uint8)
    state[[numbers[alarm["cell"]] for alarm in open_alarms if alarm["cell"] in numbers]] = CellState.FAULTY

    shown = np.flatnonzero((cases["last_heard"] > NEVER) | cases["alarmed"])
    last_heard = np.where(cases["last_heard"] > NEVER, cases["last_heard"], np.nan)
    names = docket.directory.named(shown)
    figures = (column[shown] for column in (last_heard, nats, needed, expected_dbm, heard_dbm, notice_s))
    return CellTable(names, state[shown], *figures)
