"""From handing the deciding report to the producer until the broker has stored its alarm.

The deciding report is the first at or after the alarm's `ts`.
Times are by the wall clock, so keep the machine idle.
"""

import bisect
import time
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np
import orjson

from benchmarks import kafka_rig, timing
from femtowatch.simulator.town.simulation import simulate
from femtowatch.streams.kafka.publish import Message, paced, publish
from femtowatch.topics import catalog
from tests.support.kafka import Kafka, Process

CHUNK = 5_000
REAL_TIME_S = 30
# Many alarms within half a minute.
DARK_TOWN = kafka_rig.TOWN.but(hours=1.75, learn_hours=1, outages=0, power_cuts=1, power_cut_m=700)
# An alarm waits until every partition's clock has passed it, so the last stretch of a feed that ends is left out.
LAST_SHARE = 0.1


def learned_worker(kafka: Kafka, history: Sequence[Message]) -> tuple[Process, float]:
    """A worker that has caught up on `history`, and how many reports a second it took meanwhile."""
    kafka.create(catalog.ALARMS, config={"message.timestamp.type": "LogAppendTime"})
    kafka_rig.preload(kafka, history, batch_size=500)
    worker = kafka.start_worker()
    (began, first), *_, (ended, last) = [
        seen for seen in kafka_rig.progress(worker, len(history)) if 0 < seen[1] < len(history)
    ]
    return worker, (last - first) / (ended - began)


def play(kafka: Kafka, worker: Process, before: int, live: Sequence[Message], speed: float) -> list[str]:
    """Publish `live` at this speed, and give the rate reached, the alarms' number and latencies, and the traffic."""
    sent = []  # a chunk's newest report, and when the chunk was handed over

    def chunks() -> Iterator[Sequence[Message]]:
        for chunk in paced((live[at : at + CHUNK] for at in range(0, len(live), CHUNK)), speed):
            sent.append((chunk[-1][0], time.time()))
            yield chunk

    publish(kafka.settings, chunks())
    kafka_rig.progress(worker, before + len(live))
    first_ts = live[0][0]
    last_ts = live[-int(LAST_SHARE * len(live))][0]
    latencies_s = [
        record.timestamp / 1000 - sent[bisect.bisect_left(sent, event["ts"], key=itemgetter(0))][1]
        for record in kafka.records(catalog.ALARMS)
        if "cell" in (event := orjson.loads(record.value)) and first_ts <= event["ts"] <= last_ts
    ]
    figures = [f"{seconds:.2f} s" for seconds in np.percentile(latencies_s, [50, 99, 100])]
    began = sent[0][1]
    ended = sent[-1][1]
    triggers = [record.value for record in kafka.records(catalog.TRIGGERS) if began <= record.timestamp / 1000 <= ended]
    share = sum(map(len, triggers)) / sum(len(key) + len(value) for _, _, key, value in live)
    return [timing.rate(len(live), ended - began), str(len(latencies_s)), *figures, f"{share:.1%}"]


def at_half_load(kafka: Kafka) -> list[str]:
    run = simulate(kafka_rig.TOWN, kafka_rig.SEED)
    messages = kafka_rig.feed(run)
    learned = bisect.bisect(messages, run.start + 3600 * kafka_rig.TOWN.learn_hours, key=itemgetter(0))
    worker, full_rate = learned_worker(kafka, messages[:learned])
    live = messages[learned:]
    speed = full_rate / 2 / (len(live) / (live[-1][0] - live[0][0]))
    return [f"Half of full load, at {speed:,.0f}× real time", *play(kafka, worker, learned, live, speed)]


def in_real_time(kafka: Kafka) -> list[str]:
    run = simulate(DARK_TOWN, kafka_rig.SEED)
    messages = kafka_rig.feed(run)
    cut_ts = run.faults[0].start
    first, last = (bisect.bisect(messages, ts, key=itemgetter(0)) for ts in (cut_ts, cut_ts + REAL_TIME_S))
    worker, _ = learned_worker(kafka, messages[:first])
    return ["Real time, during a power cut", *play(kafka, worker, first, messages[first:last], speed=1)]


def main() -> None:
    rows = []
    with kafka_rig.broker() as place:
        for measure in (in_real_time, at_half_load):  # in this order, so that compiling cannot lower the full load
            with kafka_rig.topics(*place) as kafka:
                rows.append(measure(kafka))
    header = ["Feed", "Reports a second", "Alarms and clears", "Median", "p99", "Worst", "Triggers, of input"]
    timing.table(f"Deciding report in to alarm out, on {kafka_rig.PARTITIONS} partitions", header, rows)
