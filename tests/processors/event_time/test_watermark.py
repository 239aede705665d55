import functools
import random
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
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
    assert (result.passed, result.notices) == (items, [])
    assert result.stamps == np.maximum.accumulate([item.ts for item in items]).tolist()


@pytest.mark.parametrize("period_s", [30, 900, HOUR])
@pytest.mark.parametrize(("sites", "cells_per_site"), [(20, 1), (6, 3), (2, 1)])
def test_batches_in_any_order_come_out_as_the_sorted_feed(period_s, sites, cells_per_site):
    items = live(6, sites, 1.0)
    result = run(uploaded(items, period_s, cells_per_site), 1500)
    assert (result.passed, result.notices) == (list(items), [])


def test_a_period_is_released_once_every_site_is_in_or_arrivals_pause():
    items = live(4, 20, 1.0)
    files = uploaded(items, 900)
    assert run(files, final=False).stamps[-1] > items[-1].ts - 600
    watermark = run([item for item in files if item.site != 7 or item.ts < items[-900].ts], final=False).watermark
    assert watermark.clock < items[-900].ts and watermark.idle(60) == []
    assert watermark.idle(300)[0].stamps[-1] > items[-5].ts and not watermark.held


def test_a_sites_file_that_overtakes_its_last_one_is_not_lost():
    files = uploaded(items := live(5, 2, 1.0), 900)
    early = [item for item in files if item.site == 1 and 15 * 900 <= item.ts - T0 < 16 * 900]
    rest = [item for item in files if item.site == 0 or not early[0].ts <= item.ts <= early[-1].ts]
    assert run(rest[: 13 * 900] + early + rest[13 * 900 :]).passed == list(items)


