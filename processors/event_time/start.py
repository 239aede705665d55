"""Finds a new feed's time, and whether it comes in batches, before any of it is released.

The first message may have the wrong clock, and one site's first file looks like a live feed until
the next site's goes back in time.
"""

from typing import Any

import numpy as np

from femtowatch.processors.event_time import jumps, vetting
from femtowatch.processors.event_time.clocks import (
    FAR_S,
    MAX_BATCH_S,
    MAX_LAG_S,
    MIN_PAUSE_S,
    MIN_STEP_S,
    SITE_SOURCES,
    Messages,
    Source,
)
from femtowatch.processors.event_time.offsets import MAX_OFFSETS, Offset
from femtowatch.processors.kernels.index import grown
from femtowatch.processors.kernels.records import NEVER, blank

_FIRST_FEW = 15
_SIZES = np.unique(np.geomspace(_FIRST_FEW, jumps.MAX_UNDECIDED, 150).astype(np.int64))  # at which the span is judged
_LEAST_SAMPLE = 128
_MOST_TRIALS = 6
_SENDER_VOTES = 5  # the most that one phone's messages count for


def sample_size(messages: Messages, most: int) -> int | None:
    """How many of the first messages settle the start; None if more are needed.

    It takes more sources than one site has, over an hour of the feed, or ten seconds of arrivals.
    """
    ts, source, _, arrival = (column[:most] for column in messages)
    ends = [most] if len(ts) == most else []
    firsts = np.sort(np.unique(source, return_index=True)[1])
    if len(firsts) > SITE_SOURCES and len(ts) >= (enough := max(int(firsts[SITE_SOURCES]) + 1, _LEAST_SAMPLE)):
        ends.append(enough)
    sizes = _SIZES[min(ends, default=len(ts)) >= _SIZES].tolist()
    if sizes and _is_long(ts[: sizes[-1]]):
        ends.append(next(size for size in sizes if _is_long(ts[:size])))
    ends += (np.flatnonzero(arrival - arrival[0] > MIN_PAUSE_S)[:1]).tolist()
    return min(ends, default=None)


def _is_long(ts: np.ndarray) -> bool:
    """Whether the times cover more than any batch. A wrong clock adds only one step."""
    return bool(np.minimum(np.diff(np.sort(ts)), FAR_S / 2).sum() > MAX_BATCH_S + FAR_S / 2)


def begin(feeds: np.ndarray, sample: Messages, sources: int) -> None:
    """Set the front, the typical step and the first wait of a new feed.

    Each time at which the sample might begin is tried, and the one that suits most phones is taken.
    """
    ts = sample.ts
    feeds["gap_s"] = min(_middle(np.diff(np.sort(ts))), MAX_BATCH_S) if len(ts) > 2 else 0.0
    senders = np.unique(np.c_[sample.source.astype(np.uint64), sample.sender], axis=0, return_inverse=True)[1].ravel()
    weights = np.minimum(_SENDER_VOTES / np.bincount(senders), 1)[senders]
    best = -np.inf
    is_sorted = (ts >= np.maximum.accumulate(ts) - MIN_STEP_S).all()  # and so nothing contradicts its beginning
    for front in _candidates(ts)[: 1 if is_sorted else None]:
        trial = _started(feeds, front)
        verdicts, wait_s = _try(trial, sample, sources)
        punctual = verdicts.ts >= np.fmax.accumulate(verdicts.ts) - MIN_STEP_S
        used = ~np.isnan(verdicts.ts)
        # A start that the feed leaves by a jump is a phone's session before a gap, or else a slow clock.
        jump_votes = _SENDER_VOTES * (np.ptp(trial["skipped"][0, 0]) > MAX_BATCH_S) * (1 if used.all() else 3)
        score = weights @ (1.0 * used + punctual) - jump_votes
        if score > best:
            best = score
            chosen = (front, wait_s)
    feeds[:] = _started(feeds, chosen[0])
    if chosen[1]:
        # The sample's sites need not have filled their period.
        feeds["wait_s"] = feeds["least_wait_s"] = min(2 * chosen[1] + MIN_STEP_S, MAX_LAG_S)
        feeds["settled_at"] = feeds["least_wait_until"] = feeds["front"] + 3 * feeds["wait_s"]


def _candidates(ts: np.ndarray) -> list[float]:
    """The first time and those after a step, if a few messages are near; a feed begins before its median."""
    found = list[float]()
    middle = _middle(ts)
    for time in ts[(abs(np.diff(ts, prepend=-np.inf)) > MIN_STEP_S) & (ts <= middle)][: 8 * _MOST_TRIALS].tolist():
        is_new = all(abs(time - other) > MIN_STEP_S for other in found)
        if is_new and np.count_nonzero(abs(ts - time) <= 2 * MAX_BATCH_S) >= min(3, len(ts) // 2):
            found.append(time)
    return [*found[:_MOST_TRIALS], float(ts[(middle - MAX_BATCH_S <= ts) & (ts <= middle)][0])]


def _started(feeds: np.ndarray, front: float) -> np.ndarray:
    feeds = grown(feeds[:0], 1, feeds[0])  # unlike a copy, it keeps the padding zero
    feeds["front"] = front
    feeds["watermark"] = front - MAX_BATCH_S
    feeds["skipped"][0, 1] = NEVER, front - MAX_BATCH_S
    return feeds


def _try(feeds: Any, sample: Messages, count: int) -> tuple[vetting.Verdicts, float]:
    sources = blank(Source, count)
    steady = blank(Offset, MAX_OFFSETS)
    done = 0
    verdicts = vetting.Verdicts(*np.full((2, len(sample.ts)), np.nan))
    sample = sample._replace(arrival=np.full(len(sample.ts), np.nan))
    while done < len(sample.ts):
        stop, done = vetting.vet(feeds, sources, steady, sample, done, jumps.ENDED, verdicts)
        if stop == vetting.GO_BACK:
            break
    verdicts.ts[verdicts.ts != sample.ts] = np.nan  # a corrected time is no vote for this start
    return verdicts, vetting.measured_wait_s(feeds, sources)


def _middle(values: np.ndarray) -> float:
    """A median that is one of the values."""
    return float(np.sort(values)[(len(values) - 1) // 2])
