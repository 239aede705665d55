"""`femtowatch replay`: files onto Kafka."""

import itertools
from collections import Counter

import click

from femtowatch.commands import options, parameters
from femtowatch.commands.service import stop_on_sigterm
from femtowatch.feeds.settings import FeedSettings
from femtowatch.streams.settings import KafkaSettings, PaceSettings
from femtowatch.topics.errors import InputError


@click.command("replay")
@parameters.paths
@click.option("--publish-cells", is_flag=True, help="First write the inventory to <prefix>.cells, for the workers.")
@options.settings(pace=PaceSettings, kafka=KafkaSettings, feed=FeedSettings)
def command(
    paths: tuple[str, ...], publish_cells: bool, pace: PaceSettings, kafka: KafkaSettings, feed: FeedSettings
) -> None:
    """Publish files, folders or standard input (-) to Kafka.

    Reads what `detect` reads, and writes it in our format, with its recorded times, to <prefix>.reports and
    <prefix>.observations. A report's key is its area, from the report or the inventory, or else its serving cell.
    """
    from femtowatch.commands import output
    from femtowatch.feeds import files
    from femtowatch.feeds.sheets import cells
    from femtowatch.feeds.storage import sources
    from femtowatch.streams.kafka.publish import inventory_messages, publish
    from femtowatch.streams.watch.contents import measure

    inventory = cells.load(feed, paths)
    refusals = output.Refusals()
    sent = Counter[str]()
    if publish_cells and not inventory.cells:
        raise click.UsageError("--publish-cells needs an inventory: give --cells")
    whole = []
    cut = []
    for source in sources.find(paths, leave_out=filter(None, [feed.cells])):
        # What is published cannot be taken back, and would be there twice once the whole file is sent.
        if not source.live and (extent := measure(source)).fault and not extent.open_line:
            cut.append(f"{source.name}: {extent.fault}")
        else:
            whole.append(source)
    if not whole:
        raise InputError(cut[0])
    chunks = files.Feed(whole, feed).messages(inventory, refusals.add)
    first = [inventory_messages(inventory)] if publish_cells else []
    stop_on_sigterm()
    try:
        with output.progress("Publishing") as show:

            def acknowledged(topic: str, count: int) -> None:
                sent[topic] += count
                show(None, f"{sent.total():,} messages")

            publish(kafka, itertools.chain(first, chunks), pace.speed, acknowledged)
    finally:
        refusals.summarise()
        if sent:
            output.note(f"Published {' and '.join(f'{count:,} to {topic}' for topic, count in sent.items())}.")
    for fault in cut[1 : output.MOST_REFUSALS_SHOWN]:
        output.note(fault)
    if cut:
        raise InputError(f"left out {len(cut):,} of {len(cut) + len(whole):,} files, as not whole. {cut[0]}")
    if not sent:
        output.note("There was nothing to publish.")
