"""The timer beside the agents: it asks Kafka where each input ends, and from that come heartbeats, lag and health."""

import asyncio
import logging

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from femtowatch.streams.worker.agents import Agents
from femtowatch.streams.worker.health import Health
from femtowatch.streams.worker.partition import Partition
from femtowatch.streams.worker.runner import Context

log = logging.getLogger(__name__)

TICK_S = 0.25


class Stuck(RuntimeError):
    """Only a restart helps."""


class Watch:
    def __init__(self, agents: Agents, context: Context, health: Health, probe: AIOKafkaConsumer) -> None:
        self._agents, self._context, self._health, self._probe = agents, context, health, probe
        self._reachable = True
        self._records_read = 0
        self._stuck_s = 0.0

    async def run(self) -> None:
        """Health moves only when this loop does, so a wait here for Kafka shows as stuck."""
        while True:
            await asyncio.sleep(TICK_S / 2)
            partitions = list(self._agents.owned.values())
            if (ends := await self._ends(partitions)) is None:
                continue
            # Time for the fetch under way, so that an input fed by heartbeats is found read up to its end too.
            await asyncio.sleep(TICK_S / 2)
            if self._health.recovering:
                self._watch_recovery()
            else:
                self._tick([partition for partition in self._agents.owned.values() if partition in partitions], ends)
            self._give_up_if_stuck()
            # A heartbeat counts on this: the next look at the input comes after it is written.
            await self._context.outbox.written(self._context.layout.outputs())

    async def _ends(self, partitions: list[Partition]) -> dict[TopicPartition, int] | None:
        """With no input to ask about, it asks about the triggers, to learn whether Kafka answers."""
        asked = [partition.input for partition in partitions] or [TopicPartition(self._context.layout.inputs["mbs"], 0)]
        try:
            ends = await self._probe.end_offsets(asked)
        except KafkaError as error:
            if self._reachable:
                log.error("Kafka does not answer (%s): waiting for it", error)
            self._reachable, self._stuck_s = False, 0.0
            return None
        if not self._reachable:
            log.info("Kafka answers again")
        self._reachable = True
        return ends

    def _tick(self, partitions: list[Partition], ends: dict[TopicPartition, int]) -> None:
        for topic in {partition.input.topic for partition in partitions}:
            if numbers := self._probe.partitions_for_topic(topic):
                self._context.layout.check_count(topic, len(numbers))
        for partition in partitions:
            partition.tick(ends[partition.input])
        self._health.moved(min((partition.moved_at for partition in partitions), default=None))

    def _watch_recovery(self) -> None:
        before, self._records_read = self._records_read, sum(t.records_read for t in self._agents.tables.values())
        if self._records_read > before:
            self._health.moved()

    def _give_up_if_stuck(self) -> None:
        """Counted in ticks, so that a worker that was merely frozen gets time to go on."""
        self._stuck_s = self._stuck_s + TICK_S if self._health.status() == "stuck" else 0.0
        if self._stuck_s > self._context.settings.worker.stuck_after_s:
            raise Stuck("no progress, though Kafka answers")
