"""The pass over a feed's messages that judges each one's time."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.event_time import clock_steps, clocks, disorder, jumps, offsets
from femtowatch.processors.event_time.clocks import FAR_S, MAX_BATCH_S, SITE_SOURCES, Feed, Messages, Source
from femtowatch.processors.event_time.offsets import Offset
from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.processors.kernels.records import NEVER, Records
from femtowatch.topics.batch import ANONYMOUS

# Why the pass stopped. It stops before a message for the first four, and after one for the others.
DONE, PAUSE, GO_BACK, STEPPED, WRONG_SOURCE, WRONG_FEED, RIGHT_AGAIN = range(7)

RIGHT_AFTER_S = 3600.0  # with no wrong time for so long, a notice ends
_NOTICEABLY_LATE_S = 120.0
_WRONG_RUN = 5  # messages in a row, before their source is named
_LONE_WRONG_RUN = 100  # if they are all one phone's
_WRONG_COUNT = 20  # from any sources, and 1% of the feed, before a notice that names none
_MAX_GAP_S = 3600.0  # 3GPP's longest report period
_GAP_MEMORY = 16.0
_LEAST_POLL = 8
_SOURCE_MEMORY = 16.0  # messages
_FEED_MEMORY = 2000.0
_MOSTLY = 0.6


class Verdicts(NamedTuple):
    ts: np.ndarray  # each message's true time; NaN if it is dropped
    watermark: np.ndarray  # after each message


@entry(_nrt=False)
def vet(
    feeds: Records[Feed],
    sources: Records[Source],
    steady: Records[Offset],
    messages: Messages,
    first: int,
    ending: int,
    out: Verdicts,
) -> tuple[int, int]:
    """Judge the messages from `first` on. Returns why it stopped, and the next message to judge."""
    feed = feeds[0]
    for at in range(first, len(messages.ts)):
        source = sources[messages.source[at]]
        stated = messages.ts[at]
        arrival = messages.arrival[at]
        if arrival - feed.last_arrival > clocks.patience_s(feed):
            feed.pause_s = arrival - feed.last_arrival
            feed.last_arrival = arrival
            if feed.watermark < feed.front:
                return PAUSE, at
        had_stepped = source.step.is_wrong
        has_stepped = clock_steps.is_wrong(feed, source, stated, messages.sender[at])
        if has_stepped and not had_stepped:
            return STEPPED, at
        ts = stated
        batched = disorder.is_batched(feed, source, stated, arrival)
        wrong = False
        lead_s = stated - feed.front
        is_corrected = False
        # Where the feed as a whole is not in the future, nothing is measured after it arrived.
        future = stated > arrival + clocks.ARRIVAL_SLACK_S >= feed.front
        ahead = future or jumps.is_doubted(feed, source, stated)
        if has_stepped:
            ts = np.nan
            wrong = True
            feed.ahead += source.step.by_s > 0
            feed.late += source.step.by_s < 0
        elif ahead or lead_s < -clocks.step_s(feed) - feed.wait_s:
            # The lag of a late batch passes through every offset.
            has_offset = ahead or not disorder.uploads_batches(source)
            ts = offsets.corrected(feed, steady, stated) if has_offset else np.nan
            is_corrected = not np.isnan(ts)
            # Whether a whole feed has gone ahead is for the messages behind this one to say.
            has_left = feed.has_left and (future or lead_s < 0)
            follow = not batched and _is_followed(feed, source, stated, arrival, is_corrected, has_left)
            if follow:
                _forget_votes(feed, sources, steady)
                if stated < feed.watermark - FAR_S:
                    return GO_BACK, at
                if stated > feed.front:
                    jumps.note_skip(feed, stated)
                feed.front = stated
                ts = stated
                is_corrected = False
            elif is_corrected:
                feed.corrected += 1
                batched = disorder.is_batched(feed, source, ts, arrival)
                wrong = True
            elif ahead:
                verdict = jumps.REFUTED if future else jumps.judge(feed, sources, messages, at, ending)
                if verdict == jumps.UNDECIDED:
                    return DONE, at
                ts = _after_jump(feed, stated, verdict)
                wrong = verdict == jumps.REFUTED
            else:
                # A late batch has true times. Any other late message may have a slow clock, and would mislead.
                late_s = feed.watermark - stated
                wrong = late_s > max(_NOTICEABLY_LATE_S, clocks.step_s(feed))
                too_late = wrong and not (disorder.uploads_batches(source) and late_s <= clocks.MAX_LATE_S)
                feed.late += too_late
                ts = np.nan if too_late else stated
            if has_offset and (np.isnan(ts) or ts < feed.front - clocks.step_s(feed) - feed.wait_s):
                offsets.learn(feed, steady, stated)
        astray = not batched and not ts >= feed.front - clocks.step_s(feed) - feed.wait_s
        _note_dissent(feed, source, stated, arrival, astray)
        source.astray += ((astray or is_corrected) - source.astray) / _SOURCE_MEMORY
        feed.astray += ((astray or is_corrected) - feed.astray) / _FEED_MEMORY
        _take(feed, source, ts, stated, arrival, batched)
        stop = _note_wrong(feed, source, messages.sender[at]) if wrong else DONE
        source.wrong_run = source.wrong_run * wrong
        source.is_refuted = ahead and np.isnan(ts)
        if stop == DONE and feed.judged >= feed.next_poll:
            stop = _poll(feed, sources)
        disorder.advance(feed)
        out.ts[at] = ts
        out.watermark[at] = feed.watermark
        if stop != DONE:
            return stop, at + 1
    return DONE, len(messages.ts)


@entry
def measured_wait_s(feeds: Records[Feed], sources: Records[Source]) -> float:
    disorder.poll(feeds[0], sources)
    return feeds[0].wait_s


@entry
def is_overdue(feeds: Records[Feed], waited_s: float) -> bool:
    return waited_s > clocks.patience_s(feeds[0])


@kernel
def _after_jump(feed: Feed, ts: float, verdict: int) -> float:
    if verdict == jumps.REFUTED:
        feed.ahead += 1
        return np.nan
    if verdict == jumps.OUT_OF_TURN:
        feed.wait_s = feed.least_wait_s
        feed.least_wait_until = ts + 4 * feed.least_wait_s
        feed.settled_at = max(feed.settled_at, feed.least_wait_until)
    elif ts > feed.front + feed.wait_s:
        jumps.note_skip(feed, ts)
    return ts


@kernel
def _take(feed: Feed, source: Source, ts: float, stated: float, arrival: float, batched: bool) -> None:
    feed.judged += 1
    feed.sources += source.reports == 0
    source.reports = source.reports + 1
    source.last_message = feed.judged
    if arrival > feed.last_arrival or np.isnan(feed.last_arrival):
        feed.last_arrival = arrival
    if not np.isnan(ts):
        disorder.measure(feed, source, ts, batched)
        source.newest = max(source.newest, ts)
    elif stated < feed.front and not source.step.is_wrong:
        disorder.measure(feed, source, stated, batched)
    if ts > feed.front:
        # Clipped, so that one long silence does not widen it.
        step_s = min(ts - feed.front, 2 * clocks.step_s(feed), _MAX_GAP_S)
        feed.gap_s += (step_s - feed.gap_s) / _GAP_MEMORY
        feed.pause_s *= ts < feed.watermark + clocks.MIN_STEP_S
        feed.front = ts
        feed.front_arrival = feed.last_arrival
    source.front_seen = feed.front
    source.last_ts = stated
    source.last_arrival = arrival


@kernel
def _note_dissent(feed: Feed, source: Source, stated: float, arrival: float, astray: bool) -> None:
    # It begins anew after a step, and where the front has only just stopped.
    has_stopped = source.front_seen == feed.front != source.dissent_front and not feed.in_minority
    has_stepped = abs(stated - source.dissent_from - source.dissent_s) > MAX_BATCH_S
    if astray and (source.dissent < 0.2 or has_stepped or has_stopped):
        source.dissent_from = stated
        source.dissent_arrival = arrival
        source.dissent_front = feed.front
    if astray:
        source.dissent_s = stated - source.dissent_from
    source.dissent += (astray - source.dissent) / 4


@kernel
def _dissents(feed: Feed, source: Source) -> bool:
    return source.dissent > 0.5 and source.dissent_s >= clocks.vote_s(feed) and clocks.is_active(feed, source)


@kernel
def _is_followed(feed: Feed, source: Source, ts: float, arrival: float, is_steady: bool, has_left: bool) -> bool:
    """Whether a message far from the front has the time that most sources keep.

    Old files that are sent again must not raise their alarms again. They come faster than time
    passes, and are of a time that has been used.
    """
    of_majority = feed.in_minority and source.astray > _MOSTLY
    if is_steady:
        return of_majority
    if not (of_majority or has_left) or not _dissents(feed, source):
        return False
    least_s = source.dissent_s / 2
    most_s = source.dissent_s * 2
    keeps_pace = least_s <= arrival - source.dissent_arrival <= most_s or least_s <= feed.front - source.dissent_front
    return ts > feed.front - FAR_S or keeps_pace or clocks.was_skipped(feed, ts)


@kernel
def _forget_votes(feed: Feed, sources: Records[Source], steady: Records[Offset]) -> None:
    """They were cast against a front that is about to move to the time that most sources keep."""
    feed.has_left = False
    feed.in_minority = False
    feed.astray = 0.0
    for number in range(len(sources)):
        sources[number].dissent = sources[number].astray = 0.0
    for number in range(len(steady)):
        steady[number].hits = 0
        steady[number].last_seen = NEVER


@kernel
def _note_wrong(feed: Feed, source: Source, sender: int) -> int:
    """Name the source if the fault is its own and not one phone's; or tell of the feed, where many have it."""
    source.wrong_sender = source.wrong_sender if source.wrong_run else sender
    source.wrong_run += 1
    source.wrong_at = feed.front
    if source.is_named:
        return DONE
    if feed.front - feed.wrong_at > RIGHT_AFTER_S or feed.unnamed < 0.01 * (feed.judged - feed.unnamed_since) - 1:
        feed.unnamed = 0
        feed.unnamed_since = feed.judged
        feed.episode = feed.episode + 1
        feed.episode_sources = 0
    feed.episode_sources += source.wrong_episode != feed.episode
    feed.unnamed = feed.unnamed + 1
    feed.wrong_at = feed.front
    source.wrong_episode = feed.episode
    needed = _LONE_WRONG_RUN if sender == source.wrong_sender and sender != ANONYMOUS else _WRONG_RUN
    if source.wrong_run >= needed and max(feed.episode_sources, feed.named + 1) <= SITE_SOURCES:
        source.is_named = True
        feed.named = feed.named + 1
        feed.unnamed = max(feed.unnamed - source.wrong_run, 0)
        return WRONG_SOURCE
    if feed.is_noticed or feed.unnamed < _WRONG_COUNT or feed.unnamed <= source.wrong_run:
        return DONE
    feed.is_noticed = True
    return WRONG_FEED


