"""Tells a file's format from its content, and hands it to that format's reader."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from femtowatch.feeds import tr196
from femtowatch.feeds.json import jsonlines
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.storage.lines import Lines, line_blocks
from femtowatch.feeds.storage.sources import is_archive
from femtowatch.feeds.storage.text import Recoder
from femtowatch.feeds.tables import frames
from femtowatch.feeds.tables.header import MAX_TITLE_LINES, Layout, layout_of
from femtowatch.feeds.xml import mro
from femtowatch.topics.decode import ReportDecoder

MRO = "MRO XML"
HEAD_BYTES = 4 << 10  # enough to tell a format by

_XML = re.compile(rb"\s*<(?:\?xml|!DOCTYPE|!--|(?:\w+:)?" + mro.ROOT.encode() + b")")
_JSON = re.compile(rb'^[ \t]*\{\s*"', re.MULTILINE)
_JSON_DOCUMENT = re.compile(rb'\s*(?:\[\s*\{\s*"|\{\s*\n\s*")')


class Opened(NamedTuple):
    name: str  # what the file is, in words
    pieces: Iterator[Piece]  # in the file's own order
    layout: Layout | None = None  # of a table


def opened(
    blocks: Iterator[bytes],
    file_name: str,
    recoder: Recoder,
    settings: FeedSettings,
    decoder: ReportDecoder,
    mro_decoder: ReportDecoder,
) -> Opened:
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if head.startswith(frames.PARQUET):
        layout, pieces = frames.parquet(blocks, decoder, settings)
        return Opened(f"Parquet, {layout.described()}", pieces, layout)
    if is_archive(head):
        raise Unreadable("an archive or a workbook cannot be read from a pipe: give its path")
    if settings.encoding or not _JSON.search(head, 0, HEAD_BYTES):  # JSON is UTF-8 by its standard
        blocks = recoder.blocks(blocks)
    head = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
    if not settings.scan_mapping and tr196.is_dump(head[:HEAD_BYTES]):
        return Opened(tr196.NAME, tr196.pieces(chain([head], blocks), decoder))
    if _XML.match(head):
        return Opened(MRO, mro.pieces(chain([head.lstrip()], blocks), mro_decoder, file_name))
    try:
        return _of_lines(line_blocks(chain([head], blocks)), settings, decoder)
    except Unreadable:
        if _JSON_DOCUMENT.match(head):
            raise Unreadable("one JSON document: write one object per line, as `jq -c` does") from None
        raise


def _of_lines(blocks: Iterator[Lines], settings: FeedSettings, decoder: ReportDecoder) -> Opened:
    """JSON Lines or CSV, below any title."""
    above: dict[int, Layout] = {}  # by line
    filled = ((lines, at, line) for lines in blocks for at, line in enumerate(lines) if line.strip())
    for lines, at, line in islice(filled, MAX_TITLE_LINES + 1):
        if _JSON.match(line):
            title = Piece(refused=[(number, "not a JSON object") for number in above])
            rest = jsonlines.pieces(chain([lines.without_first(at)], blocks), decoder, settings)
            return Opened("foreign JSON Lines" if settings.foreign else "JSON Lines", chain([title], rest))
        layout = above[lines.first + at] = layout_of(line.decode(errors="replace"), settings.columns)
        if not layout.lack():
            from femtowatch.feeds.tables import csv_table, table  # a feed of JSON has no use for Arrow's memory

            rows = csv_table.blocks(chain([lines.without_first(at + 1)], blocks), layout)
            return Opened(f"CSV, {layout.described()}", table.pieces(rows, layout, decoder, settings), layout)
    if not above:
        return Opened("empty", iter(()))
    number, layout = max(above.items(), key=lambda pair: len(pair[1].used))
    if len(layout.used) < 2:
        raise Unreadable(
            "not JSON Lines, MRO XML, or a table of reports, "
            "whose header would be ts,ue,serving,cell,rsrp, or be given in [columns]"
        )
    raise Unreadable(f"the CSV header has {layout.lack()}", number)
