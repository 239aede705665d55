import math
from datetime import UTC
from itertools import permutations
from zoneinfo import ZoneInfo

import orjson
import pytest
from msgspec.structs import replace

from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.times import seconds
from tests.feeds.reading import T, saved

A = CellInfo("a", name="Mill; Lane", x_m=1234.5, y_m=-1, earfcn=38400, pci=0)


@pytest.mark.parametrize(
    "text",
    [
        'cell,name,x_m,y_m,earfcn,pci\na,"Mill; Lane",1234.5,-1,38400,0\n',
        "\ufeffSites\r\n\r\nCell ID;Name;X (m);Y (m);EARFCN;PCI;Owner\r\n"
        ' a ;"Mill; Lane";1.234,5;−1;38.400;0,0;me\r\n;;\r\n',
        "cell\tname\tx\ty\tearfcn\tpci\tlat\tlon\na\tMill; Lane\t1234.5\t-1\na\t\t\t\t38400.0\t0\tNIL\t-\n",
    ],
)
def test_an_inventory_as_people_save_it(tmp_path, text):
    saved(tmp_path, text, "cells.csv")
    found = cells.load(FeedSettings(), [tmp_path]).cells
    assert found["a"].other == ({"Owner": "me"} if "Owner" in text else {})
    found["a"].other.clear()
    assert found == {"a": A}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("site,x_m\n", "no header with a column `cell`"),
        ("cell,lat,lon\na,91,0", ":2: .*lat"),
        ("cell,x_m,y_m\na,1,", ":2: half a location"),
        ("cell,x_m,y_m\na,1,north", ":2: `y_m` is 'north'"),
        ("cell;x_m;y_m\na;1,234;5", "decimals or thousands"),
        ("cell,pci\na,1\n\na,2", ":4: .*another `pci`"),
        ("cell,pci\n,1", ":2: no `cell`"),
        ("cell,sleep\na,nightly", ":2: 'nightly' is neither"),
        ("cell,maintenance\na,2026-01-02/2026-01-01", "does not end after it starts"),
        ("cell,sleep\na,01:00-05:00 Mars", "unknown time zone"),
        ("cell,retired\na,01/02/2026", "day first or month first"),
        ("cell,retired\na,46023", "too small"),
        ("cell,x_m\n\n", "lists no cell"),
        ("cell,Maintenence\na,", ":1: unknown field 'Maintenence'; did you mean `maintenance`"),
        ("cell,sleap\na,", "did you mean `sleep`"),
    ],
)
def test_a_fault_names_its_line_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        cells.read(saved(tmp_path, text), UTC)


def test_the_file_can_change_and_a_bad_version_changes_nothing(tmp_path):
    path = saved(tmp_path, "cell,pci\na,1\nb,2\n")
    settings = FeedSettings(cells=str(path))
    inventory = cells.load(settings)
    file = cells.CellsFile(settings)
    assert not file.refresh(inventory)
    inventory.apply(b"a", b'{"cell": "a", "pci": 9}')
    path.write_text("cell,pci\na,x\n")
    with pytest.raises(InputError):
        file.refresh(inventory)
    assert not file.refresh(inventory) and set(inventory.cells) == {"a", "b"}
    path.write_text("cell,pci\na,1\nc,33\n")
    assert file.refresh(inventory)
    assert {cell: info.pci for cell, info in inventory.cells.items()} == {"a": 9, "c": 33}


@pytest.mark.parametrize("columns", list(permutations(["Region", "required", "cell", "sleep"]))[::5])
def test_columns_come_in_any_order_and_the_header_may_come_again(tmp_path, columns):
    row = {"Region": "north", "required": "yes", "cell": "a", "sleep": "01:00-05:00"}
    header = ",".join(columns)
    other = {"Region": "north", "required": "yes"}
    path = saved(tmp_path, f"{header}\n{','.join(map(row.get, columns))}\n{header}\n")
    assert cells.read(path, UTC) == {"a": CellInfo("a", sleep=("01:00-05:00",), other=other)}


@pytest.mark.parametrize("order", list(permutations(range(2))))
def test_a_record_changes_only_the_fields_that_it_gives(order):
    inventory = Inventory()
    record = b'{"cell": "a", "sleep": ["01:00-05:00"], "name": null}'
    steps = [lambda: inventory.update({"a": A}), lambda: inventory.apply(b"a", record)]
    for step in order:
        steps[step]()
    assert inventory.cells == {"a": replace(A, sleep=("01:00-05:00",), name=None)}
    inventory.apply(b"a", b'{"cell": "a", "pci": 7}')
    assert inventory.cells == {"a": replace(A, pci=7)}
    inventory.apply(b"a", None)
    assert inventory.cells == {"a": A}


