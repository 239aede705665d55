"""Changelogs as `--reset` and a change of partition count handle them. A stage recovers only through its table."""

from typing import NamedTuple

from femtowatch.processors.state.protocol import State, unpack
from femtowatch.streams.kafka import client
from femtowatch.streams.kafka.reader import reading
from femtowatch.streams.metrics import Stage
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker import checkpoint_log, layout
from femtowatch.topics import catalog

STAGES: tuple[Stage, ...] = ("intake", "fap", "sensing", "mbs")


class Stored(NamedTuple):
    state: State
    position: int
    built_on: int  # partitions of the stage's input


def name(kafka: KafkaSettings, stage: Stage) -> str:
    return catalog.changelog(stage).name(kafka.prefix)


async def read(kafka: KafkaSettings, stage: Stage, partition: int) -> Stored | None:
    async with reading(kafka, name(kafka, stage), [partition]) as reader:
        records = {record.key: record.value async for _, record in reader.records()}
    with layout.going_on_from(reader.topic, partition):
        if not (recovered := checkpoint_log.recover(records)):
            return None
    counts = list(layout.partitions_in(unpack(recovered[0]["layout"])).values())
    return Stored(*recovered, counts[STAGES.index(stage) - len(STAGES)])  # from the end, since intake is optional


async def write(kafka: KafkaSettings, stage: Stage, partition: int, state: State) -> None:
    """A new partition's first checkpoint."""
    records = checkpoint_log.ChainWriter({}).capture(state, 0).records()
    await client.send(kafka, [(name(kafka, stage), *record) for record in records], partition)


async def heirs(kafka: KafkaSettings, stage: Stage, count: int) -> dict[int, int]:
    """Each partition that was added and has no checkpoint yet, with the one whose keys it shares, if that has any."""
    async with reading(kafka, name(kafka, stage), range(count)) as reader:
        used = {partition.partition for partition, end in (await reader.ends()).items() if end}
    if not (0 < len(used) < count and (first := await read(kafka, stage, min(used)))):
        return {}
    return {heir: heir % first.built_on for heir in range(count) if heir not in used and heir % first.built_on in used}
