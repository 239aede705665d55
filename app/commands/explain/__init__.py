"""`femtowatch explain`: why a cell had an alarm, or had none."""

from pathlib import Path
from typing import Any

import click

from femtowatch.commands import options
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings


@click.command("explain")
@click.argument("cell")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--from", "since", metavar="TIME", help="Start of the period, in --zone. [default: that of the input]")
@click.option("--to", "until", metavar="TIME", help="Its end.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Also write it as an HTML page.")
@options.settings(feed=FeedSettings, detector=DetectorSettings, sensing=SensingSettings)
def command(**given: Any) -> None:
    """Show one cell's sightings and evidence over time, and say what an alarm lacked.

    The files are replayed from their start, so give those from before --from too: the detector learns from them.
    """
    from femtowatch.commands.explain.run import explain

    explain(**given)
