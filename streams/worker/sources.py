"""Which senders a merge must still wait for, judged from their messages alone, so that a replay judges the same."""

import logging
import math
from collections.abc import Sequence
from typing import Protocol

import msgspec

from femtowatch.processors.state.protocol import State, pack, unpack

log = logging.getLogger(__name__)

# Time counts only while messages come, so a stop of every worker, or of the broker, times no source out.
MAX_STEP_S = 2.0
HELD_WAIT_S = 30.0
_STAMP_RESOLUTION_S = 0.001
_NEVER = -1.0

STALLED_AFTER_S = 300.0
LONGEST_PERIOD_S = 3600.0  # of a feed of files
PERIOD_MARGIN = 1.5  # a file may be this many periods after the last
_PAUSES_KEPT = 8
_SHORTEST_PAUSE_S = 1.0
_PACE_KNOWN_AFTER_S = 900.0
_FLOWING_S = 1800.0  # a feed that has run this long with no like pause is not one of files


class Merging(Protocol):
    def waiting_for(self) -> list[str]: ...


class _Source(msgspec.Struct):
    timestamp_s: float = 0.0  # of its last message, by its own worker's clock
    heard_at: float = 0.0
    rows_at: float = 0.0
    newest_then: float = _NEVER  # of all sources' stamps, at its last message
    first_rows_at: float | None = None
    pauses: list[tuple[float, float]] = []  # the end and length of each that no later one has matched, longest first


class _Log(msgspec.Struct):
    sources: dict[str, _Source]
    clock: float = 0.0
    first_rows_at: float | None = None
    newest: float = _NEVER


class Sources:
    """Keeps a clock from the steps between each source's own timestamps, so workers' clocks need not agree."""

    def __init__(self, names: Sequence[str], timeout_s: float) -> None:
        self._log = _Log({name: _Source() for name in names})
        self._timeout_s = timeout_s

    def __contains__(self, name: str) -> bool:
        return name in self._log.sources

    @property
    def flowing_s(self) -> float:
        """How long ago the first rows came."""
        return 0.0 if self._log.first_rows_at is None else self._log.clock - self._log.first_rows_at

    @property
    def are_quiet(self) -> bool:
        """Whether no source has sent rows for HELD_WAIT_S."""
        return all(source.rows_at + HELD_WAIT_S <= self._log.clock for source in self._log.sources.values())

    def is_stalled(self, name: str, after_s: float | None) -> bool:
        """Whether the source has been idle for `after_s` longer than its period allows.

        Its period is its longest recent pause. With no `after_s`, a source that has only just begun may be hourly.
        """
        source = self._log.sources[name]
        period_s = max((length_s for _, length_s in source.pauses), default=0.0)
        is_new = source.first_rows_at is not None and source.rows_at - source.first_rows_at < _PACE_KNOWN_AFTER_S
        if is_new and after_s is None:
            period_s = LONGEST_PERIOD_S
        return self._log.clock - source.rows_at >= (after_s or STALLED_AFTER_S) + PERIOD_MARGIN * period_s

    def spoke(self, name: str, timestamp_ms: int, stamp: float) -> None:
        """Note a message with rows, whose newest is at `stamp`."""
        log = self._log
        log.newest = max(log.newest, stamp)
        _note_rows(self._hear(name, timestamp_ms), log.clock)
        if log.first_rows_at is None:
            log.first_rows_at = log.clock

    def idled(self, name: str, timestamp_ms: int, held_from: float = math.inf) -> float:
        """Note a heartbeat, and give the stamp up to which the source has no rows.

        A source looks at its input only after its last message is written. So it answers for what the others had said
        by that message, and no further: what they have said since may have come with input for it too.

        Nor does it answer for the time from `held_from` on, of a report that waits there for its clock to be confirmed.
        That holds the others back for HELD_WAIT_S at most, since the confirmation may never come.
        """
        empty_until = self._log.sources[name].newest_then
        if self._hear(name, timestamp_ms).rows_at + HELD_WAIT_S > self._log.clock:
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
        return {"log": pack(msgspec.to_builtins(self._log))}

    def restore(self, state: State) -> None:
        """A source that was added since has the whole timeout in which to speak."""
        names = list(self._log.sources)
        self._log = msgspec.convert(unpack(state["log"]), _Log)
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


def _note_rows(source: _Source, now: float) -> None:
    pause_s = min(now - source.rows_at, LONGEST_PERIOD_S)
    if source.first_rows_at is None:
        source.first_rows_at = now
        pause_s = 0.0
    source.rows_at = now
    source.pauses = [
        (end, length_s) for end, length_s in source.pauses if length_s > pause_s and now - end < _FLOWING_S
    ]
    if pause_s >= _SHORTEST_PAUSE_S:
        source.pauses = [*source.pauses, (now, pause_s)][:_PAUSES_KEPT]
