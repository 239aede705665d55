"""Where compiled kernels are kept.

Numba uses only a cache that it can write: `NUMBA_CACHE_DIR`, the source's `__pycache__`, or the
user's cache folder. In a read-only container there is none, so a temporary folder takes their
place, and starts with what the read-only ones hold. Every cache starts with what was compiled when
the package was built.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import UserProvidedCacheLocator
from numba.core.registry import cpu_target

PASSED_AT_RUN_TIME = True  # nothing here is compiled in, so an edit recompiles nothing

_CONFIG: Any = numba.config
_GIVEN_FOLDER = _CONFIG.CACHE_DIR
_BUILT = Path(__file__).with_name("built")  # filled by setup.py


def target() -> str:
    """All but the source that compiled code depends on: the versions, the processor, and checks of bounds."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    return repr((sys.version_info[:2], numba.__version__, processor, bool(_CONFIG.BOUNDSCHECK)))


def enable_caching(compiled: Any) -> None:
    """With nowhere at all to write, the kernel is compiled in every run."""
    with suppress(OSError, RuntimeError):
        try:
            compiled.enable_caching()
        except RuntimeError:
            _CONFIG.CACHE_DIR = _private_folder()
            compiled.enable_caching()
        _fill(Path(compiled.stats.cache_path), compiled.py_func)


def is_missing(compiled: Any) -> bool:
    """Whether the kernel has a cache, and is not in it yet."""
    folder = compiled.stats.cache_path
    return bool(folder) and not _indexes(Path(folder), compiled.py_func)


def _indexes(folder: Path, function: Any) -> list[Path]:
    name = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}-"
    with suppress(OSError), os.scandir(folder) as files:
        return [Path(file) for file in files if file.name.startswith(name) and file.name.endswith(".nbi")]
    return []


def _fill(cache: Path, function: Any) -> None:
    """Copy the function's entries from a folder that numba would have preferred, had it been writable, or the build."""
    source = Path(function.__code__.co_filename)
    preferred = [source.with_name("__pycache__")]
    if _GIVEN_FOLDER:
        preferred.insert(0, Path(_GIVEN_FOLDER, UserProvidedCacheLocator.get_suitable_cache_subpath(str(source))))
    for folder in (*takewhile(lambda folder: folder != cache, preferred), _BUILT):
        if _indexes(cache, function):
            return
        for index in _indexes(folder, function):
            # The index goes last, so that another process never finds it without its code.
            for file in (*folder.glob(f"{index.stem}.*.nbc"), index):
                partial = cache / f"{file.name}.{os.getpid()}"
                shutil.copyfile(file, partial)
                partial.replace(cache / file.name)


def _private_folder() -> str:
    """The cache holds code, so it goes only where no other user can write."""
    folder = Path(tempfile.gettempdir(), f"femtowatch-kernels-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(folder)
    return str(folder)
