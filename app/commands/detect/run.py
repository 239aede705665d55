"""One run of `femtowatch detect`."""

import math
import select
import signal
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import orjson

from femtowatch import first_run
from femtowatch.api import cell_status
from femtowatch.commands import output
from femtowatch.commands.detect.summary import Tally, summarise
from femtowatch.feeds import files
from femtowatch.feeds.reader import FileRefusal
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.notices import feed_problems
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import counted, local, printable
from femtowatch.streams.local import Pipeline
from femtowatch.streams.state_file import StateFile
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event
from femtowatch.topics.pseudonyms import UNSTORED_KEY

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LIVE_WAIT_S = 2.0
_TOLD_SHARE = 0.01  # a report tells of dropped messages beyond this share


class Outputs(NamedTuple):
    layout: str | None
    report: Path | None
    cell_states: Path | None
    refused: Path | None
    state: Path | None


class Run:
    def __init__(
        self,
        paths: Sequence[str],
        feed: FeedSettings,
        detector: DetectorSettings,
        sensing: SensingSettings,
        outputs: Outputs,
    ) -> None:
        output.check_writable(outputs.report, outputs.cell_states, outputs.refused, inputs=[*paths, feed.cells or "-"])
        output.check_writable(outputs.state)
        self._paths = paths
        self._feed = feed
        self._outputs = outputs
        self._piped = "-" in paths
        inventory = self._inventory = cells.load(feed, paths)
        first_run.compile_kernels(detector)
        self._pipeline = Pipeline(detector, sensing, inventory)
        self._state = StateFile(outputs.state) if outputs.state else None
        self._resumed = bool(self._state and self._state.load(self._pipeline))
        self._since = self._pipeline.clock
        self._history = self._pipeline.history if outputs.report or outputs.state else None
        if self._history:
            self._history.is_bounded = not outputs.report
            self._history.follow()
        self._print = output.printer(outputs.layout, inventory)
        self._tally = Tally(before=Counter(self._pipeline.counts()))
        self._live = self._piped and not sys.stdin.seekable()
        self._held_at: deque[tuple[float, float]] = deque()  # wall time, and the newest event time then
        self._arrival_s = 0.0 if self._live else math.nan  # the time spent waiting for the pipe

    def execute(self) -> None:
        self._emit(self._pipeline.take_unreturned())
        try:
            self._read()
        except KeyboardInterrupt:
            # Files can be read again from the start. What a pipe gave is gone, so the run keeps what it learned.
            if self._piped:
                self._conclude()
            raise
        # With saved state the feed has not ended: what is held is settled by the next run's input.
        self._emit(self._pipeline.start() if self._state else self._pipeline.finish())
        self._conclude()
        self._check_use()

    def _read(self) -> None:
        with ExitStack() as stack:
            show = stack.enter_context(output.progress("Detecting"))
            refused = self._outputs.refused and stack.enter_context(self._outputs.refused.open("wb", buffering=0))
            interrupts = stack.enter_context(_Interrupts())
            key = self._state.key if self._state else UNSTORED_KEY
            for chunk in files.read(self._paths, self._feed, key):
                with interrupts.deferred():
                    if refused:
                        refused.write(b"".join(map(_refusal_line, chunk.refusals)))
                    self._take(chunk)
                if self._live:
                    self._await_input(interrupts)
                clock = self._pipeline.clock
                reached = f", {local(clock, zone=self._inventory.zone)}" if clock > 0 else ""
                show(chunk.progress, f"{self._tally.reports:,} reports{reached}")

    def _take(self, chunk: files.Chunk) -> None:
        self._tally.read(chunk)
        self._emit(self._pipeline.push(chunk.reports, chunk.observations, self._arrival_s))

    def _await_input(self, interrupts: "_Interrupts") -> None:
        """While a live pipe is quiet, decide on what has been held back long enough."""
        began = time.monotonic()
        if self._pipeline.mbs.merge.held_rows:
            self._held_at.append((began, self._pipeline.newest))
        while not select.select([sys.stdin], [], [], _LIVE_WAIT_S)[0]:
            with interrupts.deferred():
                self._emit(self._pipeline.idle(time.monotonic() - began))
        self._arrival_s += time.monotonic() - began
        # One kind of message does not wait long for the other, even while the pipe is busy.
        while self._held_at and time.monotonic() - self._held_at[0][0] >= _LIVE_WAIT_S:
            with interrupts.deferred():
                self._emit(self._pipeline.release(self._held_at.popleft()[1]))

    def _emit(self, events: list[Event]) -> None:
        self._tally.saw(events)
        self._print(events)
        if self._history:
            self._history.add(events)

    def _conclude(self) -> None:
        try:
            self._write_report()
        finally:
            if self._state:
                self._pipeline.history.trim()
                self._state.save(self._pipeline)
        statuses = cell_status.statuses(self._pipeline.cells())
        if self._outputs.cell_states:
            cell_status.write_csv(self._outputs.cell_states, statuses)
        summarise(self._tally, self._pipeline, statuses)

    def _write_report(self) -> None:
        """Input that could not be used is a feed problem there. A report is passed on, so it names no folder."""
        if not self._outputs.report:
            return
        from femtowatch.report import page

        refusals = self._tally.refusals
        unused, read, _ = self._use()
        summary = f"{unused:,} of {counted(read, 'message')} could not be used."
        if refusals.total:
            worst = Path(refusals.files.most_common(1)[0][0]).name
            summary = f"{refusals.summary()}. That is in {counted(len(refusals.files), 'file')}, such as {worst}."
            summary += " `--refused FILE` lists each line or file."
        is_told = refusals.total or unused > read * _TOLD_SHARE
        problems = [feed_problems.began("refused", None, 0, summary)] if is_told else []
        title = f"{_title(self._paths)}, {counted(self._tally.reports, 'report')}"
        page.write(self._outputs.report, self._pipeline, self._inventory, title, self._since, problems)

    def _check_use(self) -> None:
        """Most of a feed dropped must not pass for a finished run."""
        unused, read, late = self._use()
        if unused > read / 2:
            advice = "sort each file by time" if late > unused / 2 else "the lines above say why"
            raise InputError(f"{unused:,} of {read:,} messages could not be used: {advice}")

    def _use(self) -> tuple[int, int, int]:
        """How many messages were unused, read, and late. After saved state, old files are no surprise."""
        tally = self._tally
        counts = Counter(self._pipeline.counts()) - tally.before
        read = tally.reports + tally.observations + tally.refusals.total
        unused = tally.refusals.total + counts["ahead"] + counts["ambiguous_serving"]
        if not self._resumed:
            unused += counts["late"] + counts["observations_late"] + counts["observations_wrong_clock"]
        return unused, read, counts["late"]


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


def _title(paths: Sequence[str]) -> str:
    """A report is passed on, so it does not show the folders above its input."""
    first = "standard input" if paths[0] == "-" else Path(paths[0]).resolve().name
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1:,} more"


def _refusal_line(refusal: FileRefusal) -> bytes:
    return orjson.dumps(refusal._asdict() | {"file": printable(refusal.file)}, option=orjson.OPT_APPEND_NEWLINE)
