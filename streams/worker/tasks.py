"""The worker's background tasks. An error in any ends the worker, with no further checkpoint."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from typing import Any


class Tasks:
    def __init__(self) -> None:
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._running: set[asyncio.Task[None]] = set()

    @property
    def failed(self) -> bool:
        return self.failure.done()

    def fail(self, error: BaseException) -> None:
        if not self.failed:
            self.failure.set_exception(error)

    @contextlib.contextmanager
    def fatal(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
