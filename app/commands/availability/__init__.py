"""`femtowatch availability`: downtime by cell or area."""

from typing import Any

import click

from femtowatch.commands import parameters
from femtowatch.commands.parameters import INPUT_FILE
from femtowatch.streams.metrics_settings import MetricsSettings


@click.command("availability")
@parameters.optional_paths
@click.option("--url", "urls", multiple=True, help="Ask a running `watch` or `worker`; repeat it for each worker.")
@click.option("--alarms", multiple=True, metavar="FILE", help="Use these stored alarms (JSON Lines, or -), not a feed.")
@click.option(
    "--cell-states",
    type=INPUT_FILE,
    help="With --alarms: the file that `detect --cell-states` wrote, which says which cells were watched.",
)
@click.option("--all-watched", is_flag=True, help="With --alarms: take it that every listed cell was watched.")
@parameters.since
@parameters.until
@click.option("--by", type=click.Choice(["cell", "area"], case_sensitive=False), default="cell", help="What a row is.")
@parameters.layout("csv", "json")
@parameters.pipeline_settings(metrics=MetricsSettings)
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
