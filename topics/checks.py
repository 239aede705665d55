"""The checks that every kind of message gets."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from femtowatch.topics import times
from femtowatch.topics.messages import (
    MAX_CELLS_PER_REPORT,
    MAX_CONTAINERS,
    MAX_ID_CHARS,
    MAX_MESSAGE_BYTES,
)
from femtowatch.topics.refusals import RefusalCode

T = TypeVar("T")
Fault = tuple[RefusalCode, str]


TimeParser = Callable[[Any], float]  # takes a string or a number

BAD_TIME: Fault = ("bad_time", "`ts` is neither Unix time nor an ISO 8601 time since 1970")
BAD_ID: Fault = ("bad_id", f"an id is empty, or longer than {MAX_ID_CHARS} characters")
NO_SERVING: Fault = ("bad_id", "no serving cell")
TOO_MANY_CELLS: Fault = ("too_large", f"more than {MAX_CELLS_PER_REPORT} cells in one report")
# Such a scan must not pass for one that heard no cell, which is evidence against all of its neighbours.
UNMEASURED_SCAN: Fault = ("wrong_type", "no level in the scan is a measurement: are they in dBm?")

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity', re.DOTALL)


def size_fault(payload: bytes) -> Fault | None:
    if len(payload) > MAX_MESSAGE_BYTES:
        return "too_large", f"larger than {MAX_MESSAGE_BYTES:,} bytes"
    if len(payload) > 2 * MAX_CONTAINERS and payload.count(b"{") + payload.count(b"[") > MAX_CONTAINERS:
        return "too_large", f"more than {MAX_CONTAINERS} nested objects and arrays"
    return None


def parse_message(
    payload: bytes | None, parse: Callable[[bytes], T], too_large: Callable[[bytes], Fault | None] = size_fault
) -> T | Fault:
    if not payload:
        return "empty", "an empty message or a tombstone"
    if fault := too_large(payload):
        return fault
    # msgspec's messages name types, positions and our own fields, never a key or a value.
    try:
        return parse(payload)
    except msgspec.ValidationError as error:
        return "wrong_type", str(error)
    except msgspec.DecodeError as error:
        if (mended := nan_as_null(payload)) != payload:
            return parse_message(mended, parse, too_large)
        return "malformed", str(error)
    except UnicodeDecodeError:
        return "malformed", "not UTF-8"
    except RecursionError:
        return "malformed", "nested too deeply"


def nan_as_null(payload: bytes) -> bytes:
    """Python's `json` module writes NaN and Infinity, which JSON does not have."""
    if b"NaN" not in payload and b"Infinity" not in payload:
        return payload
    return _STRING_OR_NAN.sub(lambda match: match[1] or b"null", payload)


def ids_fit(ids: list[str]) -> bool:
    return all(ids) and max(map(len, ids), default=0) <= MAX_ID_CHARS


def checked_seconds(written: float | str, parse_time: TimeParser) -> float | None:
    try:
        ts = parse_time(written)
    except (ValueError, OverflowError):
        return None
    return ts if 0 <= ts < times.MAX_SECONDS else None
