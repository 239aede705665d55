"""The present state in brief: what heads the console, `/api/status` gives, and `femtowatch status` prints."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from femtowatch.api.cell_status import CellStatus
from femtowatch.processors.pipeline.method import CellState
from femtowatch.report import cell_lists
from femtowatch.report.model import counted, urgency
from femtowatch.streams.present import Present, Stage

_STAGE_WORDS: dict[Stage, str] = {
    "mbs": "the cells and alarms of {} trigger partitions",
    "fap": "the feed problems of {} report partitions",
    "sensing": "the feed problems of {} observation partitions",
}


class Overview(msgspec.Struct):
    status: str
    clock: float | None  # event time
    zone: str
    partitions: dict[Stage, list[int]]  # by stage, those that are shown
    totals: dict[Stage, int]  # and how many there are, with several workers
    left_behind: int
    cells: dict[str, int]  # how many are in each state
    alarms: list[dict[str, Any]]  # the most severe first
    incidents: list[dict[str, Any]]
    problems: list[dict[str, Any]]
    blind_spots: list[CellStatus]  # the busiest

    @classmethod
    def of(cls, present: Present) -> "Overview":
        states = np.concatenate([[], *(table.state for table in present.tables)])
        return cls(
            present.status,
            present.clock,
            str(present.past.inventory.zone),
            present.partitions,
            present.totals,
            present.left_behind,
            {state.name.lower(): int(np.sum(states == state)) for state in CellState},
            sorted(present.alarms, key=_rank),
            present.incidents,
            present.problems,
            cell_lists.blind_spots(present.tables),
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
            sorted((alarm for part in parts for alarm in part.alarms), key=_rank),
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

    def headline(self, if_calm: str = "No open alarm") -> str:
        """How many alarms are open, and what keeps femtowatch from seeing."""
        if not self.has_cells:
            return "No cell is judged here" if self.status == "running" else "Alarms are not known yet"
        if self.clock is None and not self.alarms:
            if_calm = "No report has been used"
        total = sum(self.cells.values())
        unwatched = sum(self.cells.get(state, 0) for state in ("learning", "unobserved", "silent"))
        troubles = {problem.get("code") or problem["event"] for problem in self.problems}
        told = {
            "femtowatch is stuck": self.status == "stuck",
            "a feed has stalled": "feed_stalled" in troubles,
            "input was refused": "refused" in troubles,
            f"{100 * unwatched // (total or 1)}% of the cells are unwatched": unwatched > total / 2,
        }
        start = counted(len(self.alarms), "open alarm") if self.alarms else if_calm
        if len(self.partitions["mbs"]) < self.totals.get("mbs", 0):
            start += " in this part"
        caveats = " and ".join(text for text, holds in told.items() if holds)
        return f"{start}{', but' if self.clock and not self.alarms else ';'} {caveats}" if caveats else start

    @property
    def cautions(self) -> list[str]:
        """Why this may not be the whole truth."""
        told = {
            "femtowatch is stuck, so this may be out of date. See its log.": self.status == "stuck",
            "femtowatch is starting or recovering, so alarms may be missing.": self.status == "recovering",
            f"This shows only {self.part}. For the rest, give the commands each worker's --url.": self.part,
            f"Alarms are decided without {self.left_behind} of the feed's partitions.": self.left_behind,
        }
        return [text for text, holds in told.items() if holds]


def _rank(alarm: dict[str, Any]) -> tuple[int, float]:
    return urgency(alarm.get("severity")), alarm["ts"]
