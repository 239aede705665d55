"""Judges a message that is far ahead of the front by the messages that follow it.

The feed has either paused, or the message's clock is wrong. If as many sources go on at the old
time as agree with the new one, it is wrong. It is right once most sources agree, for longer than
one site's batch could; or once nothing has contradicted it for over an hour.
"""

from femtowatch.processors.event_time import clocks
from femtowatch.processors.event_time.clocks import FAR_S, MAX_BATCH_S, SITE_SOURCES, Feed, Messages, Source, Tally
from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import Records

CONFIRMED, REFUTED, UNDECIDED, OUT_OF_TURN = range(4)
MORE_TO_COME, PAUSED, ENDED = range(3)

MAX_UNDECIDED = 500_000
_LONE_RUN = 5  # messages in a row that stand in for a second phone
# Two wrong clocks in a row do happen in a busy feed, where a longer run costs no time.
_RUN_S = 10.0
_MAX_RUN = 32
_USUAL_FILE_S = 1000.0  # a quarter of an hour, and some overlap
_SKIP_MEMORY_S = 7 * 86_400.0


@kernel
def is_doubted(feed: Feed, source: Source, ts: float) -> bool:
    """Whether a message is too far ahead to be taken on its word."""
    if feed.wait_s > 0 and source.is_refuted and ts > max(source.last_ts, feed.quorum) - clocks.MIN_STEP_S:
        return ts > feed.quorum + clocks.step_s(feed)
    return ts - feed.front > clocks.step_s(feed) + feed.wait_s / 4


@kernel
def judge(feed: Feed, sources: Records[Source], messages: Messages, head: int, ending: int) -> int:
    """The verdict on message `head`. OUT_OF_TURN is a site's batch that came before its earlier one."""
    ts = messages.ts
    arrival = messages.arrival
    own = sources[messages.source[head]]
    start = ts[head]
    jump_s = ts[head] - feed.front
    if feed.judged < feed.refuted_until and start >= feed.refuted_from:
        return REFUTED
    if feed.wait_s > 0 and own.is_refuted and 0 <= start - own.last_ts + clocks.MIN_STEP_S <= feed.wait_s:
        return REFUTED  # it goes on by the same clock
    if arrival[head] - feed.front_arrival >= jump_s - clocks.step_s(feed):
        return CONFIRMED  # that much time has really passed
    tally = _begin(feed, own, start)
    active = _active(feed, sources)
    earliest = start - clocks.step_s(feed) - feed.wait_s
    end = min(len(ts), head + MAX_UNDECIDED)
    for at in range(head + 1, end + 1):
        paused = ending == PAUSED if at == end else arrival[at] - arrival[at - 1] > clocks.patience_s(feed)
        if _is_confirmed(feed, tally, active, arrival[at - 1] - arrival[head], paused):
            return CONFIRMED
        if at == end:
            break
        source = sources[messages.source[at]]
        if ts[at] > tally.newest + 2 * MAX_BATCH_S:
            tally.later += 1
        elif ts[at] >= earliest:
            tally.is_seconded |= messages.sender[at] != messages.sender[head] or source.agreed_scan != feed.scans
            _agree(feed, tally, source, ts[at])
        elif ts[at] > feed.front - feed.wait_s or ts[at] > max(source.newest, feed.front - MAX_BATCH_S):
            _refute(feed, tally, source)  # any other is a straggler, and says nothing
        if tally.may_be_file and own.refuted_scan == feed.scans:
            feed.least_wait_s = max(feed.wait_s, 1.1 * (tally.newest - feed.front))
            return OUT_OF_TURN
        if _is_refuted(feed, tally, active, ts[at], earliest):
            # Later messages of the same clock are known to be wrong, if none that is right can be as late.
            feed.refuted_until = feed.judged + at - head
            feed.refuted_from = max(earliest, feed.front + 2 * feed.wait_s)
            return REFUTED
    if ending != ENDED and end < head + MAX_UNDECIDED:
        return UNDECIDED
    is_near = jump_s <= FAR_S + feed.wait_s
    is_supported = tally.run > 1 and feed.named == 0 and not feed.is_noticed
    return CONFIRMED if tally.agreeing > tally.refuting and (is_near or is_supported) else REFUTED


