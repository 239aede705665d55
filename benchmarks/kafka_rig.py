"""What the benchmarks on Kafka share: a broker, a simulated feed, and a worker watched from outside."""

import asyncio
import contextlib
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from aiokafka.partitioner import DefaultPartitioner

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town.simulation import Simulation, Town
from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.publish import Message
from femtowatch.topics import catalog
from tests.support.broker import missing_tool
from tests.support.kafka import BROKER_VARIABLE, Kafka, Process, shared_broker, wait_until

PARTITIONS = 8
SEED = 20_260_101
# About 1.5 million reports from 1,000 small cells in some 20 macrocell areas.
TOWN = Town(faps=1000, hours=3.5, learn_hours=2, start_hour=13, outages=200, fault_s=900)
SHORTEST_POLL_S = 0.25
LONGEST_POLL_S = 5.0


@contextlib.contextmanager
def broker() -> Iterator[tuple[str, Path]]:
    """A broker's address, and a scratch folder."""
    if not os.environ.get(BROKER_VARIABLE) and (reason := missing_tool()):
        sys.exit(reason)
    with tempfile.TemporaryDirectory(prefix="femtowatch-bench-") as folder, shared_broker(Path(folder)) as address:
        yield address, Path(folder)


@contextlib.contextmanager
def topics(address: str, folder: Path) -> Iterator[Kafka]:
    kafka = Kafka(address, folder, report_partitions=PARTITIONS)
    try:
        with kafka:
            yield kafka
    finally:
        kafka.delete_topics()


def feed(run: Simulation) -> list[Message]:
    """A run's reports, keyed by area."""
    messages = []
    for stretch in run:
        batch = stretch.reports
        keys = [run.inventory.cells[name].area.encode() for name in batch.names]
        rows = zip(batch.ts.tolist(), batch.serving.tolist(), report_lines(batch), strict=True)
        messages += [(ts, catalog.REPORTS.suffix, keys[serving], line) for ts, serving, line in rows]
    return messages


def preload(kafka: Kafka, messages: Sequence[Message], batch_size: int) -> None:
    """Fill the reports topic with record batches of exactly this many reports, which `publish` does not promise."""
    partitions = list(range(kafka.create(catalog.REPORTS)))
    homes = {key: DefaultPartitioner()(key, partitions, partitions) for key in {message[2] for message in messages}}
    lanes = defaultdict(list)
    for message in messages:
        lanes[homes[message[2]]].append(message[2:])
    fill(kafka, lanes, batch_size)


def fill(kafka: Kafka, lanes: Mapping[int, Iterable[tuple[bytes | None, bytes]]], batch_size: int) -> None:
    """Write keys and values to each partition of the reports topic, all partitions at once."""

    async def fill_one(producer, partition: int, lane: Iterable[tuple[bytes | None, bytes]]) -> None:
        left = iter(lane)
        while messages := list(islice(left, batch_size)):
            batch = producer.create_batch()
            for key, value in messages:
                assert batch.append(timestamp=None, key=key, value=value)
            await (await producer.send_batch(batch, kafka.name(catalog.REPORTS), partition=partition))

    async def fill_all() -> None:
        async with client.producer(kafka.settings, max_batch_size=1 << 19) as producer:
            await asyncio.gather(*(fill_one(producer, *lane) for lane in lanes.items()))

    asyncio.run(fill_all())


def values(page: str, metric: str, stage: str) -> list[float]:
    """A metric of each of a stage's partitions."""
    return list(map(float, re.findall(rf'^femtowatch_{metric}{{.*stage="{stage}".*}} (\S+)$', page, re.M)))


def total(page: str, metric: str, stage: str) -> float:
    return sum(values(page, metric, stage))


def progress(worker: Process, reports: int, timeout_s: float = 600) -> list[tuple[float, float]]:
    """Wait until both stages have dealt with this many reports. Gives the times and counts seen on the way."""
    wait_until(lambda: worker.get("/ready") or time.sleep(SHORTEST_POLL_S), "the worker to start", timeout_s)
    seen = []
    deadline = time.monotonic() + timeout_s
    before = None
    while time.monotonic() < deadline:
        page = worker.get("/metrics") or ""
        taken, decided = (total(page, "messages_total", stage) for stage in ("fap", "mbs"))
        seen.append((time.monotonic(), taken))
        if taken == before == reports and decided and not total(page, "consumer_lag_messages", "mbs"):
            return seen
        before = taken
        time.sleep(_next_look_s(seen, reports))
    raise TimeoutError(f"the worker took {before:,.0f} of {reports:,} reports:\n{worker.output()[-3000:]}")


def _next_look_s(seen: list[tuple[float, float]], reports: int) -> float:
    """Half the time that seems left, since each scrape is charged to the worker."""
    (began, first) = seen[0]
    (now, taken) = seen[-1]
    left_s = (reports - taken) * (now - began) / (taken - first) if taken > first else 0
    return min(max(left_s / 2, SHORTEST_POLL_S), LONGEST_POLL_S)
