import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.topics.batch import ANONYMOUS, ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Observation, Report
from femtowatch.topics.observations import decode_observations
from femtowatch.topics.refusals import REFUSAL_CODES, BadFeedGuard

PHONE = "imsi-262011234567890"
GOOD = {"ts": 1767272400.12, "ue": PHONE, "serving": "a", "rsrp": {"a": -81, "b": -104.5}}
OBSERVATION = {"ts": 1767272400.0, "sensor": "a", "band": "2500", "power": -1.5, "gains": {"b": -0.4}}


def line(base=GOOD, **changes):
    return json.dumps(base | changes).encode()


def plain(batch):
    """Each report as values that do not depend on the batch's table of names."""
    heard = [(batch.names[cell], level) for cell, level in zip(batch.cell, batch.rsrp_dbm.tolist(), strict=True)]
    return [
        (batch.ts[i], batch.phone[i], batch.names[batch.serving[i]], dict(heard[batch.start[i] : batch.start[i + 1]]))
        for i in range(len(batch))
    ]


def test_a_report_becomes_columns_and_unknown_fields_are_ignored():
    batch, refusals = ReportDecoder().decode([line(vendor={"x": [1, None]}, area="north")])
    [(ts, _, serving, heard)] = plain(batch)
    assert (ts, serving, heard, refusals) == (1767272400.12, "a", {"a": -81, "b": -104.5}, [])


@pytest.mark.parametrize(
    "ts", [1767272400120, 1767272400120000, "2026-01-01T13:00:00.12Z", "2026-01-01T14:00:00.120+01:00"]
)
def test_spellings_of_one_time_agree(ts):
    batch, _ = ReportDecoder().decode([line(ts=ts), line()])
    assert batch.ts.tolist() == [1767272400.12] * 2


@pytest.mark.parametrize("level", [None, 0, -1, -999, 2147483647, -156.5, -30.5, "NIL", "-", "", "nan", 1e300])
def test_a_level_that_is_no_measurement_drops_only_that_cell(level):
    decoder = ReportDecoder()
    batch, refusals = decoder.decode([line(rsrp={"a": -156, "ghost": level, "b": -31}), line()])
    assert [heard for *_, heard in plain(batch)] == [{"a": -156, "b": -31}, GOOD["rsrp"]]
    assert ("ghost" in batch.names, decoder.unmeasured, refusals) == (False, 1, [])


@pytest.mark.parametrize(("unit", "dbm"), [("lte-index", {"a": -141, "b": -44}), ("nr-index", {"a": -157, "b": -60})])
def test_indices_become_dbm(unit, dbm):
    batch, _ = ReportDecoder(unit=unit).decode([line(rsrp={"a": 0, "b": 97, "c": 127, "d": -80})])
    assert plain(batch)[0][3] == dbm


def test_eci_is_a_whole_number_however_written_or_else_unknown():
    batch, _ = ReportDecoder().decode([line(eci=eci) for eci in (9311521, 9311521.0, "9311521", None, "n/a", -1, "")])
    assert batch.eci.tolist() == [9311521] * 3 + [0] * 4


def test_pseudonyms_follow_the_key_and_the_id():
    payloads = [line(), line(), line(ue="other"), line(ue=None), line(ue="")]
    one, again, other = (ReportDecoder(key).decode(payloads)[0].phone.tolist() for key in (b"1", b"1", b"2"))
    assert one == again
    assert one[0] == one[1] != one[2]
    assert one[3] == one[4] == ANONYMOUS
    assert not set(one[:3]) & set(other)


def test_a_flood_of_phone_ids_is_not_remembered():
    decoder = ReportDecoder()
    pseudonyms = decoder.pseudonyms(map(str, range(40_000)))
    assert len(np.unique(pseudonyms)) == 40_000 > len(decoder._pseudonyms)
    assert decoder.pseudonyms(["0"])[0] == pseudonyms[0]


