"""Finds the parameters that a scan needs, in whatever form an ACS wrote them.

Most forms have a value beside its name: `name = value` lines, two columns, flat JSON and CWMP's XML. GenieACS's CSV
files, whose columns may be in any order, and the nested JSON of its API, are first rewritten as such lines.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from femtowatch.feeds.storage.byte_streams import Damaged
from femtowatch.feeds.storage.lines import line_blocks
from femtowatch.feeds.tables.header import MAX_TITLE_LINES, splittings

_MAX_PARAMETER_BYTES = 1024  # from a name to the end of its value
_MANY_NAMES = 10
_HEAD_BYTES = 4 << 10
_BOUNDARY = b"</Inform>\n"

_MARK = re.compile(
    rb"FAPService\.\d+\.(?:REM|CellConfig|FAPControl|Capabilities)\.|Device\.DeviceInfo\.|<cwmp:", re.IGNORECASE
)
_ANY_NAME = re.compile(rb"Device(?:\.\w+){2,}")
_NESTED = re.compile(rb'\s*\[?\s*\{.*?"(?:InternetGateway)?Device"\s*:\s*\{.*"_(?:value|object)"', re.DOTALL)
_COLUMN = re.compile(r"\.rem\.lte\.[\w.]+$")
_PARAMETER = re.compile(
    rb"""FAPService\.(\d{1,9})\.(
        REM\.LTE\.(?:ScanStatus|LastScanTime|CellNumberOfEntries
            |Cell\.\d{1,9}\.RF\.(?:EUTRACarrierARFCN|PhyCellID|RSRP))
        |CellConfig\.LTE\.RAN\.(?:RF\.EARFCNDL|RF\.PhyCellID|Common\.CellIdentity)
    )\b(?:
        \s{0,99}</Name>\s{0,99}<Value[^>]{0,200}>([^<]{0,200})
        |(?:"\s{0,99},\s{0,99}"value")?["']?
        [ \t]{0,99}[=:,;|]?[ \t]{0,99}
        (?:["']([^"'\r\n]{0,200})|((?:[^\t\r\n;|},]|,(?=\d)){0,200}))
    )
    |</?(?:[\w-]{1,20}:)?Inform>""",
    re.IGNORECASE | re.VERBOSE,
)

Parameter = tuple[int, bytes, str, str]  # line, service, name in lower case, and value. No service means a new message


def is_dump(head: bytes) -> bool:
    """A device has thousands of parameters, and its scan may come late among them."""
    return bool(_MARK.search(head) or _NESTED.match(head)) or len(set(_ANY_NAME.findall(head))) > _MANY_NAMES


def read(blocks: Iterable[bytes]) -> Iterator[list[Parameter]]:
    """The parameters of each block."""
    blocks = iter(blocks)
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if _NESTED.match(head[:_HEAD_BYTES]):
        return _beside_names(_of_nested(blocks), lines_count=False)
    for above, line in enumerate(head.lower().splitlines()[:MAX_TITLE_LINES], 1):
        separator, names = splittings(line.decode(errors="replace"))[0]
        names = list(map(str.strip, names))
        is_one_device = {"parameter", "value"} <= set(names)
        if is_one_device or sum(map(bool, map(_COLUMN.search, names))) > 1:
            return _beside_names(_of_table(blocks, above, separator, names, is_one_device), is_one_device)
    return _beside_names(blocks, lines_count=True)


def _of_nested(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A leaf has `_value`, and a device is an object at the top or in the list there."""
    import ijson

    events = ijson.sendable_list()
    parser = ijson.parse_coro(events, multiple_values=True)
    try:
        for block in filter(None, blocks):
            parser.send(block)
            yield b"".join(
                f"{path.removesuffix('._value')}={value}\n".encode(errors="replace") if kind != "end_map" else _BOUNDARY
                for path, kind, value in events
                if path.endswith("._value") or (kind == "end_map" and path in ("", "item"))
            )
            events.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError):
        raise Damaged("broken JSON") from None


def _of_table(
    blocks: Iterable[bytes], above: int, separator: str, names: list[str], is_one_device: bool
) -> Iterator[bytes]:
    """A row for each parameter; or for each device, with an empty field for a parameter that it lacks."""
    lines = (line.decode(errors="replace") + "\n" for block in line_blocks(blocks) for line in block)
    yield b"\n" * above
    try:
        for fields in csv.reader(islice(lines, above, None), delimiter=separator, skipinitialspace=True):
            row = dict(zip(names, fields, strict=False))
            if is_one_device:
                yield f'{row.get("parameter")}="{row.get("value")}"\n'.encode()
            else:
                yield "".join(f"{name}={value}\n" for name, value in row.items() if value).encode() + _BOUNDARY
    except csv.Error as error:
        raise Damaged(f"broken CSV: {error}") from None


def _beside_names(blocks: Iterable[bytes], lines_count: bool) -> Iterator[list[Parameter]]:
    text = b""
    line = 1
    for block in chain(blocks, [None]):
        text += block or b""
        parameters = []
        at = 0
        whole = len(text) if block is None else max(len(text) - _MAX_PARAMETER_BYTES, 0)
        for match in _PARAMETER.finditer(text):
            if match.start() >= whole:
                break
            line += text.count(b"\n", at, match.start())
            at = match.start()
            service, name, *forms = match.groups(b"")
            value = b"".join(forms).decode(errors="replace").strip()
            parameters.append((line if lines_count else 0, service, name.decode().lower(), value))
        line += text.count(b"\n", at, whole)
        text = text[whole:]
        yield parameters
