"""Phones, scans and total powers in a sparse town, and real Wi-Fi scans. See `python -m benchmarks.scans --help`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import wifi_monitors
from benchmarks.fusion import found
from benchmarks.timing import table
from femtowatch.simulator.evaluation.scoring import Score, score
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.local import Pipeline
from femtowatch.topics.decode import ReportDecoder

TOWN = PRESETS["sparse"].but(faps=100, hours=12, outages=30)
# Whether phones report, and the periods of scans and of total powers.
CASES = {
    "Phones alone": (True, 0, 0),
    "Phones, and scans every minute": (True, 60, 0),
    "Phones, and scans every 15 minutes": (True, 900, 0),
    "Scans every minute alone": (False, 60, 0),
    "Phones, scans every 15 minutes, total power every 20 s": (True, 900, 20),
}


def sparse_town(seeds: Sequence[int]) -> None:
    rows = []
    in_range = []
    for name, (phones, scan_s, total_s) in CASES.items():
        total = Score()
        for seed in seeds:
            simulation = simulate(TOWN.but(scan_period_s=scan_s, total_power_period_s=total_s), seed)
            pipeline = Pipeline()
            events = [e for s in simulation for e in pipeline.push(s.reports if phones else None, s.observations)]
            result = score(simulation.truth(), events + pipeline.finish())
            total += result
            if total_s and simulation.scanners:
                in_range += [each for each in result.outcomes if each.fault.cell in simulation.scanners.in_range]
        rows.append([name, *found(total.outcomes), len(total.false_alarms)])
    rows.append(["The same, of cells that make a quarter of a total", *found(in_range), ""])
    header = "Input", "Outages", "In 60 s", "Found", "Median", "False"
    table(f"Scans in a sparse town: {len(seeds)} seeds, {total.cell_days:.0f} cell-days", header, rows)


def wifi(folder: Path) -> None:
    reports = wifi_monitors.reports(folder)
    rows = []
    feeds = {"Reports": (ReportDecoder().build(reports)[0], []), "Scans": (None, wifi_monitors.scans(reports))}
    for name, feed in feeds.items():
        pipeline = Pipeline()
        result = score(wifi_monitors.truth(reports), pipeline.push(*feed) + pipeline.finish())
        outages, _, share, median = found(result.outcomes)
        rows.append([name, outages, share, median, len(result.false_alarms)])
    table("Wi-Fi scans (Silva, Pendão and Moreira)", ("Given as", "Silences", "Found", "Median", "Other alarms"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="how many")
    parser.add_argument("--wifi-monitors", type=Path, help="run that data set's folder, and not the town")
    arguments = parser.parse_args()
    if arguments.wifi_monitors:
        wifi(arguments.wifi_monitors)
    else:
        sparse_town(range(101, 101 + arguments.seeds))
