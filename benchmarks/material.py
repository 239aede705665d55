"""Feeds for the accuracy benchmark, from the material in `../shared`, cached in the user's cache folder."""

import csv
import functools
import gzip
import importlib
import os
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType

import orjson
import xxhash

from femtowatch.simulator.truth import DAY_S, Fault, Truth
from femtowatch.topics.messages import MAX_RSRP_DBM

SHARED = Path(__file__).resolve().parents[2] / "shared"
YARDSTICK = SHARED / "yardstick"
LTE_MRO = SHARED / "data" / "lte-mro"
WIFI = SHARED / "data" / "wifi-monitors"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "femtowatch"


@functools.cache
def yardstick() -> ModuleType:
    sys.path.append(str(YARDSTICK))
    return importlib.import_module("yardstick")


def yardstick_feed(town: str, seed: int, **changes: float) -> Path:
    """The folder of one of the yardstick's towns: reports.jsonl, cells.csv and truth.json."""
    code = b"".join(path.read_bytes() for path in sorted(YARDSTICK.glob("*.py")))
    folder = CACHE / f"{town}-{seed}-{xxhash.xxh32_hexdigest(code + repr(sorted(changes.items())).encode())}"
    if not (folder / "truth.json").exists():  # which is written last
        tool = yardstick()
        tool.write(tool.simulate(replace(tool.TOWNS[town], **changes), seed), folder)
    return folder


def wifi_feed(folder: Path = CACHE / "wifi-monitors") -> Path:
    """Silva, Pendão and Moreira's Wi-Fi scans. A monitor is a phone, served by its strongest access point."""
    scans = gzip.decompress((WIFI / "rssis.csv.gz").read_bytes()).decode().splitlines()
    times, places = ((WIFI / name).read_text().split() for name in ("timestamps.csv", "coordinates.csv"))
    monitors = {
        place: name for name, place in (line.split(",", 1) for line in (WIFI / "mds_info.csv").read_text().split())
    }
    reports = []
    for scan, time, place in zip(scans, times, places, strict=True):
        levels = {point: int(dbm) for point, dbm in (pair.split(":") for pair in scan.split(",") if pair)}
        if levels:
            rsrp = {point: min(dbm, MAX_RSRP_DBM) for point, dbm in levels.items()}
            ts = _seconds(time, "%Y%m%d%H%M%S%f")
            reports.append({"ts": ts, "ue": monitors[place], "serving": max(levels, key=levels.get), "rsrp": rsrp})
    reports.sort(key=lambda report: report["ts"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "reports.jsonl").write_bytes(b"".join(orjson.dumps(report) + b"\n" for report in reports))

    faults = []
    for row in csv.DictReader((WIFI / "silences.csv").read_text().splitlines()):
        last_heard, next_heard = (_seconds(row[key], "%Y-%m-%d %H:%M:%S.%f") for key in ("last_heard", "next_heard"))
        witness = next(report["ts"] for report in reports if report["ts"] > last_heard)
        faults.append(Fault(row["ap"], "outage", last_heard, next_heard, witness))
    points = {point for report in reports for point in report["rsrp"]}
    Truth(len(points) * (reports[-1]["ts"] - reports[0]["ts"]) / DAY_S, faults).write(folder / "truth.json")
    return folder


def _seconds(text: str, spelling: str) -> float:
    return datetime.strptime(text, spelling).replace(tzinfo=UTC).timestamp()
