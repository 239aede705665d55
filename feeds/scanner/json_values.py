"""Kernels that read single JSON values.

They take only what the JSON library would read to the same values, and decline escapes and every fault. Each payload
ends with a zero byte, at which every step stops. A step returns the place after what it read, or DECLINED. That is the
place of a zero byte too, so all later steps fail with no further test.
"""

import numpy as np

from femtowatch.feeds.scanner.found import INTEGER, LIST, NULL, NUMBER, OBJECT, OTHER, ROUGH, TEXT, step
from femtowatch.processors.kernels.compiler import as_int64
from femtowatch.processors.kernels.simd import eight_bytes

DECLINED = 0

_NULL, _TRUE, _FALSE = map(int.from_bytes, (b"null", b"true", b"false"))
_OPEN, _OPEN_LIST, _QUOTE, _COLON, _PLUS, MINUS, _POINT, ZERO, _NINE = b'{[":+-.09'
_BLANK, _TAB, _LINE_FEED, _RETURN, _A, _Z, _E, _CAPITAL_E = b" \t\n\razeE"
_MAX_DIGITS = 18  # fit in 64 bits
_MAX_SKIPPED_DIGITS = 99  # of a number and of its exponent, so that no float overflows
_ONES, _QUOTES, _BACKSLASHES, _BLANKS, _HIGH_BITS = np.frombuffer(b'\1"\\ \x80', np.uint8).repeat(8).view(np.uint64)
_PLACES = np.uint64(0x0001020304050607)  # times the lowest bit of byte n, its highest byte is n
_POWERS = 10 ** np.arange(_MAX_DIGITS + 1)


@step
def byte(text: np.ndarray, at: int) -> int:
    return as_int64(text[np.uint64(at)])  # a signed index would be tested for counting from the end


@step
def past_blanks(text: np.ndarray, at: int) -> int:
    while byte(text, at) <= _BLANK and byte(text, at) in (_BLANK, _TAB, _LINE_FEED, _RETURN):
        at += 1
    return at


@step
def key(text: np.ndarray, at: int) -> tuple[int, int, int]:
    """The place after a key's colon, and the place and size of its text."""
    begin = past_blanks(text, at)
    end = _string(text, begin) if byte(text, begin) == _QUOTE else DECLINED
    at = past_blanks(text, end)
    return at + 1 if byte(text, at) == _COLON else DECLINED, begin + 1, end - begin - 2


@step
def token(text: np.ndarray, at: int) -> tuple[int, int, float]:
    """Reads a scalar, or the bracket that opens an object or a list. Returns also its kind, and its value."""
    first = byte(text, at)
    if first == _QUOTE:
        return _string(text, at), TEXT, 0.0
    if first in (_OPEN, _OPEN_LIST):
        return at + 1, OBJECT if first == _OPEN else LIST, 0.0
    if first < _A:
        return _number(text, at)
    word = 0
    while _A <= byte(text, at) <= _Z and word < _FALSE:
        word = word << 8 | byte(text, at)
        at += 1
    return at if word in (_NULL, _TRUE, _FALSE) else DECLINED, NULL if word == _NULL else OTHER, 0.0


@step
def _string(text: np.ndarray, at: int) -> int:
    """Looks at eight bytes at once for the first quote, backslash or control character."""
    at += 1
    while not _ends_of_text(text, at):
        at += 8
    marks = _ends_of_text(text, at)
    end = at + as_int64((((marks & -marks) >> np.uint64(7)) * _PLACES) >> np.uint64(56))
    return end + 1 if byte(text, end) == _QUOTE else DECLINED


@step
def _ends_of_text(text: np.ndarray, at: int) -> np.uint64:
    """Its lowest bit is the high bit of the first such byte: subtracting sets that in a byte that is too low."""
    eight = eight_bytes(text, at)
    return (((eight ^ _QUOTES) - _ONES) | ((eight ^ _BACKSLASHES) - _ONES) | (eight - _BLANKS)) & ~eight & _HIGH_BITS


@step
def _number(text: np.ndarray, at: int) -> tuple[int, int, float]:
    sign = -1.0 if byte(text, at) == MINUS else 1.0
    begin = at + (sign < 0)
    at, whole = _digits(text, begin)
    size = at - begin
    has_point = byte(text, at) == _POINT
    end, fraction = _digits(text, at + 1) if has_point else (at, 0)
    places = end - at - has_point
    if not 0 < size <= _MAX_SKIPPED_DIGITS or (size > 1 and byte(text, begin) == ZERO) or places < has_point:
        return DECLINED, OTHER, 0.0
    if byte(text, end) in (_E, _CAPITAL_E):
        at = end + 1 + (byte(text, end + 1) in (_PLUS, MINUS))
        end, _ = _digits(text, at)
        return end if 0 < end - at <= 2 else DECLINED, OTHER, 0.0
    if max(size, places) > _MAX_DIGITS:
        return end, OTHER, 0.0
    if (whole or sign > 0) and (not places or (places == 1 and not fraction and size < 15)):  # spelt as str would
        return end, INTEGER, sign * whole
    if size + places <= 15:  # both sides of the division are exact
        return end, NUMBER, sign * (whole * _POWERS[places] + fraction) / _POWERS[places]
    # Beside a Unix time, nine places lie further from any rounding boundary than the division's error.
    return end, NUMBER if 10 <= size <= 15 and places <= 9 else ROUGH, sign * (whole + fraction / _POWERS[places])


@step
def _digits(text: np.ndarray, at: int) -> tuple[int, int]:
    value = as_int64(0)
    while ZERO <= byte(text, at) <= _NINE:
        value = value * 10 + (byte(text, at) - ZERO)
        at = at + 1
    return at, value
