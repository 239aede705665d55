"""Every metric, and the interface through which the worker and the live demo feed them.

Agents hand over counts and copies. A scrape runs in another thread and reads only those, never a stage.
"""

import collections
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, get_args

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import Metric
from prometheus_client.samples import Sample

from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.streams.held import HeldAge
from femtowatch.streams.history import History, Past
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.streams.present import WATCHERS, Present, Shard, column
from femtowatch.streams.present import Stage as Stage
from femtowatch.streams.present import Status as Status
from femtowatch.topics.inventory import METRES_PER_DEGREE, CellInfo, Inventory
from femtowatch.topics.messages import Estimate, Event, FaultKind
from femtowatch.topics.refusals import REFUSAL_CODES, Refusal, RefusalCode
from femtowatch.topics.triggers import Kind, Triggers

Series = Iterable[tuple[str, float]]  # labels as they are written, and a value

PREFIX = "femtowatch"
DELAY_BUCKETS_S = (2, 5, 10, 15, 30, 60, 120, 300, 900, 3600)
MAX_PROBLEM_SOURCES = 50  # named for each code on one partition

# Kept for each partition that this process owns: type, labels beside `stage` and `partition`, help.
PARTITION_METRICS: dict[str, tuple[type[Counter] | type[Gauge] | type[Histogram], list[str], str]] = {
    "messages_total": (Counter, [], "Messages accepted: reports, observations, or the first stage's messages."),
    "dead_letters_total": (Counter, ["reason"], "Messages refused."),
    "ignored_total": (Counter, ["reason"], "Reports or readings that were well formed and could not be used."),
    "triggers_total": (Counter, ["kind"], "Triggers and sightings sent to the MBS agent."),
    "estimates_total": (Counter, [], "Power estimates written."),
    "alarms_total": (Counter, ["event", "kind"], "Alarms raised and cleared."),
    "notices_total": (Counter, ["event"], "Notices, such as an incident or a stalled feed."),
    "detection_delay_seconds": (
        Histogram,
        [],
        "Time to an alarm, from an outage's last sighting or else first evidence.",
    ),
    "consumer_lag_messages": (Gauge, [], "Messages on the broker that are not yet processed."),
    "event_timestamp_seconds": (Gauge, [], "The event-time clock."),
    "oldest_held_seconds": (Gauge, [], "How long the oldest message has waited to be sorted, confirmed or merged."),
    "checkpoint_timestamp_seconds": (Gauge, [], "When all processed input was last known to be checkpointed."),
    "checkpoint_duration_seconds": (Gauge, [], "How long the last checkpoint took."),
    "checkpoint_size_bytes": (Gauge, [], "What the last checkpoint wrote."),
}
# A column of the CellTable each, for the cells within the budget. An unknown value has no series.
CELL_METRICS = {
    "cell_state": ("state", "0 learning, 1 healthy, 2 suspect, 3 faulty, 4 unobserved, 5 silent, 6 planned."),
    "cell_last_heard_timestamp_seconds": ("last_heard", "Event time of the last sighting."),
    "cell_evidence_nats": ("evidence", "Log-likelihood ratio of the likeliest fault."),
    "cell_threshold_nats": ("threshold", "The evidence at which an alarm is raised."),
    "cell_expected_dbm": ("expected_dbm", "RSRP that the benchmark expects."),
    "cell_heard_dbm": ("heard_dbm", "RSRP that phones heard."),
    "cell_usual_reports_per_second": ("reports_per_hour", "Reports that it usually serves, over the whole day."),
    "cell_notice_within_seconds": ("notice_within_s", "How soon an outage would be noticed; +Inf at a blind spot."),
}
# Built at each scrape from the newest copies.
VIEW_METRICS = {
    "cell_info": "What the inventory tells of a cell.",
    "cells": "Cells in each state, those beyond the budget included.",
    "cells_watched": "Cells by what would notice their outage.",
    "cells_beyond_budget": "Cells that have no series of their own.",
    "alarm_raised_timestamp_seconds": "Event time at which an open alarm was raised.",
    "incident_member": "1 for each cell of an open incident.",
    "feed_problems": "Open feed problems. Those beyond the budget are counted with no source.",
    "sources_left_behind": "First-stage partitions that the MBS agent has stopped waiting for.",
    "estimated_power": "Transmit power estimated by the sensors, in the observations' linear unit.",
    "worker_status": "1 for the status that /health gives.",
}