BAD = {
    "tombstone": (None, "empty"),
    "empty": (b"", "empty"),
    "cut": (line()[:-5], "malformed"),
    "two in one": (line() + line(), "malformed"),
    "not utf-8": (line().replace(b"imsi", b"\xff\xfe"), "malformed"),
    "lone surrogate": (line(serving="\ud800"), "malformed"),
    "a list": (json.dumps([PHONE]).encode(), "wrong_type"),
    "no serving cell": (json.dumps({"ts": 1, "ue": PHONE, "rsrp": {}}).encode(), "wrong_type"),
    "levels in a list": (line(rsrp=[PHONE]), "wrong_type"),
    "level is an object": (line(rsrp={PHONE: {}}), "wrong_type"),
    "level is true": (line(rsrp={"a": True}), "wrong_type"),
    "time is an id": (line(ts=PHONE), "bad_time"),
    "negative time": (line(ts=-5), "bad_time"),
    "endless time": (line(ts=1e300), "bad_time"),
    "long phone id": (line(ue=PHONE * 20), "bad_id"),
    "long cell id": (line(rsrp={"c" * 257: -80}), "bad_id"),
    "empty cell id": (line(serving=""), "bad_id"),
    "too many cells": (line(rsrp={str(n): -80 for n in range(257)}), "too_large"),
    "huge": (line(padding="x" * 70_000), "too_large"),
    "deep": (line()[:-1] + b',"x":' + b"[" * 20_000 + b"]" * 20_000 + b"}", "too_large"),
}


@pytest.mark.parametrize(("payload", "code"), BAD.values(), ids=BAD)
def test_a_bad_message_costs_only_itself_and_is_not_quoted(payload, code):
    decoder = ReportDecoder()
    good = [line(ts=n) for n in range(900)]
    batch, [refusal] = decoder.decode([*good[:500], payload, *good[500:]])
    assert (refusal.index, refusal.code) == (500, code)
    assert "262011" not in refusal.reason
    assert plain(batch) == plain(ReportDecoder().decode(good)[0])
    assert (set(batch.names), decoder.levels) == ({"a", "b"}, 1800)


def test_parsed_reports_get_the_same_checks():
    batch, refusals = ReportDecoder().build([Report(float("nan"), "a", {}), Report(**GOOD)])
    assert [refusal.code for refusal in refusals] == ["bad_time"]
    assert plain(batch) == plain(ReportDecoder().decode([line()])[0])


def test_observations():
    payloads = [
        line(OBSERVATION, ts="2026-01-01T13:00:00Z"),
        line(),
        line(OBSERVATION, noise_var=-1),
        line(OBSERVATION, sensor=""),
        line(OBSERVATION, ts="soon"),
        line(OBSERVATION, gains={str(n): 1 for n in range(1025)}),
        line(OBSERVATION).replace(b"-1.5", b"1e999"),
    ]
    observations, refusals = decode_observations(payloads)
    assert observations == [Observation(**OBSERVATION)]
    assert [r.code for r in refusals] == ["wrong_type", "wrong_type", "bad_id", "bad_time", "too_large", "wrong_type"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.integers(-160, -20)
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(st.text("ab", max_size=2), scalars, max_size=3)
fields = st.sampled_from([*GOOD, *OBSERVATION, "eci", "noise_var"])
changed = st.builds(
    lambda base, changes: line(base, **changes),
    st.sampled_from([GOOD, OBSERVATION]),
    st.dictionaries(fields, values, max_size=2),
)
mangled = st.builds(
    lambda payload, at, junk: payload[:at] + junk + payload[at + 1 :],
    changed,
    st.integers(0, 90),
    st.binary(max_size=2),
)


@given(st.lists(changed | mangled, max_size=6))
def test_any_payloads_decode_together_as_they_do_alone(payloads):
    batch, refusals = ReportDecoder().decode(payloads)
    alone = [ReportDecoder().decode([payload]) for payload in payloads]
    assert plain(batch) == plain(ReportBatch.concatenate([one for one, _ in alone]))
    assert refusals == [refused[0]._replace(index=at) for at, (_, refused) in enumerate(alone) if refused]
    assert all(refusal.code in REFUSAL_CODES for refusal in refusals)
    assert np.all((batch.rsrp_dbm >= -156) & (batch.rsrp_dbm <= -31)) and np.all((batch.ts >= 0) & (batch.ts < 1e11))
    observations, refusals = decode_observations(payloads)
    assert len(observations) + len(refusals) == len(payloads)
    assert all(0 <= observation.ts < 1e11 for observation in observations)


def test_a_feed_that_is_nearly_all_bad_is_stopped():
    with pytest.raises(InputError, match=r"990 of 1,000 .*why"):
        BadFeedGuard().note(10, ["why"] * 990)
    short = BadFeedGuard()
    short.note(0, ["why"] * 3)
    with pytest.raises(InputError):
        short.finish()


def test_a_burst_of_bad_messages_does_not_stop_a_good_feed_but_a_lasting_one_does():
    guard = BadFeedGuard()
    guard.note(1000, [])
    guard.note(0, ["why"] * 5000)
    guard.finish()
    guard.note(15_000, [])
    with pytest.raises(InputError):
        guard.note(0, ["why"] * 20_000)
