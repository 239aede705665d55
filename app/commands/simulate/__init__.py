"""`femtowatch simulate`: synthetic telemetry, with its truth."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from femtowatch.commands import options, towns
from femtowatch.simulator.town.settings import TownSettings, changes
from femtowatch.streams.settings import KafkaSettings


@click.command("simulate")
@towns.town_option("busy; with --live, live")
@towns.seed_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for reports.jsonl, observations.jsonl, cells.csv and truth.json.",
)
@click.option("--publish", is_flag=True, help="Send the feed and the inventory to Kafka. --out then gets no feed.")
@click.option("--live", is_flag=True, help="Send the learning hours at once, then keep to the clock without end.")
@options.settings(changed=TownSettings, kafka=KafkaSettings)
def command(
    town: str | None, seed: int, out: Path | None, publish: bool, live: bool, changed: Any, kafka: KafkaSettings
) -> None:
    """Write or publish the reports of a simulated town, in which cells fail.

    With neither --out nor --publish the feed goes to standard output, for `femtowatch detect -`.
    """
    if not (out or publish) and sys.stdout.isatty():
        raise click.UsageError("say where the feed goes: --out DIR, --publish, or a pipe")
    from femtowatch.commands.simulate.run import Run

    preset = town or ("live" if live else "busy")
    run = Run(preset, changes(changed), seed, live, out)
    with closing(run.stretches()) as stretches:
        if publish:
            run.publish(stretches, kafka)
        elif out:
            run.write(stretches, out)
        else:
            run.print(stretches)
