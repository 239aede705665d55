"""Whether a worker is recovering, running or stuck."""

import time

from femtowatch.streams.metrics import Status


class Health:
    """Read from the HTTP server's thread, so that an event loop that hangs shows as stuck."""

    def __init__(self, stuck_after_s: float) -> None:
        self.recovering = True
        self._stuck_after_s = stuck_after_s
        self._moved_at = time.monotonic()

    def moved(self, at: float | None = None) -> None:
        """Note when the slowest part of the worker last made progress, or had nothing to do."""
        self._moved_at = time.monotonic() if at is None else at

    def status(self) -> Status:
        if time.monotonic() - self._moved_at > self._stuck_after_s:
            return "stuck"
        return "recovering" if self.recovering else "running"
