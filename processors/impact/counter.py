"""Counts, in the FAP stage, what each cell serves and which other cell its phones hear best."""

import math
from typing import Annotated, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from femtowatch.processors.event_time.stalls import STALL_S
from femtowatch.processors.kernels.compiler import as_float32, hot_entry, hot_kernel
from femtowatch.processors.kernels.index import UNKNOWN, Index, grown
from femtowatch.processors.kernels.records import U32, Fields, Records, blank, restored
from femtowatch.processors.kernels.slots import slot_for
from femtowatch.processors.state.protocol import State
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.triggers import NO_CELL, ROW, Kind, Triggers

PERIOD_S = 900.0
USABLE_DBM = -124.0  # a common setting of Q-RxLevMin, below which a phone does not camp
_FALLBACKS = 6
_PHONES = 4
_LEAST_SHARE_SENT = 0.05
_SPARE_CELLS = 65_536  # beyond `max_cells`, for the names that are new in one period


class Tally(Fields):
    """One cell's reports in the present period."""

    reports: U32
    connections: U32
    compared: U32
    uncovered: U32
    turn: U32
    covered_phones: Annotated[np.ndarray, "u8", _PHONES]  # the last that heard another cell
    fallbacks: Annotated[np.ndarray, "i4", _FALLBACKS]
    counts: Annotated[np.ndarray, "u4", _FALLBACKS]
    level_sums_dbm: Annotated[np.ndarray, "f4", _FALLBACKS]
    loss_sums_db: Annotated[np.ndarray, "f4", _FALLBACKS]


