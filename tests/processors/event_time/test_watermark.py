import functools
import random
import zlib
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from femtowatch.processors.event_time.kinds import Reports
from femtowatch.processors.event_time.watermark import Watermark
from femtowatch.processors.state import codec
from femtowatch.topics.batch import ReportBatch

T0 = 1767272400.0
HOUR = 3600.0
DAY = 86400.0


class Sent(NamedTuple):
    ts: float
    site: int
    phone: int


class Run(NamedTuple):
    passed: list
    stamps: list
    shifts: list
    notices: list
    watermark: Watermark


@functools.cache
def live(hours=3.0, sites=20, gap_s=0.5, start=T0, seed=1):
    """Sorted reports, of phones that each stay five minutes."""
    rng = random.Random(seed)
    times = start + gap_s * np.arange(int(hours * HOUR / gap_s))
    return tuple(Sent(ts, site := rng.randrange(sites), 1 + site + 100 * int(ts // 300)) for ts in times.tolist())


def batch_of(items):
    ts, site, phone = (np.array(column) for column in zip(*items, strict=True))
    names = [f"site-{number}" for number in range(site.max() + 1)]
    # Every phone also hears site 0.
    heard = np.arange(len(ts) + 1), np.zeros(len(ts), np.int32), np.full(len(ts), -90, np.float32)
    return ReportBatch(names, ts.astype(float), phone.astype(np.uint64), site.astype(np.int32), *heard)


def run(items, size=None, final=True, arrivals=None, restart=False):
    watermark = Watermark(Reports(), 1000)
    releases = []
    notices = []
    for at in range(0, len(items), size := size or len(items)):
        arrival = np.nan if arrivals is None else np.array(arrivals[at : at + size], float)
        releases += watermark.admit(batch_of(items[at : at + size]), arrival)
        notices += watermark.problems.news()
        if restart:
            stored = codec.dumps(watermark.snapshot())
            watermark = Watermark(Reports(), 1000)
            watermark.restore(codec.loads(stored))
    releases += watermark.finish() if final else []
    passed = [
        Sent(ts, int(batch.names[site].removeprefix("site-")), phone)
        for batch, _, _ in releases
        for ts, site, phone in zip(batch.ts.tolist(), batch.serving, batch.phone.tolist(), strict=True)
    ]
    stamps = [stamp for release in releases for stamp in release.stamps.tolist()]
    shifts = [release.shift_s for release in releases if release.shift_s]
    return Run(passed, stamps, shifts, notices + watermark.problems.news(), watermark)


def begun(result):
    return [(notice["code"], notice.get("source")) for notice in result.notices if notice["event"] == "feed_problem"]


def uploaded(items, period_s, cells_per_site=1, seed=1):
    def turn(item):
        period = item.ts // period_s
        return period, random.Random(f"{seed} {period} {item.site // cells_per_site}").random()

    turns = functools.cache(lambda period, site: turn(Sent(period * period_s, site, 0)))
    return sorted(items, key=lambda item: turns(item.ts // period_s, item.site))


def off(items, by_s, whose=lambda item: True, start=T0 + HOUR, length_s=DAY):
    return [i._replace(ts=i.ts + by_s) if whose(i) and start <= i.ts < start + length_s else i for i in items]


def test_a_live_feed_passes_at_once_with_its_stray_late_reports():
    rng = random.Random(2)
    items = [item._replace(ts=item.ts - 29 * rng.random() * (rng.random() < 0.25)) for item in live()]
    result = run(items, 997, final=False)
    assert (sorted(result.passed), result.passed[200:], result.notices) == (sorted(items), items[200:], [])
    assert result.stamps[200:] == np.maximum.accumulate([item.ts for item in items]).tolist()[200:]


@pytest.mark.parametrize("period_s", [300, 900, HOUR])
@pytest.mark.parametrize(("sites", "cells_per_site"), [(20, 1), (6, 3), (2, 1)])
def test_batches_in_any_order_come_out_as_the_sorted_feed(period_s, sites, cells_per_site):
    items = live(6, sites, 1.0)
    result = run(uploaded(items, period_s, cells_per_site), 1500)
    assert (result.passed, result.notices) == (list(items), [])


def test_a_period_is_released_when_arrivals_pause():
    items = live(4, 20, 1.0)
    files = uploaded(items, 900)
    watermark = run(files, final=False, arrivals=[(item.ts // 900 + 1) * 900 + 5 for item in files]).watermark
    assert watermark.clock < items[-900].ts and watermark.idle(60) == []
    assert watermark.idle(300)[0].stamps[-1] == items[-1].ts and not watermark.held


def test_one_site_that_uploads_batches_delays_no_other():
    items = sorted(live(), key=lambda item: (item.ts // 900 + 1) * 900 if item.site == 3 else item.ts)
    result = run(items, final=False)
    assert result.watermark.held == 0 and len(result.passed) > len(items) - 10
    assert result.notices == []


def test_half_the_sites_live_and_half_in_files_are_sorted_together():
    def arrival(item):
        phase_s = 83 * item.site
        return ((item.ts - phase_s) // 900 + 1) * 900 + phase_s if item.site % 2 else item.ts

    result = run(sorted(items := live(5, 20, 1.0), key=arrival))
    assert result.passed[-10_000:] == list(items[-10_000:])


@pytest.mark.parametrize("seed", range(20))
def test_a_sorted_feed_of_a_few_calls_is_not_taken_for_batches(seed):
    rng = random.Random(seed)
    calls = [(T0 + rng.uniform(0, 3 * HOUR), rng.randrange(5), rng.randint(1, 40)) for _ in range(25)]
    items = sorted(Sent(at + 5 * n, site, 1 + int(at)) for at, site, count in calls for n in range(count))
    result = run(items, 50)
    assert result.passed == items and (result.notices, result.watermark.wait_s) == ([], 0)
    assert run(items[: len(items) // 3]).watermark.wait_s == 0


def test_a_burst_of_old_reports_does_not_leave_a_live_feed_waiting():
    items = list(live())
    assert run(items[:8000] + items[7000:8000] + items[8000:12_000], final=False).stamps[-1] == items[11_999].ts


@pytest.mark.parametrize("at", [1, 2, 100, 2000])
@pytest.mark.parametrize("error_s", [8 * HOUR, 14_000 * DAY, -5 * HOUR, -T0])
def test_one_wrong_clock_anywhere_costs_only_that_report(at, error_s):
    good = list(live(0.5))
    result = run([*good[:at], Sent(T0 + error_s, 3, 99), *good[at:]])
    assert (result.passed, result.stamps, result.notices) == (good, [item.ts for item in good], [])


@pytest.mark.parametrize("period_s", [None, 300, 900])
@pytest.mark.parametrize("error_s", [2 * HOUR, -3 * HOUR, 400 * DAY + 400])
@pytest.mark.parametrize("start", [T0, T0 + HOUR])
def test_a_site_with_a_wrong_clock_is_named_and_the_others_are_untouched(period_s, error_s, start):
    items = uploaded(live(), period_s) if period_s else live()
    result = run(off(items, error_s, lambda item: item.site == 7, start))
    assert [item for item in result.passed if item.site != 7] == [item for item in live() if item.site != 7]
    assert begun(result) == [("clock", "site-7")] and result.stamps[-1] <= live()[-1].ts


@pytest.mark.parametrize(("period_s", "error_s"), [(900, 1800), (900, HOUR), (HOUR, HOUR), (HOUR, 2 * HOUR)])
def test_a_site_that_leads_from_the_start_costs_the_others_nothing(period_s, error_s):
    items = live(14, 20, 2.0)
    result = run(off(uploaded(items, period_s), error_s, lambda item: item.site == 7, T0))
    assert {item for item in result.passed if item.site != 7} == {item for item in items if item.site != 7}


def delivered(seed):
    """Right clocks: sites that are live or send files, some late or twice. Gives the reports, and their arrivals."""
    rng = random.Random(seed)
    periods_s = rng.choice([[900], [HOUR], [300, 900, HOUR], [0, 900], [900, *[0] * 9], [0, *[HOUR] * 9]])
    sites = rng.choice([2, 5, 20])
    gap_s = rng.choice([3, 20, 150])
    late_share = rng.choice([0, 0.05])
    weights = [rng.paretovariate(1.5) for _ in range(3 * sites)]
    files = {}
    ts = T0 + rng.uniform(0, HOUR)
    while (ts := ts + rng.expovariate(1 / gap_s)) < T0 + 7 * HOUR:
        [cell] = rng.choices(range(3 * sites), weights)
        period_s = periods_s[cell // 3 % len(periods_s)]
        files.setdefault((cell // 3, (ts // period_s + 1) * period_s if period_s else ts), []).append(Sent(ts, cell, 1))
    sent = []
    for (site, end), items in files.items():
        is_file = periods_s[site % len(periods_s)] > 0
        arrival = end + (rng.uniform(2, 120) if is_file else 0.5)
        is_late, is_resent = (is_file and rng.random() < late_share for _ in range(2))
        sent += [(arrival + is_late * rng.uniform(0, 1800), items)]
        sent += [(arrival + rng.uniform(30, 3000), items)] * is_resent
    sent.sort()
    return [item for _, items in sent for item in items], [arrival for arrival, items in sent for _ in items]


deliveries = st.integers(0, 1 << 32).map(delivered)


@settings(max_examples=150)
@given(deliveries, st.booleans())
@example(delivered(86_400), True)
def test_with_right_clocks_every_report_is_used_and_nothing_is_told(delivery, is_timed):
    items, arrivals = delivery
    result = run(items, arrivals=arrivals if is_timed else None)
    assert (result.watermark.dropped(), result.notices, result.shifts) == ({"ahead": 0, "late": 0}, [], [])
    assert sorted(result.passed) == sorted(items)


@settings(max_examples=60)
@given(
    st.sampled_from([600, HOUR, 8 * HOUR, 400 * DAY, -3 * HOUR, -400 * DAY]),
    st.sampled_from([1, 2, 3]),
    st.booleans(),
    st.integers(0, 5000),
)
@example(-400 * DAY, 1, True, 854)
def test_no_minority_moves_the_clock_and_whoever_is_dropped_is_named(error_s, tenths, by_phone, start_s):
    def is_wrong(item):
        return zlib.crc32(f"{start_s} {item.phone}".encode()) % 20 < tenths if by_phone else item.site < 2 * tenths

    items = live(2, 20, 1.0)
    sent = off(items, error_s, is_wrong, T0 + start_s)
    result = run(sent)
    right = set(items) & set(sent)
    assert right <= set(result.passed) and max(result.stamps) <= items[-1].ts
    passed = set(result.passed)
    drops = [f"site-{item.site}" for item in sent if item not in passed]
    named = {source for _, source in begun(result)}
    # The first two drops are only counted.
    assert drops and (named == set(drops[2:]) or None in named)


def test_arrival_that_is_no_unix_time_vouches_for_no_report_that_agrees_with_it():
    items = [Sent(DAY, 0, 1), *live(1, 20, 1.0, start=0.0)]
    assert run(items, arrivals=[DAY + 1] * len(items)).passed == items[1:]


@settings(max_examples=60)
@given(deliveries, st.floats(0.1, 1), st.sampled_from([0, 900, DAY]))
def test_wherever_a_feed_stops_every_report_is_used_or_counted_within_a_quarter_of_an_hour(delivery, share, error_s):
    items, arrivals = (column[: int(share * len(column)) + 1] for column in delivery)
    items[-1] = items[-1]._replace(ts=items[-1].ts + error_s)
    result = run(items, final=False, arrivals=[arrival - T0 for arrival in arrivals])
    used = len(result.passed) + sum(len(release.stamps) for release in result.watermark.idle(900))
    assert used + sum(result.watermark.dropped().values()) == len(items)


def test_reports_do_not_wait_for_ever_behind_a_trickle_of_late_ones():
    files = uploaded(items := live(3, 20, 1.0), 900)
    trickle = [items[-3000]] * 300
    arrivals = [(item.ts // 900 + 1) * 900 + 5 for item in files] + [items[-1].ts + 5 * n for n in range(2, 302)]
    assert run(files + trickle, final=False, arrivals=arrivals).stamps[-1] == items[-1].ts


def test_the_wait_is_at_most_70_minutes_however_long_some_sites_files_are():
    items = sorted(live(7, 20, 2.0), key=lambda item: (item.ts // 7200 + 1) * 7200 if item.site < 6 else item.ts)
    assert run(items[: len(items) * 9 // 10], final=False).watermark.wait_s == 70 * 60


def test_at_most_4_million_reports_wait():
    watermark = run(uploaded(items := live(3, 20, 2.0), HOUR), final=False).watermark
    size = 1 << 19
    phone = np.ones(size, np.uint64)
    site = np.arange(size, dtype=np.int32) % 20
    none_heard = np.zeros(size + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)
    held = []
    for second in range(10):
        ts = items[-1].ts + second + np.arange(size) / size
        watermark.admit(ReportBatch([f"site-{number}" for number in range(20)], ts, phone, site, *none_heard))
        held.append(watermark.held)
    assert 2_000_000 < max(held) <= 1 << 22


def test_a_flood_of_source_ids_does_not_fill_memory():
    watermark = Watermark(Reports(), 50)
    for first in range(0, 1000, 20):
        watermark.admit(batch_of([Sent(T0 + site, site, 1) for site in range(first, first + 20)]).compact())
    assert len(watermark.snapshot()["sources"]) < 200


def test_a_problem_ends_when_the_clock_is_right_again():
    began, ended = run(off(live(4), 8 * HOUR, lambda item: item.site == 7, length_s=HOUR)).notices
    assert ended["id"] == began["id"] and 3 * HOUR < ended["ts"] - T0 < 3.5 * HOUR


@pytest.mark.parametrize("whose", [lambda item: item.site < 6, lambda item: item.phone % 7 == 0])
def test_slow_clocks_are_used_as_they_come_and_delay_nobody(whose):
    result = run(sent := off(live(), -HOUR, whose), final=False)
    assert (result.passed, result.notices) == (sent, [])


def test_a_clock_that_drifts_ahead_does_not_take_the_feed_along():
    items = [item._replace(site=0) if n % 3 == 0 else item for n, item in enumerate(live(12, 20, 2.0))]
    sent = [item._replace(ts=item.ts + 0.3 * (item.ts - T0)) if item.site == 0 else item for item in items]
    early = run(sent[:9000], final=False)
    assert abs(early.stamps[-1] - items[9000].ts) < 120
    result = run(sent)
    assert {item for item in items if item.site} <= set(result.passed) and begun(result) == [("clock", "site-0")]


def test_one_sites_file_that_runs_on_into_the_future_is_cut_off():
    items = list(live(2))
    file = [Sent(items[7000].ts + n, 21, 1) for n in range(-300, 3000)]
    result = run(items[:7000] + file + items[7000:7500], final=False)
    assert result.stamps[-1] < items[7000].ts + 400 and begun(result) == [("clock", "site-21")]


def test_a_copy_of_a_file_stamped_hours_ahead_is_dropped_and_named():
    files = uploaded(items := live(5, 6, 1.0), 900, 3)
    copy = [item._replace(ts=item.ts + 8 * HOUR) for item in items[900:1800] if item.site < 3]
    for at in (0, 1800, 9000):
        result = run(files[:at] + copy + files[at:], 700)
        assert sorted(result.passed) == list(items) and ("clock", "site-1") in begun(result)


@pytest.mark.parametrize("length_s", [10, 600, 1.5 * HOUR])
@pytest.mark.parametrize("sites", [3, 20])
def test_a_feed_that_jumps_and_returns_recovers(length_s, sites):
    result = run(off(items := live(3, sites), DAY, length_s=length_s), 4000, final=False)
    after = [item for item in items if item.ts > T0 + HOUR + length_s + 120]
    assert result.passed[-len(after) :] == after and result.stamps[-1] == items[-1].ts
    assert "clock" in dict(begun(result)) and len(result.shifts) == (result.stamps != sorted(result.stamps))


def test_old_files_that_are_sent_again_are_not_followed():
    items = list(live(5))
    result = run(items + items[:20_000])
    assert (result.passed, result.shifts) == (items, []) and "clock" in dict(begun(result))


def test_a_live_feed_whose_clock_is_set_right_is_followed():
    items = live(5)
    result = run(off(items, 8 * HOUR, start=T0, length_s=4 * HOUR), arrivals=[item.ts + 1 for item in items])
    assert result.stamps[-1] == items[-1].ts and len(result.passed) > len(items) - 240


def test_nothing_is_measured_after_it_arrived():
    files = uploaded(live(), 900)
    arrivals = [(item.ts // 900 + 1) * 900 + 5 for item in files]
    result = run(off(files, 800, lambda item: item.site == 7), arrivals=arrivals)
    assert result.stamps[-1] < arrivals[-1] + 300 and ("clock", "site-7") in begun(result)


@pytest.mark.parametrize("gap_s", [60, 3 * HOUR, 35 * DAY])
def test_a_feed_that_resumes_loses_nothing_and_does_not_wait_if_that_time_has_passed(gap_s):
    items = [*live(1.5, 3), *live(0.01, 3, start=T0 + 1.5 * HOUR + gap_s)]
    assert run(items).passed == items
    assert run(items, final=False, arrivals=[item.ts + 1 for item in items]).passed == items


def test_a_lone_phones_sessions_days_apart_are_all_used():
    items = [Sent(T0 + day * DAY + 5 * n, 0, 1 + day) for day in range(4) for n in range(40)]
    assert (run(items, 7).passed, run(items).notices) == (items, [])


def test_a_broken_phone_alone_at_night_is_not_followed_for_good():
    evening = live(1.5)
    morning = live(1, start=T0 + 8 * HOUR)
    night = [Sent(T0 + 365 * DAY + 5 * n, 3, 99) for n in range(500)]
    assert run([*evening, *night, *morning]).passed == [*evening, *morning]


@pytest.mark.parametrize("period_s", [0.48, 5.12, 60, 1200, HOUR])
def test_one_phone_at_any_period_passes(period_s):
    items = [Sent(T0 + n * period_s, 0, 1) for n in range(40)]
    assert run(items, 1, final=False, arrivals=[item.ts + 1 for item in items]).passed == items
    assert (run(items).passed, run(items).notices) == (items, [])


def test_a_first_report_from_the_future_costs_only_itself():
    assert run([Sent(T0 + 8 * HOUR, 3, 99), *live(0.5)]).passed == list(live(0.5))


@pytest.mark.parametrize("size", [None, 7])
def test_a_wrong_first_report_does_not_make_a_clock_of_arrival_pass_for_unix_time(size):
    items = list(live(0.5))
    result = run([Sent(T0 + 8 * HOUR, 3, 99), *items], size, arrivals=[0, *(item.ts - T0 for item in items)])
    assert result.passed == items


def test_a_sparse_feed_goes_back_with_most_of_its_sources_but_not_with_one():
    items = live(30, 5, 300.0)
    arrivals = [item.ts - T0 for item in items]
    assert run(off(items, -7 * DAY, lambda item: item.site == 1), arrivals=arrivals).shifts == []
    result = run(off(items, 7 * DAY, length_s=5 * HOUR), arrivals=arrivals)
    assert len(result.shifts) == 1 and result.passed[-200:] == list(items[-200:])


def test_files_of_half_a_minute_are_sorted_too():
    items = live(1, 20, 0.2)
    assert run(uploaded(items, 30)).passed[-15_000:] == list(items[-15_000:])


def test_a_new_feed_that_is_measured_now_is_not_held():
    assert run([Sent(T0, 0, 1)], final=False, arrivals=[T0 + 1]).stamps == [T0]


steps = st.sampled_from([0, 0.1, 1, 1, 1, 20, 50, 700, 2 * HOUR, 7 * DAY])
errors = st.sampled_from([0, 0, 0, 0, -25, 100, -900, HOUR, -2 * HOUR, 7 * DAY])
stretches = st.tuples(steps, errors, st.integers(0, 15), st.integers(1, 30), st.sampled_from([0, 0, 0, 20]))


@given(st.lists(stretches, min_size=1, max_size=30), st.integers(7, 90), st.booleans())
def test_batch_boundaries_and_restarts_change_nothing_and_nothing_goes_uncounted(script, size, timed):
    items = []
    arrivals = []
    now = T0
    for step_s, error_s, site, count, pause_s in script:
        items += [Sent(now + step_s + 4 * n + error_s, site, 1 + n % 3) for n in range(count)]
        arrivals += [pause_s + (arrivals or [0])[-1]] * count
        now += step_s + 4 * count
    arrivals = arrivals if timed else None
    whole = run(items, arrivals=arrivals)
    assert run(items, size, arrivals=arrivals, restart=True)[:4] == whole[:4]
    assert len(whole.passed) + sum(whole.watermark.dropped().values()) == len(items)
    assert np.count_nonzero(np.diff(whole.stamps) < 0) <= len(whole.shifts)
