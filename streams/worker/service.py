"""A worker's life: start, the timers beside the agents, and the end."""

import asyncio
import gc
import logging
import math
import signal

from femtowatch.feeds.sheets import cells
from femtowatch.streams import metrics_server
from femtowatch.streams.kafka import client, transport
from femtowatch.streams.kafka.outbox import Outbox
from femtowatch.streams.kafka.reader import Probe, reading
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.streams.registry import lookups
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker import layout, repartition, shared, stages
from femtowatch.streams.worker.agents import Agents
from femtowatch.streams.worker.health import Health
from femtowatch.streams.worker.monitor import Monitor, Stuck
from femtowatch.streams.worker.runner import Context, Settings
from femtowatch.streams.worker.tasks import Tasks, map_large_arrays, release_memory
from femtowatch.topics import catalog

log = logging.getLogger(__name__)

COLLECT_EVERY_S = 5.0
# Kubernetes and our compose file allow 30 s between SIGTERM and SIGKILL.
LAST_CHECKPOINT_TIMEOUT_S = 20.0
LEAVE_TIMEOUT_S = 3.0
OTHER_VERSIONS_POLL_S = 0.5


def run(
    kafka: KafkaSettings,
    metrics_settings: MetricsSettings,
    settings: Settings,
    pages: metrics_server.Pages | None = None,
) -> None:
    """Until SIGTERM or SIGINT. Raises Repartitioned, after a last checkpoint, if it must start again."""
    map_large_arrays()
    # Not `asyncio.run`, which would wait at the end for Faust's tasks, and those for a broker that may be gone.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(Service(kafka, metrics_settings, settings).run(pages))


async def _collect_garbage() -> None:
    """Python collects after so many objects, however large they are, so a few cycles could hold buffers for hours."""
    gc.freeze()  # what is loaded by now stays, and leaving it out makes a collection short
    while True:
        await asyncio.sleep(COLLECT_EVERY_S)
        release_memory()


class Service:
    def __init__(self, kafka: KafkaSettings, metrics_settings: MetricsSettings, settings: Settings) -> None:
        self._kafka = kafka
        self._settings = settings
        self._inventory = cells.load(settings.feed)
        self._health = Health(settings.worker.stuck_after_s)
        self._metrics = Metrics(metrics_settings, self._inventory, self._health.status)
        self._agents: Agents | None = None
        self._is_told_to_end = False

    async def run(self, pages: metrics_server.Pages | None) -> None:
        tasks = Tasks()

        def end() -> None:
            self._is_told_to_end = True
            tasks.ending.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, end)
        with metrics_server.serving(self._metrics, pages) as url:
            tasks.spawn(self._work(tasks, url))
            await tasks.ending.wait()
            await self._end(tasks)
        if tasks.failure.done() and not tasks.failure.cancelled():
            tasks.failure.result()
        if not self._is_told_to_end:
            log.info("an input's partition count has changed: starting again")
            raise repartition.Repartitioned

    async def _work(self, tasks: Tasks, url: str) -> None:
        registry = lookups.start(self._settings.worker, self._kafka.allow_cleartext_password, tasks.spawn)
        await self._wait_for_other_versions()
        key = await shared.pseudonym_key(self._kafka, self._settings.worker)
        topics = await repartition.prepare(self._kafka, self._settings.worker)
        self._metrics.partitions = {stage: topics.count(stage) for stage in topics.inputs if stage != "intake"}
        outbox = Outbox(self._kafka, topics.partitions, tasks.spawn)
        probe = Probe(self._kafka)
        has_read_cells = asyncio.Event()
        tasks.spawn(shared.follow_cells_file(cells.CellsFile(self._settings.feed), self._inventory))
        tasks.spawn(self._follow_cells_topic(topics, has_read_cells))
        await asyncio.gather(outbox.start(), probe.start(), has_read_cells.wait())
        self._health.moved(math.inf)  # the first compilation takes as long as it takes
        stages.warm_up(self._settings, self._inventory)
        self._health.moved()
        tasks.spawn(_collect_garbage())
        context = Context(self._settings, topics, self._inventory, outbox, key, registry)
        agents = self._agents = Agents(self._kafka, context, self._metrics, self._health, probe, tasks)
        log.info("reading %s; metrics on %s/metrics", topics.summary(), url)
        tasks.spawn(Monitor(agents, context, self._health, probe).run())
        tasks.spawn(self._checkpoint_on_time(agents))
        tasks.spawn(agents.app.start())
        await agents.app.wait_until_stopped()
        if isinstance(reason := agents.app.crash_reason, TimeoutError):
            raise Stuck("Kafka did not answer during a recovery")
        raise reason or Stuck("Faust has stopped")

    async def _wait_for_other_versions(self) -> None:
        """Kafka would keep this worker out of their group, and aiokafka would not say why."""
        said = False
        while (protocol := await client.running_workers(self._kafka)) not in (None, transport.PROTOCOL):
            if protocol:
                if not said:
                    log.error("workers of another version are running, and cannot share the work: waiting for them")
                said = True
                self._health.moved()
            elif self._health.status() == "stuck":  # no rebalance takes this long, so this Kafka does not tell
                return
            await asyncio.sleep(OTHER_VERSIONS_POLL_S)

    async def _follow_cells_topic(self, topics: layout.Layout, has_read: asyncio.Event) -> None:
        topic = topics.name(catalog.CELLS)
        async with reading(self._kafka, topic, range(topics.partitions[topic])) as reader:
            # First up to its end, so that no report is judged without the planned silences that are in it.
            await shared.read_cells_topic(reader, self._inventory)
            has_read.set()
            await shared.read_cells_topic(reader, self._inventory, follow=True)

    async def _checkpoint_on_time(self, agents: Agents) -> None:
        while True:
            await asyncio.sleep(self._settings.worker.checkpoint_interval_s)
            await agents.checkpoint()

    async def _end(self, tasks: Tasks) -> None:
        if not (agents := self._agents):
            return
        if not tasks.failure.done():
            last = tasks.spawn(agents.checkpoint())
            await asyncio.wait(
                [last, tasks.failure], timeout=LAST_CHECKPOINT_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED
            )
            log.info("stopping, %s a last checkpoint", "with" if last.done() else "without")
        # Leaving stops the consumer under a recovery that may be running, so later errors mean nothing.
        tasks.failure.cancel()
        await asyncio.wait([tasks.spawn(agents.app.consumer.leave())], timeout=LEAVE_TIMEOUT_S)
