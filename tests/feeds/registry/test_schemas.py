import base64
import io
import uuid
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import fastavro
import orjson
import pytest
from confluent_kafka.schema_registry.common.serde import SchemaId
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.feeds.json import mapping
from femtowatch.feeds.registry import protobuf
from femtowatch.feeds.registry.readers import reader
from femtowatch.feeds.registry.schemas import Schema, Schemas, Undecodable, framed
from femtowatch.feeds.settings import FeedSettings, Mapping
from tests.feeds.reading import T
from tests.support.framed import AVRO_REPORT, array, descriptors, header, message_class, record
from tests.support.operator_towns import contents

REPORT = {"ts": T, "ue": "secret-phone", "serving": "a", "rsrp": {"a": -80}}
CELL = 'syntax = "proto3"; package ran; message Cell { int64 id = 1; uint32 rsrp_index = 2; }'
NESTED = """syntax = "proto3"; package ran; import "cell.proto"; import "google/protobuf/timestamp.proto";
message First {}
message Outer { message Report { google.protobuf.Timestamp at = 1; repeated Cell cells = 2; } }"""


def avro_reader(schema):
    return reader(Schema("AVRO", orjson.dumps(schema).decode(), {}))


def avro(schema, message):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, message)
    return header(1) + stream.getvalue()


def decode(read, payloads, **settings):
    schemas = Schemas()
    schemas.readers[header(1)] = read
    batch, refusals = mapping.StreamDecoder(FeedSettings(**settings), schemas=schemas).decode(payloads)
    return contents(batch), refusals


def serialized(file):
    return base64.b64encode(file.SerializeToString()).decode()


def test_a_bad_message_costs_only_itself_and_is_not_quoted():
    good = avro(AVRO_REPORT, REPORT)
    bad = [good[:-3], good + b"\0", good.replace(b"phone", b"\xffhone"), header(2) + good[5:], b"\0\0", None]
    found, refusals = decode(avro_reader(AVRO_REPORT), [good, *bad, orjson.dumps(REPORT)])
    assert found == [(T, "a", {"a": -80})] * 2
    assert [refusal.index for refusal in refusals] == [1, 2, 3, 4, 5, 6]
    assert "secret" not in str(refusals)


@given(st.binary(max_size=60))
def test_any_bytes_are_a_report_or_a_refusal(body):
    found, refusals = decode(avro_reader(AVRO_REPORT), [header(1) + body], unit="dbm")
    assert len(found) + len(refusals) == 1


def test_without_a_registry_the_refusal_names_the_setting():
    for settings in ({}, {"preset": "oran"}):
        _, refusals = mapping.StreamDecoder(FeedSettings(**settings)).decode([avro(AVRO_REPORT, REPORT), b"{"])
        assert ["--schema-registry-url" in refusal.reason for refusal in refusals] == [True, False]


@pytest.mark.parametrize(
    ("logical", "written"),
    [
        ("timestamp-millis", int(T * 1e3)),
        ("timestamp-micros", int(T * 1e6)),
        ("local-timestamp-millis", datetime(2026, 1, 1, 14)),
        ("local-timestamp-nanos", int(T + 3600) * 10**9),
    ],
)
def test_avro_logical_types(logical, written):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}
    schema = record("R", ts={"type": "long", "logicalType": logical}, cell="long", level=decimal)
    payload = avro(schema, {"ts": written, "cell": 7, "level": Decimal("-80.5")})
    own = Mapping(ts="ts", serving="cell", serving_rsrp="level")
    assert decode(avro_reader(schema), [payload], mapping=own, zone="+01:00") == ([(T, "7", {"7": -80.5})], [])


def test_avro_references_may_be_used_twice():
    cell = record("ran.Cell", id="string", dbm="int")
    schema = record("ran.R", ts="double", own="Cell", others=array("ran.Cell"))
    message = {"ts": T, "own": {"id": "a", "dbm": -80}, "others": [{"id": "b", "dbm": -90}]}
    payload = avro(record("ran.R", ts="double", own=cell, others=array("ran.Cell")), message)
    read = reader(Schema("AVRO", orjson.dumps(schema).decode(), {"ran.Cell": orjson.dumps(cell).decode()}))
    assert read.read(payload[5:]) == message


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (record("R", next=["null", "R"]), "contains itself"),
        (record("R", all=array("null")), "empty items"),
        (record("R", one=record("E"), all=array("E")), "empty items"),
        (record("R", one="Missing"), "Missing"),
    ],
)
def test_an_avro_schema_that_is_broken_or_unbounded_is_refused(schema, why):
    with pytest.raises(Undecodable, match=why):
        avro_reader(schema)


