"""Kernels that follow a plan through messages in JSON or Avro, and store the values that have a role."""

import numpy as np

from femtowatch.feeds.scanner import json_values
from femtowatch.feeds.scanner.found import (
    DECLINED,
    FIRST,
    LIST,
    LISTED,
    NONE,
    OBJECT,
    PAYLOAD,
    SERVING,
    TEXT,
    TS,
    TS_TEXT,
    Found,
    put,
    step,
)
from femtowatch.feeds.scanner.interning import is_same
from femtowatch.feeds.scanner.json_values import byte, past_blanks
from femtowatch.feeds.scanner.plan import (
    ANY_ITEM,
    ANY_VALUE,
    ARRAY,
    BYTES,
    CHILDREN,
    CHILDREN_END,
    DOUBLE,
    FLOAT,
    JSON,
    KEY_BEGIN,
    KEY_ROLES,
    KEY_SIZE,
    KIND,
    LONG,
    MAP,
    NAMED,
    NEXT,
    RECORD,
    ROLES,
    SIZE,
    STEP,
    TYPE,
    UNION,
)
from femtowatch.processors.kernels.compiler import as_int64, entry
from femtowatch.processors.kernels.simd import eight_bytes

MAX_DEPTH = 32
ROOM_BYTES = 64  # after the last payload: for reads that look ahead, and to spell out a number
_COMMA, _CLOSE_LIST, _CLOSE, _MINUS, _ZERO = b",]}-0"
_BEYOND = 1 << 40  # a place past the end of any text


@entry(_nrt=False)
def scan(
    text: np.ndarray, payloads: np.ndarray, places: np.ndarray, keys: np.ndarray, scratch: np.ndarray, found: Found
) -> int:
    """Fills `found` with the messages that it does not decline. Returns a status, as `put` does.

    `payloads` has the size, the size of the header and the root of each. `scratch` is zeros, of shape
    (len(places) + MAX_DEPTH, 4).
    """
    reports, _, _, last, _, _, is_mapped = found
    begin = 0
    for payload in range(payloads.shape[1]):
        end = begin + payloads[0, payload]
        root = payloads[2, payload]
        last_report = last[0]
        last_heard = last[1]
        reports[0] = NONE
        if not root:
            at = DECLINED
        elif places[root, TYPE] == JSON:
            at = _json(text, begin + payloads[1, payload], root, places, keys, scratch, found)
        else:
            at = _avro(text, begin + payloads[1, payload], end, root, places, keys, scratch, found)
        if at < DECLINED:
            return at
        is_good = at == end and last[0] > last_report
        for row in range(last_report + 1, last[0] + 1 if is_good else 0):
            report = reports[row]
            for column in range(FIRST):
                if reports[0, column] != NONE:
                    report[column] = reports[0, column]
            report[PAYLOAD] = payload
            is_good &= report[SERVING] >= 0 and (report[TS] >= 0 or report[TS_TEXT] >= 0)
            is_good &= is_mapped or report[LISTED] >= 0
        if not is_good:
            last[0] = last_report
            last[1] = last_heard
            scratch[:] = 0
        begin = end + 1
    return 0


@step
def _json(
    text: np.ndarray, at: int, place: int, places: np.ndarray, keys: np.ndarray, scratch: np.ndarray, found: Found
) -> int:
    """Returns where the message ends, or a status.

    A place's row of `scratch` has where the object began in which it was last met. The rows after those are a stack of
    the open containers: their place, closing bracket, number of items so far, and beginning.
    """
    bottom = top = len(places)
    while True:
        begin = past_blanks(text, at)
        at, kind, value = json_values.token(text, begin)
        if at < 0:
            return DECLINED
        status = put(found, places[place, ROLES], kind, value, text, begin + (kind == TEXT), at - (kind == TEXT))
        if status < 0:
            return status
        is_first = kind in (OBJECT, LIST)
        if is_first:
            top += 1
            if top == len(scratch):
                return DECLINED
            scratch[top, 0] = place
            scratch[top, 1] = _CLOSE if kind == OBJECT else _CLOSE_LIST
            scratch[top, 2] = 0
            scratch[top, 3] = at
        at = past_blanks(text, at)
        while top > bottom and byte(text, at) == scratch[top, 1]:
            top -= 1
            at = past_blanks(text, at + 1)
            is_first = False
        if top == bottom:
            return at
        if not is_first:
            if byte(text, at) != _COMMA:
                return DECLINED
            at += 1
        if scratch[top, 1] == _CLOSE_LIST:
            place = _item(places, scratch[top, 0], scratch[top, 2])
            scratch[top, 2] += 1
            continue
        at, begin, end = json_values.key(text, at)
        place = DECLINED if at < 0 else _member(places, keys, scratch[top, 0], text, begin, end, found)
        if place < 0:
            return place
        if places[place, STEP] == NAMED:
            if scratch[place, 0] == scratch[top, 3]:
                return DECLINED  # the same key twice
            scratch[place, 0] = scratch[top, 3]


