import csv
import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.feeds import files
from femtowatch.topics.errors import InputError
from tests.feeds.reading import T, run, saved, whole

HEADER = "ts,ue,serving,cell,rsrp\n"
ONE = [(T, "a", {"a": -81.5, "b": -104})]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}{T},u,a,a,-81.5\n{T},u,a,b,-104",
        f"sep=;\nExport\n;;\n Time ;UE ID;Serving Cell;Cell;RSRP (dBm)\n{T:.0f},0;u;a;a;−81,5\n;;;;\n{T};u;a;b;-104dBm",
        f"rsrp\tcell\tserving\tts\r-81.5\ta\ta\t{T}\r\r-104\tb\ta\t{T}\r",
        f'"","ts","serving","cell","rsrp"\n"1",{T},"a","a",-81.5\n"2",{T},"a","b",-104\n',
        f'ts,note,serving,cell,rsrp,\n{T},"x, ""y""",a,a,"-81,5",\n{T},, a , b , -104\n',
        f"{HEADER}{T},u,a,a,-81.5\n\ufeff{HEADER}{T},u,a,b,-104\n{T},u,a,b,-90\n",
        f"ts;serving;cell;rsrp\n{T};a;a;(81,5)\n{T};a;b;104-\n",
        "date,time,serving,serving_rsrp,cell,rsrp\n2026-01-01,13:00:00,a,-81.5,b,-104\n",
        f"timestamp,cell,rsrp,cell_1,rsrp_1,cell_2,rsrp_2\n{T},a,-81.5,b,-104\n",
        f"ts,serving,serving_rsrp,Neighbour 1,Neighbour 1 RSRP,nbr2_id,nbr2_rsrp\n{T},a,-81.5,NIL,0,b,-104\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    found = whole(saved(tmp_path, text))
    assert (found.reports, found.refusals, found.dropped) == (ONE, [], 0)


@pytest.mark.parametrize("nothing", ["2147483647", "-1", "0", "-999", "NIL", "-", "Unavailable", "", "null", "inf"])
def test_no_value_drops_that_cell_alone_and_is_counted(tmp_path, nothing):
    found = whole(saved(tmp_path, f"{HEADER}{T},u,a,a,-81.5\n{T},u,a,dead,{nothing}\n{T},u,a,b,-104\n"))
    assert (found.reports, found.dropped) == (ONE, 1)
    assert "dead" not in found.batch.names


