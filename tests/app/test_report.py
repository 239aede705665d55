"""The console and `explain` on real runs: of `detect`, `watch` and a worker."""

import csv
import io
import itertools
import shutil
from functools import cache

import orjson
import pytest

from femtowatch import Detector
from femtowatch.report.model import duration, local, utc
from tests.feeds.reading import run, saved
from tests.support import mro_folder
from tests.support.broker import free_port
from tests.support.browser import Page
from tests.support.harness import QUICK
from tests.support.kafka import Kafka, wait_until
from tests.support.mro_folder import town
from tests.support.service import get


def feed(folder, name="feed.jsonl", since=0, until=2e9):
    return saved(folder, b"\n".join(orjson.dumps(one) for one in town()[0] if since <= one["ts"] < until), name)


@cache
def outage():
    """Its `raised` and `cleared` events, and how long it lasted."""
    detector = Detector()
    raised, cleared = detector.process(town()[0]) + detector.finish()
    return raised, cleared, duration(cleared["ts"] - raised["evidence"]["since"])


def report(browser, folder, *arguments):
    (folder / "report.html").unlink(missing_ok=True)
    run("detect", *arguments, "--report", folder / "report.html")
    return Page(browser).open((folder / "report.html").as_uri())


def test_a_run_from_saved_state_shows_the_whole_of_an_earlier_alarm(browser, tmp_path):
    cell, start, end = town()[1]
    cells = saved(tmp_path, f"cell,lat,lon\n{cell},52.1,5.1\n", "cells.csv")
    edges = [0, start + 600, end - 60, outage()[1]["ts"] + 60, 2e9]
    shown = []
    for since, until in itertools.pairwise(edges):
        part = feed(tmp_path, since=since, until=until)
        page = report(browser, tmp_path, part, "--state", tmp_path / "state", "--cells", cells)
        shown.append((*page.texts("h1"), len(page.texts("#map .mark.open")), page.texts("#glance .figures b")[2]))
    assert [row[:2] for row in shown[:2]] == [("1 open alarm", 1)] * 2
    assert shown[2:] == [("1 alarm, cleared", 0, outage()[2]), ("No alarm", 0, "0 s")]


def test_refused_input_reaches_the_headline(browser, tmp_path):
    early = [name for name in mro_folder.files() if mro_folder.start_of(name) + 900 < town()[1][1]]
    folder = mro_folder.write(tmp_path / "mro", early)
    assert report(browser, tmp_path, folder).texts("h1") == ["No alarm"]
    (folder / early[-1]).write_bytes(mro_folder.files()[early[-1]][:-200])
    page = report(browser, tmp_path, folder)
    assert page.texts("h1") == ["No alarm, but input was refused"]
    assert early[-1] in page.texts(".caution")[0]
    assert not (tmp_path / "report.html").read_text().count(str(tmp_path))
    broken = saved(tmp_path, feed(tmp_path, until=town()[1][1]).read_bytes().replace(b'"ue":"1', b"\n{\n"), "bad.jsonl")
    assert "input was refused" in report(browser, tmp_path, broken).texts("h1")[0]


def test_the_table_of_detect_is_in_the_zone(tmp_path):
    lines = run("detect", feed(tmp_path), "--zone", "+05:00", "--format", "table").stdout.splitlines()
    assert lines[1].startswith(utc(outage()[0]["ts"] + 5 * 3600))


