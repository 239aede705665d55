"""Connections to Kafka: their arguments for aiokafka and Faust, and what to say when one fails."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.metadata import MetadataRequest

from femtowatch.streams.kafka import failover, oauth, security
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError

KafkaError = errors.KafkaError

CLIENT_ID = "femtowatch"
DEFAULT_PORT = 9092
CONNECT_TIMEOUT_S = 10
MAX_IDLE_S = 180  # Azure drops a connection that is idle for 240 s, without a word

# Where no logging is set up, Python would print each of aiokafka's retries beside our one line.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
failover.install()


def connection_arguments(settings: KafkaSettings) -> dict[str, Any]:
    """For any aiokafka consumer, producer or admin client."""
    own = {"client_id": CLIENT_ID, "connections_max_idle_ms": MAX_IDLE_S * 1000}
    return {"bootstrap_servers": _addresses(settings), **own, **_security_arguments(settings)}


def faust_arguments(settings: KafkaSettings) -> dict[str, Any]:
    """For `faust.App`."""
    from faust.auth import OAuthCredentials, SASLCredentials

    given = _security_arguments(settings)
    credentials = context = given["ssl_context"]
    if tokens := given.get("sasl_oauth_token_provider"):
        credentials = OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    elif password := given.get("sasl_plain_password"):
        credentials = SASLCredentials(
            username=settings.sasl_username, password=password, mechanism=settings.sasl_mechanism, ssl_context=context
        )
    return {
        "broker": [f"kafka://{address}" for address in _addresses(settings)],
        "broker_client_id": CLIENT_ID,
        "broker_credentials": credentials,
        "consumer_connections_max_idle_ms": MAX_IDLE_S * 1000,
    }


def producer(settings: KafkaSettings, **options: Any) -> AIOKafkaProducer:
    """Not yet started. Idempotent, so it waits for all replicas, and a retry neither repeats nor reorders."""
    return AIOKafkaProducer(**connection_arguments(settings), enable_idempotence=True, **options)


async def check_connection(settings: KafkaSettings) -> None:
    """Raise the cause if no bootstrap server lets us in. aiokafka's own clients only log it."""
    arguments = _security_arguments(settings)
    attempts = [asyncio.ensure_future(_why_not(server, arguments)) for server in _servers(settings)]
    try:
        for attempt in asyncio.as_completed(attempts):
            if await attempt is None:
                return
    finally:
        for attempt in attempts:
            attempt.cancel()
    causes = dict.fromkeys(str(attempt.result()) for attempt in attempts)
    raise InputError(f"cannot connect to Kafka at {settings.bootstrap_servers}: {'; '.join(causes)}")


