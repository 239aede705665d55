"""Which senders a merge must still wait for, judged from their messages alone, so that a replay judges the same."""

import logging
import math
from collections.abc import Sequence
from typing import Protocol

import msgspec

from femtowatch.processors.event_time.merge import QUIET_S
from femtowatch.processors.event_time.stalls import Pauses
from femtowatch.processors.state.protocol import State, pack, unpack

log = logging.getLogger(__name__)

# Time counts only while messages come, so a stop of every worker, or of the broker, times no source out.
MAX_STEP_S = 2.0
_STAMP_RESOLUTION_S = 0.001
_NEVER = -1.0

STALLED_AFTER_S = 300.0
LONGEST_PERIOD_S = 3600.0  # of a feed of files
PERIOD_MARGIN = 1.5  # a file may be this many periods after the last


class Merging(Protocol):
    def waiting_for(self) -> list[str]: ...


class _Source(msgspec.Struct):
    timestamp_s: float = 0.0  # of its last message, by its own worker's clock
    heard_at: float = 0.0
    rows_at: float = 0.0
    newest_then: float = _NEVER  # of all sources' stamps, at its last message
    pace: Pauses | None = None  # of its messages with rows


class _Log(msgspec.Struct):
    sources: dict[str, _Source]
    clock: float = 0.0
    first_rows_at: float | None = None
    newest: float = _NEVER


class Sources:
    """Keeps a clock from the steps between each source's own timestamps, so workers' clocks need not agree."""

    def __init__(self, names: Sequence[str], timeout_s: float, stalled_after_s: float | None = None) -> None:
        """With no `stalled_after_s`, a source that has only just begun may be hourly."""
        self._log = _Log({name: _Source() for name in names})
        self._timeout_s = timeout_s
        self._stalled_after_s = stalled_after_s or STALLED_AFTER_S
        self._first_period_s = 0.0 if stalled_after_s else LONGEST_PERIOD_S

    def __contains__(self, name: str) -> bool:
        return name in self._log.sources

    @property
    def flowing_s(self) -> float:
        """How long ago the first rows came."""
        return 0.0 if self._log.first_rows_at is None else self._log.clock - self._log.first_rows_at

    def quiet_s(self, name: str) -> float:
        """How long the source has had nothing to send."""
        return self._log.clock - self._log.sources[name].rows_at

    def is_stalled(self, name: str) -> bool:
        """Whether the source has been quiet for longer than its usual pause allows."""
        pace = self._log.sources[name].pace
        return self.quiet_s(name) >= self._stalled_after_s + PERIOD_MARGIN * (pace.usual_s() if pace else 0.0)

    def spoke(self, name: str, timestamp_ms: int, stamp: float) -> None:
        """Note a message with rows, whose newest is at `stamp`."""
        log = self._log
        log.newest = max(log.newest, stamp)
        source = self._hear(name, timestamp_ms)
        source.rows_at = log.clock
        source.pace = source.pace or Pauses(self._first_period_s, log.clock, log.clock)
        source.pace.note(log.clock, LONGEST_PERIOD_S)
        if log.first_rows_at is None:
            log.first_rows_at = log.clock

    def idled(self, name: str, timestamp_ms: int, held_from: float = math.inf) -> float:
        """Note a heartbeat, and give the stamp up to which the source has no rows.

        A source looks at its input only after its last message is written. So it answers for what the others had said
        by that message, and no further: what they have said since may have come with input for it too.

        Nor does it answer for the time from `held_from` on, of a report that waits there for its clock to be confirmed.
        That holds the others back for QUIET_S at most, since the confirmation may never come.
        """
        empty_until = self._log.sources[name].newest_then
        if self._hear(name, timestamp_ms).rows_at + QUIET_S > self._log.clock:
            empty_until = min(empty_until, held_from - _STAMP_RESOLUTION_S)
        return empty_until if empty_until > _NEVER else -math.inf

    def overdue(self, merge: Merging) -> list[str]:
        """The sources that have been silent past the timeout, and that hold others back."""
        since = self._log.clock - self._timeout_s
        silent = {name for name, source in self._log.sources.items() if source.heard_at < since}
        overdue = [name for name in merge.waiting_for() if name in silent] if silent else []
        for name in overdue:
            log.warning("no worker has processed %s for %g s: going on without it", name, self._timeout_s)
        return overdue

    def snapshot(self) -> State:
        return {"log": pack(msgspec.to_builtins(self._log, str_keys=True))}

    def restore(self, state: State) -> None:
        """A source that was added since has the whole timeout in which to speak."""
        names = list(self._log.sources)
        self._log = msgspec.convert(unpack(state["log"]), _Log, str_keys=True)
        for name in names:
            self._log.sources.setdefault(name, _Source(heard_at=self._log.clock, rows_at=self._log.clock))

    def _hear(self, name: str, timestamp_ms: int) -> _Source:
        log = self._log
        source = self._log.sources[name]
        step_s = min(max(timestamp_ms / 1000 - source.timestamp_s, 0.0), MAX_STEP_S)
        log.clock = max(log.clock, source.heard_at + step_s)
        source.timestamp_s = timestamp_ms / 1000
        source.heard_at = log.clock
        source.newest_then = log.newest
        return source
