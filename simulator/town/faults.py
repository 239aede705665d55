"""When and where a town's faults strike."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from femtowatch.simulator.town.layout import Layout
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import Fault
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import FaultKind

# A cell stays healthy this long between two faults, so that no alarm could belong to either.
REST_S = 600.0
# The last fault ends this long before the run does, so that its alarm can clear.
TAIL_S = 300.0
BOOT_S = 60.0  # cells come back from a power cut over this time


def schedule(
    town: Town, layout: Layout, rng: np.random.Generator, first: float, last: float, earlier: Sequence[Fault] = ()
) -> list[Fault]:
    """The `earlier` faults and the town's, by start. Each new one starts between `first` and `last` on a random FAP."""
    kinds: list[FaultKind] = ["outage"] * town.outages
    kinds += ["degraded"] * town.degraded
    kinds += ["not_serving"] * town.not_serving
    if last < first and (kinds or town.power_cuts):
        raise InputError(
            f"no room for faults of {town.fault_s:g} s between hours {town.learn_hours:g} and {town.hours:g}: "
            "raise --hours, or lower --learn-hours or --fault-s"
        )
    booked: list[Fault] = []
    of_cell = defaultdict[str, list[Fault]](list)

    def book(fault: Fault) -> bool:
        """Add the fault if its cell is free then."""
        others = of_cell[fault.cell]
        if any(fault.start < other.end + REST_S and other.start < fault.end + REST_S for other in others):
            return False
        others.append(fault)
        booked.append(fault)
        return True

    for fault in earlier:
        book(fault)
    for _ in range(town.power_cuts):
        start = rng.uniform(first, last)
        centre = layout.sites_m[rng.integers(town.faps)]
        for index in np.flatnonzero(np.hypot(*(layout.sites_m[: town.faps] - centre).T) <= town.power_cut_m):
            book(Fault(layout.names[index], "outage", start, start + town.fault_s + rng.uniform(0, BOOT_S)))
    # One fault in each equal part of the time, so that a live town is never quiet for long.
    for part, kind in enumerate(kinds[index] for index in rng.permutation(len(kinds))):
        start = first + (last - first) * (part + rng.random()) / len(kinds)
        drop_db = draw_drop_db(town, kind, rng)
        names = (layout.names[index] for index in np.roll(np.arange(town.faps), -rng.integers(town.faps)))
        if not any(book(Fault(name, kind, start, start + town.fault_s, None, drop_db)) for name in names):
            raise InputError(f"{len(kinds)} faults do not fit on {town.faps} small cells: lower --outages or --fault-s")
    return sorted(booked, key=lambda fault: fault.start)


def draw_drop_db(town: Town, kind: FaultKind, rng: np.random.Generator) -> float:
    return town.drop_db * rng.uniform(2 / 3, 4 / 3) if kind == "degraded" else 0.0


def apply(fault: Fault, cell: np.record, run_start: float) -> None:
    """Make `fault` the present one of `cell`."""
    cell.fault_start = fault.start - run_start
    cell.fault_end = fault.end - run_start
    cell.drop_db = fault.loss_db
    cell.not_serving = fault.kind != "degraded"
    cell.first_witness = math.inf
