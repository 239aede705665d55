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

import msgspec

from femtowatch.feeds import files
from femtowatch.feeds.reader import FileRefusal
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.event_time.stalls import Pauses
from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.streams.state_file import StateFile
from femtowatch.streams.watch import refused
from femtowatch.streams.watch.contents import Content
from femtowatch.streams.watch.folder import Arrival, Folder
from femtowatch.streams.watch.ledger import Ledger, Used
from femtowatch.streams.watch.settings import WatchSettings
from femtowatch.streams.watch.sinks import Sink
from femtowatch.streams.worker.health import Health
from femtowatch.streams.worker.sources import LONGEST_PERIOD_S, PERIOD_MARGIN
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

log = logging.getLogger(__name__)

STUCK_AFTER_S = 300.0  # longer than the first compilation, and than publishing waits for Kafka
_POLL_S = 1.0
_MOST_BUSY = 0.1  # the share of time that looking at a large folder may take, and storing a large state
_MOST_LOGGED_LINES = 20  # refused in one reading
_STALLED_AFTER_S = 180.0  # more than the usual pause allows, as the FeedStalled alert has it
_SAVE_EVERY_S = 30.0  # during a long reading


class _Progress(msgspec.Struct):
    """The folder's pace, and the reading that is under way."""

    pauses: Pauses | None = None  # between deliveries, in Unix time
    keys: list[int] = []  # of the contents being read
    after: float = 0.0  # the event time before them
    chunks: int = 0  # that the state holds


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
        self._poll_s = min(_POLL_S, settings.settle_s / 2)
        self._feed = feed
        self._inventory = inventory
        self._health = health
        self.ledger = Ledger()
        self._own = _Progress()
        self._refused = OpenProblems()
        own = [*state.files, *map(Path, filter(None, [feed.cells]))]
        self._folder = Folder(folder, self.ledger, feed, settings, own)
        self._cells = cells.CellsFile(feed)
        self._parts = Parts(ledger=self.ledger, refused=self._refused)
        self._fed_at = math.nan  # when the last new file came, or else the first look at the folder
        self._save_from = -math.inf
        self._shown_at = -math.inf
        self._is_unsaved = False
        self._logged_lines = 0
        self.is_whole = True  # false in the middle of a step, when the state is ahead of the ledger or behind it
        state.load(self)

    def run(self, sleep: Callable[[float], None] = time.sleep) -> None:
        """Until interrupted."""
        with suppress(KeyboardInterrupt), _lost_interrupts() as lost:
            while not lost:
                scan_s = self.step(time.monotonic(), time.time())
                sleep(min(max(self._poll_s, scan_s / _MOST_BUSY), STUCK_AFTER_S / 5))
        if self.is_whole and self._is_unsaved:
            self._save()

    def step(self, now: float, unix_s: float) -> float:
        """Look at the folder once, at this monotonic and this Unix time. Returns how long listing it took."""
        if math.isnan(self._fed_at):
            self._fed_at = now
            self._emit(unreturned := self._sink.take_unreturned())
            self._is_unsaved |= bool(unreturned)
            self._show()
        self._follow_inventory()
        scan_s = self._folder.scan(now, unix_s, self._health.moved)
        self.is_whole = False
        clock = self._sink.clock
        if due := self._folder.due(now):
            self._read(due, now, unix_s)
            events = []
        else:
            events = self._wait(now)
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
        if due or not self._folder.waiting():  # the files that were there at the start have been read
            self._health.recovering = False
        self._health.moved()
        return scan_s

    def snapshot(self) -> State:
        own = {"progress": pack(msgspec.to_builtins(self._own, str_keys=True))}
        return self._sink.snapshot() | nest("watch", self._parts.snapshot() | own)

    def restore(self, state: State) -> None:
        self._sink.restore(state)
        if own := unnest("watch", state):  # `detect` stores none
            self._parts.restore(own)
        if "progress" in own:
            self._own = msgspec.convert(unpack(own["progress"]), _Progress, str_keys=True)

    def _read(self, due: list[Arrival], now: float, unix_s: float) -> None:
        """A reading that a crash cut short is finished first, and the files that came since wait for the next."""
        begun = set(self._own.keys)
        due = [at for at in due if any(content.key in begun for content in at.contents)] or due
        due.sort(key=lambda arrival: Path(arrival.name))  # reports of one time fall in this order, as in `detect`
        sources = []
        new = dict[str, tuple[Arrival, Content]]()
        used = dict[int, Used]()
        for arrival in due:
            for content in arrival.contents:
                before = used.get(content.key) or self.ledger.contents.get(content.key)
                if source := content.unread(before, self.ledger.contents_horizon):
                    sources.append(source)
                    new[source.name] = arrival, content
                    if content.used.start:
                        used[content.key] = content.used
        if list(used) != self._own.keys:
            self._own = _Progress(self._own.pauses, list(used), max(self._sink.clock, 0.0))
        came_at = max(arrival.changed_at for arrival in due)
        came_unix_s = unix_s - (now - came_at)
        count = 0
        formats = ""
        if sources:
            self._logged_lines = 0
            feed = files.Feed(sources, self._feed, self._state.key, lenient=True, after=self._own.after)
            self._sink.read(feed, came_unix_s, self._progress, self._resumable)
            count = feed.reader.rows
            formats = ", ".join(f"{number:,} × {name}" for name, number in feed.reader.formats.items())
            for refusal in feed.reader.unusable:
                arrival, content = new[refusal.file]
                if not refusal.line:  # other settings may mend it
                    used.pop(content.key, None)
                member = refusal.place.removeprefix(str(self._folder.path / arrival.name))
                where = f"line {member[1:]}" if member.startswith(":") else member[1:]
                reason = refusal.reason.removeprefix(f"{refusal.file}: ")
                arrival.fault = arrival.fault or (f"{where}: " if where else "") + reason
        if found := sum(len(arrival.contents) for arrival in due):
            known = found - len(sources)
            log.info("%s messages from %s; %d read before, or too old", f"{count:,}", formats or "no new file", known)
        self.ledger.contents |= used
        self._own = _Progress(self._own.pauses)
        if count:
            self._fed_at = came_at
            self._own.pauses = self._own.pauses or Pauses(LONGEST_PERIOD_S, came_unix_s, came_unix_s)
            self._own.pauses.note(came_unix_s, LONGEST_PERIOD_S)
        self._close(due, now)

    def _resumable(self, chunks: Iterator[files.Chunk]) -> Iterator[files.Chunk]:
        """The same files give the same chunks, so a save can say how many of them it holds."""
        saved_at = time.monotonic()
        for number, chunk in enumerate(chunks):
            self._health.moved()
            if number < self._own.chunks:
                continue
            if time.monotonic() >= max(saved_at + _SAVE_EVERY_S, self._save_from):
                self._own.chunks = number
                self._save()
                saved_at = time.monotonic()
            yield chunk

    def _close(self, due: list[Arrival], now: float) -> None:
        for arrival in due:
            self._folder.done(arrival, now)
            if arrival.fault:
                log.error("refused %r: %r", arrival.name, arrival.fault)
        self.ledger.trim(min((at.changed_ns for at in self._folder.waiting()), default=math.inf))

    def _progress(self, events: list[Event], refusals: list[FileRefusal]) -> None:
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
        # A file that is on its way counts as having come.
        waited_s = min((at.found_at for at in self._folder.waiting()), default=now) - self._fed_at
        usual_s = self._own.pauses.usual_s() if self._own.pauses else LONGEST_PERIOD_S
        return self._sink.idle(waited_s, waited_s > _STALLED_AFTER_S + PERIOD_MARGIN * usual_s)

    def _problems(self, now: float, unix_s: float) -> list[Event]:
        clock = self._sink.clock
        refused.update(self._refused, self._folder, now, clock if math.isfinite(clock) else unix_s)
        news = self._refused.news()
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
        self._sink.show(self._refused.open())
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
