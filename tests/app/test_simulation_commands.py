"""`simulate`, `evaluate` and `demo`, as users run them."""

import re
import signal
import subprocess
import sys
import time
import urllib.request
from operator import itemgetter

import msgspec
import orjson
import pytest
from click.testing import CliRunner

from femtowatch.cli import cli
from femtowatch.simulator.evaluation.scoring import score
from femtowatch.simulator.truth import Truth
from femtowatch.topics import catalog
from tests.support import scanned_street

SHORT = "--town tiny --hours 0.1 --outages 0"


def femtowatch(words, *more, status=0, stdin=None):
    result = CliRunner().invoke(cli, [*words.split(), *map(str, more)], input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def lines(result):
    return [orjson.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    femtowatch("simulate --town tiny --out", folder)
    return folder


def test_evaluate_scores_a_town_as_detect_does_its_files(tiny):
    detected = score(Truth.read(tiny / "truth.json"), lines(femtowatch("detect", tiny))).found()
    assert detected["found"] == 1
    from_town = lines(femtowatch("evaluate --town tiny --methods calibrated,timer"))
    assert from_town == lines(femtowatch("evaluate --methods calibrated,timer", tiny))
    ours, timer, limit = from_town
    assert detected.items() <= ours.items()
    assert limit["median_s"] < ours["median_s"] < timer["median_s"]
    assert timer["false_alarms"] <= ours["false_alarms"]


def test_evaluate_injects_faults_into_files_with_no_truth(tmp_path):
    feed = tmp_path / "feed.jsonl"
    feed.write_text(femtowatch("simulate --town tiny --outages 0").stdout + "not a report\n")
    result = femtowatch("evaluate --methods calibrated --outages 2 --degraded 1 --fault-s 600 --runs 2", feed)
    rows = {(row["method"], row["kind"]): row for row in lines(result)}
    assert (rows["calibrated", "outage"]["faults"], rows["calibrated", "degraded"]["faults"]) == (4, 2)
    assert rows["calibrated", "outage"]["found"] == 1
    # Cells are not watched while they are being learned.
    assert 0.8 < rows["calibrated", "outage"]["cell_days"] / (2 * 21 * 3 / 24) < 0.99
    assert "Refused 1" in result.stderr


def test_evaluate_injects_outages_into_scans_and_checks_the_promises(tmp_path):
    feed = tmp_path / "scans.jsonl"
    feed.write_bytes(b"\n".join(map(msgspec.json.encode, scanned_street.feed(0, silent=()))))
    ours, limit = lines(femtowatch("evaluate --outages 2 --fault-s 900", feed))
    assert (ours["faults"], ours["found"], limit["found"]) == (2, 1, 1)
    assert (ours["promises"], ours["promises_kept"]) == (2, 1)


def test_a_sweep_gives_a_table_and_a_plot(tiny, tmp_path):
    result = femtowatch(
        "evaluate --methods lists,timer --budgets 10,0.001 --format table --plot", tmp_path / "p.svg", tiny
    )
    rows = [line.split() for line in result.stdout.splitlines()[1:]]
    assert [row[:2] for row in rows] == [
        ["lists", "10"],
        ["timer", "10"],
        ["lists", "0.001"],
        ["timer", "0.001"],
        ["limit", "-"],
    ]
    assert [int(row[11]) for row in rows[2:4]] == [0, 0]
    assert 0 < int(rows[0][11]) <= 10 * 21 * 3 / 24
    assert "Neighbour lists" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("evaluate {tiny} --town busy", "not both"),
        ("evaluate {tiny} --outages 3", "gives the faults"),
        ("evaluate {tiny}/reports.jsonl --methods cod", "locations"),
        ("evaluate {tiny}/reports.jsonl --learn-hours 9", "span 3.00 hours"),
        ("evaluate --budgets 1,0", "false_alarms_per_cell_day"),
        ("evaluate --methods guess", "guess"),
        ("evaluate --plot plot.doc", ".png"),
        ("simulate --town paper --faps 3", "fixed"),
        ("simulate --miss-rate 5", "miss_rate"),
        ("simulate --hours 2", "--learn-hours"),
    ],
)
def test_what_cannot_be_done_is_refused(tiny, words, cause):
    result = femtowatch("", *(word.format(tiny=tiny) for word in words.split()), status=2)
    assert cause in result.stderr
    assert not result.stdout


