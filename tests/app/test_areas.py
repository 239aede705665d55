import csv
from datetime import UTC

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from femtowatch import areas
from femtowatch.cli import cli
from femtowatch.feeds.sheets import cells
from femtowatch.processors.areas import AREA_CELLS
from femtowatch.streams.kafka.keys import area_names, partition_of
from femtowatch.topics import wire
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Report
from tests.feeds.reading import T, published
from tests.support.writers import json_lines


def villages(count, size, name="{}.{}x".format):
    """In each, every cell hears the next two. The first cell of each also hears the next village, faintly."""
    return [
        {"ts": T, "serving": name(v, c), "rsrp": {name(v, (c + k) % size): -70 - 10 * k for k in range(3)} | far}
        for v in range(count)
        for c in range(size)
        for far in [{name((v + 1) % count, 0): -120} if c == 0 else {}]
    ]


def batch(reports):
    return ReportDecoder().build([Report(**report) for report in reports])[0]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(reports, *options, status=0):
        (tmp_path / "feed.jsonl").write_bytes(json_lines(reports))
        result = CliRunner().invoke(cli, ["areas", "feed.jsonl", "--partitions=3", "--out=out.csv", *options])
        assert result.exit_code == status, result.output
        return result.output if status else cells.read(tmp_path / "out.csv", UTC)

    return run


def test_each_village_gets_a_partition_from_our_producers(run):
    inventory = Inventory(run(villages(3, 8)))
    sent = published("feed.jsonl", inventory)
    homes = np.reshape([partition_of(key, 3) for _, _, key, _ in sent], (3, 8))
    assert sorted(map(set, homes.tolist()), key=min) == [{0}, {1}, {2}]


def test_partitions_are_balanced_by_traffic_and_cut_into_small_areas():
    reports = villages(4, 100)
    found = areas.find([batch(reports), batch(reports[:100] * 2)], Inventory(), 2)
    homes = [{partition_of(found.by_cell[f"{v}.{c}x"].encode(), 2) for c in range(100)} for v in range(4)]
    assert homes[0] != homes[1] == homes[2] == homes[3]
    assert found.busiest == pytest.approx(1) and found.kept > 0.999
    assert max(np.unique(list(found.by_cell.values()), return_counts=True)[1]) <= 1.2 * AREA_CELLS


@given(st.lists(st.lists(st.integers(0, 15), min_size=1, max_size=4), min_size=1, max_size=30), st.integers(1, 20))
def test_every_cell_gets_an_area_however_the_feed_is_cut(heard, partitions):
    reports = [{"ts": T, "serving": f"c{ids[0]}", "rsrp": {f"c{n}": -70 - n for n in ids}} for ids in heard]
    found = areas.find([batch([report]) for report in reports], Inventory(), partitions)
    assert found.by_cell.keys() == {f"c{n}" for ids in heard for n in ids}


@pytest.mark.parametrize("partitions", [1, 12, 255])
def test_producers_and_the_rekeying_stage_agree_on_each_name(partitions):
    homes = [*range(partitions), 0, 0]
    names = area_names(homes, partitions)
    assert len(set(names)) == len(homes)
    assert [wire.shard_of(name, partitions) for name in names] == homes
    assert [partition_of(name.encode(), partitions) for name in names] == homes


def test_the_users_inventory_keeps_all_that_it_said(run, tmp_path):
    own = '\ufeffOur cells\nCell ID;Area;Lat;Lon;Owner\n0.0x;North;52,5;13,4;"Meyer; Sons"\n\nspare;South\n'
    (tmp_path / "own.csv").write_text(own)
    found = run(villages(3, 8), "--cells=own.csv")
    assert (found["0.0x"].lat, found["0.0x"].other) == (52.5, {"Owner": "Meyer; Sons", "former_area": "North"})
    assert found["0.0x"].area == found["0.1x"].area != "North"
    assert found["spare"].area == "South" and len(found) == 25
    assert (tmp_path / "out.csv").read_text().startswith("\ufeffOur cells\nCell ID;Area;")
    assert run(villages(3, 8), "--cells=out.csv") == found
    assert "exists" in run(villages(3, 8), status=2)


def test_new_cells_join_the_areas_that_are_kept(run):
    before = run(villages(3, 8))
    after = run(villages(3, 12), "--cells=out.csv", "--keep")
    assert before.items() <= after.items()
    assert all(info.area == before[f"{cell[0]}.0x"].area for cell, info in after.items()) and len(after) == 36


def test_pcis_are_resolved_by_the_inventory_and_never_listed(run, tmp_path):
    reports = villages(3, 8, lambda village, cell: f"100-{village * 8 + cell}")
    assert "only by carrier and PCI" in run(reports, status=2)
    (tmp_path / "own.csv").write_text("cell,earfcn,pci\n" + "".join(f"c{n},100,{n}\n" for n in range(23)))
    found = run(reports, "--cells=own.csv")
    assert found.keys() == {f"c{n}" for n in range(23)}
    assert [len({found[f"c{n}"].area for n in range(at, at + 7)}) for at in (0, 8, 16)] == [1, 1, 1]


def test_an_id_that_a_spreadsheet_would_run_is_not_written(run, tmp_path):
    run([*villages(3, 8), {"ts": T, "serving": "=1+1", "rsrp": {"0.0x": -80, 'a,"b': -90}}])
    listed = [row[0] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert 'a,"b' in listed and "=1+1" not in listed
