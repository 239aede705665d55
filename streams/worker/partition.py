"""One partition of one stage: its position in the input, its recovery, and the order of its checkpoint."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable

from femtowatch.processors.state.protocol import pack
from femtowatch.streams.kafka.client import TopicPartition
from femtowatch.streams.kafka.fetch import Run
from femtowatch.streams.kafka.producer import Message
from femtowatch.streams.worker import checkpoint_log, repartition
from femtowatch.streams.worker.layout import START_OVER, going_on_from
from femtowatch.streams.worker.runner import Runner
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

Commit = Callable[[TopicPartition, int], Awaitable[None]]

BACKLOG_MESSAGES = 20_000
MAX_LEAD_S = 900.0
MAX_PAUSE_S = 5.0
# Producers need time to find a new leader. With Kafka's own time to elect it, alarms wait for under 30 s.
MAX_UNSETTLED_S = 10.0


class Partition:
    """The state holds the input position, and the input is read from there. Kafka's committed offset only follows."""

    def __init__(self, runner: Runner, records: checkpoint_log.Records, committed: int | None) -> None:
        """Recover from the changelog's `records`."""
        self.runner = runner
        self.input = TopicPartition(runner.topic, runner.number)
        self.position = 0
        self.moved_at = time.monotonic()
        # With sensors off, their partitions are never read, and only tell the MBS stage that they are idle.
        self.is_off = runner.stage == "sensing" and not runner.context.settings.worker.sensors
        self._layout = runner.context.layout
        self._changelog = self._layout.changelog(runner.stage)
        self._writer = checkpoint_log.ChainWriter(records)
        self._checkpointing = asyncio.Lock()
        self._half_done = False
        self._first_end: int | None = None
        self._end = 0
        self._leader: int | None = None
        self._unsettled_until = -math.inf
        with going_on_from(self._changelog, runner.number):
            self._recover(records, committed)
        self._stored = self._position_at_tick = self.position

    def __str__(self) -> str:
        return f"{self.input.topic}[{self.input.partition}]"

    @property
    def backlog(self) -> int:
        return max(0, self._end - self.position)

    @property
    def is_paused(self) -> bool:
        return self.runner.waiting or self.is_off

    def take(self, run: Run) -> None:
        """Process the records that follow the position, up to the first whose schema is not at hand."""
        if (count := self.runner.readable(run.records)) < len(run.records):
            run = Run(run.records[:count], None, run.records[count].offset)
        self._half_done = True
        if run.records:
            self.runner.consume(run.records)
        if run.refused:
            self.runner.refuse_batch(run.refused)
        self.position = run.position
        self._half_done = False
        self.moved_at = time.monotonic()

    def skip_expired(self, first: int) -> None:
        """`first` is the oldest offset that the input still has."""
        if 0 < self.position < first:
            log.error("%s: %d messages expired before they were read", self, first - self.position)
        self.position = max(self.position, first)

    def unsettle(self, for_s: float) -> None:
        """Kafka has been disturbed, so messages may still be on their way: an input with nothing new is not idle."""
        self._unsettled_until = max(self._unsettled_until, time.monotonic() + min(for_s, MAX_UNSETTLED_S))

    def tick(self, end: int, leader: int | None, may_heartbeat: bool) -> None:
        """`end` is where the input ended a moment ago, according to the broker `leader`.

        Just after a change of leader, an end that has gone back is not believed, since a broker that wakes from a
        freeze still answers as the leader.
        """
        if self._first_end is not None and leader != self._leader:
            self.unsettle(MAX_UNSETTLED_S)
        self._leader = leader
        is_settled = time.monotonic() >= self._unsettled_until
        if self._position_at_tick > end:
            if not is_settled:
                return
            raise InputError(f"{self} ends at offset {end}, but was read up to {self.position}; {START_OVER}")
        self._position_at_tick = self.position
        self._end = end
        if self._first_end is None:
            self._first_end = end
        self.runner.replaying = self.position < self._first_end
        self.runner.metrics.lagging(self.backlog)
        is_idle = self.position >= end or self.is_off
        self.runner.tick(caught_up=may_heartbeat and is_idle and is_settled)
        if is_idle or self.runner.waiting:
            self.moved_at = time.monotonic()

    async def checkpoint(self, commit: Commit) -> None:
        """The commit order. A crash between any two steps loses nothing, and repeats only what has the same id."""
        async with self._checkpointing:
            if self._half_done:
                return
            if self.position == self._stored or self.is_off:
                return self.runner.metrics.checkpointed()
            outbox = self.runner.context.outbox
            started = time.monotonic()
            # 1. State and position together, with no await inside it. The agent goes on from here.
            layout = {"layout": pack(self._layout.summary())}
            checkpoint = self._writer.capture(self.runner.snapshot() | layout, self.position)
            # 2. Output first: a recovery from this checkpoint will not produce it again.
            await outbox.written(self._layout.outputs())
            # 3. The checkpoint, which counts once its last piece is written.
            await self._write(checkpoint.records())
            self._stored = checkpoint.position
            # 4. Only now may the checkpoints before it go.
            await self._write(dict.fromkeys(checkpoint.replaces).items())
            # 5. The offset, for tools that watch lag, and as proof that a checkpoint exists.
            await commit(self.input, checkpoint.position)
            self.runner.metrics.checkpointed(time.monotonic() - started, len(checkpoint.data))

    async def _write(self, records: Iterable[Message]) -> None:
        outbox = self.runner.context.outbox
        for key, value in records:
            outbox.put(self._changelog, key, value, self.runner.number)
            if value:  # a piece fills a batch, and more of them would only wait in memory
                await outbox.written([self._changelog])
        await outbox.written([self._changelog])

    def _recover(self, records: checkpoint_log.Records, committed: int | None) -> None:
        if recovered := checkpoint_log.recover(records):
            state, self.position = recovered
            try:
                repartition.restore(self.runner, state)
            except KeyError as error:
                raise InputError(f"it lacks {error}, so it is of other settings or another version") from None
        elif committed:
            raise InputError(f"it has no checkpoint, though {self} was read up to offset {committed}")


def far_ahead(partitions: Iterable[Partition]) -> set[TopicPartition]:
    """Inputs to pause while a backlog is read.

    Fetches are alike in bytes, so a quiet partition races ahead in event time, and the next stage has to hold all that
    it sends. A pause is short, lest it look like silence there. A partition that is nearly up to date is never paused.
    """
    behind = [p for p in partitions if p.backlog > BACKLOG_MESSAGES and math.isfinite(p.runner.clock)]
    horizon = min((p.runner.clock for p in behind), default=0) + MAX_LEAD_S
    since = time.monotonic() - MAX_PAUSE_S
    return {p.input for p in behind if p.runner.clock > horizon and p.moved_at > since}
