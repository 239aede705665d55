import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.processors.event_time.buffer import run_of
from femtowatch.processors.event_time.kinds import TriggerRows
from femtowatch.processors.event_time.merge import MAX_SOURCES, Merge
from femtowatch.processors.event_time.stalls import Stalls
from femtowatch.processors.state import codec
from femtowatch.topics.errors import InputError
from femtowatch.topics.triggers import NO_CELL, ROW, Triggers
from femtowatch.topics.wire import Message, Sender, rounded, unpack
from tests.support.rows import plain, random_triggers

SOURCES = ["a", "b", "c"]
DAY = 86_400


def ticks(*stamps):
    rows = np.zeros(len(stamps), ROW)
    rows["stamp"] = stamps
    rows["cell"] = NO_CELL
    rows["fap"] = NO_CELL
    return Triggers([], rows)


def merge_of(sources=()):
    return Merge(TriggerRows(), sources)


def add(merge, message):
    triggers = rounded(message.triggers)
    triggers.rows["source"] = merge.number(message.source)
    return merge.add(message.source, message.first_row, run_of(triggers, triggers.rows["stamp"]), message.clock)


def send(merge, source, *stamps, first_row=None):
    """Returns the stamps that this releases."""
    first_row = merge.next_row(source) if first_row is None else first_row
    return released(add(merge, Message(source, first_row, ticks(*stamps))))


def released(releases):
    return [stamp for release in releases for stamp in release.stamps.tolist()]


@given(st.integers(0, 10_000))
def test_arrival_order_repeats_and_restarts_change_nothing(seed):
    rng = random.Random(seed)
    sent = {name: random_triggers(seed + n, rng.randint(1, 40)) for n, name in enumerate(SOURCES)}
    expected = [(*row[:-1], n) for n, name in enumerate(SOURCES) for row in plain(rounded(sent[name]))]
    merge = merge_of(SOURCES)
    position = dict.fromkeys(SOURCES, 0)
    got = []
    while pending := [name for name in SOURCES if position[name] < len(sent[name])]:
        name = rng.choice(pending)
        first = rng.randint(0, position[name]) if rng.random() < 0.2 else position[name]  # after a crash
        position[name] = first + rng.randint(1, 8)
        got += add(merge, Message(name, first, sent[name][first : position[name]]))
        if rng.random() < 0.1:
            stored = codec.dumps(merge.snapshot())
            merge = merge_of()
            merge.restore(codec.loads(stored))
    got += merge.finish()
    rows = [row for part in got for row in plain(part.batch)]
    assert rows == sorted(expected, key=lambda row: row[0])
    assert merge.held_rows == merge.counts["late_rows"] == merge.counts["lost_rows"] == 0


def test_one_source_alone_is_released_at_once():
    assert send(merge_of(["a"]), "a", 1, 2, 2, 90_000) == [1, 2, 2, 90_000]


def test_a_source_is_waited_for_until_it_has_passed_a_row():
    merge = merge_of(["a", "b"])
    assert (send(merge, "b", 1, 2, 3), merge.waiting_for()) == ([], ["a"])
    assert send(merge, "a", 2) == [1, 2]  # `a` may send another 2, which goes before the 2 of `b`
    assert released(merge.advance("a", 2)) == [2]
    assert (released(merge.advance("a", math.inf)), merge.waiting_for(), merge.left_behind()) == ([3], [], frozenset())


def test_a_senders_clock_releases_the_rows_of_others_before_its_next_tick():
    merge = merge_of(["a", "b"])
    sender = Sender("b")

    def hear(triggers, clock):
        return [stamp for _, payload in sender.pack(triggers, clock) for stamp in released(add(merge, unpack(payload)))]

    assert send(merge, "a", 10.1, 10.2, 10.5) == hear(ticks(), -math.inf) == []
    assert hear(ticks(10), 10.15) == [10, 10.1]
    assert hear(ticks(), 10.3) == []  # too soon to be worth a message
    assert hear(ticks(), 10.6) == [10.2, 10.5]


def test_a_source_left_behind_rejoins_without_turning_the_clock_back():
    merge = merge_of(["a", "b"])
    send(merge, "a", 10, 20)
    assert (released(merge.leave_behind("b")), merge.left_behind()) == ([10, 20], {1})
    assert (send(merge, "b", 5, 15), merge.left_behind(), merge.counts["late_rows"]) == ([20, 20], {1}, 2)
    assert send(merge, "a", 30) == []
    assert (send(merge, "b", 25), merge.left_behind()) == ([25], frozenset())


def test_held_rows_are_bounded(monkeypatch):
    monkeypatch.setattr("femtowatch.processors.event_time.merge.MAX_HELD_ROWS", 3)
    merge = merge_of(["a", "b"])
    assert send(merge, "a", 1, 2, 3) == []
    assert (send(merge, "a", 4), merge.left_behind(), merge.held_rows) == ([1, 2, 3, 4], {1}, 0)


def test_a_sender_that_lost_its_count_is_still_heard_and_a_gap_is_counted():
    merge = merge_of(["a"])
    send(merge, "a", 1, 2, 3, 4)
    assert send(merge, "a", 9, 10, first_row=0) == [9, 10]
    assert send(merge, "a", 10, first_row=2) == [10]
    assert (send(merge, "a", 20, first_row=8), merge.counts["lost_rows"]) == ([20], 5)


def running():
    """A busy partition and a quiet one, both at time 100."""
    merge = merge_of(["busy", "quiet"])
    send(merge, "busy", *range(1, 101))
    send(merge, "quiet", 50, 100)
    return merge


