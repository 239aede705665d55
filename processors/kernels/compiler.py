"""The one way in which kernels are compiled, with numba.

    @kernel
    def _step(...): ...         # only other kernels call it

    @entry
    def run(...): ...           # Python calls it, and it is cached on disk

Both take the options of `numba.njit`, but never `fastmath`: it rounds differently on each processor, and the learning
network turns that into other alarms. With `NUMBA_DISABLE_JIT=1` they run as plain Python, where a debugger works.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
import xxhash
from numba.extending import register_jitable

from femtowatch.processors.kernels.cache import enable_caching, target
from femtowatch.processors.kernels.records import Record, with_attributes

__all__ = [
    "PLAIN_PYTHON",
    "Record",
    "as_float32",
    "as_int64",
    "entry",
    "hot_entry",
    "hot_inline",
    "hot_kernel",
    "kernel",
]

Function = TypeVar("Function", bound=Callable[..., Any])

_CONFIG: Any = numba.config
_njit: Any = numba.njit
PLAIN_PYTHON = bool(_CONFIG.DISABLE_JIT)
# Numba compiles a kernel again for each integer type and literal that it is given, so callers make them all alike.
as_int64 = cast(Callable[[Any], int], np.int64)
as_float32 = cast(Callable[[Any], float], np.float32)

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """A step that is compiled into the kernels that call it. Called from Python, it runs as plain Python."""
    if function is None:
        return partial(kernel, **options)
    return register_jitable(**_OPTIONS | options)(function)


@overload
def entry(function: Function, /) -> Function: ...
@overload
def entry(**options: Any) -> Callable[[Function], Function]: ...
def entry(function: Any = None, /, **options: Any) -> Any:
    """A kernel that Python calls. Other kernels may call it too."""
    if function is None:
        return partial(entry, **options)
    if PLAIN_PYTHON:
        return _plain(function)
    # Numba's cache notices edits to the function's own file only, so the name carries a hash of the others.
    # With the target in it too, a file of that name always holds code that can be used.
    function.__qualname__ += "_" + xxhash.xxh3_64_hexdigest((source_digest(function.__module__) + target()).encode())
    compiled: Any = _njit(function, **_OPTIONS | options)
    enable_caching(compiled)
    return compiled


# For the path that every report takes. Such kernels cannot allocate: counting references to arrays (_nrt) would cost
# more than their arithmetic.
_HOT = {"_nrt": False}


def hot_kernel(function: Function) -> Function:
    return kernel(**_HOT)(function)


def hot_inline(function: Function) -> Function:
    """For a step with one caller and many arrays, which a call would copy."""
    return kernel(**_HOT, forceinline=True)(function)


def hot_entry(function: Function) -> Function:
    return entry(**_HOT)(function)


@cache
def source_digest(module: str) -> str:
    """A hash of the module's source, and of every module of its own package that it imports, however indirectly.

    A module that sets `PASSED_AT_RUN_TIME` is left out: kernels get its values as arguments, so none is compiled in.
    """
    seen = {module}
    waiting = [module]
    while waiting:
        found = set(_imports(waiting.pop())) - seen
        seen |= found
        waiting += found
    return xxhash.xxh3_64_hexdigest("".join(map(_source, sorted(seen))).encode())


def _imports(module: str) -> Iterator[str]:
    top = module.partition(".")[0]
    for package, members, plain in _IMPORT.findall(_source(module)):
        for name in (package or plain, *(f"{package}.{member}" for member in re.findall(r"\w+", members))):
            if name.partition(".")[0] == top and name in sys.modules:
                yield name


@cache
def _source(module: str) -> str:
    names = vars(sys.modules[module]) if module in sys.modules else {}
    if names.get("PASSED_AT_RUN_TIME") or not names.get("__file__"):
        return ""
    return Path(names["__file__"]).read_text(encoding="utf-8")


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        with np.errstate(all="ignore"):  # as in compiled code, integers wrap and floats overflow without a word
            return function(*map(with_attributes, arguments), **named)

    return call
