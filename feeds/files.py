"""Files, folders and pipes as one feed, streamed and merged by time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from femtowatch.feeds import outgoing
from femtowatch.feeds.formats import MRO
from femtowatch.feeds.json.scans import as_scans
from femtowatch.feeds.order import merge, starts
from femtowatch.feeds.order.sorting import in_order
from femtowatch.feeds.outgoing import Message
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.reader import FileRefusal, Reader
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage import sources
from femtowatch.feeds.storage.byte_streams import BLOCK_BYTES, Source
from femtowatch.feeds.storage.spool import Spool
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import SensorMessage
from femtowatch.topics.pseudonyms import UNSTORED_KEY

_BLOCK_BYTES = BLOCK_BYTES
# With many files open at once, each is read in smaller blocks.
_ALL_BLOCKS_BYTES = 64 << 20
_MIN_BLOCK_BYTES = 32 << 10
_PERIOD_S = 900  # of MRO files
_LATE_ROWS_S = 60

Paths = Iterable[str | Path | Source]
_Encode = Callable[[Piece], Piece]


class NothingToRead(InputError):
    """The files have no fault, and no report or scan either. It is raised after the last chunk."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """One stretch of the feed, with what was left out since the last."""

    reports: ReportBatch
    observations: list[SensorMessage]
    refusals: list[FileRefusal]
    dropped: dict[str, int]  # levels, by reason
    progress: float  # the share of the files' bytes read; 0 for a pipe
    skipped: dict[str, int]  # files and reports that are no fault, by kind


class Feed:
    """Raises InputError for a missing path, for a unit in doubt, and if no file can be used.

    If `lenient`, a file's fault is only ever a refusal. `after` is the event time that an earlier run reached.
    """

    def __init__(
        self, paths: Paths, settings: FeedSettings, key: bytes = UNSTORED_KEY, lenient: bool = False, after: float = 0.0
    ) -> None:
        self._sources = sources.find(paths, leave_out=filter(None, [settings.cells]))
        self._settings = settings
        self._after = after
        self.reader = Reader(settings, key, lenient, is_alone=len(self._sources) == 1)

    def chunks(self) -> Iterator[Chunk]:
        reader = self.reader
        size = sum(source.size for source in self._sources)
        told = Counter[str]()
        for piece in self._merged(None):
            levels = reader.dropped() - told
            others = reader.skipped - told
            told += levels + others
            progress = sum(reader.bytes_read.values()) / (size or 1)
            yield Chunk(piece.reports, piece.observations, reader.new_refusals(), levels, progress, others)

    def messages(self, inventory: Inventory, on_refusal: Callable[[FileRefusal], None]) -> Iterator[list[Message]]:
        """The same feed as messages in our own format, in dBm, for publishing."""
        settings = self._settings
        verbatim = settings.unit in (None, "dbm") and settings.zone == "UTC" and not settings.time_format
        for piece in self._merged(partial(outgoing.with_lines, verbatim=verbatim)):
            for refusal in self.reader.new_refusals():
                on_refusal(refusal)
            if piece:
                yield outgoing.messages(piece, inventory)

    def _merged(self, encode: _Encode | None) -> Iterator[Piece]:
        reader = self.reader
        if reader.is_alone:
            yield from self._pieces(self._sources[0], self._after, _BLOCK_BYTES, encode)
        else:
            yield from merge.by_time(self._files(encode))
        is_empty = not (reader.rows or reader.lenient)
        if is_empty and reader.unusable:
            raise InputError(str(reader.unusable[0]))
        if reader.refusals or +reader.skipped:
            yield Piece()
        if is_empty:
            found = "; ".join(f"{number:,} × {kind}" for kind, number in (+reader.skipped).items())
            raise NothingToRead(f"no periodic reports or scans, only {found}")

    def _files(self, encode: _Encode | None) -> Iterator[tuple[float, Iterator[Piece]]]:
        """When the merge needs each file, and its parts."""
        spool = Spool()
        for source, start in zip(self._sources, starts.of_all(self._sources, self._settings, self._after), strict=True):
            # A file that is sorted is read in one turn, so its blocks do not wait in memory beside the others'.
            share = _ALL_BLOCKS_BYTES if start.is_table or start.is_mro else _ALL_BLOCKS_BYTES // len(self._sources)
            parts = self._pieces(source, start.ts, min(_BLOCK_BYTES, max(_MIN_BLOCK_BYTES, share)), encode)
            if start.is_table:  # its first time is known only once all of it is read
                yield spool.keep(parts)
            else:  # its other rows may be from earlier in the period of the first
                yield start.ts // _PERIOD_S * _PERIOD_S - _LATE_ROWS_S, filter(None, parts)

    def _pieces(self, source: Source, start: float, block_bytes: int, encode: _Encode | None) -> Iterator[Piece]:
        name, pieces, layout = self.reader.open(source, start, block_bytes)
        if not encode:
            pieces = map(Piece.without_ids, pieces)
        # JSON Lines and pipes are a record of arrival, and the watermark tells wrong clocks by that order.
        if name == MRO or (layout and not source.live):
            pieces = in_order(pieces, rejoin=bool(layout and not layout.wide))
        if layout and layout.of_scans:
            pieces = map(as_scans, pieces)
        yield from map(encode, pieces) if encode else pieces


def read(paths: Paths, settings: FeedSettings | None = None, key: bytes = UNSTORED_KEY) -> Iterator[Chunk]:
    """`paths` are files, folders or `-`. Phone ids become pseudonyms under `key`."""
    return Feed(paths, settings or FeedSettings(), key).chunks()
