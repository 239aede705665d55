"""Follows cells through a change of id in scans, with the test that reports have."""

import msgspec
import numpy as np

from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.topics.messages import Scan, SensorMessage, TotalPower
from femtowatch.topics.scans import batch_of, scans_of


def under_old_ids(changes: FeedChanges, messages: list[SensorMessage | None], stamps: np.ndarray) -> None:
    """Edit the scans and total powers among `messages`. A total power passes as a scan that lists nothing."""
    named = {at: each for at, each in enumerate(messages) if isinstance(each, Scan | TotalPower)}
    if not named:
        return
    batch = batch_of([each if isinstance(each, Scan) else Scan(each.ts, each.sensor, {}) for each in named.values()])
    parts = [part for part, _ in changes.process(batch, stamps[list(named)])]
    if parts[0].names is not batch.names:
        for (at, each), scan in zip(named.items(), (scan for part in parts for scan in scans_of(part)), strict=True):
            messages[at] = scan if isinstance(each, Scan) else msgspec.structs.replace(each, sensor=scan.sensor)
