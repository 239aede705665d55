"""The loop of `femtowatch watch`.

Alarms are printed first. Then the state and the ledger are stored together, in one step. So a crash loses nothing:
the files since the last save are read again, and their alarms are repeated with the same ids.
"""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, nest, unnest
from femtowatch.streams.state_file import StateFile
from femtowatch.streams.watch import refused
from femtowatch.streams.watch.contents import Content
from femtowatch.streams.watch.folder import Arrival, Folder
from femtowatch.streams.watch.ledger import Ledger
from femtowatch.streams.watch.pace import Pace
from femtowatch.streams.watch.settings import WatchSettings
from femtowatch.streams.watch.sinks import Sink
from femtowatch.streams.worker.health import Health
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

log = logging.getLogger(__name__)

STUCK_AFTER_S = 300.0  # longer than the first compilation, and than publishing waits for Kafka
_POLL_S = 1.0
_MOST_BUSY = 0.1  # the share of time that looking at a large folder may take, and storing a large state
_MOST_LOGGED_LINES = 20  # refused in one reading


class Watch:
    def __init__(
        self,
        folder: Path,
        state: StateFile,
        sink: Sink,
        emit: Callable[[list[Event]], None],
        *,
        settings: WatchSettings,
        feed: FeedSettings,
        inventory: Inventory,
        health: Health,
    ) -> None:
        self._state = state
        self._sink = sink
        self._emit = emit
        self._settings = settings
        self._feed = feed
        self._inventory = inventory
        self._health = health
        self.ledger = Ledger()
        self._pace = Pace(settings, self.ledger)
        self._refused = refused.RefusedFiles()
        own = [*state.files, *map(Path, filter(None, [feed.cells]))]
        self._folder = Folder(folder, self.ledger, feed, settings, own)
        self._cells = cells.CellsFile(feed)
        self._parts = Parts(ledger=self.ledger, pace=self._pace, refused=self._refused.problems)
        self._faults: dict[str, tuple[str, float]] = {}  # of refused files: why, and until when it is told
        self._started_at = self._fed_at = math.nan  # when the last new file came
        self._save_from = self._shown_at = -math.inf
        self._is_unsaved = False
        self._logged_lines = 0
        self.is_whole = True  # false in the middle of a step, when the state is ahead of the ledger or behind it
        state.load(self)

    def run(self, sleep: Callable[[float], None] = time.sleep) -> None:
        """Until interrupted."""
        with suppress(KeyboardInterrupt), _lost_interrupts() as lost:
            while not lost:
                scan_s = self.step(time.monotonic(), time.time())
                sleep(min(max(min(_POLL_S, self._settings.settle_s / 2), scan_s / _MOST_BUSY), STUCK_AFTER_S / 5))
        if self.is_whole and self._is_unsaved:
            self._save()

    def step(self, now: float, unix_s: float) -> float:
        """Look at the folder once, at this monotonic and this Unix time. Returns how long listing it took."""
        if self._health.recovering:
            self._started_at = now
            self._emit(unreturned := self._sink.take_unreturned())
            self._is_unsaved |= bool(unreturned)
            self._show()
            self._health.recovering = False
        self._follow_inventory()
        scan_s = self._folder.scan(now, unix_s, self._health.moved)
        self.is_whole = False
        ready = self._folder.ready()
        clock = self._sink.clock
        if due := self._pace.due(ready, self._folder.is_busy(now), now):
            self._read(due, now, unix_s)
            events = []
        else:
            events = [] if ready else self._wait(now)
        events += self._problems(now, unix_s)
        self._emit(events)
        self.is_whole = True
        if due or events or clock != self._sink.clock:
            self._is_unsaved = True
            self._show()
        if self._is_unsaved and (events or time.monotonic() >= self._save_from):
            self._save()
        elif not self._is_unsaved:
            for stage in self._sink.stages:
                stage.checkpointed()
        self._health.moved()
        return scan_s

    def snapshot(self) -> State:
        return self._sink.snapshot() | nest("watch", self._parts.snapshot())

    def restore(self, state: State) -> None:
        self._sink.restore(state)
        if own := unnest("watch", state):  # `detect` stores none
            self._parts.restore(own)

    def _read(self, due: list[Arrival], now: float, unix_s: float) -> None:
        due.sort(key=lambda arrival: Path(arrival.name))  # reports of one time fall in this order, as in `detect`
        sources = []
        new = dict[str, tuple[Arrival, Content]]()
        for arrival in due:
            for content in arrival.contents:
                if source := content.unread(self.ledger):
                    sources.append(source)
                    new[source.name] = arrival, content
                    if content.used.start:
                        self.ledger.contents[content.key] = content.used
        known = sum(len(arrival.contents) for arrival in due) - len(sources)
        came_at = max(arrival.changed_at for arrival in due)
        count = 0
        formats = ""
        if sources:
            self._logged_lines = 0
            feed = files.Feed(sources, self._feed, self._state.key, lenient=True, after=self._sink.clock)
            is_mro = all(content.slot for _, content in new.values() if content.used.start)
            count = self._sink.read(feed, unix_s - (now - came_at), is_mro, self._progress)
            formats = ", ".join(f"{number:,} × {name}" for name, number in feed.formats.items())
            for refusal in feed.unusable:
                arrival, content = new[refusal.file]
                if not refusal.line:  # other settings may mend it
                    self.ledger.contents.pop(content.key, None)
                member = refusal.place.removeprefix(str(self._folder.path / arrival.name))
                where = f"line {member[1:]}" if member.startswith(":") else member[1:]
                reason = refusal.reason.removeprefix(f"{refusal.file}: ")
                arrival.fault = arrival.fault or (f"{where}: " if where else "") + reason
        pause_s = came_at - self._fed_at if count and not math.isnan(self._fed_at) else None
        self._pace.took(due, [content for _, content in new.values()], pause_s)
        if count:
            self._fed_at = came_at
        if sources or known:
            again = f"; {known:,} read before, or too old" if known else ""
            log.info("%s messages from %s%s", f"{count:,}", formats or "no new file", again)
        self._close(due, now)

    def _close(self, due: list[Arrival], now: float) -> None:
        for arrival in due:
            self._folder.done(arrival)
            self._faults.pop(arrival.name, None)
            if arrival.fault:
                log.error("refused %r: %r", arrival.name, arrival.fault)
                self._faults[arrival.name] = arrival.fault, now + refused.LASTS_S
        waiting = (at.changed_ns for at in self._folder.arrivals.values() if not (at.is_done or at.is_temporary))
        self.ledger.trim(min(waiting, default=math.inf))

    def _progress(self, events: list[Event], refusals: list[files.FileRefusal]) -> None:
        self._emit(events)
        self._sink.stages[0].refused("malformed", len(refusals))
        for refusal in refusals[: max(0, _MOST_LOGGED_LINES - self._logged_lines)]:
            if refusal.line:
                log.warning("refused %r", str(refusal))
        self._logged_lines += len(refusals)
        if time.monotonic() - self._shown_at >= _POLL_S:
            self._show()
        self._health.moved()

    def _wait(self, now: float) -> list[Event]:
        waited_s = now - (self._started_at if math.isnan(self._fed_at) else self._fed_at)
        # A file that is on its way counts as having come.
        coming = (at.found_at for at in self._folder.arrivals.values() if not (at.is_done or at.is_temporary))
        events = self._sink.idle(waited_s - (now - min(coming, default=now)))
        return events + self._sink.stalled() if waited_s > self._pace.stalled_after_s else events

    def _problems(self, now: float, unix_s: float) -> list[Event]:
        arrivals = self._folder.arrivals
        problems = self._refused.problems
        self._faults = {name: fault for name, fault in self._faults.items() if name in arrivals and now < fault[1]}
        faults = {name: why for name, (why, _) in self._faults.items()}
        # After a restart, a file keeps its problem until it has been tried again.
        faults |= {name: "" for name, at in arrivals.items() if not at.is_done and self._refused.is_told(name)}
        clock = self._sink.clock
        self._refused.update(faults, self._folder.unlisted, clock if math.isfinite(clock) else unix_s)
        news = problems.news()
        self._sink.stages[0].emitted(news)
        return news

    def _follow_inventory(self) -> None:
        try:
            if self._cells.refresh(self._inventory):
                log.info("read the inventory: %d cells", len(self._inventory.cells))
                self._show()
        except InputError as error:
            log.error("keeping the inventory as it was: %s", error)

    def _show(self) -> None:
        self._sink.show(self._refused.problems.open())
        self._shown_at = time.monotonic()

    def _save(self) -> None:
        began = time.monotonic()
        size_bytes = self._state.save(self)
        took_s = time.monotonic() - began
        self._is_unsaved = False
        self._save_from = began + took_s / _MOST_BUSY
        for stage in self._sink.stages:
            stage.checkpointed(took_s, size_bytes if stage is self._sink.stages[0] else 0)


@contextmanager
def _lost_interrupts() -> Iterator[list[object]]:
    """Collects those that fall in a finalizer, such as a temporary file's, where Python would only print them."""
    lost = list[object]()
    before = sys.unraisablehook
    sys.unraisablehook = lambda error: (lost.append if error.exc_type is KeyboardInterrupt else before)(error)
    try:
        yield lost
    finally:
        sys.unraisablehook = before
