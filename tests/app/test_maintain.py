import csv
import io
import time
from datetime import UTC

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.feeds.sheets import cells
from femtowatch.feeds.sheets.cells_edit import Change, edit
from femtowatch.topics import catalog
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.feeds.reading import run, saved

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
        (("fap-1", "--for", "4"), "write a duration"),
        (("fap-1", "--until", "2020-01-01"), "must end after it starts"),
    ],
)
def test_a_mistake_changes_nothing(tmp_path, arguments, cause):
    path = saved(tmp_path, "cell\nfap-1\n", "cells.csv")
    done = run("maintain", *arguments, "--cells", path)
    assert (done.exit_code, cause in done.stderr, path.read_text()) == (2, True, "cell\nfap-1\n")


def test_on_kafka_no_other_plan_is_lost(kafka):
    where = "--bootstrap-servers", kafka.settings.bootstrap_servers, "--prefix", kafka.settings.prefix
    assert run("maintain", "a", *FROM, "--for", "2h", *where).exit_code == 0
    assert run("maintain", "a", *FROM, "--retire", *where).exit_code == 0
    inventory = Inventory({"a": CellInfo("a", maintenance=("1700000000/1700000060",))})
    inventory.apply(b"a", orjson.dumps(kafka.read(catalog.CELLS)[-1]))
    start = 1_767_315_600
    assert inventory.planned("a", 0, 1) == [
        (1_700_000_000, 1_700_000_060),
        (start, start + 7200),
        (start, float("inf")),
    ]
