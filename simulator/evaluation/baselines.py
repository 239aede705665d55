"""Simpler outage detectors, for comparison with femtowatch.

Each scores every cell through time, with a score that only rises until the cell is heard again. They have advantages
that no deployment has: they raise nothing while learning, and their variant and threshold are chosen afterwards, with
the truth in hand.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from femtowatch.processors.alerting import alarms
from femtowatch.processors.event_time.watermark import in_order
from femtowatch.simulator.evaluation.scoring import Score, score
from femtowatch.simulator.truth import Truth
from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.messages import Event

# Time is cut into as many intervals as these allow: 2 s each in a run of 12 hours with 200 cells.
MAX_INTERVALS = 20_000
MAX_SCORES = 10_000_000
WATCHED_SILENCES_S = (300, 1800, 7200)
_BISECTIONS = 30

Grid = NDArray[np.float64]  # cells by intervals


class Recording:
    """A whole feed, cut into equal intervals. What came before the Unix time `learned_at` is for training."""

    def __init__(self, batch: ReportBatch, learned_at: float) -> None:
        self.batch = in_order(batch)
        stamps = np.maximum.accumulate(self.batch.ts)
        self.training = stamps < learned_at
        cells = len(self.batch.names)
        intervals = max(2, min(MAX_INTERVALS, MAX_SCORES // cells))
        edges = np.linspace(stamps[0], stamps[-1] + 0.001, intervals + 1)
        self.ends = edges[1:]
        self.interval_s = edges[1] - edges[0]
        self.interval = np.searchsorted(self.ends, stamps, side="right")  # of each report
        self.learning = self.ends <= learned_at  # of each interval
        self.heard = np.zeros((cells, intervals), np.bool_)
        self.heard[self.batch.cell, np.repeat(self.interval, np.diff(self.batch.start))] = True
        self.heard[self.batch.serving, self.interval] = True

    def table(self, values: NDArray[np.floating]) -> sparse.csr_array:
        """Reports by cells, with a value for each cell listed."""
        batch = self.batch
        return sparse.csr_array((values, batch.cell, batch.start), shape=(len(batch), len(batch.names)))

    def count(self, cell: NDArray[np.integer], rows: NDArray[np.integer]) -> Grid:
        """How many of the reports `rows` each interval has for each `cell`."""
        flat = np.ravel_multi_index((cell, self.interval[rows]), self.heard.shape)
        return np.bincount(flat, minlength=self.heard.size).reshape(self.heard.shape).astype(np.float64)

    def since_heard(self, evidence: Grid | float) -> Grid:
        """Evidence summed since each cell was last heard. A cell that has never been heard has none."""
        total = np.cumsum(evidence * np.logical_or.accumulate(self.heard, axis=1), axis=1)
        return total - np.maximum.accumulate(total * self.heard, axis=1)


@dataclass(frozen=True, slots=True)
class Tuned:
    """A baseline at its best."""

    score: Score
    variant: str
    threshold: float


Baseline = Callable[[Recording], Iterator[tuple[str, Grid]]]  # each variant's name and scores


def silence_timer(recording: Recording) -> Iterator[tuple[str, Grid]]:
    """The time since any phone listed the cell.

    Real feeds name cells that are heard once a day, so variants watch only those never long silent in training, or
    scale each cell's silence by its longest there.
    """
    silence_s = recording.since_heard(recording.interval_s)
    yield "s of silence", silence_s
    training = recording.heard[:, recording.learning]
    before_first_s = recording.interval_s * (~np.logical_or.accumulate(training, axis=1)).sum(axis=1)
    longest_s = silence_s[:, recording.learning].max(axis=1, initial=recording.interval_s)
    longest_s = np.where(training.any(axis=1), np.maximum(longest_s, before_first_s), math.inf)[:, None]
    yield "times the cell's longest silence", silence_s / longest_s
    for most_s in WATCHED_SILENCES_S:
        yield f"s of silence, of cells heard every {most_s} s", silence_s * (longest_s <= most_s)


def neighbour_lists(recording: Recording) -> Iterator[tuple[str, Grid]]:
    """After Mueller et al. (2008): a cell that has lost all its edges in the graph of who lists whom.

    An edge from a serving cell to a neighbour is the share of its reports that list that neighbour. In place of
    their classifier, each report that fails to renew an edge adds −ln(1 − share). One variant counts only a phone's
    first report on each cell, since a still phone repeats itself.
    """
    batch = recording.batch
    lists = recording.table(np.ones(len(batch.cell)))
    firsts = np.zeros(len(batch), np.bool_)
    firsts[np.unique(batch.phone + batch.serving.astype(np.uint64), return_index=True)[1]] = True
    for name, counted in ("by report", np.ones_like(firsts)), ("by connection", firsts | (batch.phone == ANONYMOUS)):
        trained = np.flatnonzero(counted & recording.training)
        serving = batch.serving[trained]
        # The 1 keeps a share below certainty.
        weights = 1 / (np.bincount(serving, minlength=len(batch.names))[serving] + 1)
        edges = sparse.csr_array((weights, (serving, trained)), shape=lists.shape[::-1]) @ lists
        edges.data = -np.log1p(-edges.data)
        rows = np.flatnonzero(counted)
        yield f"nats, {name}", recording.since_heard(edges.T @ recording.count(batch.serving[rows], rows))


def tune(baseline: Baseline, recording: Recording, truth: Truth, false_alarms: Iterable[int]) -> dict[int, Tuned]:
    """The baseline's best variant and threshold at each count of false alarms.

    The best variant finds most outages, summed over 60 s, 300 s and at all.
    """
    candidates: dict[int, list[Tuned]] = {allowed: [] for allowed in false_alarms}
    for variant, scores in baseline(recording):
        silences = _Silences(recording, scores * ~recording.learning)
        for allowed, tuned in candidates.items():
            threshold = silences.lowest_threshold(truth, allowed)
            tuned.append(Tuned(score(truth, silences.alarms(threshold)), variant, threshold))
    return {allowed: max(tuned, key=_merit) for allowed, tuned in candidates.items()}


def _merit(tuned: Tuned) -> int:
    delays_s = [outcome.delay_s for outcome in tuned.score.outcomes]
    return sum(delay_s < math.inf and delay_s <= most_s for delay_s in delays_s for most_s in (60, 300, math.inf))


class _Silences:
    """The stretches in which a cell's score is above 0, from the highest peak down."""

    def __init__(self, recording: Recording, scores: Grid) -> None:
        self._names = recording.batch.names
        self._ends = recording.ends.tolist()
        self._scores = scores
        cell, edge = np.nonzero(np.diff(scores > 0, axis=1, prepend=False, append=False))
        cell = cell[::2]
        begin = edge[::2]
        end = edge[1::2]
        peaks = scores[cell, end - 1]
        order = np.argsort(-peaks)
        self._peaks = peaks[order]
        self._spans = np.column_stack((cell, begin, end))[order]

    def alarms(self, threshold: float) -> list[Event]:
        events = []
        for cell, begin, end in self._spans[: np.count_nonzero(self._peaks > threshold)].tolist():
            crossing = begin + np.searchsorted(self._scores[cell, begin:end], threshold, side="right")
            events.append(alarms.raised(self._names[cell], "outage", self._ends[crossing], None, {}))
            if end < len(self._ends):
                events.append(alarms.cleared(events[-1], self._ends[end], None, "heard"))
        return events

    def lowest_threshold(self, truth: Truth, false_alarms: int) -> float:
        # A fault explains one alarm at most, so any threshold below this peak gives too many false ones.
        too_many = len(truth.faults) + false_alarms
        low = float(self._peaks[too_many]) if too_many < len(self._peaks) else 0.0
        high = float(self._peaks[0]) if len(self._peaks) else 0.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if len(score(truth, self.alarms(middle)).false_alarms) <= false_alarms:
                high = middle
            else:
                low = middle
        return high
