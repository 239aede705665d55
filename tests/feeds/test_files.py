import gzip
import io
import os
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import orjson
import pytest

from femtowatch.feeds import files
from femtowatch.feeds.storage import byte_streams
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.feeds.reading import T, plain, published, run, sample, saved, whole
from tests.support import operator_towns, writers

OBSERVATION = {"ts": T + 1.5, "sensor": "a", "band": "2500", "power": 1.9, "gains": {"b": 0.4}}
WRITERS = [writers.json_lines, writers.long_csv, writers.wide_csv, writers.european_csv, writers.mro]


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_one_feed_in_every_spelling_gives_the_same_alarms(tmp_path):
    reports = writers.as_dicts(operator_towns.town()[0])
    spellings = {
        "gzipped": gzip.compress(writers.json_lines(reports), 1),
        "milliseconds": writers.json_lines(report | {"ts": round(report["ts"] * 1000)} for report in reports),
        "csv": writers.long_csv(reports),
        "titled": b"Measurement export\n\n" + writers.long_csv(reports),
        "european": writers.european_csv(reports),
    }
    expected = run("detect", saved(tmp_path, writers.json_lines(reports))).stdout
    assert expected.count('"raised"') >= 2
    for name, content in spellings.items():
        assert run("detect", saved(tmp_path, content)).stdout == expected, name


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("block_bytes", [97, 1 << 20])
def test_where_blocks_end_changes_nothing(tmp_path, monkeypatch, write, block_bytes):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_bytes)
    found = whole(saved(tmp_path, write(sample(30))))
    assert (found.reports, found.refusals) == (plain(sample(30)), [])
    assert len(set(found.batch.phone)) == 3


def test_files_of_all_formats_and_packings_merge_by_time(tmp_path):
    parts = [sample(200, T + n / 8) for n in range(5)]
    packings = [bytes, gzip.compress, lambda x: zipped(a=x), lambda x: zipped(a=zipped(b=x)), gzip.compress]
    (tmp_path / "deeper").mkdir()
    for n, (write, pack) in enumerate(zip(WRITERS, packings, strict=True)):
        saved(tmp_path, pack(write(parts[n])), f"deeper/{n}" if n % 2 else str(n))
    assert whole(tmp_path).reports == sorted(plain(report for part in parts for report in part))


def test_a_file_keeps_its_own_order_and_a_wrong_clock_holds_nothing_back(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 2000)
    rng = random.Random(1)
    shuffled = [report | {"ts": report["ts"] - rng.randrange(30), "serving": "one"} for report in sample(600)]
    for at in (0, 21, 22, 300):
        shuffled[at]["ts"] += 1e6
    saved(tmp_path, writers.json_lines(shuffled), "a")
    saved(tmp_path, writers.json_lines(sample(600)), "b")
    found = whole(tmp_path)
    assert [report for report in found.reports if report[1] == "one"] == plain(shuffled)
    sane = found.batch.ts[found.batch.ts < T + 1e5]
    assert (np.maximum.accumulate(sane) - sane).max() <= 30


def test_many_overlapping_files_are_read_with_none_left_open(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 4000)
    for n in range(250):
        saved(tmp_path, gzip.compress(writers.json_lines(sample(180, T + n / 256)), 1), f"{n}.gz")
    before = len(list(Path("/dev/fd").iterdir()))
    times = []
    for chunk in files.read([tmp_path]):
        assert len(list(Path("/dev/fd").iterdir())) <= before
        times.append(chunk.reports.ts)
    assert len(times) > 1 and len(ts := np.concatenate(times)) == 250 * 180 and (np.diff(ts) > 0).all()


def test_a_simulators_folder_reads_as_it_is(tmp_path):
    saved(tmp_path, writers.json_lines(sample(4)), "reports.jsonl")
    saved(tmp_path, writers.json_lines([OBSERVATION]), "observations.jsonl")
    for name in ("cells.csv", "truth.json", "alarms.jsonl", ".hidden"):
        saved(tmp_path, "cell\na\n", name)
    found = whole(tmp_path, tmp_path / "reports.jsonl")
    assert (found.reports, len(found.observations), found.refusals) == (plain(sample(4)), 1, [])


def test_reports_and_observations_share_a_file(tmp_path):
    first, second = sample(2)
    lines = writers.json_lines([first, OBSERVATION, OBSERVATION | {"power": "x"}]) + b"\n \n[]\n" + orjson.dumps(second)
    found = whole(saved(tmp_path, lines))
    assert (found.reports, [o.power for o in found.observations]) == (plain([first, second]), [1.9])
    assert found.refused_lines == [3, 6] and "power" in found.refusals[0].reason


@pytest.mark.parametrize("write", [writers.json_lines, writers.wide_csv])
@pytest.mark.parametrize("bad", [b"x" * 5_000_000, b'"unclosed', b"\xff\xfe\x00", b"[" * 3000], ids=len)
def test_a_bad_line_costs_only_that_line(tmp_path, write, bad):
    lines = write(sample(6)).splitlines()
    found = whole(saved(tmp_path, b"\r\n".join([*lines[:3], bad, *lines[3:]])))
    assert (found.reports, found.refused_lines) == (plain(sample(6)), [4])


def test_a_bad_first_line_does_not_hide_the_format(tmp_path):
    found = whole(saved(tmp_path, b'[{"ts": 1}]\n' + writers.json_lines(sample(3))))
    assert (found.reports, found.refused_lines) == (plain(sample(3)), [1])


