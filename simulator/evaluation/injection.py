"""Faults put into a healthy recording.

A recording holds only what phones did report, so the weak neighbour that would have taken a dead cell's place in a
full list cannot be put in.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from femtowatch.simulator.town.faults import TAIL_S, draw_drop_db
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import Fault
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import FaultKind, Scan
from femtowatch.topics.scans import scans_of

HYSTERESIS_DB = 3.0


def plan(batch: ReportBatch, town: Town, seed: int) -> list[Fault]:
    """Faults on the most heard cells, one each, at random times. Only the town's fault settings matter.

    Cells that serve most are the ones made not to serve.
    """
    rng = np.random.default_rng(seed)
    first = batch.ts.min() + 3600 * town.learn_hours
    last = batch.ts.max() - town.fault_s - TAIL_S
    if last < first:
        raise InputError(
            f"the files span {np.ptp(batch.ts) / 3600:.2f} hours, too few for faults of {town.fault_s:g} s after "
            f"{town.learn_hours:.2f} hours: lower --learn-hours or --fault-s"
        )
    faults: list[Fault] = []
    wanted: dict[FaultKind, int] = {"not_serving": town.not_serving, "outage": town.outages, "degraded": town.degraded}
    for kind, count in wanted.items():
        uses = np.bincount(batch.serving if kind == "not_serving" else batch.cell, minlength=len(batch.names))
        taken = {fault.cell for fault in faults}
        ranked = sorted(zip(-uses, batch.names, strict=True))
        for name in [name for unused, name in ranked if unused < 0 and name not in taken][:count]:
            start = float(rng.uniform(first, last))
            faults.append(Fault(name, kind, start, start + town.fault_s, None, draw_drop_db(town, kind, rng)))
    return sorted(faults, key=lambda fault: fault.start)


def inject(batch: ReportBatch, faults: Sequence[Fault], any_cell_serves: bool = False) -> ReportBatch:
    """A whole recording as it would have been with `faults`, whose first witnesses are filled in.

    A phone that loses its serving cell goes to the strongest cell left in its report. If that cell never serves in
    the recording, the report would have gone to a site that was not recorded, and is left out, unless
    `any_cell_serves`. So is a report with no cell left.
    """
    report = np.repeat(np.arange(len(batch)), np.diff(batch.start))
    rsrp_dbm = batch.rsrp_dbm.copy()
    refuses = np.zeros(len(report), np.bool_)
    ousted, weakened = np.zeros((2, len(batch)), np.bool_)
    floor_dbm = batch.rsrp_dbm.min(initial=math.inf)
    index = {name: cell for cell, name in enumerate(batch.names)}
    for fault in faults:
        cell = index.get(fault.cell, -1)
        during = (fault.start <= batch.ts) & (batch.ts < fault.end)
        entries = np.flatnonzero(batch.cell == cell)
        entries = entries[during[report[entries]]]
        served = during & (batch.serving == cell)
        showing = served.copy()
        showing[report[entries]] |= fault.kind != "not_serving"
        fault.first_witness = min(batch.ts[showing].tolist(), default=None)
        rsrp_dbm[entries] -= np.rint(fault.loss_db)
        refuses[entries] |= fault.kind != "degraded"
        (weakened if fault.kind == "degraded" else ousted)[served] = True

    audible = rsrp_dbm >= floor_dbm
    stays = batch.cell == batch.serving[report]
    rank_dbm = np.where(audible & ~refuses, rsrp_dbm + HYSTERESIS_DB * stays, -math.inf)
    serving = _reselect(batch, np.flatnonzero(ousted | weakened), rank_dbm)
    kept = serving >= 0 if any_cell_serves else np.isin(serving, batch.serving)
    start = np.concatenate(([0], np.cumsum(audible)))[batch.start]
    changed = replace(batch, serving=serving, start=start, cell=batch.cell[audible], rsrp_dbm=rsrp_dbm[audible])
    if batch.eci is not None:
        eci_of_cell = np.zeros(len(batch.names), np.int64)
        eci_of_cell[batch.serving] = batch.eci
        changed = replace(changed, eci=np.where(serving == batch.serving, batch.eci, eci_of_cell[serving]))
    return changed.take(np.flatnonzero(kept))


def inject_scans(batch: ReportBatch, faults: Sequence[Fault]) -> list[Scan]:
    """A batch of scans as it would have been with `faults`, in order of time. A dead cell makes no scans of its own."""
    scans = sorted(scans_of(batch), key=attrgetter("ts"))
    floor_dbm = batch.rsrp_dbm.min(initial=math.inf)
    for fault in faults:
        if fault.kind == "not_serving":
            continue
        first, end = (bisect_left(scans, ts, key=attrgetter("ts")) for ts in (fault.start, fault.end))
        scans[first:end] = during = [
            scan for scan in scans[first:end] if scan.sensor != fault.cell or fault.kind != "outage"
        ]
        for scan in during:
            if fault.cell in scan.rsrp:
                fault.first_witness = min(fault.first_witness or math.inf, scan.ts)
                if (level_dbm := scan.rsrp.pop(fault.cell) - fault.loss_db) >= floor_dbm:
                    scan.rsrp[fault.cell] = level_dbm
    return scans


def _reselect(batch: ReportBatch, rows: NDArray[np.intp], rank_dbm: NDArray[np.floating]) -> NDArray[np.int32]:
    """Each report's serving cell, chosen anew by rank in `rows`; -1 where none will serve."""
    serving = batch.serving.copy()
    for row in rows:
        ranks = rank_dbm[batch.start[row] : batch.start[row + 1]]
        serving[row] = batch.cell[batch.start[row] + ranks.argmax()] if np.isfinite(ranks).any() else -1
    return serving