@kernel
def _poll(feed: Feed, sources: Records[Source]) -> int:
    """What needs all sources. It comes round once in as many messages as there are sources."""
    feed.next_poll = feed.judged + max(feed.sources, _LEAST_POLL)
    disorder.poll(feed, sources)
    if feed.wait_s > 0:
        clock_steps.poll(feed, sources)
    right_before = feed.front - RIGHT_AFTER_S - feed.wait_s
    active = dissenting = named = known = astray = 0
    alone = False
    over = feed.is_noticed and feed.wrong_at < right_before
    feed.is_noticed &= not over
    for number in range(len(sources)):
        source = sources[number]
        active += clocks.is_active(feed, source)
        left = source.dissent > 0.5 and source.dissent_front == feed.front
        dissenting += left and clocks.is_active(feed, source)
        alone |= left and source.dissent_s > MAX_BATCH_S  # nothing else has come for longer than any batch
        if source.reports >= _SOURCE_MEMORY and source.front_seen > feed.front - disorder.SOURCE_MEMORY_S:
            known += 1
            astray += source.astray > _MOSTLY
        if source.is_named and source.wrong_at < right_before:
            source.is_named = False
            over = True
        named += source.is_named
    feed.has_left = alone or 2 * dissenting > active
    feed.named = named
    feed.in_minority = astray > _MOSTLY * known and (known > SITE_SOURCES or feed.astray > 0.5)
    return RIGHT_AGAIN if over else DONE
