from itertools import pairwise
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.streams.worker.refused import RefusedShare
from femtowatch.topics.refusals import Refusal


def notices(is_bad, cuts=()):
    """With a restart at each cut."""
    events = []
    state = RefusedShare("reports-0").snapshot()
    for start, end in pairwise([0, *sorted(min(cut, len(is_bad)) for cut in cuts), len(is_bad)]):
        (share := RefusedShare("reports-0")).restore(state)
        records = [SimpleNamespace(timestamp=1000 * n) for n in range(start, end)]
        events += share.count(
            records, [Refusal(n, "malformed", "why") for n, bad in enumerate(is_bad[start:end]) if bad]
        )
        state = share.snapshot()
    return events


def test_it_begins_with_a_burst_or_a_steady_share_and_ends_once_the_feed_is_good():
    began, ended = notices([True] * 1000 + [False] * 5000)
    assert (began["ts"], ended["ts"], ended["id"]) == (99, 2899, began["id"])
    assert [event["event"] for event in notices([n % 10 == 0 for n in range(5000)])] == ["feed_problem"]
    assert notices([n % 25 == 0 for n in range(20_000)]) == notices([True] * 99) == []


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2500)), max_size=4), st.lists(st.integers(0, 8000)))
def test_batches_and_restarts_change_nothing(stretches, cuts):
    is_bad = [flag for bad, good in stretches for flag in [True] * bad + [False] * good]
    assert notices(is_bad, cuts) == notices(is_bad)
