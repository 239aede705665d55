"""Both stages in process, with one street's reports dealt among two partitions."""

import numpy as np
import pytest

from femtowatch.processors.pipeline import handover
from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state import codec
from femtowatch.processors.state.protocol import nest
from femtowatch.topics import wire
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Report
from femtowatch.topics.triggers import Kind, Triggers
from tests.support.street import HOUR, START, dead, seconds, story, street

SOURCES = ["old", "new"]
MOVED_S = 1.5 * HOUR
MENDED_S = 1.8 * HOUR
END_S = 2 * HOUR


def batch(reports):
    return ReportDecoder().build([Report(r["ts"], r["serving"], r["rsrp"], r["ue"]) for r in reports])[0]


def test_a_partition_says_when_it_last_heard_a_cell_that_it_does_not_miss():
    """Its lease would otherwise hide the first misses of a partition that has the cell."""
    fap = FapStage(DetectorSettings(), Inventory())
    reports = list(street(0, 900))
    for report in reports[500:503]:
        report["rsrp"]["far-away"] = -120
    triggers = Triggers.concatenate([fap.process(batch(reports)), fap.finish()])
    rows = triggers.rows[triggers.rows["cell"] == triggers.names.index("far-away")]
    heard = rows[rows["kind"] == Kind.HEARD]
    assert heard[["ts", "value"]][-1].tolist() == (reports[502]["ts"], 0)
    assert heard["stamp"][-1] < reports[500]["ts"] + 30


def after_a_move(reports, moves):
    """The alarms, if from MOVED_S on a copy of the partition gets the reports that `moves` picks."""
    faps = [FapStage(DetectorSettings(), Inventory()) for _ in SOURCES]
    senders = [wire.Sender(source) for source in SOURCES]
    events = []
    mbs = MbsStage(DetectorSettings(), Inventory(), SOURCES)

    def run(number, own):
        for _, payload in senders[number].pack(faps[number].process(batch(own))):
            events.extend(mbs.accept(wire.unpack(payload)))

    mbs.advance("new", START + MOVED_S - 1)
    run(0, [report for report in reports if seconds(report) < MOVED_S])
    faps[1].restore(codec.loads(codec.dumps(faps[0].snapshot())))
    mbs.restore(mbs.snapshot() | nest("handover", handover.begun(["new"])))
    for number in range(len(SOURCES)):
        run(number, [report for report in reports if seconds(report) >= MOVED_S and moves(report) == number])
    return [event for event in events + mbs.finish() if event["event"] in ("raised", "cleared")]


@pytest.mark.parametrize("began_s", [-600, -3, 100])
def test_a_cell_that_stops_serving_around_a_move_is_raised_once_and_cleared(began_s):
    def asleep(now, levels):
        return ["fap-6"] if MOVED_S + began_s <= now < MENDED_S else None

    events = after_a_move(list(street(0, END_S, asleep)), lambda report: int(report["ue"].split("-")[1]) > 3)
    assert story(events) == [("raised", "not_serving", "fap-6"), ("cleared", "not_serving", "fap-6")]
    assert np.isclose(seconds(events[1]), MENDED_S, atol=30)


def test_a_partition_that_is_left_with_only_a_cell_s_refusals_raises_nothing():
    reports = list(street(0, END_S))
    for number, report in enumerate(reports):
        if seconds(report) > MOVED_S + 600 and report["serving"] == "fap-6" and number // 8 % 12 == 0:
            report |= {"serving": "mbs-b", "ue": f"guest-{number}", "rsrp": report["rsrp"] | {"mbs-b": -93}}
    assert after_a_move(reports, lambda report: report["serving"] == "fap-6") == []


def test_two_copies_of_a_shard_share_its_open_alarms_and_end_its_incident_once():
    def power_cut(now, levels):
        for name in ("fap-3", "fap-4"):
            dead(name, MOVED_S - 300, MENDED_S)(now, levels)

    triggers = FapStage(DetectorSettings(), Inventory()).process(batch(street(0, END_S, power_cut)))
    cut = int(triggers.rows["stamp"].searchsorted(START + MOVED_S))
    whole = MbsStage(DetectorSettings(), Inventory())
    after = wire.Message("old", cut, triggers[cut:])
    before = whole.accept(wire.Message("old", 0, triggers[:cut]))
    assert [event["event"] for event in before] == ["raised", "raised", "incident"]
    events = []
    stored = codec.dumps(whole.snapshot())
    for own in ({"fap-3"}, {"fap-4", "fap-5"}):
        shard = MbsStage(DetectorSettings(), Inventory(), owns=own.__contains__)
        shard.restore(codec.loads(stored))
        assert len(shard.open().alarms) == 1
        events += shard.accept(after)
        assert set(shard.cells().names) == own
    assert sorted((e["id"], e["event"]) for e in events) == sorted((e["id"], e["event"]) for e in whole.accept(after))
    assert len(events) == 3


def test_a_shard_that_restarts_in_a_silence_still_names_the_witnesses_cells_that_other_shards_own():
    def shard():
        return MbsStage(DetectorSettings(), Inventory(), owns={"fap-3"}.__contains__)

    reports = street(0, END_S, dead("fap-3", MOVED_S, MENDED_S))
    triggers = FapStage(DetectorSettings(), Inventory()).process(batch(reports))
    undisturbed = shard().accept(wire.Message("old", 0, triggers))
    assert story(undisturbed)[0] == ("raised", "outage", "fap-3") and len(undisturbed[0]["evidence"]["faps"]) > 1
    cut = int(triggers.rows["stamp"].searchsorted(undisturbed[0]["ts"]))
    first = shard()
    assert first.accept(wire.Message("old", 0, triggers[:cut])) == []
    second = shard()
    second.restore(codec.loads(codec.dumps(first.snapshot())))
    assert second.accept(wire.Message("old", cut, triggers[cut:])) == undisturbed
