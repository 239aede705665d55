"""`femtowatch availability`: downtime by cell or area."""

from pathlib import Path
from typing import Any

import click

from femtowatch.commands import options
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.streams.metrics_settings import MetricsSettings


@click.command("availability")
@click.argument("paths", metavar="[PATH...]", nargs=-1)
@click.option("--url", "urls", multiple=True, help="Ask a running `watch` or `worker`; repeat it for each worker.")
@click.option("--alarms", multiple=True, metavar="FILE", help="Use these stored alarms (JSON Lines, or -), not a feed.")
@click.option(
    "--cell-states",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --alarms: the file that `detect --cell-states` wrote, which says which cells were watched.",
)
@click.option("--all-watched", is_flag=True, help="With --alarms: take it that every listed cell was watched.")
@click.option("--from", "since", metavar="TIME", help="Start of the period, in --zone. [default: that of the input]")
@click.option("--to", "until", metavar="TIME", help="Its end; a date alone is that day's first moment.")
@click.option("--by", type=click.Choice(["cell", "area"], case_sensitive=False), default="cell", help="What a row is.")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    help="How rows are printed. [default: table on a terminal, else csv]",
)
@options.settings(feed=FeedSettings, detector=DetectorSettings, sensing=SensingSettings, metrics=MetricsSettings)
def command(**given: Any) -> None:
    """Give each cell's time up, down, planned and unobserved, from a feed, a service or stored alarms.

    Availability is the time up over the time up or down. Planned and unobserved time count as neither.

    \b
    Examples:
      femtowatch availability feed/ --by area
      femtowatch availability --url 127.0.0.1:9610 --from 2026-01-05 --to 2026-01-12
      femtowatch availability --alarms alarms.jsonl --cell-states states.csv --from 2026-01-01 --to 2026-02-01
    """
    from femtowatch.commands.availability.run import Run

    Run(**given).execute()
