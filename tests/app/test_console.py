"""The console's views in Chromium, from a service and from a report, at a desktop's and a phone's width."""

import base64
import contextlib
import re
import subprocess
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest

from femtowatch.processors.alerting import alarms
from femtowatch.processors.notices import feed_problems
from femtowatch.report import console, live, plots
from femtowatch.report.model import duration, odds, percent
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.support import monitoring as tools
from tests.support import samples
from tests.support.browser import Page
from tests.support.kafka import wait_until
from tests.support.samples import START
from tests.support.service import Service

NAMES = samples.cell_names(250)


@pytest.fixture(params=["live", "report"])
def show(request, page, tmp_path):
    """Opens a service's console, or its report, at a view."""

    def show(service, **view):
        if request.param == "live":
            return page.open(f"{stack.enter_context(service.serving())}/?{urlencode(view)}")
        return page.open(f"{service.write_report(tmp_path / 'report.html')}#{urlencode(view)}")

    with contextlib.ExitStack() as stack:
        yield show
        page.browser.get("about:blank")


def town():
    inventory = samples.inventory(NAMES)
    plans = {"maintenance": (f"{START + 86_400:.0f}/{START + 90_000:.0f}",), "other": {"Vendor": "Acme"}}
    special = CellInfo(NAMES[7], "Żółć Straße 12", "süd", x_m=120, y_m=40, **plans)
    inventory = Inventory(inventory.cells | {special.cell: special}, ZoneInfo("Asia/Kolkata"))
    weak = samples.alarm(NAMES[4], kind="degraded", observed_dbm=-110.0) | {"severity": "minor"}
    over = samples.alarm(NAMES[7], START + 610) | {"severity": "major"}
    still = samples.alarm(NAMES[9], START + 6610) | {"severity": "major"}
    changed = still | {"event": "changed", "ts": START + 7000, "raised_at": still["ts"], "severity": "critical"}
    problem = feed_problems.began("silent_source", "site-1", START + 900, "Check its uploads.") | {"since": START}
    ends = alarms.cleared(over, START + 1800, None, "heard again"), feed_problems.ended(problem, START + 1800)
    return Service(NAMES, inventory=inventory).show(weak, over, problem, *ends, still, changed, blind=range(100, 230))


def test_the_overview_leads_to_an_alarm_and_its_cell(show):
    page = show(town())
    assert page.texts("h1") == ["2 open alarms; 52% of the cells are unwatched"]
    assert page.texts("#open-now a") == ["fap-00009 Outage critical", "fap-00004 Degraded minor"]
    # 1,200 s and 600 s down, of 250 cells for two hours.
    assert page.texts("#glance .figures b")[:3] == ["99.900%", "3", "30 min"]
    assert page.texts("#longest td:not(:last-child)")[:3] == ["fap-00007", "01-01 18:40", "20 min"]
    assert (len(page.texts("#map .mark.open")), len(page.texts("#map .mark.over"))) == (2, 1)
    page.click("fap-00007", "#map")
    page.wait_for(lambda: page.texts("#facts h2"), ["fap-00007 healthy"])
    assert {"Żółć Straße 12", "Acme", "x 120 m, y 40 m"} <= set(page.texts("#facts dd"))
    assert "2026-01-02 18:30" in page.texts("#plans")[0]
    assert "2026-01-01 19:00:00 (heard again)" in page.texts("#cell article dd")
    assert page.texts("#cell figure span")[1:] == ["18.9 of 17.2", "12 s before", "alarm"]


def test_every_cell_can_be_found(show):
    page = show(town())
    page.click("blind spot", "#tiles")
    page.wait_for(page.ids, NAMES[229:129:-1])
    page.click("Next")
    page.wait_for(page.ids, NAMES[129:99:-1])
    page.click("Cell", ".shown thead")
    page.wait_for(page.ids, NAMES[100:200])
    page.click("All")
    page.wait_for(page.ids, NAMES[:100])
    page.click("Cell", ".shown thead")
    page.wait_for(page.ids, NAMES[:149:-1])
    page.search("12 SUD zolc strasse")
    page.wait_for(page.ids, ["fap-00007"])


def test_past_alarms_problems_and_availability_are_in_the_feeds_zone(show):
    page = show(town(), view="alarms")
    assert page.ids() == ["fap-00009", "fap-00004", "fap-00007"]
    assert page.column(5)[2] == "2026-01-01 18:40:00"
    page.click("Lasted")
    page.wait_for(lambda: page.column(7), ["10 min open", "20 min", "110.2 min open"])
    page.click("Cleared")
    page.wait_for(page.ids, ["fap-00007"])
    page.click("Feed", "nav")
    row = ["silent source", "site-1", "2026-01-01 18:30:00", "30 min", "Check its uploads."]
    page.wait_for(lambda: page.texts(".shown td"), row)
    page.click("Availability", "nav")
    page.wait_for(lambda: page.column(3)[:3], ["83.328%", "91.664%", "100.000%"])
    page.click("By area")
    page.wait_for(page.column, ["süd", "north"])


