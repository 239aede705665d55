"""What the MBS stage stores of its open alarms, and of the evidence that may become one."""

from collections.abc import Callable

import msgspec

from femtowatch.processors.calibrated.calibrate.threshold import PEAK_BINS
from femtowatch.processors.calibrated.mbs import silences
from femtowatch.processors.calibrated.mbs.suspicions import Suspicion
from femtowatch.processors.kernels.records import NEVER
from femtowatch.topics.messages import Event, FaultKind
from femtowatch.topics.triggers import SEVERAL


class Outage(msgspec.Struct):
    """An open `outage` alarm, and the lone phones that have listed the cell since."""

    since: float
    missed_at: float
    sole_reporter: int = SEVERAL  # the phone on probation
    reported_at: float = 0.0
    contradicted: list[int] = []


class Ledger(msgspec.Struct):
    """The state that changes too seldom to need arrays."""

    open: dict[FaultKind, dict[str, Event]] = msgspec.field(
        default_factory=lambda: {"outage": {}, "degraded": {}, "not_serving": {}}
    )
    suspicions: dict[FaultKind, dict[str, Suspicion]] = msgspec.field(
        default_factory=lambda: {"degraded": {}, "not_serving": {}}
    )
    peaks: dict[FaultKind, list[float]] = msgspec.field(
        default_factory=lambda: {"degraded": [0.0] * PEAK_BINS, "not_serving": [0.0] * PEAK_BINS}
    )
    faults: dict[FaultKind, float] = msgspec.field(
        default_factory=lambda: {"outage": 0, "degraded": 0, "not_serving": 0}
    )
    outages: dict[str, Outage] = {}
    stops: dict[str, silences.Stop] = {}  # by the noun for its messages, and its cell
    rechecks: dict[str, float] = {}
    power_changed: dict[str, float] = {}
    housekeeping_at: float = NEVER

    def shift_times(self, by_s: float) -> None:
        self.housekeeping_at += by_s
        self.rechecks = {cell: due + by_s for cell, due in self.rechecks.items()}
        for outage in self.outages.values():
            outage.since += by_s
            outage.missed_at += by_s
            outage.reported_at += by_s
        for stop in self.stops.values():
            stop.since += by_s
        for of_kind in self.suspicions.values():
            for suspicion in of_kind.values():
                suspicion.shift_times(by_s)

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        tables: list[dict] = [*self.open.values(), *self.suspicions.values(), self.outages, self.rechecks]
        for by_cell in tables:
            for cell in [cell for cell in by_cell if not owns(cell)]:
                del by_cell[cell]
