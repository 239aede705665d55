import csv
import io
import time
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch import Detector
from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.cells_edit import Change, edit
from femtowatch.topics import catalog
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.feeds.reading import run, saved
from tests.support.street import HOUR, START, alarms, lowered, story, street

WINDOW = "2026-01-02T01:00:00+00:00/2026-01-02T03:00:00+00:00"
FROM = "--from", "2026-01-02 01:00"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            '\ufeffSites\r\n\r\nCELL ; Note\r\n"b"; "two\r\nlines"\r\n\r\n a \r\n',
            f'\ufeffSites\r\n\r\nCELL ; Note;maintenance\r\n"b"; "two\r\nlines";\r\n\r\n a ;;{WINDOW}\r\n',
        ),
        (
            'Maintenance,cell,z\n,b,"1,5"\n01:00-02:00,a, 007\n,a,',
            f'Maintenance,cell,z\n,b,"1,5"\n01:00-02:00|{WINDOW},a, 007\n,a,',
        ),
    ],
)
def test_the_file_stays_as_it_was_written(tmp_path, before, after):
    path = saved(tmp_path, before.encode(), "real.csv")
    path.chmod(0o640)
    (link := tmp_path / "cells.csv").symlink_to(path)
    for _ in range(2):
        assert run("maintain", "a", *FROM, "--for", "1h 60min", "--cells", link).exit_code == 0
        assert path.read_bytes().decode() == after
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(",;\t|"), st.lists(st.text('x,;|"\n\t', max_size=5), min_size=2, max_size=2), st.booleans())
def test_an_edit_changes_nothing_else(tmp_path_factory, separator, notes, quote_all):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    writer.writerows([("note", "cell", "sleep"), (notes[0], "a", ""), (notes[1], "b", "01:00-02:00")])
    path = saved(tmp_path_factory.mktemp("edit"), text.getvalue().encode(), "cells.csv")
    before = cells.read(path, UTC)
    edit(path, UTC, ["a"], [Change("maintenance", added=WINDOW)], may_add=False)
    after = cells.read(path, UTC)
    assert (after["b"], after["a"].other, after["a"].maintenance) == (before["b"], before["a"].other, (WINDOW,))


def test_a_window_starts_now_and_can_be_ended_and_a_cell_retired(tmp_path):
    path = saved(tmp_path, "cell\nfap-1", "cells.csv")

    def planned(cell, *options):
        assert run("maintain", cell, *options, "--cells", path).exit_code == 0
        return Inventory(cells.read(path, UTC)).planned(cell, 0, 1)

    ((start, end),) = planned("fap-1", "--for", "4h")
    assert (start, end) == (pytest.approx(time.time(), abs=60), start + 4 * 3600)
    assert planned("fap-1", "--end", "--from", start + 600) == [(start, start + 600)]
    assert planned("new", "--retire", "--add", "--from", start) == [(start, float("inf"))]
    assert planned("new", "--end") == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("FAP-1 ", "--retire"), "does not list"),
        (("fap-2", "--retire"), "did you mean 'fap-1'"),
        (("fap-1",), "give one of"),
        (("--retire",), "name the cells"),
        (("fap-1", "--for", "4"), "write a duration"),
        (("fap-1", "--until", "2020-01-01"), "must end after it starts"),
    ],
)
def test_a_mistake_changes_nothing(tmp_path, arguments, cause):
    path = saved(tmp_path, "cell\nfap-1\n", "cells.csv")
    done = run("maintain", *arguments, "--cells", path)
    assert (done.exit_code, cause in done.stderr, path.read_text()) == (2, True, "cell\nfap-1\n")


def test_plans_are_listed_with_their_reasons(tmp_path):
    path = saved(tmp_path, "cell;sleep\na;01:00-02:00\nb", "cells.csv")
    assert run("maintain", "a", *FROM, "--for", "4h", "--reason", "mast; CR #7", "--cells", path).exit_code == 0
    assert run("maintain", "a", "--end", "--from", "2026-01-02 03:00", "--cells", path).exit_code == 0
    assert run("maintain", "b", "--relearn", "--from", "2026-01-02 02:00", "--cells", path).exit_code == 0
    assert run("maintain", "--list", *FROM, "--cells", path).stdout.splitlines() == [
        f"a  maintenance  {WINDOW}  mast, CR #7",
        "a  sleep  01:00-02:00",
        "b  power_change  2026-01-02T02:00:00+00:00",
    ]
    assert run("maintain", "--list", "--from", "2026-01-03", "--cells", path).stdout == "a  sleep  01:00-02:00\n"


def test_relearning_clears_a_degraded_cell_for_good(tmp_path):
    path = saved(tmp_path, "cell\nfap-3", "cells.csv")
    assert run("maintain", "fap-3", "--relearn", "--from", START + 3.5 * HOUR, "--cells", path).exit_code == 0
    feed = street(0, 5 * HOUR, lowered("fap-3", 15, 3 * HOUR, 5 * HOUR))
    events = alarms(feed, detector=Detector(cells=path))
    assert story(events) == [("raised", "degraded", "fap-3"), ("cleared", "degraded", "fap-3")]


def test_on_kafka_no_plan_is_lost_and_no_cell_is_made(kafka, tmp_path):
    where = "--bootstrap-servers", kafka.settings.bootstrap_servers, "--prefix", kafka.settings.prefix

    def listed():
        return [line.split("  ") for line in run("maintain", "--list", *FROM, *where).stdout.splitlines()]

    kafka.create(catalog.CELLS)
    kafka.produce(catalog.CELLS, [{"cell": "old", "name": "Quay", "added_maintenance": [WINDOW]}], [b"old"])
    assert run("maintain", "a", *FROM, "--for", "2h", *where).exit_code == 0
    assert "Check that the feed" in run("maintain", "a", *FROM, "--retire", "--reason", "sold", *where).stderr
    kafka.produce(catalog.CELLS, [{"cell": "a", "name": "Mill Lane"}, None], [b"a", b"a"])
    plans = [["a", "maintenance", WINDOW], ["a", "retired", WINDOW[:25], "sold"], ["old", "maintenance", WINDOW]]
    assert listed() == plans

    assert run("maintain", "a", "old", *FROM, "--end", *where).exit_code == 0
    assert listed() == []
    path = saved(tmp_path, "cell\nfap-1\n", "cells.csv")
    assert "did you mean 'fap-1'" in run("maintain", "fap-l", "--retire", "--kafka", "--cells", path, *where).stderr


def test_a_plan_on_the_topic_is_added_to_the_files_and_lists_no_cell():
    inventory = Inventory({"a": CellInfo("a", maintenance=("1700000000/1700000060",))})
    inventory.apply(b"plans:a", b'{"cell": "a", "maintenance": ["1800000000/1800000060"]}')
    inventory.apply(b"plans:typo", b'{"cell": "typo", "retired": 1800000000}')
    assert (len(inventory.planned("a", 0, 1)), list(inventory.cells)) == (2, ["a"])
    inventory.apply(b"plans:a", None)
    assert inventory.planned("a", 0, 1) == [(1_700_000_000, 1_700_000_060)]
