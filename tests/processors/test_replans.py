"""Cells keep their ids through a change of PCIs, by their ECIs."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.processors.identity.names import CellIdentity
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.messages import Report
from tests.support.operator_towns import contents

CELLS = range(4)
BEFORE = [10, 11, 12, 13]
INVENTORIES = {
    "with ECIs": lambda: {f"c{n}": CellInfo(f"c{n}", earfcn=1, pci=BEFORE[n], eci=500 + n) for n in CELLS},
    "with PCIs": lambda: {f"c{n}": CellInfo(f"c{n}", earfcn=1, pci=BEFORE[n]) for n in CELLS},
    "none": dict,
}


def rounds(pcis, start_s, count, serving=CELLS, eci=lambda n: 500 + n):
    """Each cell serves in turn, and its phone hears them all. A cell's level tells which it is."""
    heard = {f"1-{pcis[n]}": -80 - n for n in CELLS}
    return [
        Report(1e9 + start_s + 10 * at + n, f"1-{pcis[n]}", heard, eci=eci(n)) for at in range(count) for n in serving
    ]


def named(identity, reports):
    batch = identity.process(ReportDecoder().build(reports)[0])
    return [(serving, sorted(rsrp, key=rsrp.get, reverse=True)) for _, serving, rsrp in contents(batch)]


def learned(inventory):
    identity = CellIdentity(inventory)
    return identity, named(identity, rounds(BEFORE, 0, 120))[-4:]


@pytest.mark.parametrize("rows", INVENTORIES)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.permutations([*BEFORE, 20, 21]), st.integers(0, 12))
def test_any_replan_is_followed_once_each_cell_has_served(rows, pcis, cut):
    inventory = Inventory(INVENTORIES[rows]())
    identity, usual = learned(inventory)
    after = rounds(pcis, 1200, 3)
    whole = named(identity, after)
    assert whole[-4:] == usual
    changed = [usual[n][0] for n in CELLS if pcis[n] != BEFORE[n]]
    assert sorted(notice["source"] for notice in identity.problems.open()) == changed

    first, _ = learned(inventory)
    parts = named(first, after[:cut])
    second = CellIdentity(inventory)
    second.restore(first.snapshot())
    assert parts + named(second, after[cut:]) == whole


@pytest.mark.parametrize("rows", INVENTORIES)
def test_a_swap_is_followed_as_soon_as_one_of_the_two_serves(rows):
    identity, usual = learned(Inventory(INVENTORIES[rows]()))
    assert named(identity, rounds([11, 10, 12, 13], 1200, 1, serving=[0, 2]))[-1] == usual[2]


def test_every_replan_of_four_cells_is_followed_with_no_inventory():
    before, usual = learned(Inventory())
    for pcis in permutations([*BEFORE, 20, 21], len(CELLS)):
        identity = CellIdentity(Inventory())
        identity.restore(before.snapshot())
        assert named(identity, rounds(pcis, 1200, 2))[-4:] == usual, pcis


def test_a_late_report_does_not_undo_the_change():
    identity, usual = learned(Inventory())
    reports = rounds([20, 11, 12, 13], 1200, 1, [0]) + rounds(BEFORE, 1199, 1, [0]) + rounds([20, 11, 12, 13], 1210, 1)
    assert named(identity, reports)[-4:] == usual and len(identity.problems.news()) == 1


def test_the_notice_names_the_row_and_ends_when_that_is_updated():
    inventory = Inventory(INVENTORIES["with ECIs"]())
    identity = CellIdentity(inventory)
    found = named(identity, rounds([20, 11, 12, 13], 0, 1) + rounds([20, 11, 12, 13], 200_000, 1))
    assert found[-1] == ("c3", ["c0", "c1", "c2", "c3"])
    (notice,) = identity.problems.news()
    assert (notice["source"], "1-20" in notice["summary"], "PCI 10" in notice["summary"]) == ("c0", True, True)
    inventory.update({"c0": CellInfo("c0", earfcn=1, pci=20, eci=500)})
    assert named(identity, rounds([20, 11, 12, 13], 200_010, 1))[-1] == found[-1]
    assert [event["event"] for event in identity.problems.news()] == ["feed_problem_over"]


@pytest.mark.parametrize("joins_s", [0, 1200])
def test_cells_that_share_an_eci_stay_apart(joins_s):
    identity = CellIdentity(Inventory())
    alone = rounds(BEFORE, 0, joins_s // 10, [0], lambda _: 500)
    found = named(identity, alone + rounds(BEFORE, joins_s, 40, [0, 1], lambda _: 500))
    assert [serving for serving, _ in found[-2:]] == ["1-10", "1-11"]
    assert np.unique([heard for _, heard in found[-2:]]).size == 4 and not identity.problems.open()
