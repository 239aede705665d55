"""From format 2: a watermark keeps its times, its counts and what waits in it, and learns its sources again."""

import numpy as np

from femtowatch.processors.event_time.kinds import Reports
from femtowatch.processors.state.migrations.edits import each_part, edited
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack

_KEPT = ["front", "watermark", "wait_s", "ahead", "late"]
_NEVER = -1e18
_ROUNDS_TO_LEARN = 4  # messages for each source, during which the stored wait holds


def migrate(state: State) -> State:
    if overlap := unnest("overlap", state):
        state = _with_overlap(state, overlap)
    state = each_part(state, "watermark", _watermark)
    state = each_part(state, "mbs.merge", _merge)
    return each_part(state, "mbs.stalls", _stalls)


def _with_overlap(state: State, overlap: State) -> State:
    """`watch` held the last minute of a reading itself."""
    kind = Reports()
    part = "fap.watermark.undecided"
    undecided = kind.concatenate([kind.unpack(unnest(part, state)), kind.unpack(overlap)])
    return state | nest(part, kind.pack(undecided)) | {"fap.watermark.arrival": np.full(len(undecided), np.nan)}


def _watermark(state: State) -> State:
    old = state["feed"]
    skipped_from, skipped_to = old["skipped"][:, 1].T
    feed = edited(
        old[_KEPT],
        skipped_from=skipped_from,
        skipped_to=skipped_to,
        poll_at=np.array([_ROUNDS_TO_LEARN * len(state["sources"])]),
        review_at=old["front"],  # where its open problems end
    )
    clock = np.where(old["clock"] > _NEVER, old["clock"], -np.inf)
    return state | {"feed": feed, "sources": np.zeros(0), "names": pack([]), "clock": clock}


def _merge(state: State) -> State:
    """A row that waits now bears its source's number."""
    for number in range(len(unpack(state["progress"])[0])):
        state[f"held.{number}.rows"]["source"] = number
    return state


def _stalls(state: State) -> State:
    feeds = unpack(state["feeds"])
    for feed in feeds.values():
        feed.update(recent_s=feed.get("last_gap_s", 0.0), last=feed["last_ts"], flowing_since=feed["running_since"])
    return {"feeds": pack(feeds)}
