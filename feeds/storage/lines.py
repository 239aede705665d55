"""A stream as blocks of whole lines."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

# No reader takes a longer line.
MAX_LINE_BYTES = 1 << 20


class Lines(Sequence[bytes]):
    """A kernel reads `text` as it is, so the lines are cut apart only if they are asked for."""

    def __init__(self, first: int, text: bytes) -> None:
        self.first = first  # the number of the first line, from 1
        self.text = text  # each line, and a line feed after it
        self.ends = (np.frombuffer(text, np.uint8) == ord("\n")).nonzero()[0]
        self.sizes = np.diff(self.ends, prepend=-1) - 1

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, at: Any) -> Any:
        return self._apart[at]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._apart)

    def without_first(self, count: int) -> "Lines":
        return Lines(self.first + count, self.text[self.ends[count - 1] + 1 :]) if count else self

    @cached_property
    def _apart(self) -> list[bytes]:
        return self.text.split(b"\n")[:-1]


def line_blocks(blocks: Iterable[bytes]) -> Iterator[Lines]:
    """Of a line past the size limit, only enough is kept for its reader to refuse it."""
    number = 1
    unfinished = b""
    after_return = False
    for block in blocks:
        if after_return:
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if end := block.rfind(b"\n") + 1:
            lines = Lines(number, unfinished + memoryview(block)[:end])
            unfinished = b""
            number += len(lines)
            yield lines
        unfinished = (unfinished + block[end:])[: MAX_LINE_BYTES + 1]
    if unfinished:
        yield Lines(number, unfinished + b"\n")
