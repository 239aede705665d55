import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import orjson
import pytest

from femtowatch.feeds.json import mapping
from femtowatch.feeds.settings import FeedSettings
from femtowatch.topics.inventory import Inventory
from tests.feeds.reading import published, saved, whole
from tests.support import writers

BERLIN = "Europe/Berlin"
AUTUMN = datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp()
CHANGES = [
    (BERLIN, AUTUMN),
    (BERLIN, datetime(2026, 3, 29, 1, tzinfo=UTC).timestamp()),
    ("America/Santiago", datetime(2026, 4, 5, 3, tzinfo=UTC).timestamp()),  # at midnight
    ("Australia/Lord_Howe", datetime(2026, 4, 4, 15, tzinfo=UTC).timestamp()),  # by half an hour
]
SITES = [f"38400-{pci}" for pci in range(6)]


def feed(change=AUTUMN, quiet_sites=0):
    """Two hours either side. A quiet site reports about once in 40 minutes."""
    rng = random.Random(1)
    rows = [(change + at, site) for site in SITES for at in rng.sample(range(-7200, 7200), 200)]
    rows += [(change + at, f"1-{n}") for n in range(quiet_sites) for at in rng.sample(range(-7200, 7200), 6)]
    return [{"ts": ts, "ue": "1", "serving": site, "rsrp": {site: -80}} for ts, site in sorted(rows)]


def local(messages, zone=BERLIN, spelling="%Y-%m-%dT%H:%M:%S"):
    return [each | {"ts": f"{datetime.fromtimestamp(each['ts'], ZoneInfo(zone)):{spelling}}"} for each in messages]


def in_batches(reports, period_s):
    """Each site's reports of a period together, with the sites in any order."""

    def turn(report):
        period = report["ts"] // period_s
        return period, random.Random(f"{period} {report['serving']}").random()

    return sorted(reports, key=turn)


def times(messages):
    return [message["ts"] for message in messages]


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("write", [writers.json_lines, writers.long_csv, writers.wide_csv, writers.mro])
def test_local_times_run_on_through_a_change_of_the_clocks(tmp_path, write, zone, change):
    reports = feed(change, quiet_sites=20)
    assert whole(saved(tmp_path, write(local(reports, zone))), zone=zone).batch.ts.tolist() == times(reports)


@pytest.mark.parametrize(("spelling", "named"), [("%Y%m%d%H%M%S", False), ("%d/%m/%Y %H:%M:%S", True)])
def test_so_do_other_spellings(tmp_path, spelling, named):
    path = saved(tmp_path, writers.long_csv(local(feed(), spelling=spelling)))
    assert whole(path, zone=BERLIN, time_format=spelling if named else None).batch.ts.tolist() == times(feed())


def test_so_do_foreign_messages_and_replay(tmp_path):
    path = saved(tmp_path, writers.json_lines(map(writers.oran, local(feed()))))
    sent = published(path, Inventory(), zone=BERLIN, preset="oran")
    assert [orjson.loads(value)["ts"] for *_, value in sent] == times(feed())


def test_so_do_observations(tmp_path):
    sent = [{"ts": each["ts"], "sensor": each["serving"], "band": "b", "power": 1, "gains": {}} for each in feed()]
    found = whole(saved(tmp_path, writers.json_lines(local(sent))), zone=BERLIN).observations
    decode = mapping.ObservationDecoder(FeedSettings(zone=BERLIN))
    assert found == [decode([orjson.dumps(each)])[0][0] for each in local(sent)]
    assert [observation.ts for observation in found] == times(sent)


def test_times_that_name_their_zone_are_left_alone(tmp_path):
    reports = random.Random(2).sample(feed(), 300)
    path = saved(tmp_path, writers.json_lines(local(reports, spelling="%Y-%m-%dT%H:%M:%S%z")))
    assert whole(path, zone=BERLIN).batch.ts.tolist() == times(reports)


@pytest.mark.parametrize(("period_s", "quiet_sites"), [(30, 20), (900, 20), (1800, 0), (3600, 0), (1e10, 0)])
@pytest.mark.parametrize("size", [7, 500])
def test_sites_batches_are_read_alike_however_they_are_fetched_and_across_restarts(period_s, quiet_sites, size):
    reports = in_batches(feed(quiet_sites=quiet_sites), period_s)
    settings = FeedSettings(zone=BERLIN)
    payloads = list(map(orjson.dumps, local(reports)))
    found = []
    state = {}
    for at in range(0, len(payloads), size):
        decoder = mapping.StreamDecoder(settings)
        decoder.restore(state)
        found += decoder.decode([*payloads[at : at + size], b"bad"])[0].ts.tolist()
        state = decoder.snapshot()
    assert found == times(reports)


@pytest.mark.parametrize("start", [AUTUMN - 1500, AUTUMN + 1500])
def test_a_worker_with_no_state_goes_by_the_time_of_arrival(start):
    reports = [report for report in feed() if report["ts"] > start]
    batch, _ = mapping.StreamDecoder(FeedSettings(zone=BERLIN)).decode(
        list(map(orjson.dumps, local(reports))), start + 60
    )
    assert batch.ts.tolist() == times(reports)


@pytest.mark.parametrize("period_s", [900, 2500, 3600])
@pytest.mark.parametrize("named_by", [UTC, ZoneInfo(BERLIN)])
def test_each_sites_files_are_merged_in_true_time(tmp_path, period_s, named_by):
    reports = feed()
    held = {}
    for report in reports:
        began = datetime.fromtimestamp(report["ts"] // period_s * period_s, named_by)
        held.setdefault(f"{report['serving']}_{began:%d%H%M}_{began.fold}.xml", []).append(report)
    for name, content in held.items():
        saved(tmp_path, writers.mro(local(content)), name)
    assert whole(tmp_path, zone=BERLIN).batch.ts.tolist() == times(reports)
