"""Runs Python code as in a locked-down container: `python read_only.py CODE [ARGUMENT...]`.

The user has no home, and can write only under the temporary folder, and there not under READ_ONLY.
Python's audit hooks do this, since a test can neither mount a file system nor stop root.
"""

import errno
import os
import sys
import tempfile
from pathlib import Path

WRITABLE = Path(tempfile.gettempdir()).resolve()
READ_ONLY = Path(os.environ.get("READ_ONLY", ".")).resolve()


def refuse_writes(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not isinstance(arguments[0], int):
        path = Path(os.fsdecode(arguments[0])).resolve()
        if path.is_relative_to(READ_ONLY) or not (path.is_relative_to(WRITABLE) or path.is_char_device()):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))


if __name__ == "__main__":
    os.environ |= {"HOME": "/", "XDG_CACHE_HOME": "/.cache", "XDG_CONFIG_HOME": "/.config"}
    sys.addaudithook(refuse_writes)
    exec(sys.argv.pop(1))
