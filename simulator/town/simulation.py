"""A seeded two-tier network, as a stream of reports and observations.

>>> from femtowatch.simulator.town import PRESETS
>>> run = simulate(PRESETS["tiny"], seed=1)
>>> reports = sum(len(stretch.reports) for stretch in run)
>>> [fault.kind for fault in run.faults]
['outage', 'outage', 'outage']
"""

import itertools
import math
from bisect import insort
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from femtowatch.simulator.town import faults
from femtowatch.simulator.town.layout import Layout
from femtowatch.simulator.town.phones import NONE, populate
from femtowatch.simulator.town.reporting import ENTRY, LINK, Reports, report_until
from femtowatch.simulator.town.scans import Scanners
from femtowatch.simulator.town.sensing import Sensors
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import DAY_S, Fault, Stretch, Truth
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.messages import SensorMessage

FIRST_DAY = 1_767_225_600.0  # 1 January 2026
OPENING_OUTAGE_S = 15.0
# A step holds at most about this many messages, were every phone connected.
_STEP_MESSAGES = 200_000


def simulate(town: Town, seed: int, start: float | None = None, endless: bool = False) -> "Simulation":
    """A run of `town` from the Unix time `start`. The same arguments give the same run.

    An endless run repeats the hours after `learn_hours` with new faults, and forgets the old ones. Its first fault is
    an outage of a cell in use, right after `learn_hours`.
    """
    return Simulation(town, seed, FIRST_DAY + 3600 * town.start_hour if start is None else start, endless)


