"""How the pages and the commands word times, evidence and names."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

from femtowatch.topics.errors import InputError

_MOST_NAMED = 8
# Control characters, line breaks, marks of no width, changes of direction, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff]")

SEVERITIES = ("critical", "major", "minor", "warning")
KIND_LABELS = {"outage": "Outage", "degraded": "Degraded", "not_serving": "Not serving"}
STALL_ADVICE = "No input came, so no fault could show. Check what sends the feed."
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {
    "outage": "#d5400a",
    "degraded": "#e69f00",
    "not_serving": "#a5509a",
    "faulty": "#d5400a",
    "suspect": "#d8c520",
    "silent": "#7a5c3e",
    "unobserved": "#aab2bd",
    "learning": "#56b4e9",
    "planned": "#0072b2",
    "healthy": "#5fbf9f",
    "ink": "#1d2733",
    "muted": "#5f6b7a",
    "rule": "#dfe3e8",
}


def urgency(severity: str | None) -> int:
    return SEVERITIES.index(severity or "major")


def local(ts: float, layout: str = "%Y-%m-%d %H:%M:%S", zone: tzinfo = UTC) -> str:
    return datetime.fromtimestamp(ts, zone).strftime(layout)


def utc(ts: float) -> str:
    return local(ts)


def moment(text: str | None, option: str, zone: tzinfo, default: float | None = None) -> Any:
    """The time that the user gave as `option`, in Unix seconds."""
    from femtowatch.topics.times import seconds  # it loads numpy, which `--help` must not wait for

    try:
        return float(seconds(text, zone)) if text else default
    except ValueError as error:
        raise InputError(f"{option} {text}: {error}") from None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    """The first few."""
    return ", ".join(names[:_MOST_NAMED]) + (", …" if names[_MOST_NAMED:] else "")


def tallied(counts: Counter[str], most: int | None = None) -> str:
    return "; ".join(f"{count:,} × {what}" for what, count in counts.most_common(most))


def cells_by_state(counts: Mapping[str, int]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return f"Cells: {sum(counts.values()):,} ({states})."


def odds(nats: float) -> str:
    """A log-likelihood ratio as the ratio itself, to one significant figure."""
    if nats >= math.log(1e12):
        return "over a trillion"
    ratio = float(f"{math.exp(nats):.0e}")
    for unit, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if ratio >= unit:
            return f"about {ratio / unit:.0f} {word}"
    return f"about {ratio:,g}"


def percent(share: float | None) -> str:
    """Rounded down, so that only no downtime at all shows as 100%."""
    return "unknown" if share is None else f"{math.floor(share * 100_000 + 1e-9) / 1000:.3f}%"


def duration(seconds: float) -> str:
    for unit_s, unit, least_s in ((86_400, "d", 172_800), (3600, "h", 7200), (60, "min", 120)):
        if seconds >= least_s:
            return f"{seconds / unit_s:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.1f}".removesuffix(".0") + " s" if seconds < 10 else f"{seconds:.0f} s"


def printable(text: str) -> str:
    """Spell out the characters that would hide or reorder the text around them. All else stays as it was typed."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
