"""PCIs change at night, when most cells serve nobody, and so no ECI shows what they are now called."""

from functools import cache

import orjson
import pytest

from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.processors.state.codec import dumps, loads
from femtowatch.streams.local import Pipeline
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Report
from tests.support.street import HOMES, HOUR, START, cell, dead, story, street

NIGHT = 2.5 * HOUR
REPLAN = 3 * HOUR
MORNING = 3.5 * HOUR
END = 3.7 * HOUR
AWAKE = (0, 2, 3)
PCIS = {cell(home): home for home in range(HOMES)} | {"mbs-a": 20, "mbs-b": 21}


def feed(start_s, end_s, pcis=PCIS, change=None):
    """Each call that begins at night is in one of the homes that are awake."""
    began = {}
    for report in street(start_s, end_s, change):
        seconds = began.setdefault(report["ue"], report["ts"] - START)
        if not NIGHT < seconds < MORNING or int(report["ue"].split("-")[1]) in AWAKE:
            rsrp = {f"1-{pcis[name]}": dbm for name, dbm in report["rsrp"].items()}
            serving = report["serving"]
            yield report | {"serving": f"1-{pcis[serving]}", "eci": 500 + PCIS[serving], "rsrp": rsrp}


def pushed(pipeline, reports):
    return pipeline.push(ReportDecoder().decode(list(map(orjson.dumps, reports)))[0])


@cache
def learned():
    pipeline = Pipeline()
    pushed(pipeline, feed(0, REPLAN))
    return dumps(pipeline.snapshot())


def events_of(new_pcis, change=None, size=10_000):
    """The first home's cell gets a new PCI too, and shows it at once."""
    reports = list(feed(REPLAN, END, PCIS | {cell(0): 30} | new_pcis, change))
    state = learned()
    events = []
    for first in range(0, len(reports), size):
        pipeline = Pipeline()
        pipeline.restore(loads(state))
        events += pushed(pipeline, reports[first : first + size])
        state = dumps(pipeline.snapshot())
    return events + pipeline.finish()


def alarms(events):
    return story(event for event in events if event["event"] == "raised")


SWAP = {cell(1): 7, cell(7): 1}


def test_a_cell_that_is_heard_under_the_pci_of_another_is_not_missed():
    assert alarms(events_of(SWAP)) == []


@pytest.mark.parametrize(("replanned", "is_passed"), [([], True), ([30], False)])
def test_a_new_pci_is_not_taken_for_a_new_cell_while_an_eci_may_yet_claim_it(replanned, is_passed):
    lists = [{"s": -70}] * 30 + [{"s": -70, "1-31": -100}] * 30
    reports = [
        Report(START + 120 * at, "s", {name: dbm + at % 3 for name, dbm in heard.items()}, str(at))
        for at, heard in enumerate(lists)
    ]
    batch = ReportDecoder().build(reports)[0]
    *_, (last, _) = FeedChanges(64).process(batch, batch.ts, replanned)
    assert ("1-31" in last.names) == is_passed


@pytest.mark.parametrize("home", [3, 4], ids=["that served", "that was idle"])
def test_a_cell_that_does_not_come_back_from_the_replan_is_found_in_the_night(home):
    events = events_of(SWAP, dead(cell(home), REPLAN, END))
    assert alarms(event for event in events if event["ts"] < START + MORNING) == [("raised", "outage", f"1-{home}")]


def test_cuts_and_restarts_change_nothing():
    change = dead(cell(4), REPLAN, END)
    whole, cut = (sorted(map(orjson.dumps, events_of(SWAP, change, size))) for size in (10_000, 131))
    assert cut == whole
