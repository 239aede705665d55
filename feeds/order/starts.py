"""Finds when each file begins, ahead of its turn. What is wrong with a file is told when it is read.

A file that begins in the second pass through the hour that repeats when clocks go back looks like one of the first
pass. It is told by a file before it, in order of name, that already holds the same stretch from one of its serving
cells or sensors.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from statistics import median
from typing import NamedTuple

from femtowatch.feeds.formats import HEAD_BYTES, MRO
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.reader import Reader
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import BLOCK_BYTES, Source, Unreadable
from femtowatch.feeds.xml import mro
from femtowatch.topics import times
from femtowatch.topics.repeated_hour import sources_of

_PEEK_ROWS = 3
_LONGEST_FILE_S = 86_400
_OVERLAP_S = 120.0  # one file may begin this long before the last one ends, through late reports


class Start(NamedTuple):
    ts: float = 0.0  # going by the file's first rows; 0 if it has none
    is_table: bool = False
    is_mro: bool = False


def of_one(source: Source, reader: Reader, expected: float = 0.0) -> Start:
    if source.live:  # a pipe cannot be read twice
        return Start()
    with suppress(Unreadable):
        if ts := mro.first_time(source.head(HEAD_BYTES), reader.mro_decoder, _PEEK_ROWS):
            return Start(ts, is_mro=True)
    first_times = []
    opened = reader.open(source, expected, HEAD_BYTES)
    for piece in opened.pieces:
        first_times += piece.times.tolist()
        if len(first_times) >= _PEEK_ROWS:
            break
    return Start(min(first_times, default=0.0), bool(opened.layout), opened.name == MRO)


def of_all(files: list[Source], settings: FeedSettings, after: float) -> list[Start]:
    """`after` is the event time that an earlier run reached."""
    reader = Reader(settings)
    zone = times.zone_named(settings.zone)
    starts = [of_one(source, reader, after) for source in files]
    doubtful = {start.ts: repeat_s for start in starts if (repeat_s := _repeat_s(start.ts, zone))}
    reached: dict[str, float] = defaultdict(float)  # how far each source has come in the first pass
    for number, (start, _, _) in sorted(enumerate(starts), key=lambda file: file[1].ts in doubtful):
        if not any(0 <= other - start < _LONGEST_FILE_S for other in doubtful):
            continue
        pieces = reader.open(files[number], after, BLOCK_BYTES).pieces
        if not (held := [(source, ts) for source, ts in _rows(pieces) if _repeat_s(ts, zone)]):
            continue
        early = min(median(ts for _, ts in held), start + _OVERLAP_S)
        repeat_s = doubtful.get(start, 0.0)
        # Another year's change is no rival.
        if any(0 <= reached[source] - early < repeat_s for source, _ in held):
            # A file whose times name their zone still begins when it says.
            starts[number] = of_one(files[number], reader, start + repeat_s)
        else:
            for source, ts in held:
                reached[source] = max(reached[source], ts)
    return starts


def _repeat_s(ts: float, zone: tzinfo) -> float:
    """How much later the local time of `ts` comes again; 0 if it does not."""
    return datetime.fromtimestamp(int(ts), zone).replace(fold=1).timestamp() - int(ts)


def _rows(pieces: Iterable[Piece]) -> Iterator[tuple[str, float]]:
    for piece in pieces:
        batch = piece.reports
        yield from zip(sources_of(batch.names, batch.serving, batch.eci), batch.ts.tolist(), strict=True)
        yield from ((observation.sensor, observation.ts) for observation in piece.observations)
