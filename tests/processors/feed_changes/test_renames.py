"""Feeds with no chance in them, in which a rule of renaming is the only thing that can decide."""

import numpy as np
import pytest
from msgspec import msgpack

from femtowatch.processors.feed_changes.stage import FeedChanges
from femtowatch.processors.sensing.scans.renames import under_old_ids
from femtowatch.processors.state.migrations import v2_alerting
from femtowatch.processors.state.protocol import pack, unnest
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import Report, Scan, TotalPower

START = 1_767_272_400.0


def renamed(before, after, every_s=120, visits=60):
    """Each visit is another phone's, on the cell `s`. Gives each old id with a notice, and its new one."""
    lists = [before] * visits + [after] * visits
    reports = [
        Report(START + every_s * at, "s", {cell: dbm + at % 3 for cell, dbm in ({"s": -70} | heard).items()}, str(at))
        for at, heard in enumerate(lists)
    ]
    batch = ReportDecoder().build(reports)[0]
    changes = FeedChanges(64)
    list(changes.process(batch, batch.ts))
    return matches(changes)


def matches(changes):
    news = [notice for notice in changes.problems.news() if notice["event"] == "feed_problem"]
    return {notice["source"]: notice["summary"].split(".")[0].split()[-1] for notice in news}


def test_a_number_that_is_kept_helps_though_the_macrocell_has_it_too():
    before = {"fap-18": -100, "fap-19": -100, "mbs-18": -90}
    assert renamed(before, {"mbs-18": -90, "home-19": -100, "home-18": -100}) == {
        "fap-18": "home-18",
        "fap-19": "home-19",
    }
    assert renamed(before, {"mbs-18": -90, "left": -100, "right": -100}) == {}


@pytest.mark.parametrize("every_s", [120, 2400])
def test_a_weak_neighbour_that_never_serves_is_matched_however_quiet_the_feed(every_s):
    assert renamed({"weak": -119, "mbs": -90}, {"other": -119, "mbs": -90}, every_s) == {"weak": "other"}


def test_a_new_id_at_another_level_or_beside_the_old_one_is_a_new_cell():
    assert renamed({"old": -119, "mbs": -90}, {"new": -95, "mbs": -90}) == {}
    assert renamed({"old": -119, "mbs": -90}, {"new": -119, "old": -119, "mbs": -90}) == {}


def scanned(cells, changes=None):
    """A sensor that lists one cell in each scan, always at one level, and then sends a total power."""
    changes = changes or FeedChanges(64, of_scans=True)
    messages = [Scan(START + 600 * at, "s", {cell: -110}) for at, cell in enumerate(cells)]
    messages.append(TotalPower(messages[-1].ts, cells[-1], "band", -80))
    under_old_ids(changes, messages, np.array([message.ts for message in messages]))
    return matches(changes), list(messages[-2].rsrp), messages[-1].sensor


def test_scans_and_total_powers_go_on_under_the_old_id():
    assert scanned("a" * 30 + "d" * 30) == ({"a": "d"}, ["a"], "a")


@pytest.mark.parametrize("run", [1, 8, 18])
def test_no_rename_is_declared_while_the_old_id_is_still_heard(run):
    assert scanned("a" * 30 + ("d" * run + "a") * 9 + "d") == ({}, ["d"], "d")


def test_a_sensor_does_not_take_a_new_cell_for_one_that_went_long_ago():
    lists = [{"a": -110}] * 30 + [{}] * 100 + [{"d": -110}] * 100
    scans = [Scan(START + 600 * at, "s", {"far": -90} | heard) for at, heard in enumerate(lists)]
    changes = FeedChanges(64, of_scans=True)
    under_old_ids(changes, scans, np.array([scan.ts for scan in scans]))
    assert matches(changes) == {}


def test_a_match_that_format_2_stored_still_holds():
    ids = np.frombuffer(msgpack.encode(({}, {"a": ["d", START - 5 * 86_400, 5]})), np.uint8)
    state = v2_alerting.migrate({"sensing.renames.ids": ids, "sensing.renames.problems": pack([])})
    changes = FeedChanges(64, of_scans=True)
    changes.restore(unnest("sensing.renames", state))
    assert scanned("bdd", changes) == ({}, ["a"], "a")
