"""COD's detection stage: the MBS agent's SPRT, a round at a time."""

from collections.abc import Callable, Collection
from itertools import pairwise

import numpy as np

from femtowatch.processors.alerting import alarms
from femtowatch.processors.cod import sprt
from femtowatch.processors.cod.cells import number_cells
from femtowatch.processors.kernels.index import Index, grown
from femtowatch.processors.notices.capacity import review_capacity
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.pipeline.method import CellState, CellTable
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import NO_CELL, Kind, Triggers

_CELL = np.dtype(
    [
        ("last_heard", np.float64),
        ("sampled_at", np.float64),
        ("sources", np.uint64),  # a bit for each source that samples it
        ("round_reports", np.float64),
        ("round_excess", np.float64),
        ("testing", np.bool_),
        ("faulty", np.bool_),
        # Of the test in progress:
        ("statistic", np.float64),  # Λ of eq. 17
        ("reports", np.float64),
        ("rounds", np.int64),
        ("triggered_by", np.int32),
        ("expected_dbm", np.float32),
        ("observed_dbm", np.float32),
    ]
)
_UNOBSERVED_AFTER_S = 3600
_OWN_KINDS = (Kind.COD_TRIGGER, Kind.COD_SAMPLE)
_BOOT_S = 300  # allowed after a planned silence


