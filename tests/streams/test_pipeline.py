import functools
import random
from dataclasses import replace

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state import codec
from femtowatch.simulator.town.simulation import simulate
from femtowatch.streams.local import Pipeline
from femtowatch.topics import wire
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Observation
from tests.support.town import TOWN, alarms, cut, events_of, expected, reports, sensed_stretches, town

WEEK = 7 * 86400.0
shares = st.floats(0, 1)


def places(*parts):
    return [int(share * len(reports())) for share in parts]


def restored(pipeline):
    fresh = Pipeline()
    fresh.restore(codec.loads(codec.dumps(pipeline.snapshot())))
    return fresh


def test_outages_are_raised_once_and_cleared_after_their_end():
    raised = [event for event in expected() if event["event"] == "raised"]
    cleared = {event["id"]: event for event in expected() if event["event"] == "cleared"}
    faults = {fault.cell: fault for fault in town()[1]}
    assert len({alarm["cell"] for alarm in raised}) == len(raised) >= 2
    for alarm in raised:
        assert faults[alarm["cell"]].start <= alarm["ts"] <= faults[alarm["cell"]].end <= cleared[alarm["id"]]["ts"]


@settings(max_examples=8)
@given(st.lists(shares, max_size=30), shares)
def test_batch_boundaries_change_nothing(cuts, single):
    one_by_one = range(start := places(single * 0.99)[0], start + 30)
    assert events_of(cut(reports(), *places(*cuts), *range(8), *one_by_one)) == expected()


@settings(max_examples=6)
@given(st.floats(0.65, 1))
def test_a_feed_cut_short_gives_the_same_alarms_up_to_the_cut(share):
    first, _ = cut(reports(), *places(share))
    events = events_of([first])
    assert events == expected()[: len(events)]
    assert len(events) >= sum(event["ts"] < first.ts.max() for event in expected())


@settings(max_examples=5)
@given(st.lists(shares, min_size=1, max_size=4))
def test_saving_and_restoring_anywhere_changes_nothing(cuts):
    pipeline = Pipeline()
    events = []
    for batch in cut(reports(), 0, 1, *places(*cuts)):
        events += pipeline.push(batch)
        pipeline = restored(pipeline)
    assert events + pipeline.finish() == expected()


@pytest.mark.parametrize("key", [b"one", b"two", b"three"])
def test_the_pseudonym_key_changes_no_alarm(key):
    assert events_of([ReportDecoder(key).decode(town()[0])[0]]) == expected()


def test_wrong_clocks_change_no_alarm():
    parts = cut(reports(), 0, *places(0.3, 0.7, 0.8, 1))
    liar = replace(reports().take(np.array([500])), phone=np.array([7], np.uint64))
    errors_s = [50 * WEEK, -WEEK, 8 * 3600, 900 * WEEK, WEEK, -WEEK]
    pairs = [(part, replace(liar, ts=liar.ts + error_s)) for part, error_s in zip(parts, errors_s, strict=True)]
    assert story(events_of([batch for pair in pairs for batch in pair])) == story(expected())


