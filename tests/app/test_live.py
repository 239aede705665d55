"""The API, the port's guards and `femtowatch status`, on a real server."""

import base64
from urllib.parse import quote

import orjson
import pytest
from click.testing import CliRunner

from femtowatch.cli import cli
from femtowatch.processors.alerting import alarms
from femtowatch.processors.notices import feed_problems
from tests.support import samples
from tests.support.samples import START
from tests.support.service import Service, get

MARKUP = "<img src=x onerror=alert(1)>/é?#"
NAMES = [*samples.cell_names(300), MARKUP]


def status(*arguments):
    return CliRunner().invoke(cli, ["status", *arguments], catch_exceptions=False)


def test_the_api_gives_alarms_as_raised_and_cell_states():
    alarm = samples.alarm(MARKUP)
    with Service(NAMES).show(alarm, blind=[1]).serving() as url:
        assert get(f"{url}/api/alarms")[:2] == (200, [alarm])
        _, cells, headers = get(f"{url}/api/cells")
        assert ([cell["cell"] for cell in cells], headers["Femtowatch-Shows"]) == (sorted(NAMES), "all")
        assert (cells[2]["state"], list(cells[2]["inventory"])) == ("unobserved", ["name", "area", "x_m", "y_m"])
        assert get(f"{url}/api/cells/{quote(MARKUP, safe='')}")[1] == cells[0] | {"alarms": [alarm]}
        assert get(f"{url}/api/cells/absent")[:2] == (404, {"error": "no such cell"})
        assert get(f"{url}/api/alarms", "POST")[0] == 501
        assert b"<img" not in get(f"{url}/?q={quote(MARKUP)}")[1]


def test_what_cannot_be_seen_does_not_pass_for_health():
    service = Service(NAMES)
    service.status = "recovering"
    with service.serving() as url:
        assert get(f"{url}/api/alarms")[0] == 503
        for view in ("overview", "alarms", "problems", "cells", "cell&cell=a", "availability", "areas"):
            assert b"Alarms are not known yet" in get(f"{url}/?view={view}")[1]
        assert get(f"{url}/report")[0] == 200
        service.show().status = "running"
        service.mbs.emitted([{"id": "s", "ts": START, "event": "feed_stalled", "source": "reports-0", "since": START}])
        service.mbs.problems([feed_problems.began("clock", "site-1", START, "Set its clock.")])
        for text in (get(url)[1].decode(), status("--url", url).stdout):
            assert "No open alarm, but a feed has stalled" in text
            assert "Set its clock." in text


def test_a_problem_that_is_never_published_is_shown():
    service = Service(NAMES).show()
    service.mbs.problems([{"ts": 0.0, "code": "schema_registry", "summary": "Reports wait in Kafka."}])
    with service.serving() as url:
        assert b"Reports wait in Kafka." in get(url)[1] and "Reports wait" in status("--url", url).stdout


def test_each_worker_says_which_part_it_shows_and_status_joins_them():
    first = Service(NAMES[:10], 0, 2).show(samples.alarm(NAMES[1]) | {"severity": "minor"})
    second = Service(NAMES[10:], 1, 2).show(samples.alarm(NAMES[20], START + 900) | {"severity": "critical"}, blind=[5])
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


def test_availability_joins_the_workers_and_says_when_one_is_missing():
    first = Service(NAMES[:10], 0, 2, samples.inventory(NAMES)).show(samples.alarm(NAMES[1], START + 3610))
    second = Service(NAMES[10:], 1, 2, samples.inventory(NAMES)).show()
    with first.serving() as one, second.serving() as two:
        command = ["availability", "--by", "area", "--format", "json", "--url", one]
        whole = CliRunner().invoke(cli, [*command, "--url", two, "--url", two])
        assert [orjson.loads(whole.stdout)[name] for name in ("cells", "down_s")] == [301, 3600]
        assert "only" not in whole.stderr and "only" in CliRunner().invoke(cli, command).stderr


def test_the_history_gives_the_newest_events_as_they_were_published():
    raised = [samples.alarm(NAMES[number % 7], START + number) for number in range(600)]
    events = [event for one in raised for event in (one, alarms.cleared(one, one["ts"] + 0.5, None, "heard"))]
    with Service(NAMES).show(*events).serving() as url:
        assert get(f"{url}/api/history")[1] == events[-1000:]
        assert get(f"{url}/api/history?limit=5000")[1] == events
        assert get(f"{url}/api/history?limit=0")[1] == []
        assert get(f"{url}/api/history?cell={NAMES[0]}&from={START + 590}")[1] == events[1190:1192]
        for wrong in ("api/history?limit=-1", "?from=soon", f"?from={START}&to={START - 1}", "?view=cells&start=x"):
            assert get(f"{url}/{wrong}")[0] == 400
        for odd in (
            "view=cell",
            "view=x",
            "view=alarms&sort=-_when",
            "view=areas&state=open&sort=line",
            "to=2001-01-01",
        ):
            assert get(f"{url}/?{odd}")[0] == 200


def test_on_loopback_only_local_and_allowed_names_are_answered():
    with Service(NAMES, metrics_allowed_hosts="NOC.example, proxy").show().serving() as url:
        for host in ("localhost:80", "127.0.0.1", "[::1]:9610", "LOCALHOST.", "noc.example:443", "proxy"):
            assert get(url, Host=host)[0] == 200
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:9610", "192.0.2.1", ""):
            assert {get(url + path, Host=host)[0] for path in ("/", "/metrics", "/api/cells")} == {403}


def test_a_password_covers_all_but_health_and_ready(tmp_path):
    def login(text):
        return {"Authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}

    (file := tmp_path / "password").write_text("pä:ss\n", "utf-8")
    with Service(NAMES, metrics_password_file=str(file)).show().serving() as url:
        for given in ({}, login("me:pä"), login("pä:ss"), {"Authorization": "Basic é"}):
            assert {get(url + path, **given)[0] for path in ("/", "/metrics", "/api/history", "/x")} == {401}
        assert [get(f"{url}/health")[0], get(f"{url}/ready")[0], get(url, **login("me:pä:ss"))[0]] == [200] * 3
        assert "FEMTOWATCH_METRICS_PASSWORD" in status("--url", url).stderr
        assert status("--url", url, "--metrics-password-file", str(file)).exit_code == 0
    file.write_text("")
    with pytest.raises(ValueError, match="empty"), Service(NAMES, metrics_password_file=str(file)).serving():
        pass
