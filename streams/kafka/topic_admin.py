"""Creating topics, adding partitions and deleting topics."""

import asyncio
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.admin import CreatePartitionsRequest, CreateTopicsRequest

from femtowatch.streams.kafka import client
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.catalog import Topic
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_S = 60
CLUSTER_DEFAULT = -1
_POLL_S = 0.1
_DAY_MS = 86_400_000
_RETENTION_LIMITS_MS = (7 * _DAY_MS, _DAY_MS)  # of managed services
_CREATED = (errors.NoError, errors.TopicAlreadyExistsError)
_REJECTED_CONFIG = (errors.InvalidConfigurationError, errors.PolicyViolationError, errors.InvalidRequestError)


@dataclass(frozen=True, slots=True)
class TopicPlan:
    """How to create a topic that does not exist yet."""

    name: str
    partitions: int
    config: dict[str, str]


def plan(topic: Topic, settings: KafkaSettings) -> TopicPlan:
    partitions = getattr(settings, topic.partitions_setting) if topic.partitions_setting else 1
    return TopicPlan(topic.name(settings.prefix), partitions, topic.config())


async def ensure(settings: KafkaSettings, plans: Sequence[TopicPlan]) -> dict[str, int]:
    """Create the topics that are missing, change no other, and give the partition count that each really has."""
    async with client.admin(settings) as admin:
        counts = await client.partition_counts(admin)
        missing = [plan for plan in plans if plan.name not in counts]
        for plan in missing:
            await _create(admin, plan, settings.replication or CLUSTER_DEFAULT)
        if missing:
            counts = await _listed(admin, {plan.name: 1 for plan in missing})
        return {plan.name: counts[plan.name] for plan in plans}


async def add_partitions(settings: KafkaSettings, wanted: Mapping[str, int]) -> None:
    """Give each topic this many. Another worker may be doing the same."""
    async with client.admin(settings) as admin:
        request = CreatePartitionsRequest([(name, (n, None)) for name, n in wanted.items()], TIMEOUT_S * 1000, False)
        for name, code, message in (await _to_controller(admin, request)).topic_errors:
            if (error := errors.for_code(code)) not in (errors.NoError, errors.InvalidPartitionsError):
                denied = error is errors.TopicAuthorizationFailedError
                cause = "it needs the Alter permission" if denied else message or error.message
                raise InputError(f"cannot give topic {name} {wanted[name]} partitions: {cause}; add them yourself")
        await _listed(admin, wanted)


async def delete(settings: KafkaSettings, topics: list[str]) -> None:
    async with client.admin(settings) as admin:
        for topic, code in (await admin.delete_topics(topics)).topic_error_codes if topics else ():
            if code:
                raise InputError(f"Kafka did not delete topic {topic}: it needs the Delete permission")


def fallbacks(config: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The configuration, and then ever less of it. Only `cleanup.policy` is never given up."""

    def choices(name: str, value: str) -> list[str | None]:
        if name == "cleanup.policy":
            return [value]
        shorter = [str(ms) for ms in _RETENTION_LIMITS_MS if name == "retention.ms" and ms < int(value)]
        return [value, *shorter, None]

    for values in itertools.product(*itertools.starmap(choices, config.items())):
        yield {name: value for name, value in zip(config, values, strict=True) if value is not None}


async def _create(admin: AIOKafkaAdminClient, plan: TopicPlan, replicas: int) -> None:
    for config in fallbacks(plan.config):
        # aiokafka's `NewTopic` cannot ask for the cluster's default.
        topic: Any = (plan.name, plan.partitions, replicas, [], list(config.items()))
        request = CreateTopicsRequest([topic], TIMEOUT_S * 1000, False)
        [(_, code, message)] = (await _to_controller(admin, request)).topic_errors
        if (error := errors.for_code(code)) not in _REJECTED_CONFIG:
            break
    if error is errors.TopicAuthorizationFailedError:
        raise InputError(f"Kafka denies us topic {plan.name}: it needs the Describe permission, or Create if it is new")
    if error not in _CREATED:
        hint = (
            " Start the other brokers, or see `replication`." if error is errors.InvalidReplicationFactorError else ""
        )
        raise InputError(f"cannot create topic {plan.name}: {message or error.message}{hint}")
    for name, value in plan.config.items():
        if (taken := config.get(name, "its default")) != value:
            log.warning("Kafka rejects %s=%s, so topic %s has %s", name, value, plan.name, taken)


async def _to_controller(admin: AIOKafkaAdminClient, request: Any) -> Any:
    """aiokafka would wait for the first controller that it was told of, even when that broker has gone."""
    connections = admin._client
    for _ in range(int(TIMEOUT_S / _POLL_S)):
        if (controller := connections.cluster.controller) and await connections.ready(controller.nodeId):
            return await connections.send(controller.nodeId, request)
        await asyncio.gather(connections.force_metadata_update(), asyncio.sleep(_POLL_S))
    raise errors.NodeNotReadyError


async def _listed(admin: AIOKafkaAdminClient, least: Mapping[str, int]) -> dict[str, int]:
    """All topics' partition counts, once these topics have so many."""
    for _ in range(int(TIMEOUT_S / _POLL_S)):
        counts = await client.partition_counts(admin)
        if not (unseen := [name for name, count in least.items() if counts.get(name, 0) < count]):
            return counts
        await asyncio.sleep(_POLL_S)
    raise InputError(f"Kafka does not list topic {unseen[0]} as it was asked for: it needs the Describe permission")
