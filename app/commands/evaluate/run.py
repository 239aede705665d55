"""One run of `femtowatch evaluate`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from femtowatch.commands import output, towns
from femtowatch.evaluation import comparison as evaluation
from femtowatch.evaluation import trials
from femtowatch.evaluation.comparison import Contest, Result, Trial
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import utc
from femtowatch.simulator.truth import Stretch, Truth
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Scan
from femtowatch.topics.refusals import BadFeedGuard

# The feed is held in memory, at about 60 bytes a level with the baselines' copies.
MAX_LEVELS = 200_000_000
MOST_FALSE_ALARMS_SHOWN = 5

_PLOT_ENDINGS = (".png", ".svg", ".pdf")
_COLUMNS = {"METHOD": 11, "BUDGET": 6, "KIND": 11, "FAULTS": 6, "IN 60 S": 7, "IN 300 S": 8, "FOUND": 5, "MEDIAN": 9}
_COLUMNS |= {"PROMISES KEPT": 13, "WRONG KIND": 10, "FALSE": 6, "PER CELL-DAY": 12, "THRESHOLD": 0}


@dataclass(frozen=True, slots=True)
class Run:
    paths: Sequence[str]
    town: str | None
    seed: int
    runs: int
    truth: Path | None
    methods: Sequence[str]
    budgets: Sequence[float]
    plot: Path | None
    layout: str | None
    changed: dict[str, Any]
    feed: FeedSettings
    detector: DetectorSettings
    sensing: SensingSettings

    def execute(self, all_methods: Sequence[str]) -> None:
        self._check()
        runs: list[list[Result]] = []
        methods = None
        with output.progress("Evaluating") as show:

            def tell(words: str) -> None:
                show(None, f"run {len(runs) + 1} of {self.runs}: {words}")

            for trial in self._trials(tell):
                methods = methods or self._runnable(all_methods, trial)
                runs.append(Contest(methods, self.budgets, self.detector, self.sensing, tell).run(trial))
        results = evaluation.pooled(runs)
        if (self.layout or ("table" if sys.stdout.isatty() else "json")) == "json":
            output.write_lines(evaluation.records(results))
        else:
            _print_table(evaluation.records(results))
        _summarise(results)
        if self.plot:
            from femtowatch.evaluation.plot import plot

            subject = ", ".join(self.paths) or f"The {self.town or 'demo'} town"
            plot(results, self.plot, f"{subject}: {_extent(results)}")

    def _check(self) -> None:
        output.check_writable(self.plot)
        if self.plot and self.plot.suffix.lower() not in _PLOT_ENDINGS:
            raise InputError(f"{self.plot}: the plot's name must end in one of {', '.join(_PLOT_ENDINGS)}")
        if self.paths and self.town:
            raise InputError("give PATH or --town, not both")
        if self.truth and not self.paths:
            raise InputError("--truth needs the files that it describes")

    def _trials(self, tell: Callable[[str], None]) -> Iterator[Trial]:
        seeds = range(self.seed, self.seed + self.runs)
        if not self.paths:
            for seed in seeds:
                tell("simulating")
                yield trials.simulated(towns.open_town(self.town or "demo", self.changed, seed))
            return
        inventory = cells.load(self.feed, self.paths)
        if truth := self._truth():
            yield trials.labelled(self._read(tell), inventory, truth)
            return
        if unused := self.changed.keys() - set(trials.INJECTION_SETTINGS):
            output.note(f"Not used, since they are for a simulated town: {', '.join(sorted(unused))}.")
        stretches = self._read(tell)
        if any(not isinstance(each, Scan) for stretch in stretches for each in stretch.observations):
            output.note("Readings of power are left out: a cell cannot be taken out of a measured sum of powers.")
        for seed in seeds:
            yield trials.injected(stretches, inventory, self.changed, seed)

    def _truth(self) -> Truth | None:
        found = (
            [self.truth]
            if self.truth
            else [path for path in (Path(p, "truth.json") for p in self.paths) if path.is_file()]
        )
        if not found:
            return None
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} are truths of different feeds: give one folder, or --truth")
        if self.runs > 1 or self.changed:
            raise InputError(f"{found[0]} gives the faults, so --runs and town settings cannot be used")
        output.note(f"The faults are those of {found[0]}; none is injected.")
        return Truth.read(found[0])

    def _read(self, tell: Callable[[str], None]) -> list[Stretch]:
        stretches = []
        levels = 0
        refusals = output.Refusals()
        guard = BadFeedGuard()
        for chunk in files.read(self.paths, self.feed):
            refusals.add(chunk.refusals)
            guard.note(len(chunk.reports) + len(chunk.observations), [reason for *_, reason in chunk.refusals])
            stretches.append(Stretch(chunk.reports, chunk.observations))
            if (levels := levels + len(chunk.reports.cell)) > MAX_LEVELS:
                raise InputError(f"the files hold over {MAX_LEVELS:,} levels: evaluate on fewer hours, or on one area")
            tell(f"read {levels:,} levels")
        guard.finish()
        refusals.summarise()
        return stretches

    def _runnable(self, all_methods: Sequence[str], trial: Trial) -> list[str]:
        """A method that was asked for must run. Of the rest, those that cannot are left out."""
        reasons = {method: evaluation.cannot_run(method, trial) for method in self.methods or all_methods}
        for method, reason in reasons.items():
            if reason and self.methods:
                raise InputError(f"cannot run {method}: {reason}")
            if reason and method != evaluation.PHONES_ONLY:
                output.note(f"Leaving out {method}: {reason}.")
        return [method for method, reason in reasons.items() if not reason]


def _print_table(records: list[dict[str, Any]]) -> None:
    table = output.Table(_COLUMNS)
    for record in records:
        table.row(
            record["method"],
            _shown(record["budget"], "g"),
            record["kind"],
            str(record["faults"]),
            *(_shown(record[key], ".0%") for key in ("within_60s", "within_300s", "found")),
            "-" if (median_s := record["median_s"]) is None else f"{median_s:,.{1 if median_s >= 1 else 3}f} s",
            f"{record['promises_kept']:.0%} of {record['promises']:,}" if record.get("promises") else "-",
            _shown(record.get("wrong_kind"), ","),
            _shown(record.get("false_alarms"), ","),
            _shown(record.get("false_alarms_per_cell_day"), "g"),
            tuning[0] if len(tuning := record.get("tuning", ())) == 1 else "tuned in each run" if tuning else "",
        )


def _shown(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _extent(results: Sequence[Result]) -> str:
    return f"{len(results[0].score.outcomes):,} faults in {results[0].score.cell_days:,.4g} watched cell-days"


def _summarise(results: Sequence[Result]) -> None:
    output.note(f"{_extent(results)}. A fault never found counts in the median as endless.")
    # On real files a "false" alarm may be a fault that nobody knew of, so the user should be able to look.
    for result in [result for result in results if result.method == evaluation.DEFAULT][-1:]:
        for alarm in result.score.false_alarms[:MOST_FALSE_ALARMS_SHOWN]:
            output.note(
                f"Counted as false at {result.budget:g}: {alarm['kind']} of {alarm['cell']}, {utc(alarm['ts'])}"
            )
        for fault, alarm in result.score.wrong_kind[:MOST_FALSE_ALARMS_SHOWN]:
            output.note(
                f"Of the wrong kind at {result.budget:g}: {alarm['kind']} of {alarm['cell']}, {utc(alarm['ts'])}, "
                f"whose fault was {fault.kind}"
            )
        if early := result.score.cleared_early:
            output.note(f"{early} alarms cleared before their fault ended.")