@kernel
def _begin(feed: Feed, own: Source, start: float) -> Tally:
    feed.scans += 1
    tally = feed.tally
    own.agreed_scan = feed.scans
    tally.start = tally.newest = start
    tally.run = tally.agreeing = 1
    tally.later = tally.refuting = tally.first_agreeing = 0
    tally.span_s = 0.0
    tally.is_seconded = False
    tally.may_be_file = False
    return tally


@kernel
def _agree(feed: Feed, tally: Tally, source: Source, ts: float) -> None:
    tally.span_s += min(max(ts - tally.newest, 0.0), FAR_S)  # two wrong clocks far apart are no long run
    tally.newest = max(tally.newest, ts)
    tally.run = tally.run + 1
    tally.later = 0
    tally.agreeing += source.agreed_scan != feed.scans
    source.agreed_scan = feed.scans


@kernel
def _refute(feed: Feed, tally: Tally, source: Source) -> None:
    if tally.refuting == 0:
        tally.first_agreeing = tally.agreeing
        period_s = max(feed.wait_s, tally.span_s * (2 * tally.agreeing > feed.active))
        tally.may_be_file = (
            tally.agreeing <= SITE_SOURCES
            and tally.span_s >= max(clocks.VOTE_S, feed.wait_s / 3)
            and tally.start - feed.front <= min(2 * period_s, MAX_BATCH_S - FAR_S)
        )
    tally.refuting += source.refuted_scan != feed.scans
    source.refuted_scan = feed.scans


@kernel
def _is_confirmed(feed: Feed, tally: Tally, active: int, took_s: float, paused: bool) -> bool:
    """`took_s` is how long the messages so far took to arrive, and `paused` that none has come for a while since."""
    if _is_contradicted(feed, tally, active):
        return False
    needed = min(max(_RUN_S / max(feed.gap_s, 1e-3), 2.0), _MAX_RUN)
    most = 2 * tally.agreeing > active
    is_near = tally.start - feed.front <= FAR_S + feed.wait_s
    lasting = tally.span_s >= clocks.vote_s(feed) and tally.run >= _LONE_RUN
    if paused and tally.refuting == 0 and (tally.run > 1 if is_near else most and lasting):
        return True
    if tally.run < needed or not (tally.is_seconded or tally.run >= _LONE_RUN):
        return False
    if tally.refuting == 0 and tally.run >= _LONE_RUN:
        is_all_there_is = tally.span_s >= MAX_BATCH_S + feed.wait_s or tally.later >= _LONE_RUN
        if is_all_there_is:
            return True
    if is_near:
        return most or lasting
    is_live = took_s >= clocks.vote_s(feed) and feed.named == 0 and not feed.is_noticed
    is_no_file = tally.agreeing > SITE_SOURCES or is_live or (tally.agreeing > 1 and tally.span_s > _USUAL_FILE_S)
    return most and lasting and is_no_file


@kernel
def _is_contradicted(feed: Feed, tally: Tally, active: int) -> bool:
    if tally.refuting == 0:
        return False
    # Within a period or two of the front, a few sources that contradict may only be late.
    is_near = tally.start - feed.front <= 2 * feed.wait_s
    return tally.refuting >= max(tally.first_agreeing, active / 3 * is_near)


@kernel
def _is_refuted(feed: Feed, tally: Tally, active: int, ts: float, earliest: float) -> bool:
    """A file that may be out of turn has a period for the one before it to come."""
    has_gone_on = feed.front + clocks.vote_s(feed) < ts
    if _is_contradicted(feed, tally, active):
        return has_gone_on or not tally.may_be_file
    return has_gone_on and ts < earliest


@kernel
def note_skip(feed: Feed, until: float) -> None:
    """Remember a jump of the front, so that a feed that returns from it can be followed."""
    feed.skipped[0, 0] = feed.front
    feed.skipped[0, 1] = until
    longest_s = min(feed.skipped[1, 1] - feed.skipped[1, 0], MAX_BATCH_S)
    if until - feed.front >= longest_s / 2 or feed.front - feed.skipped[1, 1] > _SKIP_MEMORY_S:
        feed.skipped[1, 0] = feed.front
        feed.skipped[1, 1] = until


@kernel
def _active(feed: Feed, sources: Records[Source]) -> int:
    if abs(feed.front - feed.active_at) > _RUN_S:
        feed.active = 0
        feed.active_at = feed.front
        for number in range(len(sources)):
            feed.active += clocks.is_active(feed, sources[number])
    return feed.active
