"""Against Apicurio's registry, with messages that Confluent's client wrote."""

import asyncio
import base64
import shutil
import time

import orjson
import pytest
from confluent_kafka import Producer

from femtowatch.feeds.json import mapping
from femtowatch.feeds.settings import FeedSettings
from femtowatch.streams.registry import lookups
from femtowatch.streams.registry.client import Client, Unavailable
from femtowatch.streams.registry.settings import PASSWORD_VARIABLE, RegistrySettings
from femtowatch.streams.settings import TLS_KEY_PASSWORD_VARIABLE
from femtowatch.topics import catalog
from tests.feeds.reading import plain, sample
from tests.support import framed, harness, secured
from tests.support.framed import AVRO_REPORT, AVRO_REPORT_2, PROTO_REPORT, header, record
from tests.support.kafka import require_own_broker, unavailable, wait_until
from tests.support.operator_towns import contents
from tests.support.registry import Gateway, Registry


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    require_own_broker()
    if not shutil.which("mvn"):
        unavailable("the registry comes through Maven, and `mvn` is not on PATH")
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


def as_avro(registry, reports, topic):
    """With a change of schema half-way."""
    half = len(reports) // 2
    whole = [report | {"rsrp": {c: int(dbm) for c, dbm in report["rsrp"].items()}} for report in reports[:half]]
    first = framed.avro(registry.url, AVRO_REPORT, whole, topic)
    return first + framed.avro(registry.url, AVRO_REPORT_2, reports[half:], topic)


def as_protobuf(registry, reports, topic):
    """Python's client registers a descriptor, and Java's the source: half are of each."""
    payloads = framed.protobuf(registry.url, reports, topic)
    half = len(reports) // 2
    source = header(registry.register(f"{topic}-source", PROTO_REPORT, "PROTOBUF"))
    return payloads[:half] + [source + payload[5:] for payload in payloads[half:]]


def test_avro_and_protobuf_give_the_reports_and_unknown_ids_are_refused(registry):
    reports = sample(20)
    registry.register("levels", record("Levels", a="int"))
    referring = record("R", ts="long", serving="string", rsrp="Levels")
    referring = header(registry.register("referring", referring, references=[("Levels", "levels")]))
    payloads = [
        *as_avro(registry, reports, "a"),
        *as_protobuf(registry, reports, "p"),
        referring + b"\x02\x02a\x9f\x01",
    ]
    payloads += [header(number) + b"\0" for number in (0, 999, 2**32 - 1)]

    async def look_up():
        async with asyncio.TaskGroup() as tasks:
            found = lookups.start(RegistrySettings(registry.url), False, tasks.create_task)
            assert found.readable(payloads) == 0
        assert found.readable(payloads) == len(payloads)
        return found.schemas

    batch, refusals = mapping.StreamDecoder(FeedSettings(), schemas=asyncio.run(look_up())).decode(payloads)
    assert contents(batch) == [*plain(reports), *plain(reports), (1.0, "a", {"a": -80})]
    assert [refusal.reason for refusal in refusals] == [
        "schema 0: the registry has no such schema",
        "schema 999: the registry has no such schema",
        "schema -1: no schema has a negative id",
    ]


