"""What the sources hold against a cell that is on the air: that it is degraded, or not serving."""

import math

import msgspec

from femtowatch.processors.calibrated.silence import MAX_WINDOW_S

_KEPT = 24


class Suspicion(msgspec.Struct):
    since: float
    window_s: float = 1.0
    peak: float = 0.0
    rows: int = 0
    falling: bool = False
    passed_at: float | None = None
    expected_dbm: float = 0.0
    observed_dbm: float = 0.0
    by_source: dict[int, float] = {}
    witnesses: list[int] = []
    faps: list[str] = []
    trace: list[tuple[float, float]] = []

    @property
    def nats(self) -> float:
        """Not the sum: a source tells only of its highs, and each has a head start after an outage."""
        return max(self.by_source.values(), default=0.0)

    @property
    def score(self) -> float:
        return self.nats + math.log(min(max(self.window_s, 1.0), MAX_WINDOW_S))

    def lasts(self, now: float, threshold: float, for_s: float) -> bool:
        """Whether the score has been at the threshold, and not falling, for that long."""
        self.passed_at = (self.passed_at or now) if self.score >= threshold and not self.falling else None
        return self.passed_at is not None and now - self.passed_at >= for_s

    def add(self, now: float, source: int, nats: float, witness: int, fap: str) -> None:
        """`nats` is all that the source now holds, not an increment."""
        if nats != (before := self.by_source.get(source, 0.0)):
            self.falling = nats < before
        self.by_source[source] = nats
        self.rows += 1
        self.peak = max(self.peak, self.score)
        self.trace = [*self.trace[-_KEPT:], (now, self.nats)]
        self.witnesses = list(dict.fromkeys([*self.witnesses, witness]))[:_KEPT]
        self.faps = list(dict.fromkeys([*self.faps, fap]))[:_KEPT]
