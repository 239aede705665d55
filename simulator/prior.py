"""Makes the weights that the detector's network starts from: `python -m femtowatch.simulator.prior FILE`.

The detector's own online learning runs over many unlike healthy towns in turn, with one network shared by all.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson

from femtowatch.processors.calibrated.layout import NETWORK
from femtowatch.processors.calibrated.trigger import CalibratedTrigger
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.settings import Town
from femtowatch.simulator.town import simulate
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory

TOWNS = 64
TURNS = 2500
TURN_REPORTS = 40


def random_town(rng: np.random.Generator) -> Town:
    def spread(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sometimes(low: float, high: float, otherwise: float = 0.0) -> float:
        return spread(low, high) if rng.random() < 0.25 else otherwise

    period_s = sometimes(0.5, 60, otherwise=5.12)
    connection_s = period_s * spread(5, 80)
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


def _turns(town: Town, seed: int) -> Iterator[ReportBatch]:
    for stretch in simulate(town, seed):
        for at in range(0, len(stretch.reports), TURN_REPORTS):
            yield stretch.reports.take(np.arange(at, min(at + TURN_REPORTS, len(stretch.reports))))


def train(seed: int = 0, towns: int = TOWNS, turns: int = TURNS) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    feeds = [_turns(random_town(rng), seed + number) for number in range(towns)]
    stages = [CalibratedTrigger(DetectorSettings(), Inventory()) for _ in feeds]
    network = {}
    for name in NETWORK:
        shape = stages[0].pool[0][name].shape
        network[name] = rng.normal(0, shape[-1] ** -0.5, shape) if "weights" in name else np.full(shape, 0.1)
    for turn in range(turns):
        for feed, stage in zip(feeds, stages, strict=True):
            for name, weights in network.items():
                stage.pool[name] = weights
            stage.pool["learning_rate"] = 0.004 * (1 - turn / turns) + 1e-5
            stage.pool["least_sample_rate"] = 1
            batch = next(feed)
            stage.process(batch, np.maximum.accumulate(batch.ts))
            network = {name: stage.pool[0][name] for name in NETWORK}
    return network


if __name__ == "__main__":
    rounded = {name: np.round(np.float64(weights), 4).tolist() for name, weights in train().items()}
    Path(sys.argv[1]).write_bytes(orjson.dumps(rounded, option=orjson.OPT_APPEND_NEWLINE))
