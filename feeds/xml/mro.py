"""MRO XML: the periodic measurement reports that LTE and 5G base stations write every 15 minutes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables.columns import CELLS_PER_ENB, Rows, eci_of
from femtowatch.feeds.tables.fields import WHITESPACE, Column, split
from femtowatch.feeds.values import is_blank
from femtowatch.feeds.xml import xml_tags
from femtowatch.feeds.xml.xml_tags import Tags
from femtowatch.topics.checks import checked_seconds
from femtowatch.topics.decode import UNITS, ReportDecoder

ROOT = "bulkPmMrDataFile"
UNIT: Final = "nr-index"  # of the decoder: every LTE index is an NR index too, 16 higher
MRS = "MRS file (statistics)"
MRE = "MRE file (event-triggered reports)"
EVENT_TRIGGERED = "event-triggered report"

_TAGS = ("object", "smr", "v", "eNB", "gNB", "measurement", ROOT)
_OBJECT, _SMR, _ROW, _ENB, _GNB, _MEASUREMENT, _ROOT = range(len(_TAGS))
_ATTRIBUTES = ("id", "objectId", "TimeStamp", "EventType")
# A connection's id is unique only within its MME or AMF, which the attributes before it name.
_LTE_PHONE = ("MmeGroupId", "MmeCode", "MmeUeS1apId")
_NR_PHONE = ("AMFRegionID", "AMFSetID", "AMFPointer", "AMFUENGAPID")
_KIND_IN_NAME = re.compile(r"(?:^|[_-])(MR[SE])[_-][^/]*$")
_EVENT = re.compile(r"\s*[ABab]\d")  # TS 36.331 names them A1 to A6, B1 and B2
_REPORTS_BEGIN = re.compile(rb"LteNcRSRP|NRNcSSRSRP")
_TIME = re.compile(rb'TimeStamp="([^"]*)"')
_BIN = re.compile(r"\.\d\d$")


class _Technology(NamedTuple):
    cells: list[tuple[str, str, str]]  # the columns of the serving cell, of a neighbour, and of optional others
    unit: str
    phone: tuple[str, ...]
    cells_per_site: int


_LTE = _Technology(
    # Some files of dual-mode networks list further neighbours in columns of their own.
    [(f"Lte{cell}Earfcn", f"Lte{cell}Pci", f"Lte{cell}RSRP") for cell in ("Sc", "Nc", "FddNc", "TddNc")],
    "lte-index",
    _LTE_PHONE,
    CELLS_PER_ENB,
)
_NR = _Technology(
    [(f"NR{cell}Arfcn", f"NR{cell}Pci", f"NR{cell}SSRSRP") for cell in ("Sc", "Nc")], "nr-index", _NR_PHONE, 4096
)


class NotPeriodic(Unreadable):
    """A file of another kind that base stations write to the same folder. Its text is MRS or MRE."""


class _Block(NamedTuple):
    """What the `smr` line of a `measurement` with neighbours' levels says."""

    technology: _Technology
    width: int
    wanted: list[int]  # carrier, PCI and level of each cell


def pieces(blocks: Iterable[bytes], decoder: ReportDecoder, file_name: str = "") -> Iterator[Piece]:
    """`decoder` takes UNIT. An object that the file breaks off in is left out."""
    if named := _KIND_IN_NAME.search(file_name.rpartition("/")[2]):
        raise NotPeriodic(MRS if named[1] == "MRS" else MRE)
    reader = _Reader(decoder)
    for tags in xml_tags.read(blocks, _codes(_TAGS), whole=_SMR + 1):
        yield from reader.read(tags)
    if not reader.periodic and (reader.events or reader.has_bins):
        raise NotPeriodic(MRE if reader.events else MRS)
    decoder.skipped[EVENT_TRIGGERED] += reader.events


def first_times(head: bytes, decoder: ReportDecoder, count: int) -> list[float]:
    """The times of a file's first reports, if its first bytes show them plainly. It saves reading them in full."""
    begins = _REPORTS_BEGIN.search(head) if ROOT.encode() in head else None
    written = _TIME.findall(head[begins.end() :].partition(b"</measurement>")[0])[:count] if begins else []
    times = [checked_seconds(text.decode("latin-1"), decoder.parse_time) for text in written]
    return [ts for ts in times if ts] if len(times) == count and set(map(type, times)) == {float} else []