def test_a_file_that_cannot_be_used_is_named_and_the_others_go_on(tmp_path):
    saved(tmp_path, writers.json_lines(sample(5)), "good")
    saved(tmp_path, "Dear reader", "notes.txt")
    saved(tmp_path, b"PK\x03\x04 broken", "x.zip")
    found = whole(tmp_path)
    assert found.reports == plain(sample(5))
    assert sorted(Path(refusal.file).name for refusal in found.refusals) == ["notes.txt", "x.zip"]
    with pytest.raises(InputError, match=r"notes\.txt: not JSON Lines"):
        whole(tmp_path / "notes.txt", tmp_path / "x.zip")


def test_a_gzip_file_that_breaks_off_gives_what_it_has(tmp_path):
    packed = gzip.compress(writers.json_lines(sample(3000)))
    found = whole(saved(tmp_path, packed[: len(packed) // 2]))
    assert len(found.reports) > 1000 and found.reports == plain(sample(len(found.reports)))
    assert ["to its end" in refusal.reason for refusal in found.refusals] == [True]


@pytest.mark.parametrize("pack", [gzip.compress, lambda x: zipped(a=x), lambda x: zipped(a=gzip.compress(x))])
def test_a_compression_bomb_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(byte_streams, "FREE_EXPANSION_BYTES", 1 << 18)
    with pytest.raises(InputError, match="bomb"):
        whole(saved(tmp_path, pack(writers.json_lines(sample(1)) + b" " * (4 << 20))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (orjson.dumps(sample(3)), "one object per line"),
        (zipped(**{"[Content_Types].xml": "x"}), "workbook"),
        (zipped(a=zipped(b=zipped(c="x"))), "nested"),
        (writers.json_lines([{"hello": 1}] * 2000), "nearly all bad"),
    ],
    ids=["document", "workbook", "nested", "foreign"],
)
def test_what_is_no_feed_gets_a_message_that_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        whole(saved(tmp_path, content))


def test_a_missing_path_and_an_empty_folder_are_errors(tmp_path):
    for path, cause in ((tmp_path / "nothing", "no such file"), (tmp_path, "no feed files")):
        with pytest.raises(InputError, match=cause):
            whole(path)


@pytest.mark.parametrize("write", [writers.json_lines, writers.long_csv])
@pytest.mark.parametrize(("unit", "offset"), [("lte-index", 141), ("nr-index", 157)])
def test_indices_are_asked_about_and_then_read(tmp_path, write, unit, offset):
    indexed = [r | {"rsrp": {cell: dbm + offset for cell, dbm in r["rsrp"].items()}} for r in sample(9)]
    with pytest.raises(InputError, match="Are they indices"):
        whole(saved(tmp_path, write(indexed)))
    assert whole(tmp_path, unit=unit).reports == plain(sample(9))
    with pytest.raises(InputError, match="Are they dBm"):
        whole(saved(tmp_path, write(sample(9))), unit=unit)


def test_a_pipe_gives_each_line_as_it_comes():
    program = (
        "from femtowatch.feeds import files\nfor chunk in files.read(['-']): print(chunk.reports.ts[0], flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for report in sample(2):
            os.write(child.stdin.fileno(), writers.json_lines([report]))
            assert float(child.stdout.readline()) == report["ts"]


@pytest.mark.parametrize("write", WRITERS)
def test_messages_are_ours_and_keyed_by_area(tmp_path, write):
    saved(tmp_path, write(sample(3)), "a")
    saved(tmp_path, writers.json_lines([OBSERVATION, sample(1, T + 9)[0] | {"area": "own"}]), "b")
    inventory = Inventory({"fap": CellInfo("fap", area="north", earfcn=38400, pci=1)})
    sent = published(tmp_path, inventory)
    assert [(topic, key) for _, topic, key, _ in sent] == [
        *[("reports", b"north")] * 2,
        ("observations", b"2500"),
        ("reports", b"north"),
        ("reports", b"own"),
    ]
    reports = [orjson.loads(value) for _, _, key, value in sent if key == b"north"]
    assert plain(reports) == plain(sample(3)) and len({report["ue"] for report in reports}) == 3


def test_a_folder_of_sites_quarter_hour_files_is_read_whole_and_in_order_of_time(tmp_path):
    """As base stations write them: gzipped, in any order within a file, and some with no report."""
    rng = random.Random(3)
    sent = []
    for enb, vendor in enumerate(writers.SMR, 500):
        for quarter in range(4):
            reports = sample(0 if quarter == enb % 4 else 60, T + 900 * quarter, 14, (f"38400-{enb}", "38950-3"))
            rng.shuffle(reports)
            saved(tmp_path, gzip.compress(writers.mro(reports, vendor, enb)), f"MRO_{enb}_{quarter}.xml.gz")
            sent += plain(reports)
    found = whole(tmp_path)
    assert (found.refusals, found.dropped) == ([], 0)
    assert found.reports == sorted(sent, key=lambda report: report[:2])


@pytest.mark.parametrize("write", [writers.json_lines, writers.long_csv, writers.wide_csv])
def test_a_placeholder_for_a_cell_id_is_dropped_and_counted(tmp_path, write):
    reports = [report | {"rsrp": report["rsrp"] | {"2147483647": -99}} for report in sample(4)]
    found = whole(saved(tmp_path, write(reports)))
    assert (found.reports, found.dropped, found.refusals) == (plain(sample(4)), 4, [])


def test_nan_as_python_writes_it_drops_only_that_cell(tmp_path):
    line = f'{{"ts": {T}, "serving": "NaN \\" NaN", "rsrp": {{"a": -80, "b": NaN, "c": -Infinity}}}}'
    found = whole(saved(tmp_path, line))
    assert (found.reports, found.dropped) == ([(T, 'NaN " NaN', {"a": -80})], 2)
