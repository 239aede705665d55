"""What the watermark knows of a feed and of each source, and the limits that it judges by.

The *front* is the newest time that is believed. The *watermark* is the time up to which messages are released. It
trails the front by the *wait*, which is 0 on a live feed.
"""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import F64, I64, Fields, Flag, Time

SLACK_S = 120.0  # clocks that agree this well are the same clock
MAX_WAIT_S = 4200.0  # an hour's file, and its transfer
MAX_LATE_S = 7800.0  # an hour's file that comes an hour late
MIN_PAUSE_S = 10.0  # with nothing arriving for less, a publisher may merely be busy
MAX_UNDECIDED = 1 << 20  # messages
WITNESSES = 15  # sources; one site has at most 12 serving cells


class Messages(NamedTuple):
    """The messages that wait to be judged, in order of arrival."""

    ts: np.ndarray
    source: np.ndarray  # its number
    arrival: np.ndarray  # seconds on any clock; NaN where unknown, as in a file


class Feed(Fields):
    front: Time
    watermark: Time
    wait_s: F64
    lead_s: F64  # of the front over most sources
    judged: I64  # messages so far
    moved_at: I64  # the message that last moved the front
    poll_at: I64  # the message at which the wait is next measured
    capacity_front: Time  # the front when half a buffer's worth of messages was last complete
    # Arrival
    last_arrival: F64 = np.nan
    front_arrival: F64 = np.nan  # of the message that last moved the front
    longest_pause_s: F64
    trusts_arrival: Flag  # it is Unix time, and most sources are not ahead of it
    # A round is complete when WITNESSES sources have sent a message.
    round: I64 = 1
    round_sources: I64
    round_began: F64 = np.inf
    horizon: F64 = np.inf  # by which the next round should be complete
    # Votes
    votes: I64
    most_undecided: I64 = MAX_UNDECIDED
    witnesses: I64 = WITNESSES  # that a vote needs
    hold_until: I64  # the watermark stands until this message, the last witness of a jump
    refuted_until: I64  # up to this message, times from `refuted_from` on are known to be wrong
    refuted_from: Time
    doubt: F64  # the margin of the latest refutations
    skipped_from: Time  # the span of the last long jump
    skipped_to: Time
    # Dropped messages
    has_left: Flag  # most sources have had one since the front last moved
    ahead: I64
    late: I64
    recent_drops: I64
    review_at: F64 = np.inf  # when the `clock` problems are next looked at


class Source(Fields):
    seen_at: Time  # the front at its last message
    lag_s: F64  # behind the front
    file_lag_s: F64  # the same at the beginning of its recent files; 0 if it is live
    file_at: Time
    is_timely: Flag  # its last message has a Unix time of arrival, and was not ahead of that
    round: I64
    named_at: Time  # the front at its last dropped message, while that is told
    # Its part in the latest vote
    vote: I64
    ayes: I64
    noes: I64
    is_late: Flag


@hot_kernel
def patience_s(feed: Feed, span_s: float) -> float:
    """How long to wait for arrivals, with `span_s` of event time at stake. A feed that never pauses gets little."""
    return max(MIN_PAUSE_S, min(span_s / 5, 2 * feed.longest_pause_s))
