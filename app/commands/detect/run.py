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
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import printable, utc
from femtowatch.report.page import Recorder
from femtowatch.streams.local import Pipeline
from femtowatch.streams.state_file import StateFile
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event
from femtowatch.topics.pseudonyms import UNSTORED_KEY

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LIVE_WAIT_S = 2.0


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
        _check_outputs(outputs, [*paths, feed.cells or "-"])
        self._paths = paths
        self._feed = feed
        self._outputs = outputs
        self._piped = "-" in paths
        inventory = cells.load(feed, paths)
        first_run.compile_kernels(detector)
        self._pipeline = Pipeline(detector, sensing, inventory)
        self._state = StateFile(outputs.state) if outputs.state else None
        self._resumed = bool(self._state and self._state.load(self._pipeline))
        self._recorder = Recorder(inventory) if outputs.report else None
        if self._recorder:
            self._recorder.follow(self._pipeline)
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
                show(chunk.progress, f"{self._tally.reports:,} reports" + (f", {utc(clock)}" if clock > 0 else ""))

    def _take(self, chunk: files.Chunk) -> None:
        self._tally.read(chunk)
        self._emit(self._pipeline.push(chunk.reports, chunk.observations, self._arrival_s), chunk.reports)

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

    def _emit(self, events: list[Event], reports: ReportBatch | None = None) -> None:
        self._tally.saw(events)
        self._print(events)
        if self._recorder:
            self._recorder.add(events, reports)

    def _conclude(self) -> None:
        if self._state:
            self._state.save(self._pipeline)
        table = self._pipeline.cells()
        statuses = cell_status.statuses(table)
        if self._outputs.cell_states:
            cell_status.write_csv(self._outputs.cell_states, statuses)
        if self._recorder and self._outputs.report:
            self._recorder.write(self._outputs.report, table, title=_title(self._paths))
        summarise(self._tally, self._pipeline, statuses)

    def _check_use(self) -> None:
        """Most of a feed dropped must not pass for a finished run. After saved state, old files are no surprise."""
        tally = self._tally
        counts = Counter(self._pipeline.counts()) - tally.before
        read = tally.reports + tally.observations + tally.refusals.total
        unused = tally.refusals.total + counts["ahead"] + counts["ambiguous_serving"]
        if not self._resumed:
            unused += counts["late"] + counts["observations_late"] + counts["observations_wrong_clock"]
        if unused > read / 2:
            advice = "sort each file by time" if counts["late"] > unused / 2 else "the lines above say why"
            raise InputError(f"{unused:,} of {read:,} messages could not be used: {advice}")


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


def _check_outputs(outputs: Outputs, inputs: list[str]) -> None:
    output.check_writable(outputs.report, outputs.cell_states, outputs.refused, outputs.state)
    read = {Path(name).resolve() for name in inputs}
    for path in filter(None, (outputs.report, outputs.cell_states, outputs.refused)):
        if path.resolve() in read:
            raise InputError(f"cannot write {path}: it is an input")


def _title(paths: Sequence[str]) -> str:
    """A report is passed on, so it does not show the folders above its input."""
    first = "standard input" if paths[0] == "-" else Path(paths[0]).resolve().name
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1:,} more"


def _refusal_line(refusal: files.FileRefusal) -> bytes:
    return orjson.dumps(refusal._asdict() | {"file": printable(refusal.file)}, option=orjson.OPT_APPEND_NEWLINE)
