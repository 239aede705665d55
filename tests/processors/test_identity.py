from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from femtowatch.processors.identity.names import CellIdentity
from femtowatch.simulator.evaluation.injection import inject
from femtowatch.simulator.truth import Fault
from femtowatch.streams.local import Pipeline
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.messages import Report
from tests.support.operator_towns import CARRIER, by_pci, contents, events_of, interleaved, raised, town

TWIN = 7


def batch_of(*reports):
    """Each report is its serving cell, that cell's ECI, and its neighbours."""
    made = [
        Report(1000.0 + at, serving, dict.fromkeys([serving, *heard], -90), eci=eci)
        for at, (serving, eci, *heard) in enumerate(reports)
    ]
    return ReportDecoder().build(made)[0]


def listed(*rows):
    return Inventory({cell: CellInfo(cell, x_m=x_m, y_m=0, earfcn=1, pci=pci) for cell, x_m, pci in rows})


def names(identity, *reports):
    return [[serving, *list(rsrp)[1:]] for _, serving, rsrp in contents(identity.process(batch_of(*reports)))]


@cache
def two_towns():
    """Far apart, with one PCI in common. That cell of the second town is dead for half an hour."""
    batches = []
    numbers = []
    for seed in (1, 2):
        batch, _ = town(seed, outages=0)
        heard = Counter(batch.names[cell] for cell in batch.cell.tolist())
        twin = next(cell for cell, _ in heard.most_common() if cell.startswith("fap"))
        start = float(batch.ts[0]) + 7200
        batch = inject(batch, [Fault(twin, "outage", start, start + 1800, None, 0)] * (seed == 2))
        numbers.append({name: 100 * seed + at for at, name in enumerate(batch.names)} | {twin: TWIN})
        batches.append(by_pci(batch, numbers[-1], first_enb=1000 * seed))
    rows = [
        CellInfo(f"{seed}/{name}", x_m=info.x_m + 8000 * seed, y_m=info.y_m, earfcn=CARRIER, pci=pcis[name])
        for seed, pcis in enumerate(numbers, 1)
        for name, info in town(seed, outages=0)[1].inventory.cells.items()
        if name in pcis
    ]
    return interleaved(*batches), {row.cell: row for row in rows}, f"2/{twin}", start


def test_other_ids_pass_untouched():
    batch = batch_of(("fap-1", 0, "c1/B2", "1-2-3"))
    assert CellIdentity(Inventory()).process(batch) is batch


def test_with_no_inventory_a_live_twin_does_not_hide_a_dead_cell():
    batch, _, _, start = two_towns()
    alarm, clear = events_of(batch)
    assert alarm["cell"].partition("@")[0] == f"{CARRIER}-{TWIN}"
    assert start < alarm["ts"] < start + 300 and clear["ts"] >= start + 1800
    # Under one name, the live twin ends any alarm within minutes.
    pooled = events_of(replace(batch, names=[f"cell {name}" for name in batch.names]))
    assert all(event["ts"] - event["raised_at"] < 900 for event in pooled if event["event"] == "cleared")


def test_with_an_inventory_the_alarm_names_the_right_twin():
    batch, rows, dead, _ = two_towns()
    assert [event["cell"] for event in raised(events_of(batch, Inventory(rows)))] == [dead]


def test_an_inventory_that_arrives_while_running_raises_nothing_for_the_old_names():
    batch, rows, _, start = two_towns()
    inventory = Inventory()
    cut = int(np.searchsorted(batch.ts, start - 2400))
    pipeline = Pipeline(inventory=inventory)
    events = pipeline.push(batch.take(np.arange(cut)))
    inventory.update(rows)
    events += pipeline.push(batch.take(np.arange(cut, np.searchsorted(batch.ts, start))))
    assert events == [] and len(rows.keys() & set(pipeline.cells().names)) > 0.9 * len(rows)


