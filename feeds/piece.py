"""What a reader makes of one block of a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.messages import SensorMessage


@dataclass(frozen=True, slots=True)
class Piece:
    """Reports and sensors' messages in one order."""

    reports: ReportBatch = field(default_factory=ReportBatch.empty)
    observations: list[SensorMessage] = field(default_factory=list)
    observed: NDArray[np.bool_] | None = None  # which rows are observations, if any are
    # The rest is for whoever reads the file, and does not outlive `take` or `concatenate`.
    refused: list[tuple[int, str]] = field(default_factory=list)  # line and reason
    phones: Sequence[str | None] = ()  # a report's `ue` and `area`
    areas: Sequence[str | None] = ()
    lines: Sequence[bytes] = ()  # each report, if it came as our own JSON

    def __len__(self) -> int:
        return len(self.reports) + len(self.observations)

    @property
    def times(self) -> NDArray[np.float64]:
        if self.observed is None:
            return self.reports.ts
        times = np.empty(len(self))
        times[~self.observed] = self.reports.ts
        times[self.observed] = [observation.ts for observation in self.observations]
        return times

    def take(self, rows: NDArray[np.integer]) -> Self:
        if self.observed is None:
            return type(self)(self.reports.take(rows).compact())
        observed = self.observed[rows]
        reports = self.reports.take((np.cumsum(~self.observed) - 1)[rows[~observed]]).compact()
        chosen = (np.cumsum(self.observed) - 1)[rows[observed]]
        return type(self)(reports, [self.observations[row] for row in chosen.tolist()], observed)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        reports = ReportBatch.concatenate([part.reports for part in parts])
        if not (observations := list(chain.from_iterable(part.observations for part in parts))):
            return cls(reports)
        masks = [np.zeros(len(part), np.bool_) if part.observed is None else part.observed for part in parts]
        return cls(reports, observations, np.concatenate(masks))
