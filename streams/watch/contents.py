"""What a file holds once it is unpacked: whether that is whole, and how much of it is new."""

import codecs
import io
import math
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import orjson
import xxhash

from femtowatch.feeds.order import starts
from femtowatch.feeds.reader import Reader
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Source, Stream, Unreadable
from femtowatch.feeds.tables import frames
from femtowatch.feeds.tables.header import MAX_TITLE_LINES
from femtowatch.feeds.xml import mro
from femtowatch.streams.watch.ledger import Used

_END_BYTES = 64 << 10  # looked at, at each end
_XML_PROLOGUE_BYTES = 256
_ROOT = mro.ROOT.encode()
_SEPARATOR = re.compile(rb"[,;\t|]")
_COMPARED_ROWS = 20
_CUT_LINE = "its last line breaks off"


class Extent(NamedTuple):
    """A source, read to its end."""

    size: int
    digest: int
    head: bytes
    fault: str | None  # why it is certainly not whole
    open_line: int  # bytes of a last line that may yet go on


def measure(source: Source) -> Extent:
    digest = xxhash.xxh3_64()
    size = 0
    head = b""
    tail = b""
    try:
        for block in Stream(source).blocks():
            digest.update(block)
            size += len(block)
            head = head or block[:_END_BYTES]
            tail = (tail + block[-_END_BYTES:])[-_END_BYTES:]
    except Unreadable as error:
        return Extent(size, 0, b"", str(error), 0)
    return Extent(size, digest.intdigest(), head, *_ending(head.removeprefix(codecs.BOM_UTF8), tail, size))


def _ending(head: bytes, tail: bytes, size: int) -> tuple[str | None, int]:
    if head.lstrip().startswith(b"<"):
        is_cut = b"</" + _ROOT + b">" not in tail and (_ROOT in head or size < _XML_PROLOGUE_BYTES)
        return "the XML breaks off" if is_cut else None, 0
    if head.startswith(frames.PARQUET):
        return None if tail.endswith(frames.PARQUET) else "the Parquet file breaks off", 0
    *before, last = (tail + b".").splitlines()[-_COMPARED_ROWS:]
    last = last[:-1].lstrip(b"\0")  # the second byte of a line end in UTF-16
    if not last.lstrip().startswith(b"{"):
        # Nothing marks the end of a CSV file, but a row with fewer fields than any before it is not complete.
        fields = [len(_SEPARATOR.findall(row)) for row in (*filter(None, before), last)]
        return _CUT_LINE if last and fields[-1] < min(fields[:-1], default=0) else None, len(last)
    try:
        orjson.loads(last)
    except orjson.JSONDecodeError:
        return _CUT_LINE, len(last)
    return None, 0


@dataclass(frozen=True, slots=True)
class Content:
    """A file, or a member of a bundle, that is ready to be read."""

    source: Source  # as long as it was when it was found: what is appended since is for a later reading
    used: Used  # what the ledger will hold; its start is 0 if there is no report
    key: int  # of text, a digest up to the first report, which stays the same as the file grows
    header: bytes  # the text before that report

    @classmethod
    def of(cls, source: Source, extent: Extent, settings: FeedSettings) -> "Content":
        start = starts.of_one(source, reader := Reader(settings)).ts
        lines = _up_to_first_report(extent.head, reader) if start and _ROOT not in extent.head else []
        key = xxhash.xxh3_64_intdigest(b"".join(lines)) if lines else extent.digest
        return cls(source, Used(start, extent.size, extent.digest), key, b"".join(lines[:-1]))

    def unread(self, before: Used | None, horizon: float) -> Source | None:
        """All of it, the lines that were added or completed since `before` was read, or nothing."""
        if not before:
            return None if 0 < self.used.start <= horizon else self.source
        if self.used.size < before.size or self.used.digest == before.digest:
            return None
        if (read := measure(part(self.source, 0, before.size))).digest != before.digest:
            return self.source
        had_ended = not read.open_line or measure(part(self.source, before.size, before.size + 1)).head in b"\r\n"
        return part(self.source, before.size - (0 if had_ended else read.open_line), self.used.size, self.header)


def part(source: Source, first: int, end: int, header: bytes = b"") -> Source:
    """Some of a source's unpacked bytes, under a header."""
    return replace(source, open_stored=partial(_Part, source, first, end, header), max_bytes=math.inf)


class _Part:
    def __init__(self, source: Source, first: int, end: int, header: bytes) -> None:
        self._blocks = Stream(source).blocks()  # which limits their size
        self._ready = io.BytesIO(header)
        self._first = first  # both from the start of the next block
        self._end = end

    def read1(self, size: int) -> bytes:
        while not (data := self._ready.read(size)) and self._end > 0 and (block := next(self._blocks, b"")):
            self._ready = io.BytesIO(block[max(self._first, 0) : self._end])
            self._first -= len(block)
            self._end -= len(block)
        return data


def _up_to_first_report(head: bytes, reader: Reader) -> list[bytes]:
    """Empty if the content is not text."""
    lines = head.splitlines(keepends=True)[: MAX_TITLE_LINES + 2]
    for count, text in enumerate(accumulate(lines), 1):
        if starts.of_one(Source("", partial(io.BytesIO, text)), reader).ts:
            return [*lines[: count - 1], lines[count - 1].rstrip()]
    return []
