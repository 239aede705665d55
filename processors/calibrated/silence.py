"""The trigger for `outage`: adds up a silent cell's misses, and tells the MBS agent of them and of sightings."""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel, whole
from femtowatch.processors.calibrated.layout import FAULT_NATS
from femtowatch.processors.calibrated.phones import expected_dbm
from femtowatch.processors.calibrated.telling import sign, tell
from femtowatch.topics.triggers import SEVERAL, Kind

LEARNING_SIGHTINGS = 20
MAX_WINDOW_S = 900.0  # a pause in the feed must not make the next miss decisive
_TRIGGER_NATS = 3.6  # more than one chance miss
_DISSENT_NATS = 8.0
_ONE_PHONE_NATS = 11.5
_ONE_FAINT_PHONE_NATS = 9.0
_CLEAR_MARGIN_DB = 5.0
_CERTAIN_NATS = 40.0
_LASTING_S = 900.0
_LEASE_S = 15.0
_ALONE_S = 20.0
_WATCH_EVERY_S = 600.0
_LEARNING_S = 6 * 3600.0  # after this, a cell with too few witnesses is called a blind spot
_WATCH_MEMORY_S = 2 * 86_400.0
_NOTICE_NATS = 18.0  # about the default threshold


@kernel
def is_known(cell: Record) -> bool:
    """One burst of sightings may be a freak of propagation, so few must also be spread over time."""
    lasting = cell.last_heard - cell.watched_from > _LASTING_S
    return cell.sightings >= (LEARNING_SIGHTINGS if lasting else 8 * LEARNING_SIGHTINGS)


@kernel
def sighted(work: Record, out: np.ndarray, cell: Record, number: int) -> None:
    ts = work.ts
    cell.sightings += 1
    if ts < cell.last_heard:
        if work.witness != cell.heard_by:
            cell.others_heard = max(cell.others_heard, ts)
        return
    if cell.sightings == 1:
        cell.watched_from = cell.watch_told = ts
    if cell.evidence >= FAULT_NATS:
        mark_fault(cell, cell.last_heard, ts)
    if work.witness != cell.heard_by:
        cell.others_heard, cell.heard_by = cell.last_heard, work.witness
        # The first phone to hear a cell that many missed is not yet believed, so the misses keep being told.
        cell.dissent = _DISSENT_NATS if cell.evidence >= FAULT_NATS else 0.0
    cell.last_heard = cell.last_miss = cell.untold_from = ts
    cell.evidence = cell.untold = cell.untold_window_s = 0.0
    contradicted = cell.dissent >= _DISSENT_NATS
    witness = work.witness if contradicted or ts - cell.others_heard > _ALONE_S else SEVERAL
    if ts > cell.told_until or (witness != cell.told_witness and (contradicted or cell.told_witness != SEVERAL)):
        cell.told_until, cell.told_witness = ts + _LEASE_S, witness
        tell(work, out, Kind.HEARD, number, ts, _LEASE_S).witness = witness
        if ts - cell.watch_told > min(_WATCH_EVERY_S, cell.watch_told - cell.watched_from):
            _tell_watch(work, out, cell, number)


@kernel
def mark_fault(cell: Record, since: float, until: float) -> None:
    """Keep a span out of what the benchmark says of the cell, joined to the last one if they touch."""
    if since > cell.fault_until + 60:
        cell.fault_from = since + 1
    cell.fault_until = until


@kernel
def note_witness(cell: Record, nats: float, usual_dbm: float, level_dbm: float) -> None:
    """Count a sighting as the evidence that it would have been, had the cell been dead."""
    cell.watch_nats += nats
    cell.watch_samples += 1
    weight = 0.2 if cell.heard_dbm < 0 else 1.0
    cell.expected_dbm += weight * (usual_dbm - cell.expected_dbm)
    cell.heard_dbm += weight * (level_dbm - cell.heard_dbm)


@kernel
def _tell_watch(work: Record, out: np.ndarray, cell: Record, number: int) -> None:
    span_s = work.ts - cell.watched_from
    nats = cell.watch_visits * (cell.watch_nats + 0.5) / (cell.watch_samples + 1)
    if not is_known(cell) or (nats < _NOTICE_NATS and span_s < _LEARNING_S):
        return
    notice_s = _NOTICE_NATS * span_s / max(nats, 0.01)
    row = tell(work, out, Kind.WATCHED, number, work.ts, np.ceil(notice_s))
    row.expected, row.observed = round(cell.expected_dbm), round(cell.heard_dbm)
    cell.watch_told = work.ts
    if span_s > _WATCH_MEMORY_S:
        cell.watched_from += span_s / 2
        cell.watch_nats /= 2
        cell.watch_visits /= 2
        cell.watch_samples /= 2


@kernel
def missed(pool: Record, work: Record, out: np.ndarray, cell: Record, track: Record, nats: float) -> None:
    if cell.evidence == 0:
        cell.sole_witness = work.witness
    elif cell.sole_witness != work.witness and nats > 0.1:
        cell.sole_witness = SEVERAL
    if cell.sole_witness == work.witness:
        nats = min(nats, max(_most_alone(pool, work, cell, track) - cell.evidence, 0.0))
    # The window is how long the cell could have been dying unseen, discounted by the evidence that came before.
    cell.untold_window_s += min(max(work.ts - cell.last_miss, 0.0), MAX_WINDOW_S) * np.exp(-cell.untold)
    cell.last_miss = max(cell.last_miss, work.ts)
    cell.untold += nats
    cell.evidence += nats
    if work.witness != cell.heard_by:
        cell.dissent += nats
    triggered = cell.evidence >= _TRIGGER_NATS or cell.dissent >= _DISSENT_NATS
    if triggered and cell.untold >= (0.5 if cell.evidence < _CERTAIN_NATS else 2.0):
        _tell_misses(work, out, cell, whole(track.cell), expected_dbm(track))


@kernel
def _most_alone(pool: Record, work: Record, cell: Record, track: Record) -> float:
    """One phone can raise an alarm only if it heard the cell well, and the others that did have had their turn."""
    if work.margin_db < _CLEAR_MARGIN_DB:
        return _ONE_FAINT_PHONE_NATS
    others_heard = cell.others_heard if cell.heard_by == work.witness else cell.last_heard
    return np.inf if track.hits >= 3 and work.ts - others_heard > 3.5 * pool.interval_s else _ONE_PHONE_NATS


@kernel
def _tell_misses(work: Record, out: np.ndarray, cell: Record, number: int, level_dbm: float) -> None:
    if cell.told_until > cell.last_heard:
        cell.told_until = cell.last_heard
        tell(work, out, Kind.HEARD, number, cell.last_heard, 0.0).witness = cell.told_witness
    # Several misses travel as one, dated so as to give the same window.
    ts = cell.untold_from + max(cell.untold_window_s, 0.001)
    sign(work, tell(work, out, Kind.MISSED, number, ts, np.float64(cell.untold)), level_dbm)
    cell.untold = cell.untold_window_s = 0.0
    cell.untold_from = cell.last_miss
