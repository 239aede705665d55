import asyncio
import re
import sys
import time
from types import SimpleNamespace

import pytest

from femtowatch.streams.kafka import client, oauth
from femtowatch.streams.kafka.publish import publish
from femtowatch.streams.settings import SASL_PASSWORD_VARIABLE
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from tests.support import tokens
from tests.support.harness import Feed, running, settled, start, town_lines, verify
from tests.support.kafka import Kafka, wait_until
from tests.support.secured import PASSWORD, SUPER_USER


@pytest.fixture
def connect(secured_broker, tmp_path, monkeypatch):
    monkeypatch.setenv(SASL_PASSWORD_VARIABLE, PASSWORD)
    common = {"tls_ca_file": str(secured_broker.folder / "ca.pem"), "sasl_mechanism": "OAUTHBEARER"}
    return lambda **settings: Kafka(secured_broker.address_for("SASL_SSL"), tmp_path, **common | settings)


@pytest.fixture
def endpoint(secured_broker):
    with tokens.serving(secured_broker.issuer, PASSWORD) as endpoint:
        yield endpoint


def through(endpoint):
    return {"oauth_token_url": endpoint.url, "sasl_username": SUPER_USER, "oauth_scope": tokens.SCOPE}


def provider(monkeypatch, function):
    monkeypatch.setitem(sys.modules, "our_provider", SimpleNamespace(token=function))
    return {"oauth_provider": "our_provider:token"}


def carries_messages(kafka):
    publish(kafka.settings, [[(0.0, "reports", b"key", b"1")]])
    return kafka.read(catalog.REPORTS) == [1]


def refusal(kafka):
    with pytest.raises(InputError) as caught:
        asyncio.run(client.check_connection(kafka.settings))
    return str(caught.value)


def test_one_token_from_the_endpoint_serves_all_connections(connect, endpoint):
    assert carries_messages(connect(**through(endpoint), oauth_extensions="logicalCluster=lkc-1, identityPoolId=p"))
    assert endpoint.requests == 1


def test_a_function_of_the_users_may_give_the_token(connect, secured_broker, monkeypatch):
    assert carries_messages(connect(**provider(monkeypatch, lambda: secured_broker.issuer.token(SUPER_USER, 3600))))


def test_msk_iam_signs_for_the_region(connect, secured_broker, monkeypatch):
    """With a stand-in for AWS's library, which gives the expiry in milliseconds."""

    def generate_auth_token(region):
        regions.append(region)
        return secured_broker.issuer.token(SUPER_USER, 900), int(1000 * (time.time() + 900))

    regions = []
    signer = SimpleNamespace(generate_auth_token=generate_auth_token)
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer.MSKAuthTokenProvider", signer)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert carries_messages(connect(oauth_provider="msk-iam"))
    assert regions == ["eu-west-1"]


@pytest.mark.parametrize(
    ("settings", "answer", "cause"),
    [
        ({"oauth_scope": "other"}, None, "the token endpoint answered 400; check"),
        ({}, (302, b""), "the token endpoint answered 302"),
        ({}, (200, b"<html>"), "not JSON with an access_token"),
        ({}, (200, b'{"access_token": "two\\u0001parts"}'), "neither a token"),
        ({}, (200, b'{"access_token": "forged", "expires_in": "60"}'), "it rejects the token"),
        ({"oauth_token_url": "file:token"}, None, "must be an https address"),
        ({"oauth_token_url": None}, None, "needs one of"),
        ({"oauth_extensions": "logicalCluster"}, None, "must be name=value"),
        ({"sasl_username": None}, None, "needs sasl_username"),
        ({"sasl_mechanism": "PLAIN"}, None, "need sasl_mechanism OAUTHBEARER"),
        ({"tls_ca_file": None}, None, "sends the token in the clear"),
        ({"oauth_token_url": None, "oauth_provider": "no_such_module:token"}, None, "module:function"),
    ],
)
def test_each_mistake_is_named(connect, endpoint, settings, answer, cause):
    endpoint.answer = answer
    assert cause in refusal(connect(**through(endpoint) | settings))
    assert endpoint.requests <= 1


def test_a_secret_goes_over_http_only_to_loopback(connect, endpoint, monkeypatch):
    monkeypatch.setattr(oauth, "_LOOPBACK", ())
    assert "gets the secret in the clear" in refusal(connect(**through(endpoint)))
    assert endpoint.requests == 0


def test_kafka_rejects_a_token_that_is_expired_for_others_or_wrongly_signed(connect, secured_broker, monkeypatch):
    issue = secured_broker.issuer.token
    missigned = issue(SUPER_USER, 3600).rpartition(".")[0] + "." + issue("guest", 3600).rpartition(".")[2]
    for token in (issue(SUPER_USER, -5), issue(SUPER_USER, 3600, "other"), missigned):
        assert "it rejects the token" in refusal(connect(**provider(monkeypatch, lambda token=token: token)))


def test_a_providers_error_is_not_quoted(connect, monkeypatch):
    cause = refusal(connect(**provider(monkeypatch, lambda: {}["hunter2"])))
    assert cause.endswith("oauth_provider raised KeyError")


def test_a_token_is_renewed_half_way_and_used_to_its_end_if_that_fails(monkeypatch):
    def token_at(seconds):
        monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: 1e9 + seconds))
        return asyncio.run(cached.token())

    cached = oauth.Tokens(iter([("first", 1e9 + 100), ("second", 1e9 + 150)]).__next__, {})
    assert [token_at(seconds) for seconds in (0, 49, 50, 149)] == ["first", "first", "second", "second"]
    with pytest.raises(oauth.NoTokenError):
        token_at(150)


@pytest.mark.chaos
@pytest.mark.timeout(1200)
def test_a_worker_outlives_its_tokens_and_an_outage_of_the_endpoint(connect, secured_broker, endpoint, tmp_path):
    endpoint.life_s = 8
    with Kafka(secured_broker.address, tmp_path) as kafka:
        feed = Feed(kafka, town_lines())
        secured = connect(**through(endpoint))
        secured.configure(prefix=kafka.prefix)
        kafka.processes.append(worker := running(start(secured, "--verbose", "--session-timeout-s", "10")))
        with feed.sending(0.6, over_s=10):
            wait_until(lambda: len(endpoint.issued) >= 3, "two renewals")
        settled(kafka)
        endpoint.answer = (503, b"")
        # Which of the two it says depends on whether a write was under way.
        wait_until(lambda: re.search("Kafka does not answer|cannot write to", worker.output()), "Kafka to cut it off")
        feed.send(0.8)
        endpoint.answer = None
        verify(feed)
        assert "cannot renew the token" in running(worker).output()
    assert not any(secret in worker.output() for secret in (PASSWORD, *endpoint.issued))
