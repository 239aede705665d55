"""Connections to Kafka: our consumers and admin clients, and what to say when one fails."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.metadata import MetadataRequest

from femtowatch.streams.kafka import failover, oauth, security
from femtowatch.streams.kafka.fetch import WholeFetches
from femtowatch.streams.kafka.producer import Producer
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError

KafkaError = errors.KafkaError

CLIENT_ID = "femtowatch"
DEFAULT_PORT = 9092
CONNECT_TIMEOUT_S = 10
REQUEST_TIMEOUT_MS = 40_000
MAX_IDLE_MS = 180_000  # Azure drops a connection that is idle for 240 s, without a word

# Where no logging is set up, Python would print each of aiokafka's retries beside our one line.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def connection_arguments(settings: KafkaSettings) -> dict[str, Any]:
    """For any aiokafka consumer, producer or admin client."""
    addresses = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in _servers(settings)]
    return {"bootstrap_servers": addresses, **_login(settings)}


class Consumer(AIOKafkaConsumer):
    """It reads only committed data, and a partition of `whole_topics` gives one record, whose value is a `Fetch`."""

    def __init__(
        self,
        settings: KafkaSettings,
        whole_topics: Collection[str] = (),
        timeout_ms: int = REQUEST_TIMEOUT_MS,
        **options: Any,
    ) -> None:
        super().__init__(
            **connection_arguments(settings),
            request_timeout_ms=timeout_ms,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            **options,
        )
        self.connections = WholeFetches.adopt(self._client, _connector(settings, timeout_ms))
        self.connections.whole_topics = whole_topics
        self.connections.aside = {}

    async def getmany(self, *partitions: TopicPartition, **options: Any) -> dict[TopicPartition, list[Any]]:
        fetched = await super().getmany(*partitions, **options)
        for partition in fetched.keys() & self.connections.aside:
            [record] = fetched[partition]
            record.value = self.connections.aside.pop(partition)[record.key]
        return fetched


def producer(settings: KafkaSettings, enable_idempotence: bool = True, **options: Any) -> Producer:
    """Not yet started. It waits for all replicas, and with idempotence a retry neither repeats nor reorders."""
    arguments = connection_arguments(settings)
    return Producer(_connector(settings), **arguments, acks="all", enable_idempotence=enable_idempotence, **options)


async def check_connection(settings: KafkaSettings) -> None:
    """Raise the cause if no bootstrap server lets us in. aiokafka's own clients only log it."""
    causes = []

    async def ask(server: tuple[str, int]) -> bool:
        causes.append(cause := await _why_not(server, settings))
        return not cause

    if not await failover.first_answer([partial(ask, server) for server in _servers(settings)]):
        raise InputError(f"cannot connect to Kafka at {settings.bootstrap_servers}: {'; '.join(sorted(set(causes)))}")


