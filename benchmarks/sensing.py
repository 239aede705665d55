"""The default estimator beside GADMM and the limit: accuracy, speed, and `femtowatch sense`.

    python -m benchmarks sensing
    python -m benchmarks.sensing --million-steps
    python -m benchmarks.sensing --gains means.txt

Gains are simulated, unless `--gains` names a square table of link levels in dB, separated by
spaces, with a row for each sender. Patwari et al. measured such levels among 44 nodes. Their
averages are published as `means.txt` in https://github.com/caitaozhan/Localization (commit 22dc148).
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.timing import FEMTOWATCH, cpu_s, rate, run, table
from femtowatch.processors.sensing.estimators.adaptive import AdaptiveEstimator
from femtowatch.processors.sensing.estimators.admm import AdmmEstimator
from femtowatch.processors.sensing.estimators.consensus import Consensus
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import SensingStage
from femtowatch.simulator.papers.rls import world
from tests.support.sensing_band import as_array, observe, oracle_squared_error, switching

SIZES = (20, 4), (30, 12)
FIRST_SEED = 1000


def mean_error(settings: SensingSettings, runs: int, **options: int | None) -> float:
    tracks = (world.track(settings, FIRST_SEED + seed, steps=200, **options) for seed in range(runs))
    return float(np.mean([track.squared_error for track in tracks]))


def fixed_powers() -> Iterator[list[str]]:
    for sensors, transmitters in SIZES:
        ours = []
        best = []
        for seed in range(200):
            rng = np.random.default_rng(FIRST_SEED + seed)
            truth = world.powers(rng, 200, transmitters, None)
            steps = list(world.gaussian_steps(rng, truth, sensors))
            ours.append(world.run(AdaptiveEstimator(), truth, steps).squared_error)
            best.append(oracle_squared_error(truth[0], steps))
        ratios = np.mean(ours) / np.mean(best), np.mean(ours, axis=0)[100:].mean() / np.mean(best, axis=0)[100:].mean()
        yield [
            f"{sensors}, {transmitters}",
            f"{np.mean(ours):.1e}",
            f"{np.mean(best):.1e}",
            *map("{:.2f}".format, ratios),
        ]


def switching_powers() -> Iterator[list[str]]:
    for sensors, transmitters in SIZES:
        options = {"runs": 5, "sensors": sensors, "transmitters": transmitters}
        ours = mean_error(SensingSettings(), **options)
        gadmm = [mean_error(SensingSettings("gadmm", forgetting), **options) for forgetting in (0.6, 0.9)]
        yield [f"{sensors}, {transmitters}", *(f"{error:.1e}" for error in (ours, *gadmm)), f"{ours / min(gadmm):.3f}"]


def step_time(sensors: int, transmitters: int, count: int) -> list[str]:
    """GADMM stops at 1e-6 here, sooner than it does by default, and averages in one pass over the sensors."""
    rng = np.random.default_rng(FIRST_SEED)
    truth = world.powers(rng, count, transmitters, 40)
    steps = list(world.gaussian_steps(rng, truth, sensors))
    gadmm = AdmmEstimator(SensingSettings("gadmm"), Consensus((), converged=True), tolerance=1e-6)
    ours_s = cpu_s(lambda: world.run(AdaptiveEstimator(), truth, steps), repeats=5) / count
    gadmm_s = cpu_s(lambda: world.run(gadmm, truth, steps), repeats=3) / count
    iterations = world.run(gadmm, truth, steps).iterations / count
    times = f"{ours_s * 1e6:,.0f}", f"{gadmm_s * 1e6:,.0f}", f"{iterations:.0f}", f"{gadmm_s / ours_s:.0f}×"
    return [f"{sensors}, {transmitters}", *times]


def on_and_off(levels_db: np.ndarray, sensors: int, transmitters: int, snr_db: float, error_db: float) -> list[str]:
    """Nodes are drawn at random for each run. The noise is `snr_db` under the median link at power 1."""
    on = []
    off = []
    flagged = []
    for seed in range(8):
        rng = np.random.default_rng(FIRST_SEED + seed)
        nodes = rng.permutation(len(levels_db))
        gains = 10 ** (levels_db[np.ix_(nodes[:transmitters], nodes[-sensors:])].T / 10)
        truth = switching(rng, 400, transmitters, 100)
        stage = SensingStage(SensingSettings(), fusion=False)
        observations = observe(rng, gains, truth, np.median(gains) / 10 ** (snr_db / 10), error_db)
        estimates = stage.process(observations)[0] + stage.finish()[0]
        found = as_array([estimate.power for estimate in estimates], transmitters) > 0
        on += found[truth > 0].tolist()
        off += (~found[truth == 0]).tolist()
        flagged += [bool(estimate.ambiguous) for estimate in estimates]
    shares = (f"{np.mean(share):.1%}" for share in (on, off, flagged))
    return [f"{sensors}, {transmitters}", f"{snr_db} dB", f"{error_db} dB", *shares]


def simulated_levels_db(nodes: int = 44) -> np.ndarray:
    """Links in a room 14 m square, with a path-loss exponent of 2.3 and 4 dB of shadowing."""
    rng = np.random.default_rng(FIRST_SEED)
    places_m = rng.uniform(0, 14, (nodes, 2))
    distance_m = np.linalg.norm(places_m[:, None] - places_m, axis=2).clip(min=1)
    return -23 * np.log10(distance_m) + rng.normal(0, 4, distance_m.shape)


def read_levels_db(path: str) -> np.ndarray:
    try:
        levels_db = np.loadtxt(path, ndmin=2, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    nodes = max(map(sum, SIZES))
    if not (levels_db.shape[0] == levels_db.shape[1] >= nodes and np.isfinite(levels_db).all()):
        raise argparse.ArgumentTypeError(f"{path} must be a square table of finite levels among {nodes} nodes or more")
    return levels_db


def fixed_gains(title: str, levels_db: np.ndarray) -> None:
    cases = [(*size, *case) for size in SIZES for case in ((20, 0), (0, 0), (20, 1), (20, 3))]
    header = "N, L", "Median link over noise", "Gain error", "On is right", "Off is right", "Steps with `ambiguous`"
    table(title, header, [on_and_off(levels_db, *case) for case in cases])


def command_speed(sensors: int, transmitters: int, steps: int) -> list[str]:
    rng = np.random.default_rng(FIRST_SEED)
    gains = rng.uniform(0.01, 1, (sensors, transmitters)).round(4)
    truth = world.powers(rng, steps, transmitters, 40)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "observations.jsonl")
        path.write_bytes(msgspec.json.Encoder().encode_lines(observe(rng, gains, truth, noise=0.01)))
        used = run([*FEMTOWATCH, "sense", path])
        size_mb = path.stat().st_size / 1e6
    count = sensors * steps
    return [f"{sensors}, {transmitters}", f"{count:,}", f"{size_mb:.0f}", f"{used.cpu_s:.1f}", rate(count, used.cpu_s)]


def main() -> None:
    header = "N, L", "Default", "Least squares on the true support", "Ratio", "Ratio in steps 100 to 200"
    table("MSE with θ fixed", header, fixed_powers())
    table("MSE with θ switching", ("N, L", "Default", "GADMM, β = 0.6", "GADMM, β = 0.9", "Ratio"), switching_powers())
    header = "N, L", "Default (µs)", "GADMM (µs)", "Its iterations", "Ratio"
    table("CPU per step", header, [step_time(20, 4, 1000), step_time(200, 50, 20)])
    fixed_gains("Simulated gains", simulated_levels_db())
    header = "N, L", "Observations", "MB", "CPU s, with start-up", "Observations per CPU second"
    table(
        "femtowatch sense", header, [command_speed(*case) for case in ((20, 4, 100), (20, 4, 25_000), (200, 50, 400))]
    )


def million_steps() -> None:
    rng = np.random.default_rng(FIRST_SEED)
    estimator = AdaptiveEstimator()
    errors = []
    estimator.grow(20, 4)
    for truth in np.split(world.powers(rng, 1_000_000, 4, 40), 10):
        fits = np.array([estimator.step(step).power for step in world.gaussian_steps(rng, truth, 20)])
        errors.append(((fits - truth) ** 2).sum(axis=1).mean())
    finite = all(
        np.isfinite(array.view(np.float64)).all() for array in estimator.snapshot().values() if array.dtype != bool
    )
    header = "MSE in the first tenth", "In the last", "In the worst", "State is finite"
    table("A million steps", header, [[*(f"{error:.1e}" for error in (errors[0], errors[-1], max(errors))), finite]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--gains", type=read_levels_db, metavar="FILE", help="try only these measured levels")
    choice.add_argument("--million-steps", action="store_true", help="check only that a long run stays accurate")
    arguments = parser.parse_args()
    if arguments.gains is not None:
        fixed_gains("Measured gains", arguments.gains)
    elif arguments.million_steps:
        million_steps()
    else:
        main()
