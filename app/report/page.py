"""One self-contained HTML page about a run: what failed, where, when, and why we think so."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from femtowatch.availability.log import Log
from femtowatch.availability.table import by_area, by_cell
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.report import cell_lists, templates
from femtowatch.report.model import Alarm, InjectedFault, Problem
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

if TYPE_CHECKING:
    from femtowatch.streams.local import Pipeline

MOST_PLOTS = 1000
MOST_NOTICES = 200
MOST_AVAILABILITY_ROWS = 200
DAY_MINUTES = 1440


class Recorder:
    """Keeps what the page needs of a run: its events, and how many reports each minute had."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._alarms: dict[str, Alarm] = {}
        self._problems: dict[str, Problem] = {}
        self._notices: list[Event] = []
        self._log: Log | None = None
        self._reports_by_minute: Counter[int] = Counter()

    def follow(self, pipeline: "Pipeline") -> None:
        """Before the run, for the page to show availability."""
        self._log = Log(self._inventory)
        self._log.follow(pipeline)

    def add(self, events: Sequence[Event], reports: ReportBatch | None = None) -> None:
        """Take the events of one step of the run, and the reports that went into it."""
        if self._log:
            self._log.add(events)
        if reports is not None:
            minutes, counts = np.unique((reports.ts / 60).astype(np.int64), return_counts=True)
            self._reports_by_minute.update(dict(zip(minutes.tolist(), counts.tolist(), strict=True)))
        for event in events:
            if event["event"].startswith("feed_"):
                self._problems[event["id"]] = Problem.of(event)
                continue
            if event["event"] not in ("raised", "cleared"):
                self._notices.append(event)
                continue
            alarm = self._alarms.setdefault(event["id"], Alarm.of(event, len(self._alarms) + 1))
            if event["event"] == "cleared":
                alarm.cleared_at = event["ts"]
                alarm.cleared_because = event["evidence"].get("reason")

    def write(self, path: Path, cells: CellTable, title: str, faults: Sequence[InjectedFault] = ()) -> None:
        """Write the page. `cells` is their state at the end; `faults` is the truth, where that is known."""
        alarms = sorted(self._alarms.values(), key=lambda alarm: alarm.rank)
        span = self._span(cells)
        states = {cell: CellState(state).name.lower() for cell, state in zip(cells.names, cells.state, strict=True)}
        delays_s = [alarm.raised_at - alarm.began_at for alarm in alarms if alarm.began_at < alarm.raised_at]
        rows = by_cell(self._log) if self._log else []
        page = templates.render(
            "report.html",
            self._inventory.zone,
            title=title,
            span=span,
            reports=self._reports_by_minute.total(),
            alarms=alarms,
            median_delay_s=np.median(delays_s) if delays_s else None,
            notices=self._notices,
            problems=sorted(self._problems.values(), key=lambda problem: problem.ended_at is not None),
            availability=by_area(rows) + [row for row in rows if row.alarms][:MOST_AVAILABILITY_ROWS],
            states=Counter(states.values()),
            blind_spots=cell_lists.busiest([cells], CellState.UNOBSERVED),
            busiest=cell_lists.busiest([cells], *CellState),
            places=self._inventory.cells,
            has_truth=bool(faults),
            most={"plots": MOST_PLOTS, "notices": MOST_NOTICES, "rows": MOST_AVAILABILITY_ROWS},
            **self._plots(span, alarms, states, faults),
        )
        path.write_text(page, "utf-8")

    def _plots(
        self,
        span: tuple[float, float] | None,
        alarms: list[Alarm],
        states: dict[str, str],
        faults: Sequence[InjectedFault],
    ) -> dict[str, Any]:
        from femtowatch.report import plots

        with plots.styled():
            cell_map = plots.cell_map(list(self._inventory.cells.values()), states, alarms)
            plotter = plots.EvidencePlotter()
            rate = self._reports_by_minute
            zone = self._inventory.zone
            return {
                "cell_map": cell_map,
                "timeline": span and plots.timeline(span, rate, alarms, faults, bool(cell_map), zone),
                "evidence_plots": {alarm.number: plotter.plot(alarm) for alarm in alarms[:MOST_PLOTS]},
            }

    def _span(self, cells: CellTable) -> tuple[float, float] | None:
        """The event time that the run covered. None if it had no input."""
        times = [ts for alarm in self._alarms.values() for ts in (alarm.began_at, alarm.cleared_at or alarm.raised_at)]
        if np.isfinite(cells.last_heard).any():
            times.append(float(np.nanmax(cells.last_heard)))
        times += [60.0 * minute for minute in _without_strays(self._reports_by_minute)]
        return (min(times), max(times)) if times else None


def _without_strays(reports_by_minute: Counter[int]) -> list[int]:
    """Leave out minutes that are over a day from the rest and hold under 1% of the reports: wrong clocks."""
    minutes = np.array(sorted(reports_by_minute), np.int64)
    stretches = [part.tolist() for part in np.split(minutes, np.flatnonzero(np.diff(minutes) > DAY_MINUTES) + 1)]
    sizes = [sum(reports_by_minute[minute] for minute in stretch) for stretch in stretches]
    least = min(max(sizes), 0.01 * sum(sizes))
    return [minute for stretch, size in zip(stretches, sizes, strict=True) if size >= least for minute in stretch]
