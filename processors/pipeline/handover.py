"""Keeps the MBS stage right when partitions are added, and cells' reports move between them.

A new partition starts as a copy of an old one, and neither knows which cells it has kept. Each goes
on with what it believed of the others, and may never see them again. So their rows are vetted here:

| A partition | Would | So |
|---|---|---|
| Gets a cell late, as it stops serving | Be refuted by the old one's service | Routine SERVED rows count afterwards |
| No longer hears a degraded cell | Hold its alarm open | The partition that has the cell withdraws for all |
| Gets a degraded cell that it never knew | Take the low level as usual | The alarm ends, and says why |
"""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from femtowatch.processors.pipeline.method import Decider
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import NO_CELL, ROW, Kind, Triggers

SETTLE_S = 300.0  # Kafka's producers learn of new partitions within this time, by default
UNFOLLOWED_S = 3600.0
UNFOLLOWED = "its reports moved to a partition that does not know its usual level; the cell may still be degraded"


class _Run(msgspec.Struct):
    """One source's present evidence that a cell is degraded."""

    since: float
    peak_nats: float = 0.0


class _Move(msgspec.Struct):
    new_sources: list[str]
    at: float | None = None  # the stamp of the first row from one of them
    runs: dict[str, dict[str, _Run]] = {}  # by cell and source
    recovered_at: dict[str, float] = {}
    followed_at: Any = None  # by cell, the last row about each alarm from before the move; None until rows come

    def vetted(self, merged: Triggers, sources: list[str], given_up: set[tuple[str, str, float]]) -> Triggers:
        """The rows that count, with withdrawals added. Alarms that nobody follows are put in `given_up`."""
        rows = merged.rows
        moved_from = self._first_moved_row(rows, sources)
        kept = (rows["kind"] != Kind.SERVED) | (rows["observed"] != 0) | (rows["stamp"] >= self._settled_at)
        looked_at = rows["kind"] == Kind.DEGRADED
        if self.followed_at:
            alarmed = [number for number, name in enumerate(merged.names) if name in self.followed_at]
            looked_at |= (rows["kind"] == Kind.HEARD) & np.isin(rows["cell"], alarmed)
        withdrawals = []  # a row, and a source that withdraws its cell there
        for at in np.flatnonzero(looked_at).tolist():
            row = rows[at]
            cell = merged.names[row["cell"]]
            source = sources[row["source"]]
            now = float(row["stamp"])
            moved = at >= moved_from
            if row["kind"] == Kind.HEARD:
                # A partition that finds a cell degraded says so whenever it hears it.
                if now > max(self.followed_at.get(cell, math.inf), self._settled_at) + UNFOLLOWED_S:
                    self._recovered(cell, now)
                    self.runs.pop(cell, None)
                    given_up.add((cell, "degraded", now))
                    withdrawals += [(at, number) for number in range(len(sources))]
            elif not row["value"]:
                withdrawals += [(at, number) for number in self._withdrawn(cell, source, now, moved, sources)]
            elif moved and row["ts"] < min(self.recovered_at.get(cell, -math.inf), self._settled_at):
                kept[at] = False  # a copy of evidence that has been refuted since
            else:
                run = self.runs.setdefault(cell, {}).setdefault(source, _Run(float(row["ts"])))
                run.peak_nats = max(run.peak_nats, float(row["value"]))
                if cell in self.followed_at:
                    self.followed_at[cell] = now
        return _with_withdrawals(merged, kept, withdrawals) if withdrawals else merged[kept]

    def shift_times(self, by_s: float) -> None:
        self.at = self.at and self.at + by_s
        for times in (self.recovered_at, self.followed_at or {}):
            for cell in times:
                times[cell] += by_s
        for runs in self.runs.values():
            for run in runs.values():
                run.since += by_s

    @property
    def _settled_at(self) -> float:
        return (self.at or math.inf) + SETTLE_S

    def _first_moved_row(self, rows: np.ndarray, sources: list[str]) -> float:
        if self.at:
            return 0
        if not len(theirs := np.flatnonzero(np.isin(sources, self.new_sources)[rows["source"]])):
            return len(rows)
        self.at = float(rows["stamp"][theirs[0]])
        return theirs[0]

    def _withdrawn(self, cell: str, source: str, now: float, moved: bool, sources: list[str]) -> Iterator[int]:
        """A source that had half the evidence of any other has the cell. Yields the sources that it withdraws for."""
        runs = self.runs.get(cell, {})
        own = runs.pop(source, None)
        is_settled = moved and self.recovered_at.get(cell, -math.inf) >= self._settled_at
        if own and not is_settled and all(2 * own.peak_nats >= run.peak_nats for run in runs.values()):
            self._recovered(cell, now)
            for number, other in enumerate(sources if moved else ()):
                if other not in runs or runs[other].since < self._settled_at:
                    runs.pop(other, None)
                    yield number
        if not runs:
            self.runs.pop(cell, None)

    def _recovered(self, cell: str, now: float) -> None:
        self.recovered_at[cell] = now
        self.followed_at.pop(cell, None)


def _with_withdrawals(merged: Triggers, kept: np.ndarray, withdrawals: list[tuple[int, int]]) -> Triggers:
    """The rows that are kept, with each withdrawal after the row that caused it."""
    causes, sources = np.transpose(withdrawals)
    rows = merged.rows
    added = np.zeros(len(causes), ROW)
    added["stamp"] = added["ts"] = rows["stamp"][causes]
    added["cell"] = rows["cell"][causes]
    added["fap"] = NO_CELL
    added["kind"] = Kind.DEGRADED
    added["source"] = sources
    return Triggers(merged.names, np.insert(rows, causes + 1, added))[np.insert(kept, causes + 1, True)]


def begun(new_sources: list[str]) -> State:
    """The state of a `Handover` that waits for these partitions' first rows."""
    return {"move": pack({"new_sources": new_sources})}


class Handover:
    """It has no state, and passes every row, unless it was restored from `begun`."""

    _move: _Move | None = None

    def decide(
        self, decider: Decider, merged: Triggers, left_behind: frozenset[int], sources: list[str]
    ) -> list[Event]:
        if not (move := self._move):
            return decider.decide(merged, left_behind)
        if move.followed_at is None:
            move.followed_at = {a["cell"]: a["ts"] for a in decider.open_alarms() if a["kind"] == "degraded"}
        given_up: set[tuple[str, str, float]] = set()
        vetted = move.vetted(merged, sources, given_up)
        return [
            event | {"evidence": {"reason": UNFOLLOWED}}
            if event["event"] == "cleared" and (event["cell"], event["kind"], event["ts"]) in given_up
            else event
            for event in (decider.decide(vetted, left_behind) if vetted else ())
        ]

    def shift_times(self, by_s: float) -> None:
        if self._move:
            self._move.shift_times(by_s)

    def snapshot(self) -> State:
        return {"move": pack(msgspec.to_builtins(self._move))} if self._move else {}

    def restore(self, state: State) -> None:
        self._move = msgspec.convert(unpack(state["move"]), _Move) if state else None
