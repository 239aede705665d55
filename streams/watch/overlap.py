"""Holds the last minute of a reading, because a site's next MRO file begins with reports of that minute."""

import numpy as np

from femtowatch.processors.event_time.kinds import Reports
from femtowatch.processors.state.protocol import State
from femtowatch.topics.batch import ReportBatch

OVERLAP_S = 60.0


class Overlap:
    """A backlog that comes in several deliveries is then in the same order as if it had come in one."""

    def __init__(self) -> None:
        self.held = ReportBatch.empty()

    def exchange(self, batch: ReportBatch) -> ReportBatch:
        """Take the next reports, and give those that are over a minute before the newest."""
        if not len(batch):
            return batch
        pool = ReportBatch.concatenate([self.held, batch])
        order = np.argsort(pool.ts, kind="stable")
        cut = np.searchsorted(pool.ts[order], pool.ts.max() - OVERLAP_S)
        self.held = pool.take(order[cut:]).compact()
        return pool.take(order[:cut])

    def release(self) -> ReportBatch:
        held = self.held
        self.held = ReportBatch.empty()
        return held

    def snapshot(self) -> State:
        return Reports().pack(self.held)

    def restore(self, state: State) -> None:
        self.held = Reports().unpack(state) if state else ReportBatch.empty()
