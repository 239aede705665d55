"""The two forms of `femtowatch demo`."""

import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import get_args

import msgspec

from femtowatch import first_run
from femtowatch.commands import output, towns
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report import live as pages
from femtowatch.report import page
from femtowatch.report.model import duration, utc
from femtowatch.simulator.evaluation.scoring import Outcome, Score, score
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.simulator.town.live import in_real_time, live_town
from femtowatch.simulator.truth import Stretch
from femtowatch.streams.local import Pipeline
from femtowatch.streams.metered import MeteredPipeline
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.messages import Event, FaultKind

_COLUMNS = {"CELL": 8, "INJECTED": 11, "AT (UTC)": 8, "ALARM": 11, "DELAY": 11, "EARLIEST": 8, "CLEARED": 0}


def once(seed: int, report: Path) -> None:
    output.check_writable(report)
    town = PRESETS["demo"]
    output.note(
        f"Simulating {town.faps} small cells for {town.hours:g} hours. Faults begin in hour {town.learn_hours + 1:g}."
    )
    with output.progress("Detecting") as show:
        show(None, "compiling")
        _compile_side_by_side(next(iter(simulate(town, seed))))
        run = simulate(town, seed)
        pipeline = Pipeline(inventory=run.inventory)
        pipeline.history.follow()
        events: list[Event] = []
        reports = observations = 0
        for stretch in run:
            events += pipeline.push(stretch.reports, stretch.observations)
            reports += len(stretch.reports)
            observations += len(stretch.observations)
            show(run.progress, f"{reports:,} reports")
        events += pipeline.finish()
    _print_outcomes(score(run.truth(), events))
    pipeline.history.add(events)
    page.write(report, pipeline, run.inventory, f"Demo town, seed {seed}", faults=run.faults)
    output.note(f"Read {reports:,} reports and {observations:,} observations. The evidence is in {report.resolve()}")


def _compile_side_by_side(sample: Stretch) -> None:
    """Compiling is most of a first run, so another process puts the sensing kernels in the cache meanwhile."""
    with tempfile.TemporaryFile() as observations:
        observations.write(msgspec.json.Encoder().encode_lines(sample.observations))
        observations.seek(0)
        command = [sys.executable, "-m", "femtowatch", "sense", "-"]
        with subprocess.Popen(command, stdin=observations, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            first_run.compile_kernels(DetectorSettings())


def _print_outcomes(result: Score) -> None:
    table = output.Table(_COLUMNS)
    for outcome in result.outcomes:
        fault = outcome.fault
        alarm = outcome.alarm
        found = (alarm["kind"], duration(outcome.delay_s)) if alarm else ("none", "-")
        limit = duration(outcome.limit_s) if outcome.limit_s < math.inf else "never"
        cells = fault.cell, fault.kind, _time(fault.start), *found, limit, _clearing(outcome)
        table.row(*cells, colour=None if alarm else "yellow")
        for other in outcome.wrong_kind:
            delay = duration(other["ts"] - fault.start)
            table.row(
                fault.cell, fault.kind, _time(fault.start), other["kind"], delay, "-", "wrong kind", colour="yellow"
            )
    for alarm in result.false_alarms:
        table.row(alarm["cell"], "none", _time(alarm["ts"]), alarm["kind"], "-", "-", "false alarm", colour="red")
    delays = [f"{kind} {duration(median_s)}" for kind, median_s in _medians(result).items()]
    print(
        f"\nFound {sum(bool(outcome.alarm) for outcome in result.outcomes)} of {len(result.outcomes)} faults. "
        f"False alarms: {len(result.false_alarms)} in {result.cell_days:.0f} cell-days. "
        f"Alarms of the wrong kind: {len(result.wrong_kind)}.\n"
        f"Median delay: {', '.join(delays) or 'none'}.\n"
        "EARLIEST is the delay until the first report that could have shown the fault.",
        flush=True,
    )


def _medians(result: Score) -> dict[str, float]:
    medians = {kind: result.found(kind)["median_s"] for kind in get_args(FaultKind)}
    return {kind: median_s for kind, median_s in medians.items() if median_s is not None}


def _clearing(outcome: Outcome) -> str:
    if outcome.cleared_at is None:
        return "not yet" if outcome.alarm else "-"
    after_s = outcome.cleared_at - outcome.fault.end
    return f"{duration(abs(after_s))} {'before' if outcome.cleared_early else 'after'} repair"


def _time(ts: float) -> str:
    return utc(ts).split()[1]


def live(seed: int, settings: MetricsSettings) -> None:
    towns.stop_on_sigterm()
    run = live_town(PRESETS["live"], seed)
    metrics = Metrics(settings, run.inventory)
    table = output.EventTable()
    metered = MeteredPipeline(Pipeline(inventory=run.inventory), metrics)
    with serving(metrics, pages.answer) as url:
        output.note(
            f"The live page is at {url}, and metrics at {url}/metrics. "
            f"Learning from {run.town.learn_hours:g} hours; Ctrl-C stops."
        )
        for stretch in in_real_time(run, towns.announce):
            table.write(metered.push(stretch.reports, stretch.observations) + metered.release())
            metered.show()
            for stage in metered.stages:
                stage.checkpointed()  # there is nothing to store, so no checkpoint is overdue
