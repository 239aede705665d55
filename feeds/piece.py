"""What a reader makes of one block of a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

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
    refused: Sequence[tuple[int, str]] = ()  # line and reason; they do not outlive `take` or `concatenate`
    # Only publishing needs these. Each is empty, or has an item for each report.
    phones: Sequence[str | None] = ()  # a report's `ue` and `area`
    areas: Sequence[str | None] = ()
    lines: Sequence[bytes] = ()  # the report in our own JSON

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

    def without_ids(self) -> "Piece":
        """Phones' ids take memory, and must not reach a temporary file."""
        return Piece(self.reports, self.observations, self.observed)

    def take(self, rows: NDArray[np.integer]) -> "Piece":
        observed = None
        observations = []
        if self.observed is not None:
            observed = self.observed[rows]
            observations = _picked(self.observations, self.observed.cumsum()[rows[observed]] - 1)
            rows = (~self.observed).cumsum()[rows[~observed]] - 1
        kept = (_picked(column, rows) for column in (self.phones, self.areas, self.lines))
        return Piece(self.reports.take(rows).compact(), observations, observed, (), *kept)

    @staticmethod
    def concatenate(parts: Sequence["Piece"]) -> "Piece":
        observations, *kept = (
            list(chain.from_iterable(getattr(part, name) for part in parts))
            for name in ("observations", "phones", "areas", "lines")
        )
        masks = [np.zeros(len(part), bool) if part.observed is None else part.observed for part in parts]
        observed = np.concatenate(masks) if observations else None
        return Piece(ReportBatch.concatenate([part.reports for part in parts]), observations, observed, (), *kept)


def _picked(items: Sequence[Any], rows: NDArray[np.integer]) -> list[Any]:
    return list(map(items.__getitem__, rows.tolist())) if items else []
