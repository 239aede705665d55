import asyncio
import re
from pathlib import Path

import pytest

from femtowatch.simulator.json_lines import report_text
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.publish import publish
from femtowatch.streams.settings import SASL_PASSWORD_VARIABLE, TLS_KEY_PASSWORD_VARIABLE, KafkaSettings
from femtowatch.streams.worker import layout
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from tests.support.kafka import Kafka, wait_until
from tests.support.secured import KEY_PASSWORD, PASSWORD, SUPER_USER

TRUST = {"tls_ca_file": "ca.pem"}
CERTIFICATE = {"tls_cert_file": "client.pem", "tls_key_file": "client.key"}


def login(mechanism="SCRAM-SHA-512", user=SUPER_USER):
    return {"sasl_mechanism": mechanism, "sasl_username": user}


@pytest.fixture
def connect(secured_broker, tmp_path, monkeypatch):
    monkeypatch.chdir(secured_broker.folder)
    monkeypatch.setenv(SASL_PASSWORD_VARIABLE, PASSWORD)
    monkeypatch.setenv(TLS_KEY_PASSWORD_VARIABLE, KEY_PASSWORD)
    return lambda listener, **settings: Kafka(secured_broker.address_for(listener), tmp_path, **settings)


def refusal(settings):
    with pytest.raises(InputError) as caught:
        asyncio.run(client.check_connection(settings))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("listener", "settings"),
    [
        ("SSL", TRUST | CERTIFICATE),
        ("SASL_SSL", TRUST | login("PLAIN")),
        ("SASL_SSL", TRUST | login("SCRAM-SHA-256")),
        ("SASL_SSL", TRUST | login("SCRAM-SHA-512")),
        ("SASL_PLAINTEXT", login("SCRAM-SHA-256")),
        ("SASL_PLAINTEXT", login("PLAIN") | {"allow_cleartext_password": True}),
    ],
)
def test_each_way_in_carries_messages(connect, listener, settings):
    kafka = connect(listener, **settings)
    publish(kafka.settings, [[(0.0, "reports", b"key", b"1")]])
    assert kafka.read(catalog.REPORTS) == [1]


@pytest.mark.parametrize(
    ("listener", "settings", "cause"),
    [
        ("SSL", {}, "may need TLS"),
        ("SSL", {"tls": True}, "certificate is not trusted"),
        ("SSL", {"tls_ca_file": "stranger.pem"} | CERTIFICATE, "certificate is not trusted"),
        ("SSL", TRUST, "client certificate"),
        ("SSL", TRUST | {"tls_cert_file": "stranger.pem", "tls_key_file": "stranger.key"}, "client certificate"),
        ("SSL", {"tls_ca_file": "absent.pem"}, "absent.pem: No such file"),
        ("SSL", {"tls_ca_file": "ca.key"}, "holds no PEM certificate"),
        ("SSL", TRUST | CERTIFICATE | {"tls_key_file": "stranger.key"}, "not a PEM certificate with its key"),
        ("SSL", TRUST | {"tls_key_file": "client.key"}, "needs tls_cert_file"),
        ("PLAINTEXT", TRUST, "may not use TLS"),
        ("PLAINTEXT", login(), "does not use SASL"),
        ("SASL_SSL", TRUST, "may need a SASL login"),
        ("SASL_SSL", TRUST | login(user="nobody"), "wrong user name or password for 'nobody'"),
        ("SASL_SSL", TRUST | {"sasl_username": SUPER_USER}, "needs sasl_mechanism"),
        ("SASL_SSL", TRUST | {"sasl_mechanism": "PLAIN"}, "needs sasl_username"),
        ("SASL_PLAINTEXT", login("SCRAM-SHA-512"), "does not offer the SASL mechanism"),
        ("SASL_PLAINTEXT", login("PLAIN"), "in the clear"),
    ],
)
def test_each_mistake_is_named(connect, listener, settings, cause):
    assert cause in refusal(connect(listener, **settings).settings)


def test_the_host_name_must_be_the_certificates(connect, secured_broker):
    kafka = connect("SSL", **TRUST, **CERTIFICATE)
    kafka.configure(bootstrap_servers=f"localhost:{secured_broker.ports['SSL']}")
    assert "Hostname mismatch" in refusal(kafka.settings)


def test_a_key_with_no_passphrase_given_is_an_error_and_not_a_prompt(connect, monkeypatch):
    monkeypatch.delenv(TLS_KEY_PASSWORD_VARIABLE)
    assert TLS_KEY_PASSWORD_VARIABLE in refusal(connect("SSL", **TRUST, **CERTIFICATE).settings)