class PartitionMetrics:
    """The series of one stage on one partition. Get one from `Metrics.own`."""

    def __init__(self, stage: Stage, partition: int) -> None:
        self._labels = {"stage": stage, "partition": str(partition)}
        self._metrics = {name: _declare(name) for name in PARTITION_METRICS}
        self._ignored: Mapping[str, int] = {}
        self._held = collections.defaultdict[int, HeldAge](HeldAge)
        self.shard: Shard | None = None
        self.powers: dict[str, dict[str, float]] = {}
        self.problem_series: Series = []
        self.open_problems: list[Event] = []
        self.history = History()
        self.clock: float | None = None
        self.consumed(0)
        self._series("oldest_held_seconds")
        for code in REFUSAL_CODES if stage != "mbs" else ():
            self._add("dead_letters_total", 0, reason=code)
        if stage == "fap":
            self._add("triggers_total", 0, kind=Kind.MISSED.name.lower())
        elif stage == "sensing":
            self.estimated([])
        elif stage == "mbs":
            self._series("detection_delay_seconds")
            for event in ("raised", "cleared"):
                for kind in get_args(FaultKind):
                    self._add("alarms_total", 0, event=event, kind=kind)

    def consumed(self, accepted: int, refused: Iterable[Refusal] = (), clock: float | None = None) -> None:
        """Count a batch. `clock` is the stage's event time after it."""
        self._add("messages_total", accepted)
        for code, count in collections.Counter(refusal.code for refusal in refused).items():
            self.refused(code, count)
        if clock is not None and math.isfinite(clock):
            self.clock = clock
            self._series("event_timestamp_seconds").set(clock)

    def holding(self, spans: Sequence[tuple[float, float]]) -> None:
        """Take the span of event time that waits in each of the stage's watermark and merge."""
        now = time.monotonic()
        ages_s = (self._held[place].seconds(span, now) for place, span in enumerate(spans))
        self._series("oldest_held_seconds").set(max(ages_s))

    def refused(self, code: RefusalCode, messages: int) -> None:
        self._add("dead_letters_total", messages, reason=code)

    def ignored(self, totals: Mapping[str, int]) -> None:
        """Take a stage's running totals of what it set aside, by a fixed set of reasons."""
        for reason, total in totals.items():
            self._add("ignored_total", max(0, total - self._ignored.get(reason, 0)), reason=reason)
        self._ignored = dict(totals)

    def triggered(self, triggers: Triggers) -> None:
        for kind, count in enumerate(np.bincount(triggers.rows["kind"]).tolist()):
            if count and kind != Kind.TICK:
                self._add("triggers_total", count, kind=Kind(kind).name.lower())

    def estimated(self, estimates: Sequence[Estimate]) -> None:
        self._add("estimates_total", len(estimates))
        self.powers = self.powers | {estimate.band: estimate.power for estimate in estimates}

    def emitted(self, events: Sequence[Event]) -> None:
        """Count alarms and notices, and keep them in the history."""
        self.history.add(events)
        for event in events:
            if event["event"] == "changed":
                continue  # an open alarm again, at another severity
            if event["event"] not in ("raised", "cleared"):
                self._add("notices_total", 1, event=event["event"])
                continue
            self._add("alarms_total", 1, event=event["event"], kind=event["kind"])
            began = event["last_heard"] if event["kind"] == "outage" else event["evidence"].get("since")
            if event["event"] == "raised" and began is not None:
                self._series("detection_delay_seconds").observe(max(0.0, event["ts"] - began))

    def show_cells(
        self, table: CellTable, open_alarms: Iterable[Event], open_incidents: Iterable[Event] = (), left_behind: int = 0
    ) -> None:
        """Replace an MBS shard's cells. Call it only once the shard has recovered: an alarm left out has cleared."""
        self.shard = Shard(
            self._labels["partition"],
            CellTable(*(copy(getattr(table, field.name)) for field in fields(table))),
            list(open_alarms),
            list(open_incidents),
            left_behind,
        )

    def problems(self, open_problems: list[Event]) -> None:
        """Replace the stage's open `feed_problem` notices. The oldest of each code are named."""
        seen = collections.Counter[str]()
        series = collections.Counter[str]()
        for problem in sorted(open_problems, key=lambda problem: problem["ts"]):
            code = problem["code"]
            about = {"source": problem.get("source"), "why": problem["summary"]}
            seen[code] += 1
            if seen[code] > MAX_PROBLEM_SOURCES:
                about = {"why": "Further sources have this problem. The alarms topic names them."}
            series[_labels(**self._labels, code=code, **about)] += 1
        self.problem_series = list(series.items())
        # One that is only shown, and never published, has no id of its own.
        self.open_problems = [{"id": problem["code"], "event": "feed_problem"} | problem for problem in open_problems]

    def lagging(self, messages: int) -> None:
        self._series("consumer_lag_messages").set(messages)

    def checkpointed(self, duration_s: float | None = None, size_bytes: int = 0) -> None:
        """Note a finished checkpoint or, with no arguments, that there was nothing new to store."""
        self._series("checkpoint_timestamp_seconds").set(time.time())
        if duration_s is not None:
            self._series("checkpoint_duration_seconds").set(duration_s)
            self._series("checkpoint_size_bytes").set(size_bytes)

    def collect(self, name: str) -> list[Sample]:
        return [sample for family in self._metrics[name].collect() for sample in family.samples]

    def _series(self, name: str, **labels: str) -> Any:
        return self._metrics[name].labels(**self._labels, **labels)

    def _add(self, name: str, amount: int, **labels: str) -> None:
        self._series(name, **labels).inc(amount)


