from femtowatch.processors.alerting import alarms
from femtowatch.processors.alerting.incidents import Incidents
from femtowatch.topics.inventory import CellInfo, Inventory

STREET = Inventory({f"c{x}": CellInfo(f"c{x}", area="north", x_m=x, y_m=0) for x in range(0, 9000, 100)})


def down(cell, ts, last_heard=None, kind="outage", faps=()):
    return alarms.raised(cell, kind, ts, last_heard or ts - 10, {"faps": list(faps)})


def groups(inventory, *events):
    incidents = Incidents(inventory)
    told = incidents.process(list(events))
    assert [event["id"] for event in told if "cell" in event] == [event["id"] for event in events]
    return [sorted(incident["cells"]) for incident in incidents.open_incidents()]


def test_only_cells_that_are_near_in_place_and_time_are_grouped():
    assert groups(STREET, down("c0", 100), down("c5000", 101), down("c300", 130)) == [["c0", "c300"]]
    assert groups(STREET, down("c0", 100), down("c100", 900)) == []
    assert groups(STREET, down("c0", 100), down("c100", 900, last_heard=80)) == [["c0", "c100"]]
    assert groups(STREET, down("c0", 100), down("c100", 101, kind="degraded")) == []
    assert groups(STREET, down("c0", 100, faps=["macro"]), down("c5000", 101, faps=["macro"])) == []


def test_with_no_location_the_area_or_the_witnesses_decide():
    areas = Inventory({cell: CellInfo(cell, area=cell[0]) for cell in ("n1", "n2", "s1")})
    assert groups(areas, down("n1", 100), down("s1", 101), down("n2", 102)) == [["n1", "n2"]]
    events = down("a", 100, faps=["x"]), down("b", 101, faps=["y"]), down("c", 102, faps=["x"])
    assert groups(Inventory(), *events) == [["a", "c"]]


def test_incidents_that_meet_become_one_and_end_with_their_last_alarm_across_restarts():
    raises = [down(f"c{x}", 100 + n) for n, x in enumerate((0, 100, 900, 1000, 500))]
    events = raises + [alarms.cleared(alarm, 500, 499, "heard again") for alarm in raises]
    told = []
    state = Incidents(STREET).snapshot()
    for event in events:
        incidents = Incidents(STREET)
        incidents.restore(state)
        told = told + incidents.process([event])
        state = incidents.snapshot()
    assert told == Incidents(STREET).process(events) and incidents.open_incidents() == []
    first, second, merged, grown, over = (event for event in told if "cells" in event)
    assert (merged["id"], merged["merged_into"]) == (second["id"], first["id"])
    assert (grown["id"], grown["size"], grown["area"], grown["since"]) == (first["id"], 5, "north", 100)
    assert (over["id"], over["event"], over) == (first["id"], "incident_over", told[-1])


def test_a_blackout_of_thousands_sends_few_notices():
    told = Incidents(Inventory()).process([down(f"c{n}", 100, faps=["macro"]) for n in range(400)])
    assert len(told) - 400 < 90 and len({event.get("incident") for event in told if "cell" in event}) == 2