@pytest.mark.parametrize("form", ["source", "serialized"])
def test_a_nested_protobuf_message_with_imports_and_a_level_of_zero(form):
    texts = {file.name: serialized(file) for file in descriptors(cell=CELL, nested=NESTED)}
    main, cell = (NESTED, CELL) if form == "source" else (texts["nested.proto"], texts["cell.proto"])
    report = message_class("ran.Outer.Report", cell=CELL, nested=NESTED)
    body = report(at={"seconds": int(T)}, cells=[{"id": 7, "rsrp_index": 60}, {"id": 8}]).SerializeToString()
    own = Mapping(ts="at", serving="cells[0].id", neighbours="cells", cell="id", rsrp="rsrp_index")
    payloads = [header(1) + indices + body for indices in (b"\4\2\0", b"\4\2\2")]
    read = reader(Schema("PROTOBUF", main, {"cell.proto": cell}))
    found, refusals = decode(read, payloads, mapping=own, unit="lte-index")
    assert found == [(T, "7", {"7": -81, "8": -141})]
    assert [refusal.index for refusal in refusals] == [1]


UNUSED = """syntax = "proto3";
import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto";
message R {
  string id = 1 [(confluent.field_meta) = {doc: "The cell", tags: "PUBLIC"}];
  repeated google.protobuf.Any more = 2;
  map<string, google.protobuf.Timestamp> times = 3;
  confluent.type.Decimal price = 4;
  google.type.Date day = 5;
  google.protobuf.Timestamp at = 6;
}"""


@pytest.mark.parametrize("form", ["source", "serialized"])
def test_a_protobuf_field_that_is_not_used_refuses_nothing(form):
    text = UNUSED if form == "source" else serialized(protobuf._compiled(Schema("PROTOBUF", UNUSED, {}))[-1])
    writer = """syntax = "proto3"; message Any { string url = 1; bytes value = 2; } message Time { int64 seconds = 1; }
    message R { string id = 1; repeated Any more = 2; map<string, Time> times = 3; Any price = 4; Time at = 6; }"""
    unused = {"more": [{"url": "x/vendor.Own", "value": b"1"}], "times": {"never": {"seconds": 2**62}}}
    body = message_class("R", r=writer)(id="a", at={"seconds": int(T)}, price={"url": "1"}, **unused)
    message = reader(Schema("PROTOBUF", text, {})).read(b"\0" + body.SerializeToString())
    assert (message["id"], message["at"]) == ("a", "2026-01-01T13:00:00Z")


@pytest.mark.parametrize(
    ("kind", "logical", "written"),
    [("string", "uuid", ""), ("int", "date", 2**31 - 1), ("long", "local-timestamp-millis", 2**63 - 1)],
)
def test_an_avro_field_that_is_not_used_refuses_nothing(kind, logical, written):
    fields = {"ts": "double", "serving": "string", "rsrp": {"type": "map", "values": "int"}}
    payload = avro(record("R", odd=kind, **fields), REPORT | {"odd": written})
    read = avro_reader(record("R", odd={"type": kind, "logicalType": logical}, **fields))
    assert decode(read, [payload]) == ([(T, "a", {"a": -80})], [])


def test_a_schemas_guid_may_come_before_the_value_or_in_a_kafka_header():
    guid = SchemaId("AVRO", guid=str(uuid.UUID(int=7))).guid_to_bytes()
    body = avro(AVRO_REPORT, REPORT)[5:]
    records = [
        SimpleNamespace(value=guid + body, headers=[("trace", b"1")]),
        SimpleNamespace(value=body, headers=[("__value_schema_id", guid)]),
        SimpleNamespace(value=None, headers=[("__value_schema_id", guid)]),
    ]
    schemas = Schemas()
    schemas.readers[guid] = avro_reader(AVRO_REPORT)
    batch, refusals = mapping.StreamDecoder(FeedSettings(), schemas=schemas).decode(framed(records))
    assert (contents(batch), [refusal.code for refusal in refusals]) == ([(T, "a", {"a": -80})] * 2, ["empty"])


def test_a_protobuf_schema_that_cannot_be_used_says_why():
    with pytest.raises(Undecodable, match=r"cell\.proto"):
        reader(Schema("PROTOBUF", NESTED, {}))
    with pytest.raises(Undecodable, match="outside its folder"):
        reader(Schema("PROTOBUF", NESTED, {"../cell.proto": CELL}))


def test_json_under_a_schema():
    payload = header(1) + orjson.dumps(REPORT)
    assert decode(reader(Schema("JSON", "{}", {})), [payload]) == ([(T, "a", {"a": -80})], [])
