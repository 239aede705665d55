import orjson
import pytest

from femtowatch.feeds import files
from femtowatch.feeds.tables import columns
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from tests.feeds.reading import T, published, saved, whole

ONE = [(T, "a", {"a": -80, "b": -95})]
SURVEY = """# Created by Network Survey version=2.0
deviceTime,latitude,recordNumber,groupNumber,eci,earfcn,pci,rsrp,rsrq,servingCell,deviceSerialNumber
2026-01-01T14:00:00.004+01:00,"52,5",1,7,,6200,31,-99.0,-12,false,pixel
2026-01-01T14:00:00.000+01:00,"52,5",2,7,5121,6200,30,-77.0,-9,true,pixel
2026-01-01T14:00:00.009+01:00,"52,5",3,7,,100,31,-104.0,-12,false,pixel
2026-01-01T14:00:05.000+01:00,"52,5",4,8,,6200,31,-98.0,-12,false,pixel
2026-01-01T14:00:10.000+01:00,"52,5",5,9,5122,6200,31,-70.0,-12,true,pixel
"""
GNETTRACK = """\
Timestamp,Cellname,Node,CellID,NetworkTech,Level,PSC,ARFCN,NTech1,NCellName1,NCellid1,NCell1,NARFCN1,NRxLev1
2026.01.01_13.00.00,Hill,20,1,4G,-77,30,6200,4G,Dale,9,31,100,-104
2026.01.01_13.00.01,Hill,20,1,4G,-78,30,6200,3G,,9,44,10700,-90
2026.01.01_13.00.02,Town,8,40001,3G,-70,44,10700,3G,,,45,10700,-90
""".replace(",", "\t")


@pytest.mark.parametrize("block_bytes", [150, 1 << 20])
def test_network_survey(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_bytes)
    found = whole(saved(tmp_path, SURVEY))
    assert found.reports == [
        (T, "6200-30", {"6200-30": -77, "6200-31": -99, "100-31": -104}),
        (T + 10, "6200-31", {"6200-31": -70}),
    ]
    assert (found.batch.eci.tolist(), found.refused_lines) == ([5121, 5122], [6])


def test_true_and_false_are_never_cells(tmp_path):
    found = whole(saved(tmp_path, f"time,cell,rsrp,serving\n{T},b,-95,FALSE\n\n{T},a,-80,TRUE\n"))
    assert (found.reports, found.refusals) == (ONE, [])


def test_gnettrack(tmp_path):
    found = whole(saved(tmp_path, GNETTRACK))
    assert found.reports == [(T, "6200-30", {"6200-30": -77, "100-31": -104}), (T + 1, "6200-30", {"6200-30": -78})]
    assert (found.batch.eci.tolist(), found.refusals) == ([20 * 256 + 1] * 2, [])
    assert found.skipped == {columns.NO_MEASUREMENT: 1}


def test_an_exact_name_beats_an_alias_and_a_stray_cell_id_is_ignored(tmp_path):
    assert whole(saved(tmp_path, f"ts,serving,serving_rsrp,cell_1,n1_cell,n1_rsrp\n{T},a,-80,x,b,-95")).reports == ONE
    assert whole(saved(tmp_path, f"time,Cell ID,serving,serving_rsrp\n{T},3,a,-80")).reports == [(T, "a", {"a": -80})]


def test_columns_give_a_files_own_headers_and_leave_our_own_layout_alone(tmp_path):
    given = {"ts": "时间", "serving": "CellID_1", "serving_rsrp": "Dbm_1", "n1_cell": "CellID_2", "n1_rsrp": "Dbm_2"}
    saved(tmp_path, f"时间,time,CellID_1,DBM 1,CellID_2,Dbm_2,CellID_3\n{T},0,a,-80,b,-95,c", "theirs")
    saved(tmp_path, f"ts,serving,serving_rsrp,n1_cell,n1_rsrp\n{T},a,-80,b,-95", "ours")
    found = whole(tmp_path, columns=given)
    assert (found.reports, found.refusals) == (ONE * 2, [])


@pytest.mark.parametrize(
    ("header", "given", "cause"),
    [
        ("ts,serving,serving_rsrp,cell_1,nbr1_id,rsrp_1", {}, "`n1_cell`, 'cell_1' and 'nbr1_id'"),
        ("ts,IMEI,serving,cell,rsrp", {"ue": "IMEII"}, "no column 'IMEII'"),
        ("ts,serving,cell,Dbm", {"Dbm": "rsrp"}, "ours on the left"),
        ("ts,serving,serving_rsrp,neighbour,level", {}, r"no column `rsrp`.*\[columns\]"),
    ],
)
def test_a_header_in_doubt_is_refused_with_the_columns_named(tmp_path, header, given, cause):
    with pytest.raises(InputError, match=cause):
        whole(saved(tmp_path, header + "\n"), columns=given)


def test_a_table_of_scans(tmp_path):
    found = whole(saved(tmp_path, f"ts,sensor,cell,rsrp\n{T + 1},b,,\n{T},a,b,-90\n{T},a,c,-99\n"))
    assert [(scan.sensor, scan.rsrp) for scan in found.observations] == [("a", {"b": -90, "c": -99}), ("b", {})]
    assert [orjson.loads(value)["sensor"] for *_, value in published(tmp_path, Inventory())] == ["a", "b"]


@pytest.mark.parametrize("given", [{}, {"is_serving": "neighboring", "pci": "psc", "ts": "measured_at"}])
def test_tower_collector_marks_the_neighbours(tmp_path, given):
    text = (
        "cell_id,psc,dbm,measured_at,net_type,neighboring,device,rsrp,arfcn\n"
        f",8,-99,{T},LTE,true,pixel,-99,100\n777,7,-80,{T},LTE,false,pixel,-80,100\n"
        f"888,44,-70,{T + 1},UMTS,false,pixel,,10700\n"
    )
    found = whole(saved(tmp_path, text), columns=given)
    assert (found.reports, found.batch.eci.tolist()) == ([(T, "100-7", {"100-7": -80, "100-8": -99})], [777])
