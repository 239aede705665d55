"""What each source's phones usually hear, learned from their visits."""

from femtowatch.processors.feed_changes.records import NEIGHBOURS, NONE, Cell, Feed, Report, Source
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records

KNOWN_VISITS = 4  # fewer say too little of what is usual
MEMORY_VISITS = 16
USUAL_SHARE = 0.6  # of visits, from which a neighbour is expected in the next
RARE_SHARE = 0.15
OTHER_DB = 10.0  # from its usual level, at which a neighbour is not as it was
_FLOOR_QUANTILE = 0.05
_FLOOR_STEP_DB = 0.2


@hot_kernel
def find(source: Source, cell: int) -> int:
    for at in range(source.known):
        if source.cell[at] == cell:
            return at
    return NONE


@hot_kernel
def note_listed(source: Source, report: Report) -> None:
    """Note when each cell was listed. In a full table, a new one replaces the one that was listed longest ago."""
    for position, cell in enumerate(report.cell[: report.size]):
        if cell < 0:
            continue
        at = find(source, cell)
        if at == NONE:
            at = _room(source)
            new = source.neighbour[at]
            source.cell[at] = cell
            new.lost_at = NEVER
            new.share = 0.0
            new.visits = 0
            new.dbm = report.dbm[position]
        source.neighbour[at].listed_at = report.now


@hot_kernel
def _room(source: Source) -> int:
    if source.known < NEIGHBOURS:
        source.known += 1
        return source.known - 1
    oldest = 0
    for at in range(NEIGHBOURS):
        if source.neighbour[at].listed_at < source.neighbour[oldest].listed_at:
            oldest = at
    return oldest


@hot_kernel
def learn_levels(source: Source, cells: Records[Cell], report: Report, offset_db: float) -> None:
    source.usual_top_dbm += (report.top_dbm - offset_db - source.usual_top_dbm) / min(source.visits + 1, MEMORY_VISITS)
    for at in range(source.known):
        cell = cells[source.cell[at]]
        neighbour = source.neighbour[at]
        if cell.listed_in == report.serial:
            neighbour.visits = min(neighbour.visits + 1, MEMORY_VISITS)
            neighbour.dbm += (cell.dbm - offset_db - neighbour.dbm) / neighbour.visits


@hot_kernel
def learn_lists(feed: Feed, source: Source, cells: Records[Cell], report: Report, offset_db: float) -> None:
    source.visits = min(source.visits + 1, MEMORY_VISITS)
    source.most_neighbours = max(source.most_neighbours, report.neighbours)
    for at in range(source.known):
        neighbour = source.neighbour[at]
        listed = cells[source.cell[at]].listed_in == report.serial
        neighbour.share += (listed - neighbour.share) / source.visits
    if report.neighbours:
        feed.floor_dbm += _FLOOR_STEP_DB * (_FLOOR_QUANTILE - (report.weakest_dbm - offset_db < feed.floor_dbm))


@hot_kernel
def learn_length(source: Source, report: Report) -> None:
    """From a new phone, as only those are tested. One that is handed over is at the cell's edge, and hears more."""
    source.phones = min(source.phones + 1, MEMORY_VISITS)
    source.usual_neighbours += (report.neighbours - source.usual_neighbours) / source.phones