def test_sites_that_hear_one_cell_pool_their_evidence_under_its_plain_name():
    batch, _ = town()
    pcis = {name: 100 + at for at, name in enumerate(sorted(batch.names))}  # equal levels are ordered by name
    expected = [(f"{CARRIER}-{pcis[event['cell']]}", event["ts"]) for event in raised(events_of(batch))]
    found = raised(events_of(by_pci(batch, pcis, 1000)))
    assert expected and [(event["cell"], event["ts"]) for event in found] == expected


def test_two_sites_that_use_the_same_pcis_throughout_stay_apart():
    reports = [("1-1", enb * 256, "1-5", "1-6", "1-7") for enb in (10, 20)] * 1100
    found = names(CellIdentity(Inventory()), *reports)
    assert found[-2:] == [["1-1", "1-5", "1-6", "1-7"], ["1-1@5120", "1-5@5120", "1-6@5120", "1-7@5120"]]
    # The name that the second site used at first comes ever more seldom, so that it is not taken for dead.
    gaps = np.diff([at for at, (_, cell, *_) in enumerate(found[1::2]) if cell == "1-5"])
    assert gaps[0] == 1 and gaps[-1] > 20 and np.diff(gaps).max() <= 2


def test_the_serving_cell_resolves_a_pci_and_a_doubtful_one_is_counted():
    rows = ("west", 0, 1), ("mid", 2500, 2), ("east", 5000, 3), ("w9", 100, 9), ("e9", 4900, 9), ("far", 50_000, 4)
    identity = CellIdentity(listed(*rows))
    found = names(identity, ("1-1", 0, "1-9", "1-8"), ("east", 0, "1-9", "1-4"), ("1-2", 0, "1-9", "1-1"))
    assert found == [["west", "w9", "1-8"], ["east", "e9", "1-4~east"], ["mid", "west"]]
    assert names(identity, ("1-9", 0, "1-3"), ("1-9", 0), ("1-9", 0, "1-2")) == [["e9", "east"]]
    assert identity.counters == {"ambiguous_neighbour": 1, "ambiguous_serving": 2}


@pytest.mark.parametrize(("more", "expected"), [({"area": "n"}, ["s", "n9"]), ({}, ["s"])])
def test_with_no_locations_the_eci_and_the_area_decide(more, expected):
    rows = [
        CellInfo("s", earfcn=1, pci=1, eci=300, **more),
        CellInfo("t", earfcn=1, pci=1, eci=900),
        *(CellInfo(f"{area}9", area=area, earfcn=1, pci=9) for area in "nw"),
    ]
    assert names(CellIdentity(Inventory({row.cell: row for row in rows})), ("1-1", 300, "1-9")) == [expected]


@pytest.mark.parametrize("inventoried", [False, True])
def test_batches_and_restarts_change_nothing(inventoried):
    batch, rows, *_ = two_towns()
    inventory = Inventory(dict(list(rows.items())[::2] if inventoried else ()))
    whole = CellIdentity(inventory)
    identity = CellIdentity(inventory)
    parts = []
    for number, part in enumerate(np.split(np.arange(9000), np.sort(np.random.default_rng(1).integers(9000, size=40)))):
        parts.append(identity.process(batch.take(part).compact()))
        if number % 3 == 0:
            state = identity.snapshot()
            identity = CellIdentity(inventory)
            identity.restore(state)
    assert contents(ReportBatch.concatenate(parts)) == contents(whole.process(batch.take(np.arange(9000))))
    assert identity.counters == whole.counters


def test_an_eci_that_the_inventory_lacks_is_placed_once_by_its_neighbours():
    identity = CellIdentity(listed(("west", 0, 1), ("w9", 100, 9), ("e9", 4900, 9)))
    assert names(identity, ("1-9", 777), ("1-9", 777, "1-1"), ("1-9", 777), ("1-9", 888)) == [["w9", "west"], ["w9"]]
