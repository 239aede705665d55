"""`femtowatch detect` beside a bare parse of the same JSON lines; start-up times; the Python API."""

import sys
import tempfile
from pathlib import Path

import orjson
import pandas as pd
import polars as pl

from benchmarks.timing import FEMTOWATCH, cpu_s, rate, run, table
from femtowatch import Detector
from femtowatch.feeds import files
from femtowatch.simulator.json_lines import report_lines, report_text
from femtowatch.simulator.town import PRESETS, simulate

LINES = 1_500_000
FRAME_REPORTS = 300_000
LEARNED = 5000  # reports before the calls that are timed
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
PARSE_ONLY = "import sys, orjson, collections; collections.deque(map(orjson.loads, open(sys.argv[1], 'rb')), 0)"


def main() -> None:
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


def _api() -> None:
    lines = [
        line
        for stretch in simulate(PRESETS["busy"].but(hours=2, outages=0), SEED)
        for line in report_lines(stretch.reports)
    ]
    reports = list(map(orjson.loads, lines))

    def report_s(messages: list, size: int) -> float:
        detector = Detector()
        detector.process(messages[:LEARNED])
        calls = [messages[at : at + size] for at in range(LEARNED, len(messages), size)]
        return cpu_s(lambda: list(map(detector.process, calls))) / (len(messages) - LEARNED)

    rows = []
    for name, messages in {"Dicts": reports, "JSON": lines}.items():
        seconds = [report_s(messages, size) for size in (1, 20, 5000)]
        rows.append([name, *(rate(1, each) for each in seconds), f"{seconds[0] / seconds[-1]:.0f}"])
    header = ["", "1 a call", "20 a call", "5,000 a call", "CPU alone, × in 5,000"]
    table(f"The Python API on {len(lines) - LEARNED:,} reports, in reports per CPU-second", header, rows)


if __name__ == "__main__":
    main()
