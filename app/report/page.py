"""The console of a replay, as one HTML file that needs no network."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from femtowatch.report import templates
from femtowatch.report.console import Console
from femtowatch.streams.history import Past
from femtowatch.streams.local import Pipeline
from femtowatch.streams.present import Present
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event


def write(
    path: Path,
    pipeline: Pipeline,
    inventory: Inventory,
    title: str,
    since: float = -math.inf,
    problems: Iterable[Event] = (),
    faults: Sequence[Any] = (),
) -> None:
    """From the pipeline's history, after the run.

    A run that went on from saved state at `since` leaves out what was over by then. It reaches back to the beginning
    of the alarms that were still open. `problems` are the caller's own, and `faults` is the truth where it is known.
    """
    past = Past.of(inventory, pipeline.history)
    episodes = past.during((since, math.inf))
    since = min([since, *(episode.since for episode in episodes if episode.cell)])
    past = past._replace(since=max(past.since, since), episodes=past.during((since, math.inf)))
    now = pipeline.mbs.open()
    present = Present(
        status="running",
        clock=pipeline.clock if pipeline.clock > 0 else None,
        partitions={"mbs": [0]},
        totals={},
        tables=[pipeline.cells()],
        alarms=now.alarms,
        incidents=now.incidents,
        problems=[*problems, *pipeline.open_problems()],
        past=past,
        left_behind=0,
    )
    path.write_text(templates.page(Console(present, {}, is_live=False, kept={}), title, faults), "utf-8")
