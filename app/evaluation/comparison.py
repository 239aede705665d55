"""Methods run side by side on feeds whose truth is known."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any, get_args

import msgspec
import numpy as np

from femtowatch.processors.cod.cells import lacks_locations
from femtowatch.processors.pipeline.method import CellState
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.evaluation import baselines
from femtowatch.simulator.evaluation.scoring import Score, score
from femtowatch.simulator.truth import DAY_S, Stretch, Truth
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import FaultKind, Scan

DEFAULT = "calibrated"
PHONES_ONLY = "phones-only"
COD = "cod"
LIMIT = "limit"
BASELINES = ("timer", "lists", "lof")
_STRETCH_REPORTS = 20_000


@dataclass(frozen=True, slots=True)
class Trial:
    """A feed, held in memory, and its truth."""

    stretches: Sequence[Stretch]
    inventory: Inventory
    truth: Truth
    learned_at: float  # Unix time at which the baselines' training ends
    cod_settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Result:
    """One method at one budget of false alarms."""

    method: str
    budget: float | None  # None for COD, which has its own settings
    score: Score
    tuning: tuple[str, ...] = ()  # a baseline's threshold in each run

    def __add__(self, other: "Result") -> "Result":
        return replace(self, score=self.score + other.score, tuning=self.tuning + other.tuning)

    def records(self) -> Iterator[dict[str, Any]]:
        """The figures, for each kind of fault that the method can name. With no fault, they are for outages."""
        for kind in kinds(self.score):
            if kind == "outage" or self.method in (DEFAULT, PHONES_ONLY):
                yield {
                    "method": self.method,
                    "budget": self.budget,
                    "kind": kind,
                    **self.score.found(kind),
                    **(self.score.promises() if kind == "outage" else {}),
                    "wrong_kind": sum(fault.kind == kind for fault, _ in self.score.wrong_kind),
                    "false_alarms": len(self.score.false_alarms),
                    "cell_days": round(self.score.cell_days, 3),
                    "false_alarms_per_cell_day": float(f"{self.score.false_alarms_per_cell_day:.3g}"),
                    "cleared_early": self.score.cleared_early,
                    **({"tuning": self.tuning} if self.tuning else {}),
                }


def kinds(result: Score) -> list[FaultKind]:
    present = {outcome.fault.kind for outcome in result.outcomes} | {"outage"}
    return [kind for kind in get_args(FaultKind) if kind in present]


def records(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Every method's figures, and then the limit's."""
    any_score = results[0].score
    limits = [{"method": LIMIT, "budget": None, "kind": kind, **any_score.limit(kind)} for kind in kinds(any_score)]
    return [record for result in results for record in result.records()] + limits


def in_stretches(batch: ReportBatch, scans: Sequence[Scan] = ()) -> list[Stretch]:
    """The `scans` are in order of time, and each goes with the reports of its time."""
    parts = np.split(np.arange(len(batch)), range(_STRETCH_REPORTS, len(batch), _STRETCH_REPORTS))
    firsts = [0, *np.searchsorted([scan.ts for scan in scans], batch.ts[_STRETCH_REPORTS::_STRETCH_REPORTS]), None]
    return [
        Stretch(batch.take(rows), [*scans[slice(*ends)]]) for rows, ends in zip(parts, pairwise(firsts), strict=True)
    ]


def scored(
    stretches: Iterable[Stretch],
    truth: Truth,
    inventory: Inventory,
    detector: DetectorSettings,
    sensing: SensingSettings,
) -> Score:
    """Run the pipeline. Its cell-days are those of the cells that it watched, and each outage has its promise."""
    pipeline = Pipeline(detector, sensing, inventory)
    watched_s = 0.0
    promises: dict[tuple[str, float], float] = {}

    def look(_: float, now: float) -> None:
        nonlocal watched_s
        table = pipeline.cells()
        step_s = pipeline.mbs.steps.step_s
        watched_s += step_s * float(np.sum(np.isfinite(table.notice_within_s) & (table.state != CellState.UNOBSERVED)))
        healthy = table.state == CellState.HEALTHY
        notices_s = dict(zip(table.names, np.where(healthy, table.notice_within_s, np.inf).tolist(), strict=True))
        for fault in truth.faults:
            if fault.kind == "outage" and now <= fault.start:
                promises[fault.cell, fault.start] = notices_s.get(fault.cell, np.inf)

    pipeline.mbs.steps.listener = look
    events = [event for stretch in stretches for event in pipeline.push(stretch.reports, stretch.observations)]
    found = score(truth, events + pipeline.finish())
    outcomes = [
        replace(each, promise_s=promises.get((each.fault.cell, each.fault.start), np.inf)) for each in found.outcomes
    ]
    # A method that promises nothing is taken to watch every cell.
    return replace(found, cell_days=watched_s / DAY_S or truth.cell_days, outcomes=outcomes)


