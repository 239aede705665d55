import asyncio
import uuid

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from femtowatch.feeds.registry.schemas import Schema
from femtowatch.streams.registry import lookups
from femtowatch.streams.registry.client import NotFound, Unavailable
from femtowatch.streams.registry.lookups import MAX_UNKNOWN, WINDOW_S, Lookups
from femtowatch.streams.registry.settings import PASSWORD_VARIABLE, TOKEN_VARIABLE, RegistrySettings
from femtowatch.topics.errors import InputError
from tests.support.framed import header


class Script:
    """In the place of the client and the clock."""

    url = "the URL"

    def __init__(self, known, down_for=0):
        self.known = set(known)
        self.down_for = down_for
        self.asked = []
        self.now = 0.0
        self.tasks = []
        self.troubles = set()
        self.lookups = Lookups(self, lambda work: self.tasks.append(asyncio.ensure_future(work)), lambda: self.now)

    async def schema(self, number):
        self.asked.append(number)
        self.troubles.add(self.lookups.trouble)
        if len(self.asked) <= self.down_for:
            raise Unavailable("refused")
        if number not in self.known:
            raise NotFound("no such schema")
        return Schema("JSON", "{}", {})

    def read(self, ids):
        """The ids that had a schema when their message was taken."""

        async def read(payloads):
            taken = []
            while payloads:
                count = self.lookups.readable(payloads)
                taken += [int.from_bytes(one) for one in payloads[:count] if one in self.lookups.schemas.readers]
                payloads = payloads[count:]
                assert not payloads or self.lookups.is_awaited(payloads[0])
                while self.tasks:
                    await self.tasks.pop()
            return taken

        return asyncio.run(read(list(map(header, ids))))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(lookups, "FIRST_RETRY_S", 0)
    monkeypatch.setattr(lookups, "REPLICA_LAG_S", 0)


def test_nothing_is_refused_while_the_registry_is_down_however_many_schemas_there_are():
    ids = list(range(1, 5 * MAX_UNKNOWN))
    script = Script(ids, down_for=300)
    assert script.read(ids) == ids
    assert "the schema registry at the URL is unavailable (refused)" in script.troubles
    assert script.lookups.trouble is None


def test_an_unknown_id_is_asked_for_twice_a_window_and_is_read_once_it_exists():
    script = Script([1])
    for _ in range(50):
        assert script.read([1, 2, 1]) == [1, 1]
    assert sorted(script.asked) == [1, 2, 2]
    script.known.add(2)
    script.now += WINDOW_S
    assert script.read([1, 2]) == [1, 2]


def test_random_ids_cost_few_requests_and_do_not_keep_a_new_schema_out():
    script = Script([1, 2])
    for first in range(1000, 6000, 100):
        assert script.read(range(first, first + 100)) == []
    assert len(script.asked) == 2 * MAX_UNKNOWN
    assert script.read([7000, 1, 7001, 1]) == [1, 1]
    assert [script.read([2]) for _ in range(3)] == [[], [2], [2]]
    script.read([*range(1000, 6000)] * 2)
    assert len(script.asked) == 4 * MAX_UNKNOWN + 2


@pytest.mark.parametrize(
    ("given", "password", "why"),
    [
        ({"username": "u"}, "", "needs schema_registry_url"),
        ({"url": "registry:8081"}, "", "must be one URL"),
        ({"url": "https://u:hunter2@registry"}, "", "may hold no login"),
        ({"url": "https://registry", "username": "u"}, "", PASSWORD_VARIABLE),
        ({"url": "https://registry"}, "hunter2", "needs schema_registry_username"),
        ({"url": "http://registry", "username": "u"}, "hunter2", "in the clear"),
        ({"url": "http://registry", "tls_ca_file": "ca.pem"}, "", "need an https"),
        ({"url": "https://registry", "tls_ca_file": "missing.pem"}, "", "schema registry, tls_ca_file"),
        ({"url": "https://registry", "token_file": "hunter2"}, "", "schema_registry_token_file"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(given, password, why, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, password)
    settings = RegistrySettings(**{f"schema_registry_{name}": value for name, value in given.items()})
    with pytest.raises(InputError, match=why) as raised:
        lookups.start(settings, False, print)
    assert "hunter2" not in str(raised.value)


def test_a_guid_is_looked_up_with_the_headers_that_confluent_cloud_needs(monkeypatch):
    """Apicurio knows neither, so a server here plays Confluent's part."""
    guid = uuid.uuid4()
    asked = []

    async def answer(request):
        asked.append([request.headers.get(name) for name in ("target-sr-cluster", "Confluent-Identity-Pool-Id")])
        return web.json_response({"schema": "{}", "schemaType": "JSON"})

    async def look_up(payloads):
        (application := web.Application()).router.add_get(f"/schemas/guids/{guid}", answer)
        async with TestServer(application) as server, asyncio.TaskGroup() as tasks:
            ids = {"schema_registry_logical_cluster": "lsrc-1", "schema_registry_identity_pool_id": "pool-2"}
            found = lookups.start(RegistrySettings(str(server.make_url("")), **ids), True, tasks.create_task)
            assert found.readable(payloads) == 0
            while found.is_awaited(payloads[0][:17]) and not found.trouble:
                await asyncio.sleep(0.01)
            assert not found.trouble
        return found.schemas.parse(payloads[0])

    monkeypatch.setenv(TOKEN_VARIABLE, "a.b.c")
    assert asyncio.run(look_up([b"\1" + guid.bytes + b"[7]"])) == [7]
    assert asked == [["lsrc-1", "pool-2"]]
