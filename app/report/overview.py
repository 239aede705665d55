"""The present state in brief: what the live page shows, `/api/status` gives, and `femtowatch status` prints."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from femtowatch.api.cell_status import CellStatus
from femtowatch.processors.pipeline.method import CellState
from femtowatch.report import cell_lists
from femtowatch.report.model import urgency
from femtowatch.streams.present import Present

_STAGE_WORDS = {
    "mbs": "the cells and alarms of {} trigger partitions",
    "fap": "the feed problems of {} report partitions",
    "sensing": "the feed problems of {} observation partitions",
}


class Overview(msgspec.Struct):
    status: str
    clock: float | None  # event time
    zone: str
    partitions: dict[str, list[int]]  # by stage, those that are shown
    totals: dict[str, int]  # and how many there are, with several workers
    left_behind: int
    cells: dict[str, int]  # how many are in each state
    alarms: list[dict[str, Any]]  # the most severe first
    incidents: list[dict[str, Any]]
    problems: list[dict[str, Any]]
    blind_spots: list[CellStatus]  # the busiest

    @classmethod
    def of(cls, present: Present) -> "Overview":
        counts = np.zeros(len(CellState), np.int64)
        for table in present.tables:
            counts += np.bincount(table.state, minlength=len(CellState))
        return cls(
            present.status,
            present.clock,
            str(present.zone),
            {str(stage): numbers for stage, numbers in present.partitions.items()},
            {str(stage): total for stage, total in present.totals.items()},
            present.left_behind,
            {state.name.lower(): int(counts[state]) for state in CellState},
            sorted(present.alarms, key=urgency),
            present.incidents,
            present.problems,
            cell_lists.busiest(present.tables, CellState.UNOBSERVED),
        )

    @classmethod
    def joined(cls, parts: Sequence["Overview"]) -> "Overview":
        """Of several workers. One that is named twice counts once."""
        parts = list({repr(part.partitions): part for part in parts}.values())
        stages = {stage for part in parts for stage in part.partitions}
        return cls(
            max((part.status for part in parts), key=("running", "recovering", "stuck").index),
            min((part.clock for part in parts if part.clock is not None), default=None),
            parts[0].zone,
            {stage: sorted({n for part in parts for n in part.partitions.get(stage, [])}) for stage in stages},
            {stage: total for part in parts for stage, total in part.totals.items()},
            max(part.left_behind for part in parts),
            dict(sum((Counter(part.cells) for part in parts), Counter[str]())),
            sorted((alarm for part in parts for alarm in part.alarms), key=urgency),
            [incident for part in parts for incident in part.incidents],
            list({problem["id"]: problem for part in parts for problem in part.problems}.values()),
            cell_lists.busiest_first(status for part in parts for status in part.blind_spots),
        )

    @property
    def has_cells(self) -> bool:
        """Whether this process judges any share of the cells, so that no alarm here means anything."""
        return bool(self.partitions.get("mbs"))

    @property
    def part(self) -> str | None:
        """What is shown, unless it is everything."""
        shown = {stage: len(self.partitions.get(stage, [])) for stage in _STAGE_WORDS}
        words = [
            text.format(f"{shown[stage]} of {self.totals[stage]}")
            for stage, text in _STAGE_WORDS.items()
            if shown[stage] < self.totals.get(stage, 0)
        ]
        return ", and ".join(words) or None

    @property
    def headline(self) -> str:
        is_part = len(self.partitions.get("mbs", [])) < self.totals.get("mbs", 0)
        where = " in this part" if is_part else ""
        if self.alarms:
            return f"{len(self.alarms):,} open alarm{'' if len(self.alarms) == 1 else 's'}{where}"
        if not self.has_cells:
            return "No cell is judged here" if self.status == "running" else "Alarms are not known yet"
        if self.clock is None:
            return "No report has been used yet"
        if self.status == "stuck":
            return f"No open alarm{where}, but femtowatch is stuck"
        if any(at["event"] == "feed_stalled" for at in self.problems):
            return f"No open alarm{where}, but a feed has stalled"
        if not self.cells.get("healthy"):
            return f"No open alarm{where}, but no cell can be watched yet"
        return f"No open alarm{where}"

    @property
    def cautions(self) -> list[str]:
        """Why this may not be the whole truth."""
        told = {
            "femtowatch is stuck, so this may be out of date. See its log.": self.status == "stuck",
            "femtowatch is starting or recovering, so alarms may be missing.": self.status == "recovering",
            f"This shows only {self.part}. For the rest, give `femtowatch status` each worker's --url.": self.part,
            f"Alarms are decided without {self.left_behind} of the feed's partitions.": self.left_behind,
        }
        return [text for text, holds in told.items() if holds]
