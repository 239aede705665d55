"""Measures how far a feed's batches are out of order, and so how long the watermark must wait.

A message is part of a late batch if it is behind the front, and the front has not moved since its
source's last message or the feed's last few. A live feed's stray late reports are not, nor are those of a slow clock.
Once a fifth of the sources upload so, the watermark stays behind by their lag:

    watermark = max(min(time that more than one site has reached − wait, time that a third of the sources have),
                    time that all of them have reached)

With fewer, nothing waits, and their messages are used as they come.
"""

from femtowatch.processors.event_time import clocks
from femtowatch.processors.event_time.clocks import CAPACITY_STEPS, MAX_LAG_S, MIN_STEP_S, SITE_SOURCES, Feed, Source
from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import NEVER, Records

MAX_WAITING = 4_194_304  # messages; about 400 MB of reports
_MAX_WAIT_S = 4 * 3600.0  # for the other sources, while one site alone sends its backlog
_PUNCTUAL_S = 1.0
_OVERLAP = 0.3  # of the wait; a real file begins with some reports of the period before
_LATE_RUN = 4  # messages in a row, which a live feed's strays seldom make
_BATCHED_SHARE = 0.6
_BATCHED_MEMORY = 16.0  # messages
_LEAST_REPORTS = 4
_HABIT_BATCHES = 3
_VOTING_SHARE = 0.2
_LAG_MEMORY = 12.0  # periods; of two sites, one may well come first many times running
SOURCE_MEMORY_S = 86_400.0
_ROUND_SOURCES = 16
_ROUND_PUNCTUAL = 10


@kernel
def is_batched(feed: Feed, source: Source, ts: float, arrival: float) -> bool:
    lagging = feed.front - ts > _PUNCTUAL_S and (feed.seconded if feed.wait_s > 0 else feed.front) - ts <= MAX_LAG_S
    front_is_still = source.front_seen == feed.front or feed.late_run >= _LATE_RUN
    comes_as_measured = arrival - source.last_arrival >= (ts - source.last_ts) / 2 > 0
    # In step with another source's message: both are live, and it is the front that is ahead.
    in_step = feed.is_live and source.last_message != feed.judged and abs(ts - feed.last_ts) <= _PUNCTUAL_S
    return lagging and front_is_still and not (comes_as_measured or in_step) and not clocks.was_skipped(feed, ts)


@kernel
def uploads_batches(source: Source) -> bool:
    return source.batched > _BATCHED_SHARE


@kernel
def measure(feed: Feed, source: Source, ts: float, batched: bool) -> None:
    """Take a message that is not ahead. Changes the source's vote, and what shows a feed to be live."""
    lag_s = feed.front - ts
    source.batched += (batched - source.batched) / min(max(source.reports, _LEAST_REPORTS), _BATCHED_MEMORY)
    if uploads_batches(source) and batched:
        # The vote comes some messages into a batch, whose lag has fallen by then.
        lag_s = max(lag_s, min(source.lead_lag_s, MAX_LAG_S))
        if lag_s >= 0.7 * source.lag_s or not _votes(feed, source):
            source.lag_s = max(lag_s, source.lag_s * _votes(feed, source))
            is_another = feed.front > source.lagged_front + source.lag_s / 2
            source.late_batches = source.late_batches * _is_recent(source) + is_another
            source.lagged_at = max(ts, source.newest)
            source.lagged_front = feed.front
            source.lagged_message = feed.judged
    elif not batched:
        source.lead_lag_s = lag_s
    if source.reports == 1:
        feed.settled_at = max(feed.settled_at, feed.front + 2 * feed.wait_s)
    elif ts < source.newest - 2 * MIN_STEP_S or ts < feed.all_in:
        feed.settled_at = feed.front + SOURCE_MEMORY_S
    if ts < feed.watermark - MIN_STEP_S:
        feed.patience_s = max(feed.patience_s, 2 * feed.pause_s)
    if source.round != feed.rounds:
        source.round = feed.rounds
        _count_round(feed, min(feed.front - ts, abs(ts - feed.last_ts)) <= _PUNCTUAL_S)
    feed.last_ts = ts
    feed.late_run = (feed.late_run + 1) * (feed.front - ts > _PUNCTUAL_S)


