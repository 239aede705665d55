"""One small simulated town, shared by the tests of the whole pipeline."""

import functools
import itertools

import numpy as np

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder

TOWN = PRESETS["tiny"].but(late_share=0.1)


@functools.cache
def town():
    """Its reports as JSON lines, and its faults."""
    run = simulate(TOWN, seed=5)
    return [line for stretch in run for line in report_lines(stretch.reports)], run.faults


@functools.cache
def reports():
    return ReportDecoder().decode(town()[0])[0]


@functools.cache
def expected():
    """The events of an undisturbed run in one batch."""
    events = events_of([reports()])
    assert {"raised", "cleared"} <= {event["event"] for event in events}
    return events


@functools.cache
def sensed_stretches():
    """A town with few phones, whose FAPs also sense."""
    sensing = TOWN.but(faps=8, hours=2, learn_hours=1, outages=2, late_share=0, sensing_period_s=20)
    return list(simulate(sensing.but(residents_per_fap=0.3, walkers_per_fap=0), seed=3))


@functools.cache
def observations_to_first_alarm():
    """With no reports: the observations up to the step that decides an alarm, and that alarm."""
    observations = [each for stretch in sensed_stretches() for each in stretch.observations]
    pipeline = Pipeline()
    alarm = (pipeline.push(None, observations) + pipeline.finish())[0]
    return [each for each in observations if each.ts <= alarm["ts"] + 0.001], alarm


def cut(batch: ReportBatch, *places):
    edges = [0, *sorted(places), len(batch)]
    return [batch.take(np.arange(start, end)).compact() for start, end in itertools.pairwise(edges)]


def events_of(batches, pipeline=None):
    pipeline = pipeline or Pipeline()
    return [event for batch in batches for event in pipeline.push(batch)] + pipeline.finish()


def alarms(events):
    return [event for event in events if event["event"] in ("raised", "cleared")]
