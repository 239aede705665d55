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
    followed_at: dict[str, float] | None = None  # the last row about each alarm from before the move


def begun(new_sources: list[str]) -> State:
    """The state of a `Handover` that waits for these partitions' first rows."""
    return {"move": pack(msgspec.to_builtins(_Move(new_sources)))}


class Handover:
    """It has no state, and passes every row, unless it was restored from `begun`."""

    def __init__(self) -> None:
        self._move: _Move | None = None

    def decide(
        self, decider: Decider, merged: Triggers, left_behind: frozenset[int], sources: list[str]
    ) -> list[Event]:
        if (move := self._move) is None:
            return decider.decide(merged, left_behind)
        if move.followed_at is None:
            move.followed_at = {a["cell"]: a["ts"] for a in decider.open_alarms() if a["kind"] == "degraded"}
        vetting = _Vetting(move, merged, sources)
        vetted = vetting.vetted()
        return [
            event | {"evidence": {"reason": UNFOLLOWED}}
            if event["event"] == "cleared" and (event["cell"], event["kind"], event["ts"]) in vetting.given_up
            else event
            for event in (decider.decide(vetted, left_behind) if len(vetted) else ())
        ]

    def shift_times(self, by_s: float) -> None:
        if move := self._move:
            move.at = move.at and move.at + by_s
            for times in (move.recovered_at, move.followed_at or {}):
                times.update({cell: ts + by_s for cell, ts in times.items()})
            for runs in move.runs.values():
                for run in runs.values():
                    run.since += by_s

    def snapshot(self) -> State:
        return {"move": pack(msgspec.to_builtins(self._move))} if self._move else {}

    def restore(self, state: State) -> None:
        self._move = msgspec.convert(unpack(state["move"]), _Move) if state else None


class _Vetting:
    """One pass over merged rows."""

    def __init__(self, move: _Move, merged: Triggers, sources: list[str]) -> None:
        self.given_up: set[tuple[str, str, float]] = set()
        self._move = move
        self._merged = merged
        self._sources = sources
        self._followed_at = move.followed_at or {}
        self._kept = np.ones(len(merged), bool)
        self._withdrawals: list[tuple[int, int]] = []  # a row, and a source that withdraws its cell there

    def vetted(self) -> Triggers:
        rows = self._merged.rows
        moved_from = self._first_moved_row()
        self._kept &= (rows["kind"] != Kind.SERVED) | (rows["observed"] != 0) | (rows["stamp"] >= self._settled_at)
        looked_at = rows["kind"] == Kind.DEGRADED
        if self._followed_at:
            alarmed = [number for number, name in enumerate(self._merged.names) if name in self._followed_at]
            looked_at |= (rows["kind"] == Kind.HEARD) & np.isin(rows["cell"], alarmed)
        for at in np.flatnonzero(looked_at).tolist():
            row = rows[at]
            cell = self._merged.names[rows[at]["cell"]]
            if row["kind"] == Kind.HEARD:
                self._heard(at, cell, float(row["stamp"]))
            elif row["value"]:
                self._suspected(at, cell, row, at >= moved_from)
            else:
                self._withdrawn(at, cell, row, at >= moved_from)
        return self._edited()

    @property
    def _settled_at(self) -> float:
        return math.inf if self._move.at is None else self._move.at + SETTLE_S

    def _first_moved_row(self) -> int:
        if self._move.at is not None:
            return 0
        new = [number for number, name in enumerate(self._sources) if name in self._move.new_sources]
        if not len(theirs := np.flatnonzero(np.isin(self._merged.rows["source"], new))):
            return len(self._merged)
        self._move.at = float(self._merged.rows["stamp"][theirs[0]])
        return int(theirs[0])

    def _suspected(self, at: int, cell: str, row: np.void, moved: bool) -> None:
        if moved and row["ts"] < min(self._move.recovered_at.get(cell, -math.inf), self._settled_at):
            self._kept[at] = False  # a copy of evidence that has been refuted since
            return
        run = self._move.runs.setdefault(cell, {}).setdefault(self._sources[row["source"]], _Run(float(row["ts"])))
        run.peak_nats = max(run.peak_nats, float(row["value"]))
        if cell in self._followed_at:
            self._followed_at[cell] = float(row["stamp"])

    def _withdrawn(self, at: int, cell: str, row: np.void, moved: bool) -> None:
        """A source that had half the evidence of any other has the cell, and settles it for the older runs."""
        move = self._move
        runs = self._move.runs.get(cell, {})
        own = runs.pop(self._sources[row["source"]], None)
        is_settled = moved and move.recovered_at.get(cell, -math.inf) >= self._settled_at
        if own and not is_settled and all(2 * own.peak_nats >= run.peak_nats for run in runs.values()):
            move.recovered_at[cell] = float(row["stamp"])
            self._followed_at.pop(cell, None)
            for number, source in enumerate(self._sources if moved else ()):
                if source not in runs or runs[source].since < self._settled_at:
                    runs.pop(source, None)
                    self._withdrawals.append((at, number))
        if not runs:
            move.runs.pop(cell, None)

    def _heard(self, at: int, cell: str, now: float) -> None:
        """A partition that finds a cell degraded says so whenever it hears it."""
        if now > max(self._followed_at.get(cell, math.inf), self._settled_at) + UNFOLLOWED_S:
            del self._followed_at[cell]
            self._move.runs.pop(cell, None)
            self._move.recovered_at[cell] = now
            self._withdrawals += [(at, number) for number in range(len(self._sources))]
            self.given_up.add((cell, "degraded", now))

    def _edited(self) -> Triggers:
        """Without the rows that do not count, and with each withdrawal after the row that caused it."""
        if not self._withdrawals:
            return self._merged if self._kept.all() else self._merged[self._kept]
        causes, sources = np.array(self._withdrawals).T
        rows = self._merged.rows
        added = np.zeros(len(causes), ROW)
        added["stamp"] = added["ts"] = rows["stamp"][causes]
        added["cell"] = rows["cell"][causes]
        added["fap"] = NO_CELL
        added["kind"] = Kind.DEGRADED
        added["source"] = sources
        return Triggers(self._merged.names, np.insert(rows, causes + 1, added))[np.insert(self._kept, causes + 1, True)]
