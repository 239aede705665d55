"""Avro messages, each read with the schema that wrote it."""

import json
from functools import partial
from io import BytesIO
from typing import Any

import fastavro
import numpy as np

from femtowatch.feeds.registry.schemas import Reader, Schema, Undecodable
from femtowatch.feeds.scanner import found, plan
from femtowatch.feeds.scanner.plan import ANY_ITEM, ANY_VALUE, Step, Written

# Other logical types are read as what they are written in: a Unix time stays a number, whose size tells its unit. None
# of these can fail for an odd value, which would refuse a message for a field that the mapping may not even use.
_LOCAL_UNITS = {"local-timestamp-millis": "ms", "local-timestamp-micros": "us", "local-timestamp-nanos": "ns"}
_LOGICAL_TYPES = {"decimal": "decimal"} | _LOCAL_UNITS
_logical_readers: Any = fastavro.read.LOGICAL_READERS  # where the library takes a type of our own
for _unit in _LOCAL_UNITS.values():
    _logical_readers[f"long-{_unit}"] = lambda count, schema, _: str(np.datetime64(count, schema["logicalType"]))

_SCALARS = {
    "null": Written(plan.FIXED, found.NULL),
    "boolean": Written(plan.FIXED, size=1),
    "int": Written(plan.LONG, found.INTEGER),
    "long": Written(plan.LONG, found.INTEGER),
    "float": Written(plan.FLOAT, found.NUMBER, 4),
    "double": Written(plan.DOUBLE, found.NUMBER, 8),
    "bytes": Written(plan.BYTES),
    "string": Written(plan.BYTES, found.TEXT),
}


def reader(schema: Schema) -> Reader:
    named: dict[str, Any] = {}
    try:
        for text in [*schema.references.values(), schema.text]:
            # The library keeps the types that a schema refers to only for a record, which adds no bytes.
            field = {"name": "message", "type": json.loads(text, object_hook=_with_our_logical_type)}
            parsed: Any = fastavro.parse_schema({"type": "record", "name": "_", "fields": [field]}, named)
        _takes_bytes(named, root := parsed["fields"][0]["type"], {})
    except RecursionError:
        raise Undecodable("one of its types contains itself") from None
    except Exception as error:  # the library lets a KeyError or a TypeError through for some faults
        raise Undecodable(str(error)[:200]) from None

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        try:
            record: Any = fastavro.schemaless_reader(stream, parsed, handle_unicode_errors="replace")
        except Exception:  # of many kinds, and some quote the message
            raise Undecodable("it does not fit its Avro schema") from None
        if stream.read(1):
            raise Undecodable("it is longer than its Avro schema allows")
        return record["message"]

    return Reader(read, partial(_describe, named), root)


def _with_our_logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"logicalType": _LOGICAL_TYPES.get(schema.get("logicalType", ""))}


def _describe(named: dict[str, Any], schema: Any, steps: list[Step]) -> Written:
    """How a value of this schema is written."""
    if isinstance(schema, list):
        return Written(plan.UNION, children=list(enumerate(schema)))
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    match schema["type"]:
        case "array":
            indices = [step for step in steps if isinstance(step, int) and step >= 0]
            return Written(plan.ARRAY, children=[(step, schema["items"]) for step in [*indices, ANY_ITEM]])
        case "map":
            keys: list[Step] = [step for step in steps if isinstance(step, str)]
            return Written(plan.MAP, children=[(step, schema["values"]) for step in [*keys, ANY_VALUE]])
        case "enum":
            return _describe(named, [{"type": "fixed", "size": 0}] * len(schema["symbols"]), steps)
        case "fixed":
            return Written(plan.FIXED, size=schema["size"])
        case "record" | "error":
            if ANY_VALUE in steps:
                raise ValueError("the scanner cannot take the names of fields for cells")
            return Written(plan.RECORD, children=[(field["name"], field["type"]) for field in schema["fields"]])
    scalar = _SCALARS[schema["type"]]
    return scalar._replace(kind=found.OTHER) if schema.get("logicalType") else scalar


def _takes_bytes(named: dict[str, Any], schema: Any, known: dict[str, bool]) -> bool:
    """Raises for a schema under which a short message could take any stack or memory."""
    if (text := str(schema)) not in known:
        written = _describe(named, schema, [])
        children = [_takes_bytes(named, child, known) for _, child in written.children]
        if written.type == plan.ARRAY and not all(children):
            raise Undecodable("it has an array of empty items")
        known[text] = written.type >= plan.LONG or written.size > 0 or any(children)
    return known[text]
