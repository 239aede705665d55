"""`femtowatch inspect`: what a feed holds, before anyone relies on it."""

import click

from femtowatch.commands import options
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings


@click.command("inspect")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--all", "every_cell", is_flag=True, help="List every cell, not only the most heard.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every cell.")
@options.settings(feed=FeedSettings, detector=DetectorSettings, sensing=SensingSettings)
def command(
    paths: tuple[str, ...],
    every_cell: bool,
    as_json: bool,
    feed: FeedSettings,
    detector: DetectorSettings,
    sensing: SensingSettings,
) -> None:
    """Say what was understood of a feed, and which cells can be watched.

    Shows the formats, the period, and what was dropped and why. A table then gives, for each cell, the reports and
    scans that list it (HEARD), the reports that it served, how many phones heard it, from how many serving cells or
    sensors (FROM CELLS), its median level, and how soon its outage would be noticed.
    """
    from femtowatch.commands import output
    from femtowatch.commands.inspect import run, text

    findings = run.examine(paths, feed, detector, sensing)
    if as_json:
        output.write_lines([findings])
    else:
        text.show(findings, every_cell)
