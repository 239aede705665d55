import gzip
import io
import tarfile

import pytest

from femtowatch.feeds import reader
from femtowatch.feeds.storage import byte_streams, spool
from femtowatch.feeds.xml import mro
from femtowatch.topics.errors import InputError
from tests.feeds.reading import T, plain, sample, saved, whole
from tests.feeds.test_files import zipped
from tests.support import writers

SITES = {
    f"MRO_{enb}_{quarter}.xml": sample(20, T + 900 * quarter + enb / 1000, 40, (f"38400-{enb}", "38950-3"))
    for quarter in (1, 0)
    for enb in (7, 8)
}
FILES = {name: writers.mro(reports) for name, reports in SITES.items()}
ALL = sorted(plain(report for reports in SITES.values() for report in reports))
MRS = (
    b'<bulkPmMrDataFile><eNB id="7"><measurement mrName="MR.RSRP"><smr>MR.RSRP.00 MR.RSRP.01</smr>'
    b'<object id="1"><v>4 5</v></object></measurement></eNB></bulkPmMrDataFile>'
)
MRE = writers.mro(sample(5)).replace(b"<object ", b'<object EventType="A3" ')


def tarred(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, member in members.items():
            info = tarfile.TarInfo(f"./day/{name}")
            info.size = len(member)
            archive.addfile(info, io.BytesIO(member))
    return content.getvalue()


@pytest.mark.parametrize("outer", [tarred, lambda x: gzip.compress(tarred(x)), lambda x: zipped(**x)])
@pytest.mark.parametrize(
    "inner", [bytes, gzip.compress, lambda x: zipped(a=x), lambda x: gzip.compress(tarred({"a": x}))]
)
def test_a_bundle_gives_the_reports_of_its_files(tmp_path, monkeypatch, outer, inner):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 1000)
    found = whole(saved(tmp_path, outer({name: inner(content) for name, content in FILES.items()})))
    assert (found.reports, found.refusals) == (ALL, [])


@pytest.mark.parametrize("pack", [bytes, lambda x: gzip.compress(x, 0)])
@pytest.mark.parametrize("into_last", [-512, -200, 100])
def test_a_bundle_that_breaks_off_gives_its_whole_files_and_says_so(tmp_path, pack, into_last):
    content = pack(tarred(FILES))
    found = whole(saved(tmp_path, content[: content.rindex(b"<?xml") + into_last]))
    assert found.reports == [report for report in ALL if report not in plain(SITES["MRO_8_0.xml"])]
    assert ["to its end" in refusal.reason for refusal in found.refusals] == [True]


@pytest.mark.parametrize("inner", [bytes, gzip.compress, lambda x: zipped(a=x)])
def test_a_bundles_files_share_its_limit(tmp_path, monkeypatch, inner):
    monkeypatch.setattr(byte_streams, "FREE_EXPANSION_BYTES", 1 << 18)
    bomb = inner(writers.json_lines(sample(1)) + b" " * (1 << 20))
    with pytest.raises(InputError, match="bomb"):
        whole(saved(tmp_path, gzip.compress(tarred(dict.fromkeys("abcd", bomb)))))


def test_files_that_yield_nothing_are_counted_by_kind(tmp_path):
    others = {"a": MRS, "b": MRE, "LTE_MRE_7_0.xml": FILES["MRO_7_0.xml"], "c": writers.mro([]), "d": b""}
    found = whole(saved(tmp_path, tarred(FILES | others)))
    assert (found.reports, found.refusals) == (ALL, [])
    assert found.skipped == {mro.MRS: 1, mro.MRE: 2, reader.NO_REPORT: 2}
    with pytest.raises(InputError, match=r"no periodic reports.*MRS"):
        whole(saved(tmp_path, MRS))


def test_a_file_that_is_still_being_written_is_refused(tmp_path):
    saved(tmp_path, FILES["MRO_7_0.xml"], "a.xml")
    saved(tmp_path, FILES["MRO_8_0.xml"], "b.xml.part")
    found = whole(tmp_path)
    assert found.reports == plain(SITES["MRO_7_0.xml"])
    assert ["still being written" in refusal.reason for refusal in found.refusals] == [True]
