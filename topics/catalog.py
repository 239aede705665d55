"""One declaration per topic. `schemas/` and `examples/` hold a file for each JSON message named here."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, slots=True, eq=False)
class Topic:
    suffix: str
    message: str | None  # stem of its schema and examples; None if the format is internal
    key: str
    writer: str
    reader: str
    retention: timedelta | None  # None: compacted, so the newest message of each key stays for good
    partitions_setting: str | None = None  # None: one partition
    tuning: tuple[tuple[str, str], ...] = ()  # further topic configuration

    def name(self, prefix: str) -> str:
        return f"{prefix}.{self.suffix}"

    def config(self) -> dict[str, str]:
        if self.retention is None:
            return {"cleanup.policy": "compact", **dict(self.tuning)}
        return {"cleanup.policy": "delete", "retention.ms": str(self.retention // timedelta(milliseconds=1))}


REPORTS = Topic(
    "reports",
    message="report",
    key="area, or else serving cell",
    writer="your feed, `replay`, `simulate`",
    reader="FAP agents",
    retention=timedelta(days=1),  # short, because reports hold raw phone ids
    partitions_setting="report_partitions",
)
OBSERVATIONS = Topic(
    "observations",
    message="observation",
    key="band; for a scan or a total power, the area",
    writer="your sensors, `replay`, `simulate`",
    reader="sensing agents",
    retention=timedelta(days=1),
    partitions_setting="observation_partitions",
)
CELLS = Topic(
    "cells",
    message="cell",
    key="cell, or `plans:` and the cell",
    writer="you, `maintain`, `replay`, `simulate`",
    reader="every worker",
    retention=None,
)
TRIGGERS = Topic(
    "triggers",
    message=None,
    key="none",
    writer="FAP and sensing agents",
    reader="MBS agents",
    retention=timedelta(days=1),
    partitions_setting="trigger_partitions",
)
ALARMS = Topic(
    "alarms",
    message="alarm",
    key="cell, or a notice's id",
    writer="MBS agents",
    reader="your fault management",
    retention=timedelta(days=30),
)
ESTIMATES = Topic(
    "estimates",
    message="estimate",
    key="band",
    writer="sensing agents",
    reader="you",
    retention=timedelta(days=1),
)
DEAD_LETTERS = Topic(
    "dead-letters",
    message="dead-letter",
    key="none",
    writer="every agent",
    reader="you",
    retention=timedelta(days=7),
)
REKEYED = Topic(
    "rekeyed",
    message=None,
    key="none",
    writer="intake agents, for a source topic of several partitions",
    reader="FAP agents",
    retention=timedelta(days=1),
    partitions_setting="report_partitions",
)
PSEUDONYM_KEY = Topic(
    "pseudonym-key",
    message=None,
    key="random",
    writer="the first worker, unless you give a key",
    reader="every worker",
    retention=None,
)


def changelog(stage: str) -> Topic:
    """The checkpoints of a stage. It has as many partitions as the stage's input."""
    # Recovery reads whatever compaction has not yet removed, and the open segment is never compacted.
    tuning = (("segment.bytes", str(64 << 20)), ("min.cleanable.dirty.ratio", "0.2"))
    agents = f"the {stage} stage"
    return Topic(f"{stage}-changelog", None, "piece of a checkpoint", agents, agents, retention=None, tuning=tuning)


CHANGELOGS = tuple(map(changelog, ("intake", "fap", "sensing", "mbs")))
TOPICS = (REPORTS, OBSERVATIONS, CELLS, ALARMS, ESTIMATES, DEAD_LETTERS, TRIGGERS, REKEYED, PSEUDONYM_KEY, *CHANGELOGS)
