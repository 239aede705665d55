"""One run of `femtowatch availability`."""

import csv
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

import msgspec

from femtowatch.api.cell_status import as_text
from femtowatch.availability.log import Log
from femtowatch.availability.table import Row, by_area, by_cell
from femtowatch.commands import output
from femtowatch.feeds import files
from femtowatch.feeds.events import stored_events
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.sheet import Sheet
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import duration, local, printable
from femtowatch.topics.errors import InputError
from femtowatch.topics.times import seconds, zone_named


@dataclass(frozen=True, slots=True)
class Run:
    paths: Sequence[str]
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

    def execute(self) -> None:
        if bool(self.paths) == bool(self.alarms):
            raise InputError("give either a feed's PATH or --alarms")
        if self.paths and (self.cell_states or self.all_watched):
            raise InputError("--cell-states and --all-watched go with --alarms: a feed shows which cells are watched")
        zone = zone_named(self.feed.zone)
        since = moment(self.since, "--from", zone)
        until = moment(self.until, "--to", zone)
        log = (
            logged(self.paths, self.feed, self.detector, self.sensing)[0] if self.paths else self._stored(since, until)
        )
        since = log.since if since is None else since
        until = log.until if until is None else until
        if not since < until:
            raise InputError("the period is empty: give a --from before a --to")
        rows = by_cell(log, since, until)
        _print(by_area(rows) if self.by == "area" else rows, self.by, self.layout)
        period = " to ".join(local(ts, zone=zone) for ts in (since, until))
        output.note(f"{len(rows):,} cells, from {period} ({self.feed.zone}).")

    def _stored(self, since: float | None, until: float | None) -> Log:
        log = Log(cells.load(self.feed))
        refusals = output.Refusals()
        for path in self.alarms:
            log.add(stored_events.read(path, lambda refusal: refusals.add([refusal])))
        refusals.summarise()
        if refusals.total and log.since > log.until:
            raise InputError("--alarms needs JSON Lines, as `detect` prints them or the alarms topic holds them")
        if (since is not None and since < log.since) or (until is not None and until > log.until):
            output.note("The period reaches past the stored events. femtowatch is taken to have run throughout.")
            log.since = log.since if since is None else min(log.since, since)
            log.until = log.until if until is None else max(log.until, min(until, time.time()))
        log.watch_throughout(fault.cell for fault in log.faults.values())
        if self.all_watched:
            log.watch_throughout(log.inventory.cells)
        elif self.cell_states:
            _read_states(self.cell_states, log)
        else:
            output.note("Cells with no alarm count as unobserved. Give --cell-states or --all-watched to count them.")
        return log


def logged(
    paths: Sequence[str], feed: FeedSettings, detector: DetectorSettings, sensing: SensingSettings
) -> tuple[Log, set[str]]:
    """Run the detector over a feed, as `detect` does. Also gives the names of the cells in its reports."""
    from femtowatch.streams.local import Pipeline

    inventory = cells.load(feed, paths)
    refusals = output.Refusals()
    heard = set[str]()
    log = Log(inventory)
    pipeline = Pipeline(detector, sensing, inventory)
    log.follow(pipeline)
    with output.progress("Detecting") as show:
        for chunk in files.read(paths, feed):
            refusals.add(chunk.refusals)
            heard.update(chunk.reports.names if len(heard) < 10 * detector.max_cells else ())
            log.add(pipeline.push(chunk.reports, chunk.observations))
            show(chunk.progress, f"{len(log.faults):,} alarms")
    log.add(pipeline.finish())
    log.catch_up()
    refusals.summarise()
    return log, heard


def moment(text: str | None, option: str, zone: tzinfo) -> float | None:
    try:
        return None if text is None else float(seconds(text, zone))
    except ValueError as error:
        raise InputError(f"{option} {text}: {error}") from None


def _read_states(path: Path, log: Log) -> None:
    for row in Sheet(path, [{"cell": "cell", "state": "state"}], ("cell", "state")).rows():
        written = row.known.get("cell", "")
        cell = written[1:] if as_text(written[1:]) == written else written
        log.watched.setdefault(cell, [])
        if row.known.get("state", "").strip().lower() in ("healthy", "suspect", "faulty"):
            log.watch_throughout([cell])


def _print(rows: list[Row], by: str, layout: str | None) -> None:
    layout = layout or ("table" if sys.stdout.isatty() else "csv")
    columns = [name for name in Row.__struct_fields__ if name != ("cell" if by == "area" else "cells")]
    records = [{name: value for name, value in msgspec.structs.asdict(row).items() if name in columns} for row in rows]
    if layout == "json":
        output.write_lines(records)
    elif layout == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([as_text(v) if isinstance(v, str) else v for v in record.values()] for record in records)
    else:
        _print_table(rows, by)


def _print_table(rows: list[Row], by: str) -> None:
    names = [row.cell or row.area or "(no area)" for row in rows]
    width = max(map(len, [by, *map(printable, names)]))
    times = dict.fromkeys(("DOWN", "PLANNED", "UNOBSERVED", "UP", "DEGRADED"), 10)
    table = output.Table({by.upper(): width, "AVAILABILITY": 12, "ALARMS": 6} | times)
    for name, row in zip(names, rows, strict=True):
        spent = (row.down_s, row.planned_s, row.unobserved_s, row.up_s, row.degraded_s)
        share = "unknown" if row.availability is None else f"{row.availability:.3%}"
        table.row(name, share, f"{row.alarms:,}", *(duration(one) if one else "-" for one in spent))
