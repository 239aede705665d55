import base64
import io
from datetime import datetime
from decimal import Decimal

import fastavro
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.feeds.json import mapping
from femtowatch.feeds.registry.readers import reader
from femtowatch.feeds.registry.schemas import Schema, Schemas, Undecodable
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
    batch, refusals = mapping.decoder(FeedSettings(**settings), schemas=schemas).decode(payloads)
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
        _, refusals = mapping.decoder(FeedSettings(**settings)).decode([avro(AVRO_REPORT, REPORT), b"{"])
        assert ["--schema-registry-url" in refusal.reason for refusal in refusals] == [True, False]


@pytest.mark.parametrize(
    ("logical", "written"),
    [
        ("timestamp-millis", int(T * 1e3)),
        ("timestamp-micros", int(T * 1e6)),
        ("local-timestamp-millis", datetime(2026, 1, 1, 14)),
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


def test_a_type_that_is_built_into_the_registry_costs_only_its_field():
    built_in = 'syntax = "proto3"; package confluent.type; message Decimal { bytes value = 1; }'
    source = 'syntax = "proto3"; import "decimal.proto"; message R { confluent.type.Decimal d = 1; string id = 2; }'
    read = reader(Schema("PROTOBUF", serialized(descriptors(decimal=built_in, r=source)[-1]), {}))
    body = message_class("R", decimal=built_in, r=source)(d={"value": b"1"}, id="a").SerializeToString()
    assert read.read(b"\0" + body)["id"] == "a"


def test_a_protobuf_schema_that_cannot_be_used_says_why():
    with pytest.raises(Undecodable, match=r"cell\.proto"):
        reader(Schema("PROTOBUF", NESTED, {}))
    with pytest.raises(Undecodable, match="outside its folder"):
        reader(Schema("PROTOBUF", NESTED, {"../cell.proto": CELL}))


def test_json_under_a_schema():
    payload = header(1) + orjson.dumps(REPORT)
    assert decode(reader(Schema("JSON", "{}", {})), [payload]) == ([(T, "a", {"a": -80})], [])
