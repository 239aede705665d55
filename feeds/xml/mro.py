"""MRO XML: the periodic measurement reports that LTE and 5G base stations write every 15 minutes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables.columns import CELLS_PER_ENB, Column, Rows, levels_of
from femtowatch.feeds.xml import elements
from femtowatch.feeds.xml.elements import attributes, plain
from femtowatch.topics import values
from femtowatch.topics.checks import checked_seconds
from femtowatch.topics.decode import UNITS, ReportDecoder

ROOT = "bulkPmMrDataFile"
UNIT: Final = "nr-index"  # of the decoder: every LTE index is an NR index too, 16 higher
MRS = "MRS file (statistics)"
MRE = "MRE file (event-triggered reports)"
EVENT_TRIGGERED = "event-triggered report"

_KIND_IN_NAME = re.compile(r"(?:^|[_/-])(MR[SE])[_-][^/]*$")
_EVENT = re.compile(r"\s*[ABab]\d")  # TS 36.331 names them A1 to A6, B1 and B2
_REPORTS_BEGIN = re.compile(rb"LteNcRSRP|NRNcSSRSRP")
_TIME = re.compile(rb'TimeStamp="([^"]*)"')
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
            columns = tuple(map(plain, (children[-1].text or "").split()))
            has_bins |= bool(columns) and all(map(_BIN.search, columns))
            measurement = parent
            try:
                block = _block(columns)
            except KeyError as missing:
                raise Unreadable(f"its `smr` line lacks MR.{missing.args[0]}", children[-1].sourceline) from None
        elif block and parent is measurement:
            sites = [one for one in parent.iterancestors() if plain(one.tag) in ("enb", "gnb")]
            site = "".join(next(attributes(sites[:1], ("id", "eNBId", "gNBId"))))
            piece, triggered = _piece(block, site, children, decoder)
            events += triggered
            has_periodic |= triggered < len(children)
            yield piece
    if not has_periodic and (events or has_bins):
        raise NotPeriodic(MRE if events else MRS)
    decoder.skipped[EVENT_TRIGGERED] += events


def first_times(head: bytes, decoder: ReportDecoder, count: int) -> list[float]:
    """The times of a file's first reports, if its first bytes show them plainly. It saves reading them in full."""
    begins = _REPORTS_BEGIN.search(head) if ROOT.encode() in head else None
    written = _TIME.findall(head[begins.end() :].partition(b"</measurement>")[0])[:count] if begins else []
    times = [checked_seconds(text.decode("latin-1"), decoder.parse_time) for text in written]
    return [ts for ts in times if ts] if len(times) == count and set(map(type, times)) == {float} else []


def _piece(block: _Block, site: str, objects: list[Any], decoder: ReportDecoder) -> tuple[Piece, int]:
    """With the number of event-triggered objects, which are left out."""
    from femtowatch.feeds.tables import arrow  # a feed of JSON has no use for its memory

    technology = block.technology
    cell, time, event, *phone = attributes(
        objects, ("id", "objectId"), ("TimeStamp",), ("EventType",), *zip(technology.phone)
    )
    line = np.array([one.sourceline for one in objects])
    is_event = np.array([bool(kind and _EVENT.match(kind)) for kind in event])
    children = list(chain.from_iterable(objects))
    owner = np.arange(len(objects)).repeat(list(map(len, objects)))
    words = arrow.words([child.text or "" for child in children])
    used = (words.value_lengths().to_numpy() == block.width) & ~is_event[owner]
    # A list that is short of a neighbour would count against that cell, so the whole report goes.
    broken = owner[[at for at in np.flatnonzero(~used & ~is_event[owner]) if plain(children[at].tag) == "v"]]
    used &= ~np.isin(owner, broken)
    owner = owner[used]
    words = words.filter(used)
    phones = [
        "/".join(parts) if parts[-1].isdecimal() or not values.is_blank(parts[-1]) else ""
        for parts in zip(*phone, strict=True)
    ]
    own = {"ts": Column.of(time).take(owner), "ue": Column.of(phones).take(owner)}
    rows = Rows(line[owner], own, decoder, plain_numbers=False)
    rows.eci = rows.parsed(Column.of(cell).take(owner), partial(_eci, site, technology)).array(int)
    cells = [{role: arrow.column_at(words, at) for role, at in places.items()} for places in block.cells]
    carrier = rows.numbers(cells[0], "earfcn")
    for one in cells:
        rows.hear(one | {"rsrp": _as_nr_index(levels_of(one["rsrp"]), technology.unit)}, carrier, one is cells[0])
    piece = rows.reports(owner)
    refused = dict.fromkeys(line[broken].tolist(), "a `v` line has not as many values as `smr` has columns")
    return replace(piece, refused=sorted((dict(piece.refused) | refused).items())), int(is_event.sum())


@lru_cache(maxsize=16)
def _block(columns: tuple[str, ...]) -> _Block | None:
    """Neighbours of the other technology are measured only now and then, and are not read.

    Raises KeyError for a column that is missing.
    """
    technology = _NR if plain("NRScSSRSRP") in columns and plain("LteScRSRP") not in columns else _LTE
    serving, neighbour = technology.cells[:2]
    if plain(neighbour[-1]) not in columns:
        return None
    if missing := [name for name in (*serving, *neighbour) if plain(name) not in columns]:
        raise KeyError(missing[0])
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
    parts = written.partition(":")[0].split("-")
    per_site = technology.cells_per_site
    if len(parts) == 1 and parts[0].isdecimal() and len(parts[0]) <= 18 and int(parts[0]) >= per_site:
        return int(parts[0])
    named_site, cell = [site, *parts][-2:]
    if named_site.isdecimal() and cell.isdecimal() and len(named_site + cell) <= 15:
        return int(named_site) * per_site + int(cell)
    return 0 if values.is_blank(written) else values.eci(f"{site}/{written}")
