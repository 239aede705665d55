"""One run of `femtowatch availability`."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import numpy as np

from femtowatch.availability.table import Row, as_csv, by_area, by_cell, ranked, records
from femtowatch.commands import output, parameters
from femtowatch.commands.feed.rerun import Rerun
from femtowatch.feeds.events import stored_events
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.sheet import Sheet
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report import client
from femtowatch.report.model import duration, local, percent
from femtowatch.report.overview import Overview
from femtowatch.spreadsheet import escaped
from femtowatch.streams.history import SPAN, History, Past, Watched
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.errors import InputError
from femtowatch.topics.plans import Span
from femtowatch.topics.times import zone_named


@dataclass(frozen=True, slots=True)
class Run:
    paths: Sequence[str]
    urls: Sequence[str]
    alarms: Sequence[str]
    cell_states: Path | None
    all_watched: bool
    since: str | None
    until: str | None
    by: str
    layout: str
    feed: FeedSettings
    detector: DetectorSettings
    sensing: SensingSettings
    metrics: MetricsSettings

    def execute(self) -> None:
        if len(list(filter(None, (self.paths, self.alarms, self.urls)))) != 1:
            raise InputError("give one of a feed's PATH, --url and --alarms")
        if not self.alarms and (self.cell_states or self.all_watched):
            raise InputError("--cell-states and --all-watched go with --alarms: a feed shows which cells are watched")
        period = self._period(math.nan, math.nan)  # a wrong time is refused before a long run
        if self.urls:
            rows, period = self._served(period)
        else:
            past = Rerun(self.paths, self.feed, self.detector, self.sensing).past() if self.paths else self._stored()
            period = self._period(past.since, past.until)
            rows = by_cell(past, past.cells(), period)
        _print(by_area(rows) if self.by == "area" else rows, self.by, self.layout)
        words = " to ".join(local(ts, zone=zone_named(self.feed.zone)) for ts in period)
        output.note(f"{len(rows):,} cells, from {words} ({self.feed.zone}).")

    def _period(self, since: float, until: float) -> Span:
        """As the user gave it, with these times for the ends that were left out."""
        return parameters.period(self.since, self.until, zone_named(self.feed.zone), since, until)

    def _served(self, period: Span) -> tuple[list[Row], Span]:
        """The first service fills in the period's open ends, so that all give the same period."""
        answers, faults = client.overviews(self.urls, self.metrics)
        if faults:
            raise InputError("; ".join(faults))
        rows: dict[str | None, Row] = {}
        for url in sorted(answers, key=lambda url: not answers[url].has_cells):
            ends = {name: ts for name, ts in zip(("from", "to"), period, strict=True) if not math.isnan(ts)}
            if not (answer := client.get(url, f"/api/availability?{urlencode(ends)}", self.metrics)):
                raise InputError(f"{url} keeps no history: upgrade it")
            period = answer["from"], answer["to"]
            rows |= {row.cell: row for row in msgspec.convert(answer["rows"], list[Row])}
        for caution in Overview.joined(list(answers.values())).cautions:
            output.note(caution)
        return ranked(rows.values()), period

    def _stored(self) -> Past:
        """Stored events do not tell which cells were watched. They do tell when the feed, or one site, was silent."""
        history = History()
        history.is_bounded = False
        refusals = output.Refusals()
        for path in self.alarms:
            history.add(stored_events.read(path, refusals.add))
        refusals.summarise()
        if refusals.total and not history.events:
            raise InputError("--alarms needs JSON Lines, as `detect` prints them or the alarms topic holds them")
        past = Past.of(cells.load(self.feed), history)
        times = [ts for ts, _ in history.events.values()]
        stored = min([past.since, *times]), max([past.until, *times])
        since, until = self._period(*stored)
        if since < stored[0] or until > stored[1]:
            output.note("The period reaches past the stored events. femtowatch is taken to have run throughout.")
        silences = defaultdict[str | None, list[Span]](list)  # by site; None is the whole feed
        for episode in sorted(past.episodes, key=lambda episode: episode.since):
            if episode.kind == "silent_source" and episode.source:
                silences[episode.source].append((episode.since, episode.ended_at))
            elif episode.kind == "stalled" and str(episode.source).startswith("reports"):
                silences[None].append((episode.since, episode.ended_at))
        is_watched = self._watched(past)
        spans = [
            (number, *span)
            for number, cell in enumerate(is_watched)
            if is_watched[cell]
            for span in np.reshape([-math.inf, *np.ravel(silences[cell]), math.inf], (-1, 2))
        ]
        return past._replace(
            since=min(since, stored[0]),
            until=max(stored[1], min(until, time.time())),
            watched=[Watched(list(is_watched), np.array(spans, SPAN))],
            gaps=silences[None],
        )

    def _watched(self, past: Past) -> dict[str, bool]:
        watched = {}
        if self.all_watched:
            watched = dict.fromkeys(past.inventory.cells, True)
        elif self.cell_states:
            for row in Sheet(self.cell_states, [{"cell": "cell", "state": "state"}], ("cell", "state")).rows():
                written = row.known.get("cell", "")
                cell = written[1:] if escaped(written[1:]) == written else written
                watched[cell] = row.known.get("state", "").strip().lower() in ("healthy", "suspect", "faulty")
        else:
            output.note("Cells with no alarm count as unobserved. Give --cell-states or --all-watched to count them.")
        return watched | {episode.cell: True for episode in past.episodes if episode.cell}


def _print(rows: list[Row], by: str, layout: str) -> None:
    if layout == "json":
        output.write_lines(records(rows, by))
    elif layout == "csv":
        sys.stdout.write(as_csv(rows, by))
    else:
        headings = by.upper(), "AVAILABILITY", "ALARMS", "DOWN", "PLANNED", "UNOBSERVED", "UP", "DEGRADED"
        output.print_table(headings, map(_columns, rows))


def _columns(row: Row) -> tuple[object, ...]:
    spent = row.down_s, row.planned_s, row.unobserved_s, row.up_s, row.degraded_s
    times = (duration(seconds) if seconds else None for seconds in spent)
    return row.cell or row.area or "(no area)", percent(row.availability), row.alarms, *times
