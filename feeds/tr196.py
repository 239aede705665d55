"""Scans from dumps of a small cell's TR-196 parameters, whose `REM.LTE` object holds its last scan.

A dump is names with values: as `name = value` lines, two columns, flat JSON or CWMP's XML. A file
may hold many, and the next begins where a name comes again. Cells are named `<earfcn>-<pci>`, as
in MRO files.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from femtowatch.feeds import values
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.topics.checks import TimeParser, checked_seconds
from femtowatch.topics.messages import Scan, SensorMessage
from femtowatch.topics.observations import checked_scan

NAME = "TR-196 REM dump"
MAX_PARAMETERS = 4096  # that are used, in one dump
_MAX_PARAMETER_BYTES = 1024  # from a name to the end of its value

_MARK = re.compile(
    rb"FAPService\.\d+\.(?:REM|CellConfig|FAPControl|Capabilities)\.|Device\.DeviceInfo\.", re.IGNORECASE
)
_PARAMETER = re.compile(
    rb"""FAPService\.(\d{1,9})\.(
        REM\.LTE\.(?:ScanStatus|LastScanTime|CellNumberOfEntries
            |Cell\.\d{1,9}\.RF\.(?:EUTRACarrierARFCN|PhyCellID|RSRP))
        |CellConfig\.LTE\.RAN\.(?:RF\.EARFCNDL|RF\.PhyCellID|Common\.CellIdentity)
    )\b(?:
        \s{0,99}</Name>\s{0,99}<Value[^>]{0,200}>([^<]{0,200})
        |(?:"\s{0,99},\s{0,99}"value")?["']?[ \t]{0,99}[=:,;|]?[ \t]{0,99}
        (?:["']([^"'\r\n]{0,200})|((?:[^\t\r\n;|},]|,(?=\d)){0,200}))
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_OWN = "cellconfig.lte.ran."


@dataclass
class _Dump:
    line: int
    parameters: dict[str, str] = field(default_factory=dict)  # by name, in lower case


def is_dump(head: bytes) -> bool:
    return bool(_MARK.search(head))


def pieces(blocks: Iterable[bytes], parse_time: TimeParser) -> Iterator[Piece]:
    services: dict[bytes, _Dump] = {}
    found = False
    for parameters in _parameters(blocks):
        done = []
        for line, service, name, value in parameters:
            found |= name.startswith("rem.")
            if name in (dump := services.setdefault(service, _Dump(line))).parameters:
                done.append(dump)
                dump = services[service] = _Dump(line)
            dump.parameters[name] = value
            if max(len(dump.parameters), len(services)) > MAX_PARAMETERS:
                raise Unreadable(f"more than {MAX_PARAMETERS:,} REM parameters or services in one dump", line)
        yield _piece(done, parse_time)
    if not found:
        raise Unreadable("TR-196 parameters, but none under FAPService.{i}.REM.LTE")
    yield _piece(list(services.values()), parse_time)


def _parameters(blocks: Iterable[bytes]) -> Iterator[list[tuple[int, bytes, str, str]]]:
    """For each block: the line, service, name and value of each parameter that a scan needs."""
    text = b""
    line = 1
    source = iter(blocks)
    while True:
        block = next(source, None)
        text = text + (block or b"")
        parameters = []
        at = 0
        whole = len(text) if block is None else max(len(text) - _MAX_PARAMETER_BYTES, 0)
        for match in _PARAMETER.finditer(text):
            if match.start() >= whole:
                break
            line = line + text.count(b"\n", at, match.start())
            at = match.start()
            value = (match[3] or match[4] or match[5] or b"").decode(errors="replace")
            parameters.append((line, match[1], match[2].decode().lower(), value.strip()))
        text, line = text[whole:], line + text.count(b"\n", at, whole)
        yield parameters
        if block is None:
            return


def _piece(dumps: list[_Dump], parse_time: TimeParser) -> Piece:
    scans = list[SensorMessage]()
    refused = []
    for dump in dumps:
        try:
            scans.append(_scan(dump.parameters, parse_time))
        except ValueError as error:
            refused.append((dump.line, str(error)))
    return Piece(observations=scans, observed=np.ones(len(scans), np.bool_) if scans else None, refused=refused)


def _scan(parameters: dict[str, str], parse_time: TimeParser) -> Scan:
    """A scan that failed or is cut short is refused, since it would pass for one that heard fewer cells."""
    if parameters.get("rem.lte.scanstatus", "success").lower() != "success":
        raise ValueError("REM.LTE.ScanStatus is not Success")
    if (ts := checked_seconds(parameters.get("rem.lte.lastscantime", ""), parse_time)) is None:
        raise ValueError("REM.LTE.LastScanTime is missing, or is no time since 1970")
    cells: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in parameters.items():
        if name.startswith("rem.lte.cell."):
            entry, _, leaf = name.rpartition(".")
            cells[entry][leaf] = value
    stated = _whole(parameters.get("rem.lte.cellnumberofentries", "")) or 0
    heard = [(_name(cell.get("eutracarrierarfcn"), cell.get("phycellid")), cell.get("rsrp")) for cell in cells.values()]
    if len(cells) < stated or any(None in pair for pair in heard):
        raise ValueError("a REM.LTE.Cell is missing, or lacks its RF.EUTRACarrierARFCN, RF.PhyCellID or RF.RSRP")
    eci = _whole(parameters.get(f"{_OWN}common.cellidentity", ""))
    sensor = _name(parameters.get(f"{_OWN}rf.earfcndl"), parameters.get(f"{_OWN}rf.phycellid")) or str(eci or "")
    if not sensor:
        raise ValueError("the dump does not say whose it is: add CellConfig.LTE.RAN.Common.CellIdentity")
    scan = checked_scan(ts, sensor, {str(name): values.level(level or "") for name, level in heard}, eci)
    if isinstance(scan, tuple):
        raise ValueError(scan[1])
    return scan


def _name(earfcn: str | None, pci: str | None) -> str | None:
    """None also where the cell lists several that it may choose from."""
    numbers = _whole(earfcn or ""), _whole(pci or "")
    return None if None in numbers else "{}-{}".format(*numbers)


def _whole(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= 18 else None
