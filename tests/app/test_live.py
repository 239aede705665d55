"""The live page, the API and `femtowatch status`, on a real server."""

import contextlib
import urllib.error
import urllib.request
from dataclasses import replace
from functools import partial
from urllib.parse import quote

import numpy as np
import orjson
import pytest
from click.testing import CliRunner
from selenium.webdriver.common.by import By

from femtowatch.cli import cli
from femtowatch.processors.notices import feed_problems
from femtowatch.report import live
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.streams.metrics_settings import MetricsSettings
from tests.support import samples
from tests.support.browser import texts_of
from tests.support.kafka import wait_until
from tests.support.samples import START

MARKUP = "<img src=x onerror=alert(1)>/é?#"
NAMES = [*samples.cell_names(300), MARKUP]


class System:
    """What a worker's agents would hand to the metrics."""

    def __init__(self, names=NAMES, partition=0, partitions=1):
        self.names = names
        self.status = "running"
        self.metrics = Metrics(MetricsSettings(metrics_port=0), samples.inventory(names), lambda: self.status)
        self.metrics.partitions = {"mbs": partitions}
        self.mbs = self.metrics.own("mbs", partition)

    def show(self, *alarms, blind=()):
        faulty = [self.names.index(alarm["cell"]) for alarm in alarms]
        table = samples.table(self.names, faulty=faulty, unobserved=list(blind))
        self.mbs.show_cells(replace(table, reports_per_hour=np.arange(len(self.names), dtype=float)), alarms)
        self.mbs.consumed(0, clock=START + 7200)
        return self

    def serving(self):
        return serving(self.metrics, live.answer)


def get(url, method="GET"):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, method=method))
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        body = reply.read()
        return reply.status, orjson.loads(body) if "json" in reply.headers["Content-Type"] else body, reply.headers


def status(*arguments):
    return CliRunner().invoke(cli, ["status", *arguments], catch_exceptions=False)


def test_an_alarm_appears_and_clears_and_a_search_finds_a_cell(browser, monkeypatch):
    monkeypatch.setattr(live, "REFRESH_S", 0.1)
    system = System().show(blind=range(100, 250))
    texts = partial(texts_of, browser)
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(system.serving())
        stack.callback(browser.get_log, "browser")
        browser.get(url)
        assert texts("h1") == ["No open alarm"]
        assert texts("#blind-spots td:first-child")[:2] == ["fap-00249", "fap-00248"]
        blind_spots = browser.find_element(By.CSS_SELECTOR, "#blind-spots .scroll")
        browser.execute_script("arguments[0].scrollTop = 500", blind_spots)

        system.show(samples.alarm(MARKUP) | {"severity": "major"}, blind=range(100, 250))
        wait_until(lambda: texts("#alarms h3") == [MARKUP], "the alarm")
        assert (browser.title, texts("main img")) == ("femtowatch: 1 open alarm", [])

        box = browser.find_element(By.ID, "q")
        box.send_keys("AT FAP-0004")
        wait_until(lambda: texts("#found td b") == NAMES[40:50], "the search")
        box.send_keys("2")
        wait_until(lambda: texts("#found td b") == ["fap-00042"], "the narrower search")

        system.show(blind=range(100, 250))
        wait_until(lambda: texts("h1") == ["No open alarm"] and not texts("#alarms"), "the alarm to clear")
        assert (browser.switch_to.active_element, blind_spots.get_property("scrollTop")) == (box, 500)
        assert browser.get_log("browser") == []
        fetched = browser.execute_script("return performance.getEntriesByType('resource').map(at => at.name)")
        assert fetched and all(name.startswith(url) for name in fetched)
    wait_until(browser.find_element(By.ID, "lost").is_displayed, "the page to say that nothing answers")
    browser.get("about:blank")
    browser.get_log("browser")


def test_the_api_gives_alarms_as_raised_and_cell_states():
    alarm = samples.alarm(MARKUP)
    with System().show(alarm, blind=[1]).serving() as url:
        assert get(f"{url}/api/alarms")[:2] == (200, [alarm])
        _, cells, headers = get(f"{url}/api/cells")
        assert ([cell["cell"] for cell in cells], headers["Femtowatch-Shows"]) == (sorted(NAMES), "all")
        assert (cells[2]["state"], cells[2]["inventory"]) == ("unobserved", {"name": "at fap-00001", "area": "north"})
        assert get(f"{url}/api/cells/{quote(MARKUP, safe='')}")[1] == cells[0] | {"alarms": [alarm]}
        assert get(f"{url}/api/cells/absent")[:2] == (404, {"error": "no such cell"})
        assert get(f"{url}/api/alarms", "POST")[0] == 501
        assert b"<img" not in get(f"{url}/?q={quote(MARKUP)}")[1]


def test_what_cannot_be_seen_does_not_pass_for_health():
    system = System()
    system.status = "recovering"
    with system.serving() as url:
        assert get(f"{url}/api/alarms")[0] == 503
        assert b"Alarms are not known yet" in get(url)[1]
        system.show().status = "running"
        system.mbs.emitted([{"id": "s", "ts": START, "event": "feed_stalled", "source": "reports-0", "since": START}])
        system.mbs.problems([feed_problems.began("clock", "site-1", START, "Set its clock.")])
        for text in (get(url)[1].decode(), status("--url", url).stdout):
            assert "No open alarm, but a feed has stalled" in text
            assert "Set its clock." in text


def test_each_worker_says_which_part_it_shows_and_status_joins_them():
    first = System(NAMES[:10], 0, 2).show(samples.alarm(NAMES[1]) | {"severity": "minor"})
    second = System(NAMES[10:], 1, 2).show(samples.alarm(NAMES[20], START + 900) | {"severity": "critical"}, blind=[5])
    with first.serving() as one, second.serving() as two:
        part = "the cells and alarms of 1 of 2 trigger partitions"
        assert part in get(one)[1].decode() and part in status("--url", one).stdout
        assert get(f"{one}/api/alarms")[2]["Femtowatch-Shows"] == part
        both = "--url", one, "--url", two
        whole = status(*both, "--url", two).stdout
        assert whole.startswith("2 open alarms, as of the report of 2026-01-01 15:00:00 UTC") and "only" not in whole
        assert "Cells: 301 (298 healthy, 2 faulty, 1 unobserved)." in whole
        assert whole.index("fap-00020: outage, critical") < whole.index("fap-00001: outage, minor")
        assert status(NAMES[20], *both).stdout.startswith("fap-00020 is faulty")
        assert orjson.loads(status(MARKUP, "--json", *both).stdout)["state"] == "healthy"
        elsewhere = status(NAMES[20], "--url", one)
        assert (elsewhere.exit_code, part in elsewhere.stderr) == (2, True)
    gone = status("--url", one)
    assert (gone.exit_code, gone.stdout, f"no answer from {one}" in gone.stderr) == (2, "", True)


@pytest.mark.parametrize("query", ["", "?q=fap"])
def test_the_page_stays_small_at_ten_thousand_cells(query):
    names = samples.cell_names(10_000)
    system = System(names).show(*map(samples.alarm, names[:500]), blind=range(5000, 10_000))
    assert len(live.answer(system.metrics, f"/{query}").body) < 150_000
