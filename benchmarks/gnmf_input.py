"""Would GNMF's prediction help the default method tell whether a healthy cell is in a report?

An offline model of the default's inputs, on a healthy `busy` town. Benchmarks are built from its first hours. Boosted
trees learn from the next reports, and are scored on later ones. The predicted cell is masked in every input.
"""

import time
from collections import Counter

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.timing import table
from femtowatch.processors.cod import gnmf
from femtowatch.simulator.evaluation import intervals
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.topics.batch import ReportBatch

BENCHMARK_HOURS = 4
TRAINING_HOURS = 2
HOURS = 8
ROWS = 512
COLUMNS = 24
RANKS = (4, 12)
KERNELS_DB = (5.0, 2.5)
FLOOR_DBM = -125
ASKED_PER_FAP = 100
INPUTS = {
    "GNMF": ["gnmf"],
    "Kernel": ["kernel"],
    "Kernel and GNMF": ["kernel", "gnmf"],
    "Kernel and the phone's past": ["kernel", "past"],
    "Kernel, the phone's past and GNMF": ["kernel", "past", "gnmf"],
}


def levels_db(reports: ReportBatch) -> np.ndarray:
    levels = np.zeros((len(reports), len(reports.names)), np.float32)
    levels[np.repeat(np.arange(len(reports)), np.diff(reports.start)), reports.cell] = reports.rsrp_dbm - FLOOR_DBM
    return levels


def kernel_inputs(benchmark: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each report and cell: the weight of similar rows that list the cell, and of those that do not."""
    squares = (asked[:, None] - benchmark) ** 2
    apart = (squares.sum(axis=2, keepdims=True) - squares) / 8  # a report lists about so many others
    weights = [np.exp(-apart / (2 * width_db**2)) for width_db in KERNELS_DB]
    sums = [(weight * listed).sum(axis=1) + 1e-6 for weight in weights for listed in (benchmark > 0, benchmark == 0)]
    return np.log(np.stack([*sums, sums[0] / sums[1], sums[2] / sums[3]], axis=2))


def gnmf_inputs(benchmark: np.ndarray, asked: np.ndarray, cost_s: Counter[str]) -> np.ndarray:
    predicted = []
    for rank in RANKS:
        users = np.zeros((len(benchmark), rank))
        faps = np.zeros((COLUMNS, rank))
        started = time.process_time()
        gnmf.refit(benchmark, np.ones(benchmark.shape, np.bool_), users, faps, 0.01, 20)
        cost_s[f"a sweep of one FAP's benchmark, rank {rank}"] += (time.process_time() - started) / 20
        started = time.process_time()
        predicted.append([[gnmf.predict(row, faps, cell) for cell in range(COLUMNS)] for row in asked.astype(float)])
        cost_s[f"a prediction, rank {rank}"] += (time.process_time() - started) / asked.size
    return np.stack(predicted, axis=2)


def past_inputs(reports: ReportBatch, levels: np.ndarray, asked: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The cell's level in the phone's last four reports; NaN where there are fewer. `reports` is sorted by phone."""
    earlier = asked[:, None] - np.arange(1, 5)
    past = levels[earlier[:, :, None], columns]
    past[reports.phone[earlier] != reports.phone[asked, None]] = np.nan
    return past.transpose(0, 2, 1)


def examples(seed: int, cost_s: Counter[str]) -> tuple[dict[str, np.ndarray], int]:
    """Columns with a row per report and neighbour, and the number of FAPs that they come from."""
    run = simulate(PRESETS["busy"].but(hours=HOURS, outages=0), seed)
    reports = ReportBatch.concatenate([stretch.reports for stretch in run])
    reports = reports.take(np.lexsort((reports.ts, reports.phone)))
    levels = levels_db(reports)
    hour = (reports.ts - reports.ts.min()) / 3600
    rng = np.random.default_rng(seed)
    parts = []
    for fap in np.unique(reports.serving):
        early, late = (np.flatnonzero((reports.serving == fap) & ((hour < BENCHMARK_HOURS) == side)) for side in (1, 0))
        if min(len(early), len(late)) < ASKED_PER_FAP:
            continue
        kept = rng.permutation(early)[:ROWS]
        asked = rng.permutation(late)[:ASKED_PER_FAP]
        columns = np.argsort(-levels[kept].sum(axis=0))[:COLUMNS]
        benchmark, heard = (np.ascontiguousarray(levels[rows][:, columns]) for rows in (kept, asked))
        part = {
            "kernel": kernel_inputs(benchmark, heard),
            "gnmf": gnmf_inputs(benchmark, heard, cost_s),
            "past": past_inputs(reports, levels, asked, columns),
            "listed": heard > 0,
            "hour": np.broadcast_to(hour[asked, None], heard.shape),
            "fap": np.full(heard.shape, len(parts)),
        }
        neighbours = np.broadcast_to((columns != fap) & benchmark.any(axis=0), heard.shape)
        parts.append({name: values[neighbours] for name, values in part.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, len(parts)


def main() -> None:
    threadpool_limits(1)  # on a busy machine, the trees' threads spend their time waiting for each other
    gnmf_inputs(np.ones((4, COLUMNS), np.float32), np.ones((1, COLUMNS)), Counter())  # compiles
    cost_s: Counter[str] = Counter()
    data, faps = examples(1, cost_s)
    trains = data["hour"] < BENCHMARK_HOURS + TRAINING_HOURS
    counts = np.bincount(data["fap"][~trains])
    losses = {}
    rows = []
    for name, inputs in INPUTS.items():
        features = np.column_stack([data[kind] for kind in inputs])
        model = HistGradientBoostingClassifier(random_state=0).fit(features[trains], data["listed"][trains])
        chance = model.predict_proba(features[~trains])[:, 1]
        loss = -np.log(np.where(data["listed"][~trains], chance, 1 - chance))
        losses[tuple(inputs)] = by_fap = np.bincount(data["fap"][~trains], loss)
        without = losses.get(tuple(inputs[:-1])) if inputs[-1] == "gnmf" else None
        gain = (
            "" if without is None else "{:.1%} ({:.1%} to {:.1%})".format(*intervals.ratio(without - by_fap, without))
        )
        rows.append([name, f"{loss.mean():.4f}", gain])
    title = f"Held-out log loss of presence, in nats, over {counts.sum():,} predictions"
    table(title, ["Inputs", "Log loss", "Saved by GNMF (95% interval)"], rows)
    table("GNMF's cost", ["Step", "µs of CPU"], [[step, f"{1e6 * total / faps:.1f}"] for step, total in cost_s.items()])
