"""A town's feed on Kafka, the alarms that it must give, and how to tell that the workers are through with it."""

import asyncio
import contextlib
import functools
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import orjson
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import CoordinatorNotAvailableError
from prometheus_client.parser import text_string_to_metric_families

from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.kafka import client
from femtowatch.topics import catalog, wire
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory
from tests.support.kafka import wait_until

KEY = "the key of the worker's tests"
QUICK = {
    "FEMTOWATCH_PSEUDONYM_KEY": KEY,
    "FEMTOWATCH_CHECKPOINT_INTERVAL_S": "0.3",
    "FEMTOWATCH_SESSION_TIMEOUT_S": "3",
    "FEMTOWATCH_IDLE_AFTER_S": "0.5",
}
FAULTY = [sys.executable, str(Path(__file__).with_name("faulty.py"))]


@functools.cache
def town_lines(**changes):
    """Outages fall all through the last two thirds, so that a fault at any time has some to spoil."""
    town = PRESETS["tiny"].but(**{"hours": 4.5, "learn_hours": 1.5, "outages": 18, "fault_s": 400} | changes)
    return [line for stretch in simulate(town, seed=1) for line in report_lines(stretch.reports)]


def start(kafka, *flags, fault=None, **env):
    """A worker with short timers and a known key. `fault` is one of those in faulty.py."""
    if fault:
        return kafka.start_worker(*flags, env=QUICK | env | {"WORKER_FAULT": fault}, program=FAULTY)
    return kafka.start_worker(*flags, env=QUICK | env)


def running(worker):
    wait_until(lambda: worker.get("/ready"), "the worker to run")
    return worker


def metric(worker, name, /, **labels):
    """The sum of the series that have these labels."""
    samples = (s for family in text_string_to_metric_families(worker.get("/metrics") or "") for s in family.samples)
    return sum(s.value for s in samples if s.name == f"femtowatch_{name}" and labels.items() <= s.labels.items())


def owned(worker, stage):
    """The partitions of a stage that have series on this worker."""
    families = text_string_to_metric_families(worker.get("/metrics") or "")
    return {s.labels["partition"] for family in families for s in family.samples if s.labels.get("stage") == stage}


class Feed:
    """Sends lines in their order, each to the partition of its serving cell."""

    def __init__(self, kafka, lines, partitions=1, shards=1):
        kafka.configure(report_partitions=partitions, trigger_partitions=shards)
        kafka.create(catalog.REPORTS)
        self.kafka = kafka
        self.lines = lines
        self.partitions = partitions
        self.shards = shards
        self.homes = [wire.shard_of(orjson.loads(line)["serving"], partitions) for line in lines]
        self.sent = 0

    @property
    def clock(self):
        """The time of the last line sent."""
        return orjson.loads(self.lines[self.sent - 1])["ts"]

    def send(self, share=1.0, over_s=0.0):
        """Go on up to this share of the whole."""
        rows = range(self.sent, max(self.sent, int(min(share, 1) * len(self.lines))))
        self.sent = rows.stop
        asyncio.run(self._send(rows, over_s))

    @contextlib.contextmanager
    def sending(self, share, over_s):
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(self.send, share, over_s)
            yield
            done.result()

    async def _send(self, rows, over_s):
        topic = self.kafka.name(catalog.REPORTS)
        step = min(2000, int(len(rows) / max(1, 20 * over_s)) + 1)
        async with client.producer(self.kafka.settings, max_batch_size=900_000) as producer:
            for at in range(0, len(rows), step):
                # Nothing is awaited among these, so they leave in one request and no partition gets ahead.
                batches = [producer.create_batch() for _ in range(self.partitions)]
                for row in rows[at : at + step]:
                    assert batches[self.homes[row]].append(key=None, value=self.lines[row], timestamp=None)
                sends = [
                    await producer.send_batch(b, topic, partition=n) for n, b in enumerate(batches) if b.record_count()
                ]
                await asyncio.gather(*sends, asyncio.sleep(over_s * step / len(rows)))

    def undisturbed(self):
        """The events of the same stages in a plain loop."""
        settings = DetectorSettings()
        sources = [f"reports-{number}" for number in range(self.partitions)]
        shards = [MbsStage(settings, Inventory(), sources) for _ in range(self.shards)]
        events = []
        for number, source in enumerate(sources):
            lines = [line for line, home in zip(self.lines, self.homes, strict=True) if home == number]
            triggers = FapStage(settings, Inventory()).process(ReportDecoder(KEY.encode()).decode(lines)[0])
            for shard, payload in wire.Sender(source, self.shards).pack(triggers):
                events += shards[shard].accept(wire.unpack(payload))
        return orjson.loads(orjson.dumps(events + [event for shard in shards for event in shard.finish()]))


