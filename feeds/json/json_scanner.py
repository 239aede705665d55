"""Kernels that read reports of the usual shape from JSON straight into arrays.

They take only what the JSON library would read to the same values, and decline all else: escapes, exponents, nested
values under unknown keys, a key that comes twice, and every fault. Each payload ends with a zero byte, at which every
step stops. A step returns the place after what it read, or DECLINED.
"""

import numpy as np

from femtowatch.feeds.json.interning import FULL, number
from femtowatch.processors.kernels.compiler import as_int64, entry, kernel
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT, MAX_ID_CHARS

DECLINED = -1
CELLS_FULL = -2
PHONES_FULL = -3
NONE = -1
# The columns of `reports`. A time that is a string has its place in the text; any other has 0 there.
PAYLOAD, SERVING, PHONE, LEVELS_END, ECI, TS_BEGIN, TS_END = range(7)

_TS, _UE, _SERVING, _RSRP, _AREA, _ECI = (int.from_bytes(key) for key in b"ts ue serving rsrp area eci".split())
_NULL, _TRUE, _FALSE = (int.from_bytes(word) for word in (b"null", b"true", b"false"))
_OPEN, _CLOSE, _QUOTE, _COLON, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b'{}":,-.09'
_BLANK, _TAB, _LINE_FEED, _RETURN, _A, _Z = b" \t\n\raz"
_MAX_DIGITS = 18
_MAX_PAYLOAD_BYTES = 16 << 10
# In a string. The limit on nesting counts brackets wherever they stand.
_IS_PLAIN = np.array([byte >= _BLANK and byte not in b"\\{[" for byte in range(256)])
_POWERS = 10 ** np.arange(_MAX_DIGITS + 1)

Table = tuple[np.ndarray, np.ndarray, np.ndarray]
_step = kernel(_nrt=False, forceinline=True)


@entry(_nrt=False)
def scan(
    text: np.ndarray,
    sizes: np.ndarray,
    cells: Table,
    phones: Table,
    multiplier: np.uint64,
    reports: np.ndarray,
    ts: np.ndarray,
    cell: np.ndarray,
    level: np.ndarray,
) -> int:
    """Fills the last four with the payloads that it does not decline. Returns how many, or which table is full."""
    count = begin = levels = 0
    for payload in range(len(sizes)):
        report = reports[count]
        report[PAYLOAD] = payload
        report[SERVING] = NONE
        report[PHONE] = NONE
        report[LEVELS_END] = NONE
        report[ECI] = report[TS_BEGIN] = report[TS_END] = 0
        ts[count] = np.nan
        if sizes[payload] <= _MAX_PAYLOAD_BYTES:
            at = _report(text, begin, cells, phones, multiplier, report, ts[count:], cell, level, levels)
            if at < DECLINED:
                return at
            if at == begin + sizes[payload] and min(report[SERVING], report[LEVELS_END]) >= 0 and ts[count] >= 0:
                count = count + 1
                levels = report[LEVELS_END]
        begin += sizes[payload] + 1
    return count


@_step
def _report(
    text: np.ndarray,
    at: int,
    cells: Table,
    phones: Table,
    multiplier: np.uint64,
    report: np.ndarray,
    ts: np.ndarray,
    cell: np.ndarray,
    level: np.ndarray,
    levels: int,
) -> int:
    at = _past_blanks(text, at)
    mark = _OPEN
    while text[at] == mark:
        key_begin, key_end, at = _key(text, at + 1)
        if at < 0:
            return DECLINED
        key = _packed(text, key_begin, key_end)
        if key == _RSRP:
            if report[LEVELS_END] != NONE:
                return DECLINED
            at, report[LEVELS_END] = _levels(text, at, cells, multiplier, cell, level, levels)
        else:
            begin = at
            is_string = text[at] == _QUOTE
            at, value, is_exact = _scalar(text, at)
            is_null = text[begin] == _NULL >> 24
            if at < 0:
                return DECLINED
            if key == _TS:
                if not np.isnan(ts[0]) or not (is_string or is_exact):
                    return DECLINED
                ts[0] = 0.0 if is_string else value
                report[TS_BEGIN], report[TS_END] = (begin + 1, at - 1) if is_string else (0, 0)
            elif key in (_SERVING, _UE):
                column = SERVING if key == _SERVING else PHONE
                if report[column] != NONE or not (is_string or (is_null and key == _UE)):
                    return DECLINED
                if is_string:
                    if not 0 < at - begin - 2 <= MAX_ID_CHARS:
                        return DECLINED
                    report[column] = number(cells if key == _SERVING else phones, multiplier, text, begin + 1, at - 1)
                    if report[column] == FULL:
                        return CELLS_FULL if key == _SERVING else PHONES_FULL
            elif key == _ECI:
                if not (is_null or (is_exact and value >= 0 and value == np.floor(value))):
                    return DECLINED
                report[ECI] = 0 if is_null else as_int64(value)
            elif key == _AREA and not (is_string or is_null):
                return DECLINED
        if at < 0:
            return at
        at = _past_blanks(text, at)
        mark = _COMMA
    return _past_blanks(text, at + 1) if mark == _COMMA and text[at] == _CLOSE else DECLINED


