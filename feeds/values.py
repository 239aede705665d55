"""Numbers, ids and times as exports and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal

from femtowatch.feeds.settings import FeedSettings
from femtowatch.topics import times
from femtowatch.topics.checks import NO_VALUE

_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0")
_SCIENTIFIC = re.compile(r"\d[.,](\d+)E\+(\d\d)")
_GROUPED = re.compile(r"-?\d{1,3}(?:([.,])\d{3}(?:\1\d{3})*)(?:(?!\1)[.,]\d*)?")
_LONG_NUMBER = re.compile(r"\d{10,}(?:[.,]\d*)?|\d{1,3}(?:[.,]\d{3}){3,}(?:[.,]\d*)?")
_THOUSANDS_MARK = re.compile(r"(?<=\d)[.,' \u00a0\u202f](?=\d{3}(?!\d))")
_ACCOUNTING = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")  # a spreadsheet's other ways to write a negative number
_DAY_ZERO = datetime(1899, 12, 30)
_PLAIN = str.maketrans({"−": "-", "–": "-", " ": None, "\u00a0": None, "\u202f": None, "'": None, "’": None})


def is_blank(text: str) -> bool:
    return text.strip().lower() in NO_VALUE


def identifier(text: str) -> str | None:
    """None for a spelling of "no value". Raises ValueError for an id that a spreadsheet has cut short."""
    text = text.strip()
    if text[-1:] == "0" and (whole := _WHOLE_FLOAT.fullmatch(text)):
        text = whole[1]
    elif "+" in text and _SCIENTIFIC.fullmatch(text.upper()):
        _check_digits(text.upper())
        text = f"{Decimal(text.replace(',', '.')).normalize():f}"
    elif not text.isascii() and (digits := text.translate(_PLAIN)).isdecimal():
        text = unicodedata.normalize("NFKC", digits)
    if "\ufffd" in text:
        raise ValueError("not UTF-8")
    return None if text.lower() in NO_VALUE else text


def whole_number(text: str) -> int | None:
    """None for a spelling of "no value". Raises ValueError for any other text that is not one."""
    digits = identifier(text if "+" in text else _THOUSANDS_MARK.sub("", text))
    if digits and not (digits.isdecimal() and len(digits) <= 18):
        raise ValueError("not a whole number")
    return int(digits) if digits else None


def looks_like_day_number(number: float) -> bool:
    """Spreadsheets store a time as days since 1900. These are the years 2000 to 2064."""
    return 36_526 <= number < 60_000


def number(text: str) -> float:
    """A lone point or comma is the decimal mark. Raises ValueError, which quotes the text."""
    text = text.strip().translate(_PLAIN)
    if text.count(",") + text.count(".") > 1 and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", "."))


def level(text: str) -> float:
    """RSRP in the feed's unit, or NaN."""
    try:
        text = text.lower().strip().removesuffix("dbm")
        return -number(negative[1] or negative[2]) if (negative := _ACCOUNTING.fullmatch(text)) else number(text)
    except ValueError:
        return math.nan


def time_parser(settings: FeedSettings) -> Callable[[float | str], float]:
    """Raises ValueError, with a reason that does not quote the text, for what is no time."""
    zone = times.zone_named(settings.zone)
    time_format = settings.time_format

    def formatted(value: float | str) -> float:
        try:
            moment = datetime.strptime(str(value).strip(), time_format or "")
        except (ValueError, re.error):
            raise ValueError("the time does not fit time_format") from None
        return moment.timestamp() if moment.tzinfo else times.from_local(moment, zone)

    def usual(value: float | str) -> float:
        if type(value) is str and value[4:5] != "-":
            _check_digits(value.strip())
            if _LONG_NUMBER.fullmatch(plain := value.translate(_PLAIN)):
                value = plain if plain.isdecimal() else number(plain)
        return times.seconds(value, zone)

    def day_number(value: float | str) -> float:
        try:
            moment = _DAY_ZERO + timedelta(milliseconds=round(number(str(value)) * 86_400_000))
        except (ValueError, OverflowError):
            raise ValueError("the time is not a spreadsheet's day number") from None
        return times.from_local(moment, zone)

    return {None: usual, "unix": usual, "spreadsheet": day_number}.get(time_format, formatted)


def _check_digits(text: str) -> None:
    if (scientific := _SCIENTIFIC.fullmatch(text)) and len(scientific[1]) < int(scientific[2]):
        raise ValueError("a long number lost digits to scientific notation: save its column as text")
