"""A record of a period: each cell's faults, and when femtowatch could see it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from femtowatch.processors.event_time.stalls import STALL_S
from femtowatch.processors.pipeline.method import CellState
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.plans import Span

if TYPE_CHECKING:
    from femtowatch.streams.local import Pipeline

_WATCHED = (CellState.HEALTHY, CellState.SUSPECT, CellState.FAULTY)


@dataclass(slots=True)
class Fault:
    """One alarm. The cell failed between `last_well` and `began`, which is the first evidence against it."""

    id: str
    cell: str
    kind: str
    last_well: float
    began: float
    raised_at: float
    cleared_at: float = math.inf

    @classmethod
    def of(cls, event: Event) -> "Fault":
        """From a clear too, whose raise may be older than the record."""
        raised_at = event.get("raised_at") or event["ts"]
        began = min(event.get("evidence", {}).get("since") or raised_at, raised_at)
        heard = event.get("last_heard") if event["kind"] == "outage" else None
        return cls(event["id"], event["cell"], event["kind"], min(heard or began, began), began, raised_at)


class Log:
    """Give it every event of a run that it `follow`s, or stored events alone."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.since = math.inf
        self.until = -math.inf
        self.faults: dict[str, Fault] = {}
        self.watched: dict[str, list[Span]] = {}  # has every cell that was heard
        self._silences: dict[str, tuple[str | None, Span]] = {}  # by the notice's id; None is the whole feed
        self._gaps: list[Span] = []
        self._pipeline: Pipeline | None = None
        self._step_began = math.nan

    def follow(self, pipeline: "Pipeline") -> None:
        """Before the run. From then on it notes every five minutes which cells are watched."""
        self._pipeline = pipeline
        pipeline.mbs.steps.listener = self._step
        self.add(pipeline.open_alarms())

    def add(self, events: Iterable[Event]) -> None:
        """Repeats do no harm."""
        for event in events:
            name = event["event"]
            ts = event["ts"]
            if name in ("raised", "cleared"):
                fault = self.faults.setdefault(event["id"], Fault.of(event))
                fault.cleared_at = ts if name == "cleared" else fault.cleared_at
            if not self._pipeline:
                self._add_stored(event)

    def watch_throughout(self, cells: Iterable[str]) -> None:
        """For stored events, which do not tell which cells were watched."""
        self.watched |= {cell: [(-math.inf, math.inf)] for cell in cells}

    def catch_up(self) -> None:
        """Take in the run's last step, which has not ended."""
        if self._pipeline and (clock := self._pipeline.clock) > self._step_began:
            self._step(clock, clock)

    def stalls(self) -> defaultdict[str | None, list[Span]]:
        """When no report came: from the whole feed, under None, and from single sites."""
        found = defaultdict[str | None, list[Span]](list, {None: list(self._gaps)})
        for site, span in self._silences.values():
            found[site].append(span)
        return found

    def _add_stored(self, event: Event) -> None:
        name = event["event"]
        ts = event["ts"]
        first = self.faults[event["id"]].began if name in ("raised", "cleared") else ts
        self.since = min(self.since, first)
        self.until = max(self.until, ts)
        is_stall = name in ("feed_stalled", "feed_resumed") and event.get("source", "").startswith("reports")
        if is_stall or event.get("code") == "silent_source":
            site = None if is_stall else event.get("source")
            since = event.get("since") or ts
            if name in ("feed_resumed", "feed_problem_over"):
                self._silences[event["id"]] = site, (since, ts)
            else:
                self._silences.setdefault(event["id"], (site, (since, math.inf)))

    def _step(self, last: float, following: float) -> None:
        """A cell counts as watched in a step if its outage would have been noticed, or if it was heard."""
        assert self._pipeline
        began = self._step_began
        self._step_began = following
        self.since = min(self.since, following)
        self.until = max(self.until, following)
        if math.isnan(began):
            return
        if following - last > STALL_S:
            self._gaps.append((last, following))
        table = self._pipeline.cells()
        ended = max(last, following)
        for cell, state, heard in zip(table.names, table.state.tolist(), table.last_heard.tolist(), strict=True):
            if math.isnan(heard) and state not in _WATCHED:
                continue
            spans = self.watched.setdefault(cell, [])
            if state in _WATCHED or heard >= began:
                spans.append((spans.pop()[0] if spans and spans[-1][1] == began else began, ended))
