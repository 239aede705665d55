"""An alarm's `impact` in numbers and words, and the severity that follows from it."""

from typing import Any, Literal, NamedTuple

from femtowatch.topics.messages import Event, FaultKind

# ITU-T X.733's, which VES and 3GPP write in capitals.
Severity = Literal["critical", "major", "minor", "warning"]

# Multiples of a typical cell's traffic.
BUSY = 3.0
QUIET = 0.1
EMPTY = 0.02
UNCOVERED_SHARE = 0.25
_FIGURES = ("usual_connections_per_hour", "usual_reports_per_hour", "times_typical_cell", "no_cover_share")
_MOST_COVERING = 3
_LEAST_SHARE = 0.02
_LEARNED_HOUR_S = 3200.0


class Traffic(NamedTuple):
    reports_per_hour: float
    connections_per_report: float | None
    times_typical: float  # over the geometric mean of the cells in use, at any hour
    watched_s: float  # of this hour, on this kind of day


class Fallback(NamedTuple):
    cell: str
    share: float
    rsrp_dbm: float
    loss_db: float


class Cover(NamedTuple):
    fallbacks: list[Fallback]  # those that are up, the commonest first
    uncovered_share: float


def impact(traffic: Traffic | None, cover: Cover | None) -> Event:
    found: dict[str, Any] = dict.fromkeys(_FIGURES) | {"covering_cells": []}
    sentences = []
    unknown = []
    if traffic:
        rate = found["usual_reports_per_hour"] = round(traffic.reports_per_hour, 1)
        times = found["times_typical_cell"] = round(traffic.times_typical, 2)
        unit = "reports"
        if traffic.connections_per_report:
            rate = found["usual_connections_per_hour"] = round(rate * traffic.connections_per_report, 1)
            unit = "connections"
        amount = f"{rate:,.0f}" if rate >= 10 else f"{rate:g}"
        sentences.append(f"At this hour it usually serves {amount} {unit} an hour, {times:g} times a typical cell.")
        if traffic.watched_s < _LEARNED_HOUR_S:
            unknown.append("This hour is not yet learned, so its traffic is scaled from other hours.")
    else:
        unknown.append("Its traffic is unknown: it has served too few reports.")
    if cover:
        covering = found["covering_cells"] = [
            {"cell": cell, "share": round(share, 2), "rsrp_dbm": round(rsrp_dbm), "loss_db": round(loss_db)}
            for cell, share, rsrp_dbm, loss_db in cover.fallbacks[:_MOST_COVERING]
            if share >= _LEAST_SHARE
        ]
        if covering:
            cells = (f"{one['cell']} ({one['share']:.0%}, {_weaker(one['loss_db'])})" for one in covering)
            sentences.append(f"Its phones fall back on {', '.join(cells)}.")
        share = found["no_cover_share"] = round(cover.uncovered_share, 2)
        if share:
            sentences.append(f"About {share:.0%} of its traffic seems to have no other cover.")
    else:
        unknown.append("Its phones' other cover is unknown: too few of its reports show their neighbours.")
    return {"summary": " ".join(sentences + unknown)} | found | {"unknown": unknown}


def severity(kind: FaultKind, found: Event) -> Severity:
    """A cell that serves nobody is critical until its impact shows otherwise. A weak or quiet one is a step lower."""
    times = found["times_typical_cell"]
    uncovered = found["no_cover_share"]
    is_grave = (times or 0) >= BUSY or (uncovered or 0) >= UNCOVERED_SHARE
    if times is not None and times < EMPTY:
        return "minor"
    if kind == "degraded" or (times is not None and times < QUIET):
        return "major" if is_grave else "minor"
    return "critical" if is_grave or times is None or uncovered is None else "major"


def _weaker(loss_db: int) -> str:
    return f"{abs(loss_db)} dB {'stronger' if loss_db < 0 else 'weaker'}"