class Simulation:
    """A `Scenario`. Its memory does not grow with the length of the run."""

    def __init__(self, town: Town, seed: int, start: float, endless: bool) -> None:
        self.town = town
        self.start = start
        self.endless = endless
        layout_rng, phone_rng, self._fault_rng, self._drift_rng = np.random.default_rng(seed).spawn(4)
        self.layout = Layout(town, layout_rng)
        self.inventory = self.layout.inventory
        self.faults: list[Fault] = []
        self._index = self.layout.index
        self._phones = populate(town, self.layout, phone_rng)
        self._lists = np.zeros((len(self._phones) + 1, town.max_neighbours + 1), ENTRY)
        self._links = np.zeros(self.layout.nearby.shape[-1], LINK)
        self._late = Reports.empty(0, town.max_neighbours + 1)
        self._planned_until = 3600 * town.learn_hours
        self._now = 0.0
        self._end = math.inf if endless else 3600 * town.hours
        self.layout.cells.drift_db = self._drift_rng.normal(0, town.drift_db, len(self._index))
        self._plan_faults()
        self.sensors = Sensors(self.layout, town, seed) if town.sensing_period_s else None
        self.scanners = Scanners(self.layout, town, seed) if town.scan_period_s or town.total_power_period_s else None

    def truth(self) -> Truth:
        """The truth of what has been read so far."""
        begun = [fault for fault in self.faults if fault.start < self.start + self._now]
        return Truth(len(self._index) * self._now / DAY_S, begun)

    def __iter__(self) -> Iterator[Stretch]:
        senders = [each for each in (self.sensors, self.scanners) if each]
        for until in self._step_ends():
            since = self._now
            present = self._begin_faults(until)
            self._drift(until - since)
            reports = self._arrivals(self._reports(until), until)
            if not self.town.macros_report:
                reports = reports.take(np.flatnonzero(reports.entries["cell"][:, 0] < self.town.faps))
            sent = [each.observe(self.start + since, self.start + until, present) for each in senders]
            observations = sorted(itertools.chain[SensorMessage](*sent), key=attrgetter("ts"))
            self._note_witnesses(present)
            self._now = until
            yield Stretch(self._batch(reports), observations, self.start + until, until / self._end)

    def _step_ends(self) -> Iterator[float]:
        """Steps are shorter than a cell's rest, so that each holds at most one fault of a cell."""
        town = self.town
        periods_s = town.sensing_period_s, town.scan_period_s, town.total_power_period_s
        rate = len(self._phones) / town.period_s + sum(town.faps / period_s for period_s in periods_s if period_s)
        step_s = min(faults.REST_S / 2, _STEP_MESSAGES / max(rate, 1))
        learned = 3600 * town.learn_hours
        for step in itertools.count(1 - math.ceil(learned / step_s)):
            if (until := learned + step * step_s) >= self._end:
                break
            yield until
        yield self._end

    def _plan_faults(self) -> None:
        """Schedule the next round of faults. A run with an end has one round."""
        town = self.town
        first = self.start + self._planned_until
        round_s = 3600 * (town.hours - town.learn_hours)
        if self.endless:
            round_s = last_s = max(round_s, faults.REST_S)
        else:
            last_s = round_s - town.fault_s - faults.TAIL_S
        recent = [fault for fault in self.faults if fault.end + faults.REST_S > self.start + self._now]
        self.faults[:] = faults.schedule(town, self.layout, self._fault_rng, first, first + last_s, recent)
        self._planned_until += round_s

    def _begin_faults(self, until: float) -> list[Fault]:
        """Gives all that are present at some time of this step."""
        now = self.start + self._now
        if self.endless:
            if self._now == 3600 * self.town.learn_hours and self.town.outages:
                self._open_with_an_outage(now + OPENING_OUTAGE_S)
            if until > self._planned_until:
                self._plan_faults()
        present = [fault for fault in self.faults if now < fault.end and fault.start < self.start + until]
        for fault in present:
            if fault.start >= now:
                faults.apply(fault, self.layout.cells[self._index[fault.cell]], self.start)
        return present

    def _open_with_an_outage(self, start: float) -> None:
        """Strike the FAP that serves most phones, so that someone who watches a live town need not wait."""
        phones = self._phones
        staying = (phones.serving != NONE) & (phones.connection_end > start - self.start + 4 * self.town.period_s)
        served = np.bincount(phones.serving[staying], minlength=self.town.faps)[: self.town.faps]
        served[[self._index[fault.cell] for fault in self.faults]] = -1
        if served.max() >= 0:
            fault = Fault(self.layout.names[served.argmax()], "outage", start, start + self.town.fault_s)
            insort(self.faults, fault, key=lambda each: each.start)

    def _note_witnesses(self, present: list[Fault]) -> None:
        for fault in present:
            if math.isfinite(witness := self.layout.cells.first_witness[self._index[fault.cell]]):
                fault.first_witness = round(self.start + float(witness), 3)

    def _drift(self, step_s: float) -> None:
        """An Ornstein-Uhlenbeck process with a time constant of a day."""
        cells = self.layout.cells
        kept = math.exp(-step_s / DAY_S)
        innovation_db = self._drift_rng.normal(0, self.town.drift_db * math.sqrt(1 - kept**2), len(cells))
        cells.drift_db = kept * cells.drift_db + innovation_db

    def _reports(self, until: float) -> Reports:
        layout = self.layout
        phones = self._phones
        most = len(phones) * (math.ceil((until - self._now) / self.town.period_s) + 1)
        out = Reports.empty(most, self._lists.shape[1])
        count = report_until(
            layout.constants, layout.cells, layout.nearby, phones, self._lists, self._links, float(until), out
        )
        return Reports._make(column[:count] for column in out)

    def _arrivals(self, made: Reports, until: float) -> Reports:
        """What arrives before `until`, in order. The rest waits for a later step."""
        waiting = Reports(*map(np.concatenate, zip(self._late, made, strict=True)))
        order = np.argsort(waiting.arrival, kind="stable")
        arrived = np.searchsorted(waiting.arrival[order], until)
        self._late = waiting.take(order[arrived:])
        return waiting.take(order[:arrived])

    def _batch(self, reports: Reports) -> ReportBatch:
        cell = reports.entries["cell"]
        rsrp_dbm = reports.entries["rsrp_dbm"]
        listed = cell != NONE
        return ReportBatch(
            self.layout.names,
            np.round(self.start + reports.ts, 3),
            reports.phone.view(np.uint64),
            cell[:, 0].copy(),
            np.concatenate(([0], np.cumsum(listed.sum(axis=1)))),
            cell[listed],
            rsrp_dbm[listed],
        )
