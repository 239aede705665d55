"""Decides again on the time for which a source was left behind.

Without that source's sightings no outage of its cells can be raised. When its rows come, they are too late to be
judged as they are: they would look like long false suspicions, and raise the thresholds. So from the moment a source
is left behind, a copy of the tests and all further rows are kept. When it has caught up, the rows are put in their
true order and run through the copy, which then takes the place of the tests that went on without it.
"""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from femtowatch.processors.calibrated.mbs import reconcile
from femtowatch.processors.calibrated.mbs.alarms import Alarms
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Kind, Triggers

MAX_ROWS = 1_000_000  # 40 MB; beyond this, the older half is decided with the rows that have come


class _Log(msgspec.Struct):
    missing: dict[int, float | None] = {}  # by source: once it is back, the stamp that its late rows have been given
    late: set[int] = set()  # every source that has been missing
    told: list[Event] = []  # the alarms that were open at the start, and the events since
    replayed: list[Event] = []  # the same, of the copy


class History:
    def __init__(self, new_alarms: Callable[[], Alarms], start: State, open_alarms: list[Event]) -> None:
        self._new_alarms = new_alarms
        self._start = _copy(start)
        self._parts: list[Triggers] = []
        self._rows = 0
        self._log = _Log(told=list(open_alarms), replayed=list(open_alarms))

    @property
    def missing(self) -> frozenset[int]:
        """The sources that were left behind, and have not caught up."""
        return frozenset(self._log.missing)

    def late_until(self, first_stamp: float, left_behind: frozenset[int]) -> float:
        """The stamp after which a source has caught up, or inf. The merge waits for a source that is back."""
        log = self._log
        log.missing = {source: first_stamp if back_at is None else back_at for source, back_at in log.missing.items()}
        log.missing |= dict.fromkeys(left_behind)
        log.late |= left_behind
        return min((back_at for back_at in log.missing.values() if back_at is not None), default=math.inf)

    def add(self, merged: Triggers, told: list[Event]) -> None:
        """Keep rows, and the events that were told of them."""
        self._log.told += told
        self._parts.append(merged.compact())
        self._rows += len(merged)
        if self._rows > MAX_ROWS:
            copy = self._at_start()
            rows = self._in_true_order(copy.clock)
            older = rows[: MAX_ROWS // 2]
            newer = rows[MAX_ROWS // 2 :]
            waited_for = self.missing.difference(np.unique(newer.rows["source"]).tolist())
            self._log.replayed += self._replay(copy, older, waited_for)
            self._start = copy.snapshot()
            self._parts = [newer.compact()]
            self._rows = len(newer)

    def caught_up(self, stamp: float) -> tuple[Alarms, list[Event]]:
        """The tests with the rows of the sources that were back by `stamp`, and the events still to tell."""
        log = self._log
        copy = self._at_start()
        log.missing = {source: back_at for source, back_at in log.missing.items() if back_at is None or back_at > stamp}
        replayed = log.replayed + self._replay(copy, self._in_true_order(copy.clock), self.missing)
        untold = reconcile.untold(log.told, replayed)
        untold += copy.hold_open(reconcile.still_open(log.told + untold))
        log.told += untold
        return copy, untold

    def snapshot(self) -> State:
        self._parts = [kept := Triggers.concatenate(self._parts).compact()]
        log = pack([kept.names, msgspec.to_builtins(self._log, str_keys=True, order="deterministic")])
        return {"rows": kept.rows, "log": log} | nest("start", self._start)

    @classmethod
    def restored(cls, new_alarms: Callable[[], Alarms], state: State) -> "History":
        history = cls(new_alarms, unnest("start", state), [])
        names, log = unpack(state["log"])
        history._log = msgspec.convert(log, _Log, str_keys=True)
        history._parts = [Triggers(names, state["rows"])]
        history._rows = len(state["rows"])
        return history

    def _replay(self, copy: Alarms, ordered: Triggers, missing: frozenset[int]) -> list[Event]:
        """Of a source's rows from before the copy's clock, sightings still count. Misses have lost their place."""
        rows = ordered.rows
        late = frozenset(self._log.late)
        is_first = rows["stamp"] <= copy.clock
        is_stale = is_first & np.isin(rows["source"], list(late)) & (rows["ts"] < copy.clock)
        rows["value"][is_stale & (rows["kind"] == Kind.HEARD)] = 0  # a lease that has run out
        first = ordered[is_first & ~(is_stale & (rows["kind"] == Kind.MISSED))]
        return copy.decide(first, late) + copy.decide(ordered[~is_first], missing)

    def _at_start(self) -> Alarms:
        copy = self._new_alarms()
        copy.restore(_copy(self._start))
        return copy

    def _in_true_order(self, start: float) -> Triggers:
        """The merge stamps a late row with its own clock. The newest time that the source has spoken of is truer."""
        kept = Triggers.concatenate(self._parts)
        stamps = kept.rows["stamp"]
        for source in self._log.late:
            own = kept.rows["source"] == source
            stamps[own] = np.clip(np.maximum.accumulate(kept.rows["ts"][own]), start, stamps[own])
        return kept[np.lexsort((kept.rows["source"], stamps))]


def _copy(state: State) -> State:
    return {
        name: np.frombuffer(bytearray(array.tobytes()), array.dtype).reshape(array.shape)
        for name, array in state.items()
    }
