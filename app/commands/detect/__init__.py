"""`femtowatch detect`: the pipeline over files."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from femtowatch.commands import parameters
from femtowatch.commands.parameters import OUTPUT_FILE


@click.command("detect")
@parameters.paths
@parameters.alarm_layout
@click.option("--report", type=OUTPUT_FILE, help="Write an HTML page about the run.")
@click.option("--cell-states", type=OUTPUT_FILE, help="Write a CSV: each cell's state, and how soon an outage shows.")
@click.option("--refused", type=OUTPUT_FILE, help="Write the file, line and reason of every refusal, as JSON Lines.")
@click.option("--state", type=OUTPUT_FILE, help="Go on from the state in this file, if it exists, and save it there.")
@parameters.pipeline_settings()
def command(state: Path | None, **given: Any) -> None:
    """Find faulty cells in files, folders or standard input (-).

    Reads reports and observations as JSON Lines, CSV or MRO XML, compressed or not, and merges files by time.
    Alarms go to standard output; progress, refusals and a summary go to standard error.
    """
    from femtowatch.commands.detect.run import Run
    from femtowatch.streams.state_file import StateFile

    with StateFile(state).locked() if state else nullcontext():
        Run(state=state, **given).execute()
