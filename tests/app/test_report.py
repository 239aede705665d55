from dataclasses import replace
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import orjson
import pytest
from click.testing import CliRunner
from selenium import webdriver
from selenium.webdriver.common.by import By

from femtowatch.cli import cli
from femtowatch.processors.alerting import alarms
from femtowatch.processors.notices import feed_problems
from femtowatch.report import page as report
from femtowatch.report.model import duration, odds, percent
from femtowatch.report.page import Recorder
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.support import mro_folder, samples
from tests.support.browser import texts_of
from tests.support.samples import START

TWO_HOURS = START + np.arange(0, 7200, 5.0)


@pytest.fixture
def show(browser, tmp_path):
    """Write a report, open it, and give a function from a CSS selector to the texts that match it."""

    def show(events, cells, inventory=None, times=TWO_HOURS, title="a feed"):
        recorder = Recorder(inventory or Inventory())
        recorder.add(events, samples.reports(times))
        recorder.write(tmp_path / "report.html", cells, title)
        return open_page(browser, tmp_path / "report.html")

    return show


def open_page(browser, path):
    browser.get(path.as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    return partial(texts_of, browser)


def test_it_tells_what_where_when_and_why(show, browser):
    names = samples.cell_names(30)
    over = samples.alarm(names[4], kind="degraded", observed_dbm=-110.0)
    still = samples.alarm(names[7], START + 3600)
    events = [over, alarms.cleared(over, START + 1500, START + 1500, "back at its level"), still]
    texts = show(events, samples.table(names, faulty=[7], unobserved=[9]), samples.inventory(names))
    assert texts("h1") == ["1 alarm still open at the end: fap-00007"]
    assert texts("#alarms tbody td")[:6] == [
        "fap-00007",
        "Outage",
        "",
        "2026-01-01 14:00:00",
        "12 s",
        "open for 60 min",
    ]
    assert {"fap-00004", "fap-00007"} <= set(texts("#map text")) & set(texts("#timeline text"))
    assert set(texts("#alarm-2 svg text")) == {"threshold 17.2", "evidence 18.9", "12 s before", "alarm"}
    assert "expected -92 dBm, not heard" in texts("#alarm-2 dd")
    assert "expected -92 dBm, heard at -110 dBm" in texts("#alarm-1 dd")
    assert "2026-01-01 13:25:00 (back at its level)" in texts("#alarm-1 dd")
    assert texts("#blind-spots td:first-child") == ["fap-00009"]
    webdriver.ActionChains(browser).click(browser.find_element(By.CSS_SELECTOR, "#map a use")).perform()
    assert texts(":target h3") == ["fap-00004"]
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_it_shows_impact_traffic_and_feed_problems_in_the_feeds_zone(show):
    names = samples.cell_names(4)
    impact = {"summary": "It usually serves 310 reports an hour.", "usual_reports_per_hour": 310}
    alarm = samples.alarm(names[0]) | {"severity": "critical", "recurring": True, "impact": impact}
    problem = feed_problems.began("silent_source", "site-1", START, "Check its uploads.")
    cells = replace(
        samples.table(names, faulty=[0], unobserved=[1, 2, 3]), reports_per_hour=np.array([1, 2, np.nan, 90])
    )
    events = [problem, alarm, feed_problems.ended(problem, START + 900)]
    texts = show(events, cells, Inventory(zone=ZoneInfo("Asia/Kolkata")))
    assert texts("#alarms tbody td")[2:4] == ["critical recurring", "2026-01-01 18:40:00"]
    assert "310" in texts("#alarms tbody td")
    assert {impact["summary"], "18.9: about 200 million times likelier with the fault"} <= set(texts("#alarm-1 dd"))
    assert "19:00" in texts("#timeline text")
    assert texts("#problems td") == ["2026-01-01 18:30:00lasted 15 min", "silent source site-1Check its uploads."]
    assert texts("#blind-spots td:first-child") == [names[3], names[1], names[2]]
    assert texts("body > :first-child") == texts("h1")


def test_names_stay_text(show, browser):
    names = ["<script>", "</svg><img src=x>", '"><b id=x>', "$x^{$ & {{ 7*7 }}", "小区", "bell\a"]
    shown = [*names[:-1], "bell\\x07"]
    events = [*map(samples.alarm, names), {"event": "incident", "id": "i", "ts": START + 700, "cells": names}]
    texts = show(events, samples.table(names), samples.inventory(names), title="</title><script>")
    assert texts("script, img, #x") == []
    assert browser.title == "femtowatch: </title><script>"
    assert texts("article h3") == texts("#alarms a") == shown
    assert set(shown) <= set(texts("#map text")) & set(texts("#timeline text"))
    assert ", ".join(shown) in texts("#notices td")


def test_it_needs_no_inventory_and_little_evidence(show):
    bare = alarms.raised("a", "outage", START + 60, None, {})
    total_only = alarms.raised("b", "outage", START + 70, START + 70, {"log_likelihood_ratio": 5.0, "threshold": 4.6})
    from_an_earlier_run = alarms.cleared(samples.alarm("c", START - 600), START + 80, START + 80, "heard")
    texts = show([bare, total_only, from_an_earlier_run], samples.table(["a", "b", "c"], faulty=[0, 1]))
    assert texts("#map") == texts("#alarm-1 svg") == []
    assert "evidence 5.0" in texts("#alarm-2 svg text")
    assert texts("#alarm-3 p") == ["Raised before this run."]


def test_a_map_from_latitude_and_longitude(show):
    inventory = Inventory({"a": CellInfo("a", lat=52.52, lon=13.4), "b": CellInfo("b")})
    assert "latitude (°)" in show([], samples.table(["a", "b"]), inventory)("#map text")


@pytest.mark.parametrize(
    ("cells", "times", "headline"),
    [
        (samples.table([]), [], "No cell was heard"),
        (samples.table(["a"], learning=[0]), [START + 7199], "No alarm, but no cell could be watched yet"),
        (samples.table(["a"]), TWO_HOURS, "No alarm"),
    ],
)
def test_a_run_with_no_alarm_says_why(show, cells, times, headline):
    assert show([], cells, times=times)("h1") == [headline]


def test_a_wrong_clock_does_not_stretch_the_timeline(show):
    texts = show([], samples.table(["a"]), times=[5.0, *TWO_HOURS, START + 1e9])
    assert "2026-01-01 13:00 to 2026-01-01 14:59 UTC" in texts(".note")[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("hours", [0.05, 2.9, 4.9, 71, 24 * 89])
def test_a_run_of_any_length_gets_a_time_axis(show, hours):
    texts = show([], samples.table([]), times=np.linspace(START, START + 3600 * hours, 200))
    assert 3 <= len(texts("#timeline text")) <= 16


def test_many_alarms_make_a_small_page(show, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MOST_PLOTS", 200)
    names = samples.cell_names(2000)
    events = [samples.alarm(cell, START + 30 * row) for row, cell in enumerate(names[:220])]
    texts = show(events, samples.table(names, faulty=range(220)), samples.inventory(names))
    assert (len(texts("#alarms tbody tr")), len(texts("article svg"))) == (220, 200)
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


def test_durations():
    assert [duration(s) for s in (0, 2.25, 61.4, 150, 7200, 3e5)] == ["0 s", "2.2 s", "61 s", "2.5 min", "2 h", "3.5 d"]


def test_odds_and_shares():
    assert [odds(nats) for nats in (4.6, 13.8, 20.5, 1e4)] == [
        "about 100",
        "about 1 million",
        "about 800 million",
        "over a trillion",
    ]
    assert [percent(share) for share in (1.0, 0.9999999, 0.29)] == ["100.000%", "99.999%", "29.000%"]


def test_detect_reports_availability_and_names_its_input_briefly(browser, tmp_path):
    paths = sorted(mro_folder.write(tmp_path / "mro").iterdir())
    run = CliRunner().invoke(cli, ["detect", *map(str, paths), "--report", str(tmp_path / "report.html")])
    raised, cleared = map(orjson.loads, run.stdout.splitlines())
    texts = open_page(browser, tmp_path / "report.html")
    assert f"· {paths[0].name} and {len(paths) - 1} more ·" in texts("h1 + .note")[0]
    cell, share, alarm_count, down, *_ = texts("#availability tbody tr:last-child td")
    assert (cell, alarm_count, down) == (raised["cell"], "1", duration(cleared["ts"] - raised["evidence"]["since"]))
    assert 50 < float(share.removesuffix("%")) < 90