def test_evaluate_runs_the_centralised_cod_with_no_locations(tiny):
    words = "evaluate --methods cod --cod-range-m inf --truth"
    cod, _ = lines(femtowatch(words, tiny / "truth.json", tiny / "reports.jsonl"))
    assert (cod["method"], cod["faults"]) == ("cod", 3)


def test_explain_needs_no_period_for_a_cell_of_the_inventory(tiny):
    assert femtowatch("explain fap-0003", tiny).stdout.startswith("fap-0003 from 2026-01-01 14:00:")


def test_explain_gives_cods_evidence_and_only_of_outages(tiny):
    cell = Truth.read(tiny / "truth.json").faults[0].cell
    told = femtowatch("explain --method cod --cod-samples 5000", cell, tiny).stdout
    assert re.search("^Outage .*[▁-█]", told, re.MULTILINE) and "an alarm was raised" in told
    assert not re.search("Degraded|Not serving|not watched|None", told)


def test_a_pipe_gets_the_files_messages_merged_by_time(tmp_path):
    femtowatch(f"simulate {SHORT} --sensing-period-s 10 --out", tmp_path)
    piped = femtowatch(f"simulate {SHORT} --sensing-period-s 10")
    written = [(tmp_path / name).read_text().splitlines() for name in ("reports.jsonl", "observations.jsonl")]
    assert all(written)
    assert sorted(piped.stdout.splitlines()) == sorted(written[0] + written[1])
    times = [message["ts"] for message in lines(piped)]
    assert times == sorted(times)


@pytest.mark.kafka
def test_kafka_gets_the_files_messages_with_their_keys_and_the_inventory(kafka, tmp_path):
    words = f"simulate {SHORT} --macro-spacing-m 200 --sensing-period-s 60"
    femtowatch(words, "--out", tmp_path / "written")
    femtowatch(words, "--publish", "--bootstrap-servers", kafka.address, "--prefix", kafka.prefix)
    areas = {info["cell"]: info["area"] for info in kafka.read(catalog.CELLS)}
    assert len(set(areas.values())) == 4
    for topic, key in (
        (catalog.REPORTS, lambda report: areas[report["serving"]]),
        (catalog.OBSERVATIONS, itemgetter("band")),
    ):
        records = kafka.records(topic)
        assert [record.value for record in records] == (
            tmp_path / "written" / f"{topic.suffix}.jsonl"
        ).read_bytes().splitlines()
        assert all(record.key.decode() == key(orjson.loads(record.value)) for record in records)


def test_simulate_replaces_its_own_files_and_no_others(tmp_path):
    femtowatch(f"simulate {SHORT} --sensing-period-s 10 --out", tmp_path)
    femtowatch(f"simulate {SHORT} --out", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cells.csv", "reports.jsonl", "truth.json"]
    Truth(1, []).write(tmp_path / "truth.json")
    before = (tmp_path / "reports.jsonl").read_bytes()
    assert "did not write it" in femtowatch(f"simulate {SHORT} --seed 2 --out", tmp_path, status=2).stderr
    assert (tmp_path / "reports.jsonl").read_bytes() == before


def test_the_demo_shows_each_fault_beside_its_alarm(tmp_path):
    result = femtowatch("demo --report", tmp_path / "demo.html")
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("fap-")]
    outages = [row for row in rows if row[1] == "outage"]
    assert len(outages) == 8
    assert all(row[3] == "outage" for row in outages)
    assert "False alarms: 0 " in result.stdout
    assert outages[0][0] in (tmp_path / "demo.html").read_text("utf-8")


def test_the_live_demo_serves_metrics_up_to_the_present_and_stops_on_sigterm():
    command = [sys.executable, "-m", "femtowatch", "demo", "--live", "--metrics-port", "0"]
    began = time.time()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/metrics", demo.stderr.readline())[0]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            clock = None
            while not clock or float(clock[1]) < began:
                time.sleep(0.2)
                text = opener.open(url).read().decode()
                clock = re.search(r'event_timestamp_seconds\{[^}]*"mbs"[^}]*\} (\S+)', text)
            assert float(clock[1]) <= time.time()
            assert float(re.search(r'femtowatch_cells\{[^}]*"healthy"\} (\S+)', text)[1]) > 40
            assert "femtowatch_estimated_power{" in text
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 130
