import asyncio
import random
import socket

import pytest

from femtowatch.streams.kafka import client, failover
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError
from tests.support.broker import HOST


@pytest.fixture
def closed_port():
    """Ours, and not listening."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield f"{HOST}:{held.getsockname()[1]}"


def check(servers):
    asyncio.run(client.check_connection(KafkaSettings(servers)))


def test_a_closed_port_is_named(closed_port):
    with pytest.raises(InputError, match=f"^cannot connect to Kafka at {closed_port}: connection refused$"):
        check(closed_port)


def test_a_silent_port_is_given_up(monkeypatch):
    monkeypatch.setattr(client, "CONNECT_TIMEOUT_S", 0.2)
    with socket.create_server((HOST, 0)) as silent, pytest.raises(InputError, match=r"no answer in 0.2 s"):
        check(f"{HOST}:{silent.getsockname()[1]}")


def test_one_live_server_is_enough(kafka, closed_port):
    kafka.configure(bootstrap_servers=f"{closed_port}, {kafka.address}")
    assert kafka.create(f"{kafka.prefix}.reached") == 1


@pytest.mark.parametrize(
    "servers", ["", "a:1,", "a:port", "a:99999", "kafka://a:1", "a:1/b", "::1", "a:1;b:2", "a:1 b"]
)
def test_an_address_that_is_not_host_and_port_is_refused(servers):
    with pytest.raises(InputError, match="must be host:port"):
        client.connection_arguments(KafkaSettings(servers))


def test_an_address_may_lack_its_port():
    settings = KafkaSettings("one, two:1,[::1]:2")
    assert client.connection_arguments(settings)["bootstrap_servers"] == ["one:9092", "two:1", "[::1]:2"]


def test_a_server_that_accepts_and_says_nothing_holds_no_client_up(kafka, monkeypatch):
    """It is asked first, and its request would never time out."""

    async def brokers(silent):
        kafka.configure(bootstrap_servers=f"{HOST}:{silent.getsockname()[1]},{kafka.address}")
        async with client.Consumer(kafka.settings, timeout_ms=10**9) as consumer:
            return await consumer.topics() is not None

    monkeypatch.setattr(random, "shuffle", lambda _: None)
    monkeypatch.setattr(failover, "SLOW_S", 0.05)
    with socket.create_server((HOST, 0)) as silent:
        assert asyncio.run(brokers(silent))
    kafka.configure(bootstrap_servers=kafka.address)
