import gzip
import re
import socket
import threading
import urllib.error
import urllib.request

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from femtowatch.processors.alerting import alarms
from femtowatch.processors.notices import feed_problems
from femtowatch.streams import metrics as declared
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.messages import Estimate
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.triggers import ROW, Kind, Triggers
from tests.support import monitoring as tools
from tests.support import samples


def new_metrics(inventory=None, status=lambda: "running", **changes):
    return Metrics(MetricsSettings(**{"metrics_port": 0} | changes), inventory or Inventory(), status)


def scrape(metrics):
    families = text_string_to_metric_families(metrics.exposition().decode())
    return [sample for family in families for sample in family.samples]


def values(metrics, name, by):
    found = [sample for sample in scrape(metrics) if sample.name == f"femtowatch_{name}"]
    result = {sample.labels[by]: sample.value for sample in found}
    assert len(result) == len(found)
    return result


def feed_everything(metrics, names):
    fap, sensing, mbs = (metrics.own(stage, 0) for stage in ("fap", "sensing", "mbs"))
    rows = np.zeros(4, ROW)
    rows["kind"] = [Kind.TICK, Kind.MISSED, Kind.MISSED, Kind.HEARD]
    fap.consumed(5, [Refusal(0, "malformed", "not JSON")], samples.START)
    fap.ignored({"late": 2})
    fap.triggered(Triggers(names, rows))
    fap.lagging(7)
    fap.problems([feed_problems.began("clock", names[0], samples.START, "Set its clock.")])
    fap.checkpointed(0.1, 1000)
    sensing.estimated([Estimate(samples.START, "2500", dict.fromkeys(names, 1.5))])
    alarm = samples.alarm(names[0])
    incident = {"event": "incident", "id": "i", "ts": samples.START, "cells": names[:1]}
    mbs.emitted([alarm, incident])
    mbs.show_cells(samples.table(names, faulty=[0]), [alarm], [incident])


def test_promtool_passes_every_metric():
    names = ['a "quoted\\" cell\n', "<script>", "小区"]
    metrics = new_metrics(samples.inventory(names))
    feed_everything(metrics, names)
    tools.run("promtool", "check", "metrics", input=metrics.exposition().decode())
    present = {re.sub("_count$", "", sample.name).removeprefix("femtowatch_") for sample in scrape(metrics)}
    assert present >= {*declared.PARTITION_METRICS, *declared.CELL_METRICS, *declared.VIEW_METRICS}


def test_the_manual_lists_every_metric():
    manual = (tools.ROOT / "docs/monitoring.md").read_text()
    names = {*declared.PARTITION_METRICS, *declared.CELL_METRICS, *declared.VIEW_METRICS}
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_counts():
    metrics = new_metrics()
    feed_everything(metrics, ["a", "b", "c"])
    metrics.own("fap", 0).ignored({"late": 5})
    metrics.own("mbs", 0).emitted([alarms.cleared(samples.alarm("a"), samples.START + 900, samples.START, "heard")])
    assert values(metrics, "messages_total", "stage") == {"fap": 5, "sensing": 0, "mbs": 0}
    assert values(metrics, "ignored_total", "reason") == {"late": 5}
    assert values(metrics, "triggers_total", "kind") == {"missed": 2, "heard": 1}
    assert values(metrics, "cells", "state") == {
        "faulty": 1,
        "healthy": 2,
        "learning": 0,
        "suspect": 0,
        "unobserved": 0,
        "silent": 0,
        "planned": 0,
    }
    assert values(metrics, "detection_delay_seconds_sum", "stage") == {"mbs": 12}
    events = {(s.labels["event"], s.labels["kind"]): s.value for s in scrape(metrics) if "alarms_total" in s.name}
    assert len(events) == 6
    assert {key for key, count in events.items() if count == 1} == {("raised", "outage"), ("cleared", "outage")}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text('ab"\\\n{}=,# é', min_size=1, max_size=6), min_size=1, max_size=4, unique=True))
def test_any_cell_id_comes_back_as_it_was(names):
    metrics = new_metrics(samples.inventory(names))
    feed_everything(metrics, names)
    for metric in ("cell_state", "cell_info", "estimated_power"):
        assert set(values(metrics, metric, "cell")) == set(names)


@pytest.mark.parametrize(("budget", "kept"), [(0, "cf"), (1, "cf"), (3, "cef"), (4, "acef"), (9, "abcdef")])
def test_the_budget_keeps_faulty_cells_then_suspect_ones(budget, kept):
    metrics = new_metrics(metrics_max_cells=budget)
    metrics.own("mbs", 0).show_cells(samples.table(list("abc"), faulty=[2]), [samples.alarm("c")])
    metrics.own("mbs", 1).show_cells(samples.table(list("def"), suspect=[1], unobserved=[2]), [samples.alarm("f")])
    metrics.own("sensing", 0).estimated([Estimate(0.0, "2500", dict.fromkeys("abcdef", 1.0))])
    assert set(values(metrics, "cell_evidence_nats", "cell")) == set(kept)
    assert set(values(metrics, "estimated_power", "cell")) == {*"abcdef"[:budget], "c", "f"}
    totals = [(sample.name, sample.value) for sample in scrape(metrics)]
    assert ("femtowatch_cells_beyond_budget", 6 - len(kept)) in totals
    assert sum(value for name, value in totals if name == "femtowatch_cells") == 6


