"""`femtowatch explain`: why a cell had an alarm, or had none."""

from typing import Any

import click

from femtowatch.commands import parameters
from femtowatch.commands.parameters import OUTPUT_FILE


@click.command("explain")
@click.argument("cell")
@parameters.paths
@parameters.since
@parameters.until
@click.option("--report", type=OUTPUT_FILE, help="Also write it as an HTML page.")
@parameters.pipeline_settings()
def command(**given: Any) -> None:
    """Show one cell's sightings and evidence over time, and say what an alarm lacked.

    The files are replayed from their start, so give those from before --from too: the detector learns from them.
    """
    from femtowatch.commands.explain.run import explain

    explain(**given)
