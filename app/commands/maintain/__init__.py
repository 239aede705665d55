"""`femtowatch maintain`: plans a cell's silence."""

from typing import Any

import click

from femtowatch.commands import options
from femtowatch.feeds.settings import FeedSettings
from femtowatch.streams.settings import KafkaSettings


@click.command("maintain")
@click.argument("names", metavar="CELL...", nargs=-1)
@click.option("--for", "length", metavar="DURATION", help="A window this long, such as 90m, 4h or 2d.")
@click.option("--until", metavar="TIME", help="A window that ends then, in --zone.")
@click.option("--retire", is_flag=True, help="The cell is out of service for good.")
@click.option("--relearn", is_flag=True, help="The cell has moved, or its power has changed: learn its levels again.")
@click.option("--end", is_flag=True, help="The cell is back in service: end its present window or its retirement.")
@click.option("--list", "lists", is_flag=True, help="Print the plans that are not over, of these cells or of all.")
@click.option("--reason", default="", help="Kept with the plan.")
@click.option("--from", "since", metavar="TIME", help="When this takes effect, in --zone. [default: now]")
@click.option("--add", "may_add", is_flag=True, help="Add a cell that the inventory file does not list.")
@click.option("--kafka", "to_kafka", is_flag=True, help="Write to Kafka although --cells is set.")
@options.settings(feed=FeedSettings, kafka=KafkaSettings)
def command(**given: Any) -> None:
    """Put cells in maintenance, or retire them. Their open alarms clear, and they raise none meanwhile.

    With --cells it changes that file, and otherwise the topic <prefix>.cells. Running workers follow both.

    \b
    Examples:
      femtowatch maintain fap-0012 --for 4h --cells cells.csv
      femtowatch maintain fap-0012 fap-0013 --retire --reason "contract ended"
      femtowatch maintain --list
    """
    from femtowatch.commands.maintain.run import Run

    Run(**given).execute()
