"""Phones alone beside phones with sensors, in a sparse town. `python -m benchmarks.fusion --help` has larger runs."""

import argparse
from collections.abc import Sequence

import numpy as np

from benchmarks.timing import table
from femtowatch.simulator.evaluation.scoring import Outcome, Score, score, summarise
from femtowatch.simulator.town import PRESETS, Town, simulate
from femtowatch.streams.local import Pipeline
from tests.support.sensing_band import START, observe, switching

TOWN = PRESETS["sparse"].but(faps=100, hours=12, outages=30, sensing_period_s=20, sensor_share=1)


def compare(town: Town, seed: int) -> tuple[Score, Score, set[str]]:
    """The scores of phones alone and of fusion on one run, and the FAPs that have a sensor in range."""
    simulation = simulate(town, seed)
    phones = Pipeline()
    fusion = Pipeline()
    alone = []
    fused = []
    for stretch in simulation:
        alone += phones.push(stretch.reports)
        fused += fusion.push(stretch.reports, stretch.observations)
    assert simulation.sensors
    truth = simulation.truth()
    return score(truth, alone + phones.finish()), score(truth, fused + fusion.finish()), simulation.sensors.in_range


def found(outcomes: list[Outcome]) -> list[str]:
    summary = summarise([outcome.delay_s for outcome in outcomes])
    median = "over half missed" if summary["median_s"] is None else f"{summary['median_s']:.0f} s"
    return [str(len(outcomes)), f"{summary['within_60s']:.0%}", f"{summary['found']:.0%}", median]


def crowded_band(gain_error_db: float, power_left: float, trials: int = 20) -> list[str]:
    """16 sensors hear 8 transmitters, of which two go on and off. After an hour one steady one falls, for 5 minutes."""
    raised = 0
    wrong = 0
    uncleared = 0
    for seed in range(trials):
        rng = np.random.default_rng([101, seed])
        gains = 10 ** rng.normal(0, 0.7, (16, 8))  # a spread of 7 dB, as among nodes in one office
        truth = np.column_stack((np.tile(rng.uniform(1, 2, 6), (420, 1)), switching(rng, 420, 2, 30)))
        truth[360:390, 0] *= power_left
        pipeline = Pipeline()
        events = pipeline.push(None, observe(rng, gains, truth, 0.1, gain_error_db, period_s=10)) + pipeline.finish()
        alarms = [event for event in events if event["event"] == "raised"]
        right = [alarm for alarm in alarms if alarm["cell"] == "t0" and 0 <= alarm["ts"] - START - 3600 <= 60]
        raised = raised + len(right)
        wrong = wrong + len(alarms) - len(right)
        uncleared += len(pipeline.open_alarms())
    return [f"{gain_error_db} dB", f"{power_left:.0%}", f"{raised} of {trials}", str(wrong), str(uncleared)]


def main() -> None:
    sparse_town(range(101, 103), TOWN)
    cases = (0, 0), (3, 0), (6, 0), (0, 0.5), (3, 0.5)
    header = "Gain error", "Power left", "Outage raised in 60 s", "Other alarms", "Not cleared"
    table("One crowded band, with no phones", header, [crowded_band(*case) for case in cases])


def sparse_town(seeds: Sequence[int], town: Town) -> None:
    runs = [compare(town, seed) for seed in seeds]
    rows = []
    for method, name in enumerate(("Phones alone", "Phones and sensors")):
        scores: list[Score] = [run[method] for run in runs]
        total = sum(scores, Score())
        outages = [
            (outcome, outcome.fault.cell in in_range)
            for each, (_, _, in_range) in zip(scores, runs, strict=True)
            for outcome in each.outcomes
            if outcome.fault.kind == "outage"
        ]
        in_range = [outcome for outcome, near in outages if near]
        everywhere = [outcome for outcome, _ in outages]
        rows.append([name, *found(in_range), found(everywhere)[2], len(total.false_alarms), total.cleared_early])
    header = "Method", "Outages in range", "In 60 s", "Found", "Median", "Found, of all", "False", "Cleared early"
    table(f"Fusion in a sparse town: {len(runs)} seeds, {total.cell_days:.0f} cell-days", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="how many")
    parser.add_argument("changes", nargs="*", metavar="SETTING=NUMBER", help="of the town, such as sensing_groups=1")
    arguments = parser.parse_args()
    changes = {
        name: (float if "." in value else int)(value) for name, value in (c.split("=") for c in arguments.changes)
    }
    sparse_town(range(101, 101 + arguments.seeds), TOWN.but(**changes))
