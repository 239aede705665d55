"""An endless town that keeps to the wall clock."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.town.simulation import Simulation, simulate
from femtowatch.simulator.truth import Fault, Scenario, Stretch

BEAT_S = 0.25


def live_town(town: Town, seed: int) -> Simulation:
    """A run whose `learn_hours` end now."""
    return simulate(town, seed, start=round(time.time()) - 3600 * town.learn_hours, endless=True)


def in_real_time(
    scenario: Scenario,
    on_fault: Callable[[Fault], None],
    now: Callable[[], float] = time.time,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Stretch]:
    """The same messages, each once its time has come: the past at once, and then a stretch per beat, even if empty."""
    clock = -math.inf
    for stretch in scenario:
        while clock < stretch.until:
            # If the wall clock is set back, the town waits for it.
            before = clock
            clock = min(max(clock, now()), stretch.until)
            for fault in scenario.faults:
                if before < fault.start <= clock:
                    on_fault(fault)
            due, stretch = _split(stretch, clock)
            yield due
            if clock < stretch.until:
                sleep(BEAT_S)


def _split(stretch: Stretch, clock: float) -> tuple[Stretch, Stretch]:
    """What has arrived by `clock`, and the rest."""
    reports = stretch.reports
    observations = stretch.observations
    limit = clock if clock < stretch.until else math.inf  # times are rounded, so one may lie just past the end
    arrived = np.maximum.accumulate(reports.ts) <= limit
    observed = bisect_right(observations, limit, key=lambda observation: observation.ts)
    return (
        Stretch(reports.take(np.flatnonzero(arrived)), observations[:observed], clock),
        Stretch(reports.take(np.flatnonzero(~arrived)), observations[observed:], stretch.until),
    )
