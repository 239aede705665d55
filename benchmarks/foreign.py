"""The worker on mapped JSON and on Avro, beside a Quix Streams counter that deserializes the same topic."""

import sys
from pathlib import Path

import msgspec
import orjson

from benchmarks import kafka_rig, timing
from femtowatch.feeds.settings import PRESETS
from femtowatch.simulator.town.simulation import simulate
from femtowatch.topics import catalog
from tests.support import framed, writers
from tests.support.framed import array, record
from tests.support.kafka import Kafka
from tests.support.registry import Registry

TOWN = kafka_rig.TOWN.but(faps=150, outages=30)
BATCH_SIZE = 500
FEW = 2_000  # messages in the run that measures start-up and shutdown

_NEIGHBOUR = record("Neighbour", nbCellIdentity="string", nbCellRfReport=record("Level", rsrp="float"))
_PHONE = record(
    "Phone",
    ueId="string",
    nrCellIdentity="string",
    servingCellRfReport=record("Radio", rsrp=["null", "float"], rsrq="float"),
    neighbourCellList=array(_NEIGHBOUR),
)
ORAN_AVRO = record(
    "Message", ueMeasReport=record("Reports", duId="int", measTimeStampRf="string", ueMeasReportList=array(_PHONE))
)


def oran_avro(report: dict) -> dict:
    """A name in Avro can have no dash."""
    return orjson.loads(
        orjson.dumps(writers.oran(report)).replace(b'"ue-id"', b'"ueId"').replace(b'"du-id"', b'"duId"')
    )


def feeds(reports: list[dict], url: str, folder: Path) -> dict[str, tuple[list[bytes], list, list]]:
    """The messages of each feed, the worker's options for it, and the counter's."""
    mapping = msgspec.structs.asdict(PRESETS["oran"]) | {"ue": "ueId"}
    (config := folder / "avro.toml").write_text("".join(f"mapping.{k} = '{v}'\n" for k, v in mapping.items() if v))
    registry = ["--schema-registry-url", url]
    return {
        "Our own JSON, for comparison": (list(map(orjson.dumps, reports)), [], []),
        "O-RAN JSON, mapped": ([orjson.dumps(writers.oran(report)) for report in reports], ["--preset=oran"], []),
        "O-RAN Avro, mapped": (
            framed.avro(url, ORAN_AVRO, map(oran_avro, reports), "oran"),
            [*registry, "--config", config],
            [url],
        ),
        "Avro in our own shape": (framed.avro(url, framed.AVRO_REPORT_2, reports, "own"), registry, [url]),
    }


def race(kafka: Kafka, messages: list, options: list, counter_options: list) -> tuple[float, float]:
    """CPU seconds of the worker, and of the counter."""
    kafka_rig.preload(kafka, messages, BATCH_SIZE)
    worker = kafka.start_worker(*options)
    kafka_rig.progress(worker, len(messages))
    worker.popen.terminate()  # it checkpoints before it exits
    counter = ["-m", "benchmarks.peers.quix_counter", kafka.address, kafka.name(catalog.REPORTS), len(messages)]
    return timing.usage(worker.popen).cpu_s, timing.run([sys.executable, *counter, *counter_options]).cpu_s


def main() -> None:
    ours = kafka_rig.feed(simulate(TOWN, kafka_rig.SEED))
    rows = []
    with kafka_rig.broker() as place, Registry(place[1]) as registry:
        reports = [orjson.loads(message[3]) for message in ours]
        for name, (payloads, *options) in feeds(reports, registry.url, place[1]).items():
            messages = [(*message[:3], payload) for message, payload in zip(ours, payloads, strict=True)]
            used = []
            # The very first run is not timed: numba compiles, once for each installation.
            for count in [FEW] * (1 if rows else 2) + [len(messages)]:
                with kafka_rig.topics(*place) as kafka:
                    used.append(race(kafka, messages[:count], *options))
            worker_s, quix_s = (whole - fixed for fixed, whole in zip(*used[-2:], strict=True))
            rates = [timing.rate(len(messages) - FEW, seconds) for seconds in (worker_s, quix_s)]
            rows.append([name, *rates, f"{quix_s / worker_s:.2f}×", f"{used[-1][1] / used[-1][0]:.2f}×"])
    header = ["Feed", "Worker, per CPU-second", "Quix counter", "Ratio", "With start-up"]
    timing.table(f"{len(ours):,} messages of one report each, in producer batches of {BATCH_SIZE}", header, rows)
