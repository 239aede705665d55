"""Cells and sensors whose own messages have stopped, and the `silent_source` notices of them."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.records import NEVER
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import STOPPED

_MOST_NAMED = 3  # sites with a notice of their own; more that stop together share one
_SHARED = ""


class Stop(msgspec.Struct):
    """The last verdict of `faults.traffic` on a source that is still silent."""

    cell: str
    since: float
    verdict: int
    nats: float
    connections: int  # that were open
    site: int  # its eNB, or 0
    noun: str  # for its messages
    notice: str | None = None  # the source that its notice names, or _SHARED


def stopped_together(p: Parameters, stop: Stop, stops: Iterable[Stop], watched_cells: int) -> bool:
    """Rule: where the connections of several cells or of a whole site end at one moment, a collector has failed."""
    sites = [other.site for other in stops if other.connections > 1 and abs(other.since - stop.since) < p.same_stop_s]
    are_many = len(sites) >= p.collector_cells + watched_cells // p.cells_per_chance_stop
    return p.rule_stopped_together and (are_many or (stop.site > 0 and sites.count(stop.site) > 1))


def tell(p: Parameters, problems: OpenProblems, inventory: Inventory, stops: list[Stop], now: float) -> None:
    """Give a notice to the stops that have lasted, and end the notices of those that are over."""
    untold = [stop for stop in stops if stop.verdict >= STOPPED and stop.notice is None]
    lasted = [stop.since for stop in untold if now - stop.since >= p.stop_notice_s]
    due = [stop for stop in untold if stop.since < max(lasted, default=NEVER) + p.same_stop_s]
    of_enb = Counter(stop.site for stop in stops if stop.verdict >= STOPPED or stop.connections > 1)
    sites: dict[str, list[Stop]] = {}
    for stop in due:
        info = inventory.cells.get(stop.cell)
        listed = {column.lower(): text for column, text in info.other.items()}.get("site") if info else None
        enb = f"eNB {stop.site}" if stop.site and of_enb[stop.site] > 1 else None
        sites.setdefault(listed or enb or stop.cell, []).append(stop)
    named = {stop.notice for stop in stops if stop.notice is not None} | sites.keys()
    if due and (_SHARED in named or len(named) > _MOST_NAMED):
        sites = {_SHARED: due}
    for site, of_site in sites.items():
        problems.begin("silent_source", site or None, now, _summary(of_site), max(stop.since for stop in of_site))
        for stop in of_site:
            stop.notice = site
    problems.end_others("silent_source", {stop.notice or None for stop in stops if stop.notice is not None}, now)


def _summary(stops: list[Stop]) -> str:
    cells = sorted({stop.cell for stop in stops})
    more = f" and {len(cells) - 5:,} others" if len(cells) > 5 else ""
    return (
        f"No {stops[0].noun} come from {', '.join(cells[:5])}{more}, while the rest of the feed goes on. Faults there "
        "will be found later, or not at all. Check the site and the collection of its data."
    )