@contextlib.asynccontextmanager
async def admin(settings: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    await check_connection(settings)
    client = AIOKafkaAdminClient(**connection_arguments(settings))
    try:
        await client.start()
        yield client
    except errors.NodeNotReadyError:
        advertised = ", ".join(f"{broker.host}:{broker.port}" for broker in client._client.cluster.brokers())
        raise InputError(
            f"Kafka at {settings.bootstrap_servers} answers, but not at the address that it advertises: {advertised}"
        ) from None
    except errors.KafkaError as error:
        raise InputError(f"Kafka at {settings.bootstrap_servers}: {error}") from None
    finally:
        await client.close()


async def check_group(settings: KafkaSettings) -> None:
    """Raise if we are denied the workers' consumer group, which Faust would try to join for ever."""
    async with admin(settings) as client:
        try:
            await client.find_coordinator(settings.prefix)
        except errors.GroupAuthorizationFailedError:
            raise InputError(f"Kafka denies us group {settings.prefix}: it needs the Read permission") from None
        except errors.CoordinatorNotAvailableError:
            pass  # a new cluster makes its coordinator when first asked, after it has checked the permission


async def check_no_members(settings: KafkaSettings) -> None:
    """Raise if a worker is in the group."""
    await check_group(settings)
    async with admin(settings) as client:
        [described] = await client.describe_consumer_groups([settings.prefix])
    if any(group["members"] for group in described.to_object()["groups"]):
        raise InputError(f"workers of {settings.prefix} are running: stop them first")


async def rewind_group(settings: KafkaSettings, partitions: Mapping[str, int]) -> None:
    """Commit offset 0 on these topics for the workers' group. Kafka refuses this while the group has members."""
    if not (starts := {TopicPartition(topic, n): 0 for topic, count in partitions.items() for n in range(count)}):
        return
    arguments = connection_arguments(settings)
    async with AIOKafkaConsumer(**arguments, group_id=settings.prefix, enable_auto_commit=False) as consumer:
        consumer.assign(list(starts))
        try:
            await consumer.commit(starts)
        except errors.CommitFailedError:
            raise InputError(f"workers of {settings.prefix} are running: stop them first") from None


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


async def _why_not(server: tuple[str, int], arguments: dict[str, Any]) -> str | None:
    try:
        connection = await failover.connect(
            *server, client_id=CLIENT_ID, request_timeout_ms=CONNECT_TIMEOUT_S * 1000, **arguments
        )
    except (OSError, errors.KafkaError) as error:
        return _cause(error, arguments)
    try:
        await connection.send(MetadataRequest([]))
    except (OSError, errors.KafkaError):
        return "it hung up after the greeting; this port may need a SASL login"
    finally:
        await connection.close()
    return None


def _cause(error: Exception, arguments: dict[str, Any]) -> str:
    tls = arguments["ssl_context"] is not None
    match error:
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message}); see tls_ca_file"
        case oauth.NoTokenError():
            return f"no token: {error.args[0]}"
        case errors.AuthenticationFailedError() | errors.SaslAuthenticationFailed():
            if "sasl_oauth_token_provider" in arguments:
                return "it rejects the token; check its issuer, audience and scope, and oauth_extensions"
            return f"wrong user name or password for {arguments['sasl_plain_username']!r}"
        case errors.UnsupportedSaslMechanismError():
            return f"it does not offer the SASL mechanism {arguments['sasl_mechanism']}"
        case errors.IllegalSaslStateError():
            return "it does not use SASL on this port"
        case TimeoutError():
            return f"no answer in {CONNECT_TIMEOUT_S} s"
        case socket.gaierror():
            return "unknown host"
        case ssl.SSLError() | ConnectionResetError() | errors.KafkaConnectionError():
            hint = "may not use TLS, or may want another client certificate" if tls else "may need TLS, or is not Kafka"
            return f"it hung up; this port {hint}"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return str(error)


def _security_arguments(settings: KafkaSettings) -> dict[str, Any]:
    context = security.tls_context(settings)
    login = dict[str, Any]()
    if tokens := oauth.tokens(settings):
        login = {"sasl_oauth_token_provider": tokens}
    elif password := security.sasl_password(settings):
        login = {"sasl_plain_username": settings.sasl_username, "sasl_plain_password": password}
    transport = "SSL" if context else "PLAINTEXT"
    if not login:
        return {"security_protocol": transport, "ssl_context": context}
    return {
        "security_protocol": f"SASL_{transport}",
        "ssl_context": context,
        "sasl_mechanism": settings.sasl_mechanism,
    } | login


def _addresses(settings: KafkaSettings) -> list[str]:
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in _servers(settings)]


def _servers(settings: KafkaSettings) -> list[tuple[str, int]]:
    return [_server(address.strip()) for address in settings.bootstrap_servers.split(",")]


def _server(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        url = urlsplit(f"//{address}")
        if url.hostname and url.netloc == address and "@" not in address:
            return url.hostname, url.port or DEFAULT_PORT
    # The value stays out of the message, in case it is a URL with a password.
    raise InputError("bootstrap_servers must be host:port, with commas between several and no scheme or user")
