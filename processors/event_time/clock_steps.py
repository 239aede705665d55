"""Finds a site whose clock has stepped by too little to stand out in a feed of batches.

A batch that is a period or two off may merely be early or late. It is the clock if the source's own times also stepped,
by far more than they usually do, and its place among the other sources moved with them:

- Its times skipped a span, and the other sources' batches all end well before its own. If it sends that span next, a
  file was merely out of turn.
- Its times repeated a span, and its batch begins well before the others'. If it repeats its last message, a file was
  merely sent again.

A clock that was wrong from the start shows no step. It is found only if it leads by more than any batch can be late,
since a smaller lead cannot be told from a site that delivers sooner than the rest.

The source's messages are then dropped, with those that still wait to be sorted. That ends when its times step back
again, or when its place has been right for a while.
"""

from femtowatch.processors.event_time import clocks
from femtowatch.processors.event_time.clocks import MAX_BATCH_S, MAX_LAG_S, Feed, Source, Step
from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import NEVER, Records

_UNUSUAL = 3.0  # times the source's longest step of late, in the same direction
_LEAST_REPORTS = 16
_MEASURED_PERIODS = 2.0  # for which the wait must have held, before it is taken for the feed's period
_SUSPECT_PERIODS = 6.0
_WRONG_PERIODS = 12.0  # a small step shows only in one period of three


@kernel
def is_wrong(feed: Feed, source: Source, ts: float, sender: int) -> bool:
    """Whether the source's clock is known to have stepped, at this message. Changes what is known."""
    step = source.step
    if step.message == feed.judged:  # the pass has stopped at this message before
        return step.is_wrong
    step.message = feed.judged
    if not step.is_wrong and feed.wait_s > 0:
        _look_for_step(feed, source, ts)
    if step.by_s != 0:
        is_out_of_place = _is_ahead(feed, source, ts) if step.by_s > 0 else _is_behind(feed, source, ts, sender)
        has_stepped_back = (source.last_ts - ts) / step.by_s > 0.5
        if is_out_of_place and not has_stepped_back:
            step.is_wrong = True
            step.shown_at = feed.quorum
        elif has_stepped_back and step.is_wrong:
            # It stays under suspicion, since a file that is late or lost looks the same.
            step.is_wrong = False
            step.shown_at = feed.quorum
            source.newest = ts
        elif feed.front - step.shown_at > step.period_s * (_WRONG_PERIODS if step.is_wrong else _SUSPECT_PERIODS):
            _forget(step)
    step.sender = sender
    return step.is_wrong


@kernel
def _look_for_step(feed: Feed, source: Source, ts: float) -> None:
    step = source.step
    period_s = feed.measured_wait_s
    step.lag_s = max(feed.front - ts, step.lag_s * (source.front_seen == feed.front))
    by_s = ts - (source.newest if ts > source.last_ts else source.last_ts)
    if step.by_s > 0 and step.before < ts < step.before + step.by_s / 2:
        return _forget(step)
    if source.newest == NEVER or (by_s < 0 and ts > source.last_ts):
        return
    direction = int(by_s > 0)
    is_known = source.reports >= _LEAST_REPORTS and 0 < _MEASURED_PERIODS * period_s < feed.front - feed.wait_grew_at
    is_unusual = abs(by_s) > max(clocks.step_s(feed) + period_s / 4, _UNUSUAL * step.longest_s[direction])
    if is_known and is_unusual and step.by_s == 0:
        step.by_s = by_s
        step.before = ts - by_s
        step.sender_before = step.sender
        step.period_s = period_s
        step.shown_at = feed.quorum
        return
    for way in range(2):
        step.longest_s[way] *= 1 - min(max(by_s, 0.0) / MAX_LAG_S, 1.0)
    step.longest_s[direction] = max(step.longest_s[direction], abs(by_s))


@kernel
def _is_ahead(feed: Feed, source: Source, ts: float) -> bool:
    step = source.step
    if step.is_wrong:
        if feed.seconded - ts > step.period_s - min(step.by_s, step.period_s) / 2:  # as only a right clock trails
            step.is_wrong = False
            step.shown_at = feed.quorum
            source.newest = ts
        return ts - feed.quorum > _most_lag_s(step)
    if step.led_to == NEVER or ts <= step.led_to:
        return False
    step.led_to = NEVER
    return step.before > NEVER or ts - feed.quorum > MAX_BATCH_S


@kernel
def _is_behind(feed: Feed, source: Source, ts: float, sender: int) -> bool:
    step = source.step
    is_repeat = ts == step.before and sender == step.sender_before
    if is_repeat or source.last_ts + clocks.step_s(feed) + step.period_s / 4 < step.before < ts:
        _forget(step)
        return False
    return _most_lag_s(step) < feed.seconded - ts < _most_lag_s(step) - step.by_s


@kernel
def poll(feed: Feed, sources: Records[Source]) -> None:
    """Mark the sources at the front, if a quarter of the others have sent since and none has reached it."""
    least_s = MAX_LAG_S
    by_s = MAX_LAG_S
    has_stepped = False
    for number in range(len(sources)):
        step = sources[number].step
        if step.by_s > 0 and step.before > NEVER and sources[number].newest == feed.front:
            least_s = _most_lag_s(step)
            by_s = step.by_s
            has_stepped = True
    active = senders = trailing = reaching = 0
    for number in range(len(sources)):
        source = sources[number]
        active += source.newest > feed.front - least_s - by_s
        if source.front_seen == feed.front and source.step.by_s == 0 and source.newest < feed.front:
            senders += 1
            trailing += least_s < source.step.lag_s <= least_s + by_s
            reaching += has_stepped and source.newest > feed.front - min(by_s / 2, least_s / 8)
    if reaching or trailing < 2 or 4 * senders < active or (not has_stepped and 2 * trailing < senders):
        return
    for number in range(len(sources)):
        source = sources[number]
        step = sources[number].step
        if step.is_wrong:
            continue
        # The cells of one site share its clock.
        if has_stepped and max(feed.front - source.newest, abs(step.by_s - by_s)) < by_s / 4:
            step.led_to = source.newest
        elif not has_stepped and step.before == NEVER and source.newest > feed.quorum + MAX_BATCH_S:
            step.led_to = source.newest
            step.by_s = source.newest - feed.quorum
            step.period_s = MAX_BATCH_S
            step.shown_at = feed.quorum


@kernel
def _most_lag_s(step: Step) -> float:
    """By which one source with a right clock can trail another."""
    return step.period_s + min(abs(step.by_s) / 2, step.period_s / 4 + clocks.MIN_STEP_S)


@kernel
def _forget(step: Step) -> None:
    step.by_s = 0.0
    step.is_wrong = False
    step.before = NEVER
    step.led_to = NEVER
