"""Groups parameters into dumps, and makes a scan of each. Cells are named `<earfcn>-<pci>`, as in MRO files.

A file may hold many dumps. The next begins where a name comes again, and at each end of a CWMP Inform.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tr196 import parameters
from femtowatch.topics.checks import checked_seconds
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Scan, SensorMessage
from femtowatch.topics.observations import checked_scan

NAME = "TR-196 REM dump"
NO_SCAN = "TR-196 message with no table of cells, and so no scan"
LEFT_OUT = "level in a scan that is no measurement"
MAX_PARAMETERS = 4096  # that are used, in one dump

_OWN = "cellconfig.lte.ran."
_CELL = "rem.lte.cell."
_WHOLE = re.compile(r"(\d{1,18})(?:\.0)?")
_ENTRIES = "rem.lte.cellnumberofentries"


_Dump = tuple[int, dict[str, str]]  # its first line, and its parameters by their names in lower case


def pieces(blocks: Iterable[bytes], decoder: ReportDecoder) -> Iterator[Piece]:
    services: dict[bytes, _Dump] = {}
    informed: dict[bytes, dict[str, str]] = {}  # by service: the last dump, if it held no scan
    has_rem = False
    for found in chain(parameters.read(blocks), [[(0, b"", "", "")]]):
        done = list[tuple[bytes, _Dump]]()
        for line, service, name, value in found:
            has_rem |= name.startswith("rem.")
            if not service:
                done += services.items()
                services = {}
                continue
            _, given = dump = services.setdefault(service, (line, {}))
            if name in given:
                done.append((service, dump))
                given = {}
                services[service] = line, given
            given[name] = value
            if max(len(given), len(services), len(informed)) > MAX_PARAMETERS:
                raise Unreadable(f"more than {MAX_PARAMETERS:,} REM parameters or services in one dump", line)
        yield _piece(done, informed, decoder)
    if not has_rem:
        raise Unreadable("TR-196 parameters, but none under FAPService.{i}.REM.LTE")


def _piece(dumps: list[tuple[bytes, _Dump]], informed: dict[bytes, dict[str, str]], decoder: ReportDecoder) -> Piece:
    scans = list[SensorMessage]()
    refused = []
    for service, (line, given) in dumps:
        before = informed.pop(service, {})
        # A device gives the time of its last scan in every Inform. Only a count of 0 says that it heard no cell.
        if given.get(_ENTRIES) != "0" and not any(name.startswith(_CELL) for name in given):
            informed[service] = given
            decoder.skipped[NO_SCAN] += 1
            continue
        try:
            # The answer to a request for the table may not say again whose it is.
            scans.append(_scan(before | given if before | given == given | before else given, decoder))
        except ValueError as error:
            refused.append((line, str(error)))
    return Piece(observations=scans, observed=np.ones(len(scans), bool), refused=refused)


def _scan(given: dict[str, str], decoder: ReportDecoder) -> Scan:
    """A scan that failed or is cut short is refused, since it would pass for one that heard fewer cells."""
    if given.get("rem.lte.scanstatus", "success").lower() != "success":
        raise ValueError("REM.LTE.ScanStatus is not Success")
    if (ts := checked_seconds(given.get("rem.lte.lastscantime", ""), decoder.parse_time)) is None:
        raise ValueError("REM.LTE.LastScanTime is missing, or is no time since 1970")
    cells = dict.fromkeys(name.rpartition(".")[0] for name in given if name.startswith(_CELL))
    carrier = _whole(given, f"{_OWN}rf.earfcndl")
    heard = [
        (_name(given, cell, _whole(given, f"{cell}.eutracarrierarfcn"), carrier), given.get(f"{cell}.rsrp"))
        for cell in cells
    ]
    if len(cells) < (_whole(given, _ENTRIES) or 0) or any(None in pair for pair in heard):
        raise ValueError("a REM.LTE.Cell is missing, or lacks its RF.EUTRACarrierARFCN, RF.PhyCellID or RF.RSRP")
    eci = _whole(given, f"{_OWN}common.cellidentity")
    if not (sensor := _name(given, f"{_OWN}rf", carrier, carrier) or str(eci or "")):
        raise ValueError("the dump does not say whose it is: add CellConfig.LTE.RAN.Common.CellIdentity")
    if isinstance(scan := checked_scan(ts, sensor, {str(name): level for name, level in heard}, eci), tuple):
        raise ValueError(scan[1])
    decoder.skipped[LEFT_OUT] += len(dict(heard)) - len(scan.rsrp)
    return scan


def _name(given: dict[str, str], cell: str, earfcn: int | None, own: int | None) -> str | None:
    """A carrier of 0 is the sensor's `own`. None also where a cell lists several that it may choose from."""
    pci = _whole(given, f"{cell}.phycellid")
    return None if None in (earfcn, pci) else f"{earfcn or own or 0}-{pci}"


def _whole(given: dict[str, str], name: str) -> int | None:
    number = _WHOLE.fullmatch(given.get(name, ""))
    return int(number[1]) if number else None