@contextlib.asynccontextmanager
async def admin(settings: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    await check_connection(settings)
    client = AIOKafkaAdminClient(**connection_arguments(settings))
    connections = failover.Client.adopt(client._client, _connector(settings))
    try:
        await client.start()
        yield client
    except errors.NodeNotReadyError:
        advertised = ", ".join(f"{broker.host}:{broker.port}" for broker in connections.cluster.brokers())
        raise InputError(
            f"Kafka at {settings.bootstrap_servers} answers, but not at the address that it advertises: {advertised}"
        ) from None
    except errors.KafkaError as error:
        raise InputError(f"Kafka at {settings.bootstrap_servers}: {error}") from None
    finally:
        await client.close()


async def running_workers(settings: KafkaSettings) -> str | None:
    """The protocol of the workers' group. None if it has no members, and empty while Kafka cannot tell."""
    async with admin(settings) as client:
        try:
            [described] = await client.describe_consumer_groups([settings.prefix])
        except errors.GroupAuthorizationFailedError:  # Faust would try to join for ever
            raise InputError(f"Kafka denies us group {settings.prefix}: it needs the Read permission") from None
        except errors.CoordinatorNotAvailableError:
            return None  # a new cluster makes its coordinator when first asked, after it has checked the permission
        except errors.KafkaError:
            return ""
    [group] = described.to_object()["groups"]
    return group["protocol"] if group["members"] else None


async def check_no_workers(settings: KafkaSettings) -> None:
    if await running_workers(settings) is not None:
        raise InputError(f"workers of {settings.prefix} are running: stop them first")


async def rewind_group(settings: KafkaSettings, partitions: Mapping[str, int]) -> None:
    """Commit offset 0 on these topics for the workers' group. Kafka refuses this while the group has members."""
    if starts := {TopicPartition(topic, n): 0 for topic, count in partitions.items() for n in range(count)}:
        async with Consumer(settings, group_id=settings.prefix) as consumer:
            consumer.assign(list(starts))
            await consumer.commit(starts)


async def send(
    settings: KafkaSettings, messages: Sequence[tuple[str, bytes, bytes]], partition: int | None = None
) -> None:
    """Write a few messages, each a topic, a key and a value, and wait until all replicas have them."""
    if messages:
        async with producer(settings) as sender:
            await asyncio.gather(*[await sender.send(topic, value, key, partition) for topic, key, value in messages])


async def partition_counts(client: AIOKafkaAdminClient) -> dict[str, int]:
    # Asking by name would make a broker with auto.create.topics.enable create the topic, with its own defaults.
    topics = await client.describe_topics()
    return {topic["topic"]: len(topic["partitions"]) for topic in topics if topic["partitions"]}


async def existing_topics(settings: KafkaSettings) -> dict[str, int]:
    """With their partition counts."""
    async with admin(settings) as client:
        return await partition_counts(client)


def _connector(settings: KafkaSettings, timeout_ms: float = REQUEST_TIMEOUT_MS) -> failover.Connect:
    return partial(failover.connect, **_login(settings), request_timeout_ms=timeout_ms, max_idle_ms=MAX_IDLE_MS)


async def _why_not(server: tuple[str, int], settings: KafkaSettings) -> str:
    try:
        connection = await _connector(settings, CONNECT_TIMEOUT_S * 1000)(*server)
    except (OSError, errors.KafkaError) as error:
        return _cause(error, settings)
    try:
        await connection.send(MetadataRequest([]))
    except (OSError, errors.KafkaError):
        return "it hung up after the greeting; this port may need a SASL login"
    finally:
        await connection.close()
    return ""


def _cause(error: Exception, settings: KafkaSettings) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message}); see tls_ca_file"
        case oauth.NoTokenError():
            return f"no token: {error.args[0]}"
        case errors.AuthenticationFailedError() | errors.SaslAuthenticationFailed():
            if settings.sasl_mechanism == "OAUTHBEARER":
                return "it rejects the token; check its issuer, audience and scope, and oauth_extensions"
            return f"wrong user name or password for {settings.sasl_username!r}"
        case errors.UnsupportedSaslMechanismError():
            return f"it does not offer the SASL mechanism {settings.sasl_mechanism}"
        case errors.IllegalSaslStateError():
            return "it does not use SASL on this port"
        case TimeoutError():
            return f"no answer in {CONNECT_TIMEOUT_S} s"
        case socket.gaierror():
            return "unknown host"
        case ssl.SSLError() | ConnectionResetError() | errors.KafkaConnectionError():
            if settings.uses_tls:
                return "it hung up; this port may not use TLS, or may want another client certificate"
            return "it hung up; this port may need TLS, or is not Kafka"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return str(error)


def _login(settings: KafkaSettings) -> dict[str, Any]:
    tokens = oauth.tokens(settings)
    transport = "SSL" if settings.uses_tls else "PLAINTEXT"
    return {
        "client_id": CLIENT_ID,
        "security_protocol": f"SASL_{transport}" if settings.sasl_mechanism else transport,
        "ssl_context": security.tls_context(settings),
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_oauth_token_provider": tokens,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": None if tokens else security.sasl_password(settings),
    }


def _servers(settings: KafkaSettings) -> list[tuple[str, int]]:
    return [_server(address.strip()) for address in settings.bootstrap_servers.split(",")]


def _server(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        url = urlsplit(f"//{address}")
        if url.hostname and url.netloc == address and "@" not in address:
            return url.hostname, url.port or DEFAULT_PORT
    # The value stays out of the message, in case it is a URL with a password.
    raise InputError("bootstrap_servers must be host:port, with commas between several and no scheme or user")
