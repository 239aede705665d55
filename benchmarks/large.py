"""Two workers on 100,000 small cells: ten partitions, each with a renamed copy of one town."""

import time
from dataclasses import replace

from benchmarks import kafka_rig, timing
from benchmarks.worker_memory import MARK, renamed
from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town.simulation import simulate
from femtowatch.topics import catalog
from tests.support import harness
from tests.support.kafka import wait_until

COPIES = 10
WORKERS = 2
TOWN = kafka_rig.TOWN.but(faps=10_000)
FEED_S = 600


def town_lines() -> list[bytes]:
    """The town's first reports, with a mark in front of each cell's id."""
    run = simulate(TOWN, kafka_rig.SEED)
    lines = []
    for stretch in run:
        batch = stretch.reports
        lines += report_lines(replace(batch, names=[MARK + name for name in batch.names]))
        if batch.ts[-1] >= run.start + FEED_S:
            break
    return lines


def main() -> None:
    lines = town_lines()
    rows = []
    with kafka_rig.broker() as place, kafka_rig.topics(*place) as kafka:
        kafka.configure(report_partitions=COPIES)
        kafka.create(catalog.REPORTS)
        workers = [kafka.start_worker() for _ in range(WORKERS)]

        def pages() -> list[str]:
            return [(worker.get("/ready") and worker.get("/metrics")) or "" for worker in workers]

        def shares() -> list[int]:
            return [len(kafka_rig.values(page, "consumer_lag_messages", "fap")) for page in pages()]

        wait_until(lambda: time.sleep(1) or shares() == [COPIES // WORKERS] * WORKERS, "equal shares", 600)
        kafka_rig.fill(kafka, {copy: renamed(lines, copy) for copy in range(COPIES)}, batch_size=500)

        def is_done() -> bool:
            time.sleep(kafka_rig.LONGEST_POLL_S)
            both = "".join(pages())
            taken = kafka_rig.total(both, "messages_total", "fap")
            return taken >= COPIES * len(lines) and not kafka_rig.total(both, "consumer_lag_messages", "mbs")

        wait_until(is_done, "the last report", 1200)
        harness.checkpointed(kafka, catalog.REPORTS)
        for worker, page in zip(workers, pages(), strict=True):
            reports = kafka_rig.total(page, "messages_total", "fap")
            peak_mb = timing.memory_mb(worker.popen.pid, "VmHWM")
            worker.popen.terminate()
            cpu_s = timing.usage(worker.popen).cpu_s
            has_mbs = "yes" if kafka_rig.total(page, "messages_total", "mbs") else "no"
            rows.append([f"{reports:,.0f}", has_mbs, f"{cpu_s:.0f}", f"{1e6 * cpu_s / reports:.1f}", f"{peak_mb:,.0f}"])
    timing.table(
        f"Each worker, on {FEED_S} s of {COPIES * TOWN.faps:,} small cells, from start to exit",
        ["Reports", "Has the MBS agent", "CPU, s", "A report, µs", "Peak memory, MB"],
        rows,
    )
