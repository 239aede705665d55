"""The trigger for `not_serving`: phones that hear a cell best, and are served by another.

Handover margins, closed cells and other carriers make that normal for some cells. So a refusal is worth only
what refusals are for cells with the same record, at the same margin, as learned from the feed.
"""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel, whole
from femtowatch.processors.calibrated.layout import MARGIN_BINS, RECORD_BINS
from femtowatch.processors.calibrated.telling import sign, tell
from femtowatch.topics.triggers import Kind

_MARGIN_BIN_DB = 4.0
_KNOWN_SERVICES = 3
_KNOWN_SERVICE_S = 2000.0  # longer than a stand-in for a neighbour that restarts
_TRIGGER_NATS = 5.0
_FAULT_NATS = 11.0
_LEAST_NATS = 2.5
_MOST_NATS = 9.0
_WAS_SERVED, _NEWCOMER, _WAS_REFUSED = range(3)
_CHANCES, _REFUSALS = range(2)


@kernel
def _normally_serves(cell: Record) -> bool:
    refused = 0.0
    for margin in range(MARGIN_BINS):
        refused += cell.refused[margin]
    return cell.served >= _KNOWN_SERVICES + refused and cell.last_served - cell.first_served > _KNOWN_SERVICE_S


@kernel
def _bin(cell: Record, attachment: int, margin: int) -> int:
    refused = 0.5
    for wider in range(margin, MARGIN_BINS):
        refused += cell.refused[wider] + cell.refused_lately[wider] * (cell.shunning < _TRIGGER_NATS)
    standing = min(max(int(np.log2(cell.served / refused) + 2), 0), RECORD_BINS - 1)
    return (attachment * RECORD_BINS + standing) * MARGIN_BINS + margin


@kernel
def _refusal_nats(pool: Record, number: int) -> float:
    """Cells with a worse record, at this margin, lend their counts if that makes a refusal rarer."""
    chances = refusals = nats = 0.0
    for worse in range(number // MARGIN_BINS % RECORD_BINS + 1):
        counts = pool.attachments[number - worse * MARGIN_BINS]
        chances += counts[_CHANCES]
        refusals += counts[_REFUSALS]
        nats = max(nats, np.log((chances + 1) / (refusals + 1 + np.sqrt(refusals))))
    return min(nats, _MOST_NATS)


@kernel
def weigh_service(
    pool: Record, work: Record, out: np.ndarray, cells: np.ndarray, phone: Record, tracks: np.ndarray
) -> None:
    serving_at = whole(work.position[work.serving]) - 1 if work.serving >= 0 else -1
    if serving_at < 0:
        return
    if work.listed > 1 and work.track[0] >= 0:
        margin_db = work.level_dbm[0] - work.level_dbm[max(serving_at, 1)]
        _weigh_strongest(pool, work, out, cells[work.cell[0]], phone, tracks[work.track[0]], np.float64(margin_db))
    _served(work, out, cells[work.serving], work.moved or phone.serving != work.serving)


@kernel
def _weigh_strongest(
    pool: Record, work: Record, out: np.ndarray, cell: Record, phone: Record, track: Record, margin_db: float
) -> None:
    refused = track.cell != work.serving
    attachment = _WAS_SERVED if phone.serving == track.cell else _WAS_REFUSED if track.was_refused else _NEWCOMER
    track.was_refused = refused
    if attachment == _WAS_REFUSED and not work.moved:
        return
    if attachment == _WAS_SERVED and not refused and pool.reports % 4:
        return  # by far the commonest case, so it is sampled
    margin = min(int(margin_db / _MARGIN_BIN_DB), MARGIN_BINS - 1)
    if not _normally_serves(cell):
        cell.refused[margin] += refused
        return
    number = _bin(cell, attachment, margin)
    nats = _refusal_nats(pool, number) if refused and work.ts > cell.last_served else 0.0
    if cell.shunning < _TRIGGER_NATS:
        counts = pool.attachments[number]
        counts[_CHANCES] += 4 if attachment == _WAS_SERVED and not refused else 1
        counts[_REFUSALS] += refused
        if counts[_CHANCES] > 1e6:
            counts[_CHANCES] /= 2
            counts[_REFUSALS] /= 2
        if refused:
            cell.shun_bin = number
    if refused:
        cell.refused_lately[margin] += 1
        if work.witness != cell.shunned_by:
            _shunned(pool, work, out, cell, track, nats)


@kernel
def _shunned(pool: Record, work: Record, out: np.ndarray, cell: Record, track: Record, nats: float) -> None:
    if nats < _LEAST_NATS:
        return
    if cell.shunning < _FAULT_NATS <= cell.shunning + nats:
        counts = pool.attachments[cell.shun_bin]
        counts[_REFUSALS] = max(counts[_REFUSALS] - 1, 0.0)  # it was a fault, not healthy traffic
    cell.shunned_by = work.witness
    cell.shunning += nats
    if cell.shunning >= _TRIGGER_NATS:
        row = tell(work, out, Kind.SHUNNED, whole(track.cell), cell.last_served, np.float64(cell.shunning))
        sign(work, row, np.float64(work.level_dbm[0]))
        row.observed = work.level_dbm[0]


@kernel
def _served(work: Record, out: np.ndarray, cell: Record, new_place: bool) -> None:
    if cell.served == 0:
        cell.first_served = work.ts
    cell.served += new_place
    if work.ts < cell.last_served:
        return
    cell.last_served = work.ts
    if cell.shunning >= _TRIGGER_NATS:
        tell(work, out, Kind.SERVED, whole(work.serving), work.ts, 0.0)
    fading = np.float32(0.5 if cell.served > 2000 else 1)
    cell.served *= fading
    for margin in range(MARGIN_BINS):
        healthy_refusals = cell.refused_lately[margin] * (cell.shunning < _FAULT_NATS)
        cell.refused[margin] = fading * cell.refused[margin] + healthy_refusals
        cell.refused_lately[margin] = 0
    cell.shunning = 0.0
    cell.shunned_by = 0