def test_a_partition_that_leaps_alone_is_named_and_moves_no_clock_until_it_is_back():
    merge = running()
    assert send(merge, "quiet", DAY, DAY + 1) + released(merge.advance("busy", DAY + 1, quiet_s=1)) == [100]
    assert send(merge, "busy", 101, 102) + send(merge, "quiet", DAY + 2) == [101, 102]
    assert (merge.clock, merge.counts["ahead_rows"], merge.held_rows) == (102, 3, 0)
    assert send(merge, "quiet", 103) + send(merge, "busy", 104) == [103]
    events = [(notice["event"], notice["source"]) for notice in merge.problems.news()]
    assert events == [("feed_problem", "quiet"), ("feed_problem_over", "quiet")]


def test_a_gap_in_every_partition_is_no_wrong_clock_whichever_resumes_first():
    for first, second in (["quiet", "busy"], ["busy", "quiet"]):
        merge = running()
        stamps = (
            send(merge, first, DAY) + released(merge.advance(second, DAY, quiet_s=1)) + send(merge, second, DAY + 1)
        )
        assert (stamps + released(merge.finish()), merge.problems.news()) == ([100, DAY, DAY + 1], [])


def test_a_partition_that_alone_resumes_is_followed_once_the_others_are_quiet():
    merge = running()
    send(merge, "quiet", DAY, DAY + 1)
    assert released(merge.advance("busy", DAY + 1, quiet_s=29)) == [100]
    assert released(merge.advance("busy", DAY + 1, quiet_s=30)) == [DAY, DAY + 1]


def test_a_partition_that_is_an_hour_late_costs_the_others_nothing():
    merge = running()
    stamps = send(merge, "quiet", 3700) + released(merge.advance("busy", 3700, quiet_s=1))
    stamps += send(merge, "busy", *range(101, 3702))
    assert (stamps[-2:], len(stamps), merge.counts["late_rows"], merge.problems.news()) == ([3700, 3700], 3602, 0, [])


def test_a_wrong_first_partition_does_not_keep_the_clock():
    merge = merge_of(["busy", "quiet"])
    assert send(merge, "quiet", DAY, DAY + 1) + released(merge.advance("busy", DAY + 1)) == [DAY, DAY + 1]
    [release] = add(merge, Message("busy", 0, ticks(1, 2, 3)))
    assert (release.stamps.tolist(), release.shift_s) == ([1, 2, 3], -DAY)


def test_the_clock_goes_back_with_most_partitions():
    merge = running()
    send(merge, "busy", DAY, DAY + 5)
    send(merge, "quiet", DAY + 6)
    releases = add(merge, Message("busy", 102, ticks(200, 201)))
    assert (released(releases)[-2:], releases[-1].shift_s) == ([200, 201], 200 - DAY - 5)
    assert send(merge, "quiet", 202) + send(merge, "busy", 203) == [202]


def test_too_many_sources_are_refused():
    with pytest.raises(InputError):
        merge_of([str(n) for n in range(MAX_SOURCES + 1)])


def notices(stalls, *stamps):
    return [(n["event"], n["since"], n["ts"]) for n in stalls.watch(ticks(*stamps), ["a"])]


def test_a_gap_is_a_stall_unless_it_is_the_feeds_period():
    assert notices(Stalls(), *range(0, 1000, 10), 2000) == [("feed_stalled", 990, 2000), ("feed_resumed", 990, 2000)]
    hourly = Stalls()
    assert notices(hourly, *range(0, 36_001, 3600)) == []
    assert notices(hourly, 136_000) == [("feed_stalled", 36_000, 136_000), ("feed_resumed", 36_000, 136_000)]


def test_a_stall_seen_by_the_wall_clock_is_told_once():
    stalls = Stalls()
    assert stalls.stalled("a", 0, 600) == []
    notices(stalls, *range(0, 1000, 10))
    [stalled] = stalls.stalled("a", 990, 600)
    assert stalls.stalled("a", 990, 600) == []
    [resumed] = stalls.watch(ticks(9000, 9001), ["a"])
    assert (stalled["event"], resumed["event"], resumed["id"]) == ("feed_stalled", "feed_resumed", stalled["id"])


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_a_pause_is_a_stall_only_if_it_is_unusual_at_that_hour(seed):
    """A call every 20 s by day, and every quarter of an hour by night."""
    rng = random.Random(seed)
    stamps = [12 * 3600.0]
    while stamps[-1] < 9 * DAY:
        hour = stamps[-1] % DAY / 3600
        stamps.append(stamps[-1] + rng.expovariate(1 / (900 if hour < 6 else 20)))
    noon = 8.5 * DAY
    night = 8 * DAY + 2 * 3600
    stamps = [ts for ts in stamps if not (noon < ts < noon + 1500 or night < ts < night + 1500)]
    stalls = Stalls()
    cut = rng.randrange(1, len(stamps))
    told = notices(stalls, *stamps[:cut])
    restored = Stalls()
    restored.restore(stalls.snapshot())
    told += notices(restored, *stamps[cut:])
    [since] = [since for event, since, _ in told if event == "feed_stalled" and since > 3 * DAY]
    assert noon - 300 < since < noon and told == notices(Stalls(), *stamps)


def test_scans_that_are_often_lost_give_under_one_stall_in_ten_days():
    """Every pause is over ten minutes. Now and then so many scans are lost in a row that it is a stall."""
    rng = random.Random(1)
    feeds = [[ts for ts in range(0, 3 * DAY, 605) if rng.random() > 0.25] for _ in range(100)]
    told = [event for stamps in feeds for event, *_ in notices(Stalls(), *stamps)]
    assert told.count("feed_stalled") < 30


def test_a_feed_that_is_often_this_quiet_is_not_stalled_by_the_wall_clock():
    stalls = Stalls()
    notices(stalls, *range(0, DAY, 900))
    assert stalls.stalled("a", DAY, 3000) == [] and stalls.stalled("a", DAY, 4000)
