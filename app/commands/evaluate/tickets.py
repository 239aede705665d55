"""`femtowatch evaluate --tickets`."""

import sys
from collections.abc import Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Any

from femtowatch.availability.tickets import score
from femtowatch.commands import output
from femtowatch.commands.availability.run import logged
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets.tickets import TicketsFile
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import duration, local, printable
from femtowatch.topics.times import zone_named


def run(
    tickets: Path,
    paths: Sequence[str],
    layout: str | None,
    feed: FeedSettings,
    detector: DetectorSettings,
    sensing: SensingSettings,
) -> None:
    file = TicketsFile(tickets, feed.zone, feed.encoding)
    refusals = output.Refusals()
    log, heard = logged(paths, feed, detector, sensing)
    reading = file.reading(log.since, log.until)
    refusals.add(reading.refused)
    result = score(reading.tickets, log, heard) | {"tickets_refused": len(reading.refused)}
    if (layout or ("table" if sys.stdout.isatty() else "json")) == "json":
        output.write_lines([result])
    else:
        _print_table(result, zone_named(feed.zone))
    _summarise(result, feed.zone)


def _earlier(seconds: float) -> str:
    return f"{duration(abs(seconds))} {'before' if seconds >= 0 else 'after'} the ticket"


def _print_table(result: dict[str, Any], zone: tzinfo) -> None:
    rows = [(one["opened"], one["cell"], "missed", one["why"]) for one in result["missed"]]
    for one in result["found"]:
        when = "that day" if one["earlier_s"] is None else _earlier(one["earlier_s"])
        rows.append((one["opened"], one["cell"], "found", f"{one['kind']} alarm {when}"))
    rows += [(one["raised_at"], one["cell"], "no ticket", f"{one['kind']} alarm") for one in result["unticketed"]]
    width = max(len(printable(row[1])) for row in rows)
    table = output.Table({"TIME": 19, "CELL": max(width, 4), "RESULT": 9, "DETAIL": 0})
    for ts, *others in sorted(rows):
        table.row(local(ts, zone=zone), *others, colour={"found": "green", "missed": "red"}.get(others[1], "yellow"))


def _summarise(result: dict[str, Any], zone: str) -> None:
    lead = (
        "" if result["median_earlier_s"] is None else f"; the median alarm came {_earlier(result['median_earlier_s'])}"
    )
    output.note(f"Found {result['tickets_found']:,} of {result['tickets']:,} tickets{lead}.")
    output.note(f"Alarms with no ticket: {result['alarms_without_ticket']:,} of {result['alarms']:,}.")
    if result["tickets_refused"]:
        output.note(f"Rows that could not be read, and are not counted: {result['tickets_refused']:,}.")
    if result["unknown_cells"]:
        output.note(f"The feed does not have these cells: {', '.join(result['unknown_cells'])}.")
    if result["tickets_missed"] and result["alarms_without_ticket"]:
        output.note(f"Times with no zone were read in {zone}. If the tickets keep another time, give --zone.")
