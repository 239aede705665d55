"""Makes the weights that the detector's network starts from: `python -m femtowatch.simulator.prior FILE`.

The first stage runs over many unlike healthy towns, and one network is fitted to all that it learned from.
Needs scikit-learn.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import orjson
from sklearn.neural_network import MLPClassifier

from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
from femtowatch.processors.calibrated.predict.features import AT
from femtowatch.processors.calibrated.predict.network import FIRST_UNITS, SECOND_UNITS, Network
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.town.simulation import simulate
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory

TOWNS = 64
TOWN_REPORTS = 100_000
_PART_REPORTS = 400
_PART_SAMPLES = 8192

Weights = dict[str, np.ndarray]


def random_town(rng: np.random.Generator) -> Town:
    def spread(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sometimes(low: float, high: float, otherwise: float = 0.0) -> float:
        return spread(low, high) if rng.random() < 0.25 else otherwise

    period_s = sometimes(0.5, 60, otherwise=5.12)
    connection_s = period_s * sometimes(80, 2000, otherwise=spread(5, 80))
    return Town(
        hours=1e4,
        outages=0,
        faps=int(spread(30, 120)),
        faps_per_km2=spread(40, 400),
        wall_db=rng.uniform(8, 20),
        shadowing_m=spread(10, 50),
        fading_db=spread(0.3, 3),
        fading_s=spread(20, 600),
        noise_db=spread(0.8, 3.5),
        walkers_per_fap=spread(0.02, 0.5),
        still_s=period_s * spread(10, 200),
        outing_share=spread(0.01, 0.1),
        connection_s=connection_s,
        idle_s=connection_s * spread(2, 8),
        period_s=period_s,
        floor_dbm=rng.uniform(-128, -112),
        dynamic_range_db=sometimes(15, 40, otherwise=80),
        miss_rate=spread(0.02, 0.25),
        miss_burst_s=period_s * sometimes(1, 10),
        bare_share=sometimes(0.02, 0.4),
        closed_share=sometimes(0.1, 1),
        anonymous_share=sometimes(0.02, 0.3),
    )


def healthy_feed(town: Town, seed: int) -> Iterator[ReportBatch]:
    reports = 0
    for stretch in simulate(town, seed):
        yield stretch.reports
        if (reports := reports + len(stretch.reports)) >= TOWN_REPORTS:
            return


def samples(feed: Iterable[ReportBatch], network: Weights) -> np.ndarray:
    """What a first stage that starts from `network` learns from: features, and whether the cell was heard."""
    stage = CalibratedTrigger(DetectorSettings(), Inventory(), _PART_SAMPLES)
    learned = []
    for name, weights in network.items():
        stage.storage.arrays["network"][name] = weights
    rows, used = stage.samples
    for batch in feed:
        for at in range(0, len(batch), _PART_REPORTS):
            part = batch.take(np.arange(at, min(at + _PART_REPORTS, len(batch))))
            used[0] = 0
            stage.process(part, np.maximum.accumulate(part.ts))
            learned.append(rows[: used[0]].copy())
    return np.concatenate(learned)


def fit(learned: np.ndarray) -> Weights:
    model = MLPClassifier((FIRST_UNITS, SECOND_UNITS), alpha=1e-3, batch_size=1024, random_state=0)
    for rate in (4e-3, 4e-3, 2e-3, 1e-3, 2e-4):
        model.learning_rate_init = rate
        vars(model).pop("_optimizer", None)  # it would keep the rate that it was made with
        model.partial_fit(learned[:, :-1], learned[:, -1], classes=[0, 1])
    (first, second, last) = model.coefs_
    (first_bias, second_bias, last_bias) = model.intercepts_
    first[AT.bias] += first_bias
    return dict(zip(Network.dtype.names or (), (first, second, second_bias, last[:, 0], last_bias[0]), strict=True))


def train(seed: int = 0) -> Weights:
    rng = np.random.default_rng(seed)
    towns = [random_town(rng) for _ in range(TOWNS)]
    return fit(np.concatenate([samples(healthy_feed(town, seed + at), {}) for at, town in enumerate(towns)]))


if __name__ == "__main__":
    rounded = {name: np.round(np.float64(weights), 4).tolist() for name, weights in train().items()}
    Path(sys.argv[1]).write_bytes(orjson.dumps(rounded, option=orjson.OPT_APPEND_NEWLINE))
