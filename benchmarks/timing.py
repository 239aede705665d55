"""CPU time, of a call or of a whole process, and Markdown tables."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

FEMTOWATCH = [sys.executable, "-m", "femtowatch"]
AGAINST = "a checkout of another version, in which `make` has linked the `femtowatch` package"
LTE_MRO = "a day of real MRO files, such as zhouhong0607/LteMrAnalysis on GitHub has"


class Usage(NamedTuple):
    cpu_s: float  # user and system, of all threads
    elapsed_s: float = math.nan


def cpu_s(call: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time of `repeats` calls."""

    def once() -> float:
        began = time.process_time()
        call()
        return time.process_time() - began

    return min(once() for _ in range(repeats))


def usage(process: subprocess.Popen) -> Usage:
    """Wait for a process, and give what it used from its start. Raises if it failed."""
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Usage(used.ru_utime + used.ru_stime)


def run(command: Sequence[object], **options: Any) -> Usage:
    """Run a command to its end. Its output is dropped, unless `options` for Popen say otherwise."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    began = time.monotonic()
    used = usage(subprocess.Popen(list(map(str, command)), **quiet | options))
    return used._replace(elapsed_s=time.monotonic() - began)


def using(folder: Path, **more: str) -> dict[str, str]:
    """The environment in which Python imports the `femtowatch` package from this folder."""
    return os.environ | {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"} | more


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    """Resident memory, or with VmHWM its peak. Needs Linux."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def rate(count: float, seconds: float) -> str:
    """Per second, to three figures."""
    return f"{float(f'{count / seconds:.3g}'):,.0f}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
