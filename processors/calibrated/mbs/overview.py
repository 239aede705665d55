"""Each cell's state with its reason, and how soon an outage of it would be noticed."""

from collections.abc import Collection

import numpy as np

from femtowatch.processors.calibrated.mbs.cells import CellTests
from femtowatch.processors.calibrated.mbs.silences import Stop
from femtowatch.processors.calibrated.mbs.suspicions import Suspicion
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.records import NEVER
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.topics.messages import FaultKind


def overview(
    p: Parameters,
    cells: CellTests,
    faulty: list[str],
    planned: list[str],
    stops: list[Stop],
    suspicions: dict[FaultKind, tuple[dict[str, Suspicion], float]],
    stalled: Collection[int],
    wait_s: float,
) -> CellTable:
    """`suspicions` come with each kind's threshold. An outage may wait `wait_s` after its score has passed."""
    tests = cells.tests
    now = float(cells.totals["clock"])
    score, nats, _, _, _ = cells.assess_all(now).T
    threshold = cells.totals["threshold"]
    needed = np.where(nats > 0, threshold - (score - nats), threshold)
    is_silent = np.zeros(len(tests), bool)
    for stop in stops:
        number = cells.index.numbers[stop.cell]
        is_silent[number] = True
        is_unheard = tests["last_heard"][number] <= stop.since + p.same_stop_s
        if is_unheard and stop.nats - p.threshold_nats > nats[number] - needed[number]:
            nats[number] = stop.nats
            needed[number] = p.threshold_nats
    expected_dbm, heard_dbm = (
        np.where(tests[f] < 0, tests[f], np.nan).astype(float) for f in ("expected_dbm", "heard_dbm")
    )
    columns = {"outage_evidence": nats.copy(), "outage_threshold": needed.copy()}
    for kind, (of_kind, kind_threshold) in suspicions.items():
        kind_nats = columns[f"{kind}_evidence"] = np.zeros(len(tests))
        kind_needed = columns[f"{kind}_threshold"] = np.full(len(tests), kind_threshold)
        for cell in of_kind.keys() & cells.index.numbers.keys():
            suspicion = of_kind[cell]
            number = cells.index.numbers[cell]
            kind_nats[number] = suspicion.nats
            kind_needed[number] -= suspicion.score - suspicion.nats
            if suspicion.nats - kind_needed[number] > nats[number] - needed[number]:
                nats[number] = suspicion.nats
                needed[number] = kind_needed[number]
                expected_dbm[number] = suspicion.expected_dbm
                heard_dbm[number] = suspicion.observed_dbm or np.nan

    # Evidence from the sources adds up, and so do the rates at which they would gather it.
    is_stalled = np.isin(np.arange(cells.views.shape[1]), list(stalled))
    each_s = np.where((cells.views["notice_s"] > 0) & ~is_stalled, cells.views["notice_s"], np.inf).astype(float)
    held_nats = np.where(now < tests["hold_down_until"], p.hold_down_nats, 0)
    with np.errstate(divide="ignore"):
        notice_s = np.maximum((threshold + held_nats) / p.threshold_nats, 1) / (1 / each_s).sum(axis=1) + wait_s
    notice_s[notice_s > p.blind_spot_s] = np.inf
    notice_s[~tests["watched"]] = np.nan
    watches = each_s <= p.blind_spot_s
    by_sensors = cells.views["by_sensors"]
    watched_by = (watches & ~by_sensors).any(axis=1) + 2 * (watches & by_sensors).any(axis=1).astype(np.uint8)

    is_faulty, is_planned = (np.isin(np.arange(len(tests)), cells.index.look_up(some)) for some in (faulty, planned))
    unheard_s = now - tests["last_heard"]
    is_fed = ((cells.views["heard_until"] > now - p.unobserved_s) & ~is_stalled).any(axis=1)
    # The first that holds decides.
    conditions, states, reasons = zip(
        (is_faulty, CellState.FAULTY, "It has an open alarm."),
        (is_planned, CellState.PLANNED, "It is in maintenance or asleep, by plan."),
        (is_silent, CellState.SILENT, "It usually reports at this time, and has stopped."),
        ((nats > 0) & (needed - nats < p.suspect_within_nats), CellState.SUSPECT, "Evidence of a fault is growing."),
        (unheard_s > p.unobserved_s, CellState.UNOBSERVED, "Nobody has heard it of late."),
        (~is_fed, CellState.UNOBSERVED, "The feed in which it is heard has stalled."),
        (np.isinf(notice_s), CellState.UNOBSERVED, "Too few hear it for nine in ten outages to be noticed."),
        (unheard_s > 2 * notice_s, CellState.UNOBSERVED, "It is unheard for twice the time in which an outage is due."),
        (tests["watched"], CellState.HEALTHY, "It was heard of late, and shows no fault."),
        (~tests["watched"], CellState.LEARNING, "It was heard too seldom yet to say how well it is watched."),
        strict=True,
    )
    first = np.argmax(conditions, axis=0)
    columns |= {
        "state": np.array(states, np.uint8)[first],
        "reason": np.array(reasons, object)[first],
        "last_heard": np.where(tests["last_heard"] > NEVER, tests["last_heard"], np.nan),
        "evidence": nats,
        "threshold": needed,
        "expected_dbm": expected_dbm,
        "heard_dbm": heard_dbm,
        "notice_within_s": notice_s.round(),
        "watched_by": watched_by,
    }
    shown = np.flatnonzero((tests["last_heard"] > NEVER) | tests["alarmed"])
    return CellTable(cells.index.named(shown), **{name: column[shown] for name, column in columns.items()})
