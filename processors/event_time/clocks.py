"""What the watermark knows of a feed and of each source, and the limits that it judges by.

The *front* is the newest time that is believed. The *watermark* is the time up to which messages
are released. On a live feed they are the same.
"""

from typing import Annotated, NamedTuple

import numpy as np

from femtowatch.processors.kernels.compiler import kernel
from femtowatch.processors.kernels.records import F64, I64, NEVER, U64, Fields, Flag, Time

MIN_STEP_S = 35.0  # phones' reports come up to 30 s out of order
STEP_IN_GAPS = 8.0  # so that a sparse feed's usual pauses are no jumps
FAR_S = 600.0  # a clock that is off by less harms little, and a quiet night has such pauses
MAX_BATCH_S = 3900.0  # an hour's file, and some overlap
MAX_LAG_S = 2 * MAX_BATCH_S  # an hour's file that comes an hour late
MAX_LATE_S = 3600.0  # behind the watermark; an older message is dropped
SITE_SOURCES = 12  # one site's file has at most this many serving cells
VOTE_S = 60.0  # of a live feed; how long sources must keep to another time to be followed
MIN_PAUSE_S = 10.0  # with nothing arriving for less, a publisher may merely be busy
ARRIVAL_SLACK_S = 300.0  # between the clocks of a site and of whoever stamps its messages' arrival
CAPACITY_STEPS = 64


class Messages(NamedTuple):
    """The messages that wait to be judged, in order of arrival."""

    ts: np.ndarray
    source: np.ndarray  # its number
    sender: np.ndarray  # a phone's pseudonym, where there is one
    arrival: np.ndarray  # seconds on any clock; NaN where unknown, as in a file


class Tally(Fields):
    """What the messages behind a doubted one have shown so far."""

    start: F64  # the doubted time
    newest: F64  # of the times that agree with it
    span_s: F64
    run: I64  # messages that agree
    later: I64  # messages since, that are far ahead even of those
    agreeing: I64  # sources
    refuting: I64
    first_agreeing: I64  # before any refuted
    is_seconded: Flag  # by another phone
    may_be_file: Flag  # one site's file that has overtaken the one before it


class Step(Fields):
    """What may show that a source's clock has stepped. See `clock_steps`."""

    longest_s: Annotated[np.ndarray, "f8", 2]  # of its recent steps from one message to the next: back, and forward
    lag_s: F64  # the most by which it has trailed the present front
    message: I64 = -1  # its last one
    sender: U64
    by_s: F64  # an unusual step; 0 if there has been none of late
    before: Time  # its last time before that
    sender_before: U64
    period_s: F64  # the feed's wait at that time
    led_to: Time  # its newest time when the others trailed it by too much
    shown_at: Time  # the quorum, when it stepped or was last out of place
    is_wrong: Flag


class Feed(Fields):
    front: Time
    front_arrival: F64 = np.nan  # of the message that last moved the front
    last_arrival: F64 = np.nan
    watermark: Time
    clock: Time  # the newest time released
    gap_s: F64  # the front's typical step
    judged: I64  # messages so far
    sources: I64
    # Jumps
    scans: I64
    tally: Tally
    refuted_until: I64  # up to this message, times after `refuted_from` are known to be wrong
    refuted_from: Time
    skipped: Annotated[np.ndarray, "f8", (2, 2)]  # two spans that the front jumped: the latest, and a long one
    active: I64  # sources that had reported shortly before `active_at`
    active_at: Time
    has_left: Flag  # the front stands still, and most sources go on at another time
    in_minority: Flag  # the front moves, but with only a minority
    astray: F64  # the share of recent messages that were far from the front
    # Disorder
    wait_s: F64  # the watermark stays this far behind the front; 0 on a live feed
    measured_wait_s: F64
    wait_grew_at: Time
    least_wait_s: F64  # a first estimate, which holds until `least_wait_until`
    least_wait_until: Time
    seconded: Time  # more than one site has come this far
    quorum: Time  # and a third of the sources this far
    all_in: Time  # and every source this far
    settled_at: Time  # until then, a source's newest time does not show that it is complete
    pause_s: F64  # the pause in arrivals that last released everything, until the front moves on
    patience_s: F64
    last_ts: Time  # of the last message
    late_run: I64  # messages in a row that were behind the front
    next_poll: I64
    rounds: I64  # of distinct sources, in which their punctuality is counted
    round_sources: I64
    round_punctual: I64
    is_live: Flag  # by the last round
    live_since: I64  # the message at which the feed last proved to be live
    fronts: Annotated[np.ndarray, "f8", CAPACITY_STEPS] = NEVER  # type: ignore[assignment]
    # Wrong clocks
    named: I64  # sources with an open notice
    unnamed: I64  # wrong times from other sources, lately
    unnamed_since: I64
    episode: I64
    episode_sources: I64  # those with a wrong time since the last quiet hour
    wrong_at: Time
    is_noticed: Flag  # a notice that names no source is open
    ahead: I64  # messages dropped
    late: I64
    corrected: I64


class Source(Fields):
    reports: I64
    newest: Time  # of its times that were believed
    last_ts: Time
    last_arrival: F64 = np.nan
    last_message: I64
    front_seen: Time  # the front at its last message
    agreed_scan: I64
    refuted_scan: I64
    is_refuted: Flag  # its last message
    round: I64 = -1
    batched: F64  # the share of its recent messages that were part of a late batch
    lag_s: F64  # the most by which such a batch lagged; 0 if it is live
    lead_lag_s: F64  # of the first message of its latest batch
    lagged_at: Time  # by its own clock
    lagged_front: Time
    lagged_message: I64
    late_batches: I64  # since it was last live
    dissent: F64  # the share of its recent messages that were far from the front
    dissent_from: Time  # by its own clock
    dissent_arrival: F64 = np.nan
    dissent_front: Time
    dissent_s: F64
    astray: F64  # the same share over more messages, those that were corrected included
    wrong_run: I64
    wrong_sender: U64  # the first of that run
    wrong_episode: I64
    wrong_at: Time
    is_named: Flag
    step: Step


@kernel
def step_s(feed: Feed) -> float:
    """How far a message of a live feed may be from the front without being in doubt."""
    return max(MIN_STEP_S, STEP_IN_GAPS * feed.gap_s)


@kernel
def vote_s(feed: Feed) -> float:
    """A span that is longer than any one batch."""
    return VOTE_S + 1.2 * feed.wait_s


@kernel
def is_active(feed: Feed, source: Source) -> bool:
    return source.front_seen >= feed.front - 2 * vote_s(feed)


@kernel
def patience_s(feed: Feed) -> float:
    """After so long a pause in arrivals, the period's batches are all in, or overdue."""
    return max(MIN_PAUSE_S, feed.wait_s / 5, min(feed.patience_s, feed.wait_s))


@kernel
def was_skipped(feed: Feed, ts: float) -> bool:
    """Whether the front jumped over this time, so that no message of it has been used."""
    until = feed.front - feed.wait_s
    for span in range(2):
        if feed.skipped[span, 0] <= ts < min(feed.skipped[span, 1], until) - MIN_STEP_S:
            # Before the feed's start, only while that start may yet prove wrong.
            return feed.skipped[span, 0] > NEVER or feed.front - feed.skipped[span, 1] < 3 * MAX_BATCH_S
    return False