@pytest.mark.parametrize("gap_s", [3 * 3600, 3 * WEEK])
def test_a_gap_in_a_healthy_feed_gets_notices_and_no_alarm(gap_s):
    healthy = ReportBatch.concatenate([s.reports for s in simulate(TOWN.but(outages=0, late_share=0), seed=5)])
    before, after = cut(healthy, len(healthy) * 3 // 4)
    pipeline = Pipeline()
    stalled, resumed = events_of([before, replace(after, ts=after.ts + gap_s)], pipeline)
    assert (stalled["event"], resumed["event"]) == ("feed_stalled", "feed_resumed")
    assert resumed["gap_s"] == pytest.approx(gap_s, abs=5)
    assert pipeline.counts()["reports"] == len(healthy)


def test_floods_of_cell_and_phone_ids_leave_state_bounded():
    pipeline = Pipeline(DetectorSettings(max_cells=64))
    decoder = ReportDecoder()
    sizes = []
    for flood in range(4):
        numbers = range(20_000 * flood, 20_000 * (flood + 1))
        lines = [
            orjson.dumps({"ts": 1e9 + n / 50, "ue": f"u{n}", "serving": f"s{n}", "rsrp": {f"s{n}": -70, f"c{n}": -90}})
            for n in numbers
        ]
        assert all(event.get("code") == "capacity" for event in pipeline.push(decoder.decode(lines)[0]))
        sizes.append(sum(array.nbytes for array in pipeline.snapshot().values()))
    assert len(pipeline.cells().names) <= 64 and sizes[3] <= 1.02 * sizes[1]


def test_state_of_another_method_is_refused():
    with pytest.raises(InputError, match="method calibrated"):
        Pipeline(DetectorSettings(method="cod", cod_range_m=np.inf)).restore(Pipeline().snapshot())


def messages_of(source, batch, *cuts):
    stage = FapStage(DetectorSettings(), Inventory())
    sender = wire.Sender(source)
    sent = [*map(stage.process, cut(batch, *cuts)), stage.finish()]
    return [wire.unpack(payload) for triggers in sent for _, payload in sender.pack(triggers)]


def decided(sources, messages):
    mbs = MbsStage(DetectorSettings(), Inventory(), sources)
    return [event for message in messages for event in mbs.accept(message)] + mbs.finish()


def test_the_way_through_the_triggers_topic_changes_nothing_even_with_a_crash():
    before_crash = messages_of("reports-0", reports(), *places(0.2, 0.75, 0.9))[:3]
    again = messages_of("reports-0", reports(), *places(0.1, 0.7, 0.8, 0.95))[1:]
    assert decided(["reports-0"], before_crash + again) == expected()


@functools.cache
def partitioned():
    batch = reports()
    parts = {f"reports-{n}": batch.take(np.flatnonzero(batch.serving % 3 == n)) for n in range(3)}
    return {name: messages_of(name, part, *range(0, len(part), 500)) for name, part in parts.items()}


@pytest.mark.parametrize("seed", range(3))
def test_the_order_in_which_partitions_arrive_changes_nothing(seed):
    sent = partitioned()
    turns = [name for name, messages in sent.items() for _ in messages]
    random.Random(seed).shuffle(turns)
    queues = {name: iter(messages) for name, messages in sent.items()}
    in_turn = decided(list(sent), [message for messages in sent.values() for message in messages])
    assert alarms(in_turn) and decided(list(sent), [next(queues[name]) for name in turns]) == in_turn


@pytest.mark.parametrize("stride_s", [47, 1000])
def test_with_observations_too_batches_and_restarts_change_nothing(stride_s):
    batch = ReportBatch.concatenate([stretch.reports for stretch in sensed_stretches()])
    observations = [observation for stretch in sensed_stretches() for observation in stretch.observations]
    whole = Pipeline()
    expected_events = whole.push(batch, observations) + whole.finish()

    edges = np.arange(observations[0].ts - 1, observations[-1].ts + 100 + stride_s, stride_s)
    batches = cut(batch, *np.searchsorted(batch.ts, edges[1:-1]))
    ends = np.searchsorted([observation.ts for observation in observations], edges)
    pipeline = Pipeline()
    events = []
    for at, part in enumerate(batches):
        events += pipeline.push(part, observations[ends[at] : ends[at + 1]])
        pipeline = restored(pipeline) if at % 40 == 3 else pipeline
    assert alarms(expected_events) and events + pipeline.finish() == expected_events


def test_files_in_any_order_give_the_sorted_feeds_alarms():
    batch = reports().take(np.argsort(reports().ts, kind="stable"))
    batch = replace(batch, ts=batch.ts + np.arange(len(batch)) * 1e-6)  # so that there is only one sorted feed
    period = batch.ts // 900
    files = batch.take(np.lexsort(((batch.serving * 7 + period) % 11, batch.serving % 5, period)))
    assert alarms(events_of([batch])) and story(events_of(cut(files, *places(0.1, 0.5, 0.75)))) == story(
        events_of([batch])
    )


def test_outages_are_found_after_the_whole_feed_was_a_day_ahead():
    since = min(fault.start for fault in town()[1]) - 1500
    ahead = (since < reports().ts) & (reports().ts < since + 600)
    events = events_of([replace(reports(), ts=reports().ts + 86_400 * ahead)])
    assert story(events) == story(expected()) and "clock" in {event.get("code") for event in events}
    assert all(abs(got["ts"] - want["ts"]) < 600 for got, want in zip(alarms(events), alarms(expected()), strict=True))


def test_a_few_observations_a_day_ahead_do_not_freeze_the_clock():
    first, rest = cut(reports(), *places(0.3))
    wrong = [Observation(first.ts.max() + 86_400 + n, f"s{n % 2}", "b", 1.0, {"t": 1.0}) for n in range(12)]
    pipeline = Pipeline()
    events = pipeline.push(first, wrong) + events_of([rest], pipeline)
    assert alarms(events) == alarms(expected())
    assert [event["source"] for event in events if event["event"] == "feed_problem"] == ["observations-0"]


def story(events):
    return sorted((event["cell"], event["kind"], event["event"]) for event in alarms(events))
