"""What the commands that run until they are stopped share."""

import logging
import signal
from collections.abc import Iterable


def stop_on_sigterm() -> None:
    """As on Ctrl-C. A container's first process has no default action for the signal."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def log_to_stderr(silenced: Iterable[str]) -> None:
    """The libraries that are `silenced` log every retry, ten times a second. We say once what they are retrying."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for name in silenced:
        logging.getLogger(name).setLevel(logging.CRITICAL)
