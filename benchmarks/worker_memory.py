"""A worker's memory for each cell: while it reads a simulated day, after that day, and when it restarts.

Each of four partitions gets a renamed copy of one town. What a small town takes is subtracted: it holds the program
and its buffers. The day is read as a backlog, so every checkpoint is as large as it can be.
"""

import argparse
import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import kafka_rig, timing
from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town.simulation import simulate
from femtowatch.topics import catalog
from tests.support import harness
from tests.support.kafka import Kafka, wait_until

COPIES = 4
SMALL_CELLS = 120  # in each copy
LARGE_CELLS = 620
PATIENCE_S = 3600
MOMENTS = ("peak during the day", "after the day", "peak of a restart", "after the restart")
MARK = "COPY"


def fill(feed: Kafka, cells: int) -> None:
    """A day of a town of this many cells, in each partition of the reports topic."""
    feed.create(catalog.REPORTS, COPIES)
    town = kafka_rig.TOWN.but(faps=cells, hours=24, outages=cells // 10)
    for stretch in simulate(town, kafka_rig.SEED):
        lines = report_lines(replace(stretch.reports, names=[MARK + name for name in stretch.reports.names]))
        kafka_rig.fill(feed, {copy: renamed(lines, copy) for copy in range(COPIES)}, batch_size=500)


def renamed(lines: list[bytes], copy: int) -> Iterator[tuple[None, bytes]]:
    mark = MARK.encode()
    prefix = b"%d" % copy
    return ((None, line.replace(mark, prefix)) for line in lines)


def memory_mb(feed: Kafka, checkout: Path) -> list[float]:
    """At each of MOMENTS."""
    source = feed.name(catalog.REPORTS)
    flags = ("--source-topic", source, "--no-rekey", "--checkpoint-interval-s", "5")
    found = []
    with kafka_rig.topics(feed.address, feed.folder) as kafka:
        for _ in range(2):
            worker = kafka.start_worker(*flags, env={"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"})
            for partition in range(COPIES):
                kafka.produce(source, [b"so that the position moves, and a checkpoint follows"], partition=partition)
            ends = harness.ends(kafka, source)
            wait_until(
                lambda: time.sleep(2) or harness.committed(kafka, source) == ends,  # noqa: B023
                "a checkpoint at the feed's end",
                PATIENCE_S,
            )
            harness.checkpointed(kafka, catalog.TRIGGERS)
            harness.running(worker).get("/metrics")
            time.sleep(6)  # for its next garbage collection
            found += [timing.memory_mb(worker.popen.pid, field) for field in ("VmHWM", "VmRSS")]
            assert worker.stop() == 0, worker.output()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help=timing.AGAINST)
    checkouts = filter(None, [Path(__file__).parents[1], parser.parse_known_args()[0].against])
    rows = []
    with kafka_rig.broker() as place, contextlib.ExitStack() as stack:
        feeds = [stack.enter_context(kafka_rig.topics(*place)) for _ in range(2)]
        for feed, cells in zip(feeds, (SMALL_CELLS, LARGE_CELLS), strict=True):
            fill(feed, cells)
        for checkout in checkouts:
            small, large = (memory_mb(feed, checkout.resolve()) for feed in feeds)
            for when, small_mb, large_mb in zip(MOMENTS, small, large, strict=True):
                per_cell_kb = 1000 * (large_mb - small_mb) / (COPIES * (LARGE_CELLS - SMALL_CELLS))
                rows.append([f"{checkout.name}, {when}", f"{small_mb:.0f}", f"{large_mb:.0f}", f"{per_cell_kb:.0f}"])
    header = ["Version", f"{COPIES * SMALL_CELLS} cells, MB", f"{COPIES * LARGE_CELLS:,} cells, MB", "A cell more, KB"]
    timing.table("Resident memory of a worker", header, rows)