class Metrics:
    """All series of one process. `status` is called from the server's thread, so it must only read plain values."""

    def __init__(
        self, settings: MetricsSettings, inventory: Inventory, status: Callable[[], Status] = lambda: "running"
    ) -> None:
        self.settings = settings
        self.status = status
        self.partitions: dict[Stage, int] = {}  # how many each stage has, over all workers
        self.kept: dict[Any, Any] = {}  # by the pages, from one request to the next
        self._inventory = inventory
        self._owned: dict[tuple[Stage, int], PartitionMetrics] = {}
        disable_created_metrics()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def own(self, stage: Stage, partition: int) -> PartitionMetrics:
        """The series of a partition, started from zero if it is new here."""
        if (stage, partition) not in self._owned:
            self._owned[stage, partition] = PartitionMetrics(stage, partition)
        return self._owned[stage, partition]

    def drop(self, stage: Stage, partition: int) -> None:
        """Remove every series of a partition, its cells and alarms too. Feeding the old handle brings none back."""
        self._owned.pop((stage, partition), None)

    def histories(self) -> list[History]:
        """Each once: the stages of a plain loop share theirs."""
        return list(dict.fromkeys(partition.history for partition in self._owned.copy().values()))

    def present(self) -> Present:
        """What the page and the API show. Any thread may call it."""
        owned = self._owned.copy()
        shards = {key: shard for key, partition in sorted(owned.items()) if (shard := partition.shard)}
        shown = sorted(key for key in owned if key[0] != "mbs" or key in shards)
        by_time = partial(sorted, key=itemgetter("ts"))
        past = Past.of(self._inventory, *self.histories())
        stalls = [episode.event for episode in past.episodes if episode.kind == "stalled" and episode.state == "open"]
        return Present(
            self.status(),
            max((clock for key in shards if (clock := owned[key].clock) is not None), default=None),
            {stage: [number for of, number in shown if of == stage] for stage in get_args(Stage)},
            dict(self.partitions),
            [shard.table for shard in shards.values()],
            by_time(alarm for shard in shards.values() for alarm in shard.alarms),
            by_time(incident for shard in shards.values() for incident in shard.incidents),
            by_time([problem for one in owned.values() for problem in one.open_problems] + stalls),
            past,
            max((shard.left_behind for shard in shards.values()), default=0),
        )

    def collect(self) -> Iterator[Metric]:
        owned = list(self._owned.values())
        for name in PARTITION_METRICS:
            (family,) = _declare(name).describe()
            family.samples = [sample for partition in owned for sample in partition.collect(name)]
            yield family

    def exposition(self) -> bytes:
        """Everything, in Prometheus's text format."""
        owned = list(self._owned.values())
        shards = [shard for partition in owned if (shard := partition.shard)]
        budget = self.settings.metrics_max_cells
        status = self.status()
        gauges = [
            *_cell_gauges(shards, self._inventory.cells, budget),
            *_shard_gauges(shards, self._inventory.cells),
            _gauge("feed_problems", (one for partition in owned for one in partition.problem_series)),
            _gauge("estimated_power", _powers(owned, shards, budget)),
            _gauge("worker_status", ((_labels(status=name), int(name == status)) for name in get_args(Status))),
        ]
        return generate_latest(self._registry) + "".join(gauges).encode()


def _declare(name: str) -> Counter | Gauge | Histogram:
    kind, labels, text = PARTITION_METRICS[name]
    options: dict[str, Any] = {"buckets": DELAY_BUCKETS_S} if kind is Histogram else {}
    return kind(name, text, ["stage", "partition", *labels], namespace=PREFIX, registry=None, **options)


