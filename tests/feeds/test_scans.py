import json

import msgspec
import pytest

from femtowatch.feeds import files, tr196
from femtowatch.feeds.json import mapping
from femtowatch.feeds.settings import FeedSettings, ScanMapping
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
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
    scans, refusals = mapping.ObservationDecoder(FeedSettings(scan_mapping=FOREIGN))(text.encode().splitlines())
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
    "lines that end in CR": each("{} = {}\r"),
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


def cwmp(method, dump):
    return f"<soap:Envelope><cwmp:{method}>{STYLES['XML'](dump)}</cwmp:{method}></soap:Envelope>\n"


@pytest.mark.parametrize("answer_says_whose", [True, False])
def test_an_inform_with_only_the_time_of_a_scan_is_no_scan(tmp_path, answer_says_whose):
    log = ""
    for scan in SCANS:
        dump = dict(sorted(parameters(scan).items()))
        inform = {name: value for name, value in dump.items() if "CellConfig" in name or "LastScanTime" in name}
        answer = {name: value for name, value in dump.items() if answer_says_whose or "REM" in name}
        log += cwmp("Inform", inform) * 2 + cwmp("GetParameterValuesResponse", answer)
    read = whole(saved(tmp_path, log))
    assert (read.observations, read.refusals, read.skipped) == (SCANS, [], {tr196.scans.NO_SCAN: 4})


def test_an_answer_is_not_given_to_a_device_that_told_of_another_scan(tmp_path):
    inform = {name: value for name, value in parameters(SCANS[1]).items() if "Config" in name or "Time" in name}
    answer = {name: value for name, value in parameters(SCANS[0]).items() if "REM" in name}
    with pytest.raises(InputError, match="whose"):
        whole(saved(tmp_path, cwmp("Inform", inform) + cwmp("GetParameterValuesResponse", answer)))


def nested(dump):
    device = {"_id": "one"}
    for name, value in sorted(dump.items()):
        place = device
        for step in name.split("."):
            place = place.setdefault(step, {"_object": True})
        place |= {"_object": False, "_value": value}
    return device


def one_device(dump):
    rows = (f'{name},false,true,"{value}",xsd:string,2026-02-02T00:00:00Z,,\n' for name, value in sorted(dump.items()))
    return "Parameter,Object,Writable,Value,Value type,Timestamp,Notification,Access list\n" + "".join(rows)


DUMPS = list(map(parameters, SCANS))
OTHERS = {f"Device.Bridging.Bridge.1.Port.{number}.Enable": "true" for number in range(400)}
GENIEACS = {
    "one device": "".join(one_device(dump | OTHERS) for dump in DUMPS),
    "one device, with its columns reversed": "Export\n"
    + "".join(",".join(line.split(",")[::-1]) + "\n" for dump in DUMPS for line in one_device(dump).splitlines()),
    "devices": "".join(
        ",".join(f'"{row.get(name, "")}"' for name in ["ID", *DUMPS[0]]) + "\r\n"
        for row in [{name: name for name in ["ID", *DUMPS[0]]}, *DUMPS]
    ),
    "API": json.dumps([nested(dump | OTHERS) for dump in DUMPS]),
    "API, indented": json.dumps(list(map(nested, DUMPS)), indent=2),
    "API, as lines": lines(*map(nested, DUMPS)),
}


@pytest.mark.parametrize("form", GENIEACS)
def test_genieacs_exports(tmp_path, monkeypatch, form):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 5000)
    read = whole(saved(tmp_path, GENIEACS[form]))
    assert (read.observations, read.refusals) == (SCANS, [])


def test_a_scan_may_come_late_among_a_devices_parameters(tmp_path):
    assert whole(saved(tmp_path, STYLES["equals"](OTHERS | DUMPS[0]))).observations == SCANS[:1]


@pytest.mark.parametrize(
    "write",
    [
        lambda scans: "".join(STYLES["equals"](parameters(scan)) for scan in scans),
        lambda scans: lines(*msgspec.to_builtins(scans)),
        lambda scans: lines(*({"at": s.ts, "id": s.sensor, "found": s.rsrp} for s in scans)),
        lambda scans: (
            "ts,sensor,cell,rsrp\n"
            + "".join(f"{s.ts},{s.sensor},{cell},{dbm}\n" for s in scans for cell, dbm in s.rsrp.items() or [("", "")])
        ),
    ],
    ids=["TR-196", "JSON", "mapped", "CSV"],
)
def test_a_scan_with_no_measurement_is_not_one_that_heard_nothing(tmp_path, write):
    text = write([*SCANS, Scan(T + 120, "1850-7", {"1850-12": -1040, "6300-1": -910}, 257)])
    mapped = ScanMapping(ts="at", sensor="id", neighbours="found") if '"found"' in text else None
    read = whole(saved(tmp_path, text), scan_mapping=mapped)
    assert [scan.rsrp for scan in read.observations] == [scan.rsrp for scan in SCANS]
    assert ["no level in the scan" in refusal.reason for refusal in read.refusals] == [True]
