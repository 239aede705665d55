import msgspec
import numpy as np
import orjson
import pytest
from click.testing import CliRunner

from femtowatch.cli import cli
from tests.support.sensing_band import observe

GAINS = np.array([[1, 0.1], [0.2, 0.8], [0.5, 0.4]])


@pytest.fixture
def lines():
    observations = observe(np.random.default_rng(0), GAINS, np.tile([1.5, 0], (60, 1)), noise=0.01)
    return [msgspec.json.encode(observation) for observation in observations]


@pytest.fixture
def sense(tmp_path):
    def run(lines, *flags, config=""):
        (tmp_path / "feed.jsonl").write_bytes(b"\n".join(lines))
        (tmp_path / "settings.toml").write_text(config)
        paths = [str(tmp_path / "feed.jsonl"), "--config", str(tmp_path / "settings.toml")]
        return CliRunner().invoke(cli, ["sense", *paths, *flags])

    return run


def test_an_estimate_for_each_step_and_a_bad_line_is_named(sense, lines):
    result = sense([*lines[:7], b'{"ts": 1767272402, "sensor": "s0", "band": "2500", "power": "x"}', *lines[7:]])
    estimates = [orjson.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert len(estimates) == 60
    assert estimates[-1] == {"ts": 1767272459, "band": "2500", "power": {"t0": pytest.approx(1.5, abs=0.01), "t1": 0}}
    assert "feed.jsonl:8: refused" in result.stderr


def test_the_table(sense, lines):
    assert sense(lines, "--format", "table").stdout.splitlines()[-1].split()[2:] == ["2500", "1", "t0", "1.5"]


def test_the_table_is_in_the_zone_given(sense, lines):
    heading, first, *_ = sense(lines, "--format", "table", "--zone", "Asia/Tokyo").stdout.splitlines()
    assert heading.startswith("TIME (Asia/Tokyo)") and first.startswith("2026-01-01 22:00:00")


def test_a_published_estimator_on_a_graph_counts_its_messages(sense, lines):
    flags = "--estimator", "ladmm", "--sparsity", "0", "--penalty", "1"
    result = sense(lines, *flags, config='sensor_graph = [["s0", "s1"], ["s1", "s2"]]')
    assert orjson.loads(result.stdout.splitlines()[-1])["power"]["t0"] == pytest.approx(1.5, abs=0.02)
    assert "messages between sensors" in result.stderr


@pytest.mark.parametrize("edges", ['[["s0", "s1"]]', '[["s0", "s1"], ["s2", "s3"]]'])
def test_a_disconnected_graph_stops_the_run(sense, lines, edges):
    result = sense(lines, "--estimator", "gadmm", config=f"sensor_graph = {edges}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "disconnected" in result.stderr


def test_a_file_sorted_by_sensor_is_not_passed_off_as_done(sense, lines):
    result = sense(lines[0::3] + lines[1::3] + lines[2::3])
    assert result.exit_code == 2
    assert "sort each file by time" in result.stderr


def test_reports_are_sent_to_detect(sense):
    result = sense([b'{"ts": 1767272400, "serving": "a", "rsrp": {"a": -80}}'])
    assert result.exit_code == 2
    assert "femtowatch detect" in result.stderr
