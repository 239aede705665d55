"""`femtowatch detect` beside a bare parse of the same JSON lines; start-up times; the Python API."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson
import pandas as pd
import polars as pl

from benchmarks.timing import AGAINST, FEMTOWATCH, cpu_s, rate, run, table, using
from femtowatch import Detector
from femtowatch.feeds import files
from femtowatch.simulator.json_lines import report_lines, report_text
from femtowatch.simulator.town import PRESETS, simulate

LINES = 1_500_000
FRAME_REPORTS = 300_000
SEED = 9001

# Each field goes to a list, as the least that any consumer must do. Keeping the dicts would be a slower peer.
BARE_LOOP = """
import sys, orjson
def parse(path):
    times, phones, serving, cells, levels = [], [], [], [], []
    with open(path, "rb") as file:
        for line in file:
            report = orjson.loads(line)
            times.append(report["ts"])
            phones.append(report.get("ue"))
            serving.append(report["serving"])
            heard = report["rsrp"]
            cells.extend(heard)
            levels.extend(heard.values())
            if len(times) == 2000:
                times, phones, serving, cells, levels = [], [], [], [], []
parse(sys.argv[1])
"""
# Prints the CPU time of a call. It runs in a process of its own, so that it can run on another checkout too.
SINGLE_CALLS = """
import itertools, sys, time, orjson, femtowatch
reports = [orjson.loads(line) for line in itertools.islice(open(sys.argv[1], "rb"), 25_000)]
detector, pause_s = femtowatch.Detector(), float(sys.argv[2])
detector.process(reports[:5000])
detector.cells()
began, paused_s = time.process_time(), 0.0
for report in (timed := reports[5000 : 9000 if pause_s else None]):
    detector.process(report)
    if pause_s:
        paused_at = time.process_time()
        while time.process_time() < paused_at + pause_s:
            pass
        paused_s += time.process_time() - paused_at
detector.finish()
print((time.process_time() - began - paused_s) / len(timed))
"""
PARSE_ONLY = "import sys, orjson, collections; collections.deque(map(orjson.loads, open(sys.argv[1], 'rb')), 0)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detect", description=__doc__)
    parser.add_argument("--against", type=Path, help=AGAINST)
    against = parser.parse_known_args()[0].against
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.jsonl")
        small = Path(folder, "small.jsonl")
        lines = write_feed(large, LINES)
        write_feed(small, 1000)
        run([*FEMTOWATCH, "detect", small])  # compiles, if this is the first run
        _throughput(large, lines)
        _start_up(small)
        write_feed(large, FRAME_REPORTS)
        _frames(large)
        _single_calls(large, against)
    _api()


def write_feed(path: Path, lines: int) -> int:
    written = 0
    with path.open("wb") as file:
        for stretch in simulate(PRESETS["busy"].but(hours=48, outages=240), SEED):
            file.write(report_text(stretch.reports))
            if (written := written + len(stretch.reports)) >= lines:
                break
    return written


def _throughput(path: Path, lines: int) -> None:
    commands = {
        "Bare loop: orjson into lists": [sys.executable, "-c", BARE_LOOP, path],
        "orjson alone, keeping nothing": [sys.executable, "-c", PARSE_ONLY, path],
        "`femtowatch detect`": [*FEMTOWATCH, "detect", path],
    }
    rounds = [[run(command).cpu_s for command in commands.values()] for _ in range(3)]
    best_s = list(map(min, *rounds))
    table(
        f"`detect` on {lines:,} JSON lines, start-up included",
        ["", "CPU, s", "Reports per CPU-second", "× bare loop"],
        [[name, f"{s:.2f}", rate(lines, s), f"{s / best_s[0]:.2f}"] for name, s in zip(commands, best_s, strict=True)],
    )


def _start_up(small: Path) -> None:
    def timed(*arguments: object) -> list[str]:
        runs = [run([*FEMTOWATCH, *arguments]) for _ in range(3)]
        return [f"{min(seconds):.2f}" for seconds in zip(*runs, strict=True)]

    table(
        "Start-up, after the first run",
        ["", "CPU, s", "Elapsed, s"],
        [["`--help`", *timed("--help")], ["`detect` on a small file", *timed("detect", small)]],
    )


def _frames(path: Path) -> None:
    """In this process, so that neither start-up nor making the frame counts."""
    reports = map(orjson.loads, path.read_bytes().splitlines())
    rows = [(r["ts"], r["ue"], r["serving"], *heard) for r in reports for heard in r["rsrp"].items()]
    frame = pd.DataFrame(rows, columns=["ts", "ue", "serving", "cell", "rsrp"])
    inputs = {"JSON Lines, by path": path, "pandas": frame, "Polars": pl.from_pandas(frame)}
    count = sum(len(chunk.reports) for chunk in files.read([path]))
    seconds = {name: cpu_s(lambda given=given: Detector().process(given), 3) for name, given in inputs.items()}
    seconds["`femtowatch detect`, start-up included"] = run([*FEMTOWATCH, "detect", path]).cpu_s
    table(
        f"`Detector.process` on {count:,} reports",
        ["", "CPU, s", "Reports per CPU-second", "× the first row"],
        [
            [name, f"{s:.2f}", rate(count, s), f"{s / seconds['JSON Lines, by path']:.2f}"]
            for name, s in seconds.items()
        ],
    )


def _single_calls(path: Path, against: Path | None) -> None:
    def call_s(pause_s: float, environment: dict[str, str] | None) -> float:
        command = [sys.executable, "-P", "-c", SINGLE_CALLS, path, str(pause_s)]
        return min(float(subprocess.check_output(command, env=environment)) for _ in range(2))

    rows = []
    for name, pause_s in {"None, as on a backlog": 0, "0.3 ms, so that each is decided alone": 0.0003}.items():
        ours_s = call_s(pause_s, None)
        other_s = against and call_s(pause_s, using(against))
        rows.append([name, rate(1, ours_s), *([rate(1, other_s), f"{other_s / ours_s:.2f}"] if other_s else "--")])
    header = ["Pause between calls", "This version", "The other", "× the other"]
    table("One report a call, in reports per CPU-second", header, rows)


def _api() -> None:
    lines = [
        line
        for stretch in simulate(PRESETS["busy"].but(hours=2, outages=0), SEED)
        for line in report_lines(stretch.reports)
    ]
    reports = list(map(orjson.loads, lines))

    def feed(messages: list, size: int) -> str:
        detector = Detector()
        detector.process(messages[:1000])
        calls = [messages[at : at + size] for at in range(1000, min(len(messages), 5000 * size), size)]
        return rate(sum(map(len, calls)), cpu_s(lambda: list(map(detector.process, calls))))

    table(
        "The Python API, in reports per CPU-second",
        ["Reports a call", "As dicts", "As JSON"],
        [[f"{size:,}", feed(reports, size), feed(lines, size)] for size in (1, 20, 5000)],
    )


if __name__ == "__main__":
    main()
