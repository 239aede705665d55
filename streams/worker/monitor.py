"""The timer beside the agents: it asks Kafka where each input ends, and from that come heartbeats, lag and health."""

import asyncio
import logging
import time

from femtowatch.streams.kafka.client import KafkaError, TopicPartition
from femtowatch.streams.kafka.reader import Probe
from femtowatch.streams.worker.agents import Agents
from femtowatch.streams.worker.health import Health
from femtowatch.streams.worker.partition import Partition
from femtowatch.streams.worker.runner import Context

log = logging.getLogger(__name__)

TICK_S = 0.25
DISTURBED_AFTER_S = 2.0


class Stuck(RuntimeError):
    """Only a restart helps."""


class Monitor:
    def __init__(self, agents: Agents, context: Context, health: Health, probe: Probe) -> None:
        self._agents = agents
        self._context = context
        self._health = health
        self._probe = probe
        self._reachable = True
        self._waiting_since: float | None = None  # for Kafka's next answer
        self._stuck_s = 0.0

    async def run(self) -> None:
        """Health moves only when this loop does, so a wait here for Kafka shows as stuck."""
        while True:
            await asyncio.sleep(TICK_S / 2)
            await self.step()

    async def step(self) -> None:
        """A heartbeat says that the input was empty after the sender's last message was written (see `Sources.idled`).

        So the order is: write, ask where the input ends, and send a heartbeat only if nothing was sent in between.
        """
        sent = {partition: partition.runner.sent for partition in self._agents.owned.values()}
        self._waiting_since = self._waiting_since or time.monotonic()
        await self._context.outbox.written(self._context.layout.outputs())
        asked_at = time.monotonic()
        if (ends := await self._ends(list(sent))) is None:
            return
        # While one broker was away, writes to all partitions stood still, and they do not all go on at the same moment.
        waited_s = time.monotonic() - self._waiting_since
        self._waiting_since = None
        for partition in sent if waited_s > DISTURBED_AFTER_S else ():
            partition.unsettle(waited_s)
        # Time for the fetch under way, so that an input fed by heartbeats is found read up to its end too.
        await asyncio.sleep(TICK_S / 2)
        if not self._health.recovering:
            # After a freeze, another worker may have sent in our place.
            self._tick(sent, ends, time.monotonic() - asked_at < self._context.settings.worker.session_timeout_s)
        self._give_up_if_stuck()

    async def _ends(self, partitions: list[Partition]) -> dict[TopicPartition, int] | None:
        """With no input to ask about, it asks about the triggers, to learn whether Kafka answers."""
        asked = [partition.input for partition in partitions] or [TopicPartition(self._context.layout.inputs["mbs"], 0)]
        try:
            ends = await self._probe.end_offsets(asked)
        except KafkaError as error:
            if self._reachable:
                log.error("Kafka does not answer (%s): waiting for it", error)
            self._reachable = False
            self._stuck_s = 0.0
            return None
        if not self._reachable:
            log.info("Kafka answers again")
        self._reachable = True
        return ends

    def _tick(self, sent: dict[Partition, int], ends: dict[TopicPartition, int], fresh: bool) -> None:
        partitions = [partition for partition in self._agents.owned.values() if partition in sent]
        self._agents.notice_new_partitions(self._probe.partition_counts())
        for partition in partitions:
            end = ends[partition.input]
            leader = self._probe.leader(partition.input)
            partition.tick(end, leader, may_heartbeat=fresh and partition.runner.sent == sent[partition])
        self._health.moved(min((partition.moved_at for partition in partitions), default=None))

    def _give_up_if_stuck(self) -> None:
        """Counted in ticks, so that a worker that was merely frozen gets time to go on."""
        self._stuck_s = self._stuck_s + TICK_S if self._health.status() == "stuck" else 0.0
        if self._stuck_s > self._context.settings.worker.stuck_after_s:
            raise Stuck("no progress, though Kafka answers")
