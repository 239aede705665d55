"""`femtowatch inspect`: what a feed holds, before anyone relies on it."""

from typing import Any

import click

from femtowatch.commands import parameters


@click.command("inspect")
@parameters.paths
@click.option("--all", "every_cell", is_flag=True, help="List every cell, not only the most heard.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every cell.")
@parameters.pipeline_settings()
def command(every_cell: bool, as_json: bool, **given: Any) -> None:
    """Say what was understood of a feed, and which cells can be watched.

    Shows the formats, the period, and what was dropped and why. A table then gives, for each cell, the reports and
    scans that list it (HEARD), the reports that it served, how many phones heard it, from how many serving cells or
    sensors (FROM CELLS), its median level, and how soon its outage would be noticed.
    """
    from femtowatch.commands import output
    from femtowatch.commands.inspect import run, text

    findings = run.examine(**given)
    if as_json:
        output.write_lines([findings])
    else:
        text.show(findings, every_cell)
