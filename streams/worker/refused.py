"""The `refused` feed problem: much of one input partition cannot be used."""

from collections.abc import Sequence

from femtowatch.processors.notices import feed_problems
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.streams.kafka.fetch import Record, RefusedBatch
from femtowatch.topics.messages import Event
from femtowatch.topics.refusals import Refusal

REFUSED_WEIGHT = 19  # so that the sum rises while more than one message in 20 is refused
THRESHOLD = 100 * REFUSED_WEIGHT


class RefusedShare:
    """A CUSUM over messages: S = clip(S + 19 for a refused one − 1 for an accepted one, 0, THRESHOLD).

    The problem begins when S reaches the threshold, and ends when S is 0 again. A refused message has no event time, so
    both notices bear the deciding record's timestamp, which is the same on a replay.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._sum = 0
        self._problem: Event | None = None

    def count(self, records: Sequence[Record], refusals: Sequence[Refusal]) -> list[Event]:
        events = []
        counted = 0
        for index, reason in sorted({refusal.index: refusal.reason for refusal in refusals}.items()):
            events += self._accepted(records, counted, index)
            events += self._refused(1, records[index].timestamp, reason)
            counted = index + 1
        return events + self._accepted(records, counted, len(records))

    def count_batch(self, batch: RefusedBatch) -> list[Event]:
        return self._refused(batch.messages, batch.timestamp, batch.reason)

    def snapshot(self) -> State:
        return {"cusum": pack([self._sum, self._problem])}

    def restore(self, state: State) -> None:
        self._sum, self._problem = unpack(state["cusum"])

    def _accepted(self, records: Sequence[Record], start: int, end: int) -> list[Event]:
        zero_at = start + self._sum - 1
        self._sum = max(self._sum - (end - start), 0)
        if self._sum or not (problem := self._problem):
            return []
        self._problem = None
        return [feed_problems.ended(problem, records[zero_at].timestamp / 1000)]

    def _refused(self, messages: int, timestamp_ms: int, reason: str) -> list[Event]:
        self._sum = min(self._sum + REFUSED_WEIGHT * messages, THRESHOLD)
        if self._problem or self._sum < THRESHOLD:
            return []
        summary = (
            f"Many messages of {self._source} are refused ({reason}). "
            "Read the dead letters, and mend the producer or the mapping."
        )
        self._problem = feed_problems.began("refused", self._source, max(timestamp_ms, 0) / 1000, summary)
        return [self._problem]
