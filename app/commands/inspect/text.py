"""The findings of `femtowatch inspect`, for a person."""

from collections import Counter
from collections.abc import Iterator

from femtowatch.commands.inspect.run import MOST_PHONES_COUNTED, Cell, Findings
from femtowatch.commands.output import DROP_REASONS, Table, counted
from femtowatch.feeds.reader import NO_MEASUREMENT
from femtowatch.report.model import duration, printable, utc

_MOST_CELLS = 20
_MOST_NAMED = 8
_DROPS = {NO_MEASUREMENT: "level that is no measurement"} | DROP_REASONS


def show(found: Findings, every_cell: bool) -> None:
    for heading, text in _facts(found):
        print(f"{heading:<13}{printable(text)}")
    shown = found.cells if every_cell else found.cells[:_MOST_CELLS]
    width = max((len(printable(cell.cell)) for cell in shown), default=0)
    columns = {"CELL": max(width, 4), "HEARD": 9, "SERVED": 9, "PHONES": 6, "FROM CELLS": 10, "dBm": 4, "WATCHED": 0}
    table = Table(columns)
    print()
    for cell in shown:
        table.row(*_row(cell))
    if hidden := len(found.cells) - len(shown):
        print(f"and {hidden:,} more; --all lists them")


def _facts(found: Findings) -> Iterator[tuple[str, str]]:
    for name, count in found.formats.items():
        yield "Files", f"{count:,} × {name}"
    if found.first_ts is not None and found.last_ts is not None:
        yield "Period", f"{utc(found.first_ts)} to {utc(found.last_ts)} UTC, {duration(found.last_ts - found.first_ts)}"
    detail = f", hearing {found.levels / found.reports:.1f} cells on average" if found.reports else ""
    yield (
        "Reports",
        f"{found.reports:,}{detail}" + (f"; {found.without_phone:,} with no `ue`" if found.without_phone else ""),
    )
    if found.observations:
        yield "Observations", f"{found.observations:,}, from {counted(found.sensors, 'sensor')}"
    for refused in found.refused:
        yield "Refused", f"{refused.count:,} × {refused.reason} (first at {refused.first_at})"
    for reason, count in found.dropped.items():
        yield "Dropped", f"{count:,} × {_DROPS.get(reason, reason)}"
    if not found.refused and not found.dropped:
        yield "Dropped", "nothing"
    watched = Counter(cell.watched for cell in found.cells)
    states = Counter(found.states)
    yield "Cells", f"{states.total():,}; seen as a serving cell: {sum(cell.served > 0 for cell in found.cells):,}"
    yield "Watched", f"{watched['yes']:,}; still learning: {states['learning']:,}"
    yield "Blind spots", f"{states['unobserved']:,} (heard too seldom for an outage to be noticed)"
    if watched["forgotten"]:
        yield "Forgotten", f"{watched['forgotten']:,} more (retired, or heard only a few times)"
    if found.listed:
        yield "Inventory", _inventory(found)


def _inventory(found: Findings) -> str:
    unheard = found.listed_but_unheard
    unlisted = len(found.cells) - found.listed + len(unheard)
    names = f" ({', '.join(unheard[:_MOST_NAMED])}{', …' if len(unheard) > _MOST_NAMED else ''})" if unheard else ""
    plans = "".join(f"; {count:,} with `{kind}`" for kind, count in found.planned.items())
    return f"{found.listed:,} cells; never heard: {len(unheard):,}{names}; heard but not listed: {unlisted:,}{plans}"


def _row(cell: Cell) -> list[str]:
    return [
        cell.cell,
        f"{cell.heard:,}",
        f"{cell.served:,}",
        f"{cell.phones}{'+' if cell.phones == MOST_PHONES_COUNTED else ''}",
        f"{cell.serving_cells:,}",
        str(cell.median_dbm or ""),
        f"yes, an outage shows in {duration(cell.notice_within_s)}" if cell.notice_within_s else cell.watched,
    ]
