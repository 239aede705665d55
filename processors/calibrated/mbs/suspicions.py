"""The evidence that a cell on the air is degraded, or not serving. Its score is nats + ln(window_s)."""

import math

import msgspec

_KEPT = 24  # phones, cells and steps of the trace that an alarm shows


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
    weights: dict[int, float] = {}  # by source: the sum of its rows' nats, which grows whenever it hears the cell
    unheard_s: dict[int, float] = {}  # by source: running time in which only others heard the cell
    phones: list[int] = []
    faps: list[str] = []
    trace: list[tuple[float, float]] = []

    @property
    def nats(self) -> float:
        """Not the sum: a source sends only its highs, and each has a head start after an outage."""
        return max(self.by_source.values(), default=0.0)

    @property
    def score(self) -> float:
        return self.nats + math.log(self.window_s)

    def lasts(self, now: float, threshold: float, for_s: float) -> bool:
        """Whether the score has been at the threshold, and not falling, for that long."""
        self.passed_at = (self.passed_at or now) if self.score >= threshold and not self.falling else None
        return self.passed_at is not None and now - self.passed_at >= for_s

    def shift_times(self, by_s: float) -> None:
        self.since += by_s
        self.passed_at = self.passed_at and self.passed_at + by_s
        self.trace = [(ts + by_s, nats) for ts, nats in self.trace]

    def add(self, now: float, source: int, nats: float, phone: int, fap: str) -> None:
        """`nats` is all that the source now holds, not an increment."""
        if nats != (before := self.by_source.get(source, 0.0)):
            self.falling = nats < before
        self.by_source[source] = nats
        self.weights[source] = self.weights.get(source, 0.0) + nats
        self.rows += 1
        self.peak = max(self.peak, self.score)
        self.trace = [*self.trace[-_KEPT:], (now, self.nats)]
        self.phones = list(dict.fromkeys([*self.phones, phone]))[:_KEPT]
        self.faps = list(dict.fromkeys([*self.faps, fap]))[:_KEPT]

    def overrule(self, source: int, others: list[int]) -> bool:
        """Drop the evidence of `others`, if `source` has given more than each. Returns whether any was dropped."""
        if not (others and all(self.weights.get(other, math.inf) < self.weights.get(source, 0.0) for other in others)):
            return False
        for other in others:
            del self.by_source[other], self.weights[other]
        return True

    def age(self, sources: list[int], by_s: float, limit_s: float) -> None:
        """Drop the evidence of those that have been among the `sources` for `limit_s` on end."""
        self.unheard_s = {source: self.unheard_s.get(source, 0.0) + by_s for source in sources}
        for source in sources:
            if self.unheard_s[source] >= limit_s:
                del self.by_source[source]
