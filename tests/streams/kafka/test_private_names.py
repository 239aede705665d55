"""What `streams/kafka` takes from inside Faust, mode and aiokafka. A new release that drops a name fails here."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import faust
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient
from faust.app.base import BootStrategy
from faust.tables.recovery import Recovery
from faust.transport.drivers import aiokafka as driver

from femtowatch.streams.kafka import client, transport
from femtowatch.streams.settings import KafkaSettings

PRIVATE = {
    driver.Consumer: "_new_consumer_thread",
    driver.AIOKafkaConsumerThread: "_create_worker_consumer",
    AIOKafkaConsumer: "_client",
    AIOKafkaAdminClient: "_client",
    AIOKafkaClient: "_metadata_update",
}
# Public, but not meant for applications.
HOOKS = {
    faust.App: "on_first_start",
    faust.Table: "apply_changelog_batch persisted_offset on_rebalance",
    BootStrategy: "enable_kafka_producer",
    Recovery: "flush_buffers revoke signal_recovery_start",
    driver.Consumer: "perform_seek stop_flow flow_active on_buffer_full verify_event_path",
    driver.AIOKafkaConsumerThread: "getmany thread_loop Worker",
    AIOKafkaClient: "hosts bootstrap ready send get_random_node",
}


def names_of(owner):
    """On the class, or set on its instances."""
    makers = [base.__init__ for base in owner.__mro__ if inspect.isfunction(base.__init__)]
    source = "".join(inspect.getsource(maker) for maker in makers if Path(inspect.getfile(maker)).exists())
    return {*dir(owner), *re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", source)}


@pytest.mark.parametrize(("owner", "names"), [*PRIVATE.items(), *HOOKS.items()])
def test_each_name_still_exists(owner, names):
    assert set(names.split()) <= names_of(owner)


def test_no_other_private_name_of_these_libraries_is_used_or_overridden():
    nodes = [n for path in Path(transport.__file__).parent.glob("*.py") for n in ast.walk(ast.parse(path.read_text()))]
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute)}
    used |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    used.remove("_producer")  # ours, though Faust's app has one too
    theirs = set().union(*map(names_of, [*PRIVATE, *HOOKS, AIOKafkaProducer]))
    assert {name for name in used & theirs if re.match("_[a-z]", name)} == set(PRIVATE.values())


def test_the_users_own_clients_are_left_as_they_are():
    async def connections():
        client.producer(KafkaSettings())
        return AIOKafkaProducer().client  # never started

    assert type(asyncio.run(connections())) is AIOKafkaClient
