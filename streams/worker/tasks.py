"""The worker's background tasks. An error in any ends the worker, with no further checkpoint."""

import asyncio
import contextlib
import ctypes
import gc
from collections.abc import Coroutine
from typing import Any

# For glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def map_large_arrays() -> None:
    """Give arrays over 4 MB pages of their own. In the heap, each one that grows leaves a hole that fits no other."""
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)  # or the heap would now shrink and grow with every fetch


def release_memory() -> None:
    """Free what only cycles hold. glibc keeps what was freed, such as an array before it grew, until it is told."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class Tasks:
    def __init__(self) -> None:
        self.ending = asyncio.Event()  # no more input is taken
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._running: set[asyncio.Task[None]] = set()

    def fail(self, error: BaseException) -> None:
        self.ending.set()
        if not self.failure.done():
            self.failure.set_exception(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
