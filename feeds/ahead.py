"""Runs an iterator in a process of its own, so that reading and detection each have a core."""

import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any, TypeVar

from femtowatch.topics.errors import InputError

T = TypeVar("T")

_MAX_WAITING = 16
_MAX_FORKED_BYTES = 1 << 30
_ITEM, _ERROR, _END = range(3)


def is_worth_forking() -> bool:
    """Only with a spare core, and on Linux, where forking is safe. Memory that then changes is held twice."""
    with suppress(OSError):
        resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return len(os.sched_getaffinity(0)) > 1 and resident_bytes <= _MAX_FORKED_BYTES
    return False


def in_other_process(items: Callable[[], Iterator[T]]) -> Iterator[T]:
    """The same items, and the same exception after them. The other process ends when this one stops listening."""
    receiver, sender = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            _produce(items, receiver, sender)
        finally:
            os._exit(1)
    sender.close()
    try:
        while True:
            try:
                kind, content = pickle.loads(receiver.recv_bytes())
            except (EOFError, OSError):
                raise InputError("the process that read the files was killed: is memory short?") from None
            if kind == _ERROR:
                raise content
            if kind == _END:
                return
            yield content
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        receiver.close()


def _produce(items: Callable[[], Iterator[Any]], receiver: Connection, sender: Connection) -> None:
    receiver.close()
    # A signal to the whole group is for the other process, which stops where its state is whole.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    waiting: Queue[bytes] = Queue(_MAX_WAITING)

    def send() -> None:
        try:
            while message := waiting.get():
                sender.send_bytes(message)
        finally:
            os._exit(0)

    def end_with_parent() -> None:
        """This process holds the parent's locks and ports, which a restart needs."""
        sender.poll(None)
        os._exit(0)

    Thread(target=end_with_parent, daemon=True).start()
    (sending := Thread(target=send)).start()
    try:
        for item in items():
            waiting.put(pickle.dumps((_ITEM, item), pickle.HIGHEST_PROTOCOL))
        waiting.put(pickle.dumps((_END, None)))
    except Exception as error:
        error.add_note(traceback.format_exc())
        waiting.put(pickle.dumps((_ERROR, error)))
    finally:
        waiting.put(b"")
        sending.join()
