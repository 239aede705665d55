"""Room for what must be read twice or out of order: memory at first, and then a temporary file with no name."""

import errno
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from femtowatch.topics.errors import InputError

_MEMORY_BYTES = 32 << 20

Place = tuple[int, int]  # offset and size


class NoRoom(InputError):
    """It is no fault of the file that was being read."""


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def append(self, data: bytes) -> Place:
        try:
            self._file.seek(self.size)
            if self._file.write(data) < len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            raise NoRoom(
                f"cannot write a temporary file ({error.strerror}): set TMPDIR to a folder with room"
            ) from None
        self.size += len(data)
        return self.size - len(data), len(data)

    def read_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def keep(self, items: Iterable[Any]) -> Iterator[Any]:
        """Takes all the items now, and gives them back one at a time."""
        places = [self.append(pickle.dumps(item, pickle.HIGHEST_PROTOCOL)) for item in items]
        return (pickle.loads(self.read_at(*place)) for place in places)
