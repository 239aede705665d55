"""MRO XML: the measurement reports that TD-LTE base stations write every 15 minutes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
import xxhash
from numpy.typing import NDArray

from femtowatch.feeds.columns import Rows
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.sources import Damaged, Unreadable
from femtowatch.feeds.values import is_blank
from femtowatch.topics.decode import ReportDecoder

ROOT = "bulkPmMrDataFile"
MAX_DEPTH = 32
MAX_OBJECT_BYTES = 16 << 20

_SERVING = ("LteScEarfcn", "LteScPci", "LteScRSRP")
_NEIGHBOUR = ("LteNcEarfcn", "LteNcPci", "LteNcRSRP")
_NEXT_ROW = "\0"  # XML cannot hold it
_CELLS_PER_ENB = 256


class _Object(NamedTuple):
    line: int
    attributes: dict[str, str]
    first_text: int


class _Block:
    """The objects of one `measurement` that have not been handed on yet."""

    def __init__(self, enb: str) -> None:
        self.enb = enb
        self.columns: list[str] | None = None  # known once the first object starts
        self.objects: list[_Object] = []
        self.texts: list[str] = []


class _Parser:
    """Python sees each start tag, and nothing else: text and end tags go straight into lists."""

    def __init__(self) -> None:
        self.blocks: list[_Block] = []
        self._enb = ""
        self._wanted: _Block | None = None
        self._ends: list[str] = []
        self._depth = self._fed = self._last_start = 0
        self._rooted = False
        # All that is read is ASCII, and expat does not know the Chinese encodings that some files declare.
        self._expat = expat.ParserCreate("iso-8859-1")
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._ends.append
        self._expat.StartDoctypeDeclHandler = self._doctype

    def feed(self, data: bytes) -> None:
        self._fed += len(data)
        try:
            self._expat.Parse(data, not data)
        except expat.ExpatError as error:
            raise Damaged(f"broken XML: {expat.ErrorString(error.code)}", error.lineno) from None
        self._depth -= len(self._ends)
        self._ends.clear()
        if self._depth > MAX_DEPTH:
            raise Unreadable(f"XML nested more than {MAX_DEPTH} deep", self._expat.CurrentLineNumber)
        if self._fed - self._last_start > MAX_OBJECT_BYTES:
            raise Damaged(f"an object of more than {MAX_OBJECT_BYTES >> 20} MB", self._expat.CurrentLineNumber)

    def _doctype(self, name: str, system_id: str | None, public_id: str | None, has_subset: bool) -> None:
        if system_id or has_subset:
            raise Unreadable("XML entities and DTDs are refused", self._expat.CurrentLineNumber)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        block = self._wanted
        if tag == "v":
            if block:
                block.texts.append(_NEXT_ROW)
        elif tag == "object":
            self._last_start = self._fed
            if block and (block.columns or self._read_columns(block)):
                block.objects.append(_Object(self._expat.CurrentLineNumber, attributes, len(block.texts)))
        elif not self._rooted and tag != ROOT:
            raise Unreadable(f"XML, but not MRO: its root is not {ROOT}", self._expat.CurrentLineNumber)
        elif tag == "smr":
            self._want(_Block(self._enb))
        elif tag in ("eNB", "measurement", ROOT):
            self._rooted = True
            self._want(None)
            if tag == "eNB":
                self._enb = _attribute([attributes], "id", "enbid")[0]

    def _want(self, block: _Block | None) -> None:
        self._wanted = block
        self._expat.CharacterDataHandler = block.texts.append if block else None

    def _read_columns(self, block: _Block) -> bool:
        block.columns = [_plain(name) for name in "".join(block.texts).split()]
        if _plain("LteNcRSRP") not in block.columns:
            self._want(None)
            return False
        if missing := [name for name in (*_SERVING, *_NEIGHBOUR) if _plain(name) not in block.columns]:
            raise Unreadable(f"its `smr` line lacks MR.{missing[0]}", self._expat.CurrentLineNumber)
        block.texts.clear()
        self.blocks.append(block)
        return True

    def whole_objects(self, ended: bool) -> Iterator[tuple[_Block, list[_Object], list[str]]]:
        """Each block's finished objects, with the text of each."""
        for block in self.blocks:
            objects, texts = block.objects, block.texts
            bounds = [found.first_text for found in objects] + [len(texts)]
            count = len(objects) - (block is self._wanted and not ended)
            if count > 0:
                bodies = ["".join(texts[bounds[at] : bounds[at + 1]]) for at in range(count)]
                block.objects = [last._replace(first_text=0) for last in objects[count:]]
                del texts[: bounds[count]]
                yield block, objects[:count], bodies
        self.blocks = [block for block in self.blocks if block is self._wanted]


