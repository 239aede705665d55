"""One cell's state and evidence through a replay."""

import math

import msgspec

from femtowatch.api.tidy import Evidence
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.pipeline.steps import Steps
from femtowatch.report import cell_lists

_SAMPLES = 720
_LEAST_STEP_S = 1
_MOST_STEP_S = 60


def follow(mbs: MbsStage, cell: str, since: float, until: float) -> Evidence:
    """A table that grows as the stage runs: a row for each minute, or for shorter steps in a short period."""
    rows = Evidence()

    def sample(ts: float, following: float) -> None:
        # The first step follows no input, and has no time.
        if math.isfinite(ts) and ts >= since and (status := cell_lists.named([mbs.cells()], cell)):
            silent_s = ts - status.last_heard if status.last_heard else math.nan
            rows.append({"ts": ts, "silent_s": round(silent_s, 3)} | msgspec.structs.asdict(status))

    step_s = min(max((until - since) / _SAMPLES, _LEAST_STEP_S), _MOST_STEP_S)
    mbs.steps = Steps(sample, step_s, since, until)
    return rows
