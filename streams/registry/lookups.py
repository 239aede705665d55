"""Which schemas a worker asks for, and how often."""

import asyncio
import importlib.util
import logging
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any
from uuid import UUID

from femtowatch.feeds.registry import schemas
from femtowatch.feeds.registry.schemas import Schemas, Undecodable
from femtowatch.streams.registry.client import Client, NotFound, Unavailable
from femtowatch.streams.registry.settings import RegistrySettings
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], object]

FIRST_RETRY_S = 0.5
LAST_RETRY_S = 10.0
REPLICA_LAG_S = 0.5  # a schema that is new may not have reached the node that we ask
# In each window, ids are looked up until this many have been refused. As many again are kept for ids that recur, so
# that a stream of random bytes cannot keep a new schema out.
WINDOW_S = 60.0
MAX_UNKNOWN = 20
_MAX_COUNTED = 100_000


class Lookups:
    """Fills `schemas` in the background. A schema never changes, so one that is found is kept."""

    def __init__(self, client: Client, spawn: Spawn, now: Callable[[], float] = time.monotonic) -> None:
        self.schemas = Schemas()
        self.trouble: str | None = None  # why look-ups wait
        self._client = client
        self._spawn = spawn
        self._now = now
        self._pending: set[bytes] = set()
        self._passed_over: set[bytes] = set()
        self._window_began = now()

    def is_awaited(self, header: bytes) -> bool:
        """Of a header at which `readable` stopped: whether it is too soon to try again."""
        return bool(self._pending) and header not in self.schemas.readers and header not in self.schemas.refused

    def readable(self, payloads: Sequence[bytes | None]) -> int:
        """How many messages, from the first on, can be read or refused now. Starts to look up what the rest need."""
        headers = list(map(schemas.header_of, payloads))
        if not (lacking := set(headers).difference(self.schemas.readers, [b""])):
            return len(headers)
        if self._now() - self._window_began >= WINDOW_S:
            self._window_began = self._now()
            self.schemas.refused.clear()
        counts = Counter(filter(lacking.__contains__, headers)).most_common()
        awaited = {header for header, count in counts if self._ask(header, count > 1 or header in self._passed_over)}
        readable = next((at for at, header in enumerate(headers) if header in awaited), len(headers))
        if len(self._passed_over) > _MAX_COUNTED:
            self._passed_over.clear()
        self._passed_over |= lacking.intersection(headers[:readable])
        return readable

    def _ask(self, header: bytes, recurs: bool) -> bool:
        """Whether the schema is being looked up, or may be once the look-ups under way have ended."""
        if header in self._pending:
            return True
        left = (2 * MAX_UNKNOWN if recurs else MAX_UNKNOWN) - len(self.schemas.refused)
        if left <= 0 or header in self.schemas.refused:
            return False
        if len(self._pending) < left:
            self._pending.add(header)
            self._spawn(self._look_up(header))
        return True

    async def _look_up(self, header: bytes) -> None:
        number = schemas.schema_id(header)
        try:
            try:
                reader = await self._reader(number)
            except NotFound:
                await asyncio.sleep(REPLICA_LAG_S)
                reader = await self._reader(number)
            self.schemas.readers[header] = reader
            log.info("read schema %s from the registry", number)
        except Undecodable as error:
            self.schemas.refused[header] = f"schema {number}: {error}"
            log.error("refusing the messages of %s", self.schemas.refused[header])
        self._pending.remove(header)
        if not self._pending:
            self.trouble = None

    async def _reader(self, number: int | UUID) -> schemas.Reader:
        from femtowatch.feeds.registry import readers  # it needs the `registry` extra

        pause_s = FIRST_RETRY_S
        while True:
            try:
                return await asyncio.to_thread(readers.reader, await self._client.schema(number))
            except Unavailable as error:
                trouble = f"the schema registry at {self._client.url} is unavailable ({error})"
            except (OSError, subprocess.TimeoutExpired) as error:
                trouble = f"a Protobuf schema cannot be compiled here ({error})"
            if trouble != self.trouble:
                log.error("%s: waiting for it", trouble)
            self.trouble = trouble
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LAST_RETRY_S)


def start(settings: RegistrySettings, allow_cleartext_password: bool, spawn: Spawn) -> Lookups | None:
    """None if no registry is set. It asks nothing until a message needs a schema."""
    if not settings.schema_registry_url:
        if given := [name for name in RegistrySettings.__struct_fields__ if getattr(settings, name)]:
            raise InputError(f"{given[0]} needs schema_registry_url too")
        return None
    if not all(map(importlib.util.find_spec, ("fastavro", "grpc_tools"))):
        raise InputError("schema_registry_url needs an extra: pip install 'femtowatch[registry]'")
    return Lookups(Client(settings, allow_cleartext_password), spawn)