def pieces(blocks: Iterable[bytes], decoder: ReportDecoder) -> Iterator[Piece]:
    """`decoder` takes LTE indices. An object that the file breaks off in is left out."""
    parser = _Parser()
    for data in chain(blocks, [b""]):
        try:
            parser.feed(data)
        except Damaged:
            yield from (_piece(*found, decoder) for found in parser.whole_objects(ended=False))
            raise
        yield from (_piece(*found, decoder) for found in parser.whole_objects(ended=not data))


def _piece(block: _Block, objects: list[_Object], bodies: list[str], decoder: ReportDecoder) -> Piece:
    assert block.columns
    width = len(block.columns) + 1
    fields, refused = _fields(bodies, width), []
    if fields is None:
        # A list that is short of a neighbour would count against that cell, so the whole report goes.
        fits = [_fields([body], width) is not None for body in bodies]
        reason = "a `v` line has not as many values as `smr` has columns"
        refused = [(found.line, reason) for found, fit in zip(objects, fits, strict=True) if not fit]
        objects, bodies = list(compress(objects, fits)), list(compress(bodies, fits))
        fields = _fields(bodies, width) or []
    counts = np.array([body.count(_NEXT_ROW) for body in bodies], np.intp)
    owner = np.repeat(np.arange(len(objects)), counts)
    column = {name: fields[block.columns.index(_plain(name)) + 1 :: width] for name in (*_SERVING, *_NEIGHBOUR)}
    rows = _rows(block.enb, objects, owner, column, decoder)
    good = rows.good()
    piece = rows.reports(good, np.diff(owner[good], prepend=-1) != 0)
    return replace(piece, refused=list(dict(refused + piece.refused).items()))


def _fields(bodies: list[str], width: int) -> list[str] | None:
    """Each `v` line's values, after a mark; None unless all have the right number."""
    text = "".join(bodies)
    fields = text.replace(_NEXT_ROW, f" {_NEXT_ROW} ").split()
    lines = text.count(_NEXT_ROW)
    return fields if len(fields) == lines * width and fields[::width].count(_NEXT_ROW) == lines else None


def _rows(
    enb: str, objects: list[_Object], owner: NDArray[np.intp], column: dict[str, list[str]], decoder: ReportDecoder
) -> Rows:
    attributes = [found.attributes for found in objects]
    own = Rows(np.array([found.line for found in objects], np.int64), decoder)
    rows = Rows(own.line[owner], decoder)
    rows.ts = own.times(_attribute(attributes, "timestamp"), plain_numbers=False)[owner]
    rows.faults = {row: own.faults[owner[row]] for row in np.flatnonzero(np.isin(owner, list(own.faults))).tolist()}
    phones = list(map(_phone, *(_attribute(attributes, name) for name in ("mmeues1apid", "mmegroupid", "mmecode"))))
    rows.phone = rows.labels(list(map(phones.__getitem__, owner.tolist())))
    ids = _attribute(attributes, "id", "objectid")
    ecis = {written: _eci(enb, written) for written in set(ids)}
    rows.eci = np.array([ecis[written] for written in ids], np.int64)[owner]
    rows.serving = rows.physical_cells(*(rows.whole_numbers(column[name]) for name in _SERVING[:2]))
    rows.serving_level = rows.levels(column[_SERVING[2]])
    neighbours = rows.physical_cells(*(rows.whole_numbers(column[name]) for name in _NEIGHBOUR[:2]))
    rows.heard = [(neighbours, rows.levels(column[_NEIGHBOUR[2]]))]
    return rows


def _plain(name: str) -> str:
    return name.lower().removeprefix("mr.")


def _attribute(attributes: list[dict[str, str]], *names: str) -> list[str]:
    """The attribute of each element, however its vendor spells it."""
    spelling = next((written for written in set().union(*attributes) if _plain(written) in names), "")
    return [element.get(spelling, "") for element in attributes]


def _phone(connection: str, group: str, code: str) -> str:
    """A connection's id is unique only within its MME."""
    return "" if is_blank(connection) else f"{group}/{code}/{connection}"


def _eci(enb: str, written: str) -> int:
    """From an ECI, a cell's number within its eNB, or `[MCC-MNC-]eNB-cell`. Other ids get a number of their own."""
    parts = written.partition(":")[0].split("-")
    if len(parts) == 1 and parts[0].isdecimal() and len(parts[0]) <= 18 and int(parts[0]) >= _CELLS_PER_ENB:
        return int(parts[0])
    site, cell = [enb, *parts][-2:]
    if site.isdecimal() and cell.isdecimal() and len(site + cell) <= 15:
        return int(site) * _CELLS_PER_ENB + int(cell)
    return 0 if is_blank(written) else xxhash.xxh3_64_intdigest(f"{enb}/{written}".encode()) >> 8
