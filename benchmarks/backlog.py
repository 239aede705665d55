"""A worker's peak memory while it reads a long backlog from a small network."""

import asyncio
import re
import time
from pathlib import Path

from benchmarks import kafka_rig as rig
from benchmarks import timing
from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.kafka import client
from femtowatch.topics import catalog
from tests.support import harness
from tests.support.kafka import Kafka

TOWN = PRESETS["tiny"].but(faps=40, hours=6, learn_hours=2, outages=6)
REPORTS = 15_000_000
BATCH = 1000


async def fill(kafka: Kafka, reports: int) -> None:
    """The same hours again and again, each time later."""
    lines = [line for stretch in simulate(TOWN, rig.SEED) for line in report_lines(stretch.reports)]
    parts = [re.split(rb'(?<="ts":)\s*(\d+)', line, maxsplit=1) for line in lines]
    parts = [(before, int(seconds), after) for before, seconds, after in parts]
    async with client.producer(kafka.settings, max_batch_size=900_000) as producer:
        for first in range(0, reports, BATCH):
            batch = producer.create_batch()
            for number in range(first, min(first + BATCH, reports)):
                lap, row = divmod(number, len(parts))
                before, seconds, after = parts[row]
                value = b"%b%d%b" % (before, seconds + lap * TOWN.hours * 3600, after)
                assert batch.append(timestamp=None, key=None, value=value)
            await producer.send_batch(batch, kafka.name(catalog.REPORTS), partition=0)


def peak_mb(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def main(reports: int = REPORTS) -> None:
    with rig.broker() as place, rig.topics(*place) as kafka:
        kafka.configure(report_partitions=1)
        kafka.create(catalog.REPORTS)
        asyncio.run(fill(kafka, reports))
        worker = harness.running(kafka.start_worker())
        rows = []
        read = 0.0
        for wanted in (reports // 10, reports // 2, reports):
            while read < wanted:
                time.sleep(1)
                read = harness.metric(worker, "messages_total", stage="fap")
            rows.append([f"{read:,.0f}", f"{peak_mb(worker.popen.pid):.0f}"])
    timing.table(f"A backlog from {TOWN.faps} cells", ["Reports read", "Peak resident MB"], rows)
