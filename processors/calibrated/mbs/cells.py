"""The MBS stage's arrays, with a test for each cell: runs the compiled loop over them, and keeps them bounded."""

from collections.abc import Iterator

import numpy as np

from femtowatch.processors.calibrated.forgetting import evicted, long_absent
from femtowatch.processors.calibrated.mbs import loop
from femtowatch.processors.calibrated.mbs.outage_test import MISSES, Assessment, CellTest, SourceView
from femtowatch.processors.calibrated.mbs.statistic import Miss
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import NEVER, blank, restored, shift_times
from femtowatch.processors.state.protocol import State
from femtowatch.topics.triggers import Triggers


class CellTests:
    def __init__(self, p: Parameters, max_cells_per_source: int) -> None:
        self._p = p
        self._parameters = p.as_array()
        self._max_cells_per_source = max_cells_per_source
        self.index = Index()
        self._totals = blank(loop.Totals, 1)
        self.totals = self._totals[0]
        self.tests = blank(CellTest, 0)
        self.misses = blank(Miss, 0, MISSES)
        self.views = blank(SourceView, 0, 1)  # by cell and source

    def __contains__(self, cell: str) -> bool:
        return cell in self.index

    def __getitem__(self, cell: str) -> np.void:
        return self.tests[self.index.numbers[cell]]

    def update(self, merged: Triggers) -> Iterator[tuple[int, np.void]]:
        """Run the tests over the rows, pausing at each for which the loop gives NEEDS_DECISION or TIMER_DUE."""
        rows = np.ascontiguousarray(merged.rows)
        at = 0
        known = -1
        while True:
            if len(self.index) != known:
                numbers = self.index.look_up(merged.names, len(merged.names))
                unknown = (numbers == UNKNOWN).nonzero()[0]
            free = self.index.free
            were_free = self.index.free[0]
            may_grow = len(self.tests) < self._limit()
            reason, at = loop.update(
                self._parameters, rows, at, may_grow, numbers, free, self._totals, self.tests, self.misses, self.views
            )
            if free[0] != were_free:
                unknown = self.index.enrol(merged.names, numbers, unknown)
            known = len(self.index)
            if reason == loop.DONE:
                return
            if reason == loop.NEEDS_ROOM:
                self._make_room(int(rows[at]["source"]))
            else:
                yield reason, rows[at]
                if reason == loop.NEEDS_DECISION:
                    at += 1

    def assess(self, cell: str, now: float) -> Assessment:
        number = self.index.numbers[cell]
        score, nats, sensed_nats, since, left_out = self.assess_all(now, slice(number, number + 1))[0].tolist()
        return Assessment(score, nats, sensed_nats, since, int(left_out))

    def assess_all(self, now: float, cells: slice = slice(None)) -> np.ndarray:
        """By cell number, the fields of its `Assessment`."""
        tests = self.tests[cells]
        figures = np.empty((len(tests), len(Assessment._fields)))
        loop.assess_cells(self._parameters, tests, self.misses[cells], self.views[cells], now, figures)
        return figures

    def last_heard(self, cell: str) -> float | None:
        ts = float(self[cell]["last_heard"]) if cell in self else NEVER
        return ts if ts > NEVER else None

    def misses_since(self, cell: str, since: float, left_out: int) -> np.ndarray:
        misses = self.misses[self.index.numbers[cell], : self[cell]["misses"]]
        return misses[(misses["ts"] > since) & (misses["phone"] != left_out)]

    def faps(self, misses: np.ndarray) -> list[str]:
        return sorted({name for fap in misses["fap"].tolist() if fap >= 0 and (name := self.index.names[fap])})

    def are_sensors(self, phones: np.ndarray) -> np.ndarray:
        """Which of these numbers from `loop.phone_of` are of a source that sends sensors' scans."""
        return self.views["by_sensors"].any(axis=0)[phones >> 16]

    def of_phones(self, sources: list[int]) -> list[int]:
        """Those of the sources that send phones' reports."""
        return [source for source in sources if not self.views["by_sensors"][:, source].any()]

    def is_heard_elsewhere(self, cell: str, source: int) -> bool:
        """Whether other partitions hear the cell, and this one has not of late."""
        heard_until = self.views["heard_until"][self.index.numbers[cell]]
        later = np.flatnonzero(heard_until > heard_until[source] + self._p.source_memory_s).tolist()
        return bool(self.of_phones(later) and self.of_phones([source]))

    def is_heard_by(self, cell: str, sources: list[int]) -> bool:
        """Whether any of the sources was among those that last heard the cell."""
        views = self.views[self.index.numbers[cell], [source for source in sources if source < self.views.shape[1]]]
        return bool((views["heard_until"] > max(self[cell]["last_heard"] - self._p.source_memory_s, NEVER)).any())

    def end_outage(self, cell: str) -> None:
        """After an outage, its evidence must not raise another."""
        test = self[cell]
        test["alarmed"] = test["misses"] = test["peak"] = test["sensed_nats"] = 0
        # The next silence begins after this one, and so its alarm has another id.
        test["excused_until"] = max(test["excused_until"], test["last_heard"])

    def forget_absent(self, now: float, retired: list[str]) -> None:
        """Let go of the retired cells, of the long unheard, and of some more if there is no room."""
        gone = long_absent(self._p, self.tests, now, self._p.mbs_housekeeping_s) & ~self.tests["alarmed"]
        gone[self.index.look_up(retired)] = True
        if self.totals["refused"] and not self.index.free[0]:
            unproven = ~(self.tests["watched"] | self.tests["alarmed"])
            gone[evicted(self._p, self.tests, unproven, self.totals["refused"], now)] = True
        self.totals["refused"] = 0
        if gone.any():
            self.forget(np.flatnonzero(gone))

    def forget(self, numbers: np.ndarray) -> None:
        self.totals["watched"] -= self.tests["watched"][numbers].sum()
        self.tests[numbers] = CellTest.new
        self.views[numbers] = SourceView.new
        self.misses["fap"][np.isin(self.misses["fap"], numbers)] = UNKNOWN
        self.index.resize(len(self.tests), numbers.tolist())

    def shift_times(self, by_s: float) -> None:
        shift_times(self._totals, loop.Totals, by_s)
        shift_times(self.tests, CellTest, by_s)
        shift_times(self.misses, Miss, by_s)
        shift_times(self.views, SourceView, by_s)

    def snapshot(self) -> State:
        arrays = {"totals": self._totals, "tests": self.tests, "misses": self.misses, "views": self.views}
        return arrays | self.index.snapshot()

    def restore(self, state: State) -> None:
        self._totals = restored(state["totals"], loop.Totals)
        self.totals = self._totals[0]
        self.tests = restored(state["tests"], CellTest)
        self.misses = restored(state["misses"], Miss)
        self.views = restored(state["views"], SourceView)
        self.index.restore(state)

    def _limit(self) -> int:
        return self._max_cells_per_source * self.views.shape[1]

    def _make_room(self, source: int) -> None:
        if source >= self.views.shape[1]:
            self.views = np.ascontiguousarray(grown(self.views.T, source + 1, SourceView.new).T)
            return
        capacity = min(max(len(self.tests) * 3 // 2, 64), self._limit())
        self.tests = grown(self.tests, capacity, CellTest.new)
        self.misses = grown(self.misses, capacity)
        self.views = grown(self.views, capacity, SourceView.new)
        self.index.resize(capacity)
