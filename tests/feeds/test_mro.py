import re

import pytest

from femtowatch.feeds import files
from femtowatch.feeds.tables import columns
from femtowatch.feeds.xml import elements
from femtowatch.topics.errors import InputError
from tests.feeds.reading import T, plain, sample, saved, whole
from tests.support import writers


@pytest.mark.parametrize("vendor", writers.SMR)
@pytest.mark.parametrize("squeeze", [b"\n", b""])
def test_each_vendor_gives_the_same_reports(tmp_path, vendor, squeeze):
    content = writers.mro(sample(9), vendor).replace(b"UTF-8", b"GBK").replace(b"\n", squeeze)
    found = whole(saved(tmp_path, content))
    assert (found.reports, found.refusals) == (plain(sample(9)), [])
    assert set(found.batch.eci) == {87301 * 256 + 1} and len(set(found.batch.phone)) == 3


def test_fdd_neighbours_in_columns_of_their_own_and_an_id_of_enb_and_cell(tmp_path):
    columns = " ".join(f"MR.Lte{cell}{name}" for cell in ("Sc", "Nc", "FddNc") for name in ("Earfcn", "Pci", "RSRP"))
    content = (
        f'<bulkPmMrDataFile><eNB id="9"><measurement><smr>{columns}</smr><object id="9-50" TimeStamp="{T}">'
        "<v>1 2 60 1 3 50 100 4 40</v><v>1 2 60 NIL NIL NIL 100 5 30</v></object>"
        "</measurement></eNB></bulkPmMrDataFile>"
    )
    found = whole(saved(tmp_path, content))
    assert found.reports == [(T, "1-2", {"1-2": -81, "1-3": -91, "100-4": -101, "100-5": -111})]
    assert found.batch.eci.tolist() == [9 * 256 + 50]


def test_index_zero_is_a_level_and_times_are_local(tmp_path):
    report = {"ts": T, "ue": "NIL", "serving": "1-0", "rsrp": {"1-0": -141, "1-2": -44}}
    found = whole(saved(tmp_path, writers.mro([report])), zone="Asia/Shanghai")
    assert found.reports == [(T - 8 * 3600, "1-0", report["rsrp"])]
    assert found.batch.phone.tolist() == [0]


@pytest.mark.parametrize(("good", "bad"), [(b"57 NIL 38950", b"57 38950"), (b"13:00:02.000", b"soon")])
def test_a_bad_object_is_refused_whole_with_its_line(tmp_path, good, bad):
    content = writers.mro(sample(5))
    found = whole(saved(tmp_path, content.replace(good, bad, 1)))
    assert found.reports == plain(sample(5)[:2] + sample(5)[3:])
    assert [b"13:00:02" in content.splitlines()[line - 1] for line in found.refused_lines] == [True]


def test_a_file_that_breaks_off_gives_no_half_report(tmp_path):
    content = writers.mro(sample(6))
    found = whole(saved(tmp_path, content[: content.rindex(b"<v>", 0, content.index(b"</measurement>"))]))
    assert found.reports == plain(sample(5))
    assert ["broken XML" in refusal.reason for refusal in found.refusals] == [True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<!DOCTYPE x [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><bulkPmMrDataFile>&b;</bulkPmMrDataFile>', "entities"),
        ('<!DOCTYPE x SYSTEM "other.dtd"><bulkPmMrDataFile/>', "entities"),
        ("<bulkPmMrDataFile>" + "<a>" * 1000, "nested"),
        ("<bulkPmMrDataFile>" + " " * (3 << 20), "an object of more than"),
        ('<?xml version="1.0"?><html/>', "not MRO"),
        ("<bulkPmMrDataFile><smr>MR.LteNcRSRP</smr><object/></bulkPmMrDataFile>", "lacks MR.LteScEarfcn"),
    ],
    ids=["entity", "dtd", "deep", "long", "other", "columns"],
)
def test_refused_xml(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(elements, "MAX_OBJECT_BYTES", 2 << 20)
    with pytest.raises(InputError, match=cause):
        whole(saved(tmp_path, content))


def test_5g_levels_are_nr_indices(tmp_path):
    columns = "MR.NRScArfcn MR.NRScPci MR.NRScSSRSRP MR.NRNcArfcn MR.NRNcPci MR.NRNcSSRSRP MR.LteNcRSRP"
    content = (
        f'<bulkPmMrDataFile><gNB id="9"><measurement><smr>{columns}</smr>'
        f'<object id="300" AMFUENGAPID="4" TimeStamp="{T}"><v>627264 900 110 627264 5 0 NIL</v>'
        "<v>627264 900 110 627264 6 127 NIL</v></object></measurement></gNB></bulkPmMrDataFile>"
    )
    found = whole(saved(tmp_path, content))
    assert found.reports == [(T, "627264-900", {"627264-900": -47, "627264-5": -157})]
    assert (found.batch.eci.tolist(), found.dropped) == ([9 * 4096 + 300], 1) and found.batch.phone.all()


def test_an_object_with_no_measurement_is_counted_and_no_fault(tmp_path):
    empty = f'<object id="1" TimeStamp="{T}">{2 * ("<v>" + "NIL " * 9 + "</v>")}</object></measurement>'.encode()
    found = whole(saved(tmp_path, writers.mro(sample(3)).replace(b"</measurement>", empty, 1)))
    assert (found.reports, found.refusals, found.skipped) == (plain(sample(3)), [], {columns.NO_MEASUREMENT: 1})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"', b"'"),
        (b"<v>", b"<!-- <v>1 2</v> --><v ><?note > ?>"),
        (b"<v>", b"<v><![CDATA[ ]]>"),
        (b" MmeCode=", b' note="a > b" \n MmeCode = '),
        (b"38400 ", b"3840&#48; "),
        (b"13:00", b"13&#58;00"),
        (b"<bulkPmMrDataFile>", b'<bulkPmMrDataFile xmlns="urn:x">'),
        (b"<bulkPmMrDataFile>", b"<!DOCTYPE bulkPmMrDataFile><bulkPmMrDataFile>"),
        (b"</v>", b"</v><note>1</note>"),
        (b"400 ", b"4<!-- -->00 "),
    ],
)
@pytest.mark.parametrize("block_bytes", [61, 1 << 20])
def test_other_spellings_of_the_same_xml(tmp_path, monkeypatch, old, new, block_bytes):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_bytes)
    found = whole(saved(tmp_path, writers.mro(sample(4)).replace(old, new)))
    assert (found.reports, found.refusals) == (plain(sample(4)), [])


def test_nothing_after_a_fault_in_the_xml_is_used(tmp_path):
    found = whole(saved(tmp_path, writers.mro(sample(6)).replace(b'03.000">', b'03.000"></w>')))
    assert found.reports == plain(sample(3)) and "tag mismatch" in found.refusals[0].reason


def test_an_element_may_have_a_namespace_prefix(tmp_path):
    content = re.sub(rb"<(/?)(?=[a-z])", rb"<\1m:", writers.mro(sample(4))).replace(b"File>", b'File xmlns:m="x">', 1)
    found = whole(saved(tmp_path, content.replace(b"m:v>", b"v>", 4)))
    assert (found.reports, found.refusals) == (plain(sample(4)), [])
