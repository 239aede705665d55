"""What twelve partitions find with derived areas, beside one partition. It runs both stages in process, with no broker.

The areas come from the first hour's reports alone, with no inventory. The arguments are seeds, whose faults are pooled:
the delays are so spread out that the median of one town is uncertain by about a third.
"""

import sys
from itertools import takewhile

import numpy as np

from benchmarks import kafka_rig, timing
from femtowatch import areas
from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.evaluation.scoring import Score, score
from femtowatch.simulator.town.simulation import Town, simulate
from femtowatch.streams.kafka.keys import partition_of
from femtowatch.topics import wire
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory

TOWN = Town(faps=2000, hours=5.5, learn_hours=4, start_hour=12, outages=120, degraded=120, not_serving=120)
PARTITIONS = 12
KINDS = ("outage", "degraded", "not_serving")
_AT_ONCE = 8  # stretches in a batch


def events(batches: list[ReportBatch], keys: dict[str, str], partitions: int) -> list[dict]:
    """With each report keyed by its serving cell's entry in `keys`."""
    settings = DetectorSettings()
    sources = [f"reports-{number}" for number in range(partitions)]
    faps = [(FapStage(settings, Inventory()), wire.Sender(source, 1)) for source in sources]
    mbs = MbsStage(settings, Inventory(), sources)
    found = []
    home_of = {cell: partition_of(key.encode(), partitions) for cell, key in keys.items()}
    for batch in [*batches, None]:
        homes = batch and np.array([home_of[name] for name in batch.names])[batch.serving]
        for number, (fap, sender) in enumerate(faps):
            triggers = fap.process(batch.take(np.flatnonzero(homes == number)).compact()) if batch else fap.finish()
            for _, payload in sender.pack(triggers, max(fap.clock, 0.0)):
                found += mbs.accept(wire.unpack(payload))
    return found + mbs.finish()


def scores(seed: int) -> dict[str, Score]:
    """Of one town, for each way of dealing its reports."""
    run = simulate(TOWN, seed)
    parts = [stretch.reports for stretch in run if len(stretch.reports)]
    batches = [ReportBatch.concatenate(parts[at : at + _AT_ONCE]) for at in range(0, len(parts), _AT_ONCE)]
    derived = areas.find(takewhile(lambda batch: batch.ts[0] < run.start + 3600, parts), Inventory(), PARTITIONS)
    cells = {cell: cell for cell in run.inventory.cells}
    layouts = {
        "1": (cells, 1),
        f"{PARTITIONS}, by derived area": (cells | derived.by_cell, PARTITIONS),
        f"{PARTITIONS}, by macrocell area": ({c: info.area for c, info in run.inventory.cells.items()}, PARTITIONS),
        f"{PARTITIONS}, by serving cell": (cells, PARTITIONS),
    }
    print(f"Seed {seed}: with derived areas, the busiest partition has {derived.busiest:.2f} times the mean traffic.")
    return {name: score(run.truth(), events(batches, *layout)) for name, layout in layouts.items()}


def main(seeds: list[int]) -> None:
    towns = list(map(scores, seeds))
    rows = []
    for name in towns[0]:
        scored = sum((town[name] for town in towns), Score())
        kinds = [scored.found(kind) for kind in KINDS]
        found = [f"{round(kind['found'] * kind['faults'])} of {kind['faults']}" for kind in kinds]
        by_town = [town[name].found() for town in towns]
        rows.append([name, *found, _medians(kinds), _medians(by_town), len(scored.false_alarms)])
    header = ["Partitions", *(f"`{kind}`" for kind in KINDS), "Median delays, s", "Of outages, by seed", "False alarms"]
    timing.table(f"{TOWN.faps:,} small cells, seeds {', '.join(map(str, seeds))}", header, rows)


def _medians(found: list[dict]) -> str:
    return " / ".join("–" if each["median_s"] is None else f"{each['median_s']:.0f}" for each in found)


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [kafka_rig.SEED])
