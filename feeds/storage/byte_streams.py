"""A source's bytes, gunzipped within a limit. No file stays open between two reads."""

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from femtowatch.topics.errors import InputError

INVENTORY_NAME = "cells.csv"
# Real feeds shrink 5 to 40 times; the limit of deflate is about 1,000.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 64 << 20
BLOCK_BYTES = 1 << 20
GZIP = b"\x1f\x8b"
# zipfile raises RuntimeError for a password, and ValueError or OSError for an offset outside the file.
DAMAGE = (EOFError, OSError, zlib.error, zipfile.BadZipFile, tarfile.TarError, RuntimeError, ValueError, OverflowError)


class Unreadable(InputError):
    """The file, or the rest of it, is refused. Other files go on."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


class Damaged(Unreadable):
    """The file breaks off. What came before is good."""


@dataclass(frozen=True, slots=True)
class Source:
    """A file, a member of an archive, or a pipe."""

    name: str
    open_stored: Callable[[], Any]  # gives a file that has `read1`
    size: int = 0  # its share of the bytes on disk
    max_bytes: float | None = None  # of its content; by default this follows what has been read
    live: bool = False  # it can be read once only, and may have to be waited for

    def allowed_bytes(self, stored_bytes: int) -> float:
        return self.max_bytes or FREE_EXPANSION_BYTES + MAX_EXPANSION * stored_bytes

    def head(self, size: int) -> bytes:
        return next(Stream(self).blocks(size), b"")

    def check_size(self, unpacked_bytes: int, stored_bytes: int) -> None:
        if unpacked_bytes > self.allowed_bytes(stored_bytes):
            raise Unreadable(f"unpacks to more than {MAX_EXPANSION} times its size, as a compression bomb does")


class Stream(io.RawIOBase):
    """One reading of a source. As a file, it gives the stored bytes and counts them."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.stored_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stored.read1(len(buffer))
        buffer[: len(data)] = data
        self.stored_bytes += len(data)
        return len(data)

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The content, gunzipped if need be: `size` bytes at a time of a file, and what is ready of a pipe."""
        parts = list[bytes]()
        given = 0
        end = size
        damage = None
        try:
            self._stored = self._source.open_stored()
            stored = io.BufferedReader(self)
            content = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(GZIP) else stored
            while data := content.read1(end - given):
                given += len(data)
                self._source.check_size(given, self.stored_bytes)
                parts.append(data)
                if given == end or self._source.live:
                    yield b"".join(parts)
                    parts = []
                    end = given + size
        except Unreadable:
            raise
        except DAMAGE as error:
            damage = Damaged(f"cannot be read to its end: {error}")
        if parts:
            yield b"".join(parts)
        if damage:
            raise damage


class Window(io.BufferedIOBase):
    """A stretch of a file as a file of its own. `read_at` takes an offset and a size."""

    def __init__(self, read_at: Callable[[int, int], bytes], offset: int, size: int) -> None:
        self._read_at = read_at
        self._offset = offset
        self.size = size
        self._position = 0

    def part(self, offset: int, size: int) -> "Window":
        return Window(self._read_at, self._offset + offset, min(size, self.size - offset))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self.size - self._position
        size = left if size is None or size < 0 else min(size, left)
        data = self._read_at(self._offset + self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    read1 = read


def read_file_at(path: Path, offset: int, size: int) -> bytes:
    """Opens the file for each read, so that thousands can be merged at once."""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
