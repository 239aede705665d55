"""Tells a file's format from its content, and hands it to that format's reader."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from femtowatch.feeds import tr196
from femtowatch.feeds.json import jsonlines
from femtowatch.feeds.json.mapping import plain_decoder
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.storage.lines import Lines, line_blocks
from femtowatch.feeds.storage.sources import is_archive
from femtowatch.feeds.storage.text import UTF_8, Recoder, check_encoding
from femtowatch.feeds.tables import frames
from femtowatch.feeds.tables.header import MAX_TITLE_LINES, Layout, check_columns, layout_of
from femtowatch.feeds.tables.table import Table
from femtowatch.feeds.xml import mro
from femtowatch.topics.repeated_hour import RepeatedHour

MRO = "MRO XML"
HEAD_BYTES = 4 << 10  # enough to tell a format by

_XML = re.compile(rb"\s*<(?:\?xml|!DOCTYPE|!--|(?:\w+:)?" + mro.ROOT.encode() + b")")
_JSON = re.compile(rb'^[ \t]*\{\s*"', re.MULTILINE)
_JSON_DOCUMENT = re.compile(rb'\s*(?:\[\s*\{\s*"|\{\s*\n\s*")')
_NO_FEED = "not JSON Lines, MRO XML, or a table of reports"


class Opened(NamedTuple):
    name: str  # what the file is, in words
    pieces: Iterator[Piece]  # in the file's own order
    layout: Layout | None = None  # of a table
    recoder: Recoder | None = None  # of text

    @property
    def described(self) -> str:
        """With the encoding, which may show only as the file is read."""
        encoding = self.recoder.encoding if self.recoder else None
        return f"{self.name}, read as {encoding}" if encoding and not encoding.startswith(UTF_8) else self.name


class Readers:
    """The readers of one run, which share its decoders."""

    def __init__(self, settings: FeedSettings, key: bytes) -> None:
        check_columns(settings.columns)
        check_encoding(settings.encoding)
        self.settings = settings
        self.decoder = plain_decoder(settings, key)
        self.mro_decoder = plain_decoder(FeedSettings(unit=mro.UNIT, zone=settings.zone), key)
        self.mro_decoder.skipped = self.skipped = self.decoder.skipped

    def open(self, blocks: Iterator[bytes], file_name: str, start: float = 0.0) -> Opened:
        """`start` is needed if the file begins in an hour's second pass."""
        opened = self._open(blocks, file_name)
        return opened._replace(pieces=self._on_own_clock(opened.pieces, RepeatedHour(start)))

    def _on_own_clock(self, pieces: Iterator[Piece], repeated_hour: RepeatedHour) -> Iterator[Piece]:
        """Files are read in turns, and a local time must continue its own file."""
        while True:
            self.decoder.repeated_hour = self.mro_decoder.repeated_hour = repeated_hour
            if (piece := next(pieces, None)) is None:
                return
            yield piece

    def _open(self, blocks: Iterator[bytes], file_name: str) -> Opened:
        head = next(blocks, b"")
        blocks = chain([head], blocks)
        if head.startswith(frames.PARQUET):
            layout, pieces = frames.parquet(blocks, self.decoder, self.settings)
            return Opened(f"Parquet, {layout.described()}", pieces, layout)
        if is_archive(head):
            raise Unreadable("an archive or a workbook cannot be read from a pipe: give its path")
        recoder = Recoder(self.settings.encoding)
        if self.settings.encoding or not _JSON.search(head, 0, HEAD_BYTES):  # JSON is UTF-8 by its standard
            blocks = recoder.blocks(blocks)
        return self._open_text(blocks, file_name)._replace(recoder=recoder)

    def _open_text(self, blocks: Iterator[bytes], file_name: str) -> Opened:
        head = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        if not self.settings.scan_mapping and tr196.is_dump(head[:HEAD_BYTES]):
            return Opened(tr196.NAME, tr196.pieces(chain([head], blocks), self.decoder))
        if _XML.match(head):
            return Opened(MRO, mro.pieces(chain([head.lstrip()], blocks), self.mro_decoder, file_name))
        try:
            return self._open_lines(line_blocks(chain([head], blocks)))
        except Unreadable:
            if _JSON_DOCUMENT.match(head):
                raise Unreadable("one JSON document: write one object per line, as `jq -c` does") from None
            raise

    def _open_lines(self, blocks: Iterator[Lines]) -> Opened:
        above: list[tuple[int, str]] = []
        likeliest = 0, Layout(",", [])
        for lines in blocks:
            for at, line in filter(lambda pair: pair[1].strip(), enumerate(lines)):
                if _JSON.match(line):
                    rest = jsonlines.pieces(chain([lines.without_first(at)], blocks), self.decoder, self.settings)
                    name = "foreign JSON Lines" if self.settings.foreign else "JSON Lines"
                    return Opened(name, chain([Piece(refused=above)], rest))
                layout = layout_of(line.decode(errors="replace"), self.settings.columns)
                if not layout.lack():
                    below = chain([lines.without_first(at + 1)], blocks)
                    return Opened(f"CSV, {layout.described()}", self._csv(below, layout), layout)
                likeliest = max(likeliest, (lines.first + at, layout), key=lambda pair: pair[1].known_columns())
                above.append((lines.first + at, "not a JSON object"))
                if len(above) > MAX_TITLE_LINES:
                    raise _no_feed(*likeliest)
        if above:
            raise _no_feed(*likeliest)
        return Opened("empty", iter(()))

    def _csv(self, blocks: Iterator[Lines], layout: Layout) -> Iterator[Piece]:
        from femtowatch.feeds.tables import arrow, csv_table  # a feed of JSON has no use for Arrow's memory

        return arrow.pieces(csv_table.blocks(blocks, layout), Table(layout, self.decoder, self.settings))


def _no_feed(line: int, layout: Layout) -> Unreadable:
    if layout.known_columns() < 2:
        return Unreadable(f"{_NO_FEED}, whose header would be ts,ue,serving,cell,rsrp, or be given in [columns]")
    return Unreadable(f"the CSV header has {layout.lack()}", line)
