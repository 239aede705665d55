"""Room for what must be read twice or out of order: memory at first, and then a temporary file with no name."""

import errno
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from femtowatch.feeds.piece import Piece
from femtowatch.feeds.storage.byte_streams import Window
from femtowatch.topics.errors import InputError

_MEMORY_BYTES = 8 << 20


class NoRoom(InputError):
    """It is no fault of the file that was being read."""


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, blocks: Iterable[bytes]) -> Window:
        """Takes all the blocks now, as one file."""
        offset = end = self._file.seek(0, os.SEEK_END)
        for block in blocks:
            try:
                self._file.seek(end)  # the block may have been read from this spool
                if self._file.write(block) < len(block):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            except OSError as error:
                raise NoRoom(
                    f"cannot write a temporary file ({error.strerror}): set TMPDIR to a folder with room"
                ) from None
            end += len(block)
        return Window(self._read_at, offset, end - offset)

    def keep(self, pieces: Iterable[Piece]) -> tuple[float, Iterator[Piece]]:
        """Takes all the pieces now. Returns their first time, or 0, and gives them back one at a time."""
        kept = [(piece.times[0], self.write([pickle.dumps(piece)])) for piece in pieces if piece]
        return kept[0][0] if kept else 0.0, (pickle.loads(file.read()) for _, file in kept)

    def _read_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)
