"""`femtowatch detect`: the pipeline over files."""

from contextlib import nullcontext
from pathlib import Path

import click

from femtowatch.commands import options, output
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings

_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("detect")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@output.layout_option
@click.option("--report", type=_OUTPUT_FILE, help="Write an HTML page about the run.")
@click.option("--cell-states", type=_OUTPUT_FILE, help="Write a CSV: each cell's state, and how soon an outage shows.")
@click.option("--refused", type=_OUTPUT_FILE, help="Write the file, line and reason of every refusal, as JSON Lines.")
@click.option("--state", type=_OUTPUT_FILE, help="Go on from the state in this file, if it exists, and save it there.")
@options.settings(feed=FeedSettings, detector=DetectorSettings, sensing=SensingSettings)
def command(
    paths: tuple[str, ...],
    layout: str | None,
    feed: FeedSettings,
    detector: DetectorSettings,
    sensing: SensingSettings,
    **outputs: Path | None,
) -> None:
    """Find faulty cells in files, folders or standard input (-).

    Reads reports and observations as JSON Lines, CSV or MRO XML, compressed or not, and merges files by time.
    Alarms go to standard output; progress, refusals and a summary go to standard error.
    """
    from femtowatch.commands.detect.run import Outputs, Run
    from femtowatch.streams.state_file import StateFile

    with StateFile(state).locked() if (state := outputs["state"]) else nullcontext():
        Run(paths, feed, detector, sensing, Outputs(layout, **outputs)).execute()