@pytest.mark.parametrize("written", ["maintenence", "Maintenance", "powerChange", "retierd"])
def test_a_misspelt_plan_in_a_record_is_named(written):
    with pytest.raises(InputError, match=f"'{written}'; did you mean"):
        Inventory().apply(b"a", orjson.dumps({"cell": "a", written: []}))


def test_records_of_the_topic_set_and_delete():
    inventory = Inventory()
    record = orjson.dumps({"cell": "a", "retired": "2026-01-01T13:00Z", "power_change": [T * 1000], "new": 1})
    for _ in range(2):
        inventory.apply(b"a", record)
    assert (inventory.revision, inventory.retirements(), inventory.power_changes()) == (1, {"a": T}, [(T, "a")])
    for key, bad in ((b"a", b"{"), (b"b", record), (None, record), (b"a", b'{"cell": "a", "sleep": ["soon"]}')):
        with pytest.raises(InputError):
            inventory.apply(key, bad)
    assert inventory.retirements() == {"a": T}
    inventory.apply(b"a", None)
    assert (inventory.revision, inventory.cells, inventory.retirements()) == (2, {}, {})


@pytest.mark.parametrize(
    ("plan", "since", "now", "end"),
    [
        ("2026-01-05T01:00/2026-01-05T03:00", "01-05 00:10", "01-05 00:59", None),
        ("2026-01-05T01:00/2026-01-05T03:00", "01-05 00:10", "01-05 01:00", "01-05 03:00"),
        ("2026/01/05 01:00 to 2026/01/05 03:00", "01-05 02:59", "01-06 00:00", "01-05 03:00"),
        ("2026-01-05T01:00/2026-01-05T03:00", "01-05 03:00", "01-05 03:01", None),
        ("23:30-05:00", "01-05 23:40", "01-06 01:00", "01-06 05:00"),
        ("23:30-05:00", "01-06 05:01", "01-06 23:29", None),
        ("Fri-Sun 22:00-06:00", "01-05 01:00", "01-05 02:00", "01-05 06:00"),  # it began on Sunday
        ("Fri-Sun 22:00-06:00", "01-06 01:00", "01-06 02:00", None),
        ("Sat,Sun 00:00-24:00", "01-04 01:00", "01-04 02:00", "01-05 00:00"),
        ("01:00-05:00", "03-29 01:30", "03-29 03:30", "03-29 05:00"),  # the clocks go forward
        ("01:00-05:00 UTC", "01-05 02:00", "01-05 03:00", "01-05 06:00"),
    ],
)
def test_planned_silences_follow_the_local_clock(plan, since, now, end):
    zone = ZoneInfo("Europe/Berlin")
    since, now, end = (when and seconds(f"2026-{when}", zone) for when in (since, now, end))
    inventory = Inventory({"a": CellInfo("a", sleep=(plan,))}, zone)
    inventory.silence_excused_until("a", now + 1e6, now + 1e6)  # an answer for another day must not stick
    assert inventory.silence_excused_until("a", since, now) == end
    assert inventory.silence_excused_until("b", since, now) is None


def test_names_made_from_a_listed_pci_are_out_of_service():
    inventory = Inventory({"a": A, "1-2": CellInfo("1-2", earfcn=1, pci=2)})
    assert "38400-0" in inventory.retirements() and "1-2" not in inventory.retirements()
    assert inventory.silence_excused_until("38400-0@7", T, T) == math.inf
    assert inventory.silence_excused_until("38400-0~7", T, T) is None


@pytest.mark.parametrize("text", ["```csv\ncell,pci\na,1\n```\n", "cell,pci\n----,---\na,1\n====\n"])
def test_a_fence_or_a_rule_is_no_cell(tmp_path, text):
    assert cells.read(saved(tmp_path, text), UTC) == {"a": CellInfo("a", pci=1)}


def test_a_file_that_comes_later_is_followed(tmp_path):
    inventory = Inventory()
    file = cells.CellsFile(FeedSettings(cells=str(tmp_path / "cells.csv")))
    assert not file.refresh(inventory)
    saved(tmp_path, "cell\na\n", "cells.csv")
    assert file.refresh(inventory) and set(inventory.cells) == {"a"}