@pytest.mark.parametrize(
    ("written", "settings"),
    [
        ("1767272400000", {}),
        ("1767272400000000", {}),
        ("1.767.272.400", {}),
        ("1 767 272 400,0", {}),
        ("1.767272400E+09", {}),
        ("2026-01-01T13:00:00Z", {"zone": "Asia/Shanghai"}),
        ("2026-01-01 14:00:00+01:00", {}),
        ("2026-01-01 21:00", {"zone": "+08:00"}),
        ("20260101140000000", {"zone": "Europe/Berlin"}),
        ("2026.01.01_13.00.00", {}),
        ("2026/1/1 1:00:00 PM", {}),
        ("01.01.2026 13:00:00,000", {}),
        ("1 Jan 2026 13:00", {}),
        ("46023,5416666667", {"time_format": "spreadsheet"}),
        ("01/01/26 13h", {"time_format": "%d/%m/%y %Hh"}),
    ],
)
def test_spellings_of_time(tmp_path, written, settings):
    assert whole(saved(tmp_path, f"ts;serving;cell;rsrp\n{written};a;a;-80"), **settings).batch.ts.tolist() == [T]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}01/02/2026 13:00,u,a,a,-80", "day first or month first"),
        (f"{HEADER}1.76727E+09,u,a,a,-80", "lost digits"),
        (f"{HEADER}{T},4.6E+14,a,a,-80", "lost digits"),
        (f"{HEADER}{T},u,a,a,-80,5", "6 fields"),
        (f"{HEADER}46023.5,u,a,a,-80", ":2: .*day number"),
        (HEADER + "".join(f"{T + n},u,a,a,weak\n" for n in range(300)), "none of the first"),
        (f"ts,serving_pci,pci,rsrp\n{T},1,one,-80", "not a whole number"),
        ("ts,ue,cell,rsrp\n", "no column `serving`"),
        ("ts,serving,cell,level\n", "no column `rsrp`"),
        ("ts,serving,n1_cell,n1_rsrp\n", "no column `serving_rsrp`"),
        ("ts,serving,cell,rsrp,RSRP\n", "two columns"),
    ],
)
def test_what_is_ambiguous_is_not_guessed(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        whole(saved(tmp_path, text))


def test_ids_written_as_floats_are_the_same_cells(tmp_path):
    found = whole(saved(tmp_path, f"{HEADER}{T},u,9311521,9311521.0,-80\n{T},u,9311521.0,0,-90\n"))
    assert found.reports == [(T, "9311521", {"9311521": -80, "0": -90})]


@pytest.mark.parametrize("written", ["7.0100E+04", "7,0100e+04", "70\u00a0100", "７０１００"])
def test_an_id_that_a_spreadsheet_formatted_as_a_number_is_the_same_cell(tmp_path, written):
    assert whole(saved(tmp_path, f"ts;serving;cell;rsrp\n{T};{written};70100;-80")).batch.names == ["70100"]


def test_cells_given_by_pci_take_the_serving_carrier_unless_they_have_their_own(tmp_path):
    header = "ts,serving,serving_earfcn,serving_pci,serving_rsrp,n1_pci,n1_rsrp,n2_earfcn,n2_pci,n2_rsrp,n3_pci,n3_rsrp"
    found = whole(saved(tmp_path, f"{header}\n{T},777,100,1,-80,0,-90,200,2.0,-95,2147483647,-99"))
    assert found.reports == [(T, "100-1", {"100-1": -80, "100-0": -90, "200-2": -95})]
    assert found.batch.eci.tolist() == [777]


def test_reports_of_one_time_with_no_phone_id_stay_apart(tmp_path):
    found = whole(saved(tmp_path, f"ts,serving,cell,rsrp\n{T},a,a,-80\n{T},a,b,-90\n{T},a,a,-81\n{T},a,c,-91\n"))
    assert [rsrp for *_, rsrp in found.reports] == [{"a": -80, "b": -90}, {"a": -81, "c": -91}]


def test_limits_refuse_a_report_and_never_quote_it(tmp_path):
    crowd = "".join(f"{T + 1},u,a,c{n},-90\n" for n in range(300))
    text = (
        f"{HEADER}{T},u,a,a,-81.5\n{T},u,a,b,-104\n{T},{'secret' * 50},a,a,-80\nsecret,u,a,a,-80\n{T},u,,a,-80\n{crowd}"
    )
    found = whole(saved(tmp_path, text))
    assert (found.reports, found.refused_lines) == (ONE, [4, 5, 6, 7])
    assert "secret" not in str(found.refusals)


@pytest.mark.parametrize("block_bytes", [40, 1 << 20])
def test_a_quoted_field_may_hold_line_breaks_and_lines_keep_their_numbers(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_bytes)
    text = f'ts,serving,note,cell,rsrp\n{T},a,"one,\r\n\r\n{T},a,,c,-70",a,-81.5\nsoon,a,,a,-80\n{T},a,5" mast,b,-104\n'
    found = whole(saved(tmp_path, text))
    assert (found.reports, found.refused_lines) == (ONE, [5])


@given(st.lists(st.tuples(st.text('a,"\n ', max_size=5), st.integers(-120, -60)), min_size=1), st.integers(20, 200))
def test_any_note_that_the_csv_module_writes_changes_nothing(tmp_path_factory, rows, block_bytes):
    text = io.StringIO("ts,note,serving,serving_rsrp\n")
    text.read()
    csv.writer(text).writerows((T + at, note, "a", dbm) for at, (note, dbm) in enumerate(rows))
    with mock.patch.object(files, "_BLOCK_BYTES", block_bytes):
        found = whole(saved(tmp_path_factory.getbasetemp(), text.getvalue()))
    assert (found.reports, found.refusals) == ([(T + at, "a", {"a": dbm}) for at, (_, dbm) in enumerate(rows)], [])


@pytest.mark.parametrize("dates", [("12/01/2026", "13/01/2026", "01/02/2026"), ("1/12/26", "1/13/26", "2/1/26")])
def test_one_date_past_the_twelfth_settles_the_order_for_its_table(tmp_path, dates):
    found = whole(saved(tmp_path, HEADER + "".join(f"{date} 13:00,u,a,a,-80\n" for date in dates)))
    assert ((found.batch.ts - T) / 86_400).tolist() == [11, 12, 31]


@pytest.mark.parametrize("carrier", ["0", "", "2147483647"])
def test_a_neighbour_with_no_carrier_is_on_the_serving_cells(tmp_path, carrier):
    for text in (
        f"ts,is_serving,earfcn,pci,rsrp\n{T},no,{carrier},40,-99\n{T},yes,1825,21,-90\n",
        f"ts,serving_earfcn,serving_pci,serving_rsrp,n1_earfcn,n1_pci,n1_rsrp\n{T},1825,21,-90,{carrier},40,-99\n",
    ):
        assert whole(saved(tmp_path, text)).reports == [(T, "1825-21", {"1825-21": -90, "1825-40": -99})]


def test_a_header_alone_is_nothing_to_detect_in(tmp_path):
    assert run("detect", saved(tmp_path, HEADER)).exit_code == 2
    assert "1 × file with no report" in run("inspect", tmp_path).stdout