def test_one_site_that_uploads_batches_delays_no_other():
    items = sorted(live(), key=lambda item: (item.ts // 900 + 1) * 900 if item.site == 3 else item.ts)
    result = run(items, final=False)
    assert result.watermark.held == 0 and len(result.passed) > len(items) - 10
    assert begun(result) == [("clock", "site-3")]


def test_half_the_sites_live_and_half_in_files_are_sorted_together():
    def arrival(item):
        phase_s = 83 * item.site
        return ((item.ts - phase_s) // 900 + 1) * 900 + phase_s if item.site % 2 else item.ts

    result = run(sorted(items := live(5, 20, 1.0), key=arrival))
    assert result.passed[-10_000:] == list(items[-10_000:]) and result.watermark.corrected == 0


@pytest.mark.parametrize("start", [T0, T0 + 2 * HOUR])
def test_phones_with_a_wrong_clock_inside_files_cost_only_their_reports(start):
    def is_wrong(item):
        return item.phone % 7 == 0 and item.ts >= start

    result = run(off(uploaded(items := live(4), 900), HOUR, is_wrong, start))
    assert result.passed == [item for item in items if not is_wrong(item)]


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
    assert run(items[:8000] + items[7000:8000] + items[8000:8400], final=False).stamps[-1] == items[8399].ts


@pytest.mark.parametrize("at", [0, 1, 2, 100, 2000])
@pytest.mark.parametrize("error_s", [8 * HOUR, 14_000 * DAY, -5 * HOUR, -T0])
def test_one_wrong_clock_anywhere_costs_only_that_report(at, error_s):
    good = list(live(0.5))
    result = run([*good[:at], Sent(T0 + error_s, 3, 99), *good[at:]])
    assert (result.passed, result.stamps, result.notices) == (good, [item.ts for item in good], [])


@pytest.mark.parametrize("period_s", [None, 30, 900])
@pytest.mark.parametrize("error_s", [2 * HOUR, -3 * HOUR, 400 * DAY + 400])
@pytest.mark.parametrize("start", [T0, T0 + HOUR])
def test_a_site_with_a_wrong_clock_is_named_and_the_others_are_untouched(period_s, error_s, start):
    items = uploaded(live(), period_s) if period_s else live()
    result = run(off(items, error_s, lambda item: item.site == 7, start))
    assert [item for item in result.passed if item.site != 7] == [item for item in live() if item.site != 7]
    assert begun(result) == [("clock", "site-7")] and result.stamps[-1] <= live()[-1].ts


@pytest.mark.parametrize("period_s", [900, HOUR])
@pytest.mark.parametrize("periods", [-1, -0.7, 0.7, 1, 2])
def test_a_site_whose_clock_steps_by_a_period_or_two_is_set_aside_until_it_steps_back(period_s, periods):
    error_s = periods * period_s + 1
    items = live(14, 20, 2.0)
    start = T0 + 6 * HOUR
    length_s = 5 * HOUR
    files = off(uploaded(items, period_s), error_s, lambda item: item.site == 7, start, length_s)
    result = run(files, 3000)
    assert [item for item in result.passed if item.site != 7] == [item for item in items if item.site != 7]
    assert begun(result) == [("clock", "site-7")] and ("ahead" in result.notices[0]["summary"]) == (periods > 0)
    wrong = set(files) - set(items)
    after = {item for item in items if item.ts > start + length_s}
    used = [item.ts for item in wrong.intersection(result.passed)]
    assert max(used, default=0) < start + 3 * period_s and after <= set(result.passed)
    assert run(files, 4321, restart=True)[:4] == result[:4]


@pytest.mark.parametrize(("period_s", "error_s"), [(900, 1800), (HOUR, HOUR), (HOUR, 2 * HOUR)])
def test_a_site_that_leads_from_the_start_costs_the_others_nothing(period_s, error_s):
    items = live(14, 20, 2.0)
    result = run(off(uploaded(items, period_s), error_s, lambda item: item.site == 7, T0))
    assert [item for item in result.passed if item.site != 7] == [item for item in items if item.site != 7]
    assert begun(result) == [("clock", "site-7")] * (error_s > HOUR)


@pytest.mark.parametrize("age", [0, 2])
def test_a_file_that_is_sent_again_is_no_step_of_a_clock(age):
    files = uploaded(items := live(10, 20, 2.0), 900)
    at = 28 * 450
    again = [item for item in items[at - (age + 1) * 450 : at - age * 450] if item.site == 7]
    assert set(run(files[: at + 300] + again + files[at + 300 :]).passed) == set(items)


@pytest.mark.parametrize("seed", range(4))
def test_lost_files_are_no_steps_of_a_clock(seed):
    is_lost = functools.cache(lambda *file: random.Random(f"{seed} {file}").random() < 0.1)
    items = [item for item in live(14, 20, 2.0) if not is_lost(item.ts // 900, item.site)]
    result = run(uploaded(items, 900, seed=seed))
    assert result.passed == items and "clock" not in dict(begun(result))


@pytest.mark.parametrize("error_s", [HOUR, -HOUR, 5.5 * HOUR])
def test_phones_in_the_wrong_time_zone_are_corrected(error_s):
    result = run(off(live(), error_s, lambda item: item.phone % 7 < 2, T0))
    assert result.passed[-20_000:] == list(live()[-20_000:]) and ("clock", None) in begun(result)


def test_a_slow_clock_is_not_taken_for_late_news():
    result = run(off(live(), -300, lambda item: item.site == 7))
    assert sum(stamp - item.ts > 120 for item, stamp in zip(result.passed, result.stamps, strict=True)) < 30


def test_a_clock_that_drifts_ahead_does_not_take_the_feed_along():
    items = [item._replace(site=0) if n % 3 == 0 else item for n, item in enumerate(live())]
    result = run([item._replace(ts=item.ts + 0.03 * (item.ts - T0)) if item.site == 0 else item for item in items])
    assert result.stamps[-1] < live()[-1].ts + 35 and ("clock", "site-0") in begun(result)


def test_a_copy_of_a_file_stamped_hours_ahead_is_dropped_and_named():
    files = uploaded(items := live(5, 6, 1.0), 900, 3)
    copy = [item._replace(ts=item.ts + 8 * HOUR) for item in items[900:1800] if item.site < 3]
    for at in (0, 1800, 9000):
        result = run(files[:at] + copy + files[at:], 700)
        assert result.passed == list(items) and ("clock", "site-1") in begun(result)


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


def test_a_live_feed_whose_clock_is_set_back_is_followed():
    items = live(5)
    result = run(off(items, -2 * HOUR, start=T0 + 4 * HOUR), arrivals=[item.ts - T0 for item in items])
    assert result.stamps[-1] == items[-1].ts - 2 * HOUR and len(result.passed) > len(items) - 240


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


@pytest.mark.parametrize(("site", "within_s"), [(0, 1500), (5, 6000)], ids=["still heard", "not heard"])
def test_a_site_that_stops_gets_a_notice_until_it_is_back(site, within_s):
    items = [item for item in live(6, 20, 1.0) if item.site != site or not 3 * HOUR < item.ts - T0 < 5 * HOUR]
    began, ended = run(items).notices
    assert (began["code"], began["source"], ended["id"]) == ("silent_source", f"site-{site}", began["id"])
    assert began["ts"] - T0 < 3 * HOUR + within_s and 5 * HOUR < ended["ts"] - T0 < 5.1 * HOUR


def test_a_quiet_night_and_a_stalled_feed_silence_no_site():
    assert run([*live(), *live(5, gap_s=100.0, start=T0 + 3 * HOUR), *live(start=T0 + 12 * HOUR)]).notices == []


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
