"""When a test's result becomes an alarm, and what clears it."""

import math
from collections.abc import Callable, Collection

import msgspec
import numpy as np

from femtowatch.processors.alerting import alarms
from femtowatch.processors.calibrated.calibrate.threshold import peak_bin, threshold
from femtowatch.processors.calibrated.mbs import explain, guards, loop, silences
from femtowatch.processors.calibrated.mbs.cells import CellTests
from femtowatch.processors.calibrated.mbs.ledger import Ledger, Outage
from femtowatch.processors.calibrated.mbs.overview import overview
from femtowatch.processors.calibrated.mbs.statistic import NO_PHONE
from femtowatch.processors.calibrated.mbs.suspicions import Suspicion
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.plans import due_power_changes, is_changing_power
from femtowatch.processors.kernels.records import NEVER
from femtowatch.processors.notices.capacity import review_capacity
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.pipeline.handover import UNFOLLOWED
from femtowatch.processors.pipeline.method import CellTable
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event, FaultKind
from femtowatch.topics.triggers import DEAD, SEVERAL, Kind, Triggers

_CONTRADICTED_KEPT = 4
_SUSPICION_KINDS: dict[int, FaultKind] = {
    Kind.DEGRADED: "degraded",
    Kind.NOT_SERVING: "not_serving",
    Kind.SERVED: "not_serving",
}


