"""Re-keying a topic whose key is not ours, in two stages.

The intake stage decodes a partition and deals its reports by area, with phone ids already hidden. The FAP stage then
merges what the intake partitions sent by event time, and drops repeats, just as the MBS agent does with triggers.
Plain re-publishing would do neither: after a backlog, reports would come minutes out of order, and some twice.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds import mapping
from femtowatch.processors import state_codec
from femtowatch.processors.merge import Merge
from femtowatch.processors.report_gate import ReportGate, pack_batch, unpack_batch
from femtowatch.processors.state import State, nest, pack, unnest, unpack
from femtowatch.processors.state_codec import Parts
from femtowatch.streams.metrics import PartitionMetrics
from femtowatch.streams.worker.fetch import Record
from femtowatch.streams.worker.runner import Context, Runner
from femtowatch.streams.worker.sources import Sources
from femtowatch.streams.worker.stages import FapRunner
from femtowatch.topics import catalog, wire
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.triggers import NO_CELL, ROW, Triggers

_MS = 0.001  # the merge's resolution


class IntakeRunner(Runner):
    stage = "intake"

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        self._decoder = mapping.decoder(context.settings.feed, context.key)
        self._gate = ReportGate()
        self._sent = np.zeros(context.layout.count("fap"), np.int64)
        self.parts = Parts(gate=self._gate)

    def consume(self, records: list[Record]) -> None:
        decoded, refusals = self._decoder.decode([record.value for record in records])
        self.refuse(records, refusals)
        batch, stamps = self._gate.admit(decoded)
        self.metrics.consumed(len(decoded), refusals, stamps[-1] if len(batch) else None)
        if len(batch):
            homes = self._homes(batch)
            for home in range(len(self._sent)):
                rows = np.flatnonzero(homes == home)
                self.send(catalog.REKEYED, self._parcels(home, batch.take(rows), stamps[rows], float(stamps[-1])))

    def heartbeat(self) -> None:
        for home in range(len(self._sent)):
            self.send(catalog.REKEYED, self._parcels(home, ReportBatch.empty(), np.empty(0), None), heartbeat=True)

    def snapshot(self) -> State:
        return super().snapshot() | {"sent": self._sent}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._sent = state["sent"]

    def _homes(self, batch: ReportBatch) -> NDArray[np.int64]:
        cells = self.context.inventory.cells
        keys = ((name in cells and cells[name].area) or name for name in batch.names)
        return np.array([wire.shard_of(key, len(self._sent)) for key in keys])[batch.serving]

    def _parcels(
        self, home: int, batch: ReportBatch, stamps: NDArray[np.float64], clock: float | None
    ) -> Iterator[tuple[int, bytes]]:
        """`clock` is how far this partition has come; None in a heartbeat."""
        header = pack([f"intake-{self.number}", int(self._sent[home]), clock])
        parcel = state_codec.dumps({"header": header, "stamps": stamps} | nest("reports", pack_batch(batch.compact())))
        if len(parcel) <= wire.MAX_MESSAGE_BYTES:
            self._sent[home] += len(batch)
            yield home, parcel
            return
        early, late = np.array_split(np.arange(len(batch)), 2)
        yield from self._parcels(home, batch.take(early), stamps[early], float(stamps[early[-1]]))
        yield from self._parcels(home, batch.take(late), stamps[late], clock)


class RekeyedFapRunner(FapRunner):
    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        names = [f"intake-{number}" for number in range(context.layout.count("intake"))]
        self._merge = ReportMerge(names)
        self._sources = Sources(names, context.settings.worker.partition_timeout_s)
        self.parts = Parts(first=self.parts, merge=self._merge, sources=self._sources)

    def consume(self, records: list[Record]) -> None:
        for record in records:
            self._accept(state_codec.loads(record.value or b""), record.timestamp)
            for source in self._sources.overdue(self._merge.order):
                self._merge.order.leave_behind(source)
            self._merge.settle()
        self._process(self._merge.release(), [])

    def _accept(self, parcel: State, timestamp_ms: int) -> None:
        (source, first_row, clock), order = unpack(parcel["header"]), self._merge.order
        if clock is not None:
            self._sources.spoke(source, timestamp_ms, clock)
            self._merge.add(source, first_row, unpack_batch(unnest("reports", parcel)), parcel["stamps"])
            order.advance(source, round(clock, 3) - _MS)
        elif first_row >= order.sources[order.number(source)].next_row:
            order.advance(source, self._sources.idled(source, timestamp_ms))


class ReportMerge:
    """Merges reports with the merge of triggers: there, a row stands for each report that waits here."""

    def __init__(self, names: list[str]) -> None:
        self.order = Merge(names)
        self._waiting: list[list[ReportBatch]] = [[] for _ in names]
        self._turns: list[NDArray[np.uint8]] = []  # the source of each report whose turn has come

    def add(self, source: str, first_row: int, batch: ReportBatch, stamps: NDArray[np.float64]) -> None:
        rows, held_before = np.zeros(len(batch), ROW), self.order.held_rows
        rows["stamp"], rows["cell"], rows["fap"] = stamps, NO_CELL, NO_CELL
        self.order.add(wire.Message(source, first_row, Triggers([], rows)))
        if fresh := self.order.held_rows - held_before:
            self._waiting[self.order.number(source)].append(batch.take(np.arange(len(batch) - fresh, len(batch))))

    def settle(self) -> None:
        """After each message, so that the order does not depend on how messages were fetched."""
        self._turns.append(self.order.release().rows["source"])

    def release(self) -> ReportBatch:
        turns, self._turns = np.concatenate(self._turns), []
        counts = np.bincount(turns, minlength=len(self._waiting)).tolist()
        by_source = ReportBatch.concatenate([b for n, count in enumerate(counts) for b in self._pop(n, count)])
        return by_source.take(np.argsort(np.argsort(turns, kind="stable"))).compact()

    def snapshot(self) -> State:
        state = nest("order", self.order.snapshot())
        for number, batches in enumerate(self._waiting):
            state |= nest(f"waiting.{number}", pack_batch(ReportBatch.concatenate(batches)))
        return state

    def restore(self, state: State) -> None:
        self.order.restore(unnest("order", state))
        self._waiting = [[unpack_batch(unnest(f"waiting.{number}", state))] for number in range(len(self._waiting))]

    def _pop(self, number: int, count: int) -> Iterator[ReportBatch]:
        waiting = self._waiting[number]
        while count and len(waiting[0]) <= count:
            count -= len(waiting[0])
            yield waiting.pop(0)
        if count:
            yield waiting[0].take(np.arange(count))
            waiting[0] = waiting[0].take(np.arange(count, len(waiting[0])))
