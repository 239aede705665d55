"""Confluent's framing, and the schemas that a worker has at hand.

A message begins with a header: a zero byte and a schema's four-byte id, or a one and its GUID. A producer may put that
in one of Kafka's own headers instead.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

NEEDS_REGISTRY = "it begins as a Schema Registry's messages do: give the worker --schema-registry-url"
_HEADER_BYTES = {0: 5, 1: 17}  # by the first byte
_KAFKA_HEADER = "__value_schema_id"

_json = msgspec.json.Decoder().decode


class Undecodable(msgspec.DecodeError):
    """Of a message or a schema. It never quotes a message, which may hold a phone's id."""


class Schema(NamedTuple):
    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # the text of each schema that it builds on, by name; each after its own references


class Reader(NamedTuple):
    read: Callable[[bytes], Any]  # from what follows the header to dicts and lists. Raises msgspec.DecodeError
    describe: Any = None  # for `scanner.plan`, if the scanner can read such messages
    schema: Any = None


class Schemas:
    """Readers by the header of their messages. A message with no header is JSON."""

    def __init__(self) -> None:
        self.readers: dict[bytes, Reader] = {}
        self.refused: dict[bytes, str] = {}  # why a header has no reader

    def parse(self, payload: bytes) -> Any:
        if not (header := header_of(payload)):
            return parse_json(payload)
        if header not in self.readers:
            raise Undecodable(self.refused.get(header) or "its schema id is one of too many unknown ones")
        return self.readers[header].read(payload[len(header) :])


def parse_json(payload: bytes) -> Any:
    """Bytes that are not UTF-8 cost only the field that holds them."""
    return _json(payload if payload.isascii() else payload.decode(errors="replace"))


def header_of(payload: bytes | None) -> bytes:
    """Empty if it has none."""
    return payload[:size] if payload and len(payload) >= (size := _HEADER_BYTES.get(payload[0], 0)) else b""


def framed(records: Iterable[Any]) -> list[bytes | None]:
    """The values of Kafka records, each behind its header wherever the producer put that."""
    return [
        (dict(record.headers).get(_KAFKA_HEADER) or b"") + record.value
        if record.headers and record.value
        else record.value
        for record in records
    ]


def schema_id(header: bytes) -> int | UUID:
    return UUID(bytes=header[1:]) if header[0] else int.from_bytes(header[1:], signed=True)
