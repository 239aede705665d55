"""The seam between the pipeline and a detection method."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, Stateful, unpack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event
from femtowatch.topics.triggers import Triggers


class CellState(IntEnum):
    LEARNING = 0
    HEALTHY = 1
    SUSPECT = 2
    FAULTY = 3
    UNOBSERVED = 4
    SILENT = 5
    PLANNED = 6


@dataclass(frozen=True, slots=True)
class CellTable:
    """What the MBS agent believes of each cell. NaN is unknown."""

    names: list[str]
    state: NDArray[np.uint8]  # CellState
    last_heard: NDArray[np.float64]
    evidence: NDArray[np.float64]  # log-likelihood ratio of the likeliest fault
    threshold: NDArray[np.float64]
    expected_dbm: NDArray[np.float64]
    heard_dbm: NDArray[np.float64]
    notice_within_s: NDArray[np.float64]  # for nine in ten outages that begin now; inf at a blind spot
    watched_by: NDArray[np.uint8] | None = None  # 1 for phones, plus 2 for sensors
    reports_per_hour: NDArray[np.float64] | None = None  # that it usually serves; from `processors.impact`
    reason: NDArray[np.object_] | None = None  # for the state, as a sentence
    neighbours: NDArray[np.object_] | None = None  # a row of ids for each cell, filled up with None
    # Each kind's evidence, and the evidence at which its alarm is raised, in nats.
    outage_evidence: NDArray[np.float64] | None = None
    outage_threshold: NDArray[np.float64] | None = None
    degraded_evidence: NDArray[np.float64] | None = None
    degraded_threshold: NDArray[np.float64] | None = None
    not_serving_evidence: NDArray[np.float64] | None = None
    not_serving_threshold: NDArray[np.float64] | None = None


class FirstStage(Stateful, Protocol):
    """The trigger stage of one partition. Built as `Stage(settings, inventory)`."""

    def process(self, batch: ReportBatch, stamps: NDArray[np.float64]) -> Triggers:
        """Take reports whose clocks were vetted; `stamps` is the event-time clock at each. Writes the ticks too."""

    def shift_times(self, by_s: float) -> None:
        """Add to every stored time, for a clock that goes back. Durations are kept."""


class Decider(Stateful, Protocol):
    """The MBS agent's test. Built as `Decider(settings, inventory)`."""

    def decide(self, merged: Triggers, left_behind: frozenset[int]) -> list[Event]:
        """Take all sources' rows in event-time order. The sightings of the `left_behind` sources are missing."""

    def shift_times(self, by_s: float) -> None:
        """Add to every stored time, for a clock that goes back. Open alarms keep their ids and times."""

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        """Forget the other cells, and their alarms with no event: a copy of this decider goes on with them."""

    def cells(self, stalled: Collection[int] = ()) -> CellTable:
        """No cell is healthy on the word of the `stalled` sources."""

    def open_alarms(self) -> list[Event]:
        """The `raised` events that have not been cleared."""

    def open_problems(self) -> list[Event]:
        """The `feed_problem` notices from `decide` that are not over."""


def stages_of(settings: DetectorSettings) -> tuple[Callable[..., FirstStage], Callable[..., Decider]]:
    """Imported when asked for, so that a run does not wait for the method that it does not use."""
    if settings.method == "cod":
        from femtowatch.processors.cod.decision import CodDecider
        from femtowatch.processors.cod.trigger import CodTrigger

        return CodTrigger, CodDecider
    from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
    from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider

    return CalibratedTrigger, CalibratedDecider


def check_method(method: str, state: State) -> None:
    if (stored := unpack(state["method"])) != method:
        raise InputError(f"the saved state is of method {stored}, and cannot go on with method {method}")
