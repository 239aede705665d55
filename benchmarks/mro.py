"""`detect` and `watch` on MRO files and bundles, in elapsed time. It needs an idle machine."""

import argparse
import gzip
import re
import subprocess
import tarfile
import tempfile
import time
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from threading import Timer

from benchmarks import timing
from benchmarks.timing import FEMTOWATCH, run, table, using

DAYS = (1, 5)
ROUNDS = 3
MOST_WATCH_S = 120


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mro", description=__doc__)
    parser.add_argument("--lte-mro", type=Path, required=True, help=timing.LTE_MRO)
    parser.add_argument("--against", type=Path, help=timing.AGAINST)
    arguments = parser.parse_known_args()[0]
    for days in DAYS:
        with tempfile.TemporaryDirectory() as folder:
            files, bundles = _write(arguments.lte_mro, days, Path(folder))
            cases = {
                "`detect` on a folder of files": partial(_detect_s, files),
                "`detect` on a `tar.gz` for each day": partial(_detect_s, bundles),
                "`watch` on a folder of files": partial(_watch_s, files),
                "`watch` on a `tar.gz` for each day": partial(_watch_s, bundles),
            }
            if arguments.against:
                cases["The other version's `detect` on the files"] = partial(
                    _detect_s, files, env=using(arguments.against)
                )
            best_s = list(map(min, *([case() for case in cases.values()] for _ in range(ROUNDS))))
        rows = [[name, f"{s:.2f}", f"{s / best_s[-1]:.2f}"] for name, s in zip(cases, best_s, strict=True)]
        table(f"Days of MRO files: {days}. Start-up is included", ["", "Elapsed, s", "× the last row"], rows)


def _write(real: Path, days: int, folder: Path) -> tuple[Path, Path]:
    """The real day, and copies of it with later dates. Returns a folder of the files, and one of their bundles."""

    def later(day: int, found: re.Match[bytes]) -> bytes:
        return str(date.fromisoformat(found[0].decode()) + timedelta(day)).encode()

    (files := folder / "files").mkdir()
    (bundles := folder / "bundles").mkdir()
    for day in range(days):
        with tarfile.open(bundles / f"{day}.tar.gz", "w:gz") as bundle:
            for path in sorted(real.glob("*.xml*")):
                xml = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
                xml = re.sub(rb"20\d\d-\d\d-\d\d(?=[T ])", partial(later, day), xml)
                (copy := files / f"{day}_{path.name.removesuffix('.gz')}.gz").write_bytes(gzip.compress(xml, 6))
                bundle.add(copy, copy.name)
    return files, bundles


def _detect_s(folder: Path, **options: object) -> float:
    return run([*FEMTOWATCH, "detect", folder], **options).elapsed_s


def _watch_s(folder: Path) -> float:
    """From its start until it logs that it has read the folder, with the shortest waits for more files."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--state", f"{scratch}/state", "--metrics-port", "0", "--settle-s", "0.1"]
        options += ["--straggler-wait-s", "0.1"]
        began = time.monotonic()
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen([*FEMTOWATCH, "watch", folder, *options], **pipes) as process:
            (deadline := Timer(MOST_WATCH_S, process.kill)).start()
            line = next(line for line in process.stderr if b" messages from " in line)
            elapsed_s = time.monotonic() - began
            process.terminate()
            process.communicate()
            deadline.cancel()
    assert b"MRO XML" in line, line
    return elapsed_s


if __name__ == "__main__":
    main()
