"""Files, folders and pipes as one feed, streamed and merged by time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from femtowatch.feeds.formats import HEAD_BYTES, MRO, Opened, Readers
from femtowatch.feeds.json.scans import as_scans
from femtowatch.feeds.order import merge, second_pass
from femtowatch.feeds.order.sorting import Sorter
from femtowatch.feeds.outgoing import Message, outgoing
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage import sources
from femtowatch.feeds.storage.byte_streams import Damaged, Source, Stream, Unreadable
from femtowatch.feeds.storage.spool import Spool
from femtowatch.feeds.units import UnitCheck
from femtowatch.feeds.xml import mro
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import UNSTORED_KEY, BadFeedGuard
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import SensorMessage
from femtowatch.topics.times import zone_named

NO_MEASUREMENT = "no measurement"
NO_CELL_ID = "level with no cell id"
NO_REPORT = "file with no report"

_BLOCK_BYTES = 1 << 20
# With many files open at once, each is read in smaller blocks.
_ALL_BLOCKS_BYTES = 64 << 20
_MIN_BLOCK_BYTES = 32 << 10
_PEEK_ROWS = 3
_LEAST_JUDGED_ROWS = 100
_PERIOD_S = 900  # of MRO files
_LATE_ROWS_S = 60
_NOTHING = Piece()

Paths = Iterable[str | Path | Source]


class NothingToRead(InputError):
    """The files have no fault, and no report or scan either. It is raised after the last chunk."""


class FileRefusal(NamedTuple):
    file: str
    line: int  # 0 for the file as a whole
    reason: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Chunk:
    """One stretch of the feed, with what was left out since the last."""

    reports: ReportBatch
    observations: list[SensorMessage]
    refusals: list[FileRefusal] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # levels, by reason
    progress: float = 0.0  # the share of the files' bytes read; 0 for a pipe
    skipped: dict[str, int] = field(default_factory=dict)  # files and reports that are no fault, by kind


class Feed:
    """Raises InputError for a missing path, for a unit in doubt, and if no file can be used.

    If `lenient`, a file's fault is only ever a refusal. `after` is the event time that an earlier run reached.
    """

    def __init__(
        self, paths: Paths, settings: FeedSettings, key: bytes = UNSTORED_KEY, lenient: bool = False, after: float = 0.0
    ) -> None:
        self._sources = sources.find(paths, leave_out=filter(None, [settings.cells]))
        self._readers = Readers(settings, key)
        self._lenient = lenient
        self._after = max(after, 0.0)
        self._size = sum(source.size for source in self._sources)
        self._block_bytes = min(_BLOCK_BYTES, max(_MIN_BLOCK_BYTES, _ALL_BLOCKS_BYTES // (len(self._sources) or 1)))
        self._refusals: list[FileRefusal] = []
        self._bytes_read = self._rows = 0
        self.unusable: list[FileRefusal] = []  # the files that were refused, whole or from some line on
        self.formats: Counter[str] = Counter()  # how many files of each have been read

    def chunks(self) -> Iterator[Chunk]:
        # The counts as last told.
        dropped = Counter[str]()
        skipped = Counter[str]()
        for piece in self._merged(lambda piece: piece):
            dropped.update(levels := self._dropped() - dropped)
            skipped.update(others := self._readers.skipped - skipped)
            progress = min(1.0, self._bytes_read / self._size) if self._size else 0.0
            yield Chunk(piece.reports, piece.observations, self._new_refusals(), dict(levels), progress, dict(others))

    def messages(self, inventory: Inventory, on_refusal: Callable[[FileRefusal], None]) -> Iterator[list[Message]]:
        settings = self._readers.settings
        verbatim = settings.unit in (None, "dbm") and settings.zone == "UTC" and not settings.time_format
        for part in self._merged(partial(outgoing, inventory=inventory, verbatim=verbatim)):
            for refusal in self._new_refusals():
                on_refusal(refusal)
            if part.messages:
                yield part.messages

    def _dropped(self) -> Counter[str]:
        """Levels so far, by reason."""
        one = self._readers.decoder
        other = self._readers.mro_decoder
        return Counter({NO_MEASUREMENT: one.unmeasured + other.unmeasured, NO_CELL_ID: one.unnamed + other.unnamed})

    def _new_refusals(self) -> list[FileRefusal]:
        refusals = self._refusals
        self._refusals = []
        return refusals

    def _merged(self, shape: Callable[[Piece], merge.T]) -> Iterator[merge.T]:
        if len(self._sources) == 1:
            yield from map(shape, self._pieces(self._sources[0], self._after, _BLOCK_BYTES))
        else:
            starts = _starts(self._sources, self._readers.settings, self._after)
            spool = Spool()
            files = [
                self._file(source, start, shape, spool) for source, start in zip(self._sources, starts, strict=True)
            ]
            yield from merge.by_time(files)
        if self.unusable and not (self._rows or self._lenient):
            raise InputError(str(self.unusable[0]))
        if self._refusals or self._readers.skipped.total():
            yield shape(Piece())
        if not (self._rows or self._lenient):
            found = "; ".join(f"{number:,} × {kind}" for kind, number in (+self._readers.skipped).items())
            raise NothingToRead(f"no periodic reports or scans, only {found}")

    def _file(
        self, source: Source, start: "_Start", shape: Callable[[Piece], merge.T], spool: Spool
    ) -> tuple[float, Callable[[], Iterator[merge.T]]]:
        """When the merge needs a file, and its parts. A table's first time is known only once all of it is read."""
        # A file that is sorted is read in one turn, so its blocks do not wait in memory beside the others'.
        block_bytes = _BLOCK_BYTES if start.of_table or start.of_mro else self._block_bytes
        parts = map(shape, filter(None, self._pieces(source, start.ts, block_bytes)))
        if not start.of_table:
            return _due(start.ts), partial(iter, parts)
        first = next(parts, None)
        kept = spool.keep(chain([first], parts) if first else ())
        return float(first.times[0]) if first else 0.0, partial(iter, kept)

    def _pieces(self, source: Source, start: float, block_bytes: int) -> Iterator[Piece]:
        """One file's content. A file that cannot be used, or not to its end, is a refusal."""
        try:
            opened = self._readers.open(self._blocks(source, block_bytes), source.name, start)
        except Unreadable as error:
            self._give_up(source, error)
            return
        pieces = self._checked(source, opened)
        layout = opened.layout
        # JSON Lines and pipes are a record of arrival, and the watermark tells wrong clocks by that order.
        if opened.name == MRO or (layout and not source.live):
            pieces = _sorted(pieces, Sorter(rejoin=bool(layout and not layout.wide)))
        yield from map(as_scans, pieces) if layout and layout.of_scans else pieces

    def _checked(self, source: Source, opened: Opened) -> Iterator[Piece]:
        guard = BadFeedGuard(may_be_foreign=opened.name.endswith("JSON Lines"))
        check = UnitCheck(self._readers.decoder, self._readers.settings.unit, source.name)
        name = None
        rows = 0
        try:
            check.begin()
            for piece in opened.pieces:
                self._judge(check.end)
                if opened.name.endswith("JSON Lines") and _runs_backwards(piece.times):
                    raise Unreadable("its times run backwards: sort each file by time")
                reasons = [f"line {line}: {why}" for line, why in piece.refused]
                _guarded(partial(guard.note, len(piece), reasons))
                self._refusals += [FileRefusal(source.name, *refusal) for refusal in piece.refused]
                self._rows = self._rows + len(piece)
                rows = rows + len(piece)
                if piece or piece.refused:
                    yield piece
                check.begin()
            self._judge(partial(check.end, last=True))
            _guarded(guard.finish)
            if not rows:
                self._readers.skipped[NO_REPORT] += 1
        except mro.NotPeriodic as kind:
            name = str(kind)
            self._readers.skipped[name] += 1
        except Unreadable as error:
            self._give_up(source, error)
        self.formats[name or opened.described] += 1

    def _judge(self, unit_check: Callable[[], None]) -> None:
        """A unit in doubt stops the whole run, since it is a setting of all the files."""
        _guarded(unit_check) if self._lenient else unit_check()

    def _give_up(self, source: Source, error: Unreadable) -> None:
        refusal = FileRefusal(source.name, error.line, str(error))
        if len(self._sources) == 1 and not (self._lenient or isinstance(error, Damaged)):
            raise InputError(str(refusal)) from None
        self._refusals.append(refusal)
        self.unusable.append(refusal)

    def _blocks(self, source: Source, size: int) -> Iterator[bytes]:
        stream = Stream(source)
        counted = 0
        while block := stream.block(size):
            read = min(stream.stored_bytes_read, source.size)
            self._bytes_read = self._bytes_read + read - counted
            counted = read
            yield block


