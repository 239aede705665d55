"""What twelve partitions find beside one, and that three workers give the alarms of one.

With a folder as its argument, it takes `reports.jsonl` and `truth.json` from there in place of a simulated town.
"""

import math
import statistics
import sys
from pathlib import Path

from benchmarks import kafka_rig, timing
from femtowatch.simulator.evaluation.scoring import score
from femtowatch.simulator.truth import Truth
from femtowatch.topics import catalog
from tests.support import harness
from tests.support.kafka import Kafka

# Workers, report partitions and MBS shards.
LAYOUTS = [(1, 1, 1), (1, 12, 3), (3, 12, 3)]


def run(kafka: Kafka, reports: Path, workers: int, partitions: int, shards: int) -> list[dict]:
    kafka.configure(report_partitions=partitions, trigger_partitions=shards)
    kafka.run("replay", reports, check=True)
    started = [harness.start(kafka, "--checkpoint-interval-s", 3, "--session-timeout-s", 10) for _ in range(workers)]
    harness.checkpointed(kafka, catalog.REPORTS)
    assert all(harness.metric(worker, "messages_total", stage="fap") for worker in started)
    return harness.settled(kafka)


def main(town: Path | None = None) -> None:
    rows = []
    found = {}
    with kafka_rig.broker() as (address, folder):
        if town is None:
            timing.run(
                [*timing.FEMTOWATCH, "simulate", "--town", "demo", "--seed", kafka_rig.SEED, "--out", town := folder]
            )
        for layout in LAYOUTS:
            with kafka_rig.topics(address, folder) as kafka:
                found[layout] = harness.alarms(run(kafka, town / "reports.jsonl", *layout))
            scored = score(Truth.read(town / "truth.json"), found[layout].values())
            delays = [outcome.delay_s for outcome in scored.outcomes if outcome.fault.kind == "outage"]
            detected = f"{sum(map(math.isfinite, delays))} of {len(delays)}"
            rows.append([*layout, detected, f"{statistics.median(delays):.0f}", len(scored.false_alarms)])
    header = ["Workers", "Partitions", "MBS shards", "Outages found", "Median delay, s", "False alarms"]
    timing.table("Scale-out", header, rows)
    same = found[LAYOUTS[1]] == found[LAYOUTS[2]]
    print(f"\nThe alarms of three workers {'equal' if same else 'DIFFER FROM'} those of one.")
    sys.exit(not same)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
