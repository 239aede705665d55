"""MRO XML: the periodic measurement reports that LTE and 5G base stations write every 15 minutes."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables.columns import Column, Rows, levels_of
from femtowatch.feeds.xml import elements
from femtowatch.feeds.xml.elements import attribute, plain, spellings
from femtowatch.topics import values
from femtowatch.topics.checks import checked_seconds
from femtowatch.topics.decode import UNITS, ReportDecoder
from femtowatch.topics.messages import CELLS_PER_ENB

ROOT = "bulkPmMrDataFile"
UNIT: Final = "nr-index"  # of the decoder: every LTE index is an NR index too, 16 higher
MRS = "MRS file (statistics)"
MRE = "MRE file (event-triggered reports)"
EVENT_TRIGGERED = "event-triggered report"

_KIND_IN_NAME = re.compile(r"(?:^|[_/-])(MR[SE])[_-][^/]*$")
_EVENT = re.compile(r"\s*[ABab]\d")  # TS 36.331 names them A1 to A6, B1 and B2
_REPORTS = re.compile(rb"(?:LteNcRSRP|NRNcSSRSRP).*?(?:</measurement>|\Z)", re.DOTALL)
_TIME = re.compile(rb'TimeStamp="([^"]*)"')
_NUMBER = re.compile(r"\d{1,18}")
_SITE_AND_CELL = re.compile(r"-(\d{1,14})-(\d{1,14})$")
_BIN = re.compile(r"\.\d\d$")


class _Technology(NamedTuple):
    cells: list[tuple[str, str, str]]  # the columns of the serving cell, of a neighbour, and of optional others
    unit: str
    phone: tuple[str, ...]  # a connection's id is unique only within its MME or AMF, which those before it name
    cells_per_site: int


_LTE = _Technology(
    # Some files of dual-mode networks list further neighbours in columns of their own.
    [(f"Lte{cell}Earfcn", f"Lte{cell}Pci", f"Lte{cell}RSRP") for cell in ("Sc", "Nc", "FddNc", "TddNc")],
    "lte-index",
    ("MmeGroupId", "MmeCode", "MmeUeS1apId"),
    CELLS_PER_ENB,
)
_NR = _Technology(
    [(f"NR{cell}Arfcn", f"NR{cell}Pci", f"NR{cell}SSRSRP") for cell in ("Sc", "Nc")],
    "nr-index",
    ("AMFRegionID", "AMFSetID", "AMFPointer", "AMFUENGAPID"),
    4096,
)


class NotPeriodic(Unreadable):
    """A file of another kind that base stations write to the same folder. Its text is MRS or MRE."""


class _Block(NamedTuple):
    """What the `smr` line of a `measurement` with neighbours' levels says."""

    technology: _Technology
    width: int
    cells: list[dict[str, int]]  # the places of each one's carrier, PCI and level; the serving cell is first


def pieces(blocks: Iterable[bytes], decoder: ReportDecoder, file_name: str = "") -> Iterator[Piece]:
    """`decoder` takes UNIT. An object that the file breaks off in is left out."""
    if named := _KIND_IN_NAME.search(file_name):
        raise NotPeriodic(MRS if named[1] == "MRS" else MRE)
    measurement: Any = None
    block = None  # what its `smr` line says
    has_bins = has_periodic = False
    events = 0
    for parent, children in elements.read(blocks, ROOT, whole=("object", "smr")):
        if plain(children[0].tag) == "smr":
            columns = list(map(plain, (children[-1].text or "").split()))
            has_bins |= bool(columns) and all(map(_BIN.search, columns))
            measurement = parent
            block = _block(columns, children[-1].sourceline)
        elif block and parent is measurement:
            written = spellings(children)
            kinds = attribute(children, written, "EventType")
            objects = [one for one, kind in zip(children, kinds, strict=True) if not (kind and _EVENT.match(kind))]
            events += len(children) - len(objects)
            if objects:
                has_periodic = True
                yield _piece(block, objects, written, decoder)
    if not has_periodic and (events or has_bins):
        raise NotPeriodic(MRE if events else MRS)
    decoder.skipped[EVENT_TRIGGERED] += events


