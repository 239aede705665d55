import io

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.processors.state import codec
from femtowatch.topics import wire
from femtowatch.topics.errors import InputError
from femtowatch.topics.triggers import ROW
from tests.support.rows import plain, random_triggers


@given(st.integers(0, 1000), st.integers(1, 300))
def test_the_mbs_agent_sees_the_same_rows_with_and_without_kafka(seed, count):
    triggers = random_triggers(seed, count)
    [(_, payload)] = wire.Sender("reports-3").pack(triggers)
    message = wire.unpack(payload)
    assert (message.source, message.first_row, message.idle) == ("reports-3", 0, False)
    assert plain(message.triggers) == plain(wire.rounded(triggers)) == plain(wire.rounded(message.triggers))
    assert np.abs(message.triggers.rows["ts"] - triggers.rows["ts"]).max() <= 0.00051


def test_large_batches_are_split_into_numbered_messages_that_kafka_takes():
    triggers = random_triggers(1, 45_000, cells=9000, id_bytes=120)
    payloads = [payload for _, payload in wire.Sender("s").pack(triggers)]
    messages = list(map(wire.unpack, payloads))
    assert max(map(len, payloads)) <= wire.MAX_MESSAGE_BYTES
    assert [m.first_row for m in messages] == np.cumsum([0] + [len(m.triggers) for m in messages])[:-1].tolist()
    assert plain(*(m.triggers for m in messages)) == plain(wire.rounded(triggers))


def test_a_cell_keeps_to_one_shard_and_ticks_go_to_all():
    triggers = wire.rounded(random_triggers(2, 500))
    sender = wire.Sender("s", shards=3)
    sent = {shard: wire.unpack(payload).triggers for shard, payload in sender.pack(triggers)}
    for shard in range(3):
        assert plain(sent[shard]) == [r for r in plain(triggers) if r[2] is None or wire.shard_of(r[2], 3) == shard]
    restored = wire.Sender("s", shards=3)
    restored.restore(sender.snapshot())
    heartbeats = {shard: wire.unpack(payload) for shard, payload in restored.heartbeat()}
    assert {s: (m.idle, m.first_row) for s, m in heartbeats.items()} == {s: (True, len(t)) for s, t in sent.items()}
    with pytest.raises(InputError, match="had 3 partitions"):
        wire.Sender("s", shards=4).restore(sender.snapshot())


[(_, PAYLOAD)] = wire.Sender("s").pack(random_triggers(3, 20, cells=3))


@pytest.mark.parametrize("payload", [None, b"", b"{}", b"\x63" + PAYLOAD[1:], PAYLOAD[:-3], PAYLOAD[:-9] + bytes(9)])
def test_other_versions_and_damage_are_refused(payload):
    with pytest.raises(InputError):
        wire.unpack(payload)


@given(st.integers(0, 600), st.binary(max_size=2))
def test_no_forged_message_points_outside_its_names(at, junk):
    body = zstandard.decompress(PAYLOAD[1:])
    try:
        triggers = wire.unpack(PAYLOAD[:1] + zstandard.compress(body[:at] + junk + body[at + 1 :])).triggers
    except InputError:
        return
    for field in ("cell", "fap"):
        assert np.all((triggers.rows[field] >= -1) & (triggers.rows[field] < len(triggers.names)))


STATE = {
    "scalar": np.array(1.5),
    "empty": np.empty((0, 3), np.int16),
    "rows": np.ones(3, ROW),
    "aligned": np.ones(2, np.dtype([("a", "u1"), ("b", "f8", 2)], align=True)),
    "strided": np.arange(24).reshape(4, 6)[:, ::2],
    "transposed": np.arange(24).reshape(4, 6).T,
}


def test_state_comes_back_equal_and_writable():
    loaded = codec.loads(codec.dumps(STATE))
    assert list(loaded) == list(STATE)
    for name, array in loaded.items():
        assert array.flags.writeable and array.dtype == STATE[name].dtype and np.array_equal(array, STATE[name])
    assert loaded["aligned"].dtype.isalignedstruct


def test_no_stale_memory_gets_between_the_fields_of_loaded_records():
    stored = codec.dumps({"records": np.zeros(500, STATE["aligned"].dtype)})
    freed = [np.full(12_000, 255, np.uint8) for _ in range(50)]
    del freed
    assert codec.dumps(codec.loads(stored)) == stored


def test_state_with_python_objects_is_refused():
    records = io.BytesIO()
    for array in (np.array(["a"]), np.array([False]), np.array([None])):
        np.save(records, array)
    with pytest.raises(InputError, match="damaged"):
        codec.loads(b"femtowatch state 3\n" + zstandard.compress(records.getvalue()))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda stored: stored[:-2], "damaged"),
        (lambda stored: stored[:-12] + bytes(12), "damaged"),
        (lambda stored: b"femtowatch state 99\n" + stored.partition(b"\n")[2], "version 99"),
        (lambda stored: b'{"ts": 1}\n', "not femtowatch's"),
    ],
)
def test_state_that_cannot_be_trusted_is_refused(damage, words):
    with pytest.raises(InputError, match=words):
        codec.loads(damage(codec.dumps(STATE)))
