"""What commands print: JSON Lines or a table on standard output, and everything else on standard error."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson

from femtowatch.report.model import duration, local, printable, some, tallied
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event

if TYPE_CHECKING:
    from femtowatch.topics.inventory import Inventory

MOST_REFUSALS_SHOWN = 20
_MOST_REASONS = 50
_OUTPUT_STARTS = (b"cell,state,last_heard,", b'{"file":')  # of --cell-states and --refused
_EVENT_COLOURS = {"raised": "red", "cleared": "green"}
DROP_REASONS = {
    "ahead": "report whose time is ahead of the rest of the feed",
    "late": "report whose time is too far behind the rest of the feed",
    "ambiguous_neighbour": "neighbour with an ambiguous PCI",
    "ambiguous_serving": "report whose serving cell has an ambiguous PCI",
}


def note(text: str) -> None:
    """A line on standard error. It may quote the user's data, which must not steer their terminal."""
    print(printable(text), file=sys.stderr)


def write_lines(objects: Iterable[Any]) -> None:
    """JSON Lines, flushed, so that the next program in a live pipe sees them at once."""
    if lines := b"".join(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects):
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()


def printer(layout: str, inventory: "Inventory") -> Callable[[list[Event]], None]:
    if layout == "table":
        return EventTable(inventory.zone).write
    if layout == "json":
        return write_lines
    from femtowatch.feeds.events import alarm_formats

    convert = {"ves": alarm_formats.ves, "ts28532": alarm_formats.ts28532}[layout]
    return lambda events: write_lines(filter(None, (convert(event, inventory) for event in events)))


def check_writable(*paths: Path | None, inputs: Iterable[str] = ()) -> None:
    """Find out before a long run, not after it."""
    from femtowatch.feeds.storage.byte_streams import INVENTORY_NAME
    from femtowatch.feeds.storage.sources import may_be_feed

    read = {Path(name).resolve() for name in inputs}
    for path in filter(None, paths):
        real = path.resolve()
        as_read = map(real.relative_to, read & {real, *real.parents})  # from a folder, or as itself
        is_read = path.is_file() and any(may_be_feed(name) or str(name) == INVENTORY_NAME for name in as_read)
        if is_read and not _is_earlier_output(path):
            raise InputError(f"cannot write {path}: it is an input")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: permission denied")


def _is_earlier_output(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(100)
    return not start or start.startswith(_OUTPUT_STARTS)


class Table:
    """Prints each row as it comes, under a heading that waits for the first."""

    def __init__(self, columns: dict[str, int]) -> None:
        """`columns` maps each heading to its width."""
        self._columns = columns
        self._started = False

    def row(self, *cells: str, colour: str | None = None) -> None:
        if not self._started:
            self._started = True
            self._print(self._columns, bold=True)
        self._print(cells, fg=colour)

    def _print(self, cells: Iterable[str], **style: Any) -> None:
        padded = (printable(cell).ljust(width) for cell, width in zip(cells, self._columns.values(), strict=True))
        line = "  ".join(padded).rstrip()
        print(click.style(line, **style) if sys.stdout.isatty() and "NO_COLOR" not in os.environ else line, flush=True)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], colours: Mapping[str, str] | None = None
) -> None:
    """Each column is as wide as it needs. None shows as a dash. A row with a text in `colours` gets that colour."""
    texts = [list(map(_text, row)) for row in rows]
    table = Table({column[0]: max(map(len, column)) for column in zip(headings, *texts, strict=True)})
    for row in texts:
        table.row(*row, colour=next(filter(None, map(colours.get, row)), None) if colours else None)


def _text(value: object) -> str:
    return "-" if value is None else printable(value) if isinstance(value, str) else f"{value:,}"


class EventTable(Table):
    def __init__(self, zone: tzinfo = UTC) -> None:
        self._zone = zone
        super().__init__(time_column(zone) | {"EVENT": 13, "CELL": 14, "KIND": 11, "WHY": 0})

    def write(self, events: Iterable[Event]) -> None:
        for event in events:
            subject = event.get("cell") or event.get("source", "")
            kind = event.get("kind") or event.get("code", "")
            cells = local(event["ts"], zone=self._zone), event["event"], subject, kind, _why(event, self._zone)
            self.row(*cells, colour=_EVENT_COLOURS.get(event["event"], "yellow"))


def time_column(zone: tzinfo) -> dict[str, int]:
    heading = f"TIME ({zone})"
    return {heading: max(19, len(heading))}


def _why(event: Event, zone: tzinfo) -> str:
    evidence = event.get("evidence", {})
    if event["event"] == "cleared":
        return f"After {duration(event['ts'] - event['raised_at'])}: {evidence['reason']}."
    if event["event"] == "changed":
        return f"Now {event['severity']}."
    if event["event"] == "raised":
        heard = f"Last heard {duration(event['ts'] - event['last_heard'])} before. " if event["last_heard"] else ""
        ratio = f"Evidence {evidence['log_likelihood_ratio']:g}, threshold {evidence['threshold']:g}."
        return heard + evidence.get("summary", ratio)
    if "cells" in event:
        return f"{len(event['cells'])} cells: {some(event['cells'])}"
    if event["event"] == "feed_problem_over":
        return f"After {duration(event['ts'] - event['since'])}."
    if "summary" in event:
        return str(event["summary"])
    return f"No input since {local(event['since'], zone=zone)}." if "since" in event else ""


class Refusals:
    """Names the first few refused lines, and counts them all by reason."""

    def __init__(self, tell: Callable[[str], object] = note) -> None:
        self._tell = tell
        self.total = 0
        self.files = Counter[str]()
        self.reasons = Counter[str]()
        self.first_at: dict[str, str] = {}  # by reason

    def add(self, *refusals: tuple[Any, int, str]) -> None:
        for file, line, reason in refusals:
            self.total += 1
            self.files[str(file)] += 1
            place = f"{file}:{line}" if line else str(file)
            if self.total <= MOST_REFUSALS_SHOWN:
                self._tell(f"{place}: refused: {reason}")
            elif self.total == MOST_REFUSALS_SHOWN + 1:
                self._tell("Further refusals are only counted.")
            kind = reason.partition(" (byte ")[0]
            if kind not in self.reasons and len(self.reasons) >= _MOST_REASONS:
                kind = "other"
            self.reasons[kind] += 1
            self.first_at.setdefault(kind, place)

    def __str__(self) -> str:
        return f"Refused {self.total:,}: {tallied(self.reasons, 5)}"

    def summarise(self) -> None:
        if self.total:
            note(str(self))


@contextmanager
def progress(label: str) -> Iterator[Callable[[float | None, str], None]]:
    """Gives a function to call with the share done, if known, and a few words. Shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share, words: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=None)
        yield lambda share, words: bar.update(task, description=words, completed=share, total=1 if share else None)
