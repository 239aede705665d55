"""The Faust agents and their tables, and the partitions that they own from one rebalance to the next."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterable, Callable, Collection, Mapping

from femtowatch.streams.kafka.client import KafkaError, TopicPartition
from femtowatch.streams.kafka.fetch import Fetch
from femtowatch.streams.kafka.producer import RETRY_S
from femtowatch.streams.kafka.reader import Probe
from femtowatch.streams.kafka.transport import App
from femtowatch.streams.metrics import Metrics, Stage
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker.health import Health
from femtowatch.streams.worker.partition import Partition, far_ahead
from femtowatch.streams.worker.rekey import IntakeRunner, RekeyedFapRunner
from femtowatch.streams.worker.runner import Context, Runner
from femtowatch.streams.worker.stages import FapRunner, MbsRunner, SensingRunner
from femtowatch.streams.worker.tasks import Tasks, release_memory

log = logging.getLogger(__name__)

MAX_WAITING_BYTES = 16 << 20
HANDOVER_TIMEOUT_S = 5.0


class Agents:
    def __init__(
        self,
        kafka: KafkaSettings,
        context: Context,
        metrics: Metrics,
        health: Health,
        probe: Probe,
        tasks: Tasks,
    ) -> None:
        self.owned: dict[tuple[Stage, int], Partition] = {}
        self._context = context
        self._layout = context.layout
        self._metrics = metrics
        self._health = health
        self._probe = probe
        self._tasks = tasks
        self._assigned: list[tuple[Stage, int]] = []
        self._generation = -1
        self._runners: dict[Stage, Callable[..., Runner]] = {
            "intake": IntakeRunner,
            "fap": RekeyedFapRunner if "intake" in self._layout.inputs else FapRunner,
            "sensing": SensingRunner,
            "mbs": MbsRunner,
        }
        inputs = self._layout.inputs
        self.app = App(kafka, context.settings.worker.session_timeout_s, set(inputs.values()), self)
        self.tables = {s: self.app.checkpoints(self._layout.changelog(s)) for s in inputs if self._layout.has_state(s)}
        for stage, topic in inputs.items():
            self._declare_agent(stage, topic)

    async def checkpoint(self) -> None:
        """A partition at a time, so that the agents wait for no more than one snapshot."""
        for key in list(self.owned):
            if partition := self.owned.get(key):
                await partition.checkpoint(self.app.consumer.commit_position)

    async def on_revoked(self) -> None:
        """A checkpoint now spares the next owner a replay, and users its repeats. Nothing depends on it."""
        self._health.recovering = True
        await asyncio.wait([self._tasks.spawn(self.checkpoint())], timeout=HANDOVER_TIMEOUT_S)

    def on_assigned(self, assigned: Collection[TopicPartition], generation: int) -> None:
        """State stays only if no one else can have owned its partition meanwhile."""
        self._health.recovering = True
        self._health.moved()
        self._assigned = []
        for stage, topic in self._layout.inputs.items():
            numbers = {tp.partition for tp in assigned if tp.topic == topic}
            changelog = {tp.partition for tp in assigned if tp.topic == self._layout.changelog(stage)}
            if max(numbers, default=0) >= self._layout.count(stage) or (stage in self.tables and numbers != changelog):
                self._assigned = []
                self._tasks.ending.set()
                break
            self._assigned += [(stage, number) for number in sorted(numbers)]
        for key in list(self.owned):
            if key not in self._assigned or generation != self._generation + 1:
                del self.owned[key]
                self._metrics.drop(*key)
        self._generation = generation
        if not assigned:  # Faust ends no recovery for a spare
            self.on_recovered(generation)

    def recovered_to(self, changelog: TopicPartition) -> int | None:
        for stage, number in self.owned:
            if (self._layout.changelog(stage), number) == changelog:
                return self._context.outbox.last_offset(changelog)
        return None

    def on_changelog_read(self) -> None:
        self._health.moved()

    def on_recovered(self, generation: int) -> None:
        """In a task of its own, because Faust would give up on a slow one. A fetch that comes early is repeated."""
        self._tasks.spawn(self._keep_resuming(generation))

    def paused_inputs(self) -> set[TopicPartition]:
        return far_ahead(self.owned.values()) | {p.input for p in self.owned.values() if p.is_paused}

    def notice_new_partitions(self, counts: Mapping[str, int]) -> None:
        """The worker then ends, and starts again."""
        if self._layout.is_outdated(counts):
            self._tasks.ending.set()

    async def _keep_resuming(self, generation: int) -> None:
        while generation == self._generation:
            with contextlib.suppress(KafkaError):
                return await self._resume(generation)
            await asyncio.sleep(RETRY_S)

    async def _resume(self, generation: int) -> None:
        self.notice_new_partitions(self._probe.partition_counts(await self._probe.connections.fetch_all_metadata()))
        if self._tasks.ending.is_set():
            return
        for stage, number in self._assigned:
            if (stage, number) not in self.owned:
                committed = await self.app.consumer.committed(TopicPartition(self._layout.inputs[stage], number))
                if generation != self._generation:
                    return
                release_memory()  # the last partition's records
                records = self.tables[stage].records.pop(number, {}) if stage in self.tables else {}
                runner = self._runners[stage](self._context, number, self._metrics.own(stage, number))
                self.owned[stage, number] = Partition(runner, records, committed)
                self._health.moved()
        for table in self.tables.values():
            table.records.clear()
        await self._seek(list(self.owned.values()))
        if generation == self._generation:
            self._health.recovering = False
            shares = (f"{stage} {number} from offset {p.position}" for (stage, number), p in self.owned.items())
            log.info("running: %s", ", ".join(shares) or "as a spare")

    async def _seek(self, partitions: list[Partition]) -> None:
        firsts = await self._probe.beginning_offsets([partition.input for partition in partitions])
        for partition in partitions:
            partition.skip_expired(firsts[partition.input])
            await self.app.consumer.seek_to(partition.input, partition.position)

    def _declare_agent(self, stage: Stage, topic: str) -> None:
        @self.app.agent(self.app.fetches(topic), name=stage)
        async def agent(fetches: AsyncIterable[Fetch]) -> None:
            async for fetch in fetches:
                try:
                    await self._take(stage, fetch)
                except Exception as error:
                    # Faust would restart the agent and go on with the next event, on state that is half changed.
                    self._tasks.fail(error)

    async def _take(self, stage: Stage, fetch: Fetch) -> None:
        if not (partition := self._taker(stage, fetch.partition)) or partition.is_off:
            return
        if fetch.start > partition.position:  # Faust drops what it has queued at a rebalance, or the input has expired
            with contextlib.suppress(KafkaError):
                await self._seek([partition])
            return
        outbox = self._context.outbox
        outputs = self._layout.outputs()
        for run in fetch.runs(partition.position):
            partition.take(run)
            if partition.position != run.position:  # the rest needs a schema, and is fetched again when that has come
                return await self.app.consumer.seek_to(partition.input, partition.position)
            if outbox.waiting_bytes(outputs) > MAX_WAITING_BYTES:
                await outbox.written(outputs)
                if self._taker(stage, fetch.partition) is not partition or partition.position != run.position:
                    return

    def _taker(self, stage: Stage, number: int) -> Partition | None:
        """The partition, if it is ours and may take input."""
        return None if self._tasks.ending.is_set() else self.owned.get((stage, number))
