"""From version 1: each clock gate becomes a watermark, and the merges store their rows' stamps."""

import msgspec
import numpy as np

from femtowatch.processors.state.migrations.edits import each_part, edited, msgpack
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack

_NEVER = -1e18
_NOTHING = {  # of reports, with or without their partitions, or of observations
    "names": pack([]),
    "ts": np.empty(0),
    "phone": np.empty(0, np.uint64),
    "serving": np.empty(0, np.int32),
    "start": np.zeros(1, np.int64),
    "cell": np.empty(0, np.int32),
    "rsrp_dbm": np.empty(0, np.float32),
    "homes": np.empty(0, np.int64),
    "observations": msgpack([]),
}
_GONE_BACK_REPORTS = 100


def migrate(state: State) -> State:
    state = each_part(state, "fap", _fap)
    state = each_part(state, "sensing", _sensing)
    state = each_part(state, "mbs.merge", _merge)
    if "held_homes" in state:
        state = _intake(state)
    return each_part(state, "merge", _report_merge) if "merge.order.progress" in state else state


def _fap(state: State) -> State:
    held = unnest("clock.held", state)
    return state | _watermark(state["clock.gate"], held, len(held["ts"]))


def _sensing(state: State) -> State:
    progress, bands = msgspec.msgpack.decode(state["progress"].tobytes())
    held = progress.pop(2)
    watermark = _watermark(state["gate.gate"], {"observations": msgpack(held)}, len(held))
    return state | watermark | {"progress": msgpack([progress, bands])}


def _intake(state: State) -> State:
    held = unnest("held", state) | {"homes": state["held_homes"]}
    return state | _watermark(state["gate.gate"], held, len(held["ts"]))


def _merge(state: State) -> State:
    sources, clock, *counts = unpack(state["progress"])
    for number, source in enumerate(sources):
        source |= {"newest": source["clock"], "weight": source["next_row"]}
        state[f"held.{number}.stamps"] = state[f"held.{number}.rows"]["stamp"].copy()
    named = dict(zip(("repeated_rows", "lost_rows", "late_rows", "ahead_rows"), [*counts, 0], strict=True))
    return state | {"progress": pack([sources, clock, named, 0.0]), "skipped": pack([-1.0, -1.0]), "problems": pack([])}


def _report_merge(state: State) -> State:
    return _merge(unnest("order", state)) | nest("held", unnest("waiting", state))


def _watermark(gate: np.ndarray, held: State, count: int) -> State:
    """It has only what the step from version 2 reads."""
    clock = np.maximum(gate["clock"], _NEVER)
    skipped = np.zeros((1, 2, 2))
    if gate["late_run"] >= _GONE_BACK_REPORTS:  # its clock was wrong, so let the feed take it back
        skipped[0, 1] = _NEVER, clock[0]
    feed = edited(gate, front=clock, watermark=clock, wait_s=np.zeros(1), clock=clock, skipped=skipped)
    rest = {"feed": feed, "sources": np.empty(0), "problems": pack([]), "arrival": np.full(count, np.nan)}
    return nest("watermark", rest | nest("undecided", held) | nest("waiting", _NOTHING))
