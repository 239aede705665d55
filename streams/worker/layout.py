"""The worker's topics: which stage reads what, and creating and checking those in use."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from femtowatch.streams.kafka import client, topic_admin, topic_checks
from femtowatch.streams.metrics import Stage
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

START_OVER = "to start over and learn again, stop all workers and run `femtowatch worker --reset`"
SPLIT_SHARDS = "stop all workers and run `femtowatch worker --repartition`"

_ALWAYS_USED = (catalog.OBSERVATIONS, catalog.CELLS, catalog.ALARMS, catalog.DEAD_LETTERS, catalog.TRIGGERS)


@dataclass(frozen=True, slots=True)
class Layout:
    prefix: str
    inputs: Mapping[Stage, str]  # in the order of the stages
    partitions: dict[str, int]  # of every topic that the worker reads or writes

    def name(self, topic: catalog.Topic) -> str:
        return topic.name(self.prefix)

    def changelog(self, stage: Stage) -> str:
        return self.name(catalog.changelog(stage))

    def count(self, stage: Stage) -> int:
        return self.partitions[self.inputs[stage]]

    def outputs(self) -> frozenset[str]:
        """Every topic but the changelogs."""
        return frozenset(self.partitions.keys() - map(self.changelog, self.inputs))

    def has_state(self, stage: Stage) -> bool:
        """Every stage has, but for the sensing stage of workers that have never read sensors."""
        return self.changelog(stage) in self.partitions

    def summary(self) -> str:
        """What a checkpoint is bound to: it holds offsets of these topics, and cells dealt among these partitions."""
        return ", ".join(f"{topic} ({self.partitions[topic]})" for topic in self.inputs.values())

    def counts_in(self, summary: str) -> dict[Stage, int]:
        """Each stage's partitions in an earlier `summary`. Refuses any change but more partitions."""
        stored = partitions_in(summary)
        if list(stored) == list(self.inputs.values()):
            counts = {stage: stored[topic] for stage, topic in self.inputs.items()}
            if all(self.may_follow(stage, count) for stage, count in counts.items()):
                return counts
        raise InputError(f"it was built on {summary}, and the topics are now {self.summary()}")

    def may_follow(self, stage: Stage, count: int) -> bool:
        """Whether state that was built on so many partitions can go on."""
        return count == self.count(stage) or (
            count < self.count(stage) and (stage != "mbs" or self.count(stage) % count == 0)
        )

    def is_outdated(self, counts: Mapping[str, int]) -> bool:
        """`counts` is what Kafka says now; 0 where it does not know."""
        return any(counts.get(topic, 0) not in (0, self.partitions[topic]) for topic in self.inputs.values())


def partitions_in(summary: str) -> dict[str, int]:
    """By topic, from a `Layout.summary`."""
    return {topic: int(count) for topic, count in re.findall(r"(\S+) \((\d+)\)", summary)}


@contextlib.contextmanager
def going_on_from(changelog: str, partition: int) -> Iterator[None]:
    """Names the state that cannot be used, and the way out."""
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot go on from {changelog}[{partition}]: {error}; {START_OVER}") from None


async def create(kafka: KafkaSettings, settings: WorkerSettings) -> Layout:
    """Create the topics that are missing, and refuse any that would lose state."""
    existing = await client.existing_topics(kafka)
    source = settings.source_topic
    ours = [*_ALWAYS_USED]
    inputs: dict[Stage, str] = {"fap": source or catalog.REPORTS.name(kafka.prefix)}
    if not source:
        ours.append(catalog.REPORTS)
    elif source not in existing:
        raise InputError(f"source_topic {source} does not exist, or we lack the Describe permission for it")
    elif settings.rekey and existing[source] > 1:
        ours.append(catalog.REKEYED)
        inputs = {"intake": source, "fap": catalog.REKEYED.name(kafka.prefix)}
    inputs |= {"sensing": catalog.OBSERVATIONS.name(kafka.prefix), "mbs": catalog.TRIGGERS.name(kafka.prefix)}
    layout = Layout(kafka.prefix, inputs, {source: existing[source]} if source else {})
    formats = [name for name in dict.fromkeys((settings.ves_topic, settings.ts28532_topic)) if name]
    names = [*layout.partitions, *formats, *map(layout.name, (*ours, catalog.ESTIMATES))]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"topic {twice[0]} has another use already: name one of its own")

    if source:
        await topic_checks.check(kafka, {source: None})
    topics = {layout.name(topic): topic for topic in ours} | dict.fromkeys(formats, catalog.ALARMS)
    await _provide(kafka, layout, topics)
    await _provide_changelogs(kafka, layout, [stage for stage in inputs if stage != "sensing"])
    # Sensing state that exists is recovered in any case: the MBS stage knows that stage's rows by their numbers.
    if settings.sensors or layout.changelog("sensing") in existing:
        try:
            await _provide(kafka, layout, {layout.name(catalog.ESTIMATES): catalog.ESTIMATES})
            await _provide_changelogs(kafka, layout, ["sensing"])
        except InputError as error:
            raise InputError(f"{error} (with --no-sensors, the sensors' two topics are not created)") from None
    for topic in ours:
        plan = topic_admin.plan(topic, kafka)
        if plan.partitions > (count := layout.partitions[plan.name]):
            log.warning("topic %s keeps its %d partitions: see `--repartition`", plan.name, count)
    return layout


async def _provide(
    kafka: KafkaSettings, layout: Layout, topics: Mapping[str, catalog.Topic], counts: Mapping[str, int] = {}
) -> None:
    """`counts` has the partitions of those that do not get them from the settings."""
    plans = []
    for name, topic in topics.items():
        plan = topic_admin.plan(topic, kafka)
        plans.append(replace(plan, name=name, partitions=counts.get(name, plan.partitions)))
    layout.partitions.update(await topic_admin.ensure(kafka, plans))
    await topic_checks.check(kafka, topics)


async def _provide_changelogs(kafka: KafkaSettings, layout: Layout, stages: list[Stage]) -> None:
    """Faust gives a worker the same partitions of all topics of one size, so a changelog must match its input."""
    wanted = {layout.changelog(stage): layout.count(stage) for stage in stages}
    await _provide(kafka, layout, {layout.changelog(stage): catalog.changelog(stage) for stage in stages}, wanted)
    for stage in stages:
        built_on = layout.partitions[layout.changelog(stage)]
        count = layout.count(stage)
        mismatch = f"topic {layout.inputs[stage]} has {count} partitions, but the state was built on {built_on}"
        if not layout.may_follow(stage, built_on):
            raise InputError(f"{mismatch}; {START_OVER}")
        if stage == "mbs" and built_on < count:
            raise InputError(f"{mismatch}; {SPLIT_SHARDS}")
    if grown := {name: count for name, count in wanted.items() if count > layout.partitions[name]}:
        await topic_admin.add_partitions(kafka, grown)
    layout.partitions.update(wanted)
