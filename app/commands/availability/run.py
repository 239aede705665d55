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

from femtowatch.api.cell_status import as_text
from femtowatch.availability.table import Row, as_csv, by_area, by_cell, ranked, records
from femtowatch.commands import output
from femtowatch.feeds import files
from femtowatch.feeds.events import stored_events
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.sheet import Sheet
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report import client
from femtowatch.report.model import duration, local, moment, percent, printable
from femtowatch.report.overview import Overview
from femtowatch.streams.history import SPAN, History, Past, Watched
from femtowatch.streams.local import Pipeline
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
    layout: str | None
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
            past = logged(self.paths, self.feed, self.detector, self.sensing)[0] if self.paths else self._stored()
            period = self._period(past.since, past.until)
            rows = by_cell(past, past.cells(), period)
        _print(by_area(rows) if self.by == "area" else rows, self.by, self.layout)
        words = " to ".join(local(ts, zone=zone_named(self.feed.zone)) for ts in period)
        output.note(f"{len(rows):,} cells, from {words} ({self.feed.zone}).")

    def _period(self, since: float, until: float) -> Span:
        """As the user gave it, with these times for the ends that were left out."""
        zone = zone_named(self.feed.zone)
        since = moment(self.since, "--from", zone, since)
        until = moment(self.until, "--to", zone, until)
        if since >= until:
            raise InputError("the period is empty: give a --from before a --to")
        return since, until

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
            history.add(stored_events.read(path, lambda refusal: refusals.add([refusal])))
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
                cell = written[1:] if as_text(written[1:]) == written else written
                watched[cell] = row.known.get("state", "").strip().lower() in ("healthy", "suspect", "faulty")
        else:
            output.note("Cells with no alarm count as unobserved. Give --cell-states or --all-watched to count them.")
        return watched | {episode.cell: True for episode in past.episodes if episode.cell}


def logged(
    paths: Sequence[str], feed: FeedSettings, detector: DetectorSettings, sensing: SensingSettings
) -> tuple[Past, set[str]]:
    """Run the detector over a feed, as `detect` does. Also gives the names of the cells in its reports."""
    inventory = cells.load(feed, paths)
    pipeline = Pipeline(detector, sensing, inventory)
    pipeline.history.follow()
    heard = replay(pipeline, paths, feed, detector)
    return Past.of(inventory, pipeline.history), heard


def replay(pipeline: Pipeline, paths: Sequence[str], feed: FeedSettings, detector: DetectorSettings) -> set[str]:
    """Every event goes into the pipeline's history. Returns the names of the cells in the reports."""
    refusals = output.Refusals()
    heard = set[str]()
    history = pipeline.history
    history.is_bounded = False
    with output.progress("Detecting") as show:
        for chunk in files.read(paths, feed):
            refusals.add(chunk.refusals)
            heard.update(chunk.reports.names if len(heard) < 10 * detector.max_cells else ())
            history.add(pipeline.push(chunk.reports, chunk.observations))
            show(chunk.progress, f"{len(history.events):,} events")
    history.add(pipeline.finish())
    refusals.summarise()
    return heard


def _print(rows: list[Row], by: str, layout: str | None) -> None:
    layout = layout or ("table" if sys.stdout.isatty() else "csv")
    if layout == "json":
        output.write_lines(records(rows, by))
    elif layout == "csv":
        sys.stdout.write(as_csv(rows, by))
    else:
        _print_table(rows, by)


def _print_table(rows: list[Row], by: str) -> None:
    names = [row.cell or row.area or "(no area)" for row in rows]
    width = max(map(len, [by, *map(printable, names)]))
    times = dict.fromkeys(("DOWN", "PLANNED", "UNOBSERVED", "UP", "DEGRADED"), 10)
    table = output.Table({by.upper(): width, "AVAILABILITY": 12, "ALARMS": 6} | times)
    for name, row in zip(names, rows, strict=True):
        spent = (row.down_s, row.planned_s, row.unobserved_s, row.up_s, row.degraded_s)
        table.row(name, percent(row.availability), f"{row.alarms:,}", *(duration(one) if one else "-" for one in spent))
