"""Each outage's `impact` against the simulator's truth, and what counting traffic costs.

The truth comes from the same town with no faults, whose phones move and report alike. A report that
the dead cell serves there is matched, by its time, with the one that the phone really sent.
"""

import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from femtowatch.processors.impact.counter import TrafficCounter
from femtowatch.simulator.town import PRESETS, Town, simulate
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.triggers import Triggers


class Compared(NamedTuple):
    covering_is_right: bool | None  # None if no phone needed the cell while it was off
    traffic_ratio: float  # the alarm's over the truth, which is of the hour around the alarm


def compared(town: Town, seed: int) -> Iterator[Compared]:
    """One for each outage that was found."""
    run = simulate(town, seed)
    pipeline = Pipeline()
    real = ReportBatch.concatenate([stretch.reports for stretch in run])
    twin = simulate(town.but(outages=0, degraded=0, not_serving=0, power_cuts=0), seed)
    healthy = ReportBatch.concatenate([stretch.reports for stretch in twin])
    raised = [event for event in pipeline.push(real) + pipeline.finish() if event["event"] == "raised"]
    for fault in (fault for fault in run.faults if fault.kind == "outage"):
        alarm = next(
            (one for one in raised if one["cell"] == fault.cell and fault.start <= one["ts"] < fault.end), None
        )
        if not alarm:
            continue
        served = healthy.ts[healthy.serving == healthy.names.index(fault.cell)]
        displaced = np.isin(real.ts, served[(served >= fault.start) & (served < fault.end)])
        main = [real.names[cell] for cell, _ in Counter(real.serving[displaced].tolist()).most_common(1)]
        told = [one["cell"] for one in alarm["impact"]["covering_cells"][:1]]
        hour = np.clip([alarm["ts"] - 1800, alarm["ts"] + 1800], healthy.ts.min(), healthy.ts.max())
        true_rate = np.count_nonzero((served >= hour[0]) & (served < hour[1])) * 3600 / (hour[1] - hour[0])
        ratio = (alarm["impact"]["usual_reports_per_hour"] or 0) / true_rate if true_rate else np.inf
        yield Compared(told == main if main else None, ratio)


def counting_us() -> float:
    """CPU time for one report, in microseconds."""
    batches = [stretch.reports for stretch in simulate(PRESETS["busy"].but(hours=3, outages=0, learn_hours=1), 1)]
    stamps = [np.maximum.accumulate(batch.ts) for batch in batches]
    costs = []
    for _ in range(5):
        counter = TrafficCounter(50_000)
        began = time.process_time()
        for batch, stamp in zip(batches, stamps, strict=True):
            counter.process(batch, stamp, Triggers.empty())
        costs.append(time.process_time() - began)
    return 1e6 * min(costs) / sum(map(len, batches))


def main() -> None:
    for name in ("busy", "messy"):
        found = [one for seed in (1, 2) for one in compared(PRESETS[name], seed)]
        covering = [one.covering_is_right for one in found if one.covering_is_right is not None]
        close = sum(0.5 <= one.traffic_ratio <= 2 for one in found)
        print(
            f"{name}: main covering cell right for {sum(covering)} of {len(covering)} outages that displaced a phone; "
            f"usual traffic within a factor of two for {close} of {len(found)}"
        )
    print(f"Counting traffic takes {counting_us():.3f} µs a report")
