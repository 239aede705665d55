"""Runs every benchmark of speed and size, or those named, each in a process of its own."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parent
# Idle BLAS threads spin, and their CPU time would be counted as work.
ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
# These take minutes each, and run only when named.
ON_REQUEST = ("areas", "first_run", "fusion", "gnmf_input", "large", "scale_out")


def available() -> list[str]:
    return [path.stem for path in sorted(FOLDER.glob("[!_]*.py")) if re.search(r"^def main\(", path.read_text(), re.M)]


def run(name: str) -> bool:
    began = time.monotonic()
    command = [sys.executable, "-c", f"from benchmarks.{name} import main; main()"]
    status = subprocess.run(command, cwd=FOLDER.parent, env=ENVIRONMENT).returncode
    print(f"{name}: {'failed after' if status else 'took'} {time.monotonic() - began:.0f} s", file=sys.stderr)
    return status == 0


def main() -> None:
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}")
    names = parser.parse_args().names or [name for name in known if name not in ON_REQUEST]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]}; there are {', '.join(known)}")
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start.", flush=True)
    if failed := [name for name in names if not run(name)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
