"""A pytest plugin with the Kafka fixtures, and the helpers that tests on Kafka share."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import msgspec
import orjson
import pytest
from aiokafka import TopicPartition

from femtowatch.streams.kafka import client, topic_admin
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics import catalog
from tests.support.broker import HOST, Broker, free_port, missing_tool
from tests.support.secured import SecuredBroker

pytest.register_assert_rewrite("tests.support.harness")

BROKER_VARIABLE = "KAFKA_TEST_BROKER"
PATIENCE_S = 120
FEMTOWATCH = [sys.executable, "-m", "femtowatch"]


def unavailable(reason):
    """Skip the test, unless this is CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_own_broker():
    if reason := missing_tool():
        unavailable(reason)


def wait_until(condition, what, timeout_s=PATIENCE_S):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.05)
    return value


class Process:
    """A running `femtowatch` command."""

    def __init__(self, command, environment, log, port=None):
        self.log = log
        self.port = port
        with log.open("wb") as file:
            self.popen = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def output(self):
        return self.log.read_text(errors="replace")

    def get(self, path):
        """The body of a page that it serves, or None while it does not answer with success."""
        assert self.popen.poll() is None, f"it exited with {self.popen.returncode}:\n{self.output()}"
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{HOST}:{self.port}{path}") as page:
            return page.read().decode()
        return None

    def wait(self):
        return self.popen.wait(PATIENCE_S)

    def stop(self):
        """Send SIGTERM, and give the exit status."""
        self.popen.terminate()
        return self.wait()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Kafka:
    """Topics under a prefix of their own. A topic is a catalog entry, or a full name."""

    def __init__(self, address, folder, **settings):
        self.settings = KafkaSettings(bootstrap_servers=address, prefix=f"test-{uuid.uuid4().hex[:10]}", **settings)
        self.address = address
        self.prefix = self.settings.prefix
        self.folder = Path(folder)
        self.processes = []

    def configure(self, **settings):
        """Change the Kafka settings of everything that follows, commands included."""
        self.settings = msgspec.structs.replace(self.settings, **settings)

    def name(self, topic):
        return topic.name(self.prefix) if isinstance(topic, catalog.Topic) else topic

    def create(self, topic, partitions=None, config=None):
        """Create the topic unless it exists, and give its partition count."""
        is_ours = isinstance(topic, catalog.Topic)
        usual = topic_admin.plan(topic, self.settings) if is_ours else topic_admin.TopicPlan(topic, 1, {})
        plan = topic_admin.TopicPlan(usual.name, partitions or usual.partitions, usual.config | (config or {}))
        return asyncio.run(topic_admin.ensure(self.settings, [plan]))[plan.name]

    def produce(self, topic, values, keys=None, partition=None):
        """Send bytes as they are, None as a tombstone (which needs a key), and anything else as JSON."""
        self.create(topic)
        values = [value if isinstance(value, bytes | None) else orjson.dumps(value) for value in values]
        asyncio.run(self._produce(self.name(topic), keys or [None] * len(values), values, partition))

    async def _produce(self, name, keys, values, partition):
        async with client.producer(self.settings, max_batch_size=1 << 18, linger_ms=20) as producer:
            sends = [await producer.send(name, value, key, partition) for key, value in zip(keys, values, strict=True)]
            await asyncio.gather(*sends)

    def records(self, topic, until=None, timeout_s=PATIENCE_S):
        """All records from the start: those there now, and more until `until(records)` is true."""
        return asyncio.run(self._records(self.name(topic), until or (lambda _: True), timeout_s))

    def read(self, topic, until=None, timeout_s=PATIENCE_S):
        """As `records`, but the values, parsed as JSON. `until` sees them parsed too."""

        def parse(records):
            return [orjson.loads(record.value) for record in records]

        return parse(self.records(topic, until and (lambda records: until(parse(records))), timeout_s))

    async def _records(self, name, until, timeout_s):
        deadline = time.monotonic() + timeout_s
        records = []

        def check_patience(what):
            assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}{self._outputs()}"

        async with client.admin(self.settings) as admin:
            while not (count := (await client.partition_counts(admin)).get(name)):
                check_patience(f"topic {name} to exist")
                await asyncio.sleep(0.1)
        # aiokafka's own consumer would wait out its timeout on a frozen broker.
        async with client.Consumer(self.settings, fetch_max_wait_ms=100) as consumer:
            consumer.assign(partitions := [TopicPartition(name, number) for number in range(count)])
            ends = await consumer.end_offsets(partitions)
            while any([await consumer.position(part) < end for part, end in ends.items()]) or not until(records):
                check_patience(f"more than {len(records)} records on {name}")
                for fetched in (await consumer.getmany(timeout_ms=200)).values():
                    records += fetched
        return records

    def _outputs(self):
        return "".join(f"\n--- {process.log.name} ---\n{process.output()[-3000:]}" for process in self.processes)

    def environment(self, **variables):
        """Ours, with these Kafka settings in place of any FEMTOWATCH_ variable that is not a password."""
        ours = {k: v for k, v in os.environ.items() if not k.startswith("FEMTOWATCH_") or k.endswith("_PASSWORD")}
        settings = msgspec.structs.asdict(self.settings)
        given = {f"FEMTOWATCH_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
        return ours | given | variables

    def run(self, *arguments, env=None, **options):
        """Run a `femtowatch` command to its end."""
        command = [*FEMTOWATCH, *map(str, arguments)]
        environment = self.environment(**env or {})
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_S, **options)

    def start(self, *arguments, env=None, program=FEMTOWATCH, port=None):
        """Start a `femtowatch` command. It is killed when the test ends."""
        log = self.folder / f"{self.prefix}-{len(self.processes)}.log"
        self.processes.append(Process([*program, *map(str, arguments)], self.environment(**env or {}), log, port))
        return self.processes[-1]

    def start_worker(self, *arguments, env=None, program=FEMTOWATCH):
        """Start a worker that serves its metrics on a free port."""
        port = free_port()
        env = {"FEMTOWATCH_METRICS_PORT": str(port)} | (env or {})
        return self.start("worker", *arguments, env=env, program=program, port=port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    def delete_topics(self):
        asyncio.run(self._delete_topics())

    async def _delete_topics(self):
        async with client.admin(self.settings) as admin:
            await admin.delete_topics([name for name in await admin.list_topics() if name.startswith(self.prefix)])


@contextlib.contextmanager
def shared_broker(folder):
    """The address of the broker that the environment names, or of one that runs meanwhile."""
    if address := os.environ.get(BROKER_VARIABLE):
        yield address
    else:
        with Broker(folder) as broker:
            yield broker.address


@pytest.fixture(scope="session")
def broker_address(tmp_path_factory):
    if not os.environ.get(BROKER_VARIABLE):
        require_own_broker()
    with shared_broker(tmp_path_factory.mktemp("broker")) as address:
        yield address


@pytest.fixture
def kafka(broker_address, tmp_path):
    with Kafka(broker_address, tmp_path) as kafka:
        yield kafka
    kafka.delete_topics()


@pytest.fixture
def own_broker(tmp_path):
    """A broker for this test alone, to stop, kill and start again."""
    require_own_broker()
    with Broker(tmp_path / "broker") as broker:
        yield broker


@pytest.fixture(scope="session")
def secured_broker(tmp_path_factory):
    require_own_broker()
    if not shutil.which("openssl"):
        unavailable("the test certificates need `openssl`, which is not on PATH")
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"broker_address", "own_broker", "secured_broker", "cluster"} & set(item.fixturenames):
            item.add_marker("kafka")
