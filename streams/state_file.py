"""A pipeline's state in a file, so that the next run goes on where this one ended."""

import glob
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from femtowatch.processors.state import codec
from femtowatch.processors.state.protocol import Stateful, pack, unpack
from femtowatch.topics.errors import InputError
from femtowatch.topics.pseudonyms import key_fingerprint, new_key

if sys.platform != "win32":
    import fcntl

_UNFINISHED = ".saving"


class StateFile:
    """The state is in `path`. The key of its phone pseudonyms is beside it in `<path>.key`, and never in it."""

    def __init__(self, path: Path, key: bytes | None = None) -> None:
        self.path = path
        self._key_path = path.with_name(f"{path.name}.key")
        self._lock_path = path.with_name(f"{path.name}.lock")
        self.key = key or (self._key_path.read_bytes() if self._key_path.exists() else new_key())

    @property
    def files(self) -> list[Path]:
        return [self.path, self._key_path, self._lock_path]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from this state, and remove what a crash left of an unfinished save."""
        try:
            self._lock_path.touch(0o600)  # whoever could open it could hold it
            lock = self._lock_path.open("ab")
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None
        with lock:
            try:
                if sys.platform != "win32":  # where `detect` runs, but `watch` does not
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.path} is in use by another femtowatch") from None
            for file in (self.path, self._key_path):
                for unfinished in file.parent.glob(f".{glob.escape(file.name)}.????????{_UNFINISHED}"):
                    unfinished.unlink()
            yield

    def load(self, pipeline: Stateful) -> bool:
        """Restore the pipeline, if the file exists."""
        if not self.path.exists():
            return False
        try:
            state = codec.loads(self.path.read_bytes())
            if unpack(state["key"]) != key_fingerprint(self.key):
                raise InputError(f"saved under another pseudonym key: keep {self._key_path.name} beside it")
            pipeline.restore(state)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except KeyError:
            raise InputError(f"{self.path}: not the state of a whole pipeline") from None
        return True

    def save(self, pipeline: Stateful) -> int:
        """Returns the bytes written."""
        stored = codec.dumps(pipeline.snapshot() | {"key": pack(key_fingerprint(self.key))})
        _replace(self._key_path, self.key)
        _replace(self.path, stored)
        return len(stored)


def _replace(path: Path, content: bytes) -> None:
    """A crash leaves the old file or the new one. Only its owner can read it."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=_UNFINISHED)
    try:
        with open(descriptor, "wb") as file:  # noqa: PTH123
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
