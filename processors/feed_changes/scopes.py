"""What the tests of the whole feed and of one source have in common."""

import numpy as np

from femtowatch.processors.feed_changes.records import Feed, Scope, Source, Vote
from femtowatch.processors.kernels.compiler import hot_inline, hot_kernel
from femtowatch.processors.kernels.records import NEVER

DAY_S = 86_400.0
MANY_SOURCES = 3  # that must agree for a change to be the whole feed's
OWN_VISITS_WEIGHT = 0.35  # in the test of one source, whose visits often come from one spot
INDOORS_DBM = -85.0  # a phone that hears its cell more weakly is seldom in the same building
_GAP_WEIGHT = 0.01
_HISTOGRAM_MEMORY = 1e6


@hot_inline
def count_report(scope: Scope, feed: Feed, now: float) -> None:
    scope.gap_s += _GAP_WEIGHT * (min(now - scope.reported_at, feed.period_s) - scope.gap_s)
    scope.reported_at = now


@hot_kernel
def has_short_lists(feed: Feed, source: Source) -> bool:
    return max(feed.scope.lists.since, source.scope.lists.since) > NEVER


@hot_kernel
def passes(nats: float, threshold_nats: float, scope: Scope, feed: Feed) -> bool:
    """Whether nats ≥ threshold + ln(phones that report at once), so that a busy feed is no oftener wrong."""
    return nats >= threshold_nats and nats >= threshold_nats + np.log(feed.period_s / max(scope.gap_s, 1e-6))


@hot_kernel
def add_sample(vote: Vote, source: int) -> None:
    """Count a sample, and its source if that is another. A vote starts anew when its `samples` is set to 0."""
    if vote.samples == 0:
        vote.sources = 0
    vote.samples += 1
    for at in range(min(vote.sources, MANY_SOURCES - 1)):
        if vote.source[at] == source:
            return
    if vote.sources < MANY_SOURCES - 1:
        vote.source[vote.sources] = source
    vote.sources = min(vote.sources + 1, MANY_SOURCES)


@hot_inline
def tally(histogram: np.ndarray, at: int) -> None:
    histogram[at] += 1
    if histogram[at] > _HISTOGRAM_MEMORY:
        for each in range(len(histogram)):
            histogram[each] /= 2
