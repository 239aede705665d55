"""Going on from checkpoints that were built on fewer partitions.

Producers put a key in partition `hash % count`. When the count is multiplied, every key of new
partition `n` was in `n % old count`, so the new one starts with what that one has learned.
Old partitions keep their state and position. `processors/pipeline/handover.py` has the MBS stage's part,
and `shards.py` adds partitions of the triggers.
"""

import logging

import numpy as np

from femtowatch.processors.pipeline import handover
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.streams.kafka import client, topic_admin
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker import changelogs, layout, shards
from femtowatch.streams.worker.layout import SPLIT_SHARDS, Layout
from femtowatch.streams.worker.runner import Runner
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.streams.worker.stages import MbsRunner
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

# What is true of the radio network. Clocks, waiting reports and row numbers belong to one partition.
_LEARNED = ("fap.method", "fap.identity.", "fap.changes.", "fap.trigger.")
_INHERITED = "inherited"
_ROWS_SENT = "sender.sent"


class Repartitioned(RuntimeError):
    """An input's partition count has changed under a running worker, which must start again."""


async def add_partitions(kafka: KafkaSettings, settings: WorkerSettings) -> Layout:
    """`worker --repartition`: bring the topics up to the counts of the settings."""
    counts = await client.existing_topics(kafka)
    plans = [topic_admin.plan(topic, kafka) for topic in (catalog.REPORTS, catalog.REKEYED, catalog.OBSERVATIONS)]
    wanted = {p.name: p.partitions for p in plans if p.partitions > counts.get(p.name, p.partitions)}
    await shards.split(kafka, counts)
    if wanted:
        await topic_admin.add_partitions(kafka, wanted)
    return await prepare(kafka, settings)


async def prepare(kafka: KafkaSettings, settings: WorkerSettings) -> Layout:
    """The worker's topics, with a first checkpoint for each partition of reports that was added.

    Every worker does this before it joins, so the old partitions have not yet gone on. Two that do it
    at once write two checkpoints, and either is right.
    """
    topics = await layout.create(kafka, settings)
    if await changelogs.heirs(kafka, "mbs", topics.count("mbs")):
        raise InputError(f"trigger partitions were added, but not all have their state yet; {SPLIT_SHARDS}")
    for heir, parent in (await changelogs.heirs(kafka, "fap", topics.count("fap"))).items():
        if (stored := await changelogs.read(kafka, "fap", parent)) and heir >= stored.built_on:
            with layout.going_on_from(topics.changelog("fap"), parent):
                topics.counts_in(unpack(stored.state["layout"]))
            first = nest(_INHERITED, _learned(stored.state)) | {"layout": pack(topics.summary())}
            await changelogs.write(kafka, "fap", heir, first)
            log.info("%s: partition %d starts with what %d has learned", topics.inputs["fap"], heir, parent)
    return topics


def restore(runner: Runner, state: State) -> None:
    """Restore a checkpoint of these topics, on this many partitions or fewer."""
    topics = runner.context.layout
    before = topics.counts_in(unpack(state["layout"]))
    if inherited := unnest(_INHERITED, state):
        return runner.restore(runner.snapshot() | inherited)
    if runner.stage == "mbs":
        if added := [f"{catalog.REPORTS.suffix}-{number}" for number in range(before["fap"], topics.count("fap"))]:
            state |= nest("mbs.handover", handover.begun(added))
    elif runner.stage == "intake":
        state["sent"] = np.pad(state["sent"], (0, topics.count("fap") - before["fap"]))
    else:  # a new shard starts at the row numbers of the one that it is a copy of
        [name] = [name for name in state if name.endswith(_ROWS_SENT)]
        state[name] = np.tile(state[name], topics.count("mbs") // before["mbs"])
    runner.restore(state)
    if isinstance(runner, MbsRunner) and before["mbs"] < topics.count("mbs"):
        runner.keep_own_problems()


def _learned(state: State) -> State:
    return unnest(_INHERITED, state) or {
        name: array for name, array in state.items() if name.removeprefix("first.").startswith(_LEARNED)
    }
