"""The sensing stage of one partition: sensors' messages in, estimates and evidence out."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np
import xxhash

from femtowatch.processors.event_time.releases import Release
from femtowatch.processors.event_time.watermark import Arrival, Watermark
from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.processors.sensing.band import Band
from femtowatch.processors.sensing.estimators.base import Estimator
from femtowatch.processors.sensing.estimators.factory import estimator_factory
from femtowatch.processors.sensing.messages import SensorMessages
from femtowatch.processors.sensing.parameters import DEFAULTS, SensingParameters
from femtowatch.processors.sensing.scans.coverage import Coverage
from femtowatch.processors.sensing.scans.links import Links
from femtowatch.processors.sensing.scans.renames import under_old_ids
from femtowatch.processors.sensing.scans.trigger import ScanTrigger
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.total_power import OF_CELL, TotalPowers
from femtowatch.processors.sensing.units import ADVICE, UnitCheck
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, decoded, nest
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Estimate, Event, Observation, Scan, SensorMessage, TotalPower
from femtowatch.topics.refusals import Refusal, RefusalCode
from femtowatch.topics.triggers import BY_SENSORS, NO_CELL, ROW, Kind, Triggers

# Why an observation that decoded is not used.
DROP_REASONS = {
    "wrong_clock": "`ts` is far from that of the observations around it",
    "late": "its step was estimated before it came",
    "over_limit": "over max_band_sensors, max_band_transmitters, max_sensing_mb, or 16 rows a sensor and step",
    "not_in_graph": "sensor_graph is disconnected: no edge has this observation's sensor",
    "bad_band": "`band` holds a NUL character",
    "repeated": "an exact copy of an earlier one",
    "decibels": ADVICE,
    "ambiguous": "the inventory has several cells that could be its sensor",
    "out_of_range": "a number is over 1e30 times those of its band",
}
# The others are only counted: a wrong clock gets a notice, a repeat loses nothing, and numbers are judged later.
_REFUSED_AS: dict[str, RefusalCode] = {
    "late": "bad_time",
    "over_limit": "too_large",
    "not_in_graph": "bad_id",
    "bad_band": "bad_id",
    "decibels": "wrong_type",
}
MAX_WAITING_GAINS = 2_000_000  # in all open steps
MAX_SENSORS = 100_000
_START_OBSERVATIONS = 8  # enough to outvote a wrong first clock


class _Progress(msgspec.Struct, array_like=True):
    model: str  # the settings that give the stored arrays their meaning
    clock: float = -math.inf
    deadlines: list[tuple[float, str]] = []  # a heap, with the band of each step that was opened
    waiting_gains: int = 0
    evicted_at: float = -math.inf
    counts: dict[str, int] = {}
    dropped: dict[str, int] = {}


class SensingStage:
    """The output is the same however the input is cut into batches.

    Without `fusion` it does none of the work that only gives evidence, and without `estimates_totals`
    it gives no estimates from total powers, on which no alarm rests.
    """

    def __init__(
        self,
        settings: SensingSettings,
        fusion: bool = True,
        parameters: SensingParameters = DEFAULTS,
        detector: DetectorSettings | None = None,
        inventory: Inventory | None = None,
        estimates_totals: bool = True,
    ) -> None:
        self._estimates_totals = estimates_totals and settings.estimator == "adaptive"
        self._settings = settings
        self._fusion = fusion
        self._parameters = parameters
        self._new_estimator = estimator_factory(settings, parameters)
        self.watermark = Watermark(SensorMessages(), MAX_SENSORS, _START_OBSERVATIONS)
        self._bands: dict[str, Band] = {}
        self._size_bytes = 0
        graph = xxhash.xxh3_64_hexdigest(msgspec.json.encode(settings.sensor_graph))
        self._progress = _Progress("adaptive" if settings.estimator == "adaptive" else f"published on graph {graph}")
        self.counts: Counter[str] = Counter()  # observations, steps, iterations and messages
        self.dropped: Counter[str] = Counter()  # by reason
        self.refusals: list[Refusal] = []  # of the last call
        self._estimates: list[Estimate] = []
        self._rows: list[tuple[float, ...]] = []
        self._names: dict[str, int] = {}
        self._links = Links(parameters, MAX_SENSORS)
        self._renames = FeedChanges((detector or DetectorSettings()).max_cells, of_scans=True)
        self._totals = TotalPowers(parameters, self._links, MAX_SENSORS)
        self._scans = ScanTrigger(detector or DetectorSettings(), inventory or Inventory())
        self._coverage = Coverage(parameters.scans)
        self._units = UnitCheck()
        self._parts = Parts(
            watermark=self.watermark,
            links=self._links,
            renames=self._renames,
            totals=self._totals,
            scans=self._scans,
            coverage=self._coverage,
            units=self._units,
        )

    def process(
        self, observations: Sequence[SensorMessage], arrival: Arrival = math.nan
    ) -> tuple[list[Estimate], Triggers]:
        self.counts["observations"] += len(observations)
        self._take(self.watermark.admit(list(observations), arrival), observations)
        return self._output()

    def idle(self, waited_s: float) -> tuple[list[Estimate], Triggers]:
        """Nothing has arrived for `waited_s`: go on with the observations that have waited long enough."""
        self._take(self.watermark.idle(waited_s))
        return self._output()

    def finish(self) -> tuple[list[Estimate], Triggers]:
        """No more will come: close every open step."""
        self._take(self.watermark.finish())
        self._close_open_steps()
        return self._output()

    def notices(self) -> list[Event]:
        """The feed problems that have begun or ended since the last call."""
        news = self.watermark.problems.news() + self._units.problems.news() + self._renames.problems.news()
        return sorted(news, key=lambda event: event["ts"])

    def open_problems(self) -> list[Event]:
        return self.watermark.problems.open() + self._units.problems.open() + self._renames.problems.open()

    def _take(self, releases: list[Release[list[SensorMessage]]], offered: Sequence[SensorMessage] = ()) -> None:
        """Only those `offered` in this call can be refused by their place in it."""
        self.refusals = []
        places = None
        wait_s = self._settings.step_wait_s
        for observations, stamps, shift_s in releases:
            if shift_s:
                self._shift_times(shift_s - 1)  # a step at the same time as the last would join it
            named = iter(self._scans.named([each for each in observations if isinstance(each, Scan)]))
            renamed = [next(named) if isinstance(each, Scan) else each for each in observations]
            under_old_ids(self._renames, renamed, stamps)
            for observation, message, clock in zip(observations, renamed, stamps.tolist(), strict=True):
                if clock > self._progress.clock:
                    self._advance(clock)
                if message is None or isinstance(message, Scan):
                    reason = self._add_scan(message)
                elif OF_CELL in message.band:
                    reason = "bad_band"
                elif isinstance(message, Observation):
                    reason = "decibels" if self._units.is_wrong(message, clock) else self._add(message, wait_s)
                else:
                    reason = self._add_total(message)
                if reason:
                    places = places or {id(each): place for place, each in enumerate(offered)}
                    self._drop(places.get(id(observation), -1), reason)
        if wrong := sum(self.watermark.dropped().values()):
            self.dropped["wrong_clock"] = wrong

    def _close_open_steps(self) -> None:
        for _, name in sorted((ts, name) for name, band in self._bands.items() for ts in band.steps.open):
            self._close_step(self._bands[name])

    def _shift_times(self, by_s: float) -> None:
        """Follow the watermark back (`by_s` is negative), and keep what has been learned."""
        self._close_open_steps()
        progress = self._progress
        progress.clock += by_s
        progress.evicted_at += by_s
        progress.deadlines = []
        for part in self._links, self._renames, self._totals, self._scans, self._coverage:
            part.shift_times(by_s)
        for band in self._bands.values():
            if band.steps.newest > progress.clock:  # the others never reached the time that is given up
                band.shift_times(by_s)

    def _drop(self, index: int, reason: str) -> None:
        self.dropped[reason] += 1
        if index >= 0 and reason in _REFUSED_AS:
            self.refusals.append(Refusal(index, _REFUSED_AS[reason], DROP_REASONS[reason]))

    def _advance(self, clock: float) -> None:
        progress = self._progress
        new_second = progress.clock < math.floor(clock)
        progress.clock = clock
        while progress.deadlines and progress.deadlines[0][0] < clock:
            self._revisit(heapq.heappop(progress.deadlines)[1])
        if new_second:
            self._rows.append((clock, clock, NO_CELL, NO_CELL, 0, 0, 0, 0, Kind.TICK, 0))
            if self._coverage.is_due(clock):
                self._keep_house(clock)
            for cell, nats, usual_dbm in self._links.stops(clock):
                self._write(Kind.MISSED, cell, clock, nats, round(usual_dbm))

    def _keep_house(self, now: float) -> None:
        self._links.forget(now)
        for sensor in sorted(self._links.of):  # a cell that scans is one of ours
            self._write(Kind.TRAFFIC, sensor, now, 0)
        self._totals.keep_house(now)
        watched = [pair for band in self._bands.values() for pair in band.watched(now)]
        for cell, notice_s in self._coverage.changes(now, self._links, watched):
            self._write(Kind.WATCHED, cell, now, notice_s, phone=BY_SENSORS)

    def _add_scan(self, scan: Scan | None) -> str | None:
        if scan is None:
            return "ambiguous"
        if reason := self._links.add(scan):
            return reason
        if self._fusion:
            self._scans.add(scan, self._progress.clock, len(self._rows))
        return None

    def _add_total(self, reading: TotalPower) -> str | None:
        reason = self._totals.add(reading)
        for observation, step_s in () if reason else self._totals.observations(reading):
            if (refused := self._add(observation, step_s)) in _REFUSED_AS:
                reason = refused
        return reason

    def _write(
        self, kind: Kind, cell: str, ts: float, value: float, expected: float = 0, observed: float = 0, phone: int = 0
    ) -> None:
        number = self._names.setdefault(cell, len(self._names))
        self._rows.append((self._progress.clock, ts, number, NO_CELL, value, expected, observed, phone, kind, 0))

    def _add(self, observation: Observation, wait_s: float) -> str | None:
        """`wait_s` is the longest wait for the rest of its step."""
        progress = self._progress
        band = self._bands.get(observation.band)
        if band is None or not band.knows(observation):
            if reason := self._enrol(observation):
                return reason
            band = self._bands[observation.band]
        if observation.ts not in band.steps.open:
            band.steps.wait_s = wait_s
            heapq.heappush(progress.deadlines, (progress.clock + wait_s, band.name))
        if reason := band.steps.add(self._parameters.steps, observation, progress.clock):
            return reason
        progress.waiting_gains += len(observation.gains) + 1
        self._close_due(band)
        while progress.waiting_gains > MAX_WAITING_GAINS and progress.deadlines:
            self._revisit(heapq.heappop(progress.deadlines)[1], crowded=True)
        return None

    def _revisit(self, name: str, crowded: bool = False) -> None:
        if band := self._bands.get(name):
            if crowded and band.steps.open:
                self._close_step(band)
            self._close_due(band)

    def _close_due(self, band: Band) -> None:
        while band.steps.first_is_over(self._parameters.steps, self._progress.clock):
            self._close_step(band)

    def _enrol(self, observation: Observation) -> str | None:
        if self._size_bytes >= self._settings.max_sensing_mb * 1e6 and not self._evict():
            return "over_limit"
        band = self._bands.get(observation.band)
        size_bytes = band.size_bytes() if band else 0
        band = band or self._new_band(observation.band)
        reason = band.enrol(observation)
        if (
            reason == "over_limit"
            and band.steps.count
            and band.steps.stalled(self._parameters.steps, self._progress.clock)
        ):
            self._remove(band)  # it is full of names that have gone, and only steps would clear them
            return self._enrol(observation)
        if not reason or size_bytes:
            self._bands[band.name] = band
            self._size_bytes += band.size_bytes() - size_bytes
        return reason

    def _new_band(self, name: str) -> Band:
        if OF_CELL not in name:
            return Band(name, self._settings, self._parameters, self._new_estimator(), self._fusion)
        estimator = self._new_estimator() if self._estimates_totals else Estimator()
        return Band(
            name,
            self._settings,
            self._parameters.for_totals(),
            estimator,
            True,
            partial(self._totals.stop_chance, name),
        )

    def _evict(self) -> bool:
        """Drop the idle bands, and say whether there is room now. A flood must not make every message search them."""
        progress = self._progress
        if progress.clock - progress.evicted_at < self._parameters.retention.eviction_period_s:
            return False
        progress.evicted_at = progress.clock
        for band in list(self._bands.values()):
            if not band.steps.open and progress.clock - band.steps.newest > self._parameters.retention.idle_band_s:
                self._remove(band)
        return self._size_bytes < self._settings.max_sensing_mb * 1e6

    def _remove(self, band: Band) -> None:
        self._size_bytes -= band.size_bytes()
        self._progress.waiting_gains -= _gains(band.steps.stragglers)
        del self._bands[band.name]

    def _close_step(self, band: Band) -> None:
        ts, rows = band.steps.close_first(self._parameters.steps)
        self._progress.waiting_gains -= _gains(rows)
        estimate, fit, sensed, out_of_range = band.estimate(ts, rows, self._links.usual_mw if self._links.of else None)
        estimates = [estimate]
        if band.of_totals:
            power = band.cell_power(estimate, self._totals.heard_ts)
            estimates = self._totals.estimates(band.name, ts, power) if self._estimates_totals else []
        self._estimates += estimates
        self.counts["steps"] += len(estimates)
        self.counts["iterations"] += fit.iterations
        self.counts["messages"] += fit.messages
        if out_of_range:
            self.dropped["out_of_range"] += out_of_range
        for kind, transmitter, sensed_ts, nats in sensed:
            if band.judges(cell := band.transmitters.names[transmitter]):
                self._write(kind, cell, sensed_ts, nats)
        if band.steps.count % self._parameters.retention.tidy_steps == 0:
            self._size_bytes -= band.size_bytes()
            band.forget(self._parameters.retention.forgotten_rounds)
            self._size_bytes += band.size_bytes()

    def _output(self) -> tuple[list[Estimate], Triggers]:
        output = self._estimates, self._scans.among(Triggers(list(self._names), np.array(self._rows, ROW)))
        self._estimates = []
        self._rows = []
        self._names = {}
        self.refusals.sort()
        return output

    def snapshot(self) -> State:
        self._progress.counts = dict(+self.counts)
        self._progress.dropped = dict(self.dropped)
        progress = msgspec.msgpack.encode((self._progress, list(self._bands)), order="deterministic")
        state = {"progress": np.frombuffer(progress, np.uint8)} | self._parts.snapshot()
        for number, band in enumerate(self._bands.values()):
            state |= nest(str(number), band.snapshot())
        return state

    def restore(self, state: State) -> None:
        progress, names = decoded(state["progress"], tuple[_Progress, list[str]])
        if names and progress.model != self._progress.model:
            raise InputError("the saved sensing state is of another estimator or sensor_graph: set them as they were")
        progress.model = self._progress.model
        self._progress = progress
        self.counts = Counter(progress.counts)
        self.dropped = Counter(progress.dropped)
        self._parts.restore(state)
        parts: defaultdict[str, State] = defaultdict(dict)
        for key, array in state.items():
            owner, _, name = key.partition(".")
            parts[owner][name] = array
        self._bands = {name: self._new_band(name) for name in names}
        for number, band in enumerate(self._bands.values()):
            band.restore(parts[str(number)])
        self._size_bytes = sum(band.size_bytes() for band in self._bands.values())


def _gains(observations: list[Observation]) -> int:
    return sum([len(observation.gains) + 1 for observation in observations])
