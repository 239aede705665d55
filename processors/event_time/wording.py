"""What the notices about clocks and silent sources say."""

from datetime import UTC, datetime

_UNITS = (("days", 86_400, 2), ("hours", 3600, 1.5), ("minutes", 60, 1.5))


def wrong_clock(noun: str, source: str | None, lead_s: float) -> str:
    whose = f"The {noun} of {source} are" if source else f"Some {noun} are"
    if lead_s > 0:
        return (
            f"{whose} stamped {_span(lead_s)} ahead of the rest of the feed. They are corrected if the error is "
            "steady, and otherwise not used. Check the sender's clock and time zone."
        )
    return (
        f"{whose} {_span(-lead_s)} behind the rest of the feed. A steady error of time zone is corrected. Otherwise "
        "they are used only if they may merely be late. Check the sender's clock, and whether its data is delayed "
        "or sent twice."
    )


def went_back(noun: str, by_s: float) -> str:
    return (
        f"Most {noun} are now {_span(by_s)} earlier than before, and femtowatch has followed them. "
        "The times of alarms since the feed jumped ahead are wrong. Check the clock of whatever stamps the feed."
    )


def leapt(source: str, by_s: float) -> str:
    return (
        f"Partition {source} jumped {_span(by_s)} ahead while the others went on, so its data is not used. "
        "Check the clocks of the sites or sensors that it carries."
    )


def silent(noun: str, sources: list[str], since: float) -> str:
    when = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%d %H:%M UTC")
    who = sources[0] if len(sources) == 1 else f"{len(sources):,} sources ({', '.join(sources[:5])} and others)"
    return (
        f"No {noun} have come from {who} since {when}, while the rest of the feed goes on. "
        "Faults nearby will be found later, or not at all. Check the site and the collection of its data."
    )


def _span(seconds: float) -> str:
    for unit, length_s, least in _UNITS:
        if seconds >= least * length_s:
            return f"{seconds / length_s:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
