import json

import pytest

from femtowatch.feeds import tr196
from femtowatch.feeds.json import mapping
from femtowatch.feeds.settings import FeedSettings, ScanMapping
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Scan, TotalPower
from tests.feeds.reading import T, sample, saved, whole

SCANS = [Scan(T, "1850-7", {"1850-12": -104.0, "6300-1": -91.0}, 257), Scan(T + 60, "1850-7", {}, 257)]
FOREIGN = ScanMapping(ts="at", sensor="device.id", neighbours="found", cell="id", rsrp="dbm")


def lines(*messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


def test_scans_and_total_powers_are_read_among_reports(tmp_path):
    first, last = sample(2, step=10)
    scan = {"ts": T + 1, "sensor": "a", "rsrp": {"b": -104, "c": None, "next door": -25}}
    totals = [{"ts": T + 2, "sensor": "a", "band": "x", name: -63.5} for name in ("power_dbm", "power")]
    read = whole(saved(tmp_path, lines(first, scan, *totals, scan | {"ts": T + 3, "rsrp": {}}, last | {"sensor": "a"})))
    total = TotalPower(T + 2, "a", "x", -63.5)
    assert read.observations == [Scan(T + 1, "a", {"b": -104, "next door": -31}), total, total, Scan(T + 3, "a", {})]
    assert (len(read.batch), read.refusals) == (2, [])


@pytest.mark.parametrize("fields", [{"rsrp": {"b": 37}}, {"power": 1e-9}, {}])
def test_what_is_not_in_dbm_is_refused_with_the_reason(tmp_path, fields):
    (refusal,) = whole(saved(tmp_path, lines(*sample(3), {"ts": T, "sensor": "a", **fields}))).refusals
    assert refusal.line == 4 and "dbm" in refusal.reason.lower()


@pytest.mark.parametrize("preset", [None, "oran"])
def test_a_mapping_reads_foreign_scans_beside_our_own_in_files_and_on_kafka(tmp_path, preset):
    text = lines(
        {"at": T, "device": {"id": "a"}, "found": [{"id": "b", "dbm": -104}]},
        {"ts": T + 1, "sensor": "b", "rsrp": {"a": -99}},
        {"at": T + 2, "device": {"id": "a"}, "alive": True},  # no scan, and so not an empty one
        {"at": T + 3, "device": {"id": "a"}, "found": []},
    )
    expected = [Scan(T, "a", {"b": -104}), Scan(T + 1, "b", {"a": -99}), Scan(T + 3, "a", {})]
    read = whole(saved(tmp_path, text), scan_mapping=FOREIGN, preset=preset)
    assert (read.observations, read.refused_lines) == (expected, [3])
    scans, refusals = mapping.observation_decoder(FeedSettings(scan_mapping=FOREIGN))(text.encode().splitlines())
    assert (scans, [refusal.index for refusal in refusals]) == (expected, [2])


def parameters(scan, status="Success"):
    found = {
        "CellConfig.LTE.RAN.Common.CellIdentity": scan.eci,
        "CellConfig.LTE.RAN.RF.EARFCNDL": 1850,
        "CellConfig.LTE.RAN.RF.PhyCellID": 7,
        "REM.LTE.ScanStatus": status,
        "REM.LTE.LastScanTime": f"2026-01-01T13:{int(scan.ts - T) // 60:02}:00Z",
        "REM.LTE.CellNumberOfEntries": len(scan.rsrp),
    }
    for number, (cell, dbm) in enumerate(scan.rsrp.items(), 1):
        names = "EUTRACarrierARFCN", "PhyCellID", "RSRP", "RSRQ"
        values = *cell.split("-"), int(dbm), -11
        found |= {f"REM.LTE.Cell.{number}.RF.{name}": value for name, value in zip(names, values, strict=True)}
    return {f"Device.Services.FAPService.1.{name}": value for name, value in found.items()}


def each(form):
    return lambda dump: "".join(form.format(*pair) for pair in dump.items())


STYLES = {
    "equals": each("{} = {}\n"),
    "quoted, with CRLF": each('{}="{}"\r\n'),
    "colon": each("{}: {}\n"),
    "spaces": each("{}   {}\n"),
    "CSV": each("{},{},xsd:string\n"),
    "semicolons": each('"{}";"{}"\n'),
    "tabs": each("{}\t{}\tstring\n"),
    "lower case": lambda dump: each("{}={}\n")(dump).lower(),
    "XML": each(
        '<ParameterValueStruct>\n<Name>{}</Name>\n<Value xsi:type="xsd:string">{}</Value></ParameterValueStruct>'
    ),
    "JSON Lines": lambda dump: json.dumps(dump) + "\n",
    "indented JSON": lambda dump: json.dumps(dump, indent=1),
    "JSON pairs": lambda dump: json.dumps([{"name": name, "value": value} for name, value in dump.items()]),
}


@pytest.mark.parametrize("style", STYLES)
def test_a_tr196_dump_gives_its_scans_however_it_is_written(tmp_path, style):
    read = whole(saved(tmp_path, "".join(STYLES[style](parameters(scan)) for scan in SCANS)))
    assert (read.observations, read.refusals) == (SCANS, [])


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_how_a_dump_is_cut_into_blocks_changes_nothing(size):
    text = "".join(STYLES["XML"](parameters(scan)) for scan in SCANS * 2).encode()
    blocks = [text[at : at + size] for at in range(0, len(text), size)]
    assert [scan for piece in tr196.pieces(blocks, ReportDecoder()) for scan in piece.observations] == SCANS * 2


@pytest.mark.parametrize(
    ("dump", "reason"),
    [
        (parameters(SCANS[0], "Error_TIMEOUT"), "ScanStatus"),
        (dict(list(parameters(SCANS[0]).items())[:-4]), "is missing"),
        (dict(list(parameters(SCANS[0]).items())[:-2]), "lacks"),
        (dict(list(parameters(SCANS[0]).items())[3:]), "whose"),
    ],
)
def test_a_failed_or_partial_scan_is_refused(tmp_path, dump, reason):
    read = whole(saved(tmp_path, STYLES["equals"](parameters(SCANS[1])) + STYLES["equals"](dump)))
    assert read.observations == SCANS[1:]
    assert reason in read.refusals[0].reason
