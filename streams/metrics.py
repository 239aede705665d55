"""Every metric, and the interface through which the worker and the live demo feed them.

Agents hand over counts and copies. A scrape runs in another thread and reads only those, never a stage. It writes
Prometheus's text format itself: the client library takes 0.5 s over 10,000 cells, which the agents would pay for.
"""

import collections
import math
import time
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields
from functools import lru_cache, partial
from itertools import product, repeat
from operator import itemgetter
from typing import Any, get_args

import numpy as np
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.utils import floatToGoString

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

Sample = tuple[str, str, float]  # a metric's name, the suffix and labels that are written after it, and a value

PREFIX = "femtowatch"
DELAY = "detection_delay_seconds"  # the one histogram
DELAY_BUCKETS_S = (2, 5, 10, 15, 30, 60, 120, 300, 900, 3600, math.inf)
MAX_PROBLEM_SOURCES = 50  # named for each code on one partition

# Kept for each partition that this process owns, by `stage` and `partition`. A counter's name ends in `_total`.
PARTITION_METRICS = {
    "messages_total": "Messages accepted: reports, observations, or the first stage's messages.",
    "dead_letters_total": "Messages refused.",
    "ignored_total": "Reports or readings that were well formed and could not be used.",
    "triggers_total": "Triggers and sightings sent to the MBS agent.",
    "estimates_total": "Power estimates written.",
    "alarms_total": "Alarms raised and cleared.",
    "notices_total": "Notices, such as an incident or a stalled feed.",
    DELAY: "Time to an alarm, from an outage's last sighting or else first evidence.",
    "consumer_lag_messages": "Messages on the broker that are not yet processed.",
    "event_timestamp_seconds": "The event-time clock.",
    "oldest_held_seconds": "How long the oldest message has waited to be sorted, confirmed or merged.",
    "checkpoint_timestamp_seconds": "When all processed input was last known to be checkpointed.",
    "checkpoint_duration_seconds": "How long the last checkpoint took.",
    "checkpoint_size_bytes": "What the last checkpoint wrote.",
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
_ALARM_EVENTS = "raised", "cleared"
_by_time = partial(sorted, key=itemgetter("ts"))
_HELP = PARTITION_METRICS | {name: text for name, (_, text) in CELL_METRICS.items()} | VIEW_METRICS


class PartitionMetrics:
    """The series of one stage on one partition. Get one from `Metrics.own`."""

    def __init__(self, stage: Stage, partition: int) -> None:
        self._place = {"stage": stage, "partition": str(partition)}
        self._values = collections.defaultdict[tuple[str, str], float](float)  # of each Sample
        self._held = collections.defaultdict[int, HeldAge](HeldAge)
        self.shard: Shard | None = None
        self.powers: dict[str, dict[str, float]] = {}
        self.open_problems: list[Event] = []
        self.history = History()
        self.clock: float | None = None
        self.consumed(0)
        self.holding()
        if stage == "mbs":
            self._observe_delays([])
            for event, kind in product(_ALARM_EVENTS, get_args(FaultKind)):
                self._add("alarms_total", 0, event=event, kind=kind)
        else:
            for code in REFUSAL_CODES:
                self.refused(code, 0)
        if stage == "fap":
            self._add("triggers_total", 0, kind="missed")
        elif stage == "sensing":
            self.estimated([])

    def consumed(self, accepted: int, refused: Iterable[Refusal] = (), clock: float = -math.inf) -> None:
        """Count a batch. `clock` is the stage's event time after it."""
        self._add("messages_total", accepted)
        for refusal in refused:
            self.refused(refusal.code, 1)
        if math.isfinite(clock):
            self.clock = clock
            self._set("event_timestamp_seconds", clock)

    def holding(self, *spans: tuple[float, float]) -> None:
        """Take the span of event time that waits in each of the stage's watermark and merge."""
        ages_s = (self._held[place].seconds(span, time.monotonic()) for place, span in enumerate(spans))
        self._set("oldest_held_seconds", max(ages_s, default=0.0))

    def refused(self, code: RefusalCode, messages: int) -> None:
        self._add("dead_letters_total", messages, reason=code)

    def ignored(self, totals: Mapping[str, int]) -> None:
        """Take a stage's running totals of what it set aside, by a fixed set of reasons."""
        for reason, total in totals.items():
            self._set("ignored_total", total, reason=reason)

    def triggered(self, triggers: Triggers) -> None:
        for kind, count in enumerate(np.bincount(triggers.rows["kind"])):
            if count and kind != Kind.TICK:
                self._add("triggers_total", count, kind=Kind(kind).name.lower())

    def estimated(self, estimates: Sequence[Estimate]) -> None:
        self._add("estimates_total", len(estimates))
        self.powers = self.powers | {estimate.band: estimate.power for estimate in estimates}

    def emitted(self, events: Sequence[Event]) -> None:
        """Count alarms and notices, and keep them in the history."""
        self.history.add(events)
        for event in events:
            name = event["event"]
            if name in _ALARM_EVENTS:
                self._add("alarms_total", 1, event=name, kind=event["kind"])
                began = event["last_heard"] if event["kind"] == "outage" else event["evidence"].get("since")
                if name == "raised" and began is not None:
                    self._observe_delays([max(0.0, event["ts"] - began)])
            elif name != "changed":  # which is an open alarm again, at another severity
                self._add("notices_total", 1, event=name)

    def show_cells(
        self, table: CellTable, open_alarms: list[Event], open_incidents: Sequence[Event] = (), left_behind: int = 0
    ) -> None:
        """Replace an MBS shard's cells. Call it only once the shard has recovered: an alarm left out has cleared."""
        table = CellTable(*(copy(getattr(table, field.name)) for field in fields(table)))
        self.shard = Shard(table, open_alarms, open_incidents, left_behind)

    def problems(self, open_problems: list[Event]) -> None:
        """Replace the stage's open `feed_problem` notices. One that is never published has no id of its own."""
        self.open_problems = [{"id": problem["code"], "event": "feed_problem"} | problem for problem in open_problems]

    def lagging(self, messages: int) -> None:
        self._set("consumer_lag_messages", messages)

    def checkpointed(self, duration_s: float | None = None, size_bytes: int = 0) -> None:
        """Note a finished checkpoint or, with no arguments, that there was nothing new to store."""
        self._set("checkpoint_timestamp_seconds", time.time())
        if duration_s is not None:
            self._set("checkpoint_duration_seconds", duration_s)
            self._set("checkpoint_size_bytes", size_bytes)

    def samples(self) -> Iterator[Sample]:
        """Any thread may call it. The oldest feed problems of each code are named."""
        for (name, labels), value in self._values.copy().items():
            yield name, labels, value
        seen = collections.Counter[str]()
        problems = collections.Counter[str]()
        for problem in _by_time(self.open_problems):
            code = problem["code"]
            about = {"source": problem.get("source"), "why": problem["summary"]}
            seen[code] += 1
            if seen[code] > MAX_PROBLEM_SOURCES:
                about = {"why": "Further sources have this problem. The alarms topic names them."}
            problems[_labels(**self._place, code=code, **about)] += 1
        for labels, count in problems.items():
            yield "feed_problems", labels, count

    def _observe_delays(self, delays_s: list[float]) -> None:
        """They are in rising order."""
        for bound_s in DELAY_BUCKETS_S:
            self._add(DELAY, bisect(delays_s, bound_s), "_bucket", le=floatToGoString(bound_s))
        self._add(DELAY, len(delays_s), "_count")
        self._add(DELAY, sum(delays_s), "_sum")

    def _set(self, name: str, value: float, **labels: str) -> None:
        self._values[name, self._labels(labels)] = float(value)

    def _add(self, name: str, amount: float, suffix: str = "", **labels: str) -> None:
        self._values[name, suffix + self._labels(labels)] += amount

    def _labels(self, labels: dict[str, str]) -> str:
        return _labels(**dict(sorted((self._place | labels).items())))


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
        shown = {key: one for key, one in sorted(owned.items()) if key[0] != "mbs" or one.shard}
        shards = [one.shard for one in shown.values() if one.shard]
        past = Past.of(self._inventory, *self.histories())
        stalls = [episode.event for episode in past.episodes if episode.kind == "stalled" and episode.state == "open"]
        return Present(
            self.status(),
            max((one.clock for one in shown.values() if one.shard and one.clock), default=None),
            {stage: [number for of, number in shown if of == stage] for stage in get_args(Stage)},
            self.partitions,
            [shard.table for shard in shards],
            _by_time(alarm for shard in shards for alarm in shard.alarms),
            _by_time(incident for shard in shards for incident in shard.incidents),
            _by_time([problem for one in owned.values() for problem in one.open_problems] + stalls),
            past,
            max((shard.left_behind for shard in shards), default=0),
        )

    def exposition(self) -> bytes:
        """Everything, in Prometheus's text format."""
        lines = {name: [_header(name)] for name in _HELP}
        for name, labels, value in self._samples():
            if not math.isnan(value):
                lines[name].append(f"{PREFIX}_{name}{labels} {value}\n")
        return generate_latest(ProcessCollector(registry=None)) + "".join(map("".join, lines.values())).encode()

    def _samples(self) -> Iterator[Sample]:
        places = self._inventory.cells
        budget = self.settings.metrics_max_cells
        tables = []
        alarmed = set[str]()
        bands: dict[str, dict[str, float]] = {}
        for (_, number), partition in self._owned.copy().items():
            yield from partition.samples()
            bands |= partition.powers
            if shard := partition.shard:
                yield from _of_shard(shard, partial(_labels, partition=str(number)), places)
                tables.append(shard.table)
                alarmed.update(alarm["cell"] for alarm in shard.alarms)
        yield from _of_cells(tables, alarmed, places, budget)
        # The weakest transmitters first: the sensors' partition may not know which are faulty.
        ranked = sorted((power, cell, band) for band, powers in bands.items() for cell, power in powers.items())
        for rank, (power, cell, band) in enumerate(ranked):
            if rank < budget or cell in alarmed:
                yield "estimated_power", _labels(band=band, cell=cell), power
        status = self.status()
        for name in get_args(Status):
            yield "worker_status", _labels(status=name), int(name == status)


def _header(name: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {PREFIX}_{name} {_HELP[name]}\n# TYPE {PREFIX}_{name} {'histogram' if name == DELAY else kind}\n"


def _labels(**labels: str | None) -> str:
    return "{" + ",".join([f'{name}="{_escape(value)}"' for name, value in labels.items() if value]) + "}"


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _of_cells(tables: list[CellTable], alarmed: set[str], places: dict[str, CellInfo], budget: int) -> Iterator[Sample]:
    names = [name for table in tables for name in table.names]
    columns = {
        field: np.concatenate([[], *(column(table, field) for table in tables)]) for field, _ in CELL_METRICS.values()
    }
    columns["reports_per_hour"] /= 3600
    faulty = (columns["state"] == CellState.FAULTY) | np.array([name in alarmed for name in names], bool)
    # The sort is stable, so the cells that have series stay the same from scrape to scrape.
    rows = np.lexsort((columns["state"] != CellState.SUSPECT, ~faulty))[: max(budget, faulty.sum())]
    cells = [names[row] for row in rows]
    labels = [_labels(cell=cell) for cell in cells]
    for name, (field, _) in CELL_METRICS.items():
        yield from zip(repeat(name), labels, columns[field][rows].round(4).tolist())
    for info in filter(None, map(places.get, cells)):
        yield "cell_info", _place(info), 1
    yield "cells_beyond_budget", "", len(names) - len(rows)


@lru_cache(maxsize=2**15)
def _place(info: CellInfo) -> str:
    position = {}
    if info.lat is not None and info.lon is not None:
        position = {"lat": f"{info.lat:.6f}", "lon": f"{info.lon:.6f}"}
    elif info.x_m is not None and info.y_m is not None:
        # A local grid has no place on Earth. Drawn from 0° N 0° E, it keeps its shape.
        position = {"lat": f"{info.y_m / METRES_PER_DEGREE:.6f}", "lon": f"{info.x_m / METRES_PER_DEGREE:.6f}"}
    return _labels(cell=info.cell, name=info.name, area=info.area, **position)


def _of_shard(shard: Shard, labels: Callable[..., str], places: dict[str, CellInfo]) -> Iterator[Sample]:
    for state in CellState:
        yield "cells", labels(state=state.name.lower()), np.sum(shard.table.state == state)
    for bits, by in WATCHERS.items():
        yield "cells_watched", labels(by=by), np.sum(column(shard.table, "watched_by") == bits)
    for alarm in shard.alarms:
        yield "alarm_raised_timestamp_seconds", labels(**_about(alarm, places)), alarm.get("raised_at") or alarm["ts"]
    for incident in shard.incidents:
        for cell in incident["cells"]:
            yield "incident_member", labels(incident=incident["id"], cell=cell), 1
    yield "sources_left_behind", labels(), shard.left_behind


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
