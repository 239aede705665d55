"""`femtowatch status`: asks a running `worker` or `watch`."""

import time
from datetime import tzinfo
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from femtowatch.commands import options, output
from femtowatch.report.model import KIND_LABELS, STALL_ADVICE, cells_by_state, duration, local, printable
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event

if TYPE_CHECKING:
    from femtowatch.report.overview import Overview

_MOST_BLIND_SPOTS = 10
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@click.command("status")
@click.argument("cell", required=False)
@click.option(
    "--url",
    "urls",
    multiple=True,
    help="The address to ask; repeat it for each worker. [default: --metrics-host and --metrics-port]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.settings(metrics=MetricsSettings)
def command(cell: str | None, urls: tuple[str, ...], as_json: bool, metrics: MetricsSettings) -> None:
    """Print the open alarms, feed problems and blind spots of a running `worker` or `watch`, or one cell's state."""
    import msgspec

    from femtowatch.report import client
    from femtowatch.report.overview import Overview
    from femtowatch.streams.metrics_server import url_of
    from femtowatch.topics.times import zone_named

    urls = urls or (url_of(_EVERY_ADDRESS.get(metrics.metrics_host, metrics.metrics_host), metrics.metrics_port),)
    answers, faults = client.overviews(urls, metrics)
    if answers:
        overview = Overview.joined(list(answers.values()))
        zone = zone_named(overview.zone.removeprefix("UTC") or "UTC")
        path = f"/api/cells/{quote(cell or '', safe='')}"
        if cell is None:
            shown = msgspec.to_builtins(overview)
            lines = _overview_lines(overview, zone)
        elif shown := next(filter(None, (client.get(url, path, metrics) for url in answers)), None):
            lines = [*_cell_lines(shown, overview, zone), *overview.cautions]
        else:
            raise InputError(" ".join([f"no cell is named {cell}.", *overview.cautions, *faults]))
        output.write_lines([shown]) if as_json else print("\n".join(map(printable, lines)))
    if faults:
        raise InputError("; ".join(faults))


def _overview_lines(overview: "Overview", zone: tzinfo) -> list[str]:
    lines = [f"{overview.headline()}{_as_of(overview, zone)}.", *overview.cautions]
    if any(overview.cells.values()):
        lines.append(cells_by_state(overview.cells))
    for incident in overview.incidents:
        lines += ["", f"Failed together: {', '.join(incident['cells'])}"]
    for alarm in overview.alarms:
        lines += ["", *_alarm_lines(alarm, overview, zone)]
    for problem in overview.problems:
        about = f"Feed problem ({problem.get('code', 'stalled').replace('_', ' ')}) {problem.get('source', '')}".strip()
        since = local(problem.get("since") or problem["ts"], zone=zone)
        lines += ["", f"{about} since {since}", f"  {problem.get('summary', STALL_ADVICE)}"]
    if blind := overview.blind_spots[:_MOST_BLIND_SPOTS]:
        lines += ["", f"Blind spots, the busiest {len(blind)} of {overview.cells['unobserved']:,}:"]
        lines += [f"  {status.cell}: {_traffic(status.reports_per_hour)}" for status in blind]
    return lines


def _cell_lines(cell: dict[str, Any], overview: "Overview", zone: tzinfo) -> list[str]:
    facts = {
        "Why": cell.get("reason"),
        "Neighbours": ", ".join(cell.get("neighbours", [])),
        "Last heard": local(cell["last_heard"], zone=zone) if cell["last_heard"] else "never",
        "Traffic": _traffic(cell.get("reports_per_hour")),
        "Watched by": cell.get("watched_by"),
        "An outage shows within": cell["notice_within_s"] and duration(cell["notice_within_s"]),
        "Expected at": cell["expected_dbm"] and f"{cell['expected_dbm']:.0f} dBm",
        "Heard at": cell["heard_dbm"] and f"{cell['heard_dbm']:.0f} dBm",
    }
    lines = [f"{cell['cell']} is {cell['state']}{_as_of(overview, zone)}."]
    lines += [f"  {name}: {value}" for name, value in [*facts.items(), *cell.get("inventory", {}).items()] if value]
    return lines + [line for alarm in cell["alarms"] for line in ("", *_alarm_lines(alarm, overview, zone))]


def _alarm_lines(alarm: Event, overview: "Overview", zone: tzinfo) -> list[str]:
    what = KIND_LABELS[alarm["kind"]].lower(), alarm.get("severity"), alarm.get("recurring") and "recurring"
    open_s = max((overview.clock or 0) - alarm["ts"], 0)
    texts = alarm["evidence"].get("summary"), alarm.get("impact", {}).get("summary")
    title = f"{alarm['cell']}: {', '.join(filter(None, what))}"
    return [
        f"{title}; raised {local(alarm['ts'], zone=zone)}, open for {duration(open_s)}",
        *(f"  {text}" for text in texts if text),
    ]


def _as_of(overview: "Overview", zone: tzinfo) -> str:
    if overview.clock is None:
        return ""
    age_s = time.time() - overview.clock
    age = f"{duration(abs(age_s))} {'ago' if age_s >= 0 else 'ahead'}"
    return f", as of the report of {local(overview.clock, zone=zone)} {zone} ({age})"


def _traffic(reports_per_hour: float | None) -> str:
    return "unknown traffic" if reports_per_hour is None else f"{reports_per_hour:,.0f} reports an hour"
