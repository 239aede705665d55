"""`femtowatch worker`."""

import os
import sys

import click

from femtowatch.commands import options
from femtowatch.commands.output import note
from femtowatch.commands.service import log_to_stderr
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics.errors import InputError

# Faust logs under the name of the module that subclasses it.
_LIBRARIES = ("aiokafka", "asyncio", "faust", "mode", "femtowatch.streams.kafka.transport")


@click.command("worker")
@click.option("--reset", is_flag=True, help="Clear open alarms, delete what was learned, rewind the feed, and exit.")
@click.option("--repartition", is_flag=True, help="Add partitions up to the counts given, keep the state, and exit.")
@click.option("--verbose", is_flag=True, help="Log what Faust and the Kafka client do, too.")
@options.settings(
    kafka=KafkaSettings,
    worker=WorkerSettings,
    feed=FeedSettings,
    detector=DetectorSettings,
    sensing=SensingSettings,
    metrics=MetricsSettings,
)
def command(
    reset: bool,
    repartition: bool,
    verbose: bool,
    kafka: KafkaSettings,
    worker: WorkerSettings,
    feed: FeedSettings,
    detector: DetectorSettings,
    sensing: SensingSettings,
    metrics: MetricsSettings,
) -> None:
    """Find faulty cells in Kafka topics, until SIGTERM or Ctrl-C.

    Reads reports and observations, and writes alarms and estimates. Workers with the same prefix share the partitions.
    """
    import asyncio

    from femtowatch.feeds.sheets import cells
    from femtowatch.report import live
    from femtowatch.streams.kafka.client import KafkaError
    from femtowatch.streams.worker import repartition as repartitioning
    from femtowatch.streams.worker import reset as resetting
    from femtowatch.streams.worker import service
    from femtowatch.streams.worker.runner import Settings

    log_to_stderr(() if verbose else _LIBRARIES)
    if reset and repartition:
        raise click.UsageError("--reset and --repartition do not go together")
    try:
        if repartition:
            topics = asyncio.run(repartitioning.add_partitions(kafka, worker))
            note(f"The partitions are now: {topics.summary()}.")
        elif reset:
            ended, deleted = asyncio.run(resetting.reset(kafka, worker, cells.load(feed)))
            note(f"Ended {len(ended)} open alarms and notices.")
            note(f"Deleted {', '.join(deleted) or 'nothing'}. The next worker starts afresh.")
        else:
            service.run(kafka, metrics, Settings(worker, detector, sensing, feed), live.answer)
    except KafkaError as error:
        raise InputError(f"Kafka at {kafka.bootstrap_servers}: {error}") from None
    except repartitioning.Repartitioned:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])  # a Faust app cannot be started twice
    except service.Stuck as error:
        note(f"femtowatch: stuck: {error}")
        sys.exit(1)
