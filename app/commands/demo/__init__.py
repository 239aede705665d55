"""`femtowatch demo`: the whole pipeline on a simulated town, with no broker."""

from pathlib import Path

import click

from femtowatch.commands import options, towns
from femtowatch.commands.parameters import OUTPUT_FILE
from femtowatch.streams.metrics_settings import MetricsSettings


@click.command("demo")
@towns.seed_option
@click.option(
    "--report",
    type=OUTPUT_FILE,
    default="femtowatch-demo.html",
    show_default=True,
    help="Where the HTML page about the run goes.",
)
@click.option("--live", is_flag=True, help="Run in real time until Ctrl-C, with a live page in place of the report.")
@options.settings(metrics=MetricsSettings)
def command(seed: int, report: Path, live: bool, metrics: MetricsSettings) -> None:
    """Break some cells of a simulated town, and watch them be found. Needs no broker."""
    from femtowatch.commands.demo import run

    if live:
        run.live(seed, metrics)
    else:
        run.once(seed, report)