class _Reader:
    def __init__(self, decoder: ReportDecoder) -> None:
        self._decoder = decoder
        self._rooted = False
        self._site = ""
        self._block: _Block | None = None
        self.periodic = self.events = 0
        self.has_bins = False

    def read(self, tags: Tags) -> Iterator[Piece]:
        if not self._rooted and tags.name[0] != _ROOT:
            raise Unreadable(f"XML, but not MRO: its root is not {ROOT}", int(tags.line[0]))
        self._rooted = True
        begin = 0
        for end in [*np.flatnonzero((tags.name == _SMR) | (tags.name > _ROW)).tolist(), len(tags.name)]:
            if self._block and (tags.name[begin:end] == _OBJECT).any():
                yield self._piece(self._block, tags.take(slice(begin, end)))
            if end < len(tags.name):
                self._begin(tags.take(slice(end, end + 1)))
            begin = end + 1

    def _begin(self, tag: Tags) -> None:
        self._block = None
        if tag.name[0] in (_ENB, _GNB):
            self._site = _either(*tag.attributes(_codes(("id", "eNBId", "gNBId")))).text(0)
        elif tag.name[0] == _SMR:
            try:
                self._block, has_bins = _read_smr(tag.texts()[:-1])
            except KeyError as missing:
                raise Unreadable(f"its `smr` line lacks MR.{missing.args[0]}", int(tag.line[0])) from None
            self.has_bins |= has_bins

    def _piece(self, block: _Block, tags: Tags) -> Piece:
        is_object = tags.name == _OBJECT
        owner = np.cumsum(is_object) - 1
        is_row = (tags.name == _ROW) & (owner >= 0)
        objects = tags.take(is_object)
        columns, fits = split(tags.take(is_row).texts(), b"\0", WHITESPACE, block.width, block.wanted)
        cell, zte_cell, time, event, *phone = objects.attributes(_codes(_ATTRIBUTES + block.technology.phone))
        is_event = np.array([bool(_EVENT.match(text)) for text in event.texts])[event.rows]
        self.events += int(is_event.sum())
        self.periodic += int((~is_event).sum())
        # A list that is short of a neighbour would count against that cell, so the whole report goes.
        owner = owner[is_row]
        broken = np.isin(np.arange(len(is_event)), owner[~fits]) & ~is_event
        used = np.flatnonzero(~(broken | is_event)[owner[fits]])
        owner = owner[fits][used]
        columns = [column.take(used) for column in columns]
        rows = Rows(objects.line[owner], self._decoder)
        rows.ts = rows.times(time.take(owner), plain_numbers=False)
        rows.phone = rows.labels(_connections(phone).take(owner))
        ids = _either(cell, zte_cell)
        rows.eci = np.array([_eci(self._site, text, block.technology) for text in ids.texts], np.int64)[ids.rows[owner]]
        (rows.serving, rows.serving_level), *rows.heard = (
            (
                rows.physical_cells(rows.whole_numbers(earfcn), rows.whole_numbers(pci)),
                _as_nr_index(rows.levels(rsrp), block.technology.unit),
            )
            for earfcn, pci, rsrp in zip(columns[::3], columns[1::3], columns[2::3], strict=True)
        )
        good = rows.good(report=owner)
        piece = rows.reports(good, np.diff(owner[good], prepend=-1) != 0)
        refused = dict.fromkeys(objects.line[broken].tolist(), "a `v` line has not as many values as `smr` has columns")
        return replace(piece, refused=sorted((dict(piece.refused) | refused).items()))


@lru_cache(maxsize=16)
def _read_smr(text: bytes) -> tuple[_Block | None, bool]:
    """With whether the columns are the bins of a histogram. Raises KeyError for a column that is missing."""
    columns = [_plain(name) for name in text.decode("latin-1").split()]
    return _block(columns), bool(columns) and all(map(_BIN.search, columns))


def _block(columns: list[str]) -> _Block | None:
    """Neighbours of the other technology are measured only now and then, and are not read."""
    technology = _NR if _plain("NRScSSRSRP") in columns and _plain("LteScRSRP") not in columns else _LTE
    serving, neighbour = technology.cells[:2]
    if _plain(neighbour[-1]) not in columns:
        return None
    if missing := [name for name in (*serving, *neighbour) if _plain(name) not in columns]:
        raise KeyError(missing[0])
    cells = [cell for cell in technology.cells if set(map(_plain, cell)) <= set(columns)]
    return _Block(technology, len(columns), [columns.index(_plain(name)) for cell in cells for name in cell])


_codes = cache(xml_tags.name_codes)


def _plain(name: str) -> str:
    return name.lower().removeprefix("mr.")


def _either(*spellings: Column) -> Column:
    """The attribute that this vendor writes."""
    return next((column for column in spellings if any(column.texts)), spellings[0])


def _connections(parts: list[Column]) -> Column:
    key = np.zeros(len(parts[0].rows), np.int64)
    for part in parts:
        key = key * len(part.texts) + part.rows
    _, first, rows = np.unique(key, return_index=True, return_inverse=True)
    distinct = zip(*(part.take(first).tolist() for part in parts), strict=True)
    return Column(["" if is_blank(texts[-1]) else "/".join(texts) for texts in distinct], rows.astype(np.int32))


def _as_nr_index(index: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
    lowest, highest, offset_db = UNITS[unit]
    return np.where((index >= lowest) & (index <= highest), index + offset_db - UNITS[UNIT][2], np.nan)


def _eci(site: str, written: str, technology: _Technology) -> int:
    """From an ECI or NCI, a cell's number within its site, or `[MCC-MNC-]site-cell`. Other ids get a number too."""
    parts = written.partition(":")[0].split("-")
    per_site = technology.cells_per_site
    if len(parts) == 1 and parts[0].isdecimal() and len(parts[0]) <= 18 and int(parts[0]) >= per_site:
        return int(parts[0])
    named_site, cell = [site, *parts][-2:]
    if named_site.isdecimal() and cell.isdecimal() and len(named_site + cell) <= 15:
        return int(named_site) * per_site + int(cell)
    return 0 if is_blank(written) else eci_of(f"{site}/{written}")
