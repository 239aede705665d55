"""An operator's own topic in, written by a client that is not ours, and their alarm format out."""

import shutil
import subprocess
from datetime import UTC, datetime

import orjson
import pytest

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.topics import catalog
from tests.support.harness import metric, start
from tests.support.kafka import Kafka, unavailable, wait_until
from tests.support.schemas import validator
from tests.support.ves import check_fault_event

PHONES_PER_MESSAGE = 3


def kcat(kafka, topic, lines, *options):
    if not shutil.which("kcat"):
        unavailable("kcat is not installed")
    subprocess.run(["kcat", "-P", "-b", kafka.address, "-t", kafka.name(topic), *options], input=lines, check=True)


def oran_message(reports):
    def phone(report):
        serving = report["serving"]
        heard = report["rsrp"]
        neighbours = [
            {"nbCellIdentity": c, "nbCellRfReport": {"rsrp": dbm}} for c, dbm in heard.items() if c != serving
        ]
        own = {"ue-id": report["ue"], "nrCellIdentity": serving, "servingCellRfReport": {"rsrp": heard[serving]}}
        return own | {"neighbourCellList": neighbours}

    stamp = datetime.fromtimestamp(reports[-1]["ts"], UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")
    return orjson.dumps({"ueMeasReport": {"measTimeStampRf": stamp, "ueMeasReportList": list(map(phone, reports))}})


def test_o_ran_messages_with_many_phones_and_other_fields_are_all_taken(kafka):
    def message(step):
        radio = {"rsrp": -90.123456789 - step % 5, "rsrq": -10.5, "rssinr": 12.25}
        heard = [{"nbCellIdentity": f"c{n}/N78", "nbCellRfReport": radio} for n in range(2, 7)]
        own = {"nrCellIdentity": "c1/B3", "servingCellRfReport": radio, "neighbourCellList": heard, "prb_usage": 40}
        phones = [own | {"ue-id": f"Tram-{n}"} for n in range(4)]
        stamp = f"2026-01-01T13:00:{step // 2:02}.{step % 2 * 500:03}"
        return orjson.dumps({"ueMeasReport": {"du-id": 7, "measTimeStampRf": stamp, "ueMeasReportList": phones}})

    lines = b"\n".join(map(message, range(100)))
    reports = 400
    topic = f"{kafka.prefix}.theirs"
    kafka.create(topic)
    kcat(kafka, topic, lines)
    worker = start(kafka, "--source-topic", topic, "--preset=oran")
    wait_until(lambda: metric(worker, "messages_total", stage="fap") == reports, f"all {reports} reports")
    assert metric(worker, "dead_letters_total") == metric(worker, "ignored_total", stage="fap") == 0
    assert worker.stop() == 0
    assert kafka.read(catalog.DEAD_LETTERS) == []


@pytest.fixture(scope="module")
def ves_events(broker_address, tmp_path_factory):
    """From a town's feed in O-RAN's format, with no key, on three partitions. With the town's faults."""
    run = simulate(PRESETS["tiny"], seed=1)
    reports = [orjson.loads(line) for stretch in run for line in report_lines(stretch.reports)]
    messages = [
        oran_message(reports[at : at + PHONES_PER_MESSAGE]) for at in range(0, len(reports), PHONES_PER_MESSAGE)
    ]
    with Kafka(broker_address, tmp_path_factory.mktemp("oran")) as kafka:
        topic = f"{kafka.prefix}.theirs"
        ves = f"{kafka.prefix}.SEC_FAULT_OUTPUT"
        kafka.create(topic, partitions=3)
        kcat(kafka, topic, b"\n".join(messages), "-X", "sticky.partitioning.linger.ms=0")
        assert {(record.partition, record.key) for record in kafka.records(topic)} == {(n, None) for n in range(3)}
        start(kafka, "--source-topic", topic, "--preset=oran", "--ves-topic", ves)
        events = kafka.read(ves, until=lambda events: len(events) >= 2 * len(run.faults))
        assert kafka.read(catalog.DEAD_LETTERS) == []
    kafka.delete_topics()
    return events, run.faults


def test_each_outage_is_a_ves_raise_and_then_its_clear(ves_events):
    events, faults = ves_events
    for fault in faults:
        ours = [event["event"] for event in events if event["event"]["commonEventHeader"]["sourceName"] == fault.cell]
        raised, cleared = (event["commonEventHeader"] for event in ours)
        assert [event["faultFields"]["eventSeverity"] == "NORMAL" for event in ours] == [False, True]
        assert (cleared["eventId"], cleared["sequence"]) == (raised["eventId"], raised["sequence"] + 1)
        assert cleared["startEpochMicrosec"] == raised["startEpochMicrosec"]
        assert fault.start < raised["lastEpochMicrosec"] / 1e6 < fault.end <= cleared["lastEpochMicrosec"] / 1e6


def test_they_are_valid_ves(ves_events):
    for event in ves_events[0]:
        check_fault_event(event)


def test_any_compression_is_read_and_a_dead_letter_passes_its_schema(kafka):
    report = b'{"ts": 1767272400.12, "ue": "ue-17", "serving": "a", "rsrp": {"a": -81}}\n'
    kafka.create(catalog.REPORTS)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        kcat(kafka, catalog.REPORTS, report * 50, "-z", codec, "-X", "linger.ms=100")
    kcat(kafka, catalog.REPORTS, b'{"ts": 1767272401, "ue": "ue-17"}')
    worker = start(kafka)
    [letter] = kafka.read(catalog.DEAD_LETTERS, until=len)
    validator("dead-letter").validate(letter)
    assert (letter["offset"], metric(worker, "messages_total", stage="fap")) == (200, 200)
