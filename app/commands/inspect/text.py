"""The findings of `femtowatch inspect`, for a person."""

from collections import Counter
from collections.abc import Iterator

from femtowatch.commands.inspect.run import MOST_PHONES_COUNTED, Cell, Findings
from femtowatch.commands.output import DROP_REASONS, print_table
from femtowatch.feeds.reader import NO_MEASUREMENT
from femtowatch.report.model import counted, duration, printable, some, utc

_MOST_CELLS = 20
_DROPS = {NO_MEASUREMENT: "level that is no measurement"} | DROP_REASONS


def show(found: Findings, every_cell: bool) -> None:
    for heading, text in _facts(found):
        print(f"{heading:<13}{printable(text)}")
    shown = found.cells if every_cell else found.cells[:_MOST_CELLS]
    print()
    print_table(("CELL", "HEARD", "SERVED", "PHONES", "FROM CELLS", "dBm", "WATCHED"), map(_row, shown))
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
    states = found.states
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
    names = f" ({some(unheard)})" if unheard else ""
    plans = "".join(f"; {count:,} with `{kind}`" for kind, count in found.planned.items())
    return f"{found.listed:,} cells; never heard: {len(unheard):,}{names}; heard but not listed: {unlisted:,}{plans}"


def _row(cell: Cell) -> tuple[object, ...]:
    phones = f"{cell.phones}+" if cell.phones == MOST_PHONES_COUNTED else cell.phones
    watched = f"yes, an outage shows in {duration(cell.notice_within_s)}" if cell.notice_within_s else cell.watched
    return cell.cell, cell.heard, cell.served, phones, cell.serving_cells, cell.median_dbm, watched
