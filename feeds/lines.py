"""A stream as blocks of whole lines."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

# No reader takes a longer line.
MAX_LINE_BYTES = 1 << 20


class Lines(NamedTuple):
    first: int  # number of the first line, from 1
    lines: list[bytes]


def line_blocks(blocks: Iterable[bytes]) -> Iterator[Lines]:
    """Of a line past the size limit, only enough is kept for its reader to refuse it."""
    number, unfinished, after_return = 1, b"", False
    for block in blocks:
        lines = (block.removeprefix(b"\n") if after_return else block).splitlines()
        after_return = block.endswith(b"\r")
        if not lines:
            continue
        lines[0] = unfinished + lines[0]
        unfinished = b"" if block.endswith((b"\n", b"\r")) else lines.pop()[: MAX_LINE_BYTES + 1]
        if lines:
            yield Lines(number, lines)
            number += len(lines)
    if unfinished:
        yield Lines(number, [unfinished])
