"""Runs every benchmark of speed and size, or those named, each in a process of its own."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import timing

FOLDER = Path(__file__).parent
# Idle BLAS threads spin, and their CPU time would be counted as work.
ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
# These take minutes each, and run only when named.
ON_REQUEST = ("areas", "first_run", "fusion", "gnmf_input", "large", "mro", "scale_out", "worker_memory")
WITH_OPTIONS = ("first_run", "mro", "reading", "worker", "worker_memory")


def available() -> list[str]:
    return [path.stem for path in sorted(FOLDER.glob("[!_]*.py")) if re.search(r"^def main\(", path.read_text(), re.M)]


def run(name: str, options: list[str]) -> bool:
    began = time.monotonic()
    options = options if name in WITH_OPTIONS else []
    command = [sys.executable, "-c", f"from benchmarks.{name} import main; main()", *options]
    status = subprocess.run(command, cwd=FOLDER.parent, env=ENVIRONMENT).returncode
    print(f"{name}: {'failed after' if status else 'took'} {time.monotonic() - began:.0f} s", file=sys.stderr)
    return status == 0


def main() -> None:
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}")
    parser.add_argument("--against", metavar="FOLDER", help=timing.AGAINST)
    parser.add_argument("--lte-mro", metavar="FOLDER", help=timing.LTE_MRO)
    given = vars(parser.parse_args())
    names = given.pop("names") or [name for name in known if name not in ON_REQUEST]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]}; there are {', '.join(known)}")
    options = [f"--{name.replace('_', '-')}={Path(path).resolve()}" for name, path in given.items() if path]
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start.", flush=True)
    if failed := [name for name in names if not run(name, options)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
