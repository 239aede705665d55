"""What the console shows. A service fills one view for each request, and a report holds them all."""

import heapq
import math
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from femtowatch.api.cell_status import statuses
from femtowatch.availability.table import Row, by_cell, fed_clock, overlapping, summed
from femtowatch.processors.pipeline.method import CellState
from femtowatch.report import cell_lists
from femtowatch.report.model import moment, urgency
from femtowatch.report.overview import Overview
from femtowatch.streams.history import SPAN, Episode
from femtowatch.streams.present import Present
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import CellInfo

LONGEST_PERIOD_S = 366 * 86_400
TREND_POINTS = 300
_MOST_BUSY = 0.01  # the share of its time that a service spends on sums for a page that stays open

# Unicode takes no accent off these.
_STROKED = str.maketrans("ØŁĐ", "OLD")


class Sums(NamedTuple):
    """The period's availability."""

    cells: list[Row]
    total: Row
    times: np.ndarray
    watched: np.ndarray  # how many cells, from each of `times` to the next
    good_until: float  # on the monotonic clock


class Console:
    """`query` is what the address asks for: a `view`, a period `from` and `to`, and a table's search and order."""

    PAGE_ROWS = 100

    def __init__(self, present: Present, query: Mapping[str, str], is_live: bool, kept: dict[Any, Sums]) -> None:
        self._kept = kept
        self.present = present
        self.query = query
        self.is_live = is_live
        self.past = present.past
        self.places = self.past.inventory.cells.copy()  # another thread may change the inventory
        self.overview = Overview.of(present)
        self.clock = present.clock or max(self.past.until, 0)
        zone = self.past.inventory.zone
        until = moment(query.get("to"), "to", zone, self.clock)
        since = moment(query.get("from"), "from", zone, min(self.past.since, until))
        if since > until or (query.keys() & {"from", "to"} and until - since > LONGEST_PERIOD_S):
            raise InputError("the period must begin before it ends, and last at most a year")
        self.period = since, until

    def link(self, **wanted: Any) -> str:
        """To another view of the same period."""
        period = {name: self.query.get(name) for name in ("from", "to")}
        return ("?" if self.is_live else "#") + urlencode({name: v for name, v in (period | wanted).items() if v})

    @cached_property
    def names(self) -> list[str]:
        """Of the cells that this view is about."""
        if self.is_live and "cell" in self.query:
            return [self.query["cell"]]
        return [name for table in self.present.tables for name in table.names]

    def cells_by_state(self) -> dict[str, list[str]]:
        names = np.array(self.names, object)
        states = np.concatenate([table.state for table in self.present.tables])
        return {state: names[states == CellState[state.upper()]].tolist() for state in cell_lists.STATES}

    def cell_pages(self, view: Callable[..., str]) -> list[tuple[str, str]]:
        times = {row.cell: row for row in self.sums.cells}
        return [(at.cell, view(at, times[at.cell])) for table in self.present.tables for at in statuses(table)]

    @cached_property
    def everything(self) -> list[Episode]:
        """The open ones come first, by severity, and then the newest."""
        known = {episode.id for episode in self.past.episodes}
        # Some problems are never published, and a history does not reach back past an upgrade.
        others = [Episode.of(at) for at in self.present.alarms + self.present.problems if at["id"] not in known]
        episodes = self.past.episodes + others
        return sorted(episodes, key=lambda at: (urgency(at.severity) if at.state == "open" else math.inf, -at.since))

    @cached_property
    def episodes(self) -> list[Episode]:
        """Of the period."""
        since = self.period[0] if "from" in self.query else -math.inf
        until = self.period[1] if "to" in self.query else math.inf
        return self.past._replace(episodes=self.everything).during((since, until))

    @cached_property
    def alarms(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.cell]

    @cached_property
    def alarms_by_cell(self) -> dict[str | None, list[Episode]]:
        found = defaultdict(list)
        for alarm in self.alarms:
            found[alarm.cell].append(alarm)
        return dict(found)

    @cached_property
    def sums(self) -> Sums:
        """A large network's take long, so the refreshes that soon follow share them."""
        key = self.query.get("from"), self.query.get("to")
        if (kept := self._kept.get(key)) and time.monotonic() < kept.good_until:
            return kept
        began = time.thread_time()
        rows = by_cell(self.past, self.names, self.period)
        edges = np.linspace(*self.period, TREND_POINTS + 1)
        spans = np.concatenate([np.empty(0, SPAN), *(watched.spans for watched in self.past.watched)])
        is_fed = np.diff(fed_clock(self.past, self.period)(edges)) > 0
        watched = np.where(is_fed, overlapping(spans["start"], spans["end"], edges[:-1]), 0)
        good_until = time.monotonic() + (time.thread_time() - began) / _MOST_BUSY
        sums = Sums(rows, summed(rows), edges[:-1], watched, good_until)
        self._kept.clear()
        self._kept[key] = sums
        return sums

    def longest_outages(self) -> list[Episode]:
        return heapq.nlargest(5, (alarm for alarm in self.alarms if alarm.is_down), key=self.lasted_s)

    def newest(self) -> list[Episode]:
        """The alarms that were raised last, whatever the period."""
        return heapq.nlargest(20, (at for at in self.past.episodes if at.cell), key=attrgetter("raised_at"))

    def lasted_s(self, episode: Episode) -> float:
        return max((self.clock if episode.state == "open" else episode.ended_at) - episode.since, 0)

    def words(self, row: Any) -> str:
        """What a search looks through."""
        about = f"{row.kind} {row.severity or ''} {row.source or ''}" if isinstance(row, Episode) else ""
        return _words(row.cell or getattr(row, "area", None), self.places.get(row.cell), about)

    def listed(self, rows: Sequence[Any], columns: Container[str]) -> tuple[Sequence[Any], int, int]:
        """A page of the rows that are in the state asked for and have every word searched for, its start, and how
        many such rows there are. A report gets every row, and its script does the same.
        """
        if not self.is_live:
            return rows, 0, len(rows)
        if state := self.query.get("state"):
            rows = [row for row in rows if getattr(row, "state", None) == state]
        text = self.query.get("q", "")
        for word in _folded(text).split():
            rows = [row for row in rows if word in self.words(row)]
        rows = sorted(rows, key=lambda row: row.cell != text)  # the very id comes first
        sort = self.query.get("sort", "")
        if sort.removeprefix("-") in columns and "_" not in sort[:2]:
            rows = [rows[number] for number in self.order(rows, sort)]
        start = self.number("start", 0)
        return rows[start : start + self.PAGE_ROWS], start, len(rows)

    def number(self, name: str, default: int) -> int:
        if not re.fullmatch("[0-9]{1,9}", text := self.query.get(name, str(default))):
            raise InputError(f"`{name}` must be a whole number")
        return int(text)

    def order(self, rows: Sequence[Any], sort: str) -> list[int]:
        """The rows' numbers by a column, or from its highest value with a `-` before its name. Unknowns come last."""
        keys: dict[str, Callable[[Any], Any]] = {
            "area": lambda row: self.places[row.cell].area if row.cell in self.places else getattr(row, "area", None),
            "severity": lambda row: urgency(row.severity),
            "lasted": self.lasted_s,
            "raised_at": lambda row: row.raised_at - row.last_well,
        }
        name = sort.removeprefix("-")
        values = list(map(keys.get(name, attrgetter(name)), rows))
        known = [number for number, value in enumerate(values) if value is not None and value == value]
        known.sort(key=values.__getitem__, reverse=name != sort)
        return known + sorted(set(range(len(rows))).difference(known))


@lru_cache(maxsize=2**18)
def _words(name: str | None, info: CellInfo | None, about: str) -> str:
    listed = [info.name, info.area, *info.other.values()] if info else []
    return _folded(" ".join(filter(None, [name, about, *listed])))


def _folded(text: str) -> str:
    """In capitals with no accents, as console.js folds a search."""
    if text.isascii():
        return text.upper()
    letters = (char for char in unicodedata.normalize("NFKD", text) if unicodedata.category(char) != "Mn")
    return "".join(letters).upper().translate(_STROKED)
