"""The two forms of `femtowatch demo`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from femtowatch import first_run
from femtowatch.commands import output, towns
from femtowatch.commands.feed.reading import Tally
from femtowatch.commands.service import stop_on_sigterm
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report import live as pages
from femtowatch.report import page
from femtowatch.report.model import duration, local
from femtowatch.simulator.evaluation.scoring import Outcome, Score, score
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.simulator.town.live import in_real_time, live_town
from femtowatch.streams.local import Pipeline
from femtowatch.streams.metered import MeteredPipeline
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.messages import Event, FaultKind

_HEADINGS = "CELL", "INJECTED", "AT (UTC)", "ALARM", "DELAY", "EARLIEST", "CLEARED"
_TIME = "%H:%M:%S"
_COLOURS = {"false alarm": "red", "wrong kind": "yellow", "missed": "yellow"}


def once(seed: int, report: Path) -> None:
    output.check_writable(report)
    town = PRESETS["demo"]
    output.note(
        f"Simulating {town.faps} small cells for {town.hours:g} hours. Faults begin in hour {town.learn_hours + 1:g}."
    )
    first_run.compile_kernels(DetectorSettings())
    run = simulate(town, seed)
    pipeline = Pipeline(inventory=run.inventory)
    pipeline.history.follow()
    events: list[Event] = []
    tally = Tally()
    for stretch in tally.counting("Detecting", run):
        events += pipeline.push(stretch.reports, stretch.observations)
    events += pipeline.finish()
    _print_outcomes(score(run.truth(), events))
    pipeline.history.add(events)
    page.write(report, pipeline, run.inventory, f"Demo town, seed {seed}", faults=run.faults)
    output.note(f"Read {tally}. The evidence is in {report.resolve()}")


def _print_outcomes(result: Score) -> None:
    output.print_table(_HEADINGS, _rows(result), _COLOURS)
    delays = [
        f"{kind} {duration(median_s)}"
        for kind in get_args(FaultKind)
        if (median_s := result.found(kind)["median_s"]) is not None
    ]
    print(
        f"\nFound {sum(bool(outcome.alarm) for outcome in result.outcomes)} of {len(result.outcomes)} faults. "
        f"False alarms: {len(result.false_alarms)} in {result.cell_days:.0f} cell-days. "
        f"Alarms of the wrong kind: {len(result.wrong_kind)}.\n"
        f"Median delay: {', '.join(delays) or 'none'}.\n"
        "EARLIEST is the delay until the first report that could have shown the fault.",
        flush=True,
    )


def _rows(result: Score) -> Iterator[tuple[str | None, ...]]:
    for outcome in result.outcomes:
        fault = outcome.fault
        injected = fault.cell, fault.kind, local(fault.start, _TIME)
        limit = duration(outcome.limit_s) if outcome.limit_s < math.inf else "never"
        if outcome.alarm:
            yield *injected, fault.kind, duration(outcome.delay_s), limit, _clearing(outcome)
        else:
            yield *injected, "missed", None, limit, None
        for other in outcome.wrong_kind:
            yield *injected, other["kind"], duration(other["ts"] - fault.start), None, "wrong kind"
    for alarm in result.false_alarms:
        yield alarm["cell"], "none", local(alarm["ts"], _TIME), alarm["kind"], None, None, "false alarm"


def _clearing(outcome: Outcome) -> str:
    if outcome.cleared_at is None:
        return "not yet"
    after_s = outcome.cleared_at - outcome.fault.end
    return f"{duration(abs(after_s))} {'before' if outcome.cleared_early else 'after'} repair"


def live(seed: int, settings: MetricsSettings) -> None:
    stop_on_sigterm()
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
