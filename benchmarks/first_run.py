"""Installing this checkout with pip, and the first run after it. It needs a package index, and two idle cores."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import timing
from benchmarks.detect import write_feed
from benchmarks.timing import FEMTOWATCH, run, table, using

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_run", description=__doc__)
    parser.add_argument("--against", type=Path, help=timing.AGAINST)
    against = parser.parse_known_args()[0].against
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_feed(feed := folder / "small.jsonl", 1000)

        def detect(site: Path) -> timing.Usage:
            return run([*FEMTOWATCH, "detect", feed], env=using(site, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)))

        used = {"Installing, less the dependencies": _install(ROOT, site := folder / "site")}
        used["The first run"] = detect(site)
        shutil.rmtree(site / "femtowatch/processors/kernels/built")
        used["The first run, if the installed kernels do not suit"] = detect(site)
        if against:
            used["The other version: installing"] = _install(against, other := folder / "other")
            used["The other version: the first run"] = detect(other)
    last_s = [*used.values()][-1].elapsed_s
    table(
        "Installing, and then `detect` on a small file",
        ["", "CPU, s", "Elapsed, s", "× the last row"],
        [[what, f"{u.cpu_s:.1f}", f"{u.elapsed_s:.1f}", f"{u.elapsed_s / last_s:.2f}"] for what, u in used.items()],
    )


def _install(checkout: Path, site: Path) -> timing.Usage:
    """From a copy that holds nothing compiled, and none of the links that `make` adds."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        made = shutil.ignore_patterns(".*", "__pycache__", "build", "built", "*.egg-info")(folder, names)
        return [name for name in names if name in made or Path(folder, name).is_symlink()]

    source = shutil.copytree(checkout, site.with_suffix(".source"), ignore=left_out)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source]
    return run(command, env=using(site), stderr=subprocess.STDOUT, stdout=None)


if __name__ == "__main__":
    main()
