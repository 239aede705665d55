"""Finds a folder's new files, and holds each until it is whole. It only ever reads.

The folder is polled, because change notifications do not cross NFS, SMB or a container's mount.
"""

import errno
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage import sources
from femtowatch.feeds.storage.spool import Spool
from femtowatch.streams.watch import contents
from femtowatch.streams.watch.contents import Content
from femtowatch.streams.watch.ledger import Ledger
from femtowatch.streams.watch.settings import WatchSettings

_LONG_AGO_S = 600.0  # more than a file server's clock is off
_LONGEST_GATHERING_S = 900.0


@dataclass(slots=True)
class Arrival:
    """One version of a file that the ledger does not have. Times are monotonic seconds."""

    name: str  # within the folder
    key: int
    changed_ns: int
    found_at: float  # when the file began to change
    changed_at: float
    is_temporary: bool  # empty, or under a name that programs use while they write
    is_examined: bool = False
    is_growing: bool = False  # it was examined while it changed, so its last line may be missing
    is_unfinished: bool = False
    done_at: float | None = None
    fault: str | None = None
    contents: list[Content] = field(default_factory=list)

    @property
    def is_waiting(self) -> bool:
        return self.done_at is None and not self.is_temporary


class Folder:
    def __init__(
        self, path: Path, ledger: Ledger, feed: FeedSettings, settings: WatchSettings, own: Collection[Path]
    ) -> None:
        """`own` are files that are no feed, such as the state."""
        self.path = path.resolve()
        self.arrivals: dict[str, Arrival] = {}
        self.unlisted: dict[str, str] = {}  # folders and entries that cannot be read, and why
        self._ledger = ledger
        self._feed = feed
        self._settings = settings
        self._own = {str(file.resolve()) for file in own}
        self._is_first = True

    def scan(self, now: float, unix_s: float, on_progress: Callable[[], None]) -> float:
        """Returns how long the listing took."""
        began = time.monotonic()
        before = self.arrivals
        self.arrivals = {}
        self.unlisted = {}
        for name, status in self._files():
            on_progress()
            key = xxhash.xxh3_64_intdigest(os.fsencode(f"{name}\0{status.st_size}\0{status.st_mtime_ns}"))
            if self._ledger.has_file(key, status.st_ctime_ns):
                continue
            known = before.get(name)
            if known and (known.key, known.changed_ns) == (key, status.st_ctime_ns):
                self.arrivals[name] = known
            elif (is_temporary := _is_temporary(name, status)) or sources.may_be_feed(Path(name)):
                # What was there long before we started is not waited for.
                is_old = self._is_first and unix_s - status.st_ctime > _LONG_AGO_S
                at = now - max(self._settings.straggler_wait_s, self._settings.settle_s) if is_old else now
                found_at = known.found_at if known and known.is_waiting else now
                self.arrivals[name] = Arrival(name, key, status.st_ctime_ns, found_at, at, is_temporary)
        self._is_first = False
        listing_s = time.monotonic() - began
        spool = Spool()  # of unpacked bundles; it goes when they have been read
        for arrival in self.waiting():
            self._attend(arrival, spool, now)
            on_progress()
        return listing_s

    def waiting(self) -> list[Arrival]:
        return [at for at in self.arrivals.values() if at.is_waiting]

    def due(self, now: float) -> list[Arrival]:
        """The whole files, once their delivery seems complete. What comes later is left to the watermark.

        A backlog, whose files lie far apart in time, is gathered for longer, since its parts must be merged.
        """
        ready = [at for at in self.waiting() if at.is_examined and not at.is_unfinished]
        starts = sorted(content.used.start for at in ready for content in at.contents if content.used.start) or [0]
        spread_s = starts[len(starts) * 3 // 4] - starts[len(starts) // 4]
        wait_s = self._settings.straggler_wait_s
        settle_s = max(self._settings.settle_s, min(spread_s / 200, wait_s))
        is_busy = any(
            now - at.changed_at < (wait_s if sources.is_unfinished(at.name) else settle_s) or at.is_unfinished
            for at in self.arrivals.values()
        )
        longest_s = max(wait_s, min(spread_s / 5, _LONGEST_GATHERING_S))
        return [] if is_busy and all(now - at.found_at < longest_s for at in ready) else ready

    def done(self, arrival: Arrival, now: float) -> None:
        """A refused file stays out of the ledger, so that it is tried again after a restart with other settings."""
        arrival.done_at = now
        arrival.contents = []
        if arrival.is_growing:
            del self.arrivals[arrival.name]
        elif not arrival.fault:
            self._ledger.add_file(arrival.key, arrival.changed_ns)

    def _attend(self, arrival: Arrival, spool: Spool, now: float) -> None:
        still_s = now - arrival.changed_at
        wait_s = self._settings.straggler_wait_s
        if arrival.is_unfinished and still_s >= wait_s:
            self._examine(arrival, spool, is_final=True)
        elif not arrival.is_examined and still_s >= self._settings.settle_s:
            self._examine(arrival, spool, is_final=still_s >= wait_s)
        elif not arrival.is_examined and now - arrival.found_at >= wait_s:
            self._examine(arrival, spool, is_growing=True)
            # A packed file is of no use before its end, and is not unpacked again at every scan.
            if arrival.is_unfinished:
                arrival.found_at = now

    def _examine(self, arrival: Arrival, spool: Spool, is_final: bool = False, is_growing: bool = False) -> None:
        """A file that grows without end, like a log, gives its whole lines so far.

        If it `is_final`, it has been waited for, and what it holds now is all that can be used.
        """
        arrival.is_examined = True
        arrival.is_unfinished = False
        arrival.is_growing = is_growing
        arrival.contents = []
        faults = []
        path = self.path / arrival.name
        try:
            members = list(sources.sources_of(path, spool))
        except OSError as error:
            members = []
            faults = [error.strerror or str(error)]
        for source in members:
            extent = contents.measure(source)
            member = source.name.removeprefix(str(path)).lstrip("/")
            is_open = extent.open_line and not member and extent.size == source.size  # a packed file's end is marked
            if is_open and (is_growing or (is_final and extent.fault)):
                if extent.fault and is_final:
                    faults.append(extent.fault)
                source = contents.part(source, 0, extent.size - extent.open_line)
                extent = contents.measure(source)
            elif extent.fault and not extent.open_line:
                faults.append(f"{member}: {extent.fault}" if member else extent.fault)
                continue
            elif is_open and not is_final:
                arrival.is_unfinished = True
            arrival.contents.append(Content.of(source, extent, self._feed))
        arrival.is_unfinished |= bool(faults) and not is_final
        arrival.fault = faults[0] if faults and is_final else None

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        """Links to folders are not followed."""
        waiting = [""]
        while waiting:
            within = waiting.pop()
            try:
                with os.scandir(self.path / within) as listing:
                    entries = list(listing)
            except OSError as error:
                if not (within and isinstance(error, FileNotFoundError)):
                    self.unlisted[within or str(self.path)] = error.strerror or str(error)
                continue
            for entry in entries:
                try:
                    if entry.is_dir(follow_symlinks=False):
                        if not entry.name.startswith(".") and entry.name != "lost+found":
                            waiting.append(f"{within}{entry.name}/")
                    elif entry.is_file() and entry.path not in self._own:
                        yield within + entry.name, entry.stat()
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ELOOP):  # a link that leads to no file
                        self.unlisted[within + entry.name] = error.strerror or str(error)


def _is_temporary(name: str, status: os.stat_result) -> bool:
    """rsync writes under a hidden name."""
    return not status.st_size or sources.is_unfinished(name) or Path(name).name.startswith(".")