@step
def _avro(
    text: np.ndarray,
    at: int,
    end: int,
    place: int,
    places: np.ndarray,
    keys: np.ndarray,
    scratch: np.ndarray,
    found: Found,
) -> int:
    """As `_json`. An array's or map's row of `scratch` has the items left in its block, and the items read."""
    while place:
        written = places[place, TYPE]
        roles = 0 if scratch[place, 1] else places[place, ROLES]
        following = places[place, CHILDREN if written == RECORD else NEXT]
        whole = scratch[place, 0]
        if written >= LONG and not whole:
            at, whole = _long(text, at)
        begin = at
        at += places[place, SIZE] + (whole if written == BYTES else 0)
        if not begin <= at <= end:
            return DECLINED
        value = float(whole)
        value_end = at
        if written == FLOAT:
            value = float(np.uint32(eight_bytes(text, begin)).view(np.float32))
        elif written == DOUBLE:
            value = np.uint64(eight_bytes(text, begin)).view(np.float64)
        elif written == LONG and roles:
            begin, value_end = _spelled(text, whole)
        status = put(found, roles, places[place, KIND], value, text, begin, value_end)
        if status < 0:
            return status
        if written == UNION:
            following = places[place, CHILDREN] + whole
            if not places[place, CHILDREN] <= following < places[place, CHILDREN_END]:
                return DECLINED
        elif written >= ARRAY and whole:
            if whole < 0:  # the block's size in bytes follows
                at, _ = _long(text, at)
            following = _item(places, place, scratch[place, 1])
            scratch[place, 0] = abs(whole) - 1
            scratch[place, 1] += 1
            if written == MAP and at <= end:
                begin, size = _long(text, at)
                at = begin + size
                following = _member(places, keys, place, text, begin, at, found) if begin <= at <= end else DECLINED
            if following < 0 or at > end:
                return min(following, DECLINED)
        else:
            scratch[place, 1] = 0
        place = following
    return at


@step
def _item(places: np.ndarray, parent: int, index: int) -> int:
    """The place of a list's item."""
    for child in range(places[parent, CHILDREN], places[parent, CHILDREN_END]):
        if places[child, STEP] in (index, ANY_ITEM):
            return child
    return 0


@step
def _member(
    places: np.ndarray, keys: np.ndarray, parent: int, text: np.ndarray, begin: int, end: int, found: Found
) -> int:
    """The place of the value under the key `text[begin:end]`, or a status. A key that is a cell's id is stored."""
    for child in range(places[parent, CHILDREN], places[parent, CHILDREN_END]):
        if places[child, STEP] == ANY_VALUE:
            return put(found, KEY_ROLES if places[child, ROLES] else 0, TEXT, 0.0, text, begin, end) or child
        is_as_long = places[child, STEP] == NAMED and places[child, KEY_SIZE] == end - begin
        if is_as_long and is_same(keys, places[child, KEY_BEGIN], text, begin, end - begin):
            return child
    return 0


@step
def _long(text: np.ndarray, at: int) -> tuple[int, int]:
    """Avro's whole number: seven bits a byte, in zigzag coding. Returns first the place after it."""
    bits = np.uint64(0)
    for shift in range(0, 63, 7):
        bits |= np.uint64(byte(text, at) & 0x7F) << np.uint64(shift)
        at += 1
        if byte(text, at - 1) < 0x80:
            return at, as_int64(bits) >> 1 ^ -(as_int64(bits) & 1)
    return _BEYOND, 0


@step
def _spelled(text: np.ndarray, whole: int) -> tuple[int, int]:
    """Writes a number's digits in the room at the end of the text. Returns where they begin and end."""
    begin = end = len(text) - ROOM_BYTES // 4
    left = abs(whole)
    while left or begin == end:
        begin -= 1
        text[begin] = _ZERO + left % 10
        left //= 10
    text[begin - 1] = _MINUS
    return begin - (whole < 0), end


@entry(_nrt=False)
def renumber(words: np.ndarray, names: np.ndarray, local: np.ndarray, used: np.ndarray, count: int) -> int:
    """Replaces `words` by the places of their `names` in `used`, which has `count` so far. `local` has places + 1."""
    for at in range(len(words)):
        name = names[words[at]]
        if not local[name]:
            used[count] = name
            count += 1
            local[name] = count
        words[at] = local[name] - 1
    return count
