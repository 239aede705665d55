"""The scanner must give what the JSON library gives."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from femtowatch.feeds.json import json_reports
from femtowatch.feeds.json.json_reports import ScanningDecoder
from femtowatch.topics.decode import ReportDecoder
from tests.topics.test_decode import BAD, GOOD, changed, line, mangled, plain


def outcome(decoder, payloads):
    batch, refusals = decoder.decode(payloads)
    ecis = None if batch.eci is None else batch.eci.tolist()
    sent = list(decoder.phones), list(decoder.areas), decoder.origins.tolist(), decoder.skipped
    return plain(batch), sorted(batch.names), ecis, refusals, decoder.levels, decoder.unmeasured, decoder.unnamed, sent


def check(payloads, base=GOOD):
    payloads = [line(base)] * 24 + payloads + [line(base)] * 24
    assert outcome(ScanningDecoder(), payloads) == outcome(ReportDecoder(), payloads)
    return ScanningDecoder()._scanned(payloads) is not None


@pytest.mark.parametrize(
    "payload",
    [
        line(ts=1767272400.1234567, eci=77, area="north", vendor=True, more=-1.5),
        line(ts=1767272400120, ue=None, rsrp={}).replace(b'"a"', '"北"'.encode()),
        line(rsrp={"a": -81.23456789012345, "b": None, "c": 0, "2147483647": -90}),
        line(serving="北", rsrp={"Gimomie\u0301": -80, "Gimomié": -90, "a/b": -99}).replace(b"/", b"\\/"),
        line(vendor={"x": [1e-05, [], {}, 10**30, "{"]}, eci="site-7"),
        json.dumps(dict(reversed(GOOD.items())), indent=1).encode() + b"\r\n",
    ],
)
def test_usual_shapes_are_scanned(payload):
    assert check([payload])


def test_iso_times_and_bad_messages_among_good_ones_are_scanned():
    iso = GOOD | {"ts": "2026-01-01T14:00:00.120+01:00"}
    assert check([line(iso, ts="2026-01-01T14:00:07+01:00"), b"", b"{", line(rsrp=1)], iso)


@pytest.mark.parametrize("payload", [payload for payload, _ in BAD.values()], ids=BAD)
def test_bad_messages(payload):
    check([payload])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((b"-81", number) for number in (b"-081", b"-81.", b"-.5", b"-8.1e1", b"-", b"NaN", b"true", b"nul", b"+1")),
        (b'"b"', b'"a"'),
        (b'"b"', b'"\\u0061"'),
        (b'"ue"', b'"serving"'),
        (b'"ue"', b'"ts"'),
        (b'"serving": "a"', b'"serving": "NIL"'),
        (b"}}", b"},}"),
        (b"}}", b",}}"),
        (b"}}", b"}}\0"),
        (b"}}", b'}, "rsrp": {}}'),
        (b"1767272400.12", b"12.345678901234567"),
        (b"1767272400.12", b"20260101130000"),
    ],
)
def test_near_misses(old, new):
    check([line().replace(old, new)])


@given(st.lists(changed | mangled, max_size=3))
def test_any_payloads(payloads):
    check(payloads)


@given(st.lists(st.floats(0, 4e9), max_size=20))
def test_times_are_the_nearest_float(times):
    check([line(ts=ts) for ts in times])


def test_the_arrays_grow_for_more_reports_and_more_cells_than_they_hold(monkeypatch):
    monkeypatch.setattr(ScanningDecoder, "_room", 2)
    assert check([line(rsrp={f"c{n}": -90 for n in range(250)})] * 10 + [line(rsrp=1)])


def test_full_tables_start_again(monkeypatch):
    monkeypatch.setattr(json_reports, "_MAX_WORDS", 2048)
    scanning = ScanningDecoder()
    library = ReportDecoder()
    for first in range(0, 6000, 600):
        payloads = [line(ue=f"u{n}", serving=f"c{n}", rsrp={f"c{n // 2}": -90}) for n in range(first, first + 600)]
        assert outcome(scanning, payloads) == outcome(library, payloads)
    assert scanning._words[0].count <= 2048 and scanning._scanned(payloads)


@given(st.lists(st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{0,20})?([eE][-+]?[0-9]{0,3})?", fullmatch=True), max_size=3))
@example(["-0"])
def test_any_number_in_any_field(numbers):
    for old in (b"-81", b"1767272400.12", b"7777", b"8888"):
        check([line(eci=7777, more=8888).replace(old, number.encode()) for number in numbers])
