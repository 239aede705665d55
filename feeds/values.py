"""Times as the settings say that a feed writes them."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta, tzinfo
from functools import partial

from femtowatch.feeds.settings import FeedSettings
from femtowatch.topics import times
from femtowatch.topics.values import PLAIN, check_digits, number

_LONG_NUMBER = re.compile(r"\d{10,}(?:[.,]\d*)?|\d{1,3}(?:[.,]\d{3}){3,}(?:[.,]\d*)?")
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)", re.DOTALL)
_FULL_YEAR_LAST = re.compile(r"\d+[-/]\d+[-/]\d{4}")  # alone, 26/01/13 may have the year first
_MONTH_FIRST = re.compile(r"([a-z]{3})[a-z]*\.? (\d\d?),? (\d{4})(.*)", re.IGNORECASE | re.DOTALL)
_MONTHS = 12
_DAY_ZERO = datetime(1899, 12, 30)


def looks_like_day_number(number: float) -> bool:
    """Spreadsheets store a time as days since 1900. These are the years 2000 to 2064."""
    return 36_526 <= number < 60_000


def time_parser(settings: FeedSettings) -> Callable[[float | str], float]:
    """Raises ValueError, with a reason that does not quote the text, for what is no time."""
    zone = times.zone_named(settings.zone)
    match settings.time_format:
        case None | "unix":
            return partial(from_usual, zone)
        case "spreadsheet":
            return partial(from_day_number, zone)
        case time_format:
            return partial(_from_format, time_format, zone)


def from_usual(zone: tzinfo, value: float | str) -> float:
    if type(value) is str and value[4:5] != "-":
        check_digits(value.strip())
        if _LONG_NUMBER.fullmatch(plain := value.translate(PLAIN)):
            value = plain if plain.isdecimal() else number(plain)
        elif _FULL_YEAR_LAST.match(value) and (day_first := is_day_first([value])) is not None:
            value = year_first(value, day_first)
    return times.seconds(value, zone)


def from_day_number(zone: tzinfo, value: float | str) -> float:
    try:
        moment = _DAY_ZERO + timedelta(milliseconds=round(number(str(value)) * 86_400_000))
    except (ValueError, OverflowError):
        raise ValueError("the time is not a spreadsheet's day number") from None
    return times.from_local(moment, zone)


def _from_format(time_format: str, zone: tzinfo, value: float | str) -> float:
    try:
        moment = datetime.strptime(str(value).strip(), time_format)
    except (ValueError, re.error):
        raise ValueError("the time does not fit time_format") from None
    return moment.timestamp() if moment.tzinfo else times.from_local(moment, zone)


def is_day_first(texts: Iterable[str]) -> bool | None:
    """The order that dates with the year last show by a day past the 12th. None if they show none, or both."""
    dates = [(int(date[1]), int(date[3])) for date in map(YEAR_LAST.match, texts) if date]
    orders = {first > _MONTHS for first, second in dates if max(first, second) > _MONTHS}
    return orders.pop() if len(orders) == 1 else None


def year_first(text: str, day_first: bool) -> str:
    """Respell the dates that `times.seconds` does not take. Dots always have the day first."""
    text = " ".join(text.split())
    if match := YEAR_LAST.fullmatch(text):
        first, separator, second, year, clock = match.groups()
        day, month = (first, second) if day_first or separator == "." else (second, first)
        return f"{year if len(year) == 4 else f'20{year}'}-{month:0>2}-{day:0>2}{clock}"
    if match := _MONTH_FIRST.fullmatch(text):
        return "{1} {0} {2}{3}".format(*match.groups())
    return text
