"""Finds a cell that has come back at another address: its own phones hear it as ever, among other neighbours.

A visit is *elsewhere* if it has lost a usual neighbour, and a third of those that it lists are cells that the source's
phones seldom heard. With r the share of the source's visits that were elsewhere, a CUSUM adds

    nats = ln(0.9 / r) for such a visit, and ln(0.1 / (1 − r)) for any other

A cell is off the air while it is carried, so the sum grows only for a day after nobody has heard the cell for long.
"""

import numpy as np

from femtowatch.processors.feed_changes.neighbours import MEMORY_VISITS, OTHER_DB, RARE_SHARE, USUAL_SHARE
from femtowatch.processors.feed_changes.records import Cell, Feed, Report, Source
from femtowatch.processors.feed_changes.scopes import DAY_S, INDOORS_DBM
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import Records

ABSENT_SIGHTINGS = 200  # that were due at its mean rate, with none
DOUBT_NATS = 3.0  # from which visits teach nothing of what is usual
_MOVED_NATS = 11.0
_OWN_DB = 9.0  # under its usual level, from which a phone is taken to be off the cell's premises
_OFF_PREMISES_NATS = -1.0
_LONG_MEMORY_VISITS = 200


@hot_kernel
def watch(feed: Feed, source: Source, cells: Records[Cell], report: Report, offset_db: float) -> None:
    """Weigh a phone's first report. Once the cell has moved, the source forgets its neighbours, and the batch ends."""
    has_lost = False
    knows_premises = False  # what is usual may have been learned from passers-by
    strangers = report.neighbours
    for at in range(source.known):
        cell = cells[source.cell[at]]
        usual = source.neighbour[at]
        change_db = cell.dbm - offset_db - usual.dbm if cell.listed_in == report.serial else -np.inf
        if source.cell[at] == report.serving:
            knows_premises = usual.dbm > INDOORS_DBM and source.visits >= MEMORY_VISITS
        elif usual.share > RARE_SHARE:
            strangers -= change_db > -np.inf
            has_lost |= usual.share > USUAL_SHARE and abs(change_db) >= OTHER_DB
    own_db = report.serving_dbm - offset_db - source.own_dbm
    source.own_visits = min(source.own_visits + 1, _LONG_MEMORY_VISITS)
    source.own_dbm += own_db / source.own_visits
    if own_db < -_OWN_DB or report.serving_dbm - offset_db < INDOORS_DBM or not knows_premises:
        source.moved_nats = max(source.moved_nats + _OFF_PREMISES_NATS, 0.0)
        return
    is_elsewhere = has_lost and strangers >= max(report.neighbours / 3, 1)
    share = source.elsewhere_share
    nats = np.log(0.9 / (share + 0.02) if is_elsewhere else 0.1 / (1.02 - share))
    if source.moved_nats < DOUBT_NATS:
        source.judged = min(source.judged + 1, _LONG_MEMORY_VISITS)
        source.elsewhere_share += ((1.0 if is_elsewhere else 0.0) - share) / source.judged
    source.moved_nats = (
        max(source.moved_nats + nats, 0.0) if report.now < cells[report.serving].returned_at + DAY_S else 0.0
    )
    if source.moved_nats >= _MOVED_NATS:
        source.moved_nats = 0.0
        source.visits = source.known = 0
        source.moved_at = report.now
        feed.moved = report.serving
        feed.has_news = True
