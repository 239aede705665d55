"""A message far from the front waits for the messages that follow it, whose sources vote on its time.

Each source has one vote, split as its messages are between the new time and the old. A source that is merely late
abstains. The vote ends when enough sources have voted and the leading side has gone on for a minute, when either side
has gone on for longer than any file, or when arrivals pause or have gone on for long enough.

The old side may also be a late file. So a jump of up to two hours stands unless many messages go on at the old time,
and do not catch up with it.
"""

import numpy as np

from femtowatch.processors.event_time import clocks
from femtowatch.processors.event_time.clocks import MAX_LATE_S, MAX_WAIT_S, SLACK_S, Feed, Messages, Source
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import NEVER, Records

UNDECIDED, BELIEVED, REFUTED = range(3)

_VOTE_S = 60.0
_MAX_STEP_S = 600.0  # that one message adds to its side's span
_NOES = 150
_CONTESTED_S = 300.0  # of arrivals
_DOUBT_MEMORY = 0.75


@hot_kernel
def vote(feed: Feed, sources: Records[Source], messages: Messages, at: int, waited_s: float) -> int:
    """Judge the time of message `at`, with nothing having arrived for `waited_s` after the last one."""
    ts = messages.ts[at]
    is_back = ts < feed.front
    if feed.judged < feed.refuted_until and (is_back or ts >= feed.refuted_from):
        return REFUTED
    border = (ts + feed.front) / 2 if is_back else ts - min(feed.wait_s + SLACK_S, MAX_LATE_S)
    patience_s = clocks.patience_s(feed, min(abs(ts - feed.front), MAX_WAIT_S))
    feed.votes += 1
    is_suspect = sources[messages.source[at]].named_at > NEVER
    is_believed = True
    is_clear = False
    voters = 0
    noes = 0
    margin = 0.0
    new = ts  # how far each side has gone on
    old_from = NEVER
    old = NEVER
    last_no = at
    end = at
    while end < len(messages.ts):
        since = messages.arrival[end - 1] if noes else messages.arrival[at]
        if messages.arrival[end] > min(since, messages.arrival[at] + _CONTESTED_S) + patience_s:
            break
        time = messages.ts[end]
        source = sources[messages.source[end]]
        end += 1
        is_aye = (time >= border) != is_back
        if source.vote != feed.votes:
            source.vote = feed.votes
            source.ayes = 0
            source.noes = 0
            source.is_late = time < min(feed.watermark, feed.round_began) - SLACK_S
        if source.is_late and not is_aye:
            continue
        voters += source.ayes + source.noes == 0
        margin -= _share(source)
        if is_aye:
            source.ayes += 1
            new = max(new, min(time, new + _MAX_STEP_S))
        else:
            source.noes += 1
            noes += 1
            if noes == 1:
                old = old_from = time
            last_no = end
        margin += _share(source)
        if not is_aye or time <= old + SLACK_S:
            old = max(old, min(time, old + SLACK_S))
        may_be_late = not is_back and ts <= old_from + MAX_LATE_S
        # Files that are far longer than the wait have yet to be measured.
        file_s = old - old_from if old - old_from > 2 * feed.wait_s else feed.wait_s
        if may_be_late and ts <= old + file_s + SLACK_S:
            return _believe(feed, end - at, max(feed.horizon, ts - SLACK_S))
        leads = margin > feed.doubt or not (noes or is_suspect)
        is_believed = leads or (may_be_late and noes < _NOES and not is_suspect)
        old_s = old - old_from - (feed.wait_s if may_be_late else 0.0)
        is_clear = voters >= feed.witnesses and (new - ts >= _VOTE_S if leads else old_s >= _VOTE_S and not is_believed)
        if is_clear or max(new - ts, old_s) >= MAX_WAIT_S or end - at == feed.most_undecided:
            break
    else:
        if waited_s <= patience_s:
            return UNDECIDED
    # For want of witnesses the clock goes forward, but not back.
    if is_believed and (is_clear or feed.has_left or not is_back):
        feed.doubt = 0.0
        feed.round_began = np.inf
        return _believe(feed, end - at, np.inf)
    # A wrong minority is voted on again and again, and must not win once by chance.
    feed.doubt = max(0.0, _DOUBT_MEMORY * feed.doubt - margin)
    feed.refuted_until = feed.judged + last_no - at
    feed.refuted_from = np.inf if is_back else border
    return REFUTED


@hot_kernel
def _share(source: Source) -> float:
    return (source.ayes - source.noes) / max(source.ayes + source.noes, 1)


@hot_kernel
def _believe(feed: Feed, witnessed: int, horizon: float) -> int:
    """The witnesses are sorted in with the message, and show how long the wait must be from here on."""
    feed.horizon = horizon
    feed.most_undecided = clocks.MAX_UNDECIDED
    if feed.judged >= feed.hold_until:
        feed.hold_until = feed.judged + witnessed
        feed.poll_at = feed.hold_until
    return BELIEVED
