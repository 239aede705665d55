import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from femtowatch.streams.kafka import client, topic_admin, topic_checks
from femtowatch.streams.worker import layout
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError


def ensure_all(settings):
    return asyncio.run(topic_admin.ensure(settings, [topic_admin.plan(topic, settings) for topic in catalog.TOPICS]))


async def stored_config(settings, name):
    async with client.admin(settings) as admin:
        [response] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    return {entry[0]: entry[1] for entry in response.resources[0][4]}


def test_topics_are_created_as_declared(kafka):
    kafka.configure(report_partitions=3)
    counts = ensure_all(kafka.settings)
    wide = (catalog.REPORTS, catalog.REKEYED)
    assert counts == {kafka.name(topic): 3 if topic in wide else 1 for topic in catalog.TOPICS}
    alarms = asyncio.run(stored_config(kafka.settings, kafka.name(catalog.ALARMS)))
    cells = asyncio.run(stored_config(kafka.settings, kafka.name(catalog.CELLS)))
    assert (alarms["retention.ms"], cells["cleanup.policy"]) == (str(30 * 86_400_000), "compact")


def test_a_topic_that_exists_is_left_as_it_is(kafka):
    kafka.create(catalog.REPORTS, partitions=2)
    kafka.produce(catalog.REPORTS, [{"kept": True}])
    kafka.configure(report_partitions=5)
    assert ensure_all(kafka.settings)[kafka.name(catalog.REPORTS)] == 2
    assert kafka.read(catalog.REPORTS) == [{"kept": True}]


def test_too_many_replicas_are_refused_with_the_brokers_reason(kafka):
    kafka.configure(replication=99)
    with pytest.raises(InputError, match=r"cannot create topic .*replication factor of 99"):
        ensure_all(kafka.settings)


def test_a_tuning_setting_that_kafka_rejects_is_left_out(kafka, caplog):
    kafka.create(topic := catalog.changelog("fap"), config={"segment.bytes": "1"})
    stored = asyncio.run(stored_config(kafka.settings, kafka.name(topic)))
    assert (stored["cleanup.policy"], stored["min.cleanable.dirty.ratio"]) == ("compact", "0.2")
    assert "Kafka rejects segment.bytes=1" in caplog.text


def test_retention_is_shortened_in_steps_and_compaction_is_never_given_up(kafka):
    days = [
        int(config.get("retention.ms", 0)) / 86_400_000 for config in topic_admin.fallbacks(catalog.ALARMS.config())
    ]
    assert days == [30, 7, 1, 0]
    with pytest.raises(InputError, match=r"cannot create topic .*cleanup\.policy"):
        kafka.create(catalog.CELLS, config={"cleanup.policy": "unknown"})


@pytest.mark.parametrize(("sensors", "more"), [(False, ""), (True, " estimates sensing-changelog")])
def test_a_worker_makes_only_the_topics_in_use(kafka, sensors, more):
    asyncio.run(layout.create(kafka.settings, WorkerSettings(sensors=sensors)))
    made = "alarms cells dead-letters fap-changelog mbs-changelog observations reports triggers" + more
    ours = {name for name in asyncio.run(client.existing_topics(kafka.settings)) if name.startswith(kafka.prefix)}
    assert ours == {f"{kafka.prefix}.{suffix}" for suffix in made.split()}


@pytest.mark.parametrize(
    ("topic", "config", "named"),
    [
        (catalog.changelog("fap"), {"cleanup.policy": "delete", "retention.ms": "60000"}, "retention.ms=60000"),
        (catalog.changelog("sensing"), {"cleanup.policy": "compact,delete"}, "cleanup.policy=compact,delete"),
        (catalog.CELLS, {"cleanup.policy": "delete"}, "cleanup.policy=delete"),
        (catalog.REPORTS, {"cleanup.policy": "compact"}, "cleanup.policy=compact"),
        (catalog.TRIGGERS, {"retention.ms": "60000"}, "retention.ms=60000"),
    ],
)
def test_an_existing_topic_that_would_lose_state_is_refused(kafka, topic, config, named):
    kafka.create(topic, config=config)
    with pytest.raises(InputError, match=f"^topic {kafka.name(topic)} has .*{named}"):
        asyncio.run(layout.create(kafka.settings, WorkerSettings()))


def test_a_cluster_that_cannot_hold_the_sensors_topics_is_told_how_to_do_without(kafka):
    kafka.create(f"{kafka.prefix}_estimates")  # Kafka refuses a name that differs from another only by . and _
    with pytest.raises(InputError, match=r"cannot create topic .*--no-sensors"):
        asyncio.run(layout.create(kafka.settings, WorkerSettings()))
    assert not asyncio.run(layout.create(kafka.settings, WorkerSettings(sensors=False))).has_state("sensing")


def test_what_is_only_risky_gets_a_warning(kafka, caplog):
    kafka.create(catalog.CELLS, config={"cleanup.policy": "delete", "retention.ms": "-1"})
    kafka.create(catalog.REPORTS, config={"retention.ms": "60000"})
    asyncio.run(layout.create(kafka.settings, WorkerSettings()))
    assert "grows for ever" in caplog.text
    assert "too short to outlast a restart" in caplog.text


@pytest.mark.parametrize(
    ("replicas", "in_sync", "brokers", "warned"), [(1, 1, 1, 0), (1, 1, 3, 1), (2, 2, 3, 1), (3, 2, 2, 0)]
)
def test_replicas_that_do_not_outlast_a_broker_get_a_warning(replicas, in_sync, brokers, warned):
    assert len(list(topic_checks.of_replicas({"min.insync.replicas": str(in_sync)}, replicas, brokers))) == warned
