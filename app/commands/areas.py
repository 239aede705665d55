"""`femtowatch areas`."""

from pathlib import Path

import click

from femtowatch.commands import options, parameters
from femtowatch.commands.parameters import OUTPUT_FILE
from femtowatch.feeds.settings import FeedSettings


@click.command("areas")
@parameters.paths
@click.option("--partitions", type=click.IntRange(1, 255), required=True, help="The worker's report_partitions.")
@click.option("--out", type=OUTPUT_FILE, required=True, help="The inventory to write.")
@click.option("--keep", is_flag=True, help="Keep the inventory's areas, and only add the other cells to them.")
@options.settings(feed=FeedSettings)
def command(paths: tuple[str, ...], partitions: int, out: Path, keep: bool, feed: FeedSettings) -> None:
    """Derive areas from which cells are heard together, for use on several partitions.

    Reads what `detect` reads; a few busy hours will do. Writes your inventory, if you have one, with an area for each
    cell. Give the result as --cells to `replay`, `watch --publish` and `worker`. A report that names its own `area`
    is keyed by that instead.
    """
    from femtowatch import areas
    from femtowatch.commands import output
    from femtowatch.commands.feed.reading import Reading
    from femtowatch.feeds.sheets import area_column, cells
    from femtowatch.feeds.storage.byte_streams import INVENTORY_NAME

    output.check_writable(out)
    in_folders = [file for path in paths if (file := Path(path, INVENTORY_NAME)).is_file()]
    own = [Path(feed.cells)] if feed.cells else in_folders
    if len(own) > 1:
        raise click.UsageError("several folders have an inventory: join them, and give the result as --cells")
    inventory = cells.load(feed, paths)
    if out.exists() and not (own and out.samefile(own[0])):
        raise click.UsageError(f"{out} exists: choose another name, or give it as --cells to update it")
    reading = Reading(paths, feed)
    found = areas.find((chunk.reports for chunk in reading), inventory, partitions, keep)
    reading.refusals.summarise()
    table = area_column.with_areas(own[0] if own else None, inventory.cells, found.by_cell, feed.encoding)
    area_column.write(out, table)
    output.note(
        f"Wrote {out}: {len(found.by_cell):,} cells in {len(set(found.by_cell.values())):,} areas. "
        f"Of what is heard together, {found.kept:.0%} stays on one partition. "
        f"The busiest partition has {found.busiest:.2f} times the mean traffic."
    )
    if found.left_out:
        output.note(f"{found.left_out:,} serving cells got no area: add them to the inventory.")