@pytest.mark.chaos
def test_tls_and_logins_and_that_a_wrong_setting_is_not_taken_for_a_missing_schema(registry, tmp_path, monkeypatch):
    def schema(url, **given):
        files = {"tls_ca_file": "ca.pem", "tls_cert_file": "client.pem", "tls_key_file": "client.key"}
        given = (files if url.startswith("https") else {}) | given
        settings = RegistrySettings(url, **{f"schema_registry_{name}": value for name, value in given.items()})
        return orjson.loads(asyncio.run(Client(settings).schema(number)).text)

    number = registry.register("secured", AVRO_REPORT)
    secured.make_certificates(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(TLS_KEY_PASSWORD_VARIABLE, secured.KEY_PASSWORD)
    (tmp_path / "password").write_text(f"{secured.PASSWORD}\n")
    (tmp_path / "token").write_text("a.b.c\n")
    with pytest.raises(Unavailable, match="check the path"):
        schema(f"{registry.url}/wrong")
    with Gateway(registry, tmp_path, "Bearer a.b.c") as gateway:
        assert schema(gateway.url, token_file="token")["name"] == "Report"
        gateway.authorization = f"Basic {base64.b64encode(f'worker:{secured.PASSWORD}'.encode()).decode()}"
        assert schema(gateway.url, username="worker", password_file="password")["name"] == "Report"
        monkeypatch.setenv(PASSWORD_VARIABLE, secured.PASSWORD)
        assert schema(gateway.url, username="worker")["name"] == "Report"
        for wrong, why in [
            ({"username": "guest"}, "check the login"),
            ({"tls_ca_file": "stranger.pem"}, "CERTIFICATE_VERIFY_FAILED"),
            ({"tls_cert_file": None, "tls_key_file": None}, None),
        ]:
            with pytest.raises(Unavailable, match=why):
                schema(gateway.url, **{"username": "worker"} | wrong)


@pytest.mark.chaos
@pytest.mark.parametrize("encode", [None, as_avro, as_protobuf])
def test_one_feed_gives_the_same_alarms_as_json_avro_and_protobuf(kafka, registry, encode):
    feed = harness.Feed(kafka, harness.town_lines())
    topic = f"{kafka.prefix}.theirs"
    kafka.produce(topic, encode(registry, list(map(orjson.loads, feed.lines)), topic) if encode else feed.lines)
    harness.start(kafka, "--source-topic", topic, *["--schema-registry-url", registry.url] * bool(encode))
    assert harness.alarms(harness.settled(kafka, topic)) == harness.alarms(feed.undisturbed()) != {}
    assert kafka.read(catalog.DEAD_LETTERS) == []


@pytest.mark.chaos
def test_an_input_waits_for_a_registry_that_is_down_and_loses_nothing(kafka, registry):
    feed = harness.Feed(kafka, harness.town_lines())
    topic = f"{kafka.prefix}.theirs"
    payloads = as_avro(registry, list(map(orjson.loads, feed.lines)), topic)
    half = len(feed.lines) // 2
    flags = ("--source-topic", topic, "--schema-registry-url", registry.url, "--stuck-after-s", 4)
    kafka.produce(topic, payloads[:1000])
    worker = harness.start(kafka, *flags)
    wait_until(lambda: harness.metric(worker, "messages_total", stage="fap") == 1000, "the first schema")
    with registry.frozen():
        kafka.produce(topic, [*payloads[1000:], header(999) + b"?"])
        wait_until(lambda: harness.metric(worker, "feed_problems", code="schema_registry"), "the cause to be named")
        time.sleep(4)  # by now, longer than a session, and than a stuck worker lives
        kafka.produce(catalog.OBSERVATIONS, [b"other inputs go on"])
        kafka.read(catalog.DEAD_LETTERS, until=len)
        assert harness.metric(worker, "messages_total", stage="fap") == half
        assert worker.get("/health") and worker.output().count("running:") == 1
    assert harness.alarms(harness.settled(kafka, topic)) == harness.alarms(feed.undisturbed())
    assert not harness.metric(worker, "feed_problems", code="schema_registry")
    refused = [letter for letter in kafka.read(catalog.DEAD_LETTERS) if letter["topic"] == topic]
    assert [(letter["offset"], letter["reason"][:10]) for letter in refused] == [(len(payloads), "schema 999")]


@pytest.mark.chaos
def test_the_rekeying_stage_reads_avro(kafka, registry):
    reports = list(map(orjson.loads, harness.town_lines()[:3000]))
    topic = f"{kafka.prefix}.theirs"
    kafka.create(topic, partitions=3)
    kafka.produce(topic, as_avro(registry, reports, topic), [report["ue"].encode() for report in reports])
    worker = harness.start(kafka, "--source-topic", topic, "--schema-registry-url", registry.url)
    wait_until(lambda: harness.metric(worker, "messages_total", stage="fap") == len(reports), "all reports")
    assert kafka.read(catalog.DEAD_LETTERS) == []


@pytest.mark.chaos
def test_a_schemas_id_may_come_in_a_kafka_header(kafka, registry):
    topic = f"{kafka.prefix}.theirs"
    kafka.create(topic, partitions=1)
    producer = Producer({"bootstrap.servers": kafka.address})
    for payload in as_avro(registry, sample(60), topic):
        producer.produce(topic, payload[5:], headers={"__value_schema_id": payload[:5]})
    assert producer.flush(60) == 0
    worker = harness.start(kafka, "--source-topic", topic, "--schema-registry-url", registry.url)
    wait_until(lambda: harness.metric(worker, "messages_total", stage="fap") == 60, "all reports")
    assert kafka.read(catalog.DEAD_LETTERS) == []
