"""`femtowatch watch`: `detect` as a service."""

from pathlib import Path

import click
import msgspec

from femtowatch.commands import options, output, parameters
from femtowatch.commands.parameters import OUTPUT_FILE
from femtowatch.commands.service import log_to_stderr, stop_on_sigterm
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.watch.settings import WatchSettings


@click.command("watch")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--state",
    required=True,
    type=OUTPUT_FILE,
    help="Keeps what was learned, and which files were read.",
)
@click.option("--publish", is_flag=True, help="Publish the reports to Kafka, for workers to process.")
@parameters.alarm_layout
@options.settings(
    watch=WatchSettings,
    feed=FeedSettings,
    detector=DetectorSettings,
    sensing=SensingSettings,
    metrics=MetricsSettings,
    kafka=KafkaSettings,
)
def command(
    folder: Path,
    state: Path,
    publish: bool,
    layout: str,
    watch: WatchSettings,
    feed: FeedSettings,
    detector: DetectorSettings,
    sensing: SensingSettings,
    metrics: MetricsSettings,
    kafka: KafkaSettings,
) -> None:
    """Find faulty cells as files arrive in a folder, until SIGTERM or Ctrl-C.

    Reads what `detect` reads, each file once it is whole, and never changes one. Alarms go to standard output.
    A live page, the API, metrics and health are served on --metrics-port.
    """
    from femtowatch import first_run
    from femtowatch.feeds.sheets import cells
    from femtowatch.feeds.storage.byte_streams import INVENTORY_NAME
    from femtowatch.report import live
    from femtowatch.streams import metrics_server
    from femtowatch.streams.local import Pipeline
    from femtowatch.streams.metrics import Metrics
    from femtowatch.streams.state_file import StateFile
    from femtowatch.streams.watch import service, sinks
    from femtowatch.streams.worker.health import Health

    log_to_stderr(["aiokafka"])
    stop_on_sigterm()
    output.check_writable(state)
    inventory = cells.load(feed, [folder])
    health = Health(service.STUCK_AFTER_S)
    stored = StateFile(state)
    feed = msgspec.structs.replace(feed, cells=feed.cells or str(folder / INVENTORY_NAME))  # it may come later
    shown = Metrics(metrics, inventory, health.status)
    with stored.locked(), metrics_server.serving(shown, live.answer) as url:
        if not publish:
            first_run.compile_kernels(detector)
        sink: sinks.Sink = (
            sinks.Publishing(kafka, inventory, shown)
            if publish
            else sinks.Detecting(Pipeline(detector, sensing, inventory), shown)
        )
        emit = output.printer(layout, inventory)
        watcher = service.Watch(
            folder, stored, sink, emit, settings=watch, feed=feed, inventory=inventory, health=health
        )
        service.log.info("watching %s; the live page is at %s", folder, url)
        watcher.run()
