"""Reading MRO XML, CSV and foreign JSON, beside a bare parse of the same files by the usual library."""

import argparse
import csv
import gzip
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import orjson

from benchmarks.timing import FEMTOWATCH, LTE_MRO, cpu_s, rate, run, table
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.streams.local import Pipeline
from tests.support import operator_towns, writers

SEED = 9002

Case = tuple[str, Path, Callable[[Path], None], FeedSettings]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--lte-mro", type=Path, help=LTE_MRO)
    real_mro = parser.parse_known_args()[0].lte_mro
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, "one.jsonl")
        empty.write_bytes(b'{"ts": 1, "serving": "a", "rsrp": {"a": -80}}')
        start_up_s = min(run([*FEMTOWATCH, "detect", empty]).cpu_s for _ in range(2))
        rows = [_row(*case, start_up_s) for case in _cases(Path(folder), real_mro)]
    table(
        f"`detect` on operators' files, in CPU-seconds, less {start_up_s:.2f} s of start-up",
        ["", "Reports", "Bare parse", "Reading", "× bare parse", "Detection", "`detect`", "Read per second"],
        rows,
    )


def _cases(folder: Path, real_mro: Path | None) -> list[Case]:
    batch, _ = operator_towns.town(SEED, "busy", hours=2, learn_hours=1, outages=5)
    reports = writers.as_dicts(batch)
    plain = FeedSettings()
    by_pci = writers.as_dicts(operator_towns.by_pci(batch, {name: pci for pci, name in enumerate(batch.names)}, 1000))
    written = [
        ("MRO XML, simulated", writers.mro(by_pci, "huawei"), _bare_xml, plain),
        ("CSV, a row per cell", writers.long_csv(reports), _bare_csv, plain),
        ("CSV, European", writers.european_csv(reports), partial(_bare_csv, mark=";"), plain),
        ("CSV, wide", writers.wide_csv(reports), _bare_csv, plain),
        ("O-RAN JSON", writers.json_lines(map(writers.oran, reports)), _bare_json, FeedSettings(preset="oran")),
    ]
    cases: list[Case] = [("MRO XML, real files", real_mro, _bare_xml, plain)] if real_mro else []
    for name, content, bare, settings in written:
        (path := folder / name).write_bytes(content)
        cases.append((name, path, bare, settings))
    return cases


def _row(name: str, path: Path, bare: Callable[[Path], None], settings: FeedSettings, start_up_s: float) -> list:
    chunks: list[files.Chunk] = []
    bare_s = cpu_s(lambda: bare(path), repeats=2)
    read_s = min(cpu_s(lambda: chunks.clear() or chunks.extend(files.read([path], settings))) for _ in range(2))
    Pipeline().push(max((chunk.reports for chunk in chunks), key=len))  # loads the compiled kernels
    pipeline = Pipeline()
    detection_s = cpu_s(lambda: [pipeline.push(chunk.reports) for chunk in chunks])
    whole_s = run([*FEMTOWATCH, "detect", path, *["--preset", "oran"] * bool(settings.preset)]).cpu_s - start_up_s
    reports = sum(len(chunk.reports) for chunk in chunks)
    seconds = bare_s, read_s, read_s / bare_s, detection_s, whole_s
    return [name, f"{reports:,}", *(f"{figure:.2f}" for figure in seconds), rate(reports, read_s)]


def _bare_xml(path: Path) -> None:
    """Elements are built and dropped; no text is split, and no number is read."""
    for each in sorted(path.iterdir()) if path.is_dir() else [path]:
        with gzip.open(each) if each.suffix == ".gz" else each.open("rb") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == "object":
                    element.clear()


def _bare_csv(path: Path, mark: str = ",") -> None:
    """Rows are split and dropped; no number is read."""
    with path.open(newline="", encoding="utf-8") as file:
        for _ in csv.reader(file, delimiter=mark):
            pass


def _bare_json(path: Path) -> None:
    with path.open("rb") as file:
        for line in file:
            orjson.loads(line)


if __name__ == "__main__":
    main()
