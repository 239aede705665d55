"""An alarm's `impact` in numbers and words, and the severity that follows from it."""

from typing import Any, Literal

from femtowatch.processors.impact.usual import HOUR_S, Cover, Traffic
from femtowatch.topics.messages import Event

# ITU-T X.733's, which VES and 3GPP write in capitals.
Severity = Literal["critical", "major", "minor", "warning"]

# Multiples of a typical cell's traffic.
BUSY = 3.0
QUIET = 0.1
UNCOVERED_SHARE = 0.25
_MOST_COVERING = 3
_LEAST_SHARE = 0.02


def impact(traffic: Traffic | None, cover: Cover | None) -> dict[str, Any]:
    covering = [
        {"cell": cell, "share": round(share, 2), "rsrp_dbm": round(rsrp_dbm), "loss_db": round(loss_db)}
        for cell, share, rsrp_dbm, loss_db in (cover.fallbacks[:_MOST_COVERING] if cover else ())
        if share >= _LEAST_SHARE
    ]
    found = {
        "usual_reports_per_hour": round(traffic.reports_per_hour, 1) if traffic else None,
        "times_typical_cell": round(traffic.times_typical, 2) if traffic else None,
        "covering_cells": covering,
        "no_cover_share": round(cover.uncovered_share, 2) if cover else None,
        "unknown": _unknown(traffic, cover),
    }
    return {"summary": " ".join([*_sentences(found), *found["unknown"]])} | found  # type: ignore[misc]


def severity(alarm: Event) -> Severity:
    """A cell that serves nobody is critical until its impact shows otherwise. A weak one is a step lower."""
    if alarm.get("recurring"):
        return "warning"
    times = alarm["impact"]["times_typical_cell"]
    uncovered = alarm["impact"]["no_cover_share"]
    is_grave = (times or 0) >= BUSY or (uncovered or 0) >= UNCOVERED_SHARE
    if alarm["kind"] == "degraded":
        return "major" if is_grave else "minor"
    if times is not None and times < QUIET:
        return "major" if is_grave else "minor"
    return "critical" if is_grave or times is None or uncovered is None else "major"


def _sentences(found: dict[str, Any]) -> list[str]:
    sentences = []
    if (rate := found["usual_reports_per_hour"]) is not None:
        amount = f"{rate:,.0f}" if rate >= 10 else f"{rate:g}"
        times = found["times_typical_cell"]
        sentences.append(f"At this hour it usually serves {amount} reports an hour, {times:g} times a typical cell.")
    if covering := found["covering_cells"]:
        cells = (f"{one['cell']} ({one['share']:.0%}, {_weaker(one['loss_db'])})" for one in covering)
        sentences.append(f"Its phones fall back on {', '.join(cells)}.")
    if share := found["no_cover_share"]:
        sentences.append(f"About {share:.0%} of its traffic seems to have no other cover.")
    return sentences


def _weaker(loss_db: int) -> str:
    return f"{abs(loss_db)} dB {'stronger' if loss_db < 0 else 'weaker'}"


def _unknown(traffic: Traffic | None, cover: Cover | None) -> list[str]:
    if not traffic and not cover:
        return ["Its traffic and its phones' other cover are unknown: too few reports were served by it."]
    unknown = []
    if not traffic:
        unknown.append("Its traffic is unknown: it has been watched too briefly.")
    elif traffic.watched_s < HOUR_S * 0.9:
        unknown.append("This hour of the day is not yet learned, so its traffic is scaled from other hours.")
    if not cover:
        unknown.append("Its phones' other cover is unknown: too few of its reports show their neighbours.")
    return unknown
