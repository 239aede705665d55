import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.streams.worker import checkpoint_log
from femtowatch.topics.errors import InputError
from femtowatch.topics.triggers import ROW


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(checkpoint_log, "PIECE_BYTES", 700)


def changed(state, rng):
    """As a stage would, and in ways that none does yet: shrunk, retyped, dropped, strided, scalar."""
    table = state.get("table", np.zeros((400, 7), np.int8))
    table[rng.integers(len(table), size=3), rng.integers(7, size=3)] = rng.integers(100, size=3)
    if rng.random() < 0.3:
        table = np.concatenate((table, rng.integers(100, size=(rng.integers(9), 7), dtype=np.int8)))
    rows = np.zeros(rng.integers(4), ROW)
    rows["ts"] = rng.random(len(rows))
    fickle = (
        {"fickle": rng.random(rng.integers(9)).astype(rng.choice(["f4", "f8", "u1"]))} if rng.random() < 0.7 else {}
    )
    fixed = np.random.default_rng(0).random(300)
    return {"table": table, "rows": rows, "fixed": fixed, "odd": table[::2, 1], "one": np.array(rng.random())} | fickle


def same(one, other):
    return one.keys() == other.keys() and all(
        (a.dtype, a.shape, a.tobytes()) == (other[name].dtype, other[name].shape, other[name].tobytes())
        for name, a in one.items()
    )


def copy(state):
    return {name: array.copy() for name, array in state.items()}


def writes(writer, state, position):
    """A checkpoint's records in the order of writing, deletions last."""
    cut = writer.capture(state, position)
    return [*cut.records(), *((key, None) for key in cut.replaces)]


def apply(compacted, key, value):
    if value is None:
        compacted.pop(key, None)
    else:
        assert compacted.setdefault(key, value) == value, "a key was written twice"


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_a_crash_after_any_record_recovers_the_last_whole_checkpoint(seed):
    rng = np.random.default_rng(seed)
    writer = checkpoint_log.ChainWriter({})
    log = {}
    state = {}
    history = {}
    for position in range(1, 12):
        history[position] = copy(state := changed(state, rng))
        records = writes(writer, state, position)
        pieces = sum(value is not None for _, value in records)
        for written, record in enumerate(records, 1):
            apply(log, *record)
            recovered, at = checkpoint_log.recover(log) or ({}, 0)
            assert at == (position if written >= pieces else position - 1)
            assert same(recovered, history.get(at, {}))
    assert len({key.split(b"/")[0] for key in log}) == 1


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_frozen_writers_that_go_on_never_leave_a_partition_without_state(seed):
    rng = np.random.default_rng(seed)
    log = {}
    states = [{}]
    for _ in range(100):
        states.append(changed(copy(states[-1]), rng))

    def owner():
        writer = checkpoint_log.ChainWriter(log)
        (_, position) = checkpoint_log.recover(log) or (None, 0)
        while True:
            position += 1
            yield from writes(writer, states[position], position)

    owners = [owner()]
    had_state = False
    for _ in range(100):
        if rng.random() < 0.04:
            owners.append(owner())
        apply(log, *next(owners[rng.integers(len(owners))]))
        if (recovered := checkpoint_log.recover(log)) or had_state:
            had_state = True
            assert same(recovered[0], states[recovered[1]])
    assert had_state


def test_scattered_changes_cost_little_and_the_cut_is_safe_from_later_ones():
    rng = np.random.default_rng(1)
    writer = checkpoint_log.ChainWriter({})
    state = {"big": rng.integers(256, size=2_000_000, dtype=np.uint8)}
    full = writer.capture(state, 1)
    state["big"][rng.integers(2_000_000, size=100)] += 1
    cut = writer.capture(state, 2)
    at_cut = copy(state)
    state["big"][:] = 0
    assert len(cut.data) < len(full.data) / 100
    recovered, _ = checkpoint_log.recover(dict([*full.records(), *cut.records()]))
    assert same(recovered, at_cut)
    assert recovered["big"].flags.writeable


@pytest.mark.parametrize("bit", [0, 31, 32, 63])
def test_no_pair_of_flipped_bits_in_a_line_hides_a_change(bit):
    """As when two numbers change sign, which a sum or a plain product would miss."""
    writer = checkpoint_log.ChainWriter({})
    state = {"words": np.zeros((2000, 16), np.uint64)}
    log = dict(writer.capture(state, 1).records())
    for line, pair in enumerate(itertools.combinations(range(16), 2)):
        state["words"][line, pair] = 1 << bit
    assert same(checkpoint_log.recover(log | dict(writer.capture(state, 2).records()))[0], state)


def test_the_state_is_never_in_memory_twice():
    state = {f"part-{n}": np.arange(1 << 17) % 9 for n in range(32)}
    size_bytes = 32 << 20
    checkpoint_log.ChainWriter({}).capture(state, 0)  # compiles
    tracemalloc.start()
    writer = checkpoint_log.ChainWriter({})
    log = dict(writer.capture(state, 1).records())
    writing_bytes = tracemalloc.get_traced_memory()[1]
    checkpoint_log.recover(log)
    reading_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert writing_bytes < 0.25 * size_bytes
    assert reading_bytes < 1.25 * size_bytes


def test_another_version_and_damage_are_refused():
    [(key, value)] = checkpoint_log.ChainWriter({}).capture({"x": np.arange(9)}, 1).records()
    with pytest.raises(InputError, match="not a checkpoint of version 1"):
        checkpoint_log.recover({key: b"\x02" + value[1:]})
    with pytest.raises(InputError, match="damaged"):
        checkpoint_log.recover({key: value[:-9] + bytes([value[-9] ^ 1]) + value[-8:]})
