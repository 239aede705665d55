"""What a scenario gives: a feed for the detectors, and the truth that they must not see."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Protocol

import msgspec

from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import FaultKind, SensorMessage

DAY_S = 86_400.0


class Fault(msgspec.Struct):
    """One cell's fault, from `start` up to `end` in Unix seconds."""

    cell: str
    kind: FaultKind
    start: float
    end: float
    # The first report that would have named the cell (not_serving: been served by it). No method can be sooner.
    first_witness: float | None = None
    drop_db: float = 0.0  # how far a degraded cell falls

    def __post_init__(self) -> None:
        if not -math.inf < self.start < self.end < math.inf:
            raise ValueError("a fault must end after it starts")

    @property
    def loss_db(self) -> float:
        """How much weaker the cell is heard."""
        return math.inf if self.kind == "outage" else self.drop_db


class Truth(msgspec.Struct):
    """The faults of a feed, and how much watching the feed holds."""

    cell_days: Annotated[float, msgspec.Meta(ge=0)]
    faults: list[Fault]
    simulated: str | None = None  # the town and seed, if `simulate` wrote the feed

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self) + b"\n")

    @classmethod
    def read(cls, path: Path) -> "Truth":
        try:
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path}: not a truth file (JSON in UTF-8): {error}") from None


@dataclass(frozen=True, slots=True)
class Stretch:
    """The next messages of a feed, in order of arrival."""

    reports: ReportBatch
    observations: list[SensorMessage] = field(default_factory=list)
    until: float = -math.inf  # the Unix time at which it ends, where that is known
    progress: float = 0.0  # the share of the feed that has come with it; 0 if that is unknown
    uncut: ReportBatch | None = None  # in the COD paper's world: the reports with their entries at noise level


class Scenario(Protocol):
    """A feed that can be read once. The faults' first witnesses are filled in as it is read."""

    inventory: Inventory
    faults: list[Fault]

    def __iter__(self) -> Iterator[Stretch]: ...

    def truth(self) -> Truth:
        """The truth of what has been read so far."""
