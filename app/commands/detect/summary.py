"""The closing summary of `femtowatch detect`."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from femtowatch.api.cell_status import CellStatus, StateName
from femtowatch.commands.output import DROP_REASONS, Refusals, note
from femtowatch.feeds.files import Chunk
from femtowatch.report.model import duration, utc
from femtowatch.streams.local import Pipeline
from femtowatch.topics.messages import Event

_MOST_NAMED = 8
_WATCHED = ("healthy", "suspect")


@dataclass
class Tally:
    before: Counter[str]  # the pipeline's counts when this run began
    reports: int = 0
    observations: int = 0
    events: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    problems: list[Event] = field(default_factory=list)
    refusals: Refusals = field(default_factory=Refusals)

    def read(self, chunk: Chunk) -> None:
        self.reports += len(chunk.reports)
        self.observations += len(chunk.observations)
        self.dropped.update(chunk.dropped)
        self.skipped.update(chunk.skipped)
        self.refusals.add(chunk.refusals)

    def saw(self, events: list[Event]) -> None:
        self.events.update(event["event"] for event in events)
        self.problems += [event for event in events if event["event"] == "feed_problem"]
        del self.problems[_MOST_NAMED:]


def summarise(tally: Tally, pipeline: Pipeline, cells: list[CellStatus]) -> None:
    observations = f" and {tally.observations:,} observations" if tally.observations else ""
    until = f", up to {utc(pipeline.clock)} UTC" if math.isfinite(pipeline.clock) else ""
    note(f"Read {tally.reports:,} reports{observations}{until}.")
    tally.refusals.summarise()
    if tally.skipped:
        note("Skipped: " + "; ".join(f"{count:,} × {kind}" for kind, count in tally.skipped.most_common()) + ".")
    _dropped(tally, pipeline)
    for problem in tally.problems:
        note(f"Feed problem ({problem['code']}) at {utc(problem['ts'])} UTC: {problem['summary']}")
    if (more := tally.events["feed_problem"] - len(tally.problems)) > 0:
        note(f"{more:,} more feed problems are among the alarms.")
    still_open = [f"{alarm['cell']} ({alarm['kind']})" for alarm in pipeline.open_alarms()]
    stalls = f" Feed stalls: {tally.events['feed_stalled']:,}." if tally.events["feed_stalled"] else ""
    note(
        f"Alarms: {tally.events['raised']:,} raised, {tally.events['cleared']:,} cleared, "
        f"{len(still_open):,} open{_some(still_open)}.{stalls}"
    )
    if cells:
        _coverage(cells)


def _dropped(tally: Tally, pipeline: Pipeline) -> None:
    counts = Counter(pipeline.counts()) - tally.before
    words = DROP_REASONS | {
        name: name.replace("_", ": ", 1).replace("_", " ") for name in counts if "observations_" in name
    }
    dropped = tally.dropped + Counter({words[name]: counts[name] for name in words})
    if dropped:
        note("Dropped: " + "; ".join(f"{count:,} × {reason}" for reason, count in dropped.most_common()) + ".")
    if held := pipeline.counts()["held"]:
        note(f"{held:,} reports wait in the saved state, for other sites' files or for their time to be confirmed.")


def _coverage(cells: list[CellStatus]) -> None:
    states = Counter(status.state for status in cells)
    by_state = ", ".join(f"{states[state]:,} {state}" for state in get_args(StateName) if states[state])
    note(f"Cells: {len(cells):,} ({by_state}).")
    watched = [status.notice_within_s or math.inf for status in cells if status.state in _WATCHED]
    if delays_s := list(filter(math.isfinite, watched)):
        note(
            f"An outage would be noticed within {duration(statistics.median(delays_s))} at half of the "
            f"{len(delays_s):,} watched cells, and within {duration(max(delays_s))} at the slowest."
        )
    if blind := [status.cell for status in cells if status.state == "unobserved"]:
        note(f"Blind spots (unobserved): {len(blind):,}{_some(blind)} (--cell-states lists all).")


def _some(names: list[str]) -> str:
    return f": {', '.join(names[:_MOST_NAMED])}{', …' if len(names) > _MOST_NAMED else ''}" if names else ""