def test_feed_problems_are_named_within_their_budget_and_counted_beyond_it():
    metrics = new_metrics()
    sites = samples.cell_names(declared.MAX_PROBLEM_SOURCES + 7)
    silent = [feed_problems.began("silent_source", site, at, "Check it.") for at, site in enumerate(sites)]
    metrics.own("fap", 0).problems([*silent[::-1], feed_problems.began("clock", "late", 900, "Set it.")])
    found = {(s.labels["code"], s.labels.get("source")): s.value for s in scrape(metrics) if "code" in s.labels}
    named = {("silent_source", site): 1 for site in sites[:-7]}
    assert found == named | {("silent_source", None): 7, ("clock", "late"): 1}
    metrics.own("fap", 0).problems([])
    assert not values(metrics, "feed_problems", "code")


def test_the_present_shows_what_this_process_has_recovered():
    metrics = new_metrics(samples.inventory(["a", "b"]))
    feed_everything(metrics, ["a", "b"])
    metrics.own("mbs", 1).consumed(1, clock=samples.START + 99)
    metrics.own("mbs", 0).consumed(1, clock=samples.START)
    stall = {"id": "s", "ts": samples.START + 1, "event": "feed_stalled", "source": "reports-0"}
    metrics.own("mbs", 0).emitted([stall])
    present = metrics.present()
    assert (present.partitions["mbs"], present.clock) == ([0], samples.START)
    assert present.alarms == [samples.alarm("a")]
    assert [problem["event"] for problem in present.problems] == ["feed_problem", "feed_stalled"]
    metrics.own("mbs", 0).emitted([stall | {"event": "feed_resumed"}])
    assert (len(present.problems), len(metrics.present().problems)) == (2, 1)


def test_series_go_with_their_partition():
    metrics = new_metrics(samples.inventory(["a", "b"]))
    before = {sample.name for sample in scrape(metrics)}
    feed_everything(metrics, ["a", "b"])
    revoked = metrics.own("mbs", 0)
    for stage in ("fap", "sensing", "mbs"):
        metrics.drop(stage, 0)
    revoked.show_cells(samples.table(["a"]), [])
    revoked.consumed(1)
    assert {sample.name for sample in scrape(metrics)} == before


def test_series_go_with_their_cell_and_an_unknown_value_has_none():
    metrics = new_metrics(samples.inventory(["a", "b", "c"]))
    feed_everything(metrics, ["a", "b", "c"])
    table = samples.table(["b", "c"])
    table.heard_dbm[0] = np.nan
    table.notice_within_s[0] = np.inf
    metrics.own("mbs", 0).show_cells(table, [])
    assert set(values(metrics, "cell_info", "cell")) == {"b", "c"}
    assert set(values(metrics, "cell_heard_dbm", "cell")) == {"c"}
    assert values(metrics, "cell_notice_within_seconds", "cell")["b"] == np.inf
    assert not values(metrics, "alarm_raised_timestamp_seconds", "cell")


def test_a_scrape_reads_copies():
    inventory = Inventory({"a": CellInfo("a", name="listed", lat=52.5, lon=13.4)})
    metrics = new_metrics(inventory)
    table = samples.table(["a"])
    metrics.own("mbs", 0).show_cells(table, [])
    table.state[0] = 3
    table.names.append("b")
    assert values(metrics, "cell_state", "cell") == {"a": 1}
    assert values(metrics, "cell_info", "name") == {"listed": 1}


def test_an_agent_goes_on_while_a_scrape_is_held_up():
    scraping = threading.Event()
    fed = threading.Event()

    def status():
        scraping.set()
        return "running" if fed.wait(60) else "stuck"

    metrics = new_metrics(status=status)
    pages = []
    scraper = threading.Thread(target=lambda: pages.append(metrics.exposition()))
    scraper.start()
    scraping.wait()
    feed_everything(metrics, ["a"])
    metrics.drop("fap", 0)
    fed.set()
    scraper.join()
    assert b'femtowatch_worker_status{status="running"} 1' in pages[0]


def status_code(url):
    try:
        with urllib.request.urlopen(url) as page:
            return page.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize(
    ("status", "health", "ready"), [("running", 200, 200), ("recovering", 200, 503), ("stuck", 503, 503)]
)
def test_health(status, health, ready):
    with serving(new_metrics(status=lambda: status)) as url:
        assert url.startswith("http://127.0.0.1:")
        codes = [status_code(url + path) for path in ("/health", "/ready", "/metrics", "/tables")]
    assert codes == [health, ready, 200, 404]


def test_ten_thousand_cells_are_served_compressed():
    names = samples.cell_names(10_000)
    metrics = new_metrics(samples.inventory(names))
    feed_everything(metrics, names)
    with serving(metrics) as url:
        request = urllib.request.Request(f"{url}/metrics", headers={"Accept-Encoding": "gzip"})
        with urllib.request.urlopen(request) as page:
            assert gzip.decompress(page.read()).count(b"femtowatch_cell_state{") == 10_000


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}.*--metrics-port"), serving(new_metrics(metrics_port=port)):
            pass
