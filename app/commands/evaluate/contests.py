"""`femtowatch evaluate`, on a town or on files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Any

from femtowatch.commands import output
from femtowatch.commands.evaluate import METHODS
from femtowatch.commands.feed.reading import Reading
from femtowatch.evaluation import comparison as evaluation
from femtowatch.evaluation import trials
from femtowatch.evaluation.comparison import Contest, Result, Trial
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.report.model import local
from femtowatch.simulator.truth import Stretch, Truth
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event, Scan

# The feed is held in memory, at about 60 bytes a level with the baselines' copies.
MAX_LEVELS = 200_000_000
MOST_FALSE_ALARMS_SHOWN = 5

_HEADINGS = ["METHOD", "BUDGET", "KIND", "FAULTS", "IN 60 S", "IN 300 S", "FOUND", "MEDIAN", "PROMISES KEPT"]
_HEADINGS += ["WRONG KIND", "FALSE", "PER CELL-DAY", "THRESHOLD"]


def from_files(
    paths: Sequence[str], feed: FeedSettings, truth: Path | None, changed: dict[str, Any], seeds: range
) -> Iterable[Trial]:
    """One trial if their faults are known, and otherwise one for each seed, with faults injected."""
    inventory = cells.load(feed, paths)
    found = [truth] if truth else [file for path in paths if (file := Path(path, "truth.json")).is_file()]
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} are truths of different feeds: give one folder, or --truth")
    if found:
        (truth,) = found
        if len(seeds) > 1 or changed:
            raise InputError(f"{truth} gives the faults, so --runs and town settings cannot be used")
        output.note(f"The faults are those of {truth}; none is injected.")
        known = Truth.read(truth)
        return [trials.labelled(_read(paths, feed), inventory, known)]
    if unused := changed.keys() - trials.INJECTION_SETTINGS:
        output.note(f"Not used, since they are for a simulated town: {', '.join(sorted(unused))}.")
    stretches = _read(paths, feed)
    if any(not isinstance(each, Scan) for stretch in stretches for each in stretch.observations):
        output.note("Readings of power are left out: a cell cannot be taken out of a measured sum of powers.")
    return (trials.injected(stretches, inventory, changed, seed) for seed in seeds)


def _read(paths: Sequence[str], feed: FeedSettings) -> list[Stretch]:
    stretches = []
    levels = 0
    reading = Reading(paths, feed)
    for chunk in reading:
        stretches.append(Stretch(chunk.reports, chunk.observations))
        levels += len(chunk.reports.cell)
        if levels > MAX_LEVELS:
            raise InputError(f"the files hold over {MAX_LEVELS:,} levels: evaluate on fewer hours, or on one area")
    reading.refusals.summarise()
    return stretches


def run(contest: Contest, feeds: Iterable[Trial], count: int) -> list[Result]:
    """The results of all `count` runs, pooled."""
    runs: list[list[Result]] = []
    with output.progress("Evaluating") as show:
        for trial in feeds:
            if not runs:
                contest = replace(contest, methods=list(_runnable(contest, trial)))
            runs.append(contest.run(trial, lambda words: show(None, f"run {len(runs) + 1} of {count}: {words}")))
    return evaluation.pooled(runs)


def _runnable(contest: Contest, trial: Trial) -> Iterator[str]:
    """A method that was asked for must run. If none was, those that cannot are left out."""
    for method in contest.methods or METHODS:
        if not (reason := evaluation.cannot_run(method, trial, contest.detector)):
            yield method
        elif contest.methods:
            raise InputError(f"cannot run {method}: {reason}")
        elif method != evaluation.PHONES_ONLY:
            output.note(f"Leaving out {method}: {reason}.")


def show(results: Sequence[Result], as_json: bool, zone: tzinfo) -> None:
    write = output.write_lines if as_json else _print_table
    write(evaluation.records(results))
    output.note(f"{extent(results)}. A fault never found counts in the median as endless.")

    def named(alarm: Event) -> str:
        return f"{alarm['kind']} of {alarm['cell']}, {local(alarm['ts'], zone=zone)} {zone}"

    # On real files a "false" alarm may be a fault that nobody knew of, so the user should be able to look.
    for result in [result for result in results if result.method == evaluation.DEFAULT][-1:]:
        for alarm in result.score.false_alarms[:MOST_FALSE_ALARMS_SHOWN]:
            output.note(f"Counted as false at {result.budget:g}: {named(alarm)}")
        for fault, alarm in result.score.wrong_kind[:MOST_FALSE_ALARMS_SHOWN]:
            output.note(f"Of the wrong kind at {result.budget:g}: {named(alarm)}, whose fault was {fault.kind}")
        if early := result.score.cleared_early:
            output.note(f"{early} alarms cleared before their fault ended.")


def extent(results: Sequence[Result]) -> str:
    score = results[0].score
    return f"{len(score.outcomes):,} faults in {score.cell_days:,.4g} watched cell-days"


def _print_table(records: Iterable[dict[str, Any]]) -> None:
    output.print_table(_HEADINGS, map(_row, records))


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    def shown(key: str, spec: str) -> str | None:
        return None if record.get(key) is None else format(record[key], spec)

    median_s = record["median_s"]
    tuning = record.get("tuning", [""])
    return (
        record["method"],
        shown("budget", "g"),
        record["kind"],
        record["faults"],
        *(shown(key, ".0%") for key in ("within_60s", "within_300s", "found")),
        median_s and f"{median_s:,.{1 if median_s >= 1 else 3}f} s",
        f"{record['promises_kept']:.0%} of {record['promises']:,}" if record.get("promises") else None,
        record.get("wrong_kind"),
        record.get("false_alarms"),
        shown("false_alarms_per_cell_day", "g"),
        "tuned in each run" if tuning[1:] else tuning[0],
    )