def test_a_password_file_beats_the_variable_however_an_editor_saved_it(connect, tmp_path, monkeypatch):
    monkeypatch.setenv(SASL_PASSWORD_VARIABLE, "stale")
    (tmp_path / "password").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    kafka = connect("SASL_SSL", **TRUST, **login(), sasl_password_file=str(tmp_path / "password"))
    assert kafka.create(catalog.REPORTS) == 1


def test_a_secret_in_the_wrong_setting_is_not_repeated(connect):
    kafka = connect("SASL_SSL", **TRUST, **login(), sasl_password_file="hunter2")
    assert "hunter2" not in refusal(kafka.settings)
    assert "hunter2" not in refusal(KafkaSettings(f"kafka://user:hunter2@{kafka.address}"))


@pytest.mark.parametrize(
    "command", [["worker", "--metrics-port=0"], ["replay", "-"], ["simulate", "--town=tiny", "--publish"]]
)
def test_a_wrong_password_is_one_line_from_every_command(connect, command):
    kafka = connect("SASL_SSL", **TRUST, **login())
    done = kafka.run(*command, env={SASL_PASSWORD_VARIABLE: "hunter2"}, input="")
    expected = f"femtowatch: cannot connect to Kafka at {kafka.address}: wrong user name or password for 'root'\n"
    assert (done.returncode, done.stdout, done.stderr) == (2, "", expected)


def documented_acls(prefix):
    page = (Path(__file__).parents[3] / "docs" / "security.md").read_text()
    rows = re.findall(r"^\| (worker|feed) \| (\w+) \| `femtowatch(\S*)` \| (\w+) \| (.*) \|$", page, re.M)
    for user, resource, suffix, pattern, operations in rows:
        for operation in operations.split(", "):
            yield user, resource, prefix + suffix, pattern, operation


def test_the_documented_acls_are_enough_over_sasl_with_tls(connect, secured_broker, tmp_path):
    feed = tmp_path / "reports.jsonl"
    feed.write_bytes(b"".join(report_text(stretch.reports) for stretch in simulate(PRESETS["tiny"], seed=1)))
    with connect("SASL_SSL", **TRUST, **login(user="worker")) as kafka:
        for acl in documented_acls(kafka.prefix):
            secured_broker.allow(*acl)
        worker = kafka.start_worker("--verbose")
        wait_until(lambda: worker.get("/ready"), "the worker to be ready")
        assert kafka.run("replay", feed, "--sasl-username=feed").returncode == 0
        kafka.read(catalog.ALARMS, until=lambda events: any(event["event"] == "cleared" for event in events))
        assert worker.stop() == 0
        assert kafka.records(catalog.changelog("fap"))
    assert "with a last checkpoint" in worker.output()
    assert PASSWORD not in worker.output()


def test_a_missing_permission_is_named(connect, secured_broker):
    kafka = connect("SASL_SSL", **TRUST, **login(user="feed"))
    message = [[(0.0, "reports", b"key", b"1")]]
    secured_broker.allow("feed", "topic", kafka.name(catalog.OBSERVATIONS), "literal", "Write")
    with pytest.raises(InputError, match="needs the Describe permission, or Create"):
        publish(kafka.settings, message)
    secured_broker.allow("feed", "topic", kafka.name(catalog.REPORTS), "literal", "Create")
    secured_broker.allow("feed", "topic", kafka.name(catalog.REPORTS), "literal", "Describe")
    with pytest.raises(InputError, match="needs the Write permission"):
        publish(kafka.settings, message)


def test_a_user_who_may_write_nowhere_is_told_so(connect):
    kafka = connect("SASL_SSL", **TRUST, **login(user="guest"))
    with pytest.raises(InputError, match="permission"):
        publish(kafka.settings, [[(0.0, "reports", b"key", b"1")]])


def test_a_worker_that_may_not_join_its_group_says_so(connect, secured_broker):
    kafka = connect("SASL_SSL", **TRUST, **login(user="worker"))
    for acl in documented_acls(kafka.prefix):
        if acl[1] != "group":
            secured_broker.allow(*acl)
    done = kafka.run("worker", "--metrics-port=0")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert "group" in done.stderr.splitlines()[-1].lower()


def test_a_worker_that_may_not_describe_its_topics_warns_and_goes_on(connect, secured_broker, caplog):
    kafka = connect("SASL_SSL", **TRUST, **login(user="worker"))
    for acl in documented_acls(kafka.prefix):
        if acl[-1] != "DescribeConfigs":
            secured_broker.allow(*acl)
    asyncio.run(layout.create(kafka.settings, WorkerSettings()))
    assert "needs the DescribeConfigs permission" in caplog.text