class Alarms:
    def __init__(self, settings: DetectorSettings, inventory: Inventory) -> None:
        self._p = Parameters.of(settings)
        self._inventory = inventory
        self._cells = CellTests(self._p, settings.max_cells)
        self._ledger = Ledger()
        self._max_cells = settings.max_cells
        self.problems = OpenProblems()
        self._events: list[Event] = []
        self._missing: list[int] = []

    @property
    def clock(self) -> float:
        return float(self._cells.totals["clock"])

    def decide(self, merged: Triggers, missing: frozenset[int]) -> list[Event]:
        """No outage is raised of a cell that one of the `missing` sources hears."""
        self._missing = sorted(missing)
        for reason, row in self._cells.update(merged):
            now = float(row["stamp"])
            if reason == loop.TIMER_DUE:
                self._run_timers(now)
            elif row["kind"] == Kind.SILENT:
                self._judge_stop(merged.names, row)
            elif row["kind"] in _SUSPICION_KINDS:
                self._judge_suspicion(merged.names, row)
            elif (cell := merged.names[row["cell"]]) in self._ledger.outages:
                self._judge_sighting(cell, row)
            else:
                self._judge_outage(cell, now)
        return self._new_events()

    def hold_open(self, told: list[Event]) -> list[Event]:
        """Make the alarms that users know to be open the open ones here. Clears those that the tests refute."""
        ledger = self._ledger
        now = self.clock
        known = {(alarm["cell"], alarm["kind"]) for alarm in told}
        for alarm in self.open_alarms():
            if (alarm["cell"], alarm["kind"]) not in known:
                self._clear(alarm["cell"], alarm["kind"], now, "")
        self._events = []
        for alarm in told:
            cell = alarm["cell"]
            kind = alarm["kind"]
            is_supported = cell in ledger.open[kind] or cell in ledger.suspicions.get(kind, ())
            ledger.open[kind][cell] = alarm
            if is_supported:
                continue
            if kind == "outage" and (self._cells.last_heard(cell) or math.inf) <= alarm["ts"]:
                self._mark_outage(cell, Outage(alarm["last_heard"] or alarm["ts"], alarm["ts"]))
            else:
                self._clear(cell, kind, now, "reports that came late show no fault")
        return self._new_events()

    def shift_times(self, by_s: float) -> None:
        self._cells.shift_times(by_s)
        self._ledger.shift_times(by_s)

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        self._ledger.keep_only(owns)
        others = np.array([at for cell, at in self._cells.index.numbers.items() if not owns(cell)], int)
        # One that was never heard here only names where a witness was, and the evidence needs that name.
        self._cells.forget(others[self._cells.tests["last_heard"][others] > NEVER])

    def cells(self, stalled: Collection[int] = ()) -> CellTable:
        ledger = self._ledger
        p = self._p
        suspicions = {kind: (of_kind, self._threshold(kind)) for kind, of_kind in ledger.suspicions.items()}
        now = self.clock
        faulty = [alarm["cell"] for alarm in self.open_alarms()]
        planned = [cell for cell in self._inventory.cells if self._inventory.silence_excused_until(cell, now, now)]
        stops = [stop for stop in ledger.stops.values() if stop.noun == "reports" and stop.cell in self._cells]
        may_wait = guards.kind_in_doubt(p, 0.0, ledger.faults["outage"], ledger.faults["degraded"], 0.0)
        return overview(
            p, self._cells, faulty, planned, stops, suspicions, stalled, p.most_doubt_s if may_wait else 0.0
        )

    def open_alarms(self) -> list[Event]:
        return [alarm for of_kind in self._ledger.open.values() for alarm in of_kind.values()]

    def snapshot(self) -> State:
        ledger = np.frombuffer(msgspec.json.encode(self._ledger), np.uint8)
        return {"ledger": ledger} | nest("cells", self._cells.snapshot()) | self.problems.snapshot()

    def restore(self, state: State) -> None:
        self._ledger = msgspec.json.decode(state["ledger"].tobytes(), type=Ledger)
        self._cells.restore(unnest("cells", state))
        self.problems.restore(state)

    def _new_events(self) -> list[Event]:
        events = self._events
        self._events = []
        return events

    def _run_timers(self, now: float) -> None:
        ledger = self._ledger
        review_capacity(self.problems, self._max_cells, float(self._cells.totals["refused_at"]), now)
        self._clear_planned(now)
        if now >= ledger.housekeeping_at:
            ledger.housekeeping_at = (now // self._p.mbs_housekeeping_s + 1) * self._p.mbs_housekeeping_s
            self._keep_house(now)
        self._events += self.problems.news()
        for cell in [cell for cell, due in ledger.rechecks.items() if due <= now]:
            del ledger.rechecks[cell]
            if cell in ledger.outages:
                self._end_probation(cell, now)
            elif cell in self._cells:
                self._judge_outage(cell, now)
        self._cells.totals["next_timer"] = min([ledger.housekeeping_at, *ledger.rechecks.values()])

    def _clear_planned(self, now: float) -> None:
        """A cell that is still faulty when its planned silence ends is raised again, on new evidence."""
        for alarm in self.open_alarms():
            if self._inventory.silence_excused_until(cell := alarm["cell"], now, now):
                self._dismiss(cell, alarm["kind"], now, "a planned silence covers it")

    def _recheck(self, cell: str, due: float) -> None:
        self._ledger.rechecks[cell] = due
        self._cells.totals["next_timer"] = min(self._cells.totals["next_timer"], due)

    def _keep_house(self, now: float) -> None:
        p = self._p
        totals = self._cells.totals
        ledger = self._ledger
        if totals["watched_s"] > p.peak_memory_s * max(totals["watched"], 1):
            totals["watched_s"] /= 2
            totals["peaks"] /= 2
            ledger.peaks = {kind: [count / 2 for count in peaks] for kind, peaks in ledger.peaks.items()}
            ledger.faults = {kind: count / 2 for kind, count in ledger.faults.items()}
        totals["threshold"] = threshold(p, totals["peaks"], totals["watched_s"])
        self._cells.tests["lateness_s"] *= math.exp(-p.mbs_housekeeping_s / p.source_memory_s)
        for cell in due_power_changes(p, self._inventory, now, ledger.power_changed):
            self._dismiss(cell, "degraded", now, "its power was changed on purpose")
        self._forget_moved(now)
        retirements = self._inventory.retirements()
        known = retirements.keys() & self._cells.index.numbers.keys()
        retired = sorted(cell for cell in known if retirements[cell] <= now)
        for cell in retired:
            for kind in ledger.open:
                self._dismiss(cell, kind, now, "the cell is retired")
        self._cells.forget_absent(now, retired)
        self._review_stops(now)

    def _review_stops(self, now: float) -> None:
        """An alarm or a plan explains a stop. So does service in another partition, where its reports have moved."""
        ledger = self._ledger
        for key, stop in list(ledger.stops.items()):
            cell = stop.cell
            is_gone = cell not in self._cells or now - stop.since > self._p.forget_after_s
            has_moved = not is_gone and stop.noun == "reports" and self._cells[cell]["last_served"] > stop.since
            if is_gone or has_moved or self._excused_until(cell, stop.since, now) > stop.since:
                del ledger.stops[key]
            elif cell in ledger.outages or cell in ledger.open["not_serving"]:
                stop.notice = None
                stop.verdict = stop.site = 0
        silences.tell(self._p, self.problems, self._inventory, list(ledger.stops.values()), now)

    def _judge_stop(self, names: list[str], row: np.void) -> None:
        """A cell whose own reports have stopped is dead if nobody has heard it since, and it stopped alone."""
        now, since, number, _, nats, connections, site, verdict, _, source = row.item()
        p = self._p
        cell = names[number]
        stops = self._ledger.stops
        noun = "reports" if self._cells.of_phones([source]) else "scans"
        before = stops.pop(key := f"{noun} {cell}", None)
        if not verdict:
            return
        notice = before.notice if before else None
        stop = stops[key] = silences.Stop(cell, since, verdict, nats, int(connections), int(site), noun, notice)
        if verdict != DEAD or cell in self._ledger.outages or self._excused_until(cell, since, now) > since:
            return
        if self._cells[cell]["last_heard"] > since + p.same_stop_s or self._cells.is_heard_by(cell, self._missing):
            return
        if not silences.stopped_together(p, stop, stops.values(), self._cells.totals["watched"]):
            began = max(since, self._cells.last_heard(cell) or since)
            self._mark_outage(cell, Outage(began, began))
            self._raise(cell, "outage", began, now, explain.of_stop(stop, p.threshold_nats, now))

    def _forget_moved(self, now: float) -> None:
        """A partition that a degraded cell has left, as for another area, would never withdraw its evidence."""
        suspicions = self._ledger.suspicions["degraded"]
        for cell, suspicion in list(suspicions.items()):
            sources = [source for source in suspicion.by_source if source not in self._missing and cell in self._cells]
            left = [source for source in sources if self._cells.is_heard_elsewhere(cell, source)]
            suspicion.age(left, self._p.mbs_housekeeping_s, self._p.moved_after_s)
            if not suspicion.by_source:
                self._dismiss(cell, "degraded", now, UNFOLLOWED)

    def _threshold(self, kind: FaultKind) -> float:
        peaks = np.array(self._ledger.peaks[kind])
        watched_s = self._cells.totals["watched_s"]
        return threshold(self._p, peaks, watched_s, self._p.prior_suspicion_peaks)

    def _excused_until(self, cell: str, since: float, now: float) -> float:
        if self._inventory.retirements().get(cell, math.inf) <= now:
            return math.inf
        return self._inventory.silence_excused_until(cell, since, now) or NEVER

    def _judge_outage(self, cell: str, now: float) -> None:
        """Raise the alarm if the score passes the threshold, and no plan or missing source explains the silence."""
        p = self._p
        cells = self._cells
        test = cells[cell]
        score, nats, sensed, since, left_out = cells.assess(cell, now)
        limit = float(cells.totals["threshold"])
        if score < limit:
            return
        if sensed and guards.power_change(p, self._inventory, cell, float(test["sensed_ts"])):
            test["sensed_nats"] = 0
            return None
        waking_s = guards.waking(p) if sensed else 0.0
        excused_until = self._excused_until(cell, since - waking_s, now)
        if excused_until > since or (sensed and now < excused_until + waking_s):
            test["excused_until"] = min(excused_until, now)
            return self._recheck(cell, now + p.recheck_s)
        if cells.is_heard_by(cell, self._missing):
            return self._recheck(cell, now + p.recheck_s)
        if now < (grace_until := since + guards.grace(p, rests_on_sensors=score - sensed < limit)):
            return self._recheck(cell, grace_until)
        misses = cells.misses_since(cell, since, left_out)
        if test["passed_at"] <= since:
            test["passed_at"] = now
            test["peak"] = 0  # a fault of either kind is no sample of healthy scores
        beyond_drop_nats = float((misses["nats"] - misses["weak_nats"]).sum()) + sensed
        faults = self._ledger.faults
        if guards.kind_in_doubt(p, beyond_drop_nats, faults["outage"], faults["degraded"], now - test["passed_at"]):
            return self._recheck(cell, now + p.recheck_s)
        doubted = left_out != NO_PHONE
        scanned = cells.are_sensors(misses["phone"])
        found = explain.of_outage(
            misses, scanned, cells.faps(misses), nats, limit - (score - nats), sensed, now, doubted
        )
        missed_at = float(misses["ts"].max(initial=test["sensed_ts"] if sensed else NEVER))
        self._mark_outage(cell, Outage(since, missed_at, contradicted=[left_out] if doubted else []))
        self._raise(cell, "outage", since, now, found, since if doubted else None)

    def _mark_outage(self, cell: str, outage: Outage) -> None:
        self._ledger.outages[cell] = outage
        self._cells[cell]["alarmed"] = True

    def _judge_sighting(self, cell: str, row: np.void) -> None:
        """A sighting clears an outage, but one phone's against many is first put on probation."""
        outage = self._ledger.outages[cell]
        now = float(row["stamp"])
        ts = float(row["ts"])
        phone = loop.phone_of(int(row["source"]), int(row["phone"]))
        if ts <= outage.missed_at or phone in outage.contradicted or phone == outage.sole_reporter != SEVERAL:
            return
        if row["kind"] == Kind.SENSED_ON:
            return self._clear(cell, "outage", now, "sensors see it transmitting again")
        against = set(self._cells.misses_since(cell, outage.since, phone)["phone"].tolist())
        if phone == SEVERAL or outage.sole_reporter != SEVERAL or not guards.probation(self._p, len(against)):
            return self._clear(cell, "outage", now, "heard again")
        outage.sole_reporter = phone
        outage.reported_at = ts
        self._recheck(cell, now + self._p.probation_s)

    def _end_probation(self, cell: str, now: float) -> None:
        outage = self._ledger.outages[cell]
        if outage.sole_reporter == SEVERAL:
            return
        against = self._cells.misses_since(cell, outage.reported_at, outage.sole_reporter)
        if against["nats"].sum() < self._p.probation_nats:
            return self._clear(cell, "outage", now, "heard again")
        outage.contradicted = [*outage.contradicted, outage.sole_reporter][-_CONTRADICTED_KEPT:]
        outage.sole_reporter = SEVERAL

    def _judge_suspicion(self, names: list[str], row: np.void) -> None:
        now, since, cell, fap, nats, expected_dbm, observed_dbm, serial, row_kind, source = row.item()
        kind = _SUSPICION_KINDS[row_kind]
        name = names[cell]
        if nats == 0:
            return self._withdraw(name, kind, source, since, now)
        if self._excused_until(name, since, now) >= now:
            return None
        if kind == "degraded" and since < self._cells[name]["recovered_at"] and self._cells.of_phones([source]):
            return None
        # Refusals are seldom seen, so the fault may have begun at any time since the cell last served.
        window_s = min(max((now - since) / 2, 1.0), self._p.most_window_s) if kind == "not_serving" else 1.0
        suspicion = self._ledger.suspicions[kind].setdefault(name, Suspicion(since, window_s))
        suspicion.add(now, source, nats, loop.phone_of(source, serial), names[fap] if fap >= 0 else "")
        suspicion.expected_dbm = expected_dbm
        suspicion.observed_dbm = observed_dbm or suspicion.observed_dbm
        if name in self._ledger.outages or name in self._ledger.open[kind] or len(suspicion.phones) < 2:
            return None
        limit = self._threshold(kind)
        lasting = suspicion.lasts(now, limit, self._p.degraded_for_s if kind == "degraded" else 0.0)
        if lasting and observed_dbm != 0 and not is_changing_power(self._p, self._inventory, name, now):
            needed = limit - (suspicion.score - suspicion.nats)
            scanned = self._cells.are_sensors(np.array(suspicion.phones))
            found = explain.of_suspicion(kind, suspicion, scanned, needed)
            self._raise(name, kind, found["since"], now, found)

    def _withdraw(self, cell: str, kind: FaultKind, source: int, ts: float, now: float) -> None:
        suspicion = self._ledger.suspicions[kind].get(cell)
        if suspicion is None:
            return
        # One served phone refutes every source. A usual level refutes its own, and the partitions that hear the cell
        # less: they could take hours to see that it has recovered.
        held = suspicion.by_source.pop(source, 0.0)
        may_overrule = kind == "degraded" and cell in self._ledger.open[kind] and self._cells.of_phones([source])
        if may_overrule and suspicion.overrule(source, self._cells.of_phones(list(suspicion.by_source))):
            self._cells[cell]["recovered_at"] = ts
        if kind == "degraded" and suspicion.nats > max(held, self._p.fault_nats):
            return
        del self._ledger.suspicions[kind][cell]
        if cell in self._ledger.open[kind]:
            self._clear(cell, kind, now, "back at its usual level" if kind == "degraded" else "serving phones again")
        elif suspicion.peak < self._threshold(kind):
            self._ledger.peaks[kind][peak_bin(suspicion.peak)] += 1

    def _raise(
        self, cell: str, kind: FaultKind, began: float, now: float, found: dict, last_heard: float | None = None
    ) -> None:
        alarm = alarms.raised(cell, kind, now, last_heard or self._cells.last_heard(cell), found, began)
        self._ledger.open[kind][cell] = alarm
        self._ledger.faults[kind] += 1
        self._events.append(alarm)
        if kind == "degraded" and cell in self._cells:
            self._cells[cell]["hold_down_until"] = math.inf

    def _dismiss(self, cell: str, kind: FaultKind, now: float, reason: str) -> None:
        """Clear the alarm, and drop the evidence that would raise it again."""
        self._ledger.suspicions.get(kind, {}).pop(cell, None)
        self._clear(cell, kind, now, reason)

    def _clear(self, cell: str, kind: FaultKind, now: float, reason: str) -> None:
        if (alarm := self._ledger.open[kind].pop(cell, None)) is None:
            return
        self._events.append(alarms.cleared(alarm, now, self._cells.last_heard(cell), reason))
        if kind != "not_serving" and cell in self._cells:
            self._cells[cell]["hold_down_until"] = (
                math.inf if cell in self._ledger.open["degraded"] else now + self._p.hold_down_s
            )
        if kind == "outage" and cell in self._ledger.outages:
            del self._ledger.outages[cell]
            self._ledger.rechecks.pop(cell, None)
            self._cells.end_outage(cell)
