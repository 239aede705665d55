"""The feeds that `evaluate` takes: a simulation, files with their truth, or files with faults injected."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from femtowatch.evaluation.comparison import Trial, in_stretches
from femtowatch.processors.event_time.watermark import in_order
from femtowatch.processors.identity.names import CellIdentity
from femtowatch.simulator.evaluation import injection
from femtowatch.simulator.papers.cod import world
from femtowatch.simulator.town.settings import Town
from femtowatch.simulator.truth import DAY_S, Scenario, Stretch, Truth
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Scan
from femtowatch.topics.scans import batch_of

INJECTION_SETTINGS = ("learn_hours", "outages", "degraded", "not_serving", "fault_s", "drop_db")
INJECTED_OUTAGES = 20
LEARNING_SHARE = 0.4  # of a feed, where neither a setting nor a first fault says when training ends


def simulated(scenario: Scenario) -> Trial:
    trial = labelled(list(scenario), scenario.inventory, scenario.truth())
    return replace(trial, cod_settings=world.SETTINGS) if isinstance(scenario, world.PaperRun) else trial


def labelled(stretches: Sequence[Stretch], inventory: Inventory, truth: Truth) -> Trial:
    """The baselines train on all that comes before the first fault."""
    first, last = _span(ReportBatch.concatenate(_believed(stretches, inventory)))
    if not truth.cell_days:
        raise InputError("the truth has no `cell_days`: the run that wrote it did not finish")
    if truth.faults and not any(fault.start < last and first < fault.end for fault in truth.faults):
        raise InputError("no fault of the truth falls within the feed's times, which it must give in Unix seconds")
    learned_at = min((fault.start for fault in truth.faults), default=first + LEARNING_SHARE * (last - first))
    return Trial(stretches, inventory, truth, learned_at)


def injected(
    stretches: Sequence[Stretch],
    inventory: Inventory,
    changed: dict[str, Any],
    seed: int,
    any_cell_serves: bool = False,
) -> Trial:
    """A recording taken as healthy, with faults put in. Sums of powers would still show them, and are left out."""
    reports, scans = _believed(stretches, inventory)
    both = ReportBatch.concatenate([reports, scans])
    first, last = _span(both)
    defaults = {
        "learn_hours": LEARNING_SHARE * (last - first) / 3600,
        "outages": INJECTED_OUTAGES,
        "fault_s": max(1.0, min(Town().fault_s, (last - first) / 4)),
    }
    plan = Town().but(**defaults | changed)
    faults = injection.plan(both, plan, seed)
    feed = in_stretches(injection.inject(reports, faults, any_cell_serves), injection.inject_scans(scans, faults))
    truth = Truth(len(both.names) * (last - first) / DAY_S, faults)
    return Trial(feed, inventory, truth, first + 3600 * plan.learn_hours)


def _believed(stretches: Sequence[Stretch], inventory: Inventory) -> list[ReportBatch]:
    """The reports and the scans whose clocks the pipeline would accept, with cells named as they are in alarms."""
    reports = ReportBatch.concatenate([stretch.reports for stretch in stretches])
    scans = batch_of([each for stretch in stretches for each in stretch.observations if isinstance(each, Scan)])
    return [
        CellIdentity(inventory).process(in_order(batch)).compact() if batch else batch for batch in (reports, scans)
    ]


def _span(batch: ReportBatch) -> tuple[float, float]:
    if len(batch) < 2:
        raise InputError("the feed has too few reports or scans to evaluate on")
    return float(batch.ts.min()), float(batch.ts.max())
