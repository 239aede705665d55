import csv
import os
import signal
import subprocess
import sys

import msgspec
import orjson
import pytest
from click.testing import CliRunner

from femtowatch import Detector
from femtowatch.cli import cli
from femtowatch.processors.state import codec
from femtowatch.topics.decode import ReportDecoder
from tests.support.town import alarms, expected, observations_to_first_alarm, town

DETECT = [sys.executable, "-m", "femtowatch", "detect"]


def detect(*arguments, **options):
    return CliRunner().invoke(cli, ["detect", *map(str, arguments)], catch_exceptions=False, **options)


def events(text):
    return list(map(orjson.loads, text.splitlines()))


def text(lines):
    return b"".join(line + b"\n" for line in lines)


def write(path, lines):
    path.write_bytes(text(lines))
    return path


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    return write(tmp_path_factory.mktemp("feed") / "reports.jsonl", town()[0])


def test_piped_it_prints_json_lines_and_a_summary_apart(feed, tmp_path):
    result = detect(feed.parent, "--cell-states", tmp_path / "cells.csv")
    assert (result.exit_code, events(result.stdout)) == (0, expected())
    raised = sum(event["event"] == "raised" for event in expected())
    assert f"Read {len(town()[0]):,} reports" in result.stderr and f"{raised} raised" in result.stderr
    cells = list(csv.DictReader((tmp_path / "cells.csv").read_text().splitlines()))
    assert f"Cells: {len(cells)} (" in result.stderr
    assert any(cell["state"] == "healthy" and 0 < float(cell["notice_within_s"]) < 900 for cell in cells)


def test_hostile_ids_stay_text_in_the_table_the_summary_and_the_spreadsheet(tmp_path):
    feed = write(tmp_path / "f.jsonl", [line.replace(b'"fap-', b'"=\\u001b[2J') for line in town()[0]])
    result = detect(feed, "--format", "table", "--cell-states", tmp_path / "cells.csv", color=True)
    heading, *rows = result.stdout.splitlines()
    assert heading.startswith("TIME") and len(rows) == len(expected()) and "=\\x1b[2J" in rows[0]
    assert "\x1b" not in result.output
    assert "\n'=" in (tmp_path / "cells.csv").read_text() and "\n=" not in (tmp_path / "cells.csv").read_text()


@pytest.mark.parametrize(("layout", "field"), [("ves", "event"), ("ts28532", "notificationType")])
def test_operators_formats(feed, layout, field):
    printed = events(detect(feed, "--format", layout).stdout)
    assert len(printed) == len(alarms(expected())) and all(field in message for message in printed)


def test_bad_lines_are_named_and_cost_only_themselves(tmp_path):
    lines = town()[0]
    bad = [b'{"ts": 1, "ue": "secret-phone"}', b"x" * 3_000_000, *[b"{"] * 30]
    feed = write(tmp_path / "feed.jsonl", lines[:10] + bad + lines[10:])
    result = detect(feed, "--refused", tmp_path / "refused.jsonl")
    assert (result.exit_code, events(result.stdout)) == (0, expected())
    assert f"{feed}:11: refused" in result.stderr and f"{feed}:12: refused: larger than" in result.stderr
    assert "Refused 32" in result.stderr and f"{feed}:42" not in result.stderr and "secret" not in result.stderr
    assert [refusal["line"] for refusal in events((tmp_path / "refused.jsonl").read_text())] == list(range(11, 43))


def test_input_that_cannot_be_used_exits_with_2_and_says_why(feed, tmp_path):
    (tmp_path / "typo.toml").write_text("max_cell = 100")
    lines = town()[0]
    for arguments, words in [
        ([tmp_path / "missing.jsonl"], "missing.jsonl"),
        ([write(tmp_path / "bad.jsonl", lines[:3] + [b'{"ts": []}'] * 3000)], "nearly all bad"),
        ([write(tmp_path / "backwards.jsonl", lines[::-1])], "sort each file by time"),
        ([feed, "--report", tmp_path / "no" / "page.html"], "there is no folder"),
        ([feed, "--config", tmp_path / "typo.toml"], "did you mean 'max_cells'"),
        ([feed, "--false-alarms-per-cell-day", "nan"], "false_alarms_per_cell_day"),
        ([feed, "--state", feed], "not femtowatch's state"),
        ([feed, "--cell-states", feed], "is an input"),
    ]:
        result = detect(*arguments)
        assert (result.exit_code, alarms(events(result.stdout))) == (2, []) and words in result.stderr.splitlines()[-1]