class TrafficCounter:
    def __init__(self, max_cells: int) -> None:
        self._max_cells = max_cells
        self._began = self._last = self._ends = -math.inf  # stamps of the present period
        self._last_gap_s = 0.0
        self._forget()

    def process(self, batch: ReportBatch, stamps: NDArray[np.float64], triggers: Triggers) -> Triggers:
        """The method's `triggers` for this batch, and among them the rows of each period that has ended.

        Those rows have the stamp of a report that begins a second, and so of a tick: they move no clock.
        """
        ended = []
        first = 0
        columns = batch.phone, batch.serving, batch.start, batch.cell, batch.rsrp_dbm
        is_visit = np.zeros(len(batch), np.bool_) if batch.is_visit is None else batch.is_visit
        while True:
            end = int(stamps.searchsorted(self._ends))
            numbers = self._numbers(batch.names)
            _count(first, end, *columns, is_visit, numbers, self._hashes, self._tallies)
            if end > first:
                self._last = float(stamps[end - 1])
            if end == len(batch):
                break
            ended.append(self._end_period(float(stamps[end])))
            if len(self._index) > self._max_cells:
                self._forget()
            first = end
        if not any(ended):
            return triggers
        joined = Triggers.concatenate([*ended, triggers])
        return joined[np.argsort(joined.rows["stamp"], kind="stable")]

    def shift_times(self, by_s: float) -> None:
        self._began += by_s
        self._last += by_s
        self._ends = np.ceil(self._ends + by_s)

    def snapshot(self) -> State:
        period = np.array([self._began, self._last, self._ends, self._last_gap_s])
        return self._index.snapshot() | {"period": period, "tallies": self._tallies[: len(self._index)]}

    def restore(self, state: State) -> None:
        self._began, self._last, self._ends, self._last_gap_s = state["period"].tolist()
        self._index.restore(state)
        self._tallies = restored(state["tallies"], Tally)
        self._hashes = _hashes(self._index.names)

    def _forget(self) -> None:
        self._index = Index()
        self._tallies = blank(Tally, 0)
        self._hashes = _hashes([])

    def _numbers(self, names: list[str]) -> NDArray[np.int64]:
        index = self._index
        numbers = index.look_up(names, len(names))
        if np.count_nonzero(numbers == UNKNOWN):
            index.add(names, self._max_cells + _SPARE_CELLS)
            self._hashes = np.append(self._hashes, _hashes(index.names[len(self._hashes) :]))
            self._tallies = grown(self._tallies, 1 << len(index).bit_length())
            return index.look_up(names)
        return numbers

    def _end_period(self, stamp: float) -> Triggers:
        """A pause counts as time with no traffic, unless it is long and unlike the one before: that is a stall."""
        gap_s = stamp - self._last
        triggers = Triggers.empty()
        if math.isfinite(gap_s):
            until = stamp if gap_s <= STALL_S + 2 * self._last_gap_s else self._last
            triggers = _rows(self._index.names, self._tallies, until - self._began)
            triggers.rows["stamp"] = stamp
            triggers.rows["ts"] = self._began
            self._tallies.view(np.uint8)[:] = 0
            self._last_gap_s = min(gap_s, 3600.0)
        self._began = stamp
        self._ends = (stamp // PERIOD_S + 1) * PERIOD_S
        return triggers


def _hashes(names: list[str]) -> NDArray[np.uint64]:
    return np.array([xxhash.xxh3_64_intdigest(name.encode(errors="replace")) for name in names], np.uint64)


def _rows(names: list[str], tallies: np.ndarray, duration_s: float) -> Triggers:
    """In order of name, because the cells' numbers depend on how the feed was cut into batches."""
    cells = sorted(np.flatnonzero(tallies["reports"]).tolist(), key=names.__getitem__)
    if not cells:
        return Triggers.empty()
    used = tallies[cells]
    owners, slots = np.nonzero(used["counts"] > _LEAST_SHARE_SENT * used["compared"][:, None])
    others, counts, losses_db, levels_dbm = (
        used[field][owners, slots] for field in ("fallbacks", "counts", "loss_sums_db", "level_sums_dbm")
    )
    losses_db, levels_dbm = np.rint([losses_db, levels_dbm] / counts)
    if not len(owners):  # a feed that lists no neighbours says nothing of cover
        used["compared"] = used["uncovered"] = 0
    reports = used["reports"]
    parts = (
        _of_kind(Kind.TRAFFIC, cells, NO_CELL, reports, used["compared"], used["uncovered"], used["connections"]),
        _of_kind(Kind.FALLBACK, np.take(cells, owners), others, counts, losses_db, levels_dbm, 0),
        _of_kind(
            Kind.TRAFFIC, [NO_CELL], NO_CELL, reports.sum(), duration_s, np.exp(np.log(reports).mean()), len(cells)
        ),
    )
    return Triggers(names, np.concatenate(parts)).compact()


def _of_kind(kind: Kind, cell: Any, fap: Any, value: Any, expected: Any, observed: Any, phone: Any) -> np.ndarray:
    columns = np.broadcast_arrays(0, 0, cell, fap, value, expected, observed, np.minimum(phone, 0xFFFF), kind, 0)
    return np.rec.fromarrays(columns, ROW)


@hot_entry
def _count(
    first: int,
    end: int,
    phones: np.ndarray,
    serving: np.ndarray,
    start: np.ndarray,
    cells: np.ndarray,
    rsrp_dbm: np.ndarray,
    is_visit: np.ndarray,
    numbers: np.ndarray,
    hashes: np.ndarray,
    tallies: Records[Tally],
) -> None:
    for report in range(first, end):
        number = numbers[serving[report]]
        if number == UNKNOWN:
            continue
        own_dbm = as_float32(0)
        best_dbm = as_float32(USABLE_DBM)
        best = UNKNOWN
        for at in range(start[report], start[report + 1]):
            level_dbm = rsrp_dbm[at]
            other = numbers[cells[at]]
            if other == number:
                own_dbm = level_dbm
            elif level_dbm < best_dbm or other == UNKNOWN:
                continue
            # The names' hashes settle a tie, so that the order of the list does not.
            elif level_dbm > best_dbm or best == UNKNOWN or hashes[other] > hashes[best]:
                best_dbm = level_dbm
                best = other
        tally = tallies[number]
        tally.reports += 1
        tally.connections += is_visit[report]
        if own_dbm < 0:
            _count_cover(tally, phones[report], best, best_dbm, own_dbm - best_dbm)


@hot_kernel
def _count_cover(tally: Tally, phone: int, best: int, level_dbm: float, loss_db: float) -> None:
    """Phones often leave their neighbours out, so one that has just heard another cell is not taken to have none."""
    was_covered = phone in tally.covered_phones
    if best == UNKNOWN:
        if phone == ANONYMOUS or not was_covered:
            tally.compared += 1
            tally.uncovered += 1
        return
    tally.compared += 1
    if not was_covered:
        tally.turn = (tally.turn + 1) % _PHONES
        tally.covered_phones[tally.turn] = phone
    chosen = slot_for(best, tally.fallbacks, tally.counts)
    if tally.fallbacks[chosen] != best:
        tally.fallbacks[chosen] = best
        tally.counts[chosen] = tally.level_sums_dbm[chosen] = tally.loss_sums_db[chosen] = 0
    tally.counts[chosen] += 1
    tally.level_sums_dbm[chosen] += level_dbm
    tally.loss_sums_db[chosen] += loss_db