def cannot_run(method: str, trial: Trial, detector: DetectorSettings) -> str | None:
    """Why not, if a method cannot run on this feed or this install."""
    if method != DEFAULT and not any(stretch.reports for stretch in trial.stretches):
        return "it needs phones' reports"
    if method == "lof" and not importlib.util.find_spec("sklearn"):
        return "it needs scikit-learn, which the extra `lof` installs"
    if method == COD and lacks_locations(detector, trial.inventory):
        return "it needs the cells' locations from --cells, or --cod-range-m inf"
    if method == PHONES_ONLY and not any(stretch.observations for stretch in trial.stretches):
        return "the feed has no observations, so it would be the same as `calibrated`"
    return None


@dataclass(frozen=True, slots=True)
class Contest:
    """The methods to run, and how.

    At each budget, the baselines may raise as many false alarms as the default method did in the same run. Where that
    is not run, they may raise what the budget allows.
    """

    methods: Sequence[str]
    budgets: Sequence[float]
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    sensing: SensingSettings = field(default_factory=SensingSettings)

    def run(self, trial: Trial, on_start: Callable[[str], None] = lambda method: None) -> list[Result]:
        results = list(self._pipelines(trial, on_start))
        if results:  # every method's false alarms are over the same cell-days
            cell_days = results[0].score.cell_days
            results = [replace(result, score=replace(result.score, cell_days=cell_days)) for result in results]
            trial = replace(trial, truth=Truth(cell_days, trial.truth.faults))
        allowed = {budget: int(budget * trial.truth.cell_days) for budget in self.budgets}
        allowed |= {r.budget: len(r.score.false_alarms) for r in results if r.method == DEFAULT and r.budget}
        if tuned_methods := [method for method in self.methods if method in BASELINES]:
            batch = ReportBatch.concatenate([stretch.reports for stretch in trial.stretches])
            recording = baselines.Recording(batch, trial.learned_at)
        for method in tuned_methods:
            on_start(method)
            best = baselines.tune(_baseline(method), recording, trial.truth, allowed.values())
            for budget, count in allowed.items():
                tuning = f"{best[count].threshold:,.1f} {best[count].variant}"
                results.append(Result(method, budget, best[count].score, (tuning,)))
        return sorted(results, key=lambda result: -(result.budget or 0))

    def _pipelines(self, trial: Trial, on_start: Callable[[str], None]) -> Iterator[Result]:
        feeds = {DEFAULT: trial.stretches, PHONES_ONLY: [Stretch(stretch.reports) for stretch in trial.stretches]}
        for method in self.methods:
            for budget in self.budgets if method in feeds else ():
                on_start(f"{method} at {budget:g}")
                found = self._score(trial, feeds[method], method=DEFAULT, false_alarms_per_cell_day=budget)
                yield Result(method, budget, found)
        if COD in self.methods:
            on_start(COD)
            stretches = [Stretch(stretch.uncut or stretch.reports) for stretch in trial.stretches]
            yield Result(COD, None, self._score(trial, stretches, method=COD, **trial.cod_settings))

    def _score(self, trial: Trial, stretches: Sequence[Stretch], **changes: Any) -> Score:
        detector = msgspec.structs.replace(self.detector, **changes)
        return scored(stretches, trial.truth, trial.inventory, detector, self.sensing)


def pooled(runs: Iterable[Sequence[Result]]) -> list[Result]:
    """Several runs of one contest, as if they were one."""
    return [reduce(add, alike) for alike in zip(*runs, strict=True)]


def _baseline(method: str) -> baselines.Baseline:
    if method == "lof":
        from femtowatch.simulator.evaluation.lof import outliers

        return outliers
    return {"timer": baselines.silence_timer, "lists": baselines.neighbour_lists}[method]
