"""Gathers single reports while a caller works through a backlog, since a call costs as much as a hundred reports."""

import math

# A caller that waits for its input never makes this many calls in a row with so short a pause before each.
_RUN_CALLS = 32
_MAX_PAUSE_S = 200e-6
_MAX_REPORTS = 256
_MAX_SPAN_S = 5.0  # of event time


class Backlog:
    def __init__(self) -> None:
        self.payloads: list[bytes] = []
        self._run = 0
        self._earliest = math.inf
        self._latest = -math.inf

    def is_flat_out(self, pause_s: float) -> bool:
        """Note a call that came this long after the last one returned."""
        self._run = self._run + 1 if pause_s <= _MAX_PAUSE_S else 0
        return self._run > _RUN_CALLS

    def add(self, payload: bytes, ts: float) -> bool:
        """Whether it is time to decide on what has gathered."""
        self.payloads.append(payload)
        self._earliest = min(self._earliest, ts)
        self._latest = max(self._latest, ts)
        return len(self.payloads) >= _MAX_REPORTS or self._latest - self._earliest >= _MAX_SPAN_S

    def take(self) -> list[bytes]:
        payloads = self.payloads
        self.payloads = []
        self._earliest = math.inf
        self._latest = -math.inf
        return payloads
