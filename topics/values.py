"""Levels, numbers and ids as feeds, exports and spreadsheets write them. Every format reads them here."""

import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import numpy as np
import xxhash
from numpy.typing import NDArray

from femtowatch.topics.messages import MAX_ID_CHARS

# In lower case. The numbers are the largest of 16, 28, 31, 32 and 63 bits, which devices give for an unknown id.
_NO_VALUE = frozenset(
    {"", "-", "--", "–", "—", "nil", "null", "none", "nan", "n/a", "#n/a", "unavailable", "not available", "-1", "-999"}
    | {str(2**bits - 1) for bits in (16, 28, 31, 32, 63)}
)
PLAIN = str.maketrans("−–－．", "---.", " \u00a0\u202f'’")  # other minus signs and points, and marks between thousands

_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0")
_SCIENTIFIC = re.compile(r"\d[.,](\d+)E\+(\d\d)")
_GROUPED = re.compile(r"-?\d{1,3}(?:([.,])\d{3}(?:\1\d{3})*)(?:(?!\1)[.,]\d*)?")
_THOUSANDS_MARK = re.compile(r"(?<=\d)[.,' \u00a0\u202f](?=\d{3}(?!\d))")
_ACCOUNTING = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")  # a spreadsheet's other ways to write a negative number
_remembered = lru_cache(1 << 15)  # ids recur. A text that is refused is not kept


def is_blank(text: str) -> bool:
    return text.strip().lower() in _NO_VALUE


@_remembered
def cell_id(text: str) -> str:
    """An id in one Unicode form; empty for a spelling of "no value". Raises ValueError if it is too long."""
    if len(text) > MAX_ID_CHARS:
        raise ValueError(f"an id is longer than {MAX_ID_CHARS} characters")
    return "" if is_blank(text) else normalize("NFC", text)


@_remembered
def identifier(written: float | str | None) -> str | None:
    """As `cell_id`, or None, for an id that an export may have taken for a number, and even cut short."""
    text = cell_id(str(written)).strip()
    if whole := _WHOLE_FLOAT.fullmatch(text):
        text = whole[1]
    elif _SCIENTIFIC.fullmatch(text.upper()):
        check_digits(text.upper())
        text = f"{Decimal(text.replace(',', '.')).normalize():f}"
    elif not text.isascii() and (digits := text.translate(PLAIN)).isdecimal():
        text = normalize("NFKC", digits)
    if "\ufffd" in text:
        raise ValueError("an id is not in the text's encoding")
    return None if is_blank(text) else text


def whole_number(text: str) -> int | None:
    """None for a spelling of "no value". Raises ValueError for any other text that is not one."""
    digits = identifier(text if "+" in text else _THOUSANDS_MARK.sub("", text))
    if digits and not (digits.isdecimal() and len(digits) <= 18):
        raise ValueError("not a whole number")
    return int(digits) if digits else None


@_remembered
def eci(written: float | str | None) -> int:
    """A cell's network-wide number, or 0. An id that is no number gets one of its own."""
    try:
        return whole_number(str(written)) or 0
    except ValueError:
        return xxhash.xxh3_64_intdigest(str(written).strip().encode()) >> 8


def number(text: str) -> float:
    """A lone point or comma is the decimal mark. Raises ValueError, which quotes the text."""
    text = text.strip().translate(PLAIN)
    if text.count(",") + text.count(".") > 1 and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", "."))


def level(written: float | str | None) -> float:
    """RSRP in the feed's unit, or NaN."""
    if type(written) is float:
        return written
    try:
        text = str(written).lower().strip().removesuffix("dbm")
        return -number(negative[1] or negative[2]) if (negative := _ACCOUNTING.fullmatch(text)) else number(text)
    except ValueError:
        return math.nan


def levels(written: list[Any]) -> NDArray[np.float64]:
    """As `level`, for many."""
    try:
        return np.array(written, np.float64)
    except (ValueError, OverflowError):
        return np.array(list(map(level, written)))


def check_digits(text: str) -> None:
    if (scientific := _SCIENTIFIC.fullmatch(text)) and len(scientific[1]) < int(scientific[2]):
        raise ValueError("a long number lost digits to scientific notation: save its column as text")
