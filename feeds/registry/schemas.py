"""Confluent's framing, a zero byte and a four-byte schema id, and the schemas that a worker has at hand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

HEADER_BYTES = 5
NEEDS_REGISTRY = "it begins as a Schema Registry's messages do: give the worker --schema-registry-url"

Reader = Callable[[bytes], Any]  # from a whole message to dicts and lists. Raises Undecodable

_json = msgspec.json.Decoder().decode


class Undecodable(ValueError):
    """Of a message or a schema. It never quotes a message, which may hold a phone's id."""


class Schema(NamedTuple):
    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # the text of each schema that it builds on, by name; each after its own references


class Schemas:
    """Readers by the header of their messages. A message with no header is JSON."""

    def __init__(self) -> None:
        self.readers: dict[bytes, Reader] = {}
        self.refused: dict[bytes, str] = {}  # why a header has no reader

    def parse(self, payload: bytes) -> Any:
        if reader := self.readers.get(header := payload[:HEADER_BYTES]):
            return reader(payload)
        if is_framed(payload):
            raise Undecodable(self.refused.get(header) or "its schema id is one of too many unknown ones")
        return _json(payload)


def is_framed(payload: bytes | None) -> bool:
    return payload is not None and len(payload) >= HEADER_BYTES and payload[0] == 0


def schema_id(header: bytes) -> int:
    return int.from_bytes(header[1:HEADER_BYTES], signed=True)
