import re

import orjson

from tests.feeds.reading import T, run, sample, saved
from tests.support import operator_towns, writers


def test_it_says_what_was_understood_and_what_was_dropped(tmp_path):
    reports = sample(6, cells=("a", "\x1b[2Jb"))
    saved(tmp_path, writers.long_csv(reports) + f"soon,1,a,a,-80\n{T + 9},,a,c,NIL\n".encode(), "reports.csv")
    saved(tmp_path, "cell,sleep\na,01:00-05:00\nunheard,\n", "cells.csv")
    text = run("inspect", tmp_path, color=True).stdout
    for fact in (
        "1 × CSV, a row per cell heard",
        "2026-01-01 13:00:00 to 2026-01-01 13:00:09 UTC",
        "1 with no `ue`",
        "1 × not a time",
        "reports.csv:11",
        "1 × level that is no measurement",
        "never heard: 1 (unheard); heard but not listed: 1; 1 with `sleep`",
    ):
        assert fact in text
    assert "\x1b" not in text
    first, second = orjson.loads(run("inspect", tmp_path, "--json").stdout)["cells"]
    assert (first["heard"], first["served"], first["phones"], first["median_dbm"]) == (6, 7, 3, -83)
    assert (second["heard"], second["served"], second["serving_cells"]) == (3, 0, 1)


def test_it_counts_the_scans_that_list_a_cell(tmp_path):
    scans = [{"ts": T + at, "sensor": sensor, "rsrp": {"a": -100 - at}} for at, sensor in enumerate("bcb")]
    (cell,) = orjson.loads(run("inspect", saved(tmp_path, writers.json_lines(scans)), "--json").stdout)["cells"]
    assert (cell["heard"], cell["served"], cell["serving_cells"], cell["median_dbm"]) == (3, 0, 2, -101)


def test_it_tells_watched_cells_from_those_with_too_few_witnesses(tmp_path):
    reports = writers.as_dicts(operator_towns.town(outages=0)[0])
    reports[100]["rsrp"]["seldom"] = -120
    cells = orjson.loads(run("inspect", saved(tmp_path, writers.json_lines(reports)), "--json").stdout)["cells"]
    assert cells[0]["watched"] == "yes" and 0 < cells[0]["notice_within_s"] < 300
    assert cells[-1]["cell"] == "seldom" and cells[-1]["watched"] != "yes"


def test_it_finds_the_blind_spots_that_detect_finds(tmp_path):
    reports = writers.as_dicts(operator_towns.town(outages=0)[0])
    for at, report in enumerate(reports[::500]):
        report["rsrp"][f"seldom-{at % 40}"] = -120
    feed = saved(tmp_path, writers.json_lines(reports))
    states = tmp_path / "states.csv"
    run("detect", feed, "--cell-states", states)
    blind = {line.partition(",")[0] for line in states.read_text().splitlines() if ",unobserved," in line}
    found = orjson.loads(run("inspect", feed, "--json").stdout)
    assert blind and blind == {cell["cell"] for cell in found["cells"] if cell["watched"] == "no"}
    assert found["states"]["unobserved"] == len(blind)


def test_it_counts_cells_as_detect_does(tmp_path):
    reports = writers.as_dicts(operator_towns.town(outages=0)[0])
    reports[100]["rsrp"]["once"] = -120
    saved(tmp_path, writers.json_lines(reports))
    saved(tmp_path, "cell\nunheard\nunheard too\n", "cells.csv")
    counts = [re.search(r"Cells:? +(\d+)", run(command, tmp_path).output)[1] for command in ("inspect", "detect")]
    assert counts[0] == counts[1]