def alarms(events):
    """By id and event. Fails if a repeat differs from the first."""
    found = {}
    for event in events:
        if event["event"] in ("raised", "cleared"):
            assert found.setdefault((event["id"], event["event"]), event) == event, "a repeat with other content"
    return found


def story(events):
    """How often each cell's alarm of each kind was raised, and cleared."""
    return Counter((event["cell"], event["kind"], event["event"]) for event in alarms(events).values())


def shared_feed(kafka):
    return Feed(kafka, town_lines(), partitions=3, shards=2)


def verify(feed):
    """Send the rest of the feed. The alarms must be those of an undisturbed run."""
    feed.send()
    expected = alarms(feed.undisturbed())
    assert len(expected) >= 10
    assert alarms(settled(feed.kafka)) == expected, f"{late_rows(feed.kafka):g} triggers came late"


def late_rows(kafka):
    live = (process for process in kafka.processes if process.port and process.popen.poll() is None)
    return sum(metric(worker, "ignored_total", reason="late_rows") for worker in live)


def committed(kafka, topic):
    """The group's offsets on a topic, by partition."""

    async def ask():
        async with client.admin(kafka.settings) as admin:
            with contextlib.suppress(CoordinatorNotAvailableError):  # a new broker has none, and so no offsets
                return await admin.list_consumer_group_offsets(kafka.prefix)
        return {}

    return {tp.partition: at.offset for tp, at in asyncio.run(ask()).items() if tp.topic == kafka.name(topic)}


def ends(kafka, topic):
    async def ask():
        partitions = [TopicPartition(kafka.name(topic), number) for number in range(count)]
        async with client.Consumer(kafka.settings) as consumer:
            return await consumer.end_offsets(partitions)

    count = kafka.create(kafka.name(topic))
    return {tp.partition: end for tp, end in asyncio.run(ask()).items()}


def checkpointed(kafka, topic):
    """Wait until all that the topic holds now is in a checkpoint."""
    wanted = ends(kafka, topic)

    def reached():
        assert any(process.popen.poll() is None for process in kafka.processes), kafka._outputs()
        done = committed(kafka, topic)
        return all(done.get(partition, 0) >= end for partition, end in wanted.items())

    wait_until(reached, f"a checkpoint at the end of {kafka.name(topic)}")


def settled(kafka, *inputs):
    """The alarms topic, once the workers have decided on all input. Output is written before its checkpoint."""
    for topic in inputs or [catalog.REPORTS]:
        checkpointed(kafka, topic)
    kafka.records(catalog.TRIGGERS, until=functools.partial(_all_idle_twice, ends(kafka, catalog.TRIGGERS), kafka))
    checkpointed(kafka, catalog.TRIGGERS)
    return kafka.read(catalog.ALARMS)


def _all_idle_twice(since, kafka, records):
    """It takes two heartbeats for a source to vouch for all that came before the first."""
    beats = {}
    for record in records:
        if record.offset >= since[record.partition]:
            message = wire.unpack(record.value)
            if not message.idle:
                beats.clear()
            beats[record.partition, message.source] = beats.get((record.partition, message.source), 0) + message.idle
    sources = kafka.settings.report_partitions + kafka.settings.observation_partitions
    return sum(count >= 2 for count in beats.values()) == sources * len(since)


def reconfigure(kafka, topic, **config):
    """Set a topic's whole configuration. In the names, `_` stands for `.`."""

    async def alter():
        async with client.admin(kafka.settings) as admin:
            await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, kafka.name(topic), values)])

    values = topic.config() | {name.replace("_", "."): str(value) for name, value in config.items()}
    asyncio.run(alter())
