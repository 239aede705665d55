"""The reader for a schema of any kind. This module needs the `registry` extra."""

from femtowatch.feeds.registry import avro, protobuf
from femtowatch.feeds.registry.schemas import Reader, Schema, Undecodable, parse_json
from femtowatch.feeds.scanner.plan import as_json


def reader(schema: Schema) -> Reader:
    """Raises Undecodable for a schema that cannot be used."""
    if schema.kind == "AVRO":
        return avro.reader(schema)
    if schema.kind == "PROTOBUF":
        return protobuf.reader(schema)
    if schema.kind == "JSON":
        return Reader(parse_json, as_json)
    raise Undecodable(f"its type is {schema.kind}")
