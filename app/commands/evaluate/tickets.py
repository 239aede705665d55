"""`femtowatch evaluate --tickets`."""

from datetime import tzinfo
from pathlib import Path
from typing import Any

from femtowatch.availability.tickets import score
from femtowatch.commands import output
from femtowatch.commands.feed.rerun import Rerun
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets.tickets import TicketsFile
from femtowatch.report.model import duration, local


def run(tickets: Path, rerun: Rerun, feed: FeedSettings, as_json: bool) -> None:
    file = TicketsFile(tickets, feed.zone, feed.encoding)
    past = rerun.past()
    reading = file.reading(past.since, past.until)
    output.Refusals().add(*reading.refused)
    result = score(reading.tickets, past, rerun.heard) | {"tickets_refused": len(reading.refused)}
    if as_json:
        output.write_lines([result])
    else:
        _print_table(result, past.inventory.zone)
    _summarise(result, feed.zone)


def _earlier(seconds: float) -> str:
    return f"{duration(abs(seconds))} {'before' if seconds >= 0 else 'after'} the ticket"


def _print_table(result: dict[str, Any], zone: tzinfo) -> None:
    rows = [(one["opened"], one["cell"], "missed", one["why"]) for one in result["missed"]]
    for one in result["found"]:
        when = "that day" if one["earlier_s"] is None else _earlier(one["earlier_s"])
        rows.append((one["opened"], one["cell"], "found", f"{one['kind']} alarm {when}"))
    rows += [(one["raised_at"], one["cell"], "no ticket", f"{one['kind']} alarm") for one in result["unticketed"]]
    timed = [(local(ts, zone=zone), *others) for ts, *others in sorted(rows)]
    colours = {"found": "green", "missed": "red", "no ticket": "yellow"}
    output.print_table((f"TIME ({zone})", "CELL", "RESULT", "DETAIL"), timed, colours)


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
