"""Re-keying a topic whose key is not ours, in two stages.

The intake stage decodes a partition and deals its reports by area, with phone ids already hidden. The FAP stage then
merges what the intake partitions sent by event time, and drops repeats, just as the MBS agent does with triggers.
Plain re-publishing would do neither: after a backlog, reports would come minutes out of order, and some twice.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import zstandard
from msgspec import msgpack
from numpy.typing import NDArray

from femtowatch.feeds.json import mapping
from femtowatch.feeds.outgoing import report_keys
from femtowatch.feeds.piece import Piece
from femtowatch.processors.event_time.buffer import run_of
from femtowatch.processors.event_time.kinds import Reports
from femtowatch.processors.event_time.merge import QUIET_S, Merge
from femtowatch.processors.event_time.releases import Release
from femtowatch.processors.event_time.watermark import Watermark
from femtowatch.processors.state import codec
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, nest, pack, unnest, unpack
from femtowatch.streams.kafka.fetch import Record
from femtowatch.streams.metrics import PartitionMetrics
from femtowatch.streams.worker.runner import Context
from femtowatch.streams.worker.sources import Sources
from femtowatch.streams.worker.stages import FapRunner, FeedRunner
from femtowatch.topics import catalog, wire
from femtowatch.topics.batch import ReportBatch

_MS = 0.001  # the merge's resolution
_REPORTS = Reports()


class IntakeRunner(FeedRunner):
    stage = "intake"

    def __init__(self, context: Context, number: int, metrics: PartitionMetrics) -> None:
        super().__init__(context, number, metrics)
        self._decoder = mapping.StreamDecoder(context.settings.feed, context.key, context.schemas)
        self.watermark = Watermark(_REPORTS, context.settings.detector.max_cells)
        self._sent = np.zeros(context.layout.count("fap"), np.int64)
        self.parts = Parts(watermark=self.watermark, decoder=self._decoder)

    def consume(self, records: list[Record]) -> None:
        payloads = self.payloads(records)
        decoded, refusals = self._decoder.decode(payloads, records[0].timestamp / 1000)
        self.refuse(records, refusals)
        arrivals = self.arrivals(records)[self._decoder.origins]
        decoded.homes = self._homes(decoded)
        self._deal(self.watermark.admit(decoded, arrivals))
        self.metrics.consumed(len(decoded), refusals, self.clock)
        self.metrics.ignored(self.watermark.dropped())

    def idle(self, waited_s: float) -> None:
        self._deal(self.watermark.idle(waited_s))

    def heartbeat(self) -> None:
        waits = self.is_behind or (self.watermark.held and self.waited_s < QUIET_S)
        clock = max(self.clock, 0.0) if waits else None
        for home in range(len(self._sent)):
            self.send(catalog.REKEYED, self._parcels(home, ReportBatch.empty(), np.empty(0), clock), heartbeat=True)

    def snapshot(self) -> State:
        return super().snapshot() | {"sent": self._sent}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._sent = state["sent"]

    def _deal(self, releases: list[Release[ReportBatch]]) -> None:
        for batch, stamps, _ in releases:
            for home in range(len(self._sent)):
                own = np.flatnonzero(batch.homes == home)
                self.send(catalog.REKEYED, self._parcels(home, batch.plain().take(own), stamps[own], float(stamps[-1])))
        self.notify(self.watermark.problems.news())

    def _homes(self, batch: ReportBatch) -> NDArray[np.int64]:
        """By the key that our producers would give each report."""
        if (count := len(self._sent)) == 1:
            return np.zeros(len(batch), np.int64)
        keys = report_keys(Piece(batch, areas=self._decoder.areas), self.context.inventory)
        return np.fromiter(map(cache(lambda key: wire.shard_of(key.decode(), count)), keys), np.int64)

    def _parcels(
        self, home: int, batch: ReportBatch, stamps: NDArray[np.float64], clock: float | None
    ) -> Iterator[tuple[int, bytes]]:
        """`clock` is how far this partition has come; None where it has no input waiting."""
        header = pack([f"intake-{self.number}", int(self._sent[home]), clock])
        parcel = _packed({"header": header, "stamps": stamps} | nest("reports", _REPORTS.pack(batch.compact())))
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
        self._merge = Merge(_REPORTS, names)
        self._sources = Sources(names, context.settings.worker.partition_timeout_s)
        self.parts = Parts(first=self.parts, merge=self._merge, sources=self._sources)

    def consume(self, records: list[Record]) -> None:
        batches = []
        arrivals = []
        for record in records:
            releases = self._accept(unpacked(record.value or b""), record.timestamp)
            for source in self._sources.overdue(self._merge):
                releases += self._merge.leave_behind(source)
            batches += [release.batch for release in releases]
            arrivals += [record.timestamp / 1000] * len(releases)
        self.notify(self._merge.problems.news())
        if batches:
            self.note_arrival()
        self._process(ReportBatch.concatenate(batches), np.repeat(arrivals, list(map(len, batches))), [])

    def held_spans(self) -> list[tuple[float, float]]:
        return [*super().held_spans(), self._merge.held_span]

    def _accept(self, parcel: State, timestamp_ms: int) -> list[Release[ReportBatch]]:
        (source, first_row, clock) = unpack(parcel["header"])
        merge = self._merge
        if clock is not None:
            self._sources.spoke(source, timestamp_ms, clock)
            part = run_of(_REPORTS.unpack(unnest("reports", parcel)), parcel["stamps"].round(3))
            return merge.add(source, first_row, part) + merge.advance(source, round(clock, 3) - _MS)
        if first_row >= merge.next_row(source):
            vouched = self._sources.idled(source, timestamp_ms)
            return merge.advance(source, vouched, self._sources.quiet_s(source))
        return []


def _packed(parcel: State) -> bytes:
    """Every fetch gives a parcel for each partition. As a checkpoint, one would take ten times as long to read."""
    return zstandard.compress(msgpack.encode({name: (a.dtype.str, a.tobytes()) for name, a in parcel.items()}), 1)


def unpacked(payload: bytes) -> State:
    if not payload.startswith(zstandard.FRAME_HEADER):  # from an earlier release
        return codec.loads(payload)
    arrays = msgpack.decode(zstandard.decompress(payload))
    return {name: np.frombuffer(bytearray(data), dtype) for name, (dtype, data) in arrays.items()}
