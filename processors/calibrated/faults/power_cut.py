"""Evidence of an outage where so many cells died at once that reports no longer match the benchmark.

A cell's umbrella is the most widely heard cell that is listed with it, usually a macrocell. When several cells under
one umbrella look dead since the same minute, each other cell that fell silent with them gets

    nats = the umbrella's visits since then × the cell's usual visits / the umbrella's usual visits

which is −ln of the chance that none of those phones would have heard it. A visit is a phone that begins to hear a cell.
At other times this is not used, since it cannot tell a dead cell from an office that has closed for the night.
"""

import numpy as np

from femtowatch.processors.calibrated.faults.coverage import Coverage
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.status import Status, is_known
from femtowatch.processors.kernels.compiler import as_int64, hot_kernel
from femtowatch.processors.kernels.records import I32, I64, NEVER, Fields, Flag, Records, Time

NO_UMBRELLA = -1


class Cover(Fields):
    # The cell under its umbrella.
    umbrella: I32 = NO_UMBRELLA
    looked_dead: Flag
    silent_from: Time
    silent_from_visit: I64  # of the umbrella
    # The cell as an umbrella.
    visits: I64
    deaths: I32  # within a minute of `death_at`
    death_at: Time
    cut_at: Time
    cut_at_visit: I64


@hot_kernel
def widest(coverages: Records[Coverage], report: Report) -> int:
    """The report's most widely heard cell."""
    best = as_int64(report.cell[0])
    for position in range(1, report.listed):
        if _is_wider(coverages, as_int64(report.cell[position]), best):
            best = as_int64(report.cell[position])
    return best


@hot_kernel
def _is_wider(coverages: Records[Coverage], cell: int, other: int) -> bool:
    visits = coverages[cell].visits
    others = coverages[other].visits
    return visits > others or (visits == others and cell < other)


@hot_kernel
def add_visit(covers: Records[Cover], coverages: Records[Coverage], report: Report, cell: int, widest: int) -> None:
    cover = covers[cell]
    if not report.is_limited:
        cover.visits += 1
    if _is_wider(coverages, widest, cell if cover.umbrella == NO_UMBRELLA else as_int64(cover.umbrella)):
        cover.umbrella = widest
        cover.silent_from = NEVER


@hot_kernel
def power_cut(
    p: Parameters, covers: Records[Cover], coverages: Records[Coverage], statuses: Records[Status], cell: int
) -> float:
    """Rule: a cell that fell silent in a power cut is missed by every phone under its umbrella. Returns all those nats.

    Call it for each cell every few seconds.
    """
    cover = covers[cell]
    status = statuses[cell]
    if cover.umbrella == NO_UMBRELLA or not p.rule_power_cut:
        return 0.0
    umbrella = covers[cover.umbrella]
    if cover.silent_from != status.last_heard:
        cover.silent_from = status.last_heard
        cover.silent_from_visit = umbrella.visits
        cover.looked_dead = False
    if status.silence_nats >= p.fault_nats and not cover.looked_dead:
        cover.looked_dead = True
        _count_death(p, umbrella, cover)
    if status.last_heard > umbrella.cut_at + p.together_s or not is_known(p, status):
        return 0.0
    rate = _visits_per_s(p, coverages[cell], status)
    share = min(rate / _visits_per_s(p, coverages[cover.umbrella], statuses[cover.umbrella]), 1.0)
    was_silent_before = share * (umbrella.cut_at_visit - cover.silent_from_visit) > p.suspect_nats
    return 0.0 if was_silent_before else share * (umbrella.visits - max(umbrella.cut_at_visit, cover.silent_from_visit))


@hot_kernel
def _count_death(p: Parameters, umbrella: Cover, dead: Cover) -> None:
    if dead.silent_from > umbrella.death_at + p.together_s:
        umbrella.death_at = dead.silent_from
        umbrella.deaths = 0
    if dead.silent_from >= umbrella.death_at - p.together_s:
        umbrella.deaths += 1
        if umbrella.deaths == p.power_cut_cells:
            umbrella.cut_at = umbrella.death_at
            umbrella.cut_at_visit = dead.silent_from_visit


@hot_kernel
def _visits_per_s(p: Parameters, coverage: Coverage, status: Status) -> float:
    """Over a span no shorter than the longest window, so that a new cell's first burst is not taken for its rate."""
    return np.float64(coverage.visits) / max(status.last_heard - status.watched_from, p.most_window_s)