def test_names_stay_text_and_show_as_typed(show):
    names = ["<script>", "</svg><img src=x>", '"><b id=x>', "{{ 7*7 }}&#", "a\xa0b\u3000小区", "תל אביב", "w" * 200]
    events = [
        *map(samples.alarm, [*names, "bell\a\u202e"]),
        {"event": "incident", "id": "i", "ts": START, "cells": names},
    ]
    page = show(Service([*names, "bell\a\u202e"]).show(*events))
    assert page.texts("main script, img, #x") == []
    typed = page.browser.execute_script(
        "return [...document.querySelectorAll('#cards h3 bdi')].map(at => at.innerText)"
    )
    assert typed == [*names, "bell\\x07\\u202e"]
    assert "תל אביב" in page.texts("#cards p bdi")
    page.click(names[3], "#cards")
    page.wait_for(lambda: page.texts("#facts h2 bdi"), [names[3]])
    page.click("Cells", "nav")
    page.wait_for(lambda: len(page.ids()), 8)


def test_a_new_alarm_is_announced_wherever_the_reader_is(page):
    service = Service(NAMES).show()
    with service.serving() as url:
        page.open(f"{url}/?view=cells&q=fap")
        page.browser.execute_script("document.getElementById('q').focus(); scrollTo(0, 2000)")
        brief = samples.alarm(NAMES[3])
        service.show(brief, alarms.cleared(brief, START + 900, None, "heard again"))
        page.wait_for(lambda: page.texts("[role=alert]:not([hidden]) a"), ["fap-00003 (outage, cleared)"])
        seen = "return [scrollY > 1500, document.activeElement.id, news.getBoundingClientRect().top < 200]"
        assert page.browser.execute_script(seen) == [True, "q", True]
    page.browser.execute_script("refresh()")
    wait_until(page.browser.find_element("id", "lost").is_displayed, "the page to say that nothing answers")


def test_an_alarm_needs_no_inventory_and_little_evidence(browser, tmp_path):
    bare = alarms.raised("a", "outage", START + 60, None, {})
    from_before = alarms.cleared(samples.alarm("b", START - 600), START + 80, START + 80, "heard")
    url = Service(["a", "b"], inventory=Inventory()).show(bare, from_before).write_report(tmp_path / "report.html")
    assert Page(browser).open(url).texts("#map") == []
    for cell in "ab":
        assert len(Page(browser).open(f"{url}#view=cell&cell={cell}").texts("#cell article")) == 1


def test_the_map_keeps_north_up_and_distances_true():
    places = [CellInfo("a", lat=60, lon=10), CellInfo("b", lat=60, lon=10.02), CellInfo("c", lat=60.01, lon=10)]
    drawn = plots.cell_map([CellInfo("nowhere"), *places])
    a, b, c = (drawn.points[drawn.rows[cell]] for cell in "abc")
    length = 1112 * drawn.scale_length / drawn.scale_m
    assert [*(b - a), *(c - a)] == pytest.approx([length, 0, 0, -length], abs=2)


def test_two_hundred_alarms_print_on_a_few_pages_with_every_column(browser, tmp_path):
    Page(browser).open(Service(NAMES).with_a_month(200).write_report(tmp_path / "report.html"))
    printed = browser.execute_cdp_cmd("Page.printToPDF", {"paperWidth": 8.27, "paperHeight": 11.69})
    (tmp_path / "report.pdf").write_bytes(base64.b64decode(printed["data"]))
    text = subprocess.check_output([tools.program("pdftotext"), "-layout", tmp_path / "report.pdf", "-"], text=True)
    assert text.count("\f") < 20
    assert len(re.findall(r"fap-\d{5} +north +Outage +major +2\S+ \S+ +12 s +\d", text)) == 200


@pytest.mark.parametrize("view", ["overview", "cells&q=fap", "alarms", "availability"])
def test_a_page_stays_small_at_ten_thousand_cells(view):
    service = Service(samples.cell_names(10_000)).with_a_month(1000)
    assert len(live.answer(service.metrics, f"/?view={view}").body) < 250_000


def test_refreshes_share_costly_sums_and_the_api_does_not(monkeypatch):
    monkeypatch.setattr(console, "_MOST_BUSY", 1e-9)
    service = Service(NAMES).show()
    assert b"100.000%" in live.answer(service.metrics, "/").body
    service.show(samples.alarm(NAMES[0]))
    refreshed = live.answer(service.metrics, "/").body
    assert b"1 open alarm" in refreshed and b"100.000%" in refreshed
    assert b"6610.0" in live.answer(service.metrics, "/api/availability").body


def test_durations_odds_and_shares():
    assert [duration(s) for s in (0, 2.25, 61.4, 150, 7200, 3e5)] == ["0 s", "2.2 s", "61 s", "2.5 min", "2 h", "3.5 d"]
    assert [odds(nats) for nats in (4.6, 20.5, 1e4)] == ["about 100", "about 800 million", "over a trillion"]
    assert [percent(share) for share in (1.0, 0.9999999, 0.29)] == ["100.000%", "99.999%", "29.000%"]