@kernel
def poll(feed: Feed, sources: Records[Source]) -> None:
    """Count the sources' votes. Sets the wait, and the times that the sources have reached."""
    known = voters = 0
    oldest = feed.front
    for number in range(len(sources)):
        source = sources[number]
        if source.newest > feed.front - SOURCE_MEMORY_S:
            known += source.reports >= _LEAST_REPORTS
            voters += _votes(feed, source)
            oldest = min(oldest, source.newest)
    wait_s = 0.0
    if voters > 0 and voters >= _VOTING_SHARE * known:
        usual_s = _upper_third(feed, sources, True, 0.0, MAX_LAG_S, len(sources))
        for number in range(len(sources)):
            # One site that lags far more than the others does not hold them up.
            if _votes(feed, sources[number]) and sources[number].lag_s <= 1.5 * usual_s + 2:
                wait_s = max(wait_s, 1.1 * sources[number].lag_s + 2)
    feed.wait_grew_at = feed.front if wait_s > 1.5 * feed.measured_wait_s else feed.wait_grew_at
    feed.measured_wait_s = wait_s
    feed.wait_s = max(wait_s, feed.least_wait_s * (feed.front < feed.least_wait_until))
    if feed.wait_s > 0:
        since = max(feed.watermark - 2 * feed.wait_s, feed.front - 2 * _MAX_WAIT_S)
        feed.quorum = _upper_third(feed, sources, False, since, feed.front, len(sources))
        feed.seconded = _upper_third(feed, sources, False, since, feed.front, SITE_SOURCES + 1)
        feed.all_in = oldest - max(MIN_STEP_S, _OVERLAP * feed.wait_s) if feed.front > feed.settled_at else NEVER


@kernel
def advance(feed: Feed) -> None:
    """Move the watermark, after each message."""
    step, into_step = divmod(feed.judged, MAX_WAITING // CAPACITY_STEPS)
    if into_step == 0:
        feed.watermark = max(feed.watermark, feed.fronts[step % CAPACITY_STEPS])
        feed.fronts[step % CAPACITY_STEPS] = feed.front
    if feed.wait_s == 0:
        feed.watermark = max(feed.watermark, feed.front)
    else:
        overdue = max(min(feed.seconded - feed.wait_s, feed.quorum), feed.front - _MAX_WAIT_S)
        feed.watermark = max(feed.watermark, overdue, feed.all_in)


@kernel
def _votes(feed: Feed, source: Source) -> bool:
    """One late batch in a feed that has since proved live was a burst, as after a restart, and not a habit."""
    return _is_recent(source) and (source.lagged_message > feed.live_since or source.late_batches >= _HABIT_BATCHES)


@kernel
def _is_recent(source: Source) -> bool:
    return source.newest - source.lagged_at <= _LAG_MEMORY * max(source.lag_s, clocks.VOTE_S)


@kernel
def _count_round(feed: Feed, punctual: bool) -> None:
    """More sources than one site has, nearly all on time, end the waiting that a burst of old messages began."""
    feed.round_sources += 1
    feed.round_punctual += punctual
    if feed.round_sources == _ROUND_SOURCES:
        feed.is_live = feed.round_punctual >= _ROUND_PUNCTUAL
        if feed.is_live:
            feed.live_since = feed.judged
            feed.least_wait_s = 0.0
        feed.rounds += 1
        feed.round_sources = feed.round_punctual = 0


@kernel
def _upper_third(feed: Feed, sources: Records[Source], of_lags: bool, least: float, most: float, enough: int) -> float:
    """What a third of the voters' lags reach, or of the sources' newest times from `least` on; or `enough` of them."""
    low = least
    high = most
    for _ in range(14):
        middle = (low + high) / 2
        above = 0
        count = 0
        for number in range(len(sources)):
            source = sources[number]
            value = source.lag_s if of_lags else source.newest
            if value >= least and (not of_lags or _votes(feed, source)):
                count += 1
                above += value >= middle
        low, high = (middle, high) if 3 * above >= count or above >= enough else (low, middle)
    return low
