"""The pass over a feed's messages that judges each one's time, and moves the watermark."""

import numpy as np

from femtowatch.processors.event_time import clocks, lateness, votes
from femtowatch.processors.event_time.clocks import MAX_LATE_S, MAX_WAIT_S, SLACK_S, Feed, Messages, Source
from femtowatch.processors.kernels.compiler import hot_entry, hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records

# Why the pass stopped. NAME comes after its message, and the others before theirs.
DONE, REVIEW, GO_BACK, NAME = range(4)

MAX_WAITING = 4_194_304  # messages; about 400 MB of reports
_ARRIVAL_SLACK_S = 300.0  # between the clocks of a site and of whoever stamps its messages' arrival
_UNIX_TIME_FROM = 1e9
_STRAY_DROPS = 2  # are only counted


@hot_entry
def vet(
    feeds: Records[Feed],
    sources: Records[Source],
    ts: np.ndarray,
    senders: np.ndarray,
    arrivals: np.ndarray,
    first: int,
    waited_s: float,
    turns: np.ndarray,
) -> tuple[int, int, bool]:
    """Judge the messages from `first` on, and write each one's turn, or NaN if it is dropped.

    A message's turn is its time or, if it is late, the watermark when it came.

    Returns why it stopped, the next message to judge, and whether all those judged can be released as they are.
    """
    feed = feeds[0]
    messages = Messages(ts, senders, arrivals)
    all_pass = True
    for at in range(first, len(ts)):
        source = sources[senders[at]]
        time = ts[at]
        arrival = arrivals[at]
        if _is_overdue(feed, arrival):
            feed.watermark = feed.front
        if feed.front >= feed.review_at:
            return REVIEW, at, all_pass
        feed.longest_pause_s = np.fmax(feed.longest_pause_s, arrival - feed.last_arrival)
        feed.last_arrival = arrival
        is_used = time >= feed.watermark - MAX_LATE_S
        if feed.trusts_arrival and time > arrival + _ARRIVAL_SLACK_S:
            is_used = False
        elif _is_jump(feed, time, arrival) or _is_return(feed, time, arrival):
            verdict = votes.vote(feed, sources, messages, at, waited_s)
            if verdict == votes.UNDECIDED:
                return DONE, at, all_pass
            if time > feed.front:
                is_used = verdict == votes.BELIEVED
            elif verdict == votes.BELIEVED:
                feed.watermark = feed.front
                return GO_BACK, at, all_pass
        feed.judged += 1
        if is_used:
            _use(feed, source, time, arrival)
        source.seen_at = feed.front
        source.is_timely = arrival > _UNIX_TIME_FROM and time <= arrival + SLACK_S
        # Until there is a front, a source that has been heard looks like one that is yet to be judged.
        if feed.judged >= feed.poll_at and feed.front > NEVER:
            lateness.poll(feed, sources)
        turns[at] = max(time, feed.watermark) if is_used else np.nan
        if is_used:
            _advance(feed)
        elif _drop(feed, source, time):
            return NAME, at + 1, False
        all_pass = all_pass and turns[at] <= feed.watermark
    if waited_s > clocks.patience_s(feed, feed.wait_s):
        feed.watermark = feed.front
    return DONE, len(ts), all_pass


@hot_kernel
def _is_overdue(feed: Feed, arrival: float) -> bool:
    """Whether arrivals have paused, or have not moved the front for longer than the wait."""
    patience_s = clocks.patience_s(feed, feed.wait_s)
    return arrival - feed.last_arrival > patience_s or arrival - feed.front_arrival > feed.wait_s + patience_s


@hot_kernel
def _is_fresh(ts: float, arrival: float) -> bool:
    """Whether a message has just been measured. Arrival that is not Unix time would agree only by chance."""
    return arrival > _UNIX_TIME_FROM and abs(arrival - ts) <= SLACK_S


@hot_kernel
def _is_jump(feed: Feed, ts: float, arrival: float) -> bool:
    """Small steps need no witness, unless they add up to a lead over the other sources."""
    base = min(feed.front, feed.horizon, feed.front + MAX_LATE_S - feed.lead_s - feed.wait_s)
    if ts <= feed.front or ts <= base + np.fmax(feed.wait_s, arrival - feed.front_arrival) + SLACK_S:
        return False
    # Nor does a message that has just been measured, unless the feed is a replay of the past.
    return not (_is_fresh(ts, arrival) and (ts <= feed.front + MAX_LATE_S or feed.front == NEVER))


@hot_kernel
def _is_return(feed: Feed, ts: float, arrival: float) -> bool:
    """Old files that are sent again are never in a span that was jumped over."""
    if _is_fresh(ts, arrival):
        return feed.front > arrival + 2 * _ARRIVAL_SLACK_S
    return feed.skipped_from < ts < min(feed.skipped_to, feed.watermark - MAX_LATE_S)


@hot_kernel
def _use(feed: Feed, source: Source, ts: float, arrival: float) -> None:
    if ts > feed.front + MAX_LATE_S:
        feed.skipped_from = feed.front
        feed.skipped_to = ts - MAX_WAIT_S
    if ts > feed.front:
        feed.front = ts
        feed.front_arrival = arrival
        feed.moved_at = feed.judged
    lateness.measure(feed, source, ts)


@hot_kernel
def _advance(feed: Feed) -> None:
    if feed.judged % (MAX_WAITING // 2) == 0:
        feed.watermark = max(feed.watermark, feed.capacity_front)
        feed.capacity_front = feed.front
    wait_s = feed.wait_s if feed.judged >= feed.hold_until else MAX_LATE_S
    feed.watermark = max(feed.watermark, feed.front - wait_s)


@hot_kernel
def _drop(feed: Feed, source: Source, ts: float) -> bool:
    """Count a message. Returns whether its source must now be named."""
    if ts > feed.front:
        feed.ahead += 1
    else:
        feed.late += 1
    now = feed.front if feed.front > NEVER else feed.refuted_from
    feed.review_at = min(feed.review_at, now + MAX_LATE_S)
    feed.recent_drops += 1
    if feed.recent_drops <= _STRAY_DROPS:
        return False
    is_new = source.named_at == NEVER
    source.named_at = now
    return is_new
