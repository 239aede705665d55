"""What a run of `femtowatch detect` read, dropped and found."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from femtowatch.api.cell_status import CellStatus, StateName
from femtowatch.commands.feed.reading import Reading
from femtowatch.commands.output import DROP_REASONS
from femtowatch.processors.notices import feed_problems
from femtowatch.report.model import cells_by_state, counted, duration, local, some, tallied
from femtowatch.streams.local import Pipeline
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event

_MOST_PROBLEMS_NAMED = 8
_TOLD_SHARE = 0.01  # a report tells of dropped messages beyond this share


class Summary:
    def __init__(self, reading: Reading, pipeline: Pipeline, is_resumed: bool) -> None:
        self._reading = reading
        self._pipeline = pipeline
        self._is_resumed = is_resumed
        self._before = Counter(pipeline.counts())
        self._events = Counter[str]()
        self._problems: list[Event] = []

    def add(self, events: list[Event]) -> None:
        self._events.update(event["event"] for event in events)
        self._problems += [event for event in events if event["event"] == "feed_problem"]
        del self._problems[_MOST_PROBLEMS_NAMED:]

    def lines(self, cells: list[CellStatus]) -> Iterator[str]:
        reading = self._reading
        pipeline = self._pipeline
        events = self._events
        zone = reading.zone
        until = f", up to {local(pipeline.clock, zone=zone)} {zone}" if math.isfinite(pipeline.clock) else ""
        yield f"Read {reading}{until}."
        if reading.refusals.total:
            yield str(reading.refusals)
        if reading.skipped:
            yield f"Skipped: {tallied(reading.skipped)}."
        if dropped := reading.dropped + self._dropped():
            yield f"Dropped: {tallied(dropped)}."
        if held := pipeline.counts()["held"]:
            yield f"{held:,} reports wait in the saved state, for other sites' files or for their time to be confirmed."
        for problem in self._problems:
            yield f"Feed problem ({problem['code']}) at {local(problem['ts'], zone=zone)} {zone}: {problem['summary']}"
        if more := events["feed_problem"] - len(self._problems):
            yield f"{more:,} more feed problems are among the alarms."
        still_open = [f"{alarm['cell']} ({alarm['kind']})" for alarm in pipeline.open_alarms()]
        names = f": {some(still_open)}" if still_open else ""
        stalls = f" Feed stalls: {events['feed_stalled']:,}." if events["feed_stalled"] else ""
        yield (
            f"Alarms: {events['raised']:,} raised, {events['cleared']:,} cleared, "
            f"{len(still_open):,} open{names}.{stalls}"
        )
        if cells:
            yield from _coverage(cells)

    def unused_input(self) -> list[Event]:
        """As a feed problem, for a report. That is passed on, so this names no folder."""
        refusals = self._reading.refusals
        unused, read = self._use()
        if refusals.total:
            worst = Path(refusals.files.most_common(1)[0][0]).name
            told = (
                f"{refusals}. That is in {counted(len(refusals.files), 'file')}, such as {worst}. "
                "`--refused FILE` lists each line or file."
            )
        elif unused > read * _TOLD_SHARE:
            told = f"{unused:,} of {counted(read, 'message')} could not be used."
        else:
            return []
        return [feed_problems.began("refused", None, 0, told)]

    def check_use(self) -> None:
        """Most of a feed dropped must not pass for a finished run."""
        unused, read = self._use()
        if unused > read / 2:
            advice = "sort each file by time" if self._counts()["late"] > unused / 2 else "the lines above say why"
            raise InputError(f"{unused:,} of {read:,} messages could not be used: {advice}")

    def _counts(self) -> Counter[str]:
        return Counter(self._pipeline.counts()) - self._before

    def _dropped(self) -> Counter[str]:
        counts = self._counts()
        sensed = {name: name.replace("_", ": ", 1).replace("_", " ") for name in counts if "observations_" in name}
        return Counter({words: counts[name] for name, words in (DROP_REASONS | sensed).items()})

    def _use(self) -> tuple[int, int]:
        """How many messages were unused, and read. After saved state, old files are no surprise."""
        reading = self._reading
        counts = self._counts()
        refused = reading.refusals.total
        unused = refused + counts["ahead"] + counts["ambiguous_serving"]
        if not self._is_resumed:
            unused += counts["late"] + counts["observations_late"] + counts["observations_wrong_clock"]
        return unused, reading.reports + reading.observations + refused


def _coverage(cells: list[CellStatus]) -> Iterator[str]:
    states = Counter(status.state for status in cells)
    yield cells_by_state({state: states[state] for state in get_args(StateName)})
    watched = [status.notice_within_s or math.inf for status in cells if status.state in ("healthy", "suspect")]
    if delays_s := list(filter(math.isfinite, watched)):
        yield (
            f"An outage would be noticed within {duration(statistics.median(delays_s))} at half of the "
            f"{len(delays_s):,} watched cells, and within {duration(max(delays_s))} at the slowest."
        )
    if blind := [status.cell for status in cells if status.state == "unobserved"]:
        yield f"Blind spots (unobserved): {len(blind):,}: {some(blind)} (--cell-states lists all)."
