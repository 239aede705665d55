"""One run of `femtowatch detect`."""

import math
import select
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import orjson

from femtowatch import first_run
from femtowatch.api import cell_status
from femtowatch.commands import output
from femtowatch.commands.detect.summary import Summary
from femtowatch.commands.feed.reading import Reading
from femtowatch.feeds.reader import FileRefusal
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import counted, printable
from femtowatch.streams.local import Pipeline
from femtowatch.streams.state_file import StateFile
from femtowatch.topics.messages import Event
from femtowatch.topics.pseudonyms import UNSTORED_KEY

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LIVE_WAIT_S = 2.0


class Run:
    def __init__(
        self,
        paths: Sequence[str],
        layout: str,
        report: Path | None,
        cell_states: Path | None,
        refused: Path | None,
        state: Path | None,
        feed: FeedSettings,
        detector: DetectorSettings,
        sensing: SensingSettings,
    ) -> None:
        output.check_writable(report, cell_states, refused, inputs=[*paths, feed.cells or "-"])
        output.check_writable(state)
        self._paths = paths
        self._report = report
        self._cell_states = cell_states
        self._refused = refused
        inventory = self._inventory = cells.load(feed, paths)
        self._state = StateFile(state) if state else None
        self._reading = Reading(paths, feed, self._state.key if self._state else UNSTORED_KEY)
        first_run.compile_kernels(detector)
        pipeline = self._pipeline = Pipeline(detector, sensing, inventory)
        is_resumed = bool(self._state and self._state.load(pipeline))
        self._summary = Summary(self._reading, pipeline, is_resumed)
        self._since = pipeline.clock
        if report or state:
            pipeline.history.is_bounded = not report
            pipeline.history.follow()
        self._print = output.printer(layout, inventory)
        self._interrupts = _Interrupts()
        self._live = "-" in paths and not sys.stdin.seekable()
        self._held_at: deque[tuple[float, float]] = deque()  # wall time, and the newest event time then
        self._arrival_s = 0.0 if self._live else math.nan  # the time spent waiting for the pipe

    def execute(self) -> None:
        self._emit(self._pipeline.take_unreturned())
        try:
            self._read()
        except KeyboardInterrupt:
            # Files can be read again from the start. What a pipe gave is gone, so the run keeps what it learned.
            if "-" in self._paths:
                self._conclude()
            raise
        # With saved state the feed has not ended: what is held is settled by the next run's input.
        self._emit(self._pipeline.start() if self._state else self._pipeline.finish())
        self._conclude()
        self._summary.check_use()

    def _read(self) -> None:
        with self._interrupts, self._refused.open("wb", buffering=0) if self._refused else nullcontext() as refused:
            for chunk in self._reading:
                with self._interrupts.deferred():
                    if refused:
                        refused.write(b"".join(map(_refusal_line, chunk.refusals)))
                    self._emit(self._pipeline.push(chunk.reports, chunk.observations, self._arrival_s))
                if self._live:
                    self._await_input()

    def _await_input(self) -> None:
        """While a live pipe is quiet, decide on what has been held back long enough."""
        began = time.monotonic()
        if self._pipeline.mbs.merge.held_rows:
            self._held_at.append((began, self._pipeline.newest))
        while not select.select([sys.stdin], [], [], _LIVE_WAIT_S)[0]:
            with self._interrupts.deferred():
                self._emit(self._pipeline.idle(time.monotonic() - began))
        self._arrival_s += time.monotonic() - began
        # One kind of message does not wait long for the other, even while the pipe is busy.
        while self._held_at and time.monotonic() - self._held_at[0][0] >= _LIVE_WAIT_S:
            with self._interrupts.deferred():
                self._emit(self._pipeline.release(self._held_at.popleft()[1]))

    def _emit(self, events: list[Event]) -> None:
        self._summary.add(events)
        self._print(events)
        if self._report or self._state:
            self._pipeline.history.add(events)

    def _conclude(self) -> None:
        try:
            if self._report:
                self._write_report(self._report)
        finally:
            if self._state:
                self._pipeline.history.trim()
                self._state.save(self._pipeline)
        statuses = cell_status.statuses(self._pipeline.cells())
        if self._cell_states:
            cell_status.write_csv(self._cell_states, statuses)
        for line in self._summary.lines(statuses):
            output.note(line)

    def _write_report(self, path: Path) -> None:
        """A report is passed on, so it does not show the folders above its input."""
        from femtowatch.report import page

        first, *others = self._paths
        name = "standard input" if first == "-" else Path(first).resolve().name
        more = f" and {len(others):,} more" if others else ""
        title = f"{name}{more}, {counted(self._reading.reports, 'report')}"
        page.write(path, self._pipeline, self._inventory, title, self._since, self._summary.unused_input())


class _Interrupts:
    """Ctrl-C and SIGTERM stop a run between chunks, where its state is whole."""

    def __enter__(self) -> "_Interrupts":
        self._busy = self._pending = False
        self._before = [signal.signal(number, self._stop) for number in _STOP_SIGNALS]
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in zip(_STOP_SIGNALS, self._before, strict=True):
            signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._busy = True
        yield
        self._busy = False
        if self._pending:
            raise KeyboardInterrupt

    def _stop(self, *_: object) -> None:
        if not self._busy:
            raise KeyboardInterrupt
        if self._pending:  # asked twice: leave at once, saving nothing
            sys.exit(130)
        self._pending = True


def _refusal_line(refusal: FileRefusal) -> bytes:
    return orjson.dumps(refusal._asdict() | {"file": printable(refusal.file)}, option=orjson.OPT_APPEND_NEWLINE)