@_step
def _levels(
    text: np.ndarray, at: int, cells: Table, multiplier: np.uint64, cell: np.ndarray, level: np.ndarray, first: int
) -> tuple[int, int]:
    """An object from cell to level. Returns also where its entries end in `cell` and `level`."""
    end = first
    mark = _OPEN
    if text[at] == _OPEN and text[_past_blanks(text, at + 1)] == _CLOSE:
        return _past_blanks(text, at + 1) + 1, end
    while text[at] == mark:
        key_begin, key_end, at = _key(text, at + 1)
        if at < 0 or not 0 < key_end - key_begin <= MAX_ID_CHARS or end - first == MAX_CELLS_PER_REPORT:
            return DECLINED, end
        if text[at] == _NULL >> 24:
            at = _literal(text, at)
            value = np.nan
        else:
            at, value, _ = _number(text, at)
        if at < 0:
            return DECLINED, end
        name = number(cells, multiplier, text, key_begin, key_end)
        if name == FULL:
            return CELLS_FULL, end
        for other in range(first, end):
            if cell[np.uint64(other)] == name:
                return DECLINED, end
        cell[end] = name
        level[end] = value
        at = _past_blanks(text, at)
        mark = _COMMA
        end = end + 1
    return at + 1 if mark == _COMMA and text[at] == _CLOSE else DECLINED, end


@_step
def _byte(text: np.ndarray, at: int) -> int:
    return as_int64(text[np.uint64(at)])  # a signed index would be tested for counting from the end


@_step
def _past_blanks(text: np.ndarray, at: int) -> int:
    while _byte(text, at) <= _BLANK and _byte(text, at) in (_BLANK, _TAB, _LINE_FEED, _RETURN):
        at += 1
    return at


@_step
def _key(text: np.ndarray, at: int) -> tuple[int, int, int]:
    """Where a key's text begins and ends, and where its value begins."""
    begin = _past_blanks(text, at)
    end = _string(text, begin) if text[begin] == _QUOTE else DECLINED
    if end < 0:
        return 0, 0, DECLINED
    at = _past_blanks(text, end)
    return begin + 1, end - 1, _past_blanks(text, at + 1) if text[at] == _COLON else DECLINED


@_step
def _string(text: np.ndarray, at: int) -> int:
    at += 1
    while _byte(text, at) != _QUOTE:
        if not _IS_PLAIN[_byte(text, at)]:
            return DECLINED
        at += 1
    return at + 1


@_step
def _packed(text: np.ndarray, begin: int, end: int) -> int:
    """A word of up to seven bytes as one number; 0 for a longer one."""
    word = 0
    for at in range(begin, end if end - begin < 8 else begin):
        word = word << 8 | _byte(text, at)
    return word


@_step
def _scalar(text: np.ndarray, at: int) -> tuple[int, float, bool]:
    if text[at] == _QUOTE:
        return _string(text, at), np.nan, False
    if text[at] >= _A:
        return _literal(text, at), np.nan, False
    return _number(text, at)


@_step
def _literal(text: np.ndarray, begin: int) -> int:
    at = begin
    while _A <= text[at] <= _Z:
        at += 1
    return at if _packed(text, begin, at) in (_NULL, _TRUE, _FALSE) else DECLINED


@_step
def _number(text: np.ndarray, at: int) -> tuple[int, float, bool]:
    """With whether the value is the nearest float. If not it is the next, which is finer than any level is kept."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    begin = at + (sign < 0)
    at, whole = _digits(text, begin)
    size = at - begin
    if not 0 < size <= 15 or (size > 1 and text[begin] == _ZERO):
        return DECLINED, np.nan, False
    if text[at] != _POINT:
        return at, sign * whole, True
    end, fraction = _digits(text, at + 1)
    places = end - at - 1
    if not 0 < places <= _MAX_DIGITS:
        return DECLINED, np.nan, False
    if size + places <= 15:  # both sides of the division are exact
        return end, sign * (whole * _POWERS[places] + fraction) / _POWERS[places], True
    # Beside a Unix time, nine places lie further from any rounding boundary than the division's error.
    return end, sign * (whole + fraction / _POWERS[places]), size >= 10 and places <= 9


@_step
def _digits(text: np.ndarray, at: int) -> tuple[int, int]:
    value = as_int64(0)
    while _ZERO <= _byte(text, at) <= _NINE:
        value = value * 10 + (_byte(text, at) - _ZERO)
        at = at + 1
    return at, value


@entry(_nrt=False)
def renumber(numbers: np.ndarray, local: np.ndarray, used: np.ndarray, count: int) -> int:
    """Replaces a table's `numbers` by places in `used`, which has `count` so far. `local` holds places + 1."""
    for at in range(len(numbers)):
        if not local[numbers[at]]:
            used[count] = numbers[at]
            count += 1
            local[numbers[at]] = count
        numbers[at] = local[numbers[at]] - 1
    return count
