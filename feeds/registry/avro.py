"""Avro messages, each read with the schema that wrote it."""

from functools import partial
from io import BytesIO
from typing import Any

import fastavro
import numpy as np
import orjson

from femtowatch.feeds.registry.schemas import Reader, Schema, Undecodable
from femtowatch.feeds.scanner import found, plan
from femtowatch.feeds.scanner.plan import ANY_ITEM, ANY_VALUE, BRANCH, Step, Written

# Other logical types are read as what they are written in: a Unix time stays a number, whose size tells its unit. None
# of these can fail for an odd value, which would refuse a message for a field that the mapping may not even use.
_LOCAL_UNITS = {"local-timestamp-millis": "ms", "local-timestamp-micros": "us", "local-timestamp-nanos": "ns"}
_LOGICAL_TYPES = {"decimal": "decimal"} | dict.fromkeys(_LOCAL_UNITS, "wall-clock")
_logical_readers: Any = fastavro.read.LOGICAL_READERS  # where the library takes a type of our own
_logical_readers["long-wall-clock"] = lambda count, schema, _: str(np.datetime64(count, schema["unit"]))

_SCALARS = {
    "null": Written(plan.FIXED, [], found.NULL),
    "boolean": Written(plan.FIXED, [], size=1),
    "int": Written(plan.LONG, [], found.INTEGER),
    "long": Written(plan.LONG, [], found.INTEGER),
    "float": Written(plan.FLOAT, [], found.NUMBER, 4),
    "double": Written(plan.DOUBLE, [], found.NUMBER, 8),
    "bytes": Written(plan.BYTES, []),
    "string": Written(plan.BYTES, [], found.TEXT),
}


def reader(schema: Schema) -> Reader:
    named: dict[str, Any] = {}
    try:
        for text in schema.references.values():
            fastavro.parse_schema(orjson.loads(text), named)
        whole = _inlined(fastavro.parse_schema(orjson.loads(schema.text), named), named, {})
        parsed = fastavro.parse_schema(whole, named := {})
    except Exception as error:  # the library lets a KeyError or a TypeError through for some faults
        raise Undecodable(str(error)[:200]) from None

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        try:
            message = fastavro.schemaless_reader(stream, parsed, handle_unicode_errors="replace")
        except Exception:  # of many kinds, and some quote the message
            raise Undecodable("it does not fit its Avro schema") from None
        if stream.read(1):
            raise Undecodable("it is longer than its Avro schema allows")
        return message

    return Reader(read, partial(_describe, named), parsed)


def _describe(named: dict[str, Any], schema: Any, steps: list[Step]) -> Written:
    """How a value of this schema is written, for the scanner."""
    if isinstance(schema, list):
        return Written(plan.UNION, [(BRANCH, branch) for branch in schema])
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    if scalar := _SCALARS.get(schema["type"]):
        return scalar._replace(kind=found.OTHER) if "logicalType" in schema else scalar
    if "items" in schema:
        indices = [step for step in steps if isinstance(step, int) and step >= 0]
        return Written(plan.ARRAY, [(step, schema["items"]) for step in [*indices, ANY_ITEM]])
    if "values" in schema:
        keys: list[Step] = [step for step in steps if isinstance(step, str)]
        return Written(plan.MAP, [(step, schema["values"]) for step in [*keys, ANY_VALUE]])
    if "symbols" in schema:
        return Written(plan.UNION, [(BRANCH, {"type": "fixed"})] * len(schema["symbols"]))
    if not schema.get("fields"):
        return Written(plan.FIXED, [], size=schema.get("size", 0))
    if ANY_VALUE in steps:
        raise plan.TooComplex
    return Written(plan.RECORD, [(field["name"], field["type"]) for field in schema["fields"]])


def _inlined(schema: Any, named: dict[str, Any], finished: dict[str, bool]) -> Any:
    """With each named type defined where it is first used.

    Refuses a schema under which a short message could take any stack or memory.
    """
    if isinstance(schema, list):
        return [_inlined(branch, named, finished) for branch in schema]
    name = schema if isinstance(schema, str) else schema.get("name")
    if name in finished:
        if not finished[name]:
            raise Undecodable(f"type {name} contains itself")
        return name
    if isinstance(schema := named.get(name, schema), str):
        return schema
    logical = schema.get("logicalType")
    schema = {key: value for key, value in schema.items() if not key.startswith(("__", "logicalType"))}
    if logical in _LOGICAL_TYPES:
        schema |= {"logicalType": _LOGICAL_TYPES[logical], "unit": _LOCAL_UNITS.get(logical)}
    if name:
        finished[name] = False
    if "fields" in schema:
        schema["fields"] = [{"name": f["name"], "type": _inlined(f["type"], named, finished)} for f in schema["fields"]]
    for key in schema.keys() & {"items", "values"}:
        schema[key] = _inlined(schema[key], named, finished)
    if schema["type"] == "array" and _takes_no_bytes(schema["items"], named):
        raise Undecodable("it has an array of empty items")
    if name:
        finished[name] = True
    return schema


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    if isinstance(schema, str):
        return schema == "null" or (schema in named and _takes_no_bytes(named[schema], named))
    if isinstance(schema, list):
        return False
    if "fields" in schema:
        return all(_takes_no_bytes(field["type"], named) for field in schema["fields"])
    return schema["type"] == "null" or (schema["type"] == "fixed" and not schema["size"])