def _gauge(name: str, series: Series) -> str:
    """The client library takes 0.5 s over the series of 10,000 cells, which the agents would pay for."""
    text = VIEW_METRICS.get(name) or CELL_METRICS[name][1]
    name = f"{PREFIX}_{name}"
    lines = [f"{name}{labels} {value}\n" for labels, value in series if not math.isnan(value)]
    return f"# HELP {name} {text}\n# TYPE {name} gauge\n{''.join(lines)}"


def _labels(**labels: str | None) -> str:
    return "{" + ",".join([f'{name}="{_escape(value)}"' for name, value in labels.items() if value]) + "}"


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _cell_gauges(shards: list[Shard], places: dict[str, CellInfo], budget: int) -> Iterator[str]:
    names = [name for shard in shards for name in shard.table.names]
    columns = {
        name: np.concatenate([column(shard.table, name) for shard in shards] or [np.empty(0)])
        for name, _ in CELL_METRICS.values()
    }
    columns["reports_per_hour"] /= 3600
    alarmed = {alarm["cell"] for shard in shards for alarm in shard.alarms}
    faulty = (columns["state"] == CellState.FAULTY) | np.array([name in alarmed for name in names], bool)
    # The sort is stable, so the cells that have series stay the same from scrape to scrape.
    ranked = np.lexsort((columns["state"] != CellState.SUSPECT, ~faulty))
    rows = ranked[: max(budget, int(faulty.sum()))]
    cells = [names[row] for row in rows.tolist()]
    labels = [_labels(cell=cell) for cell in cells]
    for name, (field, _) in CELL_METRICS.items():
        yield _gauge(name, zip(labels, columns[field][rows].round(4).tolist(), strict=True))
    yield _gauge("cell_info", ((_place(info), 1) for info in map(places.get, cells) if info))
    yield _gauge("cells_beyond_budget", [("", len(names) - len(rows))])


@lru_cache(maxsize=2**15)
def _place(info: CellInfo) -> str:
    position = {}
    if info.lat is not None and info.lon is not None:
        position = {"lat": f"{info.lat:.6f}", "lon": f"{info.lon:.6f}"}
    elif info.x_m is not None and info.y_m is not None:
        # A local grid has no place on Earth. Drawn from 0° N 0° E, it keeps its shape.
        position = {"lat": f"{info.y_m / METRES_PER_DEGREE:.6f}", "lon": f"{info.x_m / METRES_PER_DEGREE:.6f}"}
    return _labels(cell=info.cell, name=info.name, area=info.area, **position)


def _shard_gauges(shards: list[Shard], places: dict[str, CellInfo]) -> Iterator[str]:
    cells = []
    watched = []
    alarms = []
    members = []
    left_behind = []
    for shard in shards:
        labels = partial(_labels, partition=shard.partition)
        counts = np.bincount(shard.table.state, minlength=len(CellState))
        cells += [(labels(state=state.name.lower()), counts[state]) for state in CellState]
        watched += [(labels(by=by), np.sum(column(shard.table, "watched_by") == bits)) for bits, by in WATCHERS.items()]
        alarms += [(labels(**_about(alarm, places)), alarm.get("raised_at") or alarm["ts"]) for alarm in shard.alarms]
        members += [(labels(incident=one["id"], cell=cell), 1) for one in shard.incidents for cell in one["cells"]]
        left_behind.append((labels(), shard.left_behind))
    yield _gauge("cells", cells)
    yield _gauge("cells_watched", watched)
    yield _gauge("alarm_raised_timestamp_seconds", alarms)
    yield _gauge("incident_member", members)
    yield _gauge("sources_left_behind", left_behind)


def _about(alarm: Event, places: dict[str, CellInfo]) -> dict[str, str | None]:
    info = places.get(alarm["cell"]) or CellInfo(alarm["cell"])
    return {name: alarm[name] for name in ("id", "cell", "kind")} | {
        "severity": alarm.get("severity", "critical"),
        "name": info.name,
        "area": info.area,
        "inventory": "; ".join(f"{header}: {text}" for header, text in info.other.items()),
        "why": alarm["evidence"].get("summary"),
        "impact": alarm.get("impact", {}).get("summary"),
    }


def _powers(owned: list[PartitionMetrics], shards: list[Shard], budget: int) -> Series:
    """Within the budget, the weakest transmitters first: the sensors' partition may not know which are faulty."""
    alarmed = {alarm["cell"] for shard in shards for alarm in shard.alarms}
    bands = {band: powers for partition in owned for band, powers in partition.powers.items()}
    ranked = sorted((power, cell, band) for band, powers in bands.items() for cell, power in powers.items())
    for rank, (power, cell, band) in enumerate(ranked):
        if rank < budget or cell in alarmed:
            yield _labels(band=band, cell=cell), power
