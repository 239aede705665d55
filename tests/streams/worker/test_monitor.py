import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from femtowatch.streams.kafka.client import KafkaError, TopicPartition
from femtowatch.streams.worker import monitor as monitors
from femtowatch.streams.worker import partition as partitions
from femtowatch.streams.worker.health import Health
from femtowatch.streams.worker.monitor import Monitor
from femtowatch.topics.errors import InputError


@pytest.mark.parametrize(
    ("sends_while", "session_timeout_s", "may_heartbeat"),
    [(None, 600, True), ("writing", 600, False), ("asking", 600, False), (None, 0, False)],
)
def test_a_heartbeat_needs_a_look_at_the_input_after_the_last_message_was_written(
    sends_while, session_timeout_s, may_heartbeat
):
    """Or the MBS agent would pass input that came after the look, and its rows would then be late."""
    partition = Mock(input=TopicPartition("reports", 0), runner=SimpleNamespace(sent=0), moved_at=0)
    order = []

    async def step(name):
        order.append(name)
        partition.runner.sent += name == sends_while
        return {partition.input: 7}

    context = Mock()
    health = Health(600)
    context.settings.worker = SimpleNamespace(session_timeout_s=session_timeout_s, stuck_after_s=600)
    context.outbox.written = lambda _: step("writing")
    health.recovering = False
    probe = Mock(end_offsets=lambda _: step("asking"), leader=lambda _: 1)
    asyncio.run(Monitor(Mock(owned={("fap", 0): partition}), context, health, probe).step())
    assert order == ["writing", "asking"]
    partition.tick.assert_called_once_with(7, 1, may_heartbeat=may_heartbeat)


def test_every_partition_is_unsettled_for_as_long_as_kafka_did_not_answer(monkeypatch):
    partition = Mock(input=TopicPartition("reports", 0), runner=SimpleNamespace(sent=0))
    answers = [{partition.input: 7}, KafkaError(), {partition.input: 7}, {partition.input: 7}]
    probe = Mock(end_offsets=AsyncMock(side_effect=answers))
    clock = SimpleNamespace()
    monkeypatch.setattr(monitors, "time", clock)
    context = Mock(outbox=AsyncMock())
    monitor = Monitor(Mock(owned={("fap", 0): partition}, tables={}), context, Mock(recovering=True), probe)
    context.settings.worker.stuck_after_s = 600
    for now in (1.0, 2.0, 8.0, 9.0):
        clock.monotonic = lambda now=now: now
        asyncio.run(monitor.step())
    partition.unsettle.assert_called_once_with(6.0)


def test_after_a_change_of_leader_an_empty_input_is_not_idle_and_an_old_end_is_not_believed(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    runner = Mock(topic="reports", number=0)
    monkeypatch.setattr(partitions, "time", clock)
    partition = partitions.Partition(runner, {}, None)
    partition.position = 7

    def is_idle(at_s, end, leader):
        clock.monotonic = lambda: at_s
        runner.tick.reset_mock()
        partition.tick(end, leader, may_heartbeat=True)
        return runner.tick.called and runner.tick.call_args.kwargs["caught_up"]

    ticks = [(0, 7, 1), (1, 7, 2), (2, 5, 1), (3, 7, 2), (12, 7, 2), (14, 7, 2)]
    assert [is_idle(*tick) for tick in ticks] == [True, False, False, False, False, True]
    with pytest.raises(InputError, match="ends at offset 5"):
        is_idle(15, 5, 2)