def test_no_output_replaces_a_file_that_is_read_from_a_folder(tmp_path):
    write(tmp_path / "reports.jsonl", town()[0][:100])
    write(tmp_path / "cells.csv", [b"cell", b"fap-0000"])
    for option, file in ("--refused", tmp_path / "reports.jsonl"), ("--cell-states", tmp_path / "cells.csv"):
        before = file.read_bytes()
        assert "is an input" in detect(tmp_path, option, file).stderr and file.read_bytes() == before
    for option, name in ("--report", "page.html"), ("--cell-states", "states.csv"), ("--refused", "refused.jsonl"):
        assert [detect(tmp_path, option, tmp_path / name).exit_code for _ in range(2)] == [0, 0]


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    feed = tmp_path / "f.jsonl"
    config = tmp_path / "settings.toml"
    feed.write_text('{"ts": "2026-01-01T12:00:00Z", "serving": "a", "rsrp": {"a": -80}}')
    config.write_text('zone = "+01:00"')
    environment = {"FEMTOWATCH_ZONE": "+02:00"}
    assert "13:00:00 UTC+01:00" in detect(feed, "--config", config).stderr
    assert "14:00:00 UTC+02:00" in detect(feed, "--config", config, env=environment).stderr
    assert "15:00:00 UTC+03:00" in detect(feed, "--config", config, "--zone", "+03:00", env=environment).stderr


def test_times_with_no_zone_are_read_and_summarised_in_the_zone_given(tmp_path):
    feed = tmp_path / "f.jsonl"
    feed.write_text('{"ts": "2026-01-01T12:00:00", "serving": "a", "rsrp": {"a": -80}}')
    assert "1 report, up to 2026-01-01 12:00:00 Asia/Tokyo." in detect(feed, "--zone", "Asia/Tokyo").stderr


def test_saved_state_goes_on_with_the_next_files_and_holds_no_phone_id(tmp_path):
    lines = town()[0]
    state = tmp_path / "state"
    first_alarm = next(at for at, line in enumerate(lines) if orjson.loads(line)["ts"] > expected()[0]["ts"] + 60)
    parts = [lines[:1000], lines[1000:first_alarm], lines[first_alarm:]]
    printed = [detect(write(tmp_path / f"{n}.jsonl", part), "--state", state).stdout for n, part in enumerate(parts)]
    assert events("".join(printed)) == expected() and printed[1] and printed[2]

    key = (tmp_path / "state.key").read_bytes()
    stored = b"".join(array.tobytes() for array in codec.loads(state.read_bytes()).values())
    phones = [orjson.loads(line)["ue"] for line in lines[-20:]]
    secrets = [key, *map(str.encode, phones), *(public.tobytes() for public in ReportDecoder().pseudonyms(phones))]
    assert not any(secret in stored for secret in secrets)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("state*")} == {0o600}

    (tmp_path / "state.key").unlink()
    assert "state.key" in detect(tmp_path / "0.jsonl", "--state", state).stderr


def test_a_live_pipe_gets_its_alarm_at_once_and_ctrl_c_saves_quietly(tmp_path):
    lines = town()[0]
    pipe = subprocess.PIPE
    # The deciding report may be a late one, behind the one that set the clock.
    enough = next(at for at, line in enumerate(lines) if orjson.loads(line)["ts"] >= expected()[0]["ts"])
    detector = Detector()
    decided = detector.process(lines[:enough])
    while not decided:
        decided = detector.process(lines[enough])
        enough = enough + 1
    with subprocess.Popen(
        [*DETECT, "-", "--state", tmp_path / "state"], stdin=pipe, stdout=pipe, stderr=pipe
    ) as process:
        process.stdin.write(text(lines[:enough]))
        process.stdin.flush()
        assert orjson.loads(process.stdout.readline()) == expected()[0]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and b"Traceback" not in process.stderr.read()
    rest = detect(write(tmp_path / "rest.jsonl", lines[enough:]), "--state", tmp_path / "state")
    assert events(rest.stdout) == expected()[1:]


def test_on_a_live_pipe_sensors_do_not_wait_for_phones():
    observations, alarm = observations_to_first_alarm()
    with subprocess.Popen([*DETECT, "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(text(map(msgspec.json.encode, observations)))
        process.stdin.flush()
        assert orjson.loads(process.stdout.readline()) == alarm


def test_a_closed_pipe_ends_it_quietly(feed):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*DETECT, feed], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_help_loads_nothing_heavy():
    heavy = "{'numpy', 'numba', 'scipy', 'faust', 'aiokafka', 'rich', 'matplotlib'}"
    code = f"import sys, femtowatch.cli; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_an_ascii_locale_costs_only_the_spelling(tmp_path):
    path = tmp_path / "reports.jsonl"
    path.write_bytes(orjson.dumps({"ts": 1767272400, "serving": "café", "rsrp": {"café": -80}}))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = subprocess.run([sys.executable, "-m", "femtowatch", "inspect", path], env=ascii_only, capture_output=True)
    assert run.returncode == 0
    assert rb"caf\xe9" in run.stdout
