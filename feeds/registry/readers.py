"""The reader for a schema of any kind. This module needs the `registry` extra."""

import msgspec

from femtowatch.feeds.registry import avro, protobuf
from femtowatch.feeds.registry.schemas import HEADER_BYTES, Reader, Schema, Undecodable


def reader(schema: Schema) -> Reader:
    """Raises Undecodable for a schema that cannot be used."""
    if schema.kind == "AVRO":
        return avro.reader(schema)
    if schema.kind == "PROTOBUF":
        return protobuf.reader(schema)
    if schema.kind == "JSON":
        return lambda payload: msgspec.json.decode(payload[HEADER_BYTES:])
    raise Undecodable(f"its type is {schema.kind}")
