"""Scores alarms against the faults that really happened."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from femtowatch.simulator.truth import Fault, Truth
from femtowatch.topics.messages import Event, FaultKind

# An alarm raised this soon after a fault's end is late, not false.
GRACE_S = 60.0


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a method made of one fault."""

    fault: Fault
    alarm: Event | None  # the first of the right kind
    cleared_at: float | None
    wrong_kind: tuple[Event, ...] = ()  # the first of each other kind
    promise_s: float = math.inf  # the cell's `notice_within_s` just before

    @property
    def delay_s(self) -> float:
        return self.alarm["ts"] - self.fault.start if self.alarm else math.inf

    @property
    def limit_s(self) -> float:
        return math.inf if self.fault.first_witness is None else self.fault.first_witness - self.fault.start

    @property
    def cleared_early(self) -> bool:
        return self.cleared_at is not None and self.cleared_at < self.fault.end


@dataclass(frozen=True, slots=True)
class Score:
    """The outcome of every fault, and the alarms that no fault explains. Scores of several runs add up."""

    cell_days: float = 0.0
    outcomes: list[Outcome] = field(default_factory=list)
    false_alarms: list[Event] = field(default_factory=list)

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.cell_days + other.cell_days, self.outcomes + other.outcomes, self.false_alarms + other.false_alarms
        )

    @property
    def false_alarms_per_cell_day(self) -> float:
        return len(self.false_alarms) / self.cell_days if self.cell_days > 0 else math.nan

    @property
    def cleared_early(self) -> int:
        return sum(outcome.cleared_early for outcome in self.outcomes)

    @property
    def wrong_kind(self) -> list[tuple[Fault, Event]]:
        """The alarms that a fault of another kind explains, each with that fault."""
        return [(outcome.fault, alarm) for outcome in self.outcomes for alarm in outcome.wrong_kind]

    def found(self, kind: FaultKind = "outage") -> dict[str, Any]:
        """How many faults of a kind were found, and how soon."""
        return summarise([outcome.delay_s for outcome in self.outcomes if outcome.fault.kind == kind])

    def promises(self) -> dict[str, Any]:
        """How many outages lasted as long as their cell's `notice_within_s`, and the share that were raised in it."""
        kept = [
            outcome.delay_s <= outcome.promise_s
            for outcome in self.outcomes
            if outcome.promise_s <= outcome.fault.end - outcome.fault.start
        ]
        return {"promises": len(kept), "promises_kept": _share(kept)}

    def limit(self, kind: FaultKind = "outage") -> dict[str, Any]:
        """The same for a method that alarms on the first report that could show the fault."""
        return summarise([outcome.limit_s for outcome in self.outcomes if outcome.fault.kind == kind])


def score(truth: Truth, events: Iterable[Event]) -> Score:
    """A fault explains the first alarm of each kind on its cell while it lasts, and is found by one of its own kind.

    Every other alarm is false, so one that flaps is counted. Notices are ignored.
    """
    raised: dict[str, list[Event]] = defaultdict(list)
    cleared_at = {}
    for event in sorted(events, key=lambda event: event["ts"]):
        if event["event"] == "raised":
            raised[event["cell"]].append(event)
        elif event["event"] == "cleared":
            cleared_at[event["id"]] = event["ts"]

    outcomes = []
    explained: set[int] = set()
    for fault in truth.faults:
        first: dict[str, Event] = {}
        for alarm in raised[fault.cell]:
            if fault.start <= alarm["ts"] <= fault.end + GRACE_S:
                first.setdefault(alarm["kind"], alarm)
        explained.update(map(id, first.values()))
        right = first.pop(fault.kind, None)
        outcomes.append(Outcome(fault, right, cleared_at.get(right["id"]) if right else None, tuple(first.values())))
    false_alarms = [alarm for alarms in raised.values() for alarm in alarms if id(alarm) not in explained]
    return Score(truth.cell_days, outcomes, sorted(false_alarms, key=lambda alarm: alarm["ts"]))


def summarise(delays_s: Sequence[float]) -> dict[str, Any]:
    """Shares of all faults. A fault never found counts in the median as endless, which is None if most were."""
    delays = np.array(delays_s)
    median_s = statistics.median_high(delays_s or [math.inf])
    return {
        "faults": len(delays),
        "within_60s": _share(delays <= 60),
        "within_300s": _share(delays <= 300),
        "found": _share(delays < math.inf),
        "median_s": round(median_s, 3) if median_s < math.inf else None,
    }


def _share(holds: Sequence[bool] | np.ndarray) -> float | None:
    return round(float(np.mean(holds)), 3) if len(holds) else None
