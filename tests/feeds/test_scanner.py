"""On mapped JSON and Avro, the scanner must give what the libraries give."""

import io
from unittest import mock

import fastavro
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.feeds.json import json_reports
from femtowatch.feeds.json.mapped import MappedDecoder
from femtowatch.feeds.registry.readers import reader
from femtowatch.feeds.registry.schemas import Schema, Schemas
from femtowatch.feeds.settings import FeedSettings, Mapping
from tests.feeds.reading import T
from tests.feeds.test_json_reports import outcome
from tests.support.framed import array, header, record
from tests.topics.test_decode import plain

OWN = {"reports": "all", "ts": "$.at", "ue": "ue", "area": "$.about.area", "eci": "cells[0].eci"}
MAPPINGS = {
    "list": Mapping(**OWN, serving="cells[0].id", neighbours="cells", cell="id", rsrp="dbm"),
    "list and own level": Mapping(
        **OWN, serving="cells[1].id", serving_rsrp="cells[1].dbm", neighbours="cells", cell="id", rsrp="dbm"
    ),
    "object": Mapping(**OWN, serving="cells[0].id", serving_rsrp="cells[0].dbm", neighbours="heard"),
    "one report": Mapping(ts="at", serving="all[0].cells[0].id", neighbours="all[0].heard", ue="about.area"),
}
CELL = record("Cell", id=["null", "string", "long"], eci=["null", "long"], dbm=["null", "int", "float", "string"])
LEVEL = ["null", "double"]
SCHEMA = record(
    "Message",
    all=array(record("Report", ue=["null", "string"], cells=array(CELL), heard={"type": "map", "values": LEVEL})),
    kind={"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
    sum={"type": "fixed", "name": "Sum", "size": 2},
    is_new="boolean",
    spare=["null", "Cell"],
    at=["null", "double", "long", "string"],
    about={"type": "map", "values": "string"},
)
_LISTED = [{"id": "a", "eci": 7, "dbm": -80}, {"id": 12, "dbm": -99.5}]
GOOD = {"all": [{"ue": "u", "cells": _LISTED, "heard": {"a": -81.0, "b": -90.5}}], "at": T, "about": {"area": "n"}}
GOOD |= {"kind": "B", "sum": "xy", "is_new": True}

names = st.sampled_from(["a", "b", "7", "7.0", " a", "é", "e\u0301", "NIL", "", "a\nb", "x" * 300])
cells = st.fixed_dictionaries(
    {},
    optional={
        "id": st.none() | names | st.sampled_from([0, 7, -1, 65535, 2**62]),
        "eci": st.none() | st.integers(-2, 2**60),
        "dbm": st.none() | st.integers(-160, 5) | st.floats(-160, -30, width=32) | st.just("-81,5"),
    },
)
reports = st.fixed_dictionaries(
    {"cells": st.lists(cells, max_size=3), "heard": st.dictionaries(names, st.none() | st.floats(-170, 0), max_size=3)},
    optional={"ue": st.none() | names},
)
changes = {
    "all": st.lists(reports, max_size=2),
    "at": st.sampled_from([T + 0.25, int(T * 1e3), int(T * 1e6) + 1, int(T * 1e9) + 1, -1, "2026-01-01T13:00Z"]),
    "about": st.dictionaries(st.sampled_from(["area", "other"]), names),
}
messages = st.fixed_dictionaries({}, optional=changes).map(lambda change: GOOD | change)
damage = st.none() | st.tuples(st.integers(5, 150), st.binary(max_size=2) | st.sampled_from([b"{}", b"[]", b"true"]))


def as_avro(message):
    fastavro.schemaless_writer(stream := io.BytesIO(), SCHEMA, message | {"sum": b"xy"})
    return header(1) + stream.getvalue()


def decoder(mapping):
    schemas = Schemas()
    schemas.readers[header(1)] = reader(Schema("AVRO", orjson.dumps(SCHEMA).decode(), {}))
    return MappedDecoder(mapping, b"key", FeedSettings(), schemas)


def check(mapping, payloads):
    with mock.patch.object(json_reports, "MIN_SCANNED", 1):
        scanned = outcome(decoder(mapping), payloads)
    with mock.patch.object(json_reports, "MIN_SCANNED", 1000):
        assert scanned == outcome(decoder(mapping), payloads)


@pytest.mark.parametrize("write", [orjson.dumps, as_avro])
@pytest.mark.parametrize("name", MAPPINGS)
def test_usual_messages_are_scanned_beside_bad_ones(name, write):
    payloads = [write(GOOD), write(GOOD)[:-1], b"{}", header(2), write(GOOD | {"all": GOOD["all"] * 2})]
    batch, refusals = decoder(MAPPINGS[name])._scanned(payloads)
    assert (len(batch), [refusal.index for refusal in refusals]) == (2 if name == "one report" else 3, [1, 2, 3])
    check(MAPPINGS[name], payloads)


@pytest.mark.parametrize("write", [orjson.dumps, as_avro])
@given(st.sampled_from(list(MAPPINGS.values())), messages, damage)
def test_any_message(write, mapping, message, damage):
    payload = write(message)
    if damage:
        at = damage[0] % len(payload)
        payload = payload[:at] + damage[1] + payload[at + 1 :]
    check(mapping, [payload, write(GOOD | {"at": message["at"]})])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"cells":', b'"cells":[{"id":"c","dbm":-70}],"cells":'),
        (b'"b":', b'"a":'),
        (b'"heard":', b'"heard":[-70],"x":'),
        (b'"cells":', b'"cells":{"id":"c","dbm":-70},"x":'),
        (b'"kind":', b'"deep":' + b"[" * 40 + b"]" * 40 + b',"kind":'),
        (b'"xy"', b'"\xff"'),
        (b'"u"', b'"\xff"'),
    ],
)
@pytest.mark.parametrize("name", MAPPINGS)
def test_near_misses(name, old, new):
    check(MAPPINGS[name], [orjson.dumps(GOOD), orjson.dumps(GOOD).replace(old, new)])


def test_an_avro_array_may_come_in_blocks_with_their_sizes():
    one = as_avro(GOOD)
    report = one[6 : len(as_avro(GOOD | {"all": GOOD["all"] * 2})) - len(one) + 6]
    payload = one[:5] + b"\1" + bytes([2 * len(report)]) + report + one[5:]
    assert len(decoder(MAPPINGS["list"])._scanned([payload])[0]) == 2
    check(MAPPINGS["list"], [payload])


def test_an_avro_map_whose_levels_may_be_null_keeps_its_cells():
    batch, _ = decoder(MAPPINGS["one report"])._scanned([as_avro(GOOD)])
    assert plain(batch)[0][3] == GOOD["all"][0]["heard"]


@pytest.mark.parametrize("write", [orjson.dumps, as_avro])
def test_a_key_may_be_both_a_cell_and_another_field(write):
    mapping = Mapping(ts="at", serving="all[0].ue", serving_rsrp="all[0].heard.b", neighbours="all[0].heard")
    assert decoder(mapping)._scanned([write(GOOD)])
    check(mapping, [write(GOOD)])
