"""How this package's kernels are compiled."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any, TypeVar, cast

import numba
import xxhash

Function = TypeVar("Function", bound=Callable[..., Any])
# One element of a structured array. Kernels read and write its fields as attributes.
Record = Any

# No kernel allocates, so reference counting (_nrt) is off: it would cost more than the arithmetic.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Lets sums be vectorised, but keeps infinities meaningful.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}

_SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(sorted(file.read_bytes() for file in files(__package__).iterdir() if file.name.endswith(".py")))
)


def kernel(function: Function) -> Function:
    """A step that only other kernels call."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, fastmath=_FAST_MATH, **_OPTIONS))


def entry(function: Function) -> Function:
    """A kernel that Python calls, cached on disk."""
    # Numba's cache notices edits to the function's own file only, so its name carries a hash of all that it calls.
    function.__qualname__ += f"_{_SOURCES}"
    return cast(Function, numba.njit(function, cache=True, fastmath=_FAST_MATH, **_OPTIONS))