@pytest.fixture(scope="module", params=["watch", pytest.param("worker", marks=pytest.mark.kafka)])
def restarted(request, tmp_path_factory, browser):
    """A service that saw an outage come and go in one delivery, and was then started again with no more input.

    Gives its address, its feed, and what an open page announced meanwhile.
    """
    folder = tmp_path_factory.mktemp("service")
    (folder / "feed").mkdir()
    reports = feed(folder)
    cells = saved(folder, f"cell,name,lat,lon\n{town()[1][0]},Café Müller,52.1,5.1\n", "cells.csv")
    is_worker = request.param == "worker"
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = ["worker"] if is_worker else ["watch", folder / "feed", "--state", folder / "state", "--settle-s=0.2"]
    command += ["--cells", cells, f"--metrics-port={port}"]
    with Kafka(request.getfixturevalue("broker_address") if is_worker else "127.0.0.1:9092", folder) as kafka:
        first = kafka.start(*command, env=QUICK | {"FEMTOWATCH_STALLED_AFTER_S": "300"}, port=port)
        wait_until(lambda: first.get("/ready"), "the service")
        page = Page(browser).open(url)
        if is_worker:
            kafka.run("replay", reports, "--speed", "0")
        else:
            shutil.copy(reports, folder / "feed")
        announced = wait_until(lambda: page.texts("#news bdi"), "the announcement")
        browser.get("about:blank")
        wait_until(lambda: '"cleared"' in (first.get("/api/history") or ""), "the alarm to clear")
        assert first.stop() == 0
        # `watch` waits for minutes before it tells of a stall.
        headline = "No open alarm, but a feed has stalled" if is_worker else "No open alarm"
        second = kafka.start(*command, env=QUICK | {"FEMTOWATCH_STALLED_AFTER_S": "2"}, port=port)
        wait_until(lambda: second.get("/ready") and headline in second.get("/"), headline)
        yield url, (reports, "--cells", cells), announced


def test_a_service_shows_a_past_outage_after_a_restart(restarted, page):
    url, _, announced = restarted
    cell, start, _ = town()[1]
    assert announced == [cell]
    page.open(url)
    assert page.texts("h1")[0].startswith("No open alarm")
    assert page.texts("#longest td")[::2] == [cell, outage()[2]]
    assert len(page.texts("#map .mark.over")) == 1
    page.search("muller cafe")
    page.wait_for(page.ids, [cell])
    page.click(cell)
    page.wait_for(lambda: len(page.texts("#cell article")), 1)
    assert page.texts("#reason")[0] and page.texts("#neighbours a") and "52.10000, 5.10000" in page.texts("#facts dd")
    assert all(" of " in text for text in page.texts("#evidence dd"))
    page.click("Availability", "nav")
    page.wait_for(lambda: page.column(5)[:1], [outage()[2]])
    before = local(start - 60, "%Y-%m-%dT%H:%M")
    page.browser.execute_script("period.to.value = arguments[0]; period.submit()", before)
    page.wait_for(lambda: page.texts(".figures b")[:3], ["100.000%", "0", "0 s"])


def test_a_service_gives_the_events_and_the_availability_of_a_replay(restarted):
    url, reports, _ = restarted
    events = [event for event in get(f"{url}/api/history")[1] if event["event"] != "feed_stalled"]
    assert events == list(map(orjson.loads, run("detect", *reports).stdout.splitlines()))
    since, until = town()[1][1] - 1800, town()[1][2] + 120
    period = "--from", since, "--to", until
    expected = run("availability", *reports, *period).stdout
    assert run("availability", "--url", url, *period).stdout == expected
    assert get(f"{url}/availability.csv?from={since}&to={until}")[1].decode("utf-8-sig") == expected
    assert float(next(csv.DictReader(io.StringIO(expected)))["down_s"]) > 600


def test_explain_says_what_a_short_outage_lacked(browser, tmp_path):
    cell, start, _ = town()[1]
    raised = outage()[0]
    path = feed(tmp_path, until=raised["ts"])
    told = run("explain", cell, path, "--from", start - 300, "--to", start + 300, "--report", tmp_path / "why.html")
    rows = Detector().explain(cell, path, start - 300, start + 300).to_pandas()
    peak = rows.loc[(rows.outage_evidence - rows.outage_threshold).idxmax()]
    assert 0 < peak.outage_evidence < peak.outage_threshold and rows.ts.min().timestamp() >= start - 300
    assert "No alarm was raised." in told.stdout
    assert f"{peak.outage_evidence:.1f} of {peak.outage_threshold:.1f}. It lacked more phones" in told.stdout
    assert f"went unheard was {duration(rows.silent_s.max())}" in told.stdout
    browser.get((tmp_path / "why.html").as_uri())
    assert (len(Page(browser).texts("figure")), len(Page(browser).texts(".threshold"))) == (4, 3)
    assert f"an alarm was raised at {utc(raised['ts'])}" in run("explain", cell, feed(tmp_path)).stdout
    assert run("explain", "absent", path).exit_code == 2