class CodDecider:
    """The paper ends at the verdict. Here a cell found dead is tested anew until it is found healthy."""

    def __init__(self, settings: DetectorSettings, inventory: Inventory) -> None:
        self._settings = settings
        self._inventory = inventory
        self._numbers = Index()
        self._cells = np.zeros(0, _CELL)
        self._alarms: dict[str, Event] = {}
        self._problems = OpenProblems()
        self._clock = self._refused_at = 0.0
        self._round_is_open = False

    def decide(self, merged: Triggers, left_behind: frozenset[int]) -> list[Event]:
        rows = self._renumbered(merged)
        if not len(rows):
            return []
        stamps = np.maximum.accumulate(np.maximum(rows["stamp"], self._clock))
        missing = np.uint64(sum({1 << source % 64 for source in left_behind}))
        refused = (rows["kind"] == Kind.FULL) | (np.isin(rows["kind"], _OWN_KINDS) & (rows["cell"] == NO_CELL))
        events = []
        for first, end in pairwise([0, *(np.flatnonzero(np.diff(stamps)) + 1).tolist(), len(rows)]):
            # Every source stamps a round's rows alike, so a later stamp says that the round is complete.
            if self._round_is_open and stamps[first] > self._clock:
                events += self._close_round(float(stamps[first]), missing)
            self._clock = float(stamps[first])
            self._take(rows[first:end])
            if refused[first:end].any():
                self._refused_at = self._clock
            if self._refused_at:
                review_capacity(self._problems, self._settings.max_cells, self._refused_at, self._clock)
                events += self._problems.news()
        return events

    def shift_times(self, by_s: float) -> None:
        for times in (self._cells["last_heard"], self._cells["sampled_at"]):
            times[times > 0] += by_s
        self._clock, self._refused_at = (ts and ts + by_s for ts in (self._clock, self._refused_at))

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        self._alarms = {cell: alarm for cell, alarm in self._alarms.items() if owns(cell)}
        self._cells[[number for cell, number in self._numbers.numbers.items() if not owns(cell)]] = 0

    def cells(self, stalled: Collection[int] = ()) -> CellTable:
        cells = self._cells[: len(self._numbers.names)]
        unobserved = self._clock - cells["sampled_at"] > max(_UNOBSERVED_AFTER_S, 2 * self._settings.cod_round_s)
        unobserved |= bool(stalled)  # it does not know which source hears a cell
        state = np.select(
            [cells["faulty"], unobserved, cells["testing"]],
            [CellState.FAULTY, CellState.UNOBSERVED, CellState.SUSPECT],
            CellState.HEALTHY,
        )
        evidence = -cells["statistic"]
        threshold = np.full(len(cells), -sprt.thresholds(self._settings)[0])
        return CellTable(
            list(self._numbers.names),
            state.astype(np.uint8),
            np.where(cells["last_heard"] > 0, cells["last_heard"], np.nan),
            evidence,
            threshold,
            np.where(cells["testing"], cells["expected_dbm"], np.nan).astype(np.float64),
            np.where(cells["testing"], cells["observed_dbm"], np.nan).astype(np.float64),
            np.where(unobserved, np.inf, np.nan),
            outage_evidence=evidence,
            outage_threshold=threshold,
        )

    def open_alarms(self) -> list[Event]:
        return list(self._alarms.values())

    def open_problems(self) -> list[Event]:
        return self._problems.open()

    def snapshot(self) -> State:
        rest = pack([self._alarms, self._clock, self._round_is_open, self._refused_at])
        own = {"cells": self._cells[: len(self._numbers.names)], "rest": rest}
        return own | self._numbers.snapshot() | self._problems.snapshot()

    def restore(self, state: State) -> None:
        self._numbers.restore(state)
        self._cells = state["cells"]
        self._alarms, self._clock, self._round_is_open, self._refused_at = unpack(state["rest"])
        self._problems.restore(state)

    def _renumbered(self, merged: Triggers) -> np.ndarray:
        """The rows with our numbers for cells; NO_CELL where they are of no use to this method."""
        rows = merged.rows.copy()
        foreign = ~np.isin(rows["kind"], _OWN_KINDS)
        rows["cell"][foreign] = rows["fap"][foreign] = NO_CELL
        mentions = np.column_stack((rows["cell"], rows["fap"])).ravel()
        numbers = np.append(
            number_cells(self._numbers, self._settings.max_cells, merged.names, mentions[mentions != NO_CELL]), NO_CELL
        )
        rows["cell"] = numbers[rows["cell"]]
        rows["fap"] = numbers[rows["fap"]]
        if len(self._cells) < len(self._numbers.names):
            self._cells = grown(self._cells, len(self._numbers.names) * 5 // 4)
        return rows

    def _take(self, rows: np.ndarray) -> None:
        cell = rows["cell"]
        cells = self._cells
        useful = cell != NO_CELL
        if not useful.any():
            return
        self._round_is_open = True
        is_sample = rows["kind"] == Kind.COD_SAMPLE
        samples = np.flatnonzero(useful & is_sample)
        sampled = cell[samples]
        np.add.at(cells["round_reports"], sampled, rows["observed"][samples].astype(np.float64))
        np.add.at(cells["round_excess"], sampled, rows["value"][samples].astype(np.float64))
        np.maximum.at(cells["last_heard"], sampled, rows["ts"][samples])
        np.bitwise_or.at(cells["sources"], sampled, np.uint64(1) << (rows["source"][samples] % 64))
        cells["sampled_at"][sampled] = self._clock
        for trigger in rows[np.flatnonzero(useful & ~is_sample & ~cells["testing"][cell])]:
            tested = cells[trigger["cell"]]
            if not tested["testing"]:
                tested["testing"] = True
                tested["triggered_by"] = trigger["fap"]
                tested["expected_dbm"] = trigger["expected"]
                tested["observed_dbm"] = trigger["observed"]

    def _close_round(self, now: float, missing: np.uint64) -> list[Event]:
        cells = self._cells
        # Without a source that hears the cell, the others' readings would be evidence of an outage: the test waits.
        live = np.flatnonzero(cells["testing"] & (cells["sources"] & missing == 0))
        reports = cells["round_reports"][live]
        cells["statistic"][live] += sprt.log_likelihood_ratio(reports, cells["round_excess"][live], self._settings)
        cells["reports"][live] += reports
        cells["rounds"][live] += 1
        cells["round_reports"] = cells["round_excess"] = 0
        self._round_is_open = False

        verdicts = sprt.verdicts(cells["statistic"][live], self._settings)
        cells["testing"][live] = verdicts != sprt.HEALTHY
        changed = live[verdicts == np.where(cells["faulty"][live], sprt.HEALTHY, sprt.OUTAGE)]
        events = [event for cell in changed.tolist() if (event := self._change_state(cell, now))]
        decided = live[verdicts != sprt.UNDECIDED]
        cells["statistic"][decided] = cells["reports"][decided] = cells["rounds"][decided] = 0
        for name in list(self._alarms):
            if self._is_retired(name, now):
                events.append(self._withdraw(name, now, "the cell is retired"))
            elif self._inventory.silence_excused_until(name, now, now):
                events.append(self._withdraw(name, now, "a planned silence covers it"))
        return events

    def _is_retired(self, name: str, now: float) -> bool:
        return self._inventory.retirements().get(name, np.inf) <= now

    def _withdraw(self, name: str, now: float, reason: str) -> Event:
        cell = self._cells[self._numbers.numbers[name]]
        alarm = self._alarms.pop(name)
        cell["faulty"] = cell["testing"] = cell["statistic"] = cell["reports"] = cell["rounds"] = 0
        return alarms.cleared(alarm, now, alarm["last_heard"], reason)

    def _change_state(self, number: int, now: float) -> Event | None:
        name = self._numbers.names[number]
        cell = self._cells[number]
        last_heard = float(cell["last_heard"]) or None
        if cell["faulty"]:
            cell["faulty"] = False
            return alarms.cleared(self._alarms.pop(name), now, last_heard, "the test found it healthy")
        if self._is_retired(name, now):
            cell["testing"] = False
            return None
        if self._inventory.silence_excused_until(name, now - _BOOT_S, now) is not None:
            return None
        cell["faulty"] = True
        began = now - int(cell["rounds"]) * self._settings.cod_round_s
        self._alarms[name] = alarms.raised(name, "outage", now, last_heard, self._evidence(cell), began)
        return self._alarms[name]

    def _evidence(self, cell: np.void) -> dict[str, object]:
        fap = int(cell["triggered_by"])
        return {
            "method": "cod",
            "triggered_by": None if fap == NO_CELL else self._numbers.names[fap],
            "expected_dbm": round(float(cell["expected_dbm"]), 1),
            "observed_dbm": round(float(cell["observed_dbm"]), 1),
            "reports": int(cell["reports"]),
            "rounds": int(cell["rounds"]),
            "log_likelihood_ratio": round(-float(cell["statistic"]), 2),
            "threshold": round(-sprt.thresholds(self._settings)[0], 2),
        }
