"""Measures how long the watermark must wait for the sources' files.

A source's lag is how far its message is behind the front. In a file the lag falls from message to message, whereas a
slow clock keeps its lag. Only the former stretches the wait, unless most sources lag, when it is the front that leads:

    wait = min(max(1.2 × the file lag that a fifth of the sources reach, lead), 70 minutes + lead)
    lead = the lag that most sources reach
"""

import numpy as np

from femtowatch.processors.event_time.clocks import MAX_LATE_S, MAX_WAIT_S, SLACK_S, WITNESSES, Feed, Source
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import Records

_JITTER_S = 35.0  # phones' reports come up to 30 s out of order
_PUNCTUAL_S = 5.0
_STILL_MESSAGES = 8
_MARGIN = 1.2  # a quiet cell's first report comes some way into its file
_MEMORY = 3.0  # times a file's lag
_FADING = 0.1  # of a file's lag, in seconds for each second of the feed
_ROUNDS_AHEAD = 8.0
_POLL_EVERY = 2  # messages for each source


@hot_kernel
def measure(feed: Feed, source: Source, ts: float) -> None:
    """Take a message that is used."""
    lag_s = feed.front - ts
    # A short file is told from jitter by the front, which stands still while it is read.
    is_still = source.seen_at == feed.front and feed.judged - feed.moved_at > _STILL_MESSAGES
    fall_s = min(_JITTER_S, source.lag_s / 3) if is_still else _JITTER_S
    if source.lag_s / 4 < lag_s < source.lag_s - fall_s:
        source.file_lag_s = max(source.lag_s, source.file_lag_s - _FADING * (feed.front - source.file_at))
        source.file_at = feed.front
    if not source.lag_s - _JITTER_S <= lag_s <= source.lag_s:
        source.lag_s = lag_s
    if source.round != feed.round:
        source.round = feed.round
        feed.round_sources += 1
    if feed.round_sources == WITNESSES:
        feed.horizon = feed.front + _ROUNDS_AHEAD * abs(feed.front - feed.round_began)
        feed.round_began = feed.front
        feed.round_sources = 0
        feed.round += 1


@hot_kernel
def poll(feed: Feed, sources: Records[Source]) -> None:
    """Set what depends on all the sources that have sent something of late."""
    active = 0
    timely = 0
    dropped = 0
    for number in range(len(sources)):
        source = sources[number]
        if feed.front - source.file_at > _MEMORY * max(source.file_lag_s, SLACK_S):
            source.file_lag_s = 0.0
        if feed.front - source.seen_at > MAX_LATE_S:
            source.lag_s = 0.0
        else:
            active += 1
            timely += source.is_timely
            dropped += source.named_at == feed.front
    most = active // 2 + 1
    feed.lead_s = _reached(sources["lag_s"], most, _JITTER_S)  # type: ignore[arg-type]
    files_s = _MARGIN * _reached(sources["file_lag_s"], (active + 4) // 5, _PUNCTUAL_S)  # type: ignore[arg-type]
    feed.wait_s = min(max(files_s, feed.lead_s), MAX_WAIT_S + feed.lead_s)
    feed.witnesses = min(WITNESSES, most)
    feed.trusts_arrival = timely >= most
    feed.has_left = dropped >= most
    feed.poll_at = feed.judged + _POLL_EVERY * active


@hot_kernel
def _reached(lags_s: np.ndarray, count: int, least_s: float) -> float:
    """The greatest lag that `count` sources reach, by bisection; 0 if that is at most `least_s`."""
    low = least_s
    high = 2 * MAX_LATE_S
    middle = low
    while high - low > 1:
        above = 0
        for lag_s in lags_s:
            above += lag_s > middle
        if above >= count:
            low = middle
        else:
            high = middle
        middle = (low + high) / 2
    return high if high > least_s else 0.0