def _sorted(pieces: Iterator[Piece], sorter: Sorter) -> Iterator[Piece]:
    """Empty pieces come first, with which progress and refusals are told meanwhile."""
    for piece in pieces:
        sorter.add(piece)
        yield _NOTHING
    yield from sorter.pieces()


def _runs_backwards(times: np.ndarray) -> bool:
    """The watermark would take such rows for late ones. Even at random, only half are before the one above."""
    return len(times) > _LEAST_JUDGED_ROWS and (np.diff(times) < 0).mean() > 0.75


def _guarded(judge: Callable[[], None]) -> None:
    try:
        judge()
    except InputError as error:
        raise Unreadable(str(error)) from None


def _due(start: float) -> float:
    """When to open a file whose first rows are at `start`. Its other rows may be from earlier in that period."""
    return start // _PERIOD_S * _PERIOD_S - _LATE_ROWS_S


class _Start(NamedTuple):
    ts: float  # going by the file's first rows; 0 if it has none
    of_table: bool
    of_mro: bool


def start_of(source: Source, settings: FeedSettings, after: float = 0.0) -> float:
    """The time of a file's first rows, or 0."""
    return _start(source, Readers(settings, UNSTORED_KEY), after).ts


def _starts(files: list[Source], settings: FeedSettings, after: float) -> list[_Start]:
    """When each file begins."""
    scratch = Readers(settings, UNSTORED_KEY)
    starts = [_start(source, scratch, after) for source in files]
    later = second_pass.starts(
        [start.ts for start in starts], zone_named(settings.zone), lambda n: _preview(files[n], scratch, after).pieces
    )
    # A file whose times name their zone begins when it says.
    return [_start(files[n], scratch, later[n]) if n in later else start for n, start in enumerate(starts)]


