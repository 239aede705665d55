import numpy as np
import pytest

from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider
from femtowatch.processors.pipeline import handover
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import NO_CELL, ROW, Kind, Triggers
from tests.support.street import START

SOURCES = ["old", "new", "other"]
MOVED_S = 1000


def rows(source, kind, times, nats=0.0, since=None):
    """Of one cell, each from another phone."""
    return [(at, since or at, NO_CELL if kind == Kind.TICK else 0, nats, kind, SOURCES.index(source)) for at in times]


def story(*parts, before=(), vetted=True):
    """The same whether the rows come at once, or one by one with a restart after each."""
    after = [*rows("new", Kind.TICK, [MOVED_S]), *(row for part in parts for row in part)]
    whole, single = (decided(before, sorted(after), vetted, size) for size in (len(after), 1))
    assert whole == single
    return [(event["event"], event["kind"], event["evidence"].get("reason")) for event in whole if "cell" in event]


def decided(before, after, vetted, size):
    decider = CalibratedDecider(DetectorSettings(), Inventory())
    state = handover.begun(["new", "other"])
    events = decider.decide(triggers(before), frozenset()) if before else []
    for at in range(0, len(after), size):
        (part := handover.Handover()).restore(state if vetted else {})
        events += part.decide(decider, triggers(after[at : at + size]), frozenset(), SOURCES)
        state = part.snapshot()
    return events


def triggers(listed):
    made = np.zeros(len(listed), ROW)
    for field, values in zip(
        ("stamp", "ts", "cell", "value", "kind", "source"), zip(*listed, strict=True), strict=True
    ):
        made[field] = values
    made["phone"] = made["stamp"] % 999 + 1
    made["fap"] = NO_CELL
    made["expected"] = -80
    made["observed"] = -100
    made["observed"][made["kind"] == Kind.SERVED] = 0
    made["stamp"] += START
    made["ts"] += START
    return Triggers(["fap-1"], made)


DEGRADED = rows("old", Kind.DEGRADED, range(500, 1000, 20), 36, since=400)
RAISED = ("raised", "degraded", None)
CLEARED = ("cleared", "degraded", "back at its usual level")


REFUSALS = range(2000, 2200, 20)
ASLEEP = ("raised", "not_serving", None)


@pytest.mark.parametrize("vetted", [True, False])
def test_refusals_count_unless_another_partition_has_seen_the_cell_serve_since(vetted):
    refused = rows("old", Kind.NOT_SERVING, REFUSALS, 40, since=990)
    assert story(refused, vetted=vetted) == [ASLEEP]
    assert story(refused, rows("new", Kind.SERVED, [1400]), vetted=vetted) == []
    cleared = ("cleared", "not_serving", "serving phones again")
    assert story(refused, rows("new", Kind.SERVED, [2110]), vetted=vetted) == [ASLEEP, cleared]
    assert story(refused, rows("new", Kind.SERVED, [2110], since=900), vetted=vetted) == [ASLEEP]


@pytest.mark.parametrize(("vetted", "expected"), [(True, [ASLEEP]), (False, [])])
def test_a_cell_that_stops_serving_before_its_producer_has_moved_is_found(vetted, expected):
    refused = rows("new", Kind.NOT_SERVING, REFUSALS, 40, since=990)
    assert story(rows("old", Kind.SERVED, [1100]), refused, vetted=vetted) == expected


@pytest.mark.parametrize(("vetted", "expected"), [(True, [RAISED, CLEARED]), (False, [RAISED])])
def test_the_partition_that_has_the_cell_clears_its_alarm_once(vetted, expected):
    recovers = rows("new", Kind.DEGRADED, [1100], 36, since=400) + rows("new", Kind.DEGRADED, [1200], 9, since=400)
    stale_copy = rows("other", Kind.DEGRADED, range(2000, 2500, 20), 36, since=400)
    assert story(recovers, rows("new", Kind.DEGRADED, [1210]), stale_copy, before=DEGRADED, vetted=vetted) == expected


def test_a_partition_that_hardly_hears_the_cell_clears_nothing():
    faint = rows("other", Kind.DEGRADED, [1110], 7, since=1100) + rows("other", Kind.DEGRADED, [1120])
    assert story(rows("new", Kind.DEGRADED, [1100], 36, since=400), faint, before=DEGRADED) == [RAISED]


def test_an_alarm_that_no_partition_follows_ends_and_says_so():
    heard = rows("new", Kind.HEARD, range(1100, 6000, 300))
    given_up = ("cleared", "degraded", handover.UNFOLLOWED)
    assert story(heard, before=DEGRADED) == [RAISED, given_up]
    assert story(heard, rows("new", Kind.DEGRADED, [3000], 36, since=400), before=DEGRADED) == [RAISED]
    assert story(rows("new", Kind.TICK, [9000]), before=DEGRADED) == [RAISED]


def test_an_alarm_ends_a_day_after_a_new_area_took_its_cell_to_another_partition():
    heard = rows("new", Kind.HEARD, range(1100, 95_000, 120))
    here = rows("old", Kind.HEARD, [990])
    assert story(heard, before=DEGRADED + here, vetted=False) == [RAISED, ("cleared", "degraded", handover.UNFOLLOWED)]
    assert story(heard, rows("old", Kind.HEARD, [50_000]), before=DEGRADED + here, vetted=False) == [RAISED]
    after_a_stall = rows("new", Kind.HEARD, range(200_000, 201_000, 120))
    assert story(after_a_stall, before=DEGRADED + here, vetted=False) == [RAISED]


def test_the_partition_that_hears_a_cell_most_clears_its_alarm_once():
    seldom = rows("other", Kind.DEGRADED, [1100, 1500, 1520, 1540, 1560], 30, since=450)
    recovers = rows("old", Kind.DEGRADED, [1200], 9, since=400) + rows("old", Kind.DEGRADED, [1210])
    again = rows("other", Kind.DEGRADED, range(3000, 3100, 20), 30, since=2900)
    assert story(seldom, recovers, before=DEGRADED, vetted=False) == [RAISED, CLEARED]
    assert story(seldom, recovers, again, before=DEGRADED, vetted=False) == [RAISED, CLEARED, RAISED]
