"""The worker beside a Quix Streams counter, idiomatic Faust and bare aiokafka, all on the same preloaded topic."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import kafka_rig, timing
from femtowatch.simulator.town.simulation import simulate
from femtowatch.topics import catalog
from tests.support.kafka import Kafka

BATCH_SIZES = (500, 20)
FEW = 2_000  # reports in the run that measures start-up and shutdown
FAUST_REPORTS = 20_000  # the whole topic would take it minutes
QUIX = "Quix Streams, a stateful counter"
WORKER = "`femtowatch worker`: both stages and checkpoints"
BARE = "aiokafka and orjson, nothing else"

# A consumer takes the topic's first reports, and gives how many it took and what that cost.
Consumer = Callable[[Kafka, int], tuple[int, timing.Usage]]


def worker(kafka: Kafka, reports: int, env: dict[str, str] | None = None) -> tuple[int, timing.Usage]:
    process = kafka.start_worker(env=env)
    kafka_rig.progress(process, reports)
    process.popen.terminate()  # it checkpoints before it exits
    return reports, timing.usage(process.popen)


def peer(module: str, kafka: Kafka, reports: int, most: int = sys.maxsize) -> tuple[int, timing.Usage]:
    reports = min(reports, most)
    topic = kafka.name(catalog.REPORTS)
    return reports, timing.run([sys.executable, "-m", f"benchmarks.peers.{module}", kafka.address, topic, reports])


CONSUMERS: dict[str, Consumer] = {
    WORKER: worker,
    QUIX: partial(peer, "quix_counter"),
    "Faust, a Record and a table write per event": partial(peer, "idiomatic_faust", most=FAUST_REPORTS),
    BARE: partial(peer, "bare_aiokafka"),
}


def race(kafka: Kafka, messages: list, batch_size: int) -> dict[str, tuple[int, timing.Usage]]:
    kafka_rig.preload(kafka, messages, batch_size)
    return {name: consume(kafka, len(messages)) for name, consume in CONSUMERS.items()}


def print_race(title: str, results: dict, fixed: dict) -> None:
    steady = {name: (count - FEW) / (used.cpu_s - fixed[name][1].cpu_s) for name, (count, used) in results.items()}
    whole = {name: count / used.cpu_s for name, (count, used) in results.items()}
    header = ["Consumer", "Reports per CPU-second", "Against Quix", "With start-up", "Against Quix"]
    timing.table(title, header, [[name, *_beside_quix(steady, name), *_beside_quix(whole, name)] for name in results])
    if BARE in steady:
        print(f"\nWithout start-up, the worker ran at {steady[WORKER] / steady[BARE]:.0%} of bare aiokafka.")


def _beside_quix(rates: dict[str, float], name: str) -> tuple[str, str]:
    return timing.rate(rates[name], 1), f"{rates[name] / rates[QUIX]:.2f}×"


def traffic(kafka: Kafka, messages: list) -> list[list[str]]:
    """Bytes of keys and values. Nothing has been compacted yet, so the changelogs hold all that was written."""
    sizes = {"Reports in": sum(len(key) + len(value) for _, _, key, value in messages)}
    for name, topics in [
        ("First stage to the MBS agent", [catalog.TRIGGERS]),
        ("Checkpoints", [catalog.changelog("fap"), catalog.changelog("mbs")]),
    ]:
        records = [record for topic in topics for record in kafka.records(topic)]
        sizes[name] = sum(len(record.key or b"") + len(record.value or b"") for record in records)
    return [[name, f"{size / 1e6:,.1f}", f"{size / sizes['Reports in']:.1%}"] for name, size in sizes.items()]


def against(folder: Path, place: tuple, messages: list) -> None:
    """Each version has topics of its own, and they take turns."""

    def cpu_s(count: int, env: dict[str, str] | None) -> float:
        with kafka_rig.topics(*place) as kafka:
            kafka_rig.preload(kafka, messages[:count], BATCH_SIZES[0])
            return worker(kafka, count, env)[1].cpu_s

    versions = {"This version": None, "The other": timing.using(folder)}
    rounds = [[[cpu_s(count, env) for count in (FEW, len(messages))] for env in versions.values()] for _ in range(3)]
    fixed_s, whole_s = np.min(rounds, axis=0).T
    steady_s = whole_s - fixed_s
    rows = [
        [name, timing.rate(len(messages) - FEW, seconds), f"{steady_s[-1] / seconds:.2f}×"]
        for name, seconds in zip(versions, steady_s, strict=True)
    ]
    timing.table("The best of three runs, without start-up", ["", "Reports per CPU-second", "Against the other"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.worker", description=__doc__)
    parser.add_argument("--against", type=Path, help=timing.AGAINST)
    other = parser.parse_known_args()[0].against
    messages = kafka_rig.feed(simulate(kafka_rig.TOWN, kafka_rig.SEED))
    with kafka_rig.broker() as place:
        with kafka_rig.topics(*place) as kafka:  # not timed: numba compiles, once for each installation
            kafka_rig.preload(kafka, messages[:FEW], BATCH_SIZES[0])
            worker(kafka, FEW)
        with kafka_rig.topics(*place) as kafka:
            fixed = race(kafka, messages[:FEW], BATCH_SIZES[0])
        for batch_size in BATCH_SIZES:
            with kafka_rig.topics(*place) as kafka:
                results = race(kafka, messages, batch_size)
                sizes = traffic(kafka, messages)
                alarms = kafka.read(catalog.ALARMS)
            print_race(f"{len(messages):,} reports on Kafka, in producer batches of {batch_size}", results, fixed)
        if other:
            against(other, place, messages)
    timing.table("Traffic in the last of those runs", ["", "MB", "Of the input"], sizes)
    raised = sum(alarm["event"] == "raised" for alarm in alarms)
    town = kafka_rig.TOWN
    print(f"\nThe worker raised {raised} alarms, in a town of {town.faps:,} cells with {town.outages} outages.")