def _start(source: Source, readers: Readers, expected: float) -> _Start:
    with suppress(Unreadable):
        head = b"" if source.live else Stream(source).block(HEAD_BYTES)
        if first_times := mro.first_times(head, readers.mro_decoder, _PEEK_ROWS):
            return _Start(min(first_times), of_table=False, of_mro=True)
    times: list[float] = []
    opened = _preview(source, readers, expected)
    for piece in opened.pieces:
        if len(times := times + piece.times.tolist()) >= _PEEK_ROWS:
            break
    return _Start(min(times, default=0.0), opened.layout is not None, opened.name == MRO)


def _preview(source: Source, readers: Readers, start: float) -> Opened:
    """A file's content ahead of its turn, in small pieces at first. What is wrong with it is told when it is read."""

    def until_fault(pieces: Iterator[Piece]) -> Iterator[Piece]:
        guard = BadFeedGuard()
        with suppress(InputError):
            for piece in pieces:
                guard.note(len(piece), [reason for _, reason in piece.refused])
                yield piece

    if not source.live:  # a pipe cannot be read twice
        sizes = (min(_BLOCK_BYTES, HEAD_BYTES << min(step, 16)) for step in count())
        with suppress(InputError):
            opened = readers.open(takewhile(bool, map(Stream(source).block, sizes)), source.name, start)
            return opened._replace(pieces=until_fault(opened.pieces))
    return Opened("", iter(()))


def read(paths: Paths, settings: FeedSettings | None = None, key: bytes = UNSTORED_KEY) -> Iterator[Chunk]:
    """`paths` are files, folders or `-`. Phone ids become pseudonyms under `key`."""
    return Feed(paths, settings or FeedSettings(), key).chunks()


def messages(
    paths: Paths,
    settings: FeedSettings,
    inventory: Inventory,
    on_refusal: Callable[[FileRefusal], None] | None = None,
) -> Iterator[list[Message]]:
    """The same feed as messages in our own format, in dBm, for publishing."""
    return Feed(paths, settings).messages(inventory, on_refusal or (lambda refusal: None))
