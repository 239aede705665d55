"""aiokafka's client, changed so that one broker that does not answer holds nothing else up.

A frozen broker accepts connections and says nothing. aiokafka waits out its request timeout for
each request to it, may ask that same broker who leads now, and connects to no other meanwhile.

Shorter timeouts would fail on a cluster that is merely slow. Here a slow request makes the client
ask the other brokers, and it is given up as soon as they no longer list its broker.
"""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Any, Self

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.errors import (
    AuthenticationFailedError,
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    RequestTimedOutError,
)
from aiokafka.protocol.metadata import MetadataRequest

SLOW_S = 1.0
RETRY_S = 0.1

Connect = Callable[[str, int], Awaitable[AIOKafkaConnection]]

# A broker answers a connection's requests in turn, so metadata must not queue behind a write that waits.
_METADATA_GROUP = len(ConnectionGroup)
_FAILURES = (OSError, KafkaError)


async def connect(host: str, port: int, **options: Any) -> AIOKafkaConnection:
    """aiokafka takes the rejection of a token for a welcome, and the next request would fail for good."""
    connection = await create_conn(host, port, **options)
    if not options.get("sasl_oauth_token_provider"):
        return connection
    try:
        with contextlib.suppress(KafkaConnectionError):
            if (await connection.send(MetadataRequest([]))).brokers:
                return connection
        raise AuthenticationFailedError
    except BaseException:
        connection.close()
        raise


class Client(AIOKafkaClient):
    _open: Connect
    _connections: dict[tuple[int, int], AIOKafkaConnection]  # by broker and group
    _connecting: dict[tuple[int, int], asyncio.Task[None]]
    _answered: tuple[str, int] | None = None  # the address that last gave metadata

    @classmethod
    def adopt(cls, client: Any, connect: Connect) -> Self:
        """Change this one client, before it starts. aiokafka's consumers and producers take none from outside."""
        client.__class__ = cls
        client._open = connect
        client._connections = {}
        client._connecting = {}
        return client

    @property
    def hosts(self) -> list[Any]:
        return sorted(super().hosts, key=lambda address: address[:2] != self._answered)

    async def bootstrap(self) -> None:
        """aiokafka asks `hosts` in turn, so one that answers is found first."""
        if not await first_answer(self._bootstrap_questions(MetadataRequest([]))):
            raise KafkaConnectionError(f"Unable to bootstrap from {self.hosts}")
        await super().bootstrap()

    async def close(self) -> None:
        await super().close()
        self._leave_all_but(())

    def get_random_node(self) -> int | None:
        """One that is known to answer, where there is one."""
        answering = (broker.nodeId for broker in self.cluster.brokers() if (broker.host, broker.port) == self._answered)
        return next(answering, super().get_random_node())

    async def ready(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT) -> bool:
        key = node_id, group
        if not self._is_connected(key):
            if key not in self._connecting or self._connecting[key].done():
                self._connecting[key] = asyncio.create_task(self._connect(key))
            with WhileSlow(self.force_metadata_update, SLOW_S):
                await asyncio.wait([self._connecting[key]])
        return self._is_connected(key)

    async def send(self, node_id: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        if not await self.ready(node_id, group=group):
            raise NodeNotReadyError(f"no connection to broker {node_id}")
        connection = self._connections[node_id, group]
        try:
            with WhileSlow(self.force_metadata_update, SLOW_S):
                return await connection.send(request)
        except TimeoutError:
            connection.close()
            raise RequestTimedOutError from None

    async def _metadata_update(self, cluster_metadata: Any, topics: Iterable[str] | None) -> bool:
        request = MetadataRequest(list(topics) if topics else None)
        brokers = random.sample(listed := list(self.cluster.brokers()), len(listed))
        questions = [partial(self._ask_broker, broker, request) for broker in brokers]
        if not (metadata := await first_answer(questions + self._bootstrap_questions(request))):
            cluster_metadata.failed_update(None)
            await asyncio.sleep(RETRY_S)
            return False
        cluster_metadata.update_metadata(metadata)
        self._leave_all_but({broker[0] for broker in metadata.brokers})
        return True

    def _is_connected(self, key: tuple[int, int]) -> bool:
        return key in self._connections and self._connections[key].connected()

    async def _connect(self, key: tuple[int, int]) -> None:
        with contextlib.suppress(*_FAILURES):
            if broker := self.cluster.broker_metadata(key[0]):
                self._connections[key] = await self._open(broker.host, broker.port)
                return
        self.force_metadata_update()

    def _leave_all_but(self, listed: Collection[int]) -> None:
        """Closing a connection fails its requests, which are then sent to the new leader."""
        for key, attempt in self._connecting.items():
            if key[0] not in listed:
                attempt.cancel()
                if key in self._connections:
                    self._connections.pop(key).close()

    def _bootstrap_questions(self, request: MetadataRequest) -> list[Any]:
        return [partial(self._ask_address, host, port, request) for host, port, _ in self.hosts]

    async def _ask_broker(self, broker: Any, request: MetadataRequest) -> Any:
        return self._believed(await self.send(broker.nodeId, request, group=_METADATA_GROUP), broker)

    async def _ask_address(self, host: str, port: int, request: MetadataRequest) -> Any:
        with contextlib.closing(await self._open(host, port)) as connection:
            return self._believed(await connection.send(request), connection)

    def _believed(self, metadata: Any, sender: Any) -> Any:
        if not metadata.brokers:  # it is still starting
            return None
        self._answered = sender.host, sender.port
        return metadata


class WhileSlow:
    """Calls `action` every so often until the block ends."""

    def __init__(self, action: Callable[[], object], every_s: float) -> None:
        self._action = action
        self._every_s = every_s

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._every_s, self._act)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _act(self) -> None:
        self.__enter__()
        self._action()


async def first_answer(questions: list[Any]) -> Any:
    """Ask in turn, and go on to the next whenever one fails or is slow. None if all fail."""
    asked: set[asyncio.Future[Any]] = set()
    try:
        while questions or asked:
            if questions:
                asked.add(asyncio.ensure_future(_or_none(questions.pop(0))))
            done, asked = await asyncio.wait(asked, timeout=SLOW_S, return_when=asyncio.FIRST_COMPLETED)
            for each in done:
                if answer := each.result():
                    return answer
        return None
    finally:
        for each in asked:
            each.cancel()


async def _or_none(question: Callable[[], Awaitable[Any]]) -> Any:
    with contextlib.suppress(*_FAILURES):
        return await question()