def first_time(head: bytes, decoder: ReportDecoder, count: int) -> float:
    """The earliest of a file's first reports, if its first bytes show them plainly, or 0. It saves reading them."""
    reports = ROOT.encode() in head and _REPORTS.search(head)
    written = _TIME.findall(reports[0])[:count] if reports else []
    times: list[Any] = [checked_seconds(text.decode("latin-1"), decoder.parse_time) for text in written]
    return min(times) if list(map(type, times)) == [float] * count else 0.0


def _piece(block: _Block, objects: list[Any], written: list[str], decoder: ReportDecoder) -> Piece:
    """`written` are the spellings of the objects' attributes."""
    from femtowatch.feeds.tables import arrow  # a feed of JSON has no use for its memory

    technology = block.technology
    sites = [one for one in objects[0].iterancestors() if plain(one.tag) in ("enb", "gnb")][:1]
    site = "".join(attribute(sites, spellings(sites), "id", "eNBId", "gNBId"))
    line = np.array([one.sourceline for one in objects])
    children = list(chain.from_iterable(objects))
    owner = np.arange(len(objects)).repeat(list(map(len, objects)))
    words = arrow.words([child.text or "" for child in children])
    used = words.value_lengths().to_numpy() == block.width
    # A list that is short of a neighbour would count against that cell, so the whole report goes.
    broken = owner[[at for at in np.flatnonzero(~used) if plain(children[at].tag) == "v"]]
    used &= ~np.isin(owner, broken)
    owner = owner[used]
    words = words.filter(used)
    phones = [
        "/".join(parts) if parts[-1].isdecimal() or not values.is_blank(parts[-1]) else ""
        for parts in zip(*(attribute(objects, written, name) for name in technology.phone), strict=True)
    ]
    texts = {
        "ts": attribute(objects, written, "TimeStamp"),
        "ue": phones,
        "id": attribute(objects, written, "id", "objectId"),
    }
    own = {role: Column.of(column).take(owner) for role, column in texts.items()}
    rows = Rows(line[owner], own, decoder, plain_numbers=False)
    rows.eci = rows.parsed(own["id"], partial(_eci, site, technology)).array(int)
    cells = [{role: arrow.column_at(words, at) for role, at in places.items()} for places in block.cells]
    carrier = rows.numbers(cells[0], "earfcn")
    for one in cells:
        rows.hear(one | {"rsrp": _as_nr_index(levels_of(one["rsrp"]), technology.unit)}, carrier, one is cells[0])
    refused = dict.fromkeys(line[broken].tolist(), "a `v` line has not as many values as `smr` has columns")
    return rows.reports(owner, refused)


def _block(columns: list[str], line: int) -> _Block | None:
    """Neighbours of the other technology are measured only now and then, and are not read."""
    technology = _NR if plain("NRScSSRSRP") in columns and plain("LteScRSRP") not in columns else _LTE
    serving, neighbour = technology.cells[:2]
    if plain(neighbour[-1]) not in columns:
        return None
    if missing := [name for name in (*serving, *neighbour) if plain(name) not in columns]:
        raise Unreadable(f"its `smr` line lacks MR.{missing[0]}", line)
    cells = [
        {role: columns.index(plain(name)) for role, name in zip(("earfcn", "pci", "rsrp"), cell, strict=True)}
        for cell in technology.cells
        if set(map(plain, cell)) <= set(columns)
    ]
    return _Block(technology, len(columns), cells)


def _as_nr_index(index: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
    lowest, highest, offset_db = UNITS[unit]
    return np.where((index >= lowest) & (index <= highest), index + offset_db - UNITS[UNIT][2], np.nan)


def _eci(site: str, technology: _Technology, written: str) -> int:
    """From an ECI or NCI, a cell's number within its site, or `[MCC-MNC-]site-cell`. Other ids get a number too."""
    cell = written.partition(":")[0]
    if _NUMBER.fullmatch(cell) and int(cell) >= technology.cells_per_site:
        return int(cell)
    if parts := _SITE_AND_CELL.search(f"-{site}-{cell}"):
        return int(parts[1]) * technology.cells_per_site + int(parts[2])
    return 0 if values.is_blank(written) else values.eci(f"{site}/{written}")
