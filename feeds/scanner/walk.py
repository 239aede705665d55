"""Kernels that follow a plan through messages in JSON or Avro, and store the values that have a role."""

import numpy as np

from femtowatch.feeds.scanner import json_values
from femtowatch.feeds.scanner.avro_values import long
from femtowatch.feeds.scanner.found import (
    FIRST,
    LIST,
    LISTED,
    OBJECT,
    PAYLOAD,
    SERVING,
    TEXT,
    TS,
    TS_TEXT,
    UNUSUAL,
    Found,
    put,
    step,
)
from femtowatch.feeds.scanner.interning import is_same
from femtowatch.feeds.scanner.json_values import DECLINED, byte, past_blanks
from femtowatch.feeds.scanner.plan import (
    ANY_ITEM,
    ANY_VALUE,
    ARRAY,
    BYTES,
    DOUBLE,
    FLOAT,
    JSON,
    LONG,
    MAP,
    NAMED,
    UNION,
    Place,
)
from femtowatch.processors.kernels.compiler import entry
from femtowatch.processors.kernels.records import I64, U32, Fields, Records
from femtowatch.processors.kernels.simd import eight_bytes

MAX_DEPTH = 32
_COMMA, _CLOSE_LIST, _CLOSE = b",]}"

Places = Records[Place]


class Container(Fields):
    """A JSON object or list that is open."""

    place: U32
    closer: I64
    items: I64
    began: I64


@entry(_nrt=False)
def scan(
    text: np.ndarray, payloads: np.ndarray, places: Places, stack: Records[Container], found: Found, needs_list: bool
) -> None:
    """Fills `found` with the messages that it does not decline.

    `payloads` has rows for the size, the size of the header and the root of each. In `text` they lie between zeros.
    """
    reports, _, _, last, _ = found
    end = 0
    for payload in range(payloads.shape[1]):
        begin = end + 1 + payloads[1, payload]
        end += 1 + payloads[0, payload]
        root = payloads[2, payload]
        last_report = last.report
        last_heard = last.heard
        reports[0] = np.nan
        if places[root].type == JSON:
            is_good = _json(text, begin, root, places, stack, found) == end
        else:
            is_good = _avro(text, begin, end, root, places, found) == end
        for row in range(last_report + 1, last.report + 1):
            report = reports[row]
            for column in range(FIRST):
                if not np.isnan(reports[0, column]):
                    report[column] = reports[0, column]
            report[PAYLOAD] = payload
            is_good &= np.isnan(report[UNUSUAL]) and report[SERVING] > 0 and (report[TS] >= 0 or report[TS_TEXT] > 0)
            is_good &= not needs_list or report[LISTED] >= 0
        if not is_good:
            last.report = last_report
            last.heard = last_heard
            for at in range(len(places)):
                places[at].items_left = places[at].items_read = 0


@step
def _json(text: np.ndarray, at: int, index: int, places: Places, stack: Records[Container], found: Found) -> int:
    """Returns where the message ends, or DECLINED."""
    depth = 0
    while True:
        begin = past_blanks(text, at)
        at, kind, value = json_values.token(text, begin)
        quote = 1 if kind == TEXT else 0
        put(found, places[index].roles, kind, value, begin + quote, at - begin - 2 * quote)
        is_first = kind in (OBJECT, LIST)
        if is_first:
            depth += 1
            if depth == MAX_DEPTH:
                return DECLINED
            opened = stack[depth]
            opened.place = index
            opened.closer = _CLOSE if kind == OBJECT else _CLOSE_LIST
            opened.items = 0
            opened.began = at
        at = past_blanks(text, at)
        while depth and byte(text, at) == stack[depth].closer:
            depth -= 1
            at = past_blanks(text, at + 1)
            is_first = False
        if not depth:
            return at
        if not is_first:
            if byte(text, at) != _COMMA:
                return DECLINED
            at += 1
        container = stack[depth]
        parent = places[container.place]
        if container.closer == _CLOSE_LIST:
            index = _item(places, parent, container.items)
            container.items += 1
            continue
        at, begin, size = json_values.key(text, at)
        index = _member(places, parent, text, begin, size, found)
        place = places[index]
        if place.step == NAMED and place.met_in == container.began:
            return DECLINED  # the same key twice
        place.met_in = container.began


@step
def _avro(text: np.ndarray, at: int, end: int, index: int, places: Places, found: Found) -> int:
    """As `_json`. An array or a map is visited again after each item."""
    while index and at <= end:
        place = places[index]
        first = at
        whole = place.items_left
        if place.type >= LONG and not whole:
            at, whole = long(text, at)
        size = whole if place.type == BYTES else place.size
        if size < 0 or at + size > end:
            return DECLINED
        value = float(whole)
        if place.type == FLOAT:
            value = float(np.uint32(eight_bytes(text, at)).view(np.float32))
        elif place.type == DOUBLE:
            value = np.uint64(eight_bytes(text, at)).view(np.float64)
        put(found, 0 if place.items_read else place.roles, place.kind, value, first if place.type == LONG else at, size)
        at += size
        if place.type == UNION:
            index = _item(places, place, whole)
            if not index:
                return DECLINED
        elif place.type >= ARRAY and whole:
            if whole < 0:  # the block's size in bytes follows
                at, _ = long(text, at)
            index = _item(places, place, place.items_read)
            place.items_left = abs(whole) - 1
            place.items_read += 1
            if place.type == MAP and at <= end:
                begin, size = long(text, at)
                at = begin + size
                if not begin <= at <= end:
                    return DECLINED
                index = _member(places, place, text, begin, size, found)
        else:
            place.items_read = 0
            index = place.following
    return at


@step
def _item(places: Places, parent: Place, number: int) -> int:
    """The place of a list's item, or of a union's branch."""
    child = parent.child
    while child and places[child].step not in (number, ANY_ITEM):
        child = places[child].sibling
    return child


@step
def _member(places: Places, parent: Place, text: np.ndarray, begin: int, size: int, found: Found) -> int:
    """The place of the value under a key. A key that is a cell's id is stored."""
    put(found, parent.key_roles, TEXT, 0.0, begin, size)
    child = parent.child
    while child and places[child].step != ANY_VALUE:
        place = places[child]
        if place.step == NAMED and place.key_size == size and is_same(place.key, 0, text, begin, size):
            break
        child = place.sibling
    return child
